"""The benchmark's arithmetic, and that its contestants get the same examples. Nothing here is timed."""

import json
import sys

import numpy as np
import pytest

from bert_tf.data import batching
from bert_tf.errors import UserError
from tests.support import ROOT, SMALL_CLASSIFIER
from tools.benchmarks import report, worker, workloads
from tools.benchmarks.processes import Worker


def rounds_of(*seconds, **others):
    return [{"seconds": value, "megabytes": 100 * value, **others} for value in seconds]


def test_report_takes_medians_and_compares_with_ours():
    work = report.Work(sequences=32, tokens=1200, flops=6e9)
    rounds = {"bert-tf": rounds_of(2, 1, 6), "Peer": rounds_of(5)}
    assert report.table("job", work, report.summarize(work, rounds, machine_flops=4e9)).splitlines()[2:] == [
        "| Contestant | Real tokens/s | Range | bert-tf's lead | Peak MB | Share of product rate |",
        "| --- | ---: | ---: | ---: | ---: | ---: |",
        "| bert-tf | 600 | 200 to 1,200 | 1.00 | 600 | 75% |",
        "| Peer | 240 | one round | 2.50 | 500 | 30% |",
    ]


def test_latency_is_the_median_over_all_requests():
    rounds = {"bert-tf": rounds_of(1, latencies=[1, 2, 3]) + rounds_of(1, latencies=[4, 50, 60])}
    summary = report.summarize(report.Work(3, 30, flops=0), rounds, machine_flops=1)["bert-tf"]
    assert (summary.latency, summary.share_of_machine) == (3.5, None)


def test_base_costs_twice_its_encoder_matrices_for_each_token():
    config = json.loads((ROOT / "configs" / "base.json").read_text())
    attention, matrices = 12 * 2 * 128 * 768, 84_934_656
    assert workloads.forward_flops(config, np.array([128], np.uint8)) == 128 * 2 * (matrices + attention)


def test_two_batches_group_as_tightly_as_a_long_run_and_keep_the_mean_length():
    lengths = np.random.default_rng(1).integers(10, 100, 5000)
    chosen = lengths[workloads.choose_batches(lengths, steps=2)]
    assert chosen.mean() / chosen.max(axis=1).mean() > 0.97
    assert chosen.mean() == pytest.approx(lengths.mean(), rel=0.05)
    with pytest.raises(UserError, match="has 3 batches"):
        workloads.choose_batches(lengths[:100], steps=4)


def real_examples(batches):
    return sorted(
        (ids[mask > 0].tolist(), int(label))
        for batch in batches
        for ids, mask, label in zip(batch["input_ids"], batch["input_mask"], batch["label"], strict=True)
    )


def test_every_layout_holds_the_same_examples(tmp_path):
    folder = tmp_path / "glue" / "SST-2"
    folder.mkdir(parents=True)
    lines = "".join(f"{'the ' * (1 + row % 40)}{row}\t{row % 2}\n" for row in range(320))
    for split in ("train", "dev"):
        (folder / f"{split}.tsv").write_text(f"sentence\tlabel\n{lines}")
    materials = workloads.Materials(tmp_path, {"tiny": str(SMALL_CLASSIFIER)}, tmp_path)
    job, work = materials.prepare(workloads.WORKLOADS["tiny_sst2"]._replace(steps=3))

    examples = job.examples()
    stream = batching.Stream(batching.TrainingData.in_memory(examples), 0, batching.DataPosition())
    ours = real_examples([stream.take(worker.BATCH_SIZE) for _ in range(3)])
    assert (work.sequences, work.tokens) == (96, sum(len(ids) for ids, _ in ours))
    slots = []
    for options in ({"trimmed": False}, {}, {"grouped": True}):
        batches = worker.batches(examples, **options)
        assert real_examples(batches) == ours
        slots.append(sum(batch["input_ids"].size for batch in batches))
    assert slots[0] > slots[1] > slots[2] >= work.tokens


def test_a_worker_keeps_prints_off_the_pipe_and_explains_its_end():
    program = """from benchmarks.worker import *
serve(lambda job: {"A": Entry(lambda: print("noise") or {"kind": job.kind}, int)}, lends_memory=True)"""
    process = Worker([sys.executable, "-c", program], {}, worker.Job("sentences", "", ""))
    assert process.reply() == ["A"]
    process.ask("Warm up.")
    assert process.ask("A")["kind"] == "sentences"
    with pytest.raises(UserError, match="KeyError: 'B'"):
        process.ask("B")
    process.close()
