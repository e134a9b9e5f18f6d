"""Loading the model that a run starts from: a named one, its own earlier result, or random weights."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.config_files import read_config
from bert_tf.checkpoints.loading import load_named
from bert_tf.checkpoints.model_folder import is_model_folder
from bert_tf.checkpoints.name_table import is_head, top_layer
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.model import ModelOptions
from bert_tf.options.training import RunOptions
from bert_tf.tasks import mean_layer
from bert_tf.tasks.frozen_encoder import FrozenEncoder
from bert_tf.tasks.task import Task
from bert_tf.text import vocabulary
from bert_tf.training.resume import Checkpoints

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Start:
    """The model that fine-tuning starts from.

    Attributes:
        source: its path or Hub name. It is empty for random weights.
        is_chosen: whether it is a candidate that the run tries, or has chosen.
        trials: the rows of starts.csv.
        read: reads the model from its source.
    """

    encoder: FrozenEncoder
    source: str
    is_chosen: bool = False
    trials: Sequence[dict[str, Any]] = ()
    read: Callable[[], Checkpoint] | None = None

    @classmethod
    def load(
        cls, task_type: type[Task], options: FineTuningOptions, devices: Devices, source: str | None
    ) -> Self:
        model = dataclasses.replace(options.model, init_checkpoint=source)
        read = functools.partial(for_task, task_type, options, model)
        return cls(FrozenEncoder(read(), devices), source or "", read=read)

    def restore_weights(self) -> None:
        """Training empties them, since a second copy of a large model would be much of its memory."""
        if self.read and self.source and not self.checkpoint.weights:
            with quietly("bert_tf"):
                self.checkpoint.weights.update(self.read().weights)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.encoder.checkpoint


def for_task(task_type: type[Task], options: FineTuningOptions, model: ModelOptions) -> Checkpoint:
    checkpoint, keep_layers = load(model, options.run), options.student.keep_layers
    if not hasattr(task_type, "mean_pooling"):
        checkpoint = mean_layer.removed(checkpoint)
    return _lowest_layers(checkpoint, keep_layers) if keep_layers else checkpoint


def load(model: ModelOptions, run: RunOptions) -> Checkpoint:
    if not run.do_train:
        return _trained(model, run)
    return load_named(model) if model.init_checkpoint else _random(model)


def source_digest(source: str) -> str:
    """Stands for a checkpoint's path or Hub name in a model folder, which must not give a local path away."""
    name = os.path.realpath(source) if os.path.exists(source) else source
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def _trained(model: ModelOptions, run: RunOptions) -> Checkpoint:
    """As in the original, a run that doesn't train prefers the model in its output folder."""
    output_dir = run.output_dir
    # "checkpoint" is the index file of the original's output folder.
    if is_model_folder(output_dir) or files.gfile.exists(os.path.join(output_dir, "checkpoint")):
        trained = load_named(model, output_dir)
        if model.init_checkpoint and source_digest(model.init_checkpoint) != source_digest(output_dir):
            # The original's command lines name some start, whatever they do. Any other that is not this model's
            # own start means that the user wants another model than the one in the folder.
            its_start = trained.settings.get("recipe", {}).get("start")
            if run.recipe != "original" and its_start not in (None, source_digest(model.init_checkpoint)):
                raise UserError(
                    f"{output_dir} holds a model that was not trained from {model.init_checkpoint}. Leave out "
                    "--init_checkpoint to use the folder's model, or choose another --output_dir to use that one."
                )
            log.info("Using the trained model in --output_dir, not --init_checkpoint.")
        return trained
    unfinished = Checkpoints(output_dir)
    if unfinished.steps() and not str(model.init_checkpoint).startswith(unfinished.folder):
        raise UserError(
            f"The run in {output_dir} is not finished. Resume it with --do_train, or use what it has "
            f"so far with --init_checkpoint={unfinished.path(unfinished.steps()[0])}."
        )
    if not model.init_checkpoint:
        raise UserError(
            f"{output_dir} holds no trained model. Add --do_train, or name one in --init_checkpoint."
        )
    return load_named(model)


def _random(model: ModelOptions) -> Checkpoint:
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
    do_lower_case = vocabulary.is_uncased(vocab) if model.do_lower_case is None else model.do_lower_case
    return Checkpoint(config, {}, vocab, do_lower_case)


def _lowest_layers(checkpoint: Checkpoint, count: int) -> Checkpoint:
    """The model without its upper layers, and without the heads, which read the top one."""
    checkpoint = mean_layer.removed(checkpoint)
    depth = checkpoint.config.num_hidden_layers
    if count >= depth:
        raise UserError(
            f"--keep_layers is {count}, but the model has only {depth}. Keep fewer, or leave the flag out."
        )
    log.info("Keeping the lowest %d of the model's %d layers.", count, depth)
    upper = {f"layer_{number}" for number in range(count, depth)}
    weights = {
        name: value
        for name, value in checkpoint.weights.items()
        if not (is_head(name) or top_layer(name) in upper)
    }
    config = dataclasses.replace(checkpoint.config, num_hidden_layers=count)
    return dataclasses.replace(checkpoint, config=config, weights=weights, task=None, labels=(), settings={})


@contextlib.contextmanager
def quietly(logger_name: str) -> Iterator[None]:
    """Hides all but the errors of a part of the package."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
