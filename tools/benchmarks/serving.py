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
PEER = "ONNX Runtime"
_NAMES = {"litert": "LiteRT", "onnx": "ONNX", "saved_model": "SavedModel"}


class Served(NamedTuple):
    model: str
    format: str
    precision: str
    is_alone: bool = False  # On its runtime and the Rust tokenizer, and not in `Predictor`.
    label: str = ""

    @property
    def row(self) -> str:
        parts = [f"{OURS} {_NAMES[self.format]} {self.precision}", self.label, "alone" * self.is_alone]
        return ", ".join(filter(None, parts))


def launches(job: Job, precision: str, students: Sequence[str], python: str | None) -> dict[str, Launch]:
    """By row. The first is the one that the others are compared with. `python` has the peers, if they run."""
    found = {}
    for served in _ours(job, precision, students):
        if python or not served.is_alone:
            own = job._replace(model=_exported(served, Path(job.model).parent), row=served.row)
            if served.format == "saved_model":
                command = module(sys.executable, "ours_saved_model")
            elif served.is_alone:
                command = module(str(python), "ours_litert")
            else:
                command = module(sys.executable, "ours_export")
            found[served.row] = Launch(command, KEEP_FREED_MEMORY, own)
    if python:
        if not os.path.exists(f"{job.model}.int8.onnx"):
            measure([*module(python, "peer_onnx_export"), job.model])
        for each in ("float32", "int8") if job.kind == "students" else (precision,):
            own = job._replace(engine_file=f"{job.model}.{each}.onnx", row=f"{PEER} {each}")
            found[own.row] = Launch(module(python, "peer_onnx_runtime"), KEEP_FREED_MEMORY, own)
    return found


def _ours(job: Job, precision: str, students: Sequence[str]) -> Iterator[Served]:
    if job.kind == "students":
        for model in (*students, job.model):
            label = Path(model).name if model in students else "teacher"
            yield Served(model, "litert", "int8", True, label)
            yield from (Served(model, "litert", each, False, label) for each in ("int8", "float32"))
        return
    yield Served(job.model, "litert", precision)
    if job.kind == "sentences":
        yield Served(job.model, "litert", precision, is_alone=True)
    yield Served(job.model, "onnx", precision)
    if precision == "float32":
        yield from (Served(job.model, "saved_model", each) for each in ("float32", "bfloat16"))


def _exported(served: Served, folder: Path) -> str:
    export = folder / f"{Path(served.model).name}.{served.format}.{served.precision}"
    if not (export / "1").exists():
        flags = [f"--format={served.format}", f"--precision={served.precision}", f"--export_dir={export}"]
        measure(
            [
                sys.executable,
                "-m",
                "bert_tf",
                "export_saved_model",
                f"--init_checkpoint={served.model}",
                *flags,
            ]
        )
    return str(export / "1")
