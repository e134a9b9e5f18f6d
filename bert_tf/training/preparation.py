"""From a run's files to its task, its examples and its settings. All that can be refused is refused here."""

import dataclasses
import logging

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.devices.strategy import Devices
from bert_tf.options.fields import options_of, pick
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import answering, catalog, custom, recipe
from bert_tf.tasks.recipe import Facts
from bert_tf.tasks.task import Task, TaskData, makers_length
from bert_tf.tasks.weights import dropped_labels, keeps_head
from bert_tf.text import sequences
from bert_tf.training import teacher
from bert_tf.training.distillation import Distillation
from bert_tf.training.job import Job

log = logging.getLogger(__name__)

_MEASURED_INPUTS = 2000


@dataclasses.dataclass(frozen=True)
class Prepared:
    task: Task
    data: TaskData
    start: Checkpoint
    options: FineTuningOptions  # With the recipe's choices.
    distillation: Distillation | None = None


def for_trained_model(
    task_type: type[Task], checkpoint: Checkpoint, options: FineTuningOptions, devices: Devices
) -> Prepared:
    """For a run that only scores or predicts."""
    options = dataclasses.replace(
        options, files=catalog.with_trained_columns(options.files, task_type, checkpoint)
    )
    data = task_type.read(options, checkpoint)
    length = {"max_seq_length": makers_length(task_type, checkpoint)} if options.is_auto else {}
    task = catalog.create_task(task_type, checkpoint, **length | data.fields | dict(options.task))
    return Prepared(*task.prepare(data, checkpoint, options, devices), checkpoint, options)


def for_training(job: Job, task_type: type[Task], start: Checkpoint, options: FineTuningOptions) -> Prepared:
    teachers_model = teacher.load(options.student.teacher, task_type) if options.student.teacher else None
    # Without a training file, the teacher says what there is to learn.
    described = (
        teacher.lend_labels(teachers_model, start) if teachers_model and not options.has_labels else start
    )

    data = task_type.read(options, described)
    task = catalog.create_task(task_type, described, **data.fields | dict(options.task))
    _check(task, start)
    if options.is_auto and task.fits_length and data.train:
        options = _choose_length(task, data, start, options)
        length = {
            name: value for name, value in options.chosen.items() if name in ("max_seq_length", "truncation")
        }
        task = dataclasses.replace(task, **length)
    task, data = task.prepare(data, described, options, job.devices)
    distillation = Distillation(job, teachers_model, task, data, start, options) if teachers_model else None
    if distillation:
        task = dataclasses.replace(task, **distillation.inherited_settings)

    options = _choose_selection(options, data)
    if options.is_auto:
        options = task.recipe(options, _facts(task, data, start, distillation), data.examples)
    task = dataclasses.replace(task, **pick(type(task), options.chosen))
    return Prepared(task, data, start, options, distillation)


def _check(task: Task, start: Checkpoint) -> None:
    if task.name not in catalog.TASKS:
        custom.check_storable(task, start.config)
    dropped = dropped_labels(task, start)
    if dropped:
        log.warning(
            "The starting model also gives %s. The training data has no such label, so the new model gets a new "
            "head that never gives it. To keep a label, add rows that have it.",
            ", ".join(map(repr, dropped)),
        )


def _choose_length(
    task: Task, data: TaskData, start: Checkpoint, options: FineTuningOptions
) -> FineTuningOptions:
    stride = -(-len(data.train) // _MEASURED_INPUTS)
    texts = answering.as_tensors(task, list(answering.inputs_of(task, data.train[::stride])))
    lengths = sequences.markers(task.tokenizer, len(texts))
    for values in texts.values():
        tokens = sequences.lengths_of(task.tokenizer.tokenize(tf.reshape(values, [-1])))
        lengths += tf.reduce_max(
            tf.reshape(tokens, [len(values), -1]), axis=1
        )  # Of several choices, the longest.
    truncation = options_of(type(task)).get("truncation")
    has_windows = truncation is not None and "windows" in truncation.choices
    positions = start.config.max_position_embeddings
    return recipe.choose_length(options, np.asarray(lengths), task.max_seq_length, positions, has_windows)


def _choose_selection(options: FineTuningOptions, data: TaskData) -> FineTuningOptions:
    """Under any recipe, a model that the user wants chosen is chosen by validation rows, and not by the eval data."""
    count = batching.count(data.examples)
    if not (options.run.selects_model and count) or options.watches_eval_data:
        return options
    # Small data gives up to a quarter, as a choice by a handful of rows would be luck.
    fraction = max(recipe.validation_fraction(count), min(round(recipe.ENOUGH_TO_CHOOSE / count, 6), 0.25))
    options = options.choose(validation_fraction=fraction)
    return options.choose(best_metric=data.best_metric) if data.best_metric else options


def _facts(task: Task, data: TaskData, start: Checkpoint, distillation: Distillation | None) -> Facts:
    unlabelled = distillation.unlabelled if distillation else {}
    masks = [part["input_mask"] for part in (data.examples, unlabelled) if part]
    tokens = np.concatenate([mask.reshape(len(mask), -1).sum(axis=1) for mask in masks])
    return Facts(
        config=start.config,
        is_pretrained=bool(start.weights),
        keeps_head=keeps_head(task, start),
        has_pooler=start.has("pooler"),
        is_sentence_encoder=start.sentence is not None,
        num_examples=len(tokens),
        num_unlabelled=batching.count(unlabelled),
        mean_tokens=float(tokens.mean()),
    )
