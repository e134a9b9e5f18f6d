"""From the training flags to a running job. This imports TensorFlow, so binaries import it inside `main`."""

import contextlib
import dataclasses
import logging

from bert_tf.binaries import model_flags, training_flags
from bert_tf.binaries.flagset import Flags, fill
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.loading import read_config
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.devices.strategy import DeviceOptions
from bert_tf.errors import UserError
from bert_tf.tasks.task import Task
from bert_tf.text import vocabulary
from bert_tf.training.job import Job
from bert_tf.training.optimizer import Recipe
from bert_tf.training.ownership import holds_model
from bert_tf.training.plan import Evaluate, Plan, TrainOptions
from bert_tf.training.resume import Checkpoints

log = logging.getLogger(__name__)

_FEW_STEPS = 100  # Until then, Adam without bias correction steps over three times as far as its rate says.


def open_job(flags: Flags) -> contextlib.AbstractContextManager[Job]:
    return Job.open(flags.output_dir, fill(DeviceOptions, flags))


def starting_point(flags: Flags) -> Checkpoint:
    """As in the original, a run that doesn't train prefers the model in its output folder."""
    if not flags.do_train and holds_model(flags.output_dir):
        if flags.init_checkpoint not in (None, flags.output_dir):
            log.warning("Using the trained model in --output_dir, not --init_checkpoint.")
        return model_flags.load_from_flags(flags, flags.output_dir)
    unfinished = Checkpoints(flags.output_dir)
    if (
        not flags.do_train
        and unfinished.steps()
        and not str(flags.init_checkpoint).startswith(unfinished.folder)
    ):
        raise UserError(
            f"The run in {flags.output_dir} is not finished. Resume it with --do_train, or use what it has "
            f"so far with --init_checkpoint={unfinished.path(unfinished.steps()[0])}."
        )
    if flags.init_checkpoint:
        return model_flags.load_from_flags(flags)
    if not flags.do_train:
        raise UserError(
            f"{flags.output_dir} holds no trained model. Add --do_train, or name one in --init_checkpoint."
        )
    config, vocab = read_config(flags.bert_config_file), vocabulary.read_vocabulary(flags.vocab_file)
    if len(vocab) != config.vocab_size:
        log.warning(
            "Setting vocab_size to %d, the size of %s, in place of %d.",
            len(vocab),
            flags.vocab_file,
            config.vocab_size,
        )
        config = dataclasses.replace(config, vocab_size=len(vocab))
    log.info("No --init_checkpoint: starting from random weights.")
    lower = vocabulary.is_uncased(vocab) if flags.do_lower_case is None else flags.do_lower_case
    return Checkpoint(config, {}, vocab, lower)


def fine_tune(
    job: Job,
    flags: Flags,
    task: Task,
    start: Checkpoint,
    examples: Examples,
    evaluate: Evaluate,
) -> None:
    epoch = batching.count(examples) / flags.train_batch_size
    steps = max(int(epoch * flags.num_train_epochs), 1)
    log.info("Training examples: %s. Steps: %s.", f"{batching.count(examples):,}", f"{steps:,}")
    if steps < _FEW_STEPS and not flags["bias_correction"].present:
        log.info("In so short a run, --bias_correction often gives a better model.")
    recipe = fill(Recipe, flags, num_train_steps=steps, num_warmup_steps=int(steps * flags.warmup_proportion))
    options = train_options(flags, default_eval_steps=max(round(epoch), 1))
    job.train(Plan(task, start, batching.TrainingData.in_memory(examples), recipe, options, evaluate))


def train_options(flags: Flags, default_eval_steps: int) -> TrainOptions:
    every = flags.eval_every_steps or (default_eval_steps if training_flags.selects_model(flags) else None)
    return fill(TrainOptions, flags, eval_every_steps=every)
