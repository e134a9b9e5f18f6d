"""A teacher: a trained model that runs once for each text, and whose outputs a resumed run finds again."""

import dataclasses
import functools
import hashlib
import io
import logging
import os

import numpy as np

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.errors import UserError
from bert_tf.tasks import catalog
from bert_tf.tasks.base import Infer, settings_of
from bert_tf.tasks.frozen_encoder import example_keys
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import keeps_head, load_inference, with_glue_labels, with_numbered_labels
from bert_tf.training.job import Job

log = logging.getLogger(__name__)

FOLDER = "teacher_outputs"
_FORMAT_VERSION = 1  # A part of the files' names, so that those of another version are not read.
_EXAMPLES_AT_ONCE, BATCH_SIZE = 4096, 32


def load(source: str, task_type: type[Task]) -> Checkpoint:
    if task_type not in catalog.DISTILLERS:
        raise UserError(f"A teacher's outputs have no loss in {task_type.__name__}. Leave out teacher.")
    checkpoint = load_checkpoint(source)
    if catalog.DISTILLERS[task_type].needs_head and checkpoint.task != task_type.name:
        trained = f"was trained for {checkpoint.task}" if checkpoint.task else "has no trained head"
        raise UserError(
            f"--teacher {trained}, so it cannot teach {task_type.name}. Fine-tune it for that first."
        )
    return checkpoint


def lend_labels(teacher: Checkpoint, start: Checkpoint) -> Checkpoint:
    """`start`, as if it had been trained for the teacher's problem and labels."""
    lent = ("problem_type", "pair", "version_2_with_negative", "max_seq_length")
    settings = {name: teacher.settings[name] for name in lent if name in teacher.settings}
    if "max_seq_length" in settings:
        settings["max_seq_length"] = min(settings["max_seq_length"], start.config.max_position_embeddings)
    return dataclasses.replace(
        start, task=teacher.task, labels=with_numbered_labels(teacher).labels, settings=settings
    )


def task_like(student: Task, checkpoint: Checkpoint) -> Task:
    """The teacher's task, with its outputs in the order of the student's."""
    distiller = catalog.DISTILLERS[type(student)]
    options = distiller.teacher_options(student, checkpoint)
    task = catalog.text_task(checkpoint, type(student), labels=student.labels, **options)
    has_one_output = len(checkpoint.weights.get("classifier/bias", ())) == 1 and len(task.labels) < 2
    if distiller.needs_head and not (has_one_output or keeps_head(task, with_glue_labels(checkpoint, task))):
        theirs, ours = ", ".join(with_numbered_labels(checkpoint).labels[:30]), ", ".join(student.labels[:30])
        raise UserError(
            f"--teacher gives {theirs or 'one score'}, but the training file has {ours or 'one score'}. "
            "Use the same labels, or leave out --train_file to learn from --unlabelled_file alone."
        )
    return task


class Teacher:
    """Call it as an `Infer`. It runs the model only on the examples that it has not seen."""

    def __init__(self, job: Job, task: Task, checkpoint: Checkpoint) -> None:
        self._job, self.task, self.checkpoint = job, task, checkpoint
        described = files.to_json(
            [_FORMAT_VERSION, batching.digest(checkpoint.weights), task.labels, settings_of(task)]
        )
        self.fingerprint = hashlib.sha256(described.encode()).hexdigest()[:16]

    @functools.cached_property
    def infer(self) -> Infer:
        return load_inference(self.task, self.checkpoint, self._job.devices, BATCH_SIZE)

    def unload(self) -> None:
        """Frees the model and its outputs, until they are next needed."""
        for name in ("infer", "_known"):
            vars(self).pop(name, None)

    def __call__(self, examples: Examples) -> Examples:
        inputs = {name: examples[name] for name in self.task.forward_inputs if name in examples}
        keys = [key.hex() for key in example_keys(inputs)]
        new = list({key: row for row, key in enumerate(keys) if key not in self._known}.values())
        for start in range(0, len(new), _EXAMPLES_AT_ONCE):
            rows = new[start : start + _EXAMPLES_AT_ONCE]
            self._keep([keys[row] for row in rows], self.infer(batching.select(inputs, np.array(rows))))
            if len(new) > _EXAMPLES_AT_ONCE:
                log.info("The teacher has read %s of %s examples.", f"{start + len(rows):,}", f"{len(new):,}")
        found = [self._known[key] for key in keys]
        return {name: np.stack([outputs[name][row] for outputs, row in found]) for name in found[0][0]}

    @functools.cached_property
    def _known(self) -> dict[str, tuple[Examples, int]]:
        """For each example's key, some outputs and its row in them."""
        folder = self._job.path(FOLDER)
        known: dict[str, tuple[Examples, int]] = {}
        for name in files.list_folder(folder):
            if not name.startswith(self.fingerprint):
                continue
            with files.open_bytes(os.path.join(folder, name)) as file:
                outputs = dict(np.load(io.BytesIO(file.read())))
            known |= {key.decode(): (outputs, row) for row, key in enumerate(outputs.pop("keys"))}
        return known

    def _keep(self, keys: list[str], outputs: Examples) -> None:
        self._known.update({key: (outputs, row) for row, key in enumerate(keys)})
        if self._job.devices.is_chief:
            content, arrays = io.BytesIO(), {"keys": np.array(keys, bytes), **outputs}
            np.savez_compressed(content, allow_pickle=False, **arrays)
            files.write(
                os.path.join(self._job.path(FOLDER), f"{self.fingerprint}-{keys[0]}.npz"), content.getvalue()
            )
