"""A whole run, from its options to its files. The training binaries and `bert_tf.train` all call `run`."""

import dataclasses
import functools
import logging
from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.config_files import read_config
from bert_tf.checkpoints.loading import load_named
from bert_tf.data import batching
from bert_tf.data.batching import TrainingData
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import Given, fill, options_of, pick
from bert_tf.options.model import DeviceOptions, ModelOptions
from bert_tf.options.training import FineTuningOptions, Recipe, TrainOptions
from bert_tf.tasks import catalog
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.tasks.task import Prepared, Request, Task
from bert_tf.text import vocabulary
from bert_tf.training import pretraining_run
from bert_tf.training.job import Job
from bert_tf.training.ownership import check_inputs_survive, holds_model
from bert_tf.training.plan import Plan
from bert_tf.training.resume import Checkpoints

log = logging.getLogger(__name__)

_FEW_STEPS = 100  # Until then, Adam without bias correction steps over three times as far as its rate says.


def run(task: str | type[Task], given: Given) -> None:
    """`given` has the options that the user set, already checked."""
    if given.get("do_train"):
        check_inputs_survive(given["output_dir"], given)
    with Job.open(given["output_dir"], fill(DeviceOptions, given)) as job:
        start = starting_point(fill(ModelOptions, given), fill(TrainOptions, given))
        if task == Pretraining.name:
            pretraining_run.run(job, start, given)
        else:
            fine_tune(job, catalog.task_class(task), start, given)


def fine_tune(job: Job, cls: type[Task], start: Checkpoint, given: Given) -> None:
    options, columns = fill(FineTuningOptions, given), cls.trained_columns(start)
    files = fill(cls.file_options, {**given, "trained_columns": {} if options.do_train else columns})
    unread: dict[str, Any] = {name: None for name, needed in files.needs(options).items() if not needed}
    for name in filter(given.get, unread):
        # The original's command lines name every file whatever they do, so this is no error.
        log.warning("--%s is not read without --do_%s.", name, name.removesuffix("_file"))
    own = {name: value for name, value in pick(cls, given).items() if name not in vars(files)}
    seed = given.get("random_seed", Recipe.random_seed)
    encoder_inference = functools.partial(job.encoder_inference, start, options.eval_batch_size)
    request = Request(start, dataclasses.replace(files, **unread), own, options, seed, encoder_inference)
    prepared = catalog.variant(cls, start, own).prepare(request)

    if options.do_train:
        catalog.check_storable(prepared.task, start.config)
        job.train(_plan(prepared, start, options, given))
    else:
        job.load(prepared.task, start)
    if options.do_eval:
        job.report(prepared.evaluate(job.infer(options.eval_batch_size)))
    if options.do_predict and prepared.predict:
        folder = job.output_dir if job.devices.is_chief else None
        prepared.predict(job.infer(options.predict_batch_size), folder)
    elif options.do_predict and not options.do_eval:
        job.report(prepared.evaluate(job.infer(options.predict_batch_size)))


def _plan(prepared: Prepared, start: Checkpoint, options: FineTuningOptions, given: Given) -> Plan:
    count = batching.count(prepared.examples)
    epoch = count / given.get("train_batch_size", Recipe.train_batch_size)
    steps = max(int(epoch * options.num_train_epochs), 1)
    log.info("Training examples: %s. Steps: %s.", f"{count:,}", f"{steps:,}")
    if steps < _FEW_STEPS and "bias_correction" not in given:
        log.info("In so short a run, --bias_correction often gives a better model.")
    settings = {name: given[name] for name in options_of(Recipe) if name in given}
    recipe = Recipe(steps, int(steps * options.warmup_proportion), **settings)
    data = TrainingData.in_memory(prepared.examples)
    columns = {
        name: given[name] for name in options_of(TableOptions) if name.endswith("_column") and given.get(name)
    }
    options, notes = options.evaluating_every(max(round(epoch), 1)), {"columns": columns} if columns else {}
    return Plan(prepared.task, start, data, recipe, options, prepared.evaluate, notes=notes)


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
