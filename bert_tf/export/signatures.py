"""The functions of an exported model, composed of the tasks' own `encode`, `forward` and `decode`."""

import dataclasses
import functools
from collections.abc import Callable

import tensorflow as tf

from bert_tf.export import guards
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.tasks.base import TOKEN_INPUTS
from bert_tf.tasks.task import Forward, Task

# The model sees at most this much of a request at once.
SLICE_TOKENS = 4096
SLICE_SEQUENCES = 64


@dataclasses.dataclass(frozen=True)
class Signature:
    """`answer(forward, inputs)` holds all but the model, which it runs by calling `forward`."""

    specs: dict[str, tf.TensorSpec]
    answer: Callable[[Forward, Tensors], Tensors]
    forward: Forward
    sample: Tensors  # A request to warm the server up with, and to check the export on.

    @functools.cached_property
    def expected(self) -> Tensors:
        """What the model itself says to `sample`, with no graph and no slices."""
        return self.answer(self.forward, self.sample)

    def traced(self) -> tf.types.experimental.ConcreteFunction:
        def serve(*values: tf.Tensor) -> Tensors:
            inputs = dict(zip(self.specs, values, strict=True))
            return dict(self.answer(functools.partial(in_slices, self.forward), inputs))

        return tf.function(serve, autograph=False).get_concrete_function(*self.specs.values())


def text_signature(task: Task, model: Bert) -> Signature:
    def answer(forward: Forward, texts: Tensors) -> Tensors:
        texts = guards.checked_texts(task, texts)
        features = guards.checked_windows(task, texts, task.encode(texts))
        outputs = forward({name: features[name] for name in task.forward_inputs if name in features})
        return task.decode(texts, features, outputs)

    sample = task.sample_inputs()
    return Signature(task.input_specs, answer, lambda batch: task.forward(model, batch, Mode()), sample)


def token_signature(task: Task, model: Bert) -> Signature:
    """The model's own outputs, for callers who tokenize for themselves."""

    def answer(forward: Forward, tokens: Tensors) -> Tensors:
        tokens = guards.checked_tokens(model.config, task.tokenizer.marker_ids[0], tokens)
        return task.token_outputs(forward, tokens)

    text = text_signature(task, model)
    features = task.encode(text.sample)
    shape = [None] * len(features["input_ids"].shape)
    specs = {name: tf.TensorSpec(shape, tf.int32, name) for name in TOKEN_INPUTS}
    return Signature(specs, answer, text.forward, {name: features[name] for name in TOKEN_INPUTS})


def in_slices(forward: Forward, batch: Tensors) -> Tensors:
    """`forward` on a few rows at a time, so that its memory does not grow with the request."""
    mask = batch["input_mask"]
    rows, *choices, _ = shape_of(mask)
    longest = tf.maximum(tf.reduce_max(tf.reduce_sum(mask, axis=-1)), 1)
    size = tf.minimum(SLICE_TOKENS // longest, SLICE_SEQUENCES)
    size = tf.maximum(size // tf.maximum(choices[0], 1) if choices else size, 1)
    turns = tf.maximum((rows + size - 1) // size, 1)  # An empty batch gets its outputs' shapes from one turn.

    specs = {name: tf.TensorSpec([None, *values.shape[1:]], values.dtype) for name, values in batch.items()}
    step = tf.function(lambda part: dict(forward(part)), autograph=False).get_concrete_function(specs)
    kinds = step.structured_outputs

    def take_turn(turn: tf.Tensor, parts: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, dict]:
        start, stop = turn * size, (turn + 1) * size
        outputs = step({name: values[start:stop] for name, values in batch.items()})
        return turn + 1, {name: parts[name].write(turn, outputs[name]) for name in parts}

    parts = {name: tf.TensorArray(kind.dtype, turns, infer_shape=False) for name, kind in kinds.items()}
    _, parts = tf.while_loop(lambda turn, _: turn < turns, take_turn, (0, parts), parallel_iterations=1)
    return {name: tf.ensure_shape(parts[name].concat(), kind.shape) for name, kind in kinds.items()}
