"""Training a student on a teacher's outputs, and the report that puts the two side by side."""

import dataclasses
import functools
import gc
import logging
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import is_head, top_layer
from bert_tf.data import batching
from bert_tf.data.batching import Chunk, Examples, TrainingData
from bert_tf.data.records import SEPARATOR
from bert_tf.errors import UserError
from bert_tf.modeling.model import Tensors
from bert_tf.modeling.weights import named_weights
from bert_tf.options.fields import Given, fill
from bert_tf.tasks import agreement, mean_layer
from bert_tf.tasks.base import Infer, Record, Rows
from bert_tf.tasks.lessons import LESSONS, Lesson
from bert_tf.tasks.task import Prepared, Task
from bert_tf.tasks.weights import with_numbered_labels
from bert_tf.training import teacher
from bert_tf.training.batches import weight_names
from bert_tf.training.job import Job
from bert_tf.training.teacher import Teacher

log = logging.getLogger(__name__)

REPORT = "distillation.json"
_LABEL_SHARE = 0.25  # Of a labelled example's loss. The rest is the teacher's.
_TIMED_INPUTS = 32
_COLUMN_FLAGS = ("text_column", "text_b_column", "label_column", "delimiter", "header")


def lowest_layers(checkpoint: Checkpoint, count: int) -> Checkpoint:
    """The model without its upper layers, and without the heads, which read the top one."""
    checkpoint = mean_layer.removed(checkpoint)
    depth = checkpoint.config.num_hidden_layers
    if count >= depth:
        raise UserError(
            f"--keep_layers is {count}, but the model has only {depth}. Keep fewer, or leave the flag out."
        )
    gone = {f"layer_{number}" for number in range(count, depth)}
    log.info("Keeping the lowest %d of the model's %d layers.", count, depth)
    return dataclasses.replace(
        checkpoint,
        config=dataclasses.replace(checkpoint.config, num_hidden_layers=count),
        weights={n: w for n, w in checkpoint.weights.items() if not (is_head(n) or top_layer(n) in gone)},
        task=None,
        labels=(),
        settings={},
    )


def with_teachers_labels(start: Checkpoint, source: Checkpoint) -> Checkpoint:
    """Stands in for the starting model where no training file says what there is to learn."""
    wanted = ("problem_type", "pair", "version_2_with_negative", "max_seq_length")
    settings = {name: source.settings[name] for name in wanted if name in source.settings}
    if "max_seq_length" in settings:
        settings["max_seq_length"] = min(settings["max_seq_length"], start.config.max_position_embeddings)
    labels = with_numbered_labels(source).labels
    return dataclasses.replace(start, task=source.task, labels=labels, settings=settings)


class Distilled:
    """A task as the trainer sees it, with the teacher's loss added to its own."""

    def __init__(self, task: Task, lesson: Lesson, labelled_share: float) -> None:
        # Each loss is a mean over its own examples, so a few labelled ones would otherwise count as much as all.
        self._task, self._lesson, self._own_share = task, lesson, _LABEL_SHARE * labelled_share

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task, name)

    def compared_output(self, features: Collection[str]) -> str | None:
        return self._task.compared_output(features) if self._own_share else None

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        own = self._task.losses(batch, outputs) if self._own_share else {}
        taught = (1 - self._own_share) * self._lesson.loss(self._task, batch, outputs)
        return {name: self._own_share * loss for name, loss in own.items()} | {"teacher": taught}


