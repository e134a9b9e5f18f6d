"""The element-wise arithmetic of a layer, where a CPU spends what it does not spend on matrix products."""

import dataclasses
import math

import tensorflow as tf

from bert_tf.modeling.layout import shape_of


@dataclasses.dataclass(frozen=True)
class Mode:
    """How to run the model. Only `seed` changes the result."""

    packed: bool = True
    # Two int32s that decide every dropout mask. None turns dropout off.
    seed: tf.Tensor | None = None
    # Keep only each layer's input for the backward pass, and compute the rest again.
    recompute: bool = False

    def branch(self, index: int) -> "Mode":
        """The same mode with other masks, for the `index`th user of dropout within a part of the model."""
        return (
            self
            if self.seed is None
            else dataclasses.replace(self, seed=self.seed * [1, 1021] + [0, index + 1])
        )


def dropout(values: tf.Tensor, rate: float, mode: Mode) -> tf.Tensor:
    if mode.seed is None or rate == 0:
        return values
    # Random bits are the cost, so each 32-bit draw decides two elements.
    size = tf.size(values)
    bits = tf.random.stateless_uniform([(size + 1) // 2], mode.seed, minval=None, maxval=None, dtype=tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(bits, tf.int16), [-1])[:size], shape_of(values))
    keep = draws >= round(rate * 2**16) - 2**15
    return values * (tf.cast(keep, values.dtype) * (1 / (1 - rate)))


def layer_norm(values: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tf.Tensor:
    centered = values - tf.reduce_mean(values, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centered), -1, keepdims=True)
    return centered * tf.math.rsqrt(variance + epsilon) * gamma + beta


def activate(values: tf.Tensor, name: str) -> tf.Tensor:
    if name == "gelu":
        return (
            0.5
            * values
            * (1 + tf.tanh(math.sqrt(2 / math.pi) * (values + 0.044715 * values * values * values)))
        )
    if name == "gelu_erf":
        return 0.5 * values * (1 + tf.math.erf(values * math.sqrt(0.5)))
    return {"relu": tf.nn.relu, "tanh": tf.tanh, "linear": tf.identity}[name](values)


def vocabulary_cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`[n]` and `[n, vocab]` to `[n]`."""
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
