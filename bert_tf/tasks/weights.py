"""Moving weights between a checkpoint and a task's model."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import keras
import numpy as np

from bert_tf.checkpoints.checkpoint import STANDARD_HEADS, Checkpoint
from bert_tf.checkpoints.name_table import is_head, top_layer
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.layers import MatrixInitializer
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.weights import merged_weights, named_layers, named_weights
from bert_tf.tasks import mean_layer
from bert_tf.tasks.base import BaseTask, settings_of, untrained

log = logging.getLogger(__name__)

# GLUE's files have numbers where published models have these names.
_GLUE_NUMBERS = dict.fromkeys(("negative", "unacceptable", "not_equivalent", "not_duplicate"), "0")
_GLUE_NUMBERS |= dict.fromkeys(("positive", "acceptable", "equivalent", "duplicate"), "1")

Model = TypeVar("Model", bound=keras.layers.Layer)


def load_model(
    task: BaseTask, checkpoint: Checkpoint, for_training: bool = False, seed: int | None = None
) -> Bert:
    """The task's model with the checkpoint's weights. Only training may start a new head, which `seed` decides."""
    checkpoint = checkpoint if task.keeps_mean_layer else mean_layer.removed(checkpoint)
    checkpoint = checkpoint if for_training else with_glue_labels(checkpoint, task)
    weights = _usable_weights(task, checkpoint) | (
        checkpoint.sentence.weights() if checkpoint.sentence else {}
    )
    with seeded(seed):
        model, new = build_with_weights(lambda: task.build_model(checkpoint.config), weights)
    variables = named_weights(model)
    if new and not for_training:
        raise _untrained(task, checkpoint, new)
    if new and checkpoint.weights:
        log.info("New, with random weights: %s.", ", ".join(sorted(new)))
    unused = {
        top_layer(name) for name in checkpoint.weights if name not in variables or top_layer(name) in new
    }
    if "bilstm" in unused and checkpoint.task == task.name and not for_training:
        raise UserError("The model was trained with a BiLSTM, and needs it. Leave out --bilstm.")
    if unused:
        log.info("In the checkpoint, but not used by this task: %s.", ", ".join(sorted(unused)))
    return model


def load_inference(
    task: BaseTask, checkpoint: Checkpoint, devices: Devices, batch_size: int, is_trained: bool = True
) -> Inference:
    """Loads the task's model onto the devices, ready to run over examples."""
    with devices.scope():
        model = load_model(task, checkpoint, for_training=not is_trained, seed=0)
    return Inference(devices, functools.partial(task.forward, model), task.forward_inputs, batch_size)


def encoder_inference(
    checkpoint: Checkpoint,
    devices: Devices,
    batch_size: int,
    forward: Callable[[Bert, Tensors, Mode], Tensors],
    inputs: Sequence[str],
    pooler: bool = False,
) -> Inference:
    """Loads the encoder with no head, ready to run `forward`, which reads the arrays `inputs`, over examples."""
    with devices.scope(), seeded():
        model, _ = build_with_weights(lambda: Bert(checkpoint.config, [], pooler), checkpoint.weights)
    return Inference(devices, functools.partial(forward, model), inputs, batch_size)


@contextlib.contextmanager
def seeded(seed: int | None = None) -> Iterator[None]:
    """Keras's initializers take their seeds from Python's generator. The caller gets its own state back."""
    state = random.getstate()
    if seed is not None:
        random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def build_with_weights(
    build: Callable[[], Model], weights: Mapping[str, np.ndarray]
) -> tuple[Model, set[str]]:
    """The model that `build` makes, and those of its top-level layers that `weights` lacks, which stay random."""
    # Variables get their values as this scope ends, so no time goes on drawing what would be overwritten.
    with keras.StatelessScope():
        model = build()
        variables = named_weights(model)
        new = {
            top_layer(name)
            for name in variables
            if name not in weights or weights[name].shape != variables[name].shape
        }
        wanted = {name: weights[name] for name in variables if top_layer(name) not in new}
        initializers = _matrix_initializers(model)
        for name, initializer in initializers.items():
            initializer.loaded = wanted.pop(name, None)
    for initializer in initializers.values():
        initializer.loaded = None
    for name, value in wanted.items():
        variables[name].assign(value)
    return model, new


def _matrix_initializers(model: keras.layers.Layer) -> dict[str, MatrixInitializer]:
    return {
        prefix + name: initializer
        for prefix, layer in named_layers(model)
        for name in ("kernel", "embeddings")
        if isinstance(initializer := getattr(layer, f"{name}_initializer", None), MatrixInitializer)
    }


