"""Starting contestants: as whole processes that are timed, or as workers that wait on a pipe."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from bert_tf.errors import UserError

from .worker import Job

# What `process.prepare` does for bert-tf's binaries, for any other process.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 28), "MALLOC_TRIM_THRESHOLD_": str((1 << 31) - 1)}
if (os.cpu_count() or 1) <= 8:
    KEEP_FREED_MEMORY["MALLOC_ARENA_MAX"] = "1"


class Launch(NamedTuple):
    command: list[str]
    settings: dict[str, str]
    job: Job | None = None  # If it is not the workload's.


def module(python: str, name: str) -> list[str]:
    return [python, "-m", f"benchmarks.{name}"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: Sequence[str], settings: Mapping[str, str] | None = None) -> Cost:
    """The wall time of a command, and the most memory that it and its children held together."""
    peak, finished = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.05):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                peak = max(peak, sum(child.memory_info().rss for child in children))

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    result = subprocess.run(command, env=_environment(settings or {}), capture_output=True, text=True)
    seconds = time.perf_counter() - start
    finished.set()
    if result.returncode:
        raise UserError(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
    return Cost(seconds, peak / 1e6)


class Worker:
    """The other end of `worker.serve`."""

    def __init__(self, command: Sequence[str], settings: Mapping[str, str], job: Job) -> None:
        self._name = command[-1]
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [*command, json.dumps(job)],
            env=_environment(settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def reply(self) -> Any:
        if line := self._process.stdout.readline():
            return json.loads(line)
        status = self._process.wait()
        self._log.seek(0)
        raise UserError(f"{self._name} ended with status {status}:\n{self._log.read()[-2000:]}")

    def ask(self, line: str) -> Any:
        with contextlib.suppress(BrokenPipeError):  # `reply` then says why.
            print(line, file=self._process.stdin, flush=True)
        return self.reply()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    """Every process gets local model folders, so none has reason to ask the Hub."""
    return {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent), "HF_HUB_OFFLINE": "1", **settings}
