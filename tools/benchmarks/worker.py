"""What every contestant's process shares: its job, its batches, and the pipe that tells it when to run."""

import ctypes
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

BATCH_SIZE = 32
LEARNING_RATE, WEIGHT_DECAY, EPSILON, CLIP_NORM = 2e-5, 0.01, 1e-6, 1.0
Examples = dict[str, np.ndarray]


class Job(NamedTuple):
    kind: str  # As in `WORKLOADS`.
    model: str  # A model folder.
    inputs: str  # Examples as .npz, or texts as .json.
    xla: bool = False
    precision: str = "float32"
    row: str = ""  # In a serving workload, the contestant's name.

    def examples(self) -> Examples:
        return dict(np.load(self.inputs))

    def texts(self) -> Any:
        return json.loads(Path(self.inputs).read_bytes())

    def config(self) -> dict[str, Any]:
        return json.loads(Path(self.model, "config.json").read_bytes())


class Entry(NamedTuple):
    """One row of the report. What `run` returns goes into the JSON, as evidence of the work."""

    run: Callable[[], dict[str, Any]]
    warm_up: Callable[[], Any]


def batches(examples: Examples, grouped: bool = False, trimmed: bool = True) -> list[Examples]:
    """Every example once. A `trimmed` batch is as wide as its longest example."""
    lengths = examples["input_mask"].sum(axis=1, dtype=int)
    order = np.argsort(-lengths, kind="stable") if grouped else np.arange(len(lengths))
    result = []
    for index in order.reshape(-1, BATCH_SIZE):
        batch = {
            name: values[index].astype(np.float32 if values.dtype.kind == "f" else np.int32)
            for name, values in examples.items()
        }
        if trimmed:
            for name in ("input_ids", "input_mask", "segment_ids"):
                batch[name] = batch[name][:, : lengths[index].max()]
        result.append(batch)
    return result


def answering(answer: Callable[[list[str]], Any], job: Job) -> Entry:
    """Sends each request in turn to `answer`, which returns probabilities. It is scored once, as it warms up."""
    requests, scored = (job.texts()[name] for name in ("requests", "scored"))
    score: dict[str, float] = {}

    def warm_up() -> None:
        if scored:
            score["accuracy"] = float(
                np.mean([answer([text])[0].argmax() == label for text, label in scored])
            )
        run()

    def run() -> dict[str, Any]:
        latencies = []
        for texts in requests:
            start = time.perf_counter()
            probabilities = answer(texts)
            latencies.append(time.perf_counter() - start)
        return {"latencies": latencies, "probabilities": probabilities[0].tolist(), **score}

    return Entry(run, warm_up)


def embedding(embed: Callable[[list[str]], np.ndarray], texts: list[str]) -> Entry:
    def run() -> dict[str, Any]:
        return {"vector": embed(texts)[0, :8].tolist()}

    return Entry(run, run)


def serve(load: Callable[[Job], dict[str, Entry]], lends_memory: bool = False) -> None:
    """Loads, warms up when told to, then times each entry whose name arrives on standard input.

    With `lends_memory`, freed memory is the system's between rounds, and is faulted in again before the
    clock starts. Two padded Base models would otherwise leave no room for the other contestants.
    """
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What libraries print must not reach the pipe.
    held = 0.0

    def reply(value: Any) -> None:
        nonlocal held
        if lends_memory:
            held = _megabytes("VmRSS")
            ctypes.CDLL("libc.so.6").malloc_trim(0)
        print(json.dumps(value), file=replies, flush=True)

    entries = load(Job(*json.loads(sys.argv[1])))
    reply(list(entries))
    if sys.stdin.readline():
        for entry in entries.values():
            entry.warm_up()
        reply(None)
    for line in sys.stdin:
        blocks = []
        while _megabytes("VmRSS") < held:
            blocks.append(b"." * (1 << 20))
        del blocks
        start = time.perf_counter()
        output = entries[line.strip()].run()
        reply({"seconds": time.perf_counter() - start, "megabytes": _megabytes("VmHWM"), **output})


def _megabytes(field: str) -> float:
    """`getrusage` would not do: a process inherits its parent's peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
