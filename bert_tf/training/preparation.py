"""From a run's files to its task, its examples and its settings. All that can be refused is refused here."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.devices.strategy import Devices
from bert_tf.modeling.config import BertConfig
from bert_tf.options.fields import options_of, pick, refuse
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import answering, catalog, custom, recipe
from bert_tf.tasks.frozen_encoder import FrozenEncoder
from bert_tf.tasks.recipe import Facts
from bert_tf.tasks.task import Task, TaskData, makers_length
from bert_tf.tasks.weights import dropped_labels, keeps_head
from bert_tf.text import sequences
from bert_tf.training import teacher
from bert_tf.training.clock import Clock
from bert_tf.training.distillation import Distillation
from bert_tf.training.job import Job
from bert_tf.training.start import Start

log = logging.getLogger(__name__)

_MEASURED_INPUTS = 2000


@dataclasses.dataclass(frozen=True)
class Prepared:
    task: Task
    data: TaskData
    start: Start
    options: FineTuningOptions  # With the recipe's choices.
    distillation: Distillation | None = None
    deadline: float = math.inf  # For the last training step, by `time.monotonic()`.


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
    task, data = task.prepare(data, checkpoint, options, devices)
    return Prepared(task, data, Start(FrozenEncoder(checkpoint, devices), ""), options)


def for_training(
    task_type: type[Task],
    data: TaskData,
    start: Start,
    options: FineTuningOptions,
    clock: Clock,
    share_of_time: float = 1.0,
    teaching: tuple[Job, Checkpoint] | None = None,
) -> Prepared:
    """Plans for `share_of_time` of what the `clock` has left. A student's `teaching` is its job and its teacher."""
    checkpoint = described = start.checkpoint
    if teaching and not options.has_labels:  # The teacher then says what there is to learn.
        described = teacher.lend_labels(teaching[1], checkpoint)
    task = catalog.create_task(task_type, described, **data.fields | dict(options.task))
    _check(task, start, options)
    operations = share_of_time * clock.operations_left()
    if options.is_auto and task.fits_length and data.train:
        options = _choose_length(task, data, checkpoint.config, options, operations)
        length = {
            name: options.chosen[name] for name in ("max_seq_length", "truncation") if name in options.chosen
        }
        task = dataclasses.replace(task, **length)
    task, data = task.prepare(data, described, options, start.encoder.devices)
    distillation = Distillation(*teaching, task, data, checkpoint, options) if teaching else None
    if distillation:
        task = dataclasses.replace(task, **distillation.inherited_settings)

    facts = _facts(task, data, start, distillation)
    for_one = recipe.operations(checkpoint.config, facts.mean_tokens)
    for_scoring = for_one * _count(task, data.eval)
    operations = max(operations - for_scoring, operations / 10)
    start.encoder.most_tokens = operations / for_one * facts.mean_tokens
    options = _choose_selection(options, data)
    if options.is_auto:
        # A linear head first runs the model over the examples that it has not seen in its trial.
        unseen = max(facts.num_examples - start.encoder.num_known, 0)
        facts = dataclasses.replace(
            facts, operations_left=max(operations - unseen * for_one, operations / 10)
        )
        options = task.recipe(options, facts, data.examples)
    task = dataclasses.replace(task, **pick(type(task), options.chosen))
    return Prepared(task, data, start, options, distillation, clock.deadline(for_scoring))


def _count(task: Task, records: Any) -> int:
    return sum(1 for _ in answering.inputs_of(task, records))


def _check(task: Task, start: Start, options: FineTuningOptions) -> None:
    if task.name not in catalog.TASKS:
        custom.check_storable(task, start.checkpoint.config)
    if not task.starts.single:
        refuse(options.explicit, ["fine_tune"], f"on the task {task.name}")
    dropped = dropped_labels(task, start.checkpoint)
    if dropped and not start.is_chosen:
        log.warning(
            "The starting model also gives %s. The training data has no such label, so the new model gets a new "
            "head that never gives it. To keep a label, add rows that have it.",
            ", ".join(map(repr, dropped)),
        )


def _choose_length(
    task: Task, data: TaskData, config: BertConfig, options: FineTuningOptions, operations: float
) -> FineTuningOptions:
    """The length is shortened where `operations` would not do for one pass over the training and eval data."""
    stride = -(-len(data.train) // _MEASURED_INPUTS)
    texts = answering.as_tensors(task, list(answering.inputs_of(task, data.train[::stride])))
    # Of a classifier's feature columns, only those that hold texts are read as tokens.
    counted = [*getattr(task, "text_names", texts), *getattr(task, "further_texts", ())]
    lengths = np.full(len(next(iter(texts.values()))), sequences.markers(task.tokenizer, len(counted)))
    for name in counted:
        tokens = sequences.lengths_of(task.tokenizer.tokenize(tf.reshape(texts[name], [-1]))).numpy()
        lengths += tokens.reshape(len(lengths), -1).max(axis=1)  # Of several choices, the longest.
    inputs = min(len(data.train), _MEASURED_INPUTS) + len(data.eval)
    for affordable in (config.max_position_embeddings, 384, 256, 192, 128, 96, 64, 48):
        if inputs * recipe.operations(config, np.minimum(lengths, affordable).mean()) <= 0.8 * operations:
            break
    options = recipe.choose_length(
        options, lengths, task.max_seq_length, config.max_position_embeddings, affordable
    )
    is_cut = lengths > (options.value("max_seq_length") or task.max_seq_length)
    if "truncation" in options_of(type(task)) and is_cut.mean() > 0.1:
        return options.choose(truncation="head_and_tail")  # A document's verdict often stands at its end.
    return options


def _choose_selection(options: FineTuningOptions, data: TaskData) -> FineTuningOptions:
    """Under any recipe, a model that the user wants chosen is chosen by validation rows, and not by the eval data."""
    count = batching.count(data.examples)
    if not (options.run.selects_model and count) or options.watches_eval_data:
        return options
    # Small data gives up to a quarter, as a choice by a handful of rows would be luck.
    fraction = max(recipe.validation_fraction(count), min(round(recipe.ENOUGH_TO_CHOOSE / count, 6), 0.25))
    options = options.choose(validation_fraction=fraction)
    return options.choose(best_metric=data.best_metric) if data.best_metric else options


def _facts(task: Task, data: TaskData, chosen: Start, distillation: Distillation | None) -> Facts:
    start = chosen.checkpoint
    unlabelled = distillation.unlabelled if distillation else {}
    masks = [part["input_mask"] for part in (data.examples, unlabelled) if part]
    tokens = np.concatenate([mask.reshape(len(mask), -1).sum(axis=1) for mask in masks])
    return Facts(
        config=start.config,
        is_pretrained=bool(start.weights),
        keeps_head=keeps_head(task, start),
        has_pooler=start.has("pooler"),
        is_sentence_encoder=start.sentence is not None,
        is_fine_tuned=start.task not in (None, "pretraining"),
        is_chosen=chosen.is_chosen,
        num_examples=len(tokens),
        num_unlabelled=batching.count(unlabelled),
        mean_tokens=float(tokens.mean()),
    )
