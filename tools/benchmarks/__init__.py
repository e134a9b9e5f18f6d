"""The parts of tools/benchmark.py. Only `ours` and `workloads`, and what starts them, need bert_tf."""
