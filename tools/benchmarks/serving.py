"""The contestants of the serving workloads, and the exports that they run."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .processes import KEEP_FREED_MEMORY, Launch, measure, module
from .report import OURS
from .worker import Job

KINDS = ("sentences", "batches", "students")
_PEERS = {"onnx_runtime": "ONNX Runtime", "openvino": "OpenVINO"}
_NAMES = {"litert": "LiteRT", "onnx": "ONNX", "saved_model": "SavedModel"}


class Served(NamedTuple):
    model: str
    format: str
    precision: str
    is_alone: bool = False  # On its runtime and the Rust tokenizer, and not in `Predictor`.
    label: str = ""
    is_unlimited: bool = False  # As the peers do, it rounds every matrix, however far the probabilities move.

    @property
    def row(self) -> str:
        parts = [f"{OURS} {_NAMES[self.format]} {self.precision}", self.label]
        parts += ["alone"] if self.is_alone else []
        parts += ["every matrix"] if self.is_unlimited else []
        return ", ".join(filter(None, parts))


def launches(job: Job, students: Sequence[str], peers: Sequence[str], python: str) -> dict[str, Launch]:
    """By row. The first is the one that the others are compared with. `python` has the peers."""
    found = {}
    for served in _ours(job, students):
        if served.format == "saved_model":
            command = module(sys.executable, "ours_saved_model")
        else:
            command = (
                module(python, "ours_litert") if served.is_alone else module(sys.executable, "ours_export")
            )
        own = job._replace(model=_exported(served, Path(job.model).parent), row=served.row)
        found[served.row] = Launch(command, KEEP_FREED_MEMORY, own)
    for peer in sorted(set(peers) & set(_PEERS)):
        if not os.path.exists(f"{job.model}.int8.onnx"):
            measure([*module(python, "peer_onnx_export"), job.model])
        for precision in ("float32", "int8") if job.kind == "students" else (job.precision,):
            if peer == "onnx_runtime" or precision == "int8":
                own = job._replace(precision=precision, row=f"{_PEERS[peer]} {precision}")
                found[own.row] = Launch(module(python, f"peer_{peer}"), KEEP_FREED_MEMORY, own)
    return found


def _ours(job: Job, students: Sequence[str]) -> Iterator[Served]:
    if job.kind == "students":
        for model in students:
            yield from (
                Served(model, "litert", "int8", is_alone, Path(model).name) for is_alone in (False, True)
            )
    if job.precision == "int8":
        label = "teacher" if job.kind == "students" else ""
        for is_unlimited in (True, False):
            yield from (
                Served(job.model, each, "int8", False, label, is_unlimited) for each in ("litert", "onnx")
            )
    else:
        yield from (Served(job.model, each, "float32") for each in ("litert", "onnx", "saved_model"))
        yield Served(job.model, "saved_model", "bfloat16")


def _exported(served: Served, folder: Path) -> str:
    ending = ".unlimited" if served.is_unlimited else ""
    export = folder / f"{Path(served.model).name}.{served.format}.{served.precision}{ending}"
    if not (export / "1").exists():
        flags = [f"--init_checkpoint={served.model}", f"--format={served.format}", f"--export_dir={export}"]
        flags += [f"--precision={served.precision}", *(["--max_difference=1"] if served.is_unlimited else [])]
        measure([sys.executable, "-m", "bert_tf", "export_saved_model", *flags])
    return str(export / "1")
