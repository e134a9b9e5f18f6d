"""What stands on top of the encoder, where a plain `Dense` is not enough."""

from typing import Any

import keras
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import Dense, Layer, LayerNorm


class MaskedLm(Layer):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.transform = Dense(config, config.hidden_size, config.hidden_size, name="transform")
        self.norm = LayerNorm(config, name="norm")
        self.bias = self.add_weight(name="bias", shape=(config.vocab_size,), initializer="zeros")

    def call(self, states: tf.Tensor, word_embeddings: tf.Tensor, *, mode: ops.Mode) -> tf.Tensor:
        """`[tokens, hidden]` to float32 logits `[tokens, vocab]`. The decoder is the embedding table."""
        states = self.norm(ops.activate(self.transform(states), self.config.hidden_act, mode))
        return tf.cast(
            tf.nn.bias_add(tf.matmul(states, word_embeddings, transpose_b=True), self.bias), tf.float32
        )


class BiLstm(Layer):
    """Bidirectional LSTM layers, each as wide as the encoder over its two directions."""

    def __init__(self, config: BertConfig, inputs: int, depth: int, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.levels = []
        for level in range(depth):
            directions = [
                keras.layers.LSTM(config.hidden_size // 2, return_sequences=True, name=f"{direction}_{level}")
                for direction in ("forward", "backward")
            ]
            for lstm in directions:
                lstm.build((None, None, config.hidden_size if level else inputs))
            self.levels.append(directions)

    def call(self, values: tf.Tensor, *, lengths: tf.Tensor, mode: ops.Mode) -> tf.Tensor:
        """`[batch, length, inputs]` to `[batch, length, hidden]`. What lies past `lengths` means nothing."""
        length = tf.shape(values)[1]
        if mode.packed:
            values = values[:, : tf.maximum(tf.reduce_max(lengths), 1)]
        # Reversing within each length keeps the padding last in both directions, so no mask is needed.
        column = tf.range(tf.shape(values)[1])
        mirror = tf.where(column < lengths[:, None], lengths[:, None] - 1 - column, column)
        for level, (forward, backward) in enumerate(self.levels):
            values = ops.dropout(values, self.config.hidden_dropout_prob, mode.branch(level))
            from_right = backward(tf.gather(values, mirror, batch_dims=1))
            values = tf.concat([forward(values), tf.gather(from_right, mirror, batch_dims=1)], axis=-1)
        return tf.pad(values, [[0, 0], [0, length - tf.shape(values)[1]], [0, 0]]) if mode.packed else values
