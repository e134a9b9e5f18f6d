"""Running one workload: which processes take part, with what settings, and in what order."""

import contextlib
import dataclasses
import json
import sys
import tempfile
import time
from pathlib import Path

from . import serving
from .processes import KEEP_FREED_MEMORY, Launch, Worker, measure, module
from .report import OURS, Round
from .worker import Job
from .workloads import Workload

_KERAS_PEERS = ("keras_hub", "model_garden")
_SETTLE_SECONDS = 0.2  # Thread pools spin for a moment before they sleep.
_BERT_TF = [sys.executable, "-m", "bert_tf"]


@dataclasses.dataclass(frozen=True)
class Race:
    contestants: list[str]
    peers_python: str
    rounds: int
    base_keras_rounds: int
    keras_onednn: list[str]  # The sizes of model for which the Keras peers get it.
    keras_xla: list[str]
    students: list[str]

    def run(self, workload: Workload, job: Job) -> dict[str, list[Round]]:
        names = ["ours", *(name for name in workload.peers if name in self.contestants)]
        if workload.kind == "squad":
            return self._whole_jobs(names, job)
        job = job._replace(xla=workload.size in self.keras_xla, precision=workload.precision)
        if workload.kind in serving.KINDS:
            launches = serving.launches(job, self.students, names, self.peers_python)
        else:
            launches = {name: self._launch(name, workload, job) for name in names}
        with contextlib.ExitStack() as stack:
            workers = {
                name: stack.enter_context(
                    contextlib.closing(Worker(launch.command, launch.settings, launch.job or job))
                )
                for name, launch in launches.items()
            }
            owners = {row: name for name, worker in workers.items() for row in worker.reply()}
            for worker in workers.values():
                worker.ask("Warm up.")
            rounds: dict[str, list[Round]] = {row: [] for row in owners}
            for number in range(self.rounds):
                for row in _in_turn(list(owners), number):
                    if number < self._rounds_of(owners[row], workload):
                        time.sleep(_SETTLE_SECONDS)
                        rounds[row].append(workers[owners[row]].ask(row))
        return rounds

    def _rounds_of(self, name: str, workload: Workload) -> int:
        if workload.is_about_memory:
            return 1
        return self.base_keras_rounds if name in _KERAS_PEERS and workload.size == "base" else self.rounds

    def _launch(self, name: str, workload: Workload, job: Job) -> Launch:
        if name in _KERAS_PEERS:
            onednn = {"TF_ENABLE_ONEDNN_OPTS": str(int(workload.size in self.keras_onednn))}
            return Launch(module(sys.executable, f"peer_{name}"), KEEP_FREED_MEMORY | onednn)
        if name == "ours":
            return Launch(module(sys.executable, "ours"), {})
        peer = "peer_tokenizers" if workload.kind == "tokenizing" else f"peer_{name}"
        # Keeping freed memory gains speed and costs memory.
        return Launch(module(self.peers_python, peer), {} if workload.is_about_memory else KEEP_FREED_MEMORY)

    def _whole_jobs(self, names: list[str], job: Job) -> dict[str, list[Round]]:
        rounds: dict[str, list[Round]] = {}
        for number in range(self.rounds):
            for name in _in_turn(names, number):
                with tempfile.TemporaryDirectory() as output:
                    if name == "ours":
                        flags = [f"--init_checkpoint={job.model}", f"--predict_file={job.inputs}"]
                        command = [*_BERT_TF, "run_squad", "--do_predict", *flags, f"--output_dir={output}"]
                        row, cost = OURS, measure(command)
                    else:
                        command = [*module(self.peers_python, "peer_transformers_squad"), job.model]
                        row, cost = "Transformers", measure([*command, job.inputs, output], KEEP_FREED_MEMORY)
                    answers = json.loads(Path(output, "predictions.json").read_bytes())
                rounds.setdefault(row, []).append(cost._asdict() | {"answers": answers})
        return rounds


def _in_turn(names: list[str], number: int) -> list[str]:
    """Every other round runs backwards, so that a drift in the machine's speed favours nobody."""
    return names[::-1] if number % 2 else names
