"""The functions of an exported model, composed of the tasks' own `encode`, `forward` and `decode`."""

import dataclasses
import functools
import re
from collections.abc import Callable

import tensorflow as tf

from bert_tf.export import guards, samples
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.tasks import answering
from bert_tf.tasks.base import TOKEN_INPUTS
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import Task
from bert_tf.text.spec import WORDPIECE
from bert_tf.text.tokenizer import TextTokenizer

# The model sees at most this much of a request at once.
SLICE_TOKENS = 4096
SLICE_SEQUENCES = 64
_WARM_UP_INPUTS = 3

Forward = Callable[[Tensors], Tensors]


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
    # A feature column may have a name that TensorFlow does not allow for an input.
    names = {
        name if re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) else f"input_{number}": name
        for number, name in enumerate(task.input_specs, 1)
    }

    def answer(forward: Forward, inputs: Tensors) -> Tensors:
        texts = guards.checked_texts(task, {names[name]: values for name, values in inputs.items()})
        features = guards.checked_windows(texts, task.encode(texts))
        outputs = forward({name: features[name] for name in task.forward_inputs if name in features})
        return task.decode(texts, features, outputs)

    texts = answering.as_tensors(task, samples.inputs(task, _WARM_UP_INPUTS))
    specs = {name: tf.TensorSpec.from_spec(task.input_specs[own], name) for name, own in names.items()}
    sample = {name: texts[own] for name, own in names.items()}
    return Signature(specs, answer, lambda batch: task.forward(model, batch, Mode()), sample)


def token_signature(task: Task, model: Bert) -> Signature:
    """The model's own outputs, for callers who tokenize for themselves."""

    def answer(forward: Forward, tokens: Tensors) -> Tensors:
        sequences = {name: tokens[name] for name in TOKEN_INPUTS}
        tokens = {**tokens, **guards.checked_tokens(model.config, task.tokenizer.marker_ids[0], sequences)}
        if isinstance(task, Tagging):
            return _word_logits(task.tokenizer, forward, tokens)
        outputs = forward(tokens)
        if isinstance(task, Classification):
            return {**outputs, **task.decode({}, tokens, outputs)}
        return outputs

    text = text_signature(task, model)
    features = task.encode(dict(zip(task.input_specs, text.sample.values(), strict=True)))
    shape = [None] * len(features["input_ids"].shape)
    specs = {name: tf.TensorSpec(shape, tf.int32, name) for name in TOKEN_INPUTS}
    if "feature_ids" in features:
        specs["feature_ids"] = tf.TensorSpec(
            [None, features["feature_ids"].shape[1]], tf.int32, "feature_ids"
        )
    return Signature(specs, answer, text.forward, {name: features[name] for name in specs})


def _word_logits(tokenizer: TextTokenizer, forward: Forward, tokens: Tensors) -> Tensors:
    """A tagger's logits `[batch, length, labels]` at each word's first piece, where they were trained, else 0."""
    ids = tokens["input_ids"]
    cls_id, sep_id = tokenizer.marker_ids
    begins = (tokens["input_mask"] > 0) & (ids != cls_id) & (ids != sep_id)
    if tokenizer.spec.kind == WORDPIECE:  # Other ids don't show where a word begins, and all get logits.
        begins &= ~tf.gather(tokenizer.suffixes, tf.minimum(ids, len(tokenizer.vocab) - 1))
    flags = tf.cast(begins, tf.int32)
    word_mask, positions = tf.math.top_k(flags, tf.shape(ids)[1])
    logits = forward({**tokens, "word_positions": positions, "word_mask": word_mask})["logits"]
    by_position = tf.gather(logits, tf.cumsum(flags, axis=1, exclusive=True), batch_dims=1)
    return {"logits": tf.where(begins[..., None], by_position, 0.0)}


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