def snapshot(
    task: BaseTask,
    model: Bert,
    global_step: int,
    other_weights: Mapping[str, np.ndarray] | None = None,
    notes: Mapping[str, Any] | None = None,
) -> Checkpoint:
    """The model as a checkpoint. It also gets `other_weights`, and `notes` beside the task's settings."""
    weights, modules = merged_weights(model), task.sentence_modules
    in_modules = modules.weights() if modules else {}
    return Checkpoint(
        config=model.config,
        weights={name: value for name, value in weights.items() if name not in in_modules}
        | dict(other_weights or {}),
        tokenizer_spec=task.tokenizer.spec,
        sentence=modules.with_weights(weights) if modules else None,
        origin=dict(task.base_model),
        vocab=task.tokenizer.vocab,
        do_lower_case=task.tokenizer.do_lower_case,
        task=task.name,
        labels=task.labels,
        settings=settings_of(task) | dict(notes or {}),
        global_step=global_step,
    )


def digest(model: Bert) -> str:
    hashed = hashlib.sha256()
    for _, weight in sorted(named_weights(model).items()):
        hashed.update(weight.numpy())
    return hashed.hexdigest()


def with_numbered_labels(checkpoint: Checkpoint) -> Checkpoint:
    """Calls a classifier's outputs "0", "1", ... where its format kept no names."""
    if checkpoint.labels or STANDARD_HEADS.get(checkpoint.task or "") != "classifier":
        return checkpoint
    outputs = len(checkpoint.weights.get("classifier/bias", ()))
    return dataclasses.replace(checkpoint, labels=tuple(map(str, range(outputs))) if outputs > 1 else ())


def with_glue_labels(checkpoint: Checkpoint, task: BaseTask) -> Checkpoint:
    """Calls a published model's labels by GLUE's numbers, if the task has those."""
    numbers = tuple(_GLUE_NUMBERS.get(label.lower(), label) for label in checkpoint.labels)
    return dataclasses.replace(checkpoint, labels=numbers) if set(numbers) == set(task.labels) else checkpoint


def keeps_head(task: BaseTask, checkpoint: Checkpoint) -> bool:
    """Whether training goes on with a head of the checkpoint's."""
    same_size = len(with_numbered_labels(checkpoint).labels) == len(task.labels)
    return same_size and any(map(is_head, _usable_weights(task, checkpoint)))


def dropped_labels(task: BaseTask, checkpoint: Checkpoint) -> list[str]:
    """The labels that the checkpoint was trained to give in this task, and that the task has no output for."""
    if checkpoint.task != task.name:
        return []
    ours = {label.lower() for label in task.labels}
    return [label for label in checkpoint.labels if label.lower() not in ours]


def _usable_weights(task: BaseTask, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """Drops a head that was trained for something else, and puts its outputs in the order of our labels."""
    weights = dict(checkpoint.weights)
    theirs, ours = ([label.lower() for label in labels] for labels in (checkpoint.labels, task.labels))
    if len(set(ours)) < len(ours):
        theirs, ours = list(checkpoint.labels), list(task.labels)
    # Only a standard head is known to have a column for each label, which can be put in another order.
    differ = set(theirs) != set(ours) if checkpoint.task in STANDARD_HEADS else theirs != ours
    if checkpoint.task != task.name or (theirs and ours and differ):
        return {name: value for name, value in weights.items() if not is_head(name)}
    if theirs and ours and theirs != ours:
        order = [theirs.index(label) for label in ours]
        weights |= {name: weights[name][..., order] for name in ("classifier/kernel", "classifier/bias")}
    return weights


def _untrained(task: BaseTask, checkpoint: Checkpoint, new: set[str]) -> UserError:
    if checkpoint.task == task.name and "classifier" in new:
        theirs = ", ".join(with_numbered_labels(checkpoint).labels) or "one score"
        return UserError(
            f"The model was trained to give {theirs}, but this job needs {', '.join(task.labels) or 'one score'}. "
            "Name a model that was trained for these labels, or add --do_train."
        )
    missing = ", ".join(sorted(new)) if checkpoint.weights else "weights"
    return untrained(f"{missing} for {task.name}")


def load_encoder(build: Callable[[], Model], checkpoint: Checkpoint) -> Model:
    """The encoder that `build` makes, with the checkpoint's weights. Only the pooler may be missing."""
    if not checkpoint.has("pooler"):
        log.warning("The checkpoint has no pooler, so pooled_output means nothing until it is fine-tuned.")
    return build_with_weights(build, checkpoint.weights)[0]
