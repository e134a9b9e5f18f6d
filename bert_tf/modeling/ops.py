"""Dropout, LayerNorm, activations and the vocabulary's loss, with gradients written by hand.

On a CPU, each element-wise op costs a pass over memory. These gradients take half the passes of
TensorFlow's automatic ones, and hold fewer tensors until the backward pass.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.modeling.layout import shape_of, with_gradient
from bert_tf.modeling.packing import Packing

_Differentiable = tuple[tf.Tensor, Callable[[tf.Tensor], Any]]  # A result, and its gradient function.


@dataclasses.dataclass(frozen=True)
class Mode:
    """How to run the model. Only dropout changes the result."""

    # No shape may depend on the data, as XLA and TPUs need.
    fixed_shapes: bool = False
    # Two int32s that decide every dropout mask. None turns dropout off.
    seed: tf.Tensor | None = None
    # Keep only each layer's input for the backward pass, and compute the rest again.
    recompute: bool = False
    # The batch's indices, if the input pipeline made them.
    packing: Packing | None = None
    # Replaces both of the config's rates.
    dropout_rate: float | None = None
    # Use only the ops that LiteRT and ONNX both have, in the forms that those engines fuse.
    portable: bool = False

    @property
    def training(self) -> bool:
        return self.seed is not None

    def rate(self, configured: float) -> float:
        """The dropout rate to apply where the config asks for `configured`."""
        if not self.training:
            return 0
        return configured if self.dropout_rate is None else self.dropout_rate

    def branch(self, index: int) -> "Mode":
        """The same mode with another seed. Each use of dropout takes its own `index`, or two would drop alike."""
        if self.seed is None:
            return self
        return dataclasses.replace(self, seed=self.seed * [1, 1021] + [0, index + 1])


def dropout(values: tf.Tensor, rate: float, mode: Mode) -> tf.Tensor:
    rate = mode.rate(rate)
    if not rate:
        return values
    mask = _dropout_mask(values, rate, mode.seed)

    def apply_mask(values: tf.Tensor) -> tf.Tensor:
        # The cast waits for `values`, so the backward pass stores the mask as booleans and not as floats.
        with tf.control_dependencies([values]):
            return values * tf.cast(mask, values.dtype) * (1 / (1 - rate))

    return with_gradient(apply_mask, apply_mask, values)


def softmax_with_dropout(scores: tf.Tensor, rate: float, mode: Mode) -> tf.Tensor:
    if not mode.rate(rate):
        return tf.nn.softmax(scores)

    @tf.custom_gradient
    def softmax(scores: tf.Tensor) -> _Differentiable:
        probabilities = tf.nn.softmax(scores)
        weights = dropout(probabilities, rate, mode)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            product = upstream * weights  # `weights` is 0 where dropout struck, so no mask is needed.
            return product - probabilities * tf.reduce_sum(product, -1, keepdims=True)

        return weights, gradient

    return softmax(scores)


def _dropout_mask(values: tf.Tensor, rate: float, seed: tf.Tensor) -> tf.Tensor:
    # Drawing random bits is the slow part, so each 32-bit draw is cut in two, for two elements.
    size = tf.size(values)
    bits = tf.random.stateless_uniform([(size + 1) // 2], seed, minval=None, maxval=None, dtype=tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(bits, tf.int16), [-1])[:size], shape_of(values))
    return draws >= round(rate * 2**16) - 2**15


def gather(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Rows of a computed tensor. The gradient of `tf.gather` is sparse, which suits only a variable."""
    rows = shape_of(values)[0]
    return with_gradient(
        lambda values: tf.gather(values, index),
        lambda upstream: tf.math.unsorted_segment_sum(upstream, index, rows),
        values,
    )


def layer_norm(values: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Normalises each row of `[tokens, hidden]`."""

    @tf.custom_gradient
    def normalize(values: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> _Differentiable:
        centered = values - tf.reduce_mean(values, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centered), -1, keepdims=True) + epsilon)
        normal = centered * scale

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            product, inner = upstream * normal, upstream * gamma
            mean_inner = tf.reduce_mean(inner, -1, keepdims=True)
            mean_product = tf.reduce_mean(product * gamma, -1, keepdims=True)
            return (
                (inner - mean_inner - normal * mean_product) * scale,
                _column_sums(product),
                _column_sums(upstream),
            )

        return tf.nn.bias_add(normal * gamma, beta), gradient

    return normalize(values, gamma, beta)


def activate(values: tf.Tensor, name: str, mode: Mode) -> tf.Tensor:
    if name == "gelu" and mode.portable:
        return tf.nn.gelu(values, approximate=True)
    if name == "gelu_erf" and mode.portable:  # TensorFlow's own uses erfc, which ONNX lacks.
        return 0.5 * values * (tf.math.erf(values / math.sqrt(2)) + 1)
    # Outside training, GELU takes the forms that TensorFlow fuses into the matrix product before it.
    if name == "gelu" and not mode.training:
        inner = math.sqrt(2 / math.pi) * (values + 0.044715 * values * values * values)
        return 0.5 * values * (1 + tf.tanh(inner))
    if name == "gelu_erf" and not mode.training:
        return tf.nn.gelu(values)
    return _ACTIVATIONS[name](values)


@tf.custom_gradient
def _gelu_tanh(values: tf.Tensor) -> _Differentiable:
    linear, cubic = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715
    square = tf.square(values)
    gate = tf.sigmoid((square * cubic + linear) * values)  # (1 + tanh(u)) / 2 is sigmoid(2u).
    return _gated(values, gate, tf.raw_ops.SigmoidGrad(y=gate, dy=(square * (3 * cubic) + linear) * values))


@tf.custom_gradient
def _gelu_erf(values: tf.Tensor) -> _Differentiable:
    gate = tf.math.erf(values * math.sqrt(0.5)) * 0.5 + 0.5
    return _gated(values, gate, tf.exp(tf.square(values) * -0.5 - math.log(2 * math.pi) / 2) * values)


def _gated(values: tf.Tensor, gate: tf.Tensor, through_gate: tf.Tensor) -> _Differentiable:
    """`values * gate`. `through_gate` is `values` times the gate's derivative."""
    slope = through_gate + gate
    # Computing the slope in the forward pass leaves one tensor to store for the backward pass, not two.
    with tf.control_dependencies([slope]):
        return values * gate, lambda upstream: upstream * slope


_ACTIVATIONS = {
    "gelu": _gelu_tanh,
    "gelu_erf": _gelu_erf,
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
    "linear": tf.identity,
}


def vocabulary_cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`[n]` and `[n, vocab]` to `[n]`. On a CPU, TensorFlow's own op costs as much as eight softmaxes."""
    cells = tf.stack([tf.cast(tf.range(tf.size(labels)), labels.dtype), labels], axis=1)

    @tf.custom_gradient
    def loss(logits: tf.Tensor) -> _Differentiable:
        probabilities = tf.nn.softmax(logits)
        # log(sum(exp(logits))), from the largest probability: the label's own could underflow to 0.
        log_total = tf.reduce_max(logits, axis=1) - tf.math.log(tf.reduce_max(probabilities, axis=1))

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_sub(probabilities * upstream[:, None], cells, upstream)

        return log_total - tf.gather_nd(logits, cells), gradient

    return loss(logits)


def _column_sums(values: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=values)
