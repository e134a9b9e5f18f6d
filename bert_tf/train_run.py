"""A whole run, from its options to its files. The training binaries and `bert_tf.train` all call `run`."""

import dataclasses
import logging

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.config_files import read_config
from bert_tf.checkpoints.loading import load_named
from bert_tf.errors import UserError
from bert_tf.options.fields import Given, fill
from bert_tf.options.model import DeviceOptions, ModelOptions
from bert_tf.options.training import TrainOptions
from bert_tf.pretraining import run as pretraining_run
from bert_tf.pretraining.task import Pretraining
from bert_tf.tasks import catalog, mean_layer
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.task import Task
from bert_tf.text import vocabulary
from bert_tf.training import distillation, fine_tuning_run
from bert_tf.training.job import Job
from bert_tf.training.ownership import check_inputs_survive, holds_model
from bert_tf.training.resume import Checkpoints

log = logging.getLogger(__name__)


def run(task: str | type[Task], given: Given) -> None:
    """`given` has the options that the user set, already checked."""
    if given.get("do_train"):
        check_inputs_survive(given["output_dir"], given)
    cls, model = None if task == Pretraining.name else catalog.task_class(task), fill(ModelOptions, given)
    has_model = model.init_checkpoint or model.bert_config_file
    if given.get("teacher") and given.get("keep_layers") and not has_model:
        model = dataclasses.replace(model, init_checkpoint=given["teacher"])
    elif cls and given.get("do_train") and not has_model:
        log.info("No --init_checkpoint: starting from %s, which knows only English.", cls.default_model)
        model = dataclasses.replace(model, init_checkpoint=cls.default_model)
    with Job.open(given["output_dir"], fill(DeviceOptions, given)) as job:
        start = starting_point(model, fill(TrainOptions, given))
        if not (cls and issubclass(cls, Classification)):
            start = mean_layer.removed(start)
        if given.get("keep_layers"):
            start = distillation.lowest_layers(start, given["keep_layers"])
        if cls:
            fine_tuning_run.run(job, cls, start, given)
        else:
            pretraining_run.run(job, start, given)


def starting_point(model: ModelOptions, options: TrainOptions) -> Checkpoint:
    """As in the original, a run that doesn't train prefers the model in its output folder."""
    folder, unfinished = options.output_dir, Checkpoints(options.output_dir)
    if not options.do_train:
        if holds_model(folder):
            if model.init_checkpoint not in (None, folder):
                log.warning("Using the trained model in --output_dir, not --init_checkpoint.")
            return load_named(model, folder)
        if unfinished.steps() and not str(model.init_checkpoint).startswith(unfinished.folder):
            raise UserError(
                f"The run in {folder} is not finished. Resume it with --do_train, or use what it has "
                f"so far with --init_checkpoint={unfinished.path(unfinished.steps()[0])}."
            )
        if not model.init_checkpoint:
            raise UserError(
                f"{folder} holds no trained model. Add --do_train, or name one in --init_checkpoint."
            )
    if model.init_checkpoint:
        return load_named(model)
    config = read_config(str(model.bert_config_file))
    vocab = vocabulary.read_vocabulary(str(model.vocab_file))
    if len(vocab) != config.vocab_size:
        log.warning(
            "Setting vocab_size to %d, the size of %s, in place of %d.",
            len(vocab),
            model.vocab_file,
            config.vocab_size,
        )
        config = dataclasses.replace(config, vocab_size=len(vocab))
    log.info("No --init_checkpoint: starting from random weights.")
    lower = vocabulary.is_uncased(vocab) if model.do_lower_case is None else model.do_lower_case
    return Checkpoint(config, {}, vocab, lower)
