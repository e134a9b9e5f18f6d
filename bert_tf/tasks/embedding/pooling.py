"""The ways in which sentence-transformers makes one vector of a text's token states."""

import tensorflow as tf

from bert_tf.modeling.layout import Layout
from bert_tf.tasks.base import ABSENT


def pool(pooling: str, states: tf.Tensor, layout: Layout, mask: tf.Tensor) -> tf.Tensor:
    """`[tokens, depth]` to `[batch, depth]`, over the tokens in `mask`, which is `[batch, length]`."""
    weights = tf.cast(mask, tf.float32)
    positions = tf.cast(tf.range(1, tf.shape(mask)[1] + 1), tf.float32)
    if pooling in ("cls", "lasttoken"):
        preference = 1 / positions if pooling == "cls" else positions
        chosen = tf.argmax(weights * preference, axis=1, output_type=tf.int32)
        return tf.gather(states, layout.token_index(tf.range(layout.batch), chosen))
    if pooling == "max":
        return tf.reduce_max(tf.where(tf.expand_dims(mask, 2), layout.unflatten(states), ABSENT), axis=1)
    if pooling == "weightedmean":
        weights *= positions
    total = tf.maximum(tf.reduce_sum(weights, 1, keepdims=True), 1e-9)
    sums = layout.totals(states * layout.flatten(weights)[:, None])
    return sums / (tf.sqrt(total) if pooling == "mean_sqrt_len_tokens" else total)