class Distillation:
    """Reads and checks all at once. The teacher runs only when training asks for its first example."""

    def __init__(
        self, job: Job, source: Checkpoint, start: Checkpoint, prepared: Prepared, given: Given
    ) -> None:
        self._job, self._prepared, student = job, prepared, prepared.task
        self._teacher = Teacher(job, teacher.task_like(student, source), source)
        start = dataclasses.replace(start, weights=dict(start.weights))  # Training empties the other.
        is_cut = given.get("init_checkpoint", given["teacher"]) == given["teacher"] and "keep_layers" in given
        untrained = functools.partial(job.inference_of, teacher.BATCH_SIZE, student, start, is_trained=False)
        self._lesson = LESSONS[type(student)](
            student, self._teacher.task, self._teacher, None if is_cut else untrained
        )
        path = given.get("unlabelled_file")
        self._records = self._read(path, given) if path else []
        examples = self._lesson.examples(self._records) if self._records else {}
        self.unlabelled = examples | {name: 0 * examples[name] for name in weight_names(examples)}

    def _read(self, source: Any, given: Given) -> Sequence[Any]:
        """The column flags may be meant for the labelled files alone."""
        student, records, errors = self._prepared.task, None, []
        for flags in (given, {name: value for name, value in given.items() if name not in _COLUMN_FLAGS}):
            try:
                records = self._lesson.read(source, fill(student.file_options, flags))
                break
            except UserError as error:
                errors.append(str(error))
        if records is None:
            is_shared = "--text_column" in errors[0] and (given.get("train_file") or given.get("eval_file"))
            raise UserError(
                errors[0] + " That flag is for all the files, so rename the column." * bool(is_shared)
            )

        def texts(inputs: Iterable[Record]) -> list[str]:
            return [SEPARATOR.join(each[name] or "" for name in student.input_specs) for each in inputs]

        own = texts(self._lesson.inputs(records))
        log.info(
            "%s: %s inputs for the teacher, the first of which is %r.", source, f"{len(own):,}", own[0][:60]
        )
        scored = texts(map(student.as_input, self._prepared.eval_records))
        if copies := sum(map(set(own).__contains__, scored)):
            log.warning(
                "%d of %d eval inputs are also in --unlabelled_file, which flatters the student's score.",
                copies,
                len(scored),
            )
        return records

    def data(self, task: Task, labelled: Examples, held: np.ndarray) -> tuple[TrainingData, Distilled]:
        """`labelled` has the training file's examples that are not `held`, and after them any that the task added."""
        parts = [part for part in (labelled, self.unlabelled) if part]

        @functools.cache
        def taught() -> Examples:
            targets = list(self._targets)
            if labelled:
                targets[0] = targets[0][~held]
            return batching.merge([self._with(part, each) for part, each in zip(parts, targets, strict=True)])

        def chunks(epoch: int, skip: int) -> Iterator[Chunk]:
            return iter([Chunk.of(taught())][skip:])

        counts = [batching.count(part) for part in parts]
        fingerprint = "-".join([*map(batching.digest, parts), self._teacher.fingerprint])
        return TrainingData(chunks, fingerprint), Distilled(
            task, self._lesson, bool(labelled) * counts[0] / sum(counts)
        )

    def _with(self, examples: Examples, targets: np.ndarray) -> Examples:
        weights = self._lesson.weights(examples)
        weights[len(targets) :] = 0
        padding = [(0, len(weights) - len(targets)), *[(0, 0)] * (targets.ndim - 1)]
        return examples | {"teacher": np.pad(targets, padding), "teacher_weights": weights}

    @functools.cached_property
    def _targets(self) -> list[np.ndarray]:
        """For the training file and for the unlabelled one, as far as there are such."""
        prepared, lesson = self._prepared, self._lesson
        log.info(
            "Asking the teacher. Its outputs go to %s, from where a resumed run takes them.",
            self._job.path(teacher.FOLDER),
        )
        labelled = lesson.labelled(prepared.train_records) if prepared.examples else []
        both = ((labelled, prepared.examples), (self._records, self.unlabelled))
        targets = [lesson.targets(records, examples) for records, examples in both if records]
        self._teacher.unload()
        lesson.untrained = None
        gc.collect()
        return targets

    def compare(self, metrics: dict[str, float]) -> Rows:
        """Writes the report, of the job's model with these `metrics`, and returns it as a table."""
        job, source, name = self._job, self._teacher, next(iter(metrics))
        student: Any = job.task
        inputs = [student.as_input(record) for record in agreement.spaced(self._prepared.eval_records)]
        infer = job.infer(_TIMED_INPUTS)
        score = self._prepared.evaluate(source.task, source).metrics[name]
        alike = agreement.agreement(
            list(student.answer(inputs, infer)), list(source.task.answer(inputs, source)), same_space=False
        )
        sizes = (source.checkpoint.weights.values(), named_weights(job.model).values())
        parameters = [sum(int(np.prod(weight.shape)) for weight in each) for each in sizes]
        speeds = [_speed(source.task, source.infer, inputs), _speed(student, infer, inputs)]
        table: dict[str, list[Any]] = {
            name: [score, metrics[name]],
            "parameters": parameters,
            "megabytes": [round(4 * count / 1e6, 1) for count in parameters],
            "inputs_per_second": speeds,
        }
        report: dict[str, Any] = {
            model: {row: values[at] for row, values in table.items()}
            for at, model in enumerate(("teacher", "student"))
        }
        rows = [
            [row, *(f"{v:,}" if isinstance(v, int) else f"{v:.4g}" for v in values)]
            for row, values in table.items()
        ]
        rows.append([f"agreement ({alike.measure})", "", f"{alike.value:.4g}"])
        if job.devices.is_chief:
            files.write_json(
                job.path(REPORT), report | {"agreement": alike.value, "agreement_measure": alike.measure}
            )
            width = max(len(row[0]) for row in rows)
            for row in (["", "teacher", "student"], *rows):
                log.info("%-*s %12s %12s", width, *row)
            if parameters[1] >= parameters[0]:
                log.warning(
                    "The student is no smaller than its teacher. Give --keep_layers, or a smaller --init_checkpoint."
                )
        return ["", "teacher", "student"], rows


def _speed(task: Task, infer: Infer, inputs: Sequence[Record]) -> float:
    """Of the model alone, on one batch, once it has been traced."""
    sample = agreement.spaced(inputs, _TIMED_INPUTS)
    features = batching.compact(task.encode(task.tensors(sample)))
    infer(features)
    start = time.perf_counter()
    infer(features)
    return round(len(sample) / (time.perf_counter() - start), 1)
