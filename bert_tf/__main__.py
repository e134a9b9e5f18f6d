"""`python -m bert_tf BINARY --flags`."""

from bert_tf.binaries.cli import main

if __name__ == "__main__":
    main()
