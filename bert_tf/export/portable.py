"""A task's model as one function of padded tokens, in the plain ops that LiteRT and ONNX both have.

The encoder's layers are replaced by stand-ins with constant weights, in the forms that those engines fuse.
The heads are the task's own.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.errors import UserError
from bert_tf.export import samples
from bert_tf.export.small_weights import Int8Table
from bert_tf.modeling.encoder import TransformerLayer
from bert_tf.modeling.layers import Dense, LayerNorm
from bert_tf.modeling.layout import Layout
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode, activate
from bert_tf.modeling.weights import named_weights
from bert_tf.tasks import answering
from bert_tf.tasks.base import TOKEN_INPUTS
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.fill_mask.task import FillMask
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import Task

# Our inputs by Transformers' names. Only a sentence encoder that leaves its prompt out of the mean has the last.
INPUT_NAMES = {
    "input_ids": "input_ids",
    "attention_mask": "input_mask",
    "token_type_ids": "segment_ids",
    "prompt_tokens": "prompt_tokens",
}
_MAX_BYTES = 2_000_000_000  # Both converters hold the float32 model in one protocol buffer.
# A dimension's largest value over the usual one's. Below this, smoothing is not worth its time.
_LEAST_OUTLIER = 4


def check_convertible(model: Bert, format: str) -> None:
    weights = named_weights(model)
    if any(name.startswith("bilstm/") for name in weights):
        raise UserError(f"A model with a BiLSTM cannot be written as {format}. Leave out --format.")
    if (size := sum(4 * math.prod(weight.shape) for weight in weights.values())) > _MAX_BYTES:
        raise UserError(
            f"The model has {size / 1e9:.1f} GB of weights, and --format={format} takes up to 2. Leave out --format."
        )


def lacks_ops(format: str, ops: str) -> UserError:
    return UserError(
        f"The task uses {ops}, which --format={format} lacks. Use other ops, or leave out --format."
    )


def traced(
    task: Task, model: Bert, dtype: tf.DType, is_int8: bool, smooths: bool = False
) -> tuple[Any, list[tf.TensorSpec]]:
    """A `tf.function` of inputs of `dtype`, and their specs. It uses `model` up.

    `smooths` is for an engine that gives all of a call's activations one int8 scale.
    """
    features, layers = (
        task.encode(answering.as_tensors(task, samples.inputs(task, 20))),
        _freeze(model, is_int8),
    )
    if smooths:
        _outputs(task, model, features, Mode())
        for product in (product for layer in layers for product in layer.products):
            product.smooth()
    has_segments = model.config.traits.has_segments and task.tokenizer.spec.marks_segments
    specs = [
        tf.TensorSpec([None] * len(features[ours].shape), dtype, theirs)
        for theirs, ours in INPUT_NAMES.items()
        if ours in features and (has_segments or ours != "segment_ids")
    ]

    def serve(*values: tf.Tensor) -> Tensors:
        tokens = {
            INPUT_NAMES[spec.name]: tf.cast(each, tf.int32) for spec, each in zip(specs, values, strict=True)
        }
        tokens.setdefault(TOKEN_INPUTS[2], tf.zeros_like(tokens["input_ids"]))
        return dict(_outputs(task, model, tokens, Mode(fixed_shapes=True)))

    return tf.function(serve, input_signature=specs, autograph=False), specs


def _outputs(task: Task, model: Bert, tokens: Tensors, mode: Mode) -> Tensors:
    """What the exported model gives, under the names that Transformers has for such a head."""
    if isinstance(task, Embedding):
        states, layout = task.states(model, tokens, mode)
        vectors = task.pooled(model, tokens, states, layout)
        return {"last_hidden_state": layout.unflatten(states), "sentence_embedding": vectors}
    if isinstance(task, Tagging | FillMask):  # Their `forward` keeps only the words, or the masks.
        layout = model.lay_out(tokens, mode)
        head = model.classify if isinstance(task, Tagging) else model.predict_words
        return {"logits": layout.unflatten(head(model(tokens, layout=layout, mode=mode), mode))}
    return task.forward(model, tokens, mode)


def _freeze(model: Bert, is_int8: bool) -> list["_FrozenLayer"]:
    encoder: Any = model.encoder
    embeddings = encoder.embeddings
    embeddings.norm = _norm(embeddings.norm)
    for name in ("word", "position", "segment") if is_int8 else ():
        if hasattr(embeddings, name):
            setattr(embeddings, name, Int8Table(getattr(embeddings, name), np.asarray))
    encoder.blocks = [block if block.takes_mean else _FrozenLayer(block) for block in encoder.blocks]
    return [block for block in encoder.blocks if isinstance(block, _FrozenLayer)]


class _Product:
    """One or more dense layers side by side. Outside a graph, it notes how large its inputs get."""

    def __init__(self, *layers: Dense, scales: tuple[float, ...] = (1,)) -> None:
        self._kernel, self._bias = (
            np.concatenate(
                [getattr(each, name).numpy() * k for each, k in zip(layers, scales, strict=True)], -1
            )
            for name in ("kernel", "bias")
        )
        self._largest, self._shrink = np.zeros(len(self._kernel), np.float32), None

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if tf.executing_eagerly():
            self._largest = np.maximum(self._largest, np.abs(values).max(axis=0, initial=0))
        values = values if self._shrink is None else values * self._shrink
        return tf.nn.bias_add(tf.matmul(values, self._kernel), self._bias)

    def smooth(self) -> None:
        """Shrinks the outlying dimensions of the input, and grows their weights to match (Xiao et al., 2023).

        A few of BERT's dimensions are up to a hundred times as large as the rest, and would use up int8's range.
        No dimension is stretched: one that the samples left quiet may be loud on other text.
        """
        excess = np.maximum(self._largest / max(float(np.quantile(self._largest, 0.9)), 1e-6), 1)
        if excess.max() >= _LEAST_OUTLIER:
            scale = np.sqrt(excess).astype(np.float32)
            self._kernel, self._shrink = self._kernel * scale[:, None], 1 / scale


def _norm(layer: LayerNorm) -> Callable[[tf.Tensor], tf.Tensor]:
    """With the power and the division that ONNX Runtime recognises."""
    gamma, beta, epsilon = layer.gamma.numpy(), layer.beta.numpy(), layer.config.layer_norm_eps

    def normalize(values: tf.Tensor) -> tf.Tensor:
        centered = values - tf.reduce_mean(values, -1, keepdims=True)
        return centered / tf.sqrt(tf.reduce_mean(centered**2, -1, keepdims=True) + epsilon) * gamma + beta

    return normalize


class _FrozenLayer:
    """`TransformerLayer` without dropout, and with one product for the queries, keys and values."""

    def __init__(self, layer: TransformerLayer) -> None:
        config = layer.config
        scale, self._activation = (
            (config.hidden_size // config.num_attention_heads) ** -0.5,
            config.hidden_act,
        )
        self._norms = _norm(layer.attention_norm), _norm(layer.output_norm)
        self.products = (
            _Product(layer.query, layer.key, layer.value, scales=(scale, 1, 1)),
            *map(_Product, (layer.attention_output, layer.intermediate, layer.projection)),
        )

    def __call__(self, hidden: tf.Tensor, *, layout: Layout, mode: Mode, only: tf.Tensor | None) -> tf.Tensor:
        attention_input, attention_output, intermediate, projection = self.products
        query, key, value = map(layout.to_rows, tf.split(attention_input(hidden), 3, axis=1))
        weights = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) + layout.attention_bias)
        context = layout.from_rows(tf.matmul(weights, value))
        if only is not None:
            hidden, context = tf.gather(hidden, only), tf.gather(context, only)
        hidden = self._norms[0](attention_output(context) + hidden)
        return self._norms[1](projection(self._activate(intermediate(hidden), mode)) + hidden)

    def _activate(self, values: tf.Tensor, mode: Mode) -> tf.Tensor:
        if self._activation == "gelu":
            return tf.nn.gelu(values, approximate=True)
        if self._activation == "gelu_erf":  # TensorFlow's own uses erfc, which ONNX lacks.
            return 0.5 * values * (tf.math.erf(values / math.sqrt(2)) + 1)
        return activate(values, self._activation, mode)
