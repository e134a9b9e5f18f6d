"""Times bert-tf beside its peers. See docs/performance.md.

python tools/benchmark.py --data_dir=data --output_file=benchmark.json
"""

import logging
import os
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks import report
from benchmarks.race import Race
from benchmarks.workloads import WORKLOADS, Materials

from bert_tf import internals
from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.errors import UserError
from bert_tf.options.fields import fill

PEERS = ("transformers", "keras_hub", "model_garden", "onnx_runtime", "openvino", "sentence_transformers")
SIZES = ("tiny", "base")


def define_flags(define: Define) -> None:
    define.string("data_dir", None, "The folder of the data sets.", required=True)
    define.string("output_file", None, "Where every round goes, as JSON.", required=True)
    define.strings(
        "only", ",".join(name for name in WORKLOADS if name != "students"), "The workloads to run."
    )
    define.strings("contestants", ",".join(PEERS), "The peers to run. bert-tf, or `ours`, always runs.")
    define.integer("rounds", 3, "Interleaved rounds, of which the median counts.")
    define.integer("base_keras_rounds", 1, "How many of them the slow Keras peers take part in with Base.")
    define.integer("steps", None, "Batches, sentences or questions in a round. Each workload has its own.")
    define.strings("keras_onednn", "base", "The sizes of model for which the Keras peers use oneDNN.")
    define.strings("keras_xla", "", "The sizes for which they compile steps of a fixed shape with XLA.")
    define.string("tiny_model", "google/bert_uncased_L-2_H-128_A-2", "The uncased model for tiny_*.")
    define.string("base_model", "google-bert/bert-base-uncased", "The uncased model for base_*.")
    define.strings(
        "students", "", "For --only=students: SST-2 models to set beside --base_model, their teacher."
    )
    define.string(
        "work_dir", None, "Keeps the models and their exports for the next run. Empty it if they change."
    )
    define.string("peers_python", ".venv-peers/bin/python", "A Python with Transformers and ONNX Runtime.")


def check_flags(flags: Flags) -> None:
    choices = {"only": WORKLOADS, "contestants": ("ours", *PEERS), "keras_onednn": SIZES, "keras_xla": SIZES}
    for flag, known in choices.items():
        for name in sorted(set(flags[flag].value) - set(known)):
            raise UserError(f"--{flag} names {name!r}, which is not one of {', '.join(known)}.")
    if ("students" in flags.only) != bool(flags.students):
        raise UserError("--only=students and --students go together. Give both.")
    for name in flags.only:
        if not (path := Path(flags.data_dir, WORKLOADS[name].data)).exists():
            raise UserError(f"{name} needs {path}. Check --data_dir, or leave it out with --only.")
    if not os.path.exists(flags.peers_python):
        raise UserError(f"There is no {flags.peers_python}. Run `make peers`, or set --peers_python.")


def main(flags: Flags) -> None:
    from benchmarks import plot

    from bert_tf import files
    from bert_tf.export.report import processor

    logging.getLogger("bert_tf").setLevel(logging.WARNING)
    race, machine_flops, failed = fill(Race, flags.flag_values_dict()), matrix_product_rate(), []
    results: dict[str, Any] = {}
    record = {
        "flags": flags.flag_values_dict(),
        "machine_flops": machine_flops,
        **processor(),
        "workloads": results,
    }
    files.write_json(flags.output_file, record)
    machine = (
        f"{os.cpu_count()} cores of {record['processor']} ({', '.join(processor()['vector_extensions'])})"
    )
    print(f"Matrix products run at {machine_flops / 1e9:.0f} GFLOP/s on {machine}.\n")
    with tempfile.TemporaryDirectory() as folder:
        sources = {"tiny": flags.tiny_model, "base": flags.base_model}
        materials = Materials(Path(flags.data_dir), sources, Path(flags.work_dir or folder))
        materials.folder.mkdir(parents=True, exist_ok=True)
        for name in flags.only:
            start, workload = time.perf_counter(), WORKLOADS[name]
            try:
                job, work = materials.prepare(workload._replace(steps=flags.steps or workload.steps))
                internals.release_memory()  # The contestants need the room.
                rounds = race.run(workload, job)
            except UserError as error:
                print(f"error: {name}: {error}\n", file=sys.stderr)
                failed.append(name)
                continue
            summaries = report.summarize(work, rounds, machine_flops)
            results[name] = work._asdict() | {
                "wall_seconds": time.perf_counter() - start,
                "summaries": {row: summary._asdict() for row, summary in summaries.items()},
                "rounds": rounds,
            }
            files.write_json(flags.output_file, record)
            print(report.table(name, work, summaries), flush=True)
            if name == "students":
                picture = plot.accuracy_and_latency(summaries, f"SST-2, on {machine}")
                files.write(str(Path(flags.output_file).with_suffix(".png")), picture)
    if failed:
        raise UserError(f"{', '.join(failed)} failed, as shown above. The rest is in {flags.output_file}.")


def matrix_product_rate() -> float:
    """The best rate that NumPy or TensorFlow reaches on a product of Base's feed-forward layer."""
    import tensorflow as tf

    rows, hidden, inner = 4096, 768, 3072
    random = np.random.default_rng(0)
    a, b = random.random((rows, hidden), np.float32), random.random((hidden, inner), np.float32)
    x, y = tf.constant(a), tf.constant(b)
    products = (lambda: (x @ y).numpy(), lambda: a @ b)
    seconds = min(min(timeit.repeat(product, number=1, repeat=8)) for product in products)
    return 2 * rows * hidden * inner / seconds


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
