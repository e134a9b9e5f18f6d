"""The state that a run resumes from.

`checkpoints/step-N/` is a model folder, with the optimizer's slots and `state.json` beside the weights.
`state.json` has a checksum of every other file, so a torn checkpoint is known for one.
"""

import contextlib
import dataclasses
import json
import logging
import os
import re
import zlib
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bert_tf import files
from bert_tf.checkpoints import upgrade
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.formats.tensor_bundle import open_tensors
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.checkpoints.stored import Notes, read_object
from bert_tf.data.batching import DataPosition
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

FORMAT_VERSION = 2  # Version 1 lacks `eval_losses`.
FOLDER = "checkpoints"
TRIAL = os.path.join(FOLDER, "trial")  # The output folder of a run that only prepares the real one.
_STATE, _SLOTS = "state.json", "optimizer"


@dataclasses.dataclass
class RunState:
    """Dropout and shuffling are functions of the seed and the step, so there is no random state to keep."""

    identity: dict[str, Any]  # What must be the same for a command to be the same run.
    step: int = 0
    place: tuple[int, ...] = dataclasses.field(default_factory=DataPosition)
    loss_scale: float | None = None
    losses: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    evaluations: list[tuple[int, float]] = dataclasses.field(default_factory=list)  # Of the deciding metric.
    eval_losses: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    metric: str | None = None
    best_step: int | None = None
    stopped_early: bool = False


class Checkpoints:
    def __init__(self, output_dir: str, keep: int = 2) -> None:
        self.folder, self._keep = os.path.join(output_dir, FOLDER), keep

    def path(self, step: int) -> str:
        return os.path.join(self.folder, f"step-{step}")

    def steps(self) -> list[int]:
        """Newest first, less any whose upload was cut short."""
        return [step for step in self._begun() if files.gfile.exists(os.path.join(self.path(step), _STATE))]

    def _begun(self) -> list[int]:
        matches = (re.fullmatch(r"step-(\d+)/?", name) for name in files.list_folder(self.folder))
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def latest(self) -> RunState | None:
        """The newest state whose files, and whose best model's files, are whole."""
        for step in self.steps():
            state = self._verified(step)
            if state and (state.best_step in (None, step) or self._verified(state.best_step)):
                return state
            log.warning("%s is damaged, and is passed over.", self.path(step))
        return None

    def state(self, step: int) -> RunState:
        return self._read(step)[0]

    def notes(self) -> dict[str, Any] | None:
        """The settings that are stored with the newest model, or None if the run has not begun."""
        for step in self.steps():
            with contextlib.suppress(UserError):  # A damaged one. `latest` reports it.
                path = os.path.join(self.path(step), "config.json")
                return Notes.from_json(read_object(path), path).settings
        return None

    def save(self, state: RunState, model: Checkpoint, slots: Mapping[str, tf.Variable]) -> None:
        files.remove(self.path(state.step))  # A damaged one that was passed over.
        with files.new_folder(self.path(state.step), _STATE) as folder:
            write_model_folder(model, folder)
            if slots:
                _save_slots(os.path.join(folder, _SLOTS), slots)
            paths = (
                os.path.join(inner, name) for inner, _, names in files.gfile.walk(folder) for name in names
            )
            checksums = {os.path.relpath(path, folder): _checksum(path) for path in paths}
            contents = {"format_version": FORMAT_VERSION, "checksums": checksums, **dataclasses.asdict(state)}
            files.write(os.path.join(folder, _STATE), files.to_json(contents))
        self.prune(state.step, self._keep)

    def restore_slots(self, step: int, slots: Mapping[str, tf.Variable]) -> None:
        with contextlib.ExitStack() as stack:
            stored = open_tensors(os.path.join(self.path(step), _SLOTS), stack)
            for name, slot in slots.items():
                slot.assign(stored.read(name))

    def prune(self, newest: int, keep: int) -> None:
        """Leaves the last `keep` checkpoints up to `newest`, and the best models that they name."""
        kept = [step for step in self.steps() if step <= newest][:keep]
        for step in list(kept):
            with contextlib.suppress(*_UNREADABLE):
                kept.append(self.state(step).best_step or step)
        for step in self._begun():
            if step not in kept:
                files.remove(self.path(step))

    def _read(self, step: int) -> tuple[RunState, dict[str, int]]:
        with files.gfile.GFile(os.path.join(self.path(step), _STATE), "rb") as file:
            contents = json.loads(file.read())
        upgrade.check_version(contents.pop("format_version"), FORMAT_VERSION, self.path(step))
        checksums = contents.pop("checksums")
        return RunState(**contents), checksums

    def _verified(self, step: int) -> RunState | None:
        try:
            state, checksums = self._read(step)
            whole = all(
                _checksum(os.path.join(self.path(step), name)) == value for name, value in checksums.items()
            )
        except _UNREADABLE:
            return None
        return state if whole else None


_UNREADABLE = (
    tf.errors.NotFoundError,
    tf.errors.DataLossError,
    json.JSONDecodeError,
    UnicodeDecodeError,
    KeyError,
    TypeError,
)


def _save_slots(prefix: str, slots: Mapping[str, tf.Variable]) -> None:
    with tf.device("CPU:0"):
        values = [slot.value() for slot in slots.values()]
        tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=list(slots), shape_and_slices=[""] * len(slots), tensors=values
        )


def _checksum(path: str) -> int:
    checksum = 0
    with files.gfile.GFile(path, "rb") as file:
        while block := file.read(1 << 24):
            checksum = zlib.crc32(block, checksum)
    return checksum
