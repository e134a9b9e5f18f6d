"""Training a student on a teacher's outputs: its unlabelled file, its targets and its loss."""

import dataclasses
import functools
import gc
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Chunk, Examples, TrainingData
from bert_tf.data.hold_out import text_key
from bert_tf.errors import UserError
from bert_tf.modeling.model import Tensors
from bert_tf.options.fields import pick
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import answering, catalog
from bert_tf.tasks.base import Rows
from bert_tf.tasks.distillation import Distiller
from bert_tf.tasks.task import Task, TaskData
from bert_tf.tasks.weights import load_inference
from bert_tf.training import student_report, teacher
from bert_tf.training.batches import weight_names
from bert_tf.training.job import Job
from bert_tf.training.teacher import Teacher

log = logging.getLogger(__name__)

_LABEL_SHARE = 0.25  # Of a labelled example's loss. The rest is the teacher's.
_COLUMN_FLAGS = ("text_column", "text_b_column", "label_column", "delimiter", "header")


class DistilledTask:
    """A task as the training step sees it, with the teacher's loss added to its own."""

    def __init__(self, task: Task, distiller: Distiller, labelled_share: float) -> None:
        self._task, self._distiller = task, distiller
        # Each loss is a mean over its own examples, so a few labelled ones would otherwise count as much as all.
        self._own_share = _LABEL_SHARE * labelled_share
        self.forward, self.forward_inputs = task.forward, task.forward_inputs
        self.compared_output = task.compared_output if labelled_share else None

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        own = self._task.losses(batch, outputs) if self._own_share else {}
        taught = (1 - self._own_share) * self._distiller.loss(self._task, batch, outputs)
        return {name: self._own_share * loss for name, loss in own.items()} | {"teacher": taught}


class Distillation:
    """Reads and checks all at once. The teacher runs only when training asks for its first example.

    Attributes:
        unlabelled: the student's examples of --unlabelled_file. The task's own losses give them no weight.
        inherited_settings: the values that the student's fields take from the teacher's.
    """

    def __init__(
        self,
        job: Job,
        teachers_model: Checkpoint,
        student: Task,
        data: TaskData,
        start: Checkpoint,
        options: FineTuningOptions,
    ) -> None:
        self._job, self._data = job, data
        self._teacher = Teacher(job, teacher.task_like(student, teachers_model), teachers_model)
        self._distiller = catalog.DISTILLERS[type(student)](student, self._teacher.task, self._teacher)
        self.inherited_settings = self._distiller.inherited_settings()
        starts_as_teacher = options.model.init_checkpoint in (None, options.student.teacher)
        if not (starts_as_teacher and options.student.keep_layers):
            start = dataclasses.replace(start, weights=dict(start.weights))  # Training empties the original.
            self._distiller.load_student = functools.partial(
                load_inference, student, start, job.devices, teacher.BATCH_SIZE, is_trained=False
            )
        self._records = self._read_unlabelled(options) if options.student.unlabelled_file else []
        examples = self._distiller.examples(self._records) if self._records else {}
        self.unlabelled = examples | {name: np.zeros_like(examples[name]) for name in weight_names(examples)}

    def _read_unlabelled(self, options: FineTuningOptions) -> Any:
        source, student = options.student.unlabelled_file, self._distiller.student
        try:
            records = self._distiller.read(source, options.files)
        except UserError as error:
            # The column flags may be meant for the labelled files alone.
            without_flags = dataclasses.replace(
                options.files, **pick(type(options.files), dict.fromkeys(_COLUMN_FLAGS))
            )
            try:
                records = self._distiller.read(source, without_flags)
            except UserError:
                if "--text_column" in str(error) and (self._data.train or self._data.eval):
                    raise UserError(
                        f"{error} That flag is for all the files, so rename the column."
                    ) from None
                raise error from None

        def keys(records: Any) -> list[tuple[str, ...]]:
            inputs = answering.inputs_of(student, records)
            return [text_key([each[name] for name in student.input_specs]) for each in inputs]

        # A student that had learnt the teacher's answers to the eval inputs would be flattered by its score.
        scored = set(keys(self._data.eval))
        kept = [record for record in records if scored.isdisjoint(keys([record]))] if scored else records
        if len(kept) < len(records):
            log.info(
                f"{source}: leaving out {len(records) - len(kept):,} inputs that are also in the eval data."
            )
        if not kept:
            raise UserError(
                f"All of {source} is also in the eval data. Give other texts as --unlabelled_file."
            )
        first = next(iter(next(answering.inputs_of(student, kept)).values()))
        log.info(f"{source}: {len(kept):,} inputs for the teacher, the first of which is {first[:60]!r}.")
        return kept

    def training_data(
        self, task: Task, labelled: Examples, is_held: np.ndarray
    ) -> tuple[TrainingData, DistilledTask]:
        """All the examples with the teacher's targets, and the task with the teacher's loss.

        Args:
            task: the student, as training sees it.
            labelled: the training file's examples that are not held, and after them any that the task added.
            is_held: marks the training file's examples that went to validation.
        """
        parts = [part for part in (labelled, self.unlabelled) if part]

        @functools.cache
        def with_targets() -> Examples:
            targets = list(self._targets)
            if labelled:
                targets[0] = targets[0][~is_held]
            return batching.merge(
                [self._joined(part, each) for part, each in zip(parts, targets, strict=True)]
            )

        def chunks(epoch: int, skip: int) -> Iterator[Chunk]:
            return iter([Chunk.of(with_targets())][skip:])

        fingerprint = "-".join([*map(batching.digest, parts), self._teacher.fingerprint])
        labelled_share = batching.count(labelled) / sum(map(batching.count, parts))
        return TrainingData(chunks, fingerprint), DistilledTask(task, self._distiller, labelled_share)

    def _joined(self, examples: Examples, targets: np.ndarray) -> Examples:
        """The examples that the task added, at the end, have no targets and so no weight."""
        weights = self._distiller.weights(examples)
        weights[len(targets) :] = 0
        padding = [(0, len(weights) - len(targets)), *[(0, 0)] * (targets.ndim - 1)]
        return examples | {"teacher": np.pad(targets, padding), "teacher_weights": weights}

    @functools.cached_property
    def _targets(self) -> list[np.ndarray]:
        """For the training file and for the unlabelled one, as far as there are such."""
        folder = self._job.path(teacher.FOLDER)
        log.info("Asking the teacher. Its outputs go to %s, from where a resumed run takes them.", folder)
        both = ((self._data.train, self._data.examples), (self._records, self.unlabelled))
        targets = [self._distiller.targets(records, examples) for records, examples in both if examples]
        self._teacher.unload()
        self._distiller.load_student = None
        gc.collect()
        return targets

    def compare(self, student: Task, metrics: dict[str, float]) -> dict[str, Rows]:
        """Writes the report on the trained student, which scored `metrics`. Returns it as a table, by its name."""
        return student_report.write(self._job, student, metrics, self._teacher, self._data)
