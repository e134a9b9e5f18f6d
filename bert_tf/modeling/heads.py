"""What stands on top of the encoder, where a plain `Dense` is not enough."""

from typing import Any

import keras
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import Layer, LayerNorm, dense
from bert_tf.modeling.layout import Layout
from bert_tf.modeling.registry import architecture_of


class MaskedLm(Layer):
    """Predicts words from their states. Its last matrix is the word embeddings."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        if not architecture_of(config).pooler_on_tokens:  # Such a pooler has done this step already.
            self.transform = dense(config, config.hidden_size, config.embedding_width, name="transform")
            self.norm = LayerNorm(config, config.embedding_width, name="norm")
        self.bias = self.add_weight(name="bias", shape=(config.vocab_size,), initializer="zeros")

    def call(self, states: tf.Tensor, word_embeddings: tf.Tensor, *, mode: ops.Mode) -> tf.Tensor:
        """`[tokens, hidden]` to float32 logits `[tokens, vocab]`."""
        architecture = architecture_of(self.config)
        if not architecture.pooler_on_tokens:
            activation = architecture.masked_lm_act or self.config.hidden_act
            states = self.norm(ops.activate(self.transform(states), activation, mode))
        logits = tf.nn.bias_add(tf.matmul(states, word_embeddings, transpose_b=True), self.bias)
        return tf.cast(logits, tf.float32)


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
        if not mode.fixed_shapes:
            values = values[:, : tf.maximum(tf.reduce_max(lengths), 1)]
        # Reversing within each length keeps the padding last in both directions, so no mask is needed.
        column = tf.range(tf.shape(values)[1])
        real = column < lengths[:, None]
        mirror = tf.where(real, lengths[:, None] - 1 - column, column)
        for level, (forward, backward) in enumerate(self.levels):
            values = ops.dropout(values, self.config.hidden_dropout_prob, mode.branch(level))
            from_left = _recur(forward, values, real, mode)
            from_right = _recur(backward, tf.gather(values, mirror, batch_dims=1), real, mode)
            values = tf.concat([from_left, tf.gather(from_right, mirror, batch_dims=1)], axis=-1)
        if mode.fixed_shapes:
            return values
        return tf.pad(values, [[0, 0], [0, length - tf.shape(values)[1]], [0, 0]])

    def read_tokens(
        self, states: tf.Tensor, layout: Layout, mode: ops.Mode, only: tf.Tensor | None
    ) -> tf.Tensor:
        """`call` for the encoder's flat `[tokens, hidden]`. It returns all tokens, or `only` some."""
        lengths = tf.reduce_sum(tf.cast(layout.mask, tf.int32), axis=1)
        outputs = self(layout.unflatten(states), lengths=lengths, mode=mode)
        cells = layout.flatten(tf.range(layout.batch * layout.length))
        if only is not None:
            cells = tf.gather(cells, only)
        return tf.gather(tf.reshape(outputs, [-1, self.config.hidden_size]), cells)


def _recur(lstm: keras.layers.LSTM, values: tf.Tensor, real: tf.Tensor, mode: ops.Mode) -> tf.Tensor:
    """`lstm(values)` where `real`. Keras multiplies the input step by step, padding and all; this does it once."""
    # XLA needs fixed shapes. A GPU trains quickest in cuDNN, whose kernel must not get into an export.
    if mode.fixed_shapes or (mode.training and tf.config.get_visible_devices("GPU")):
        return lstm(values)
    kernel, recurrent_kernel, bias = (tf.cast(weight, values.dtype) for weight in lstm.cell.weights)
    places = tf.cast(tf.where(real), tf.int32)
    batch, length = tf.unstack(tf.shape(real))
    projected = tf.nn.bias_add(tf.gather_nd(values, places) @ kernel, bias)
    by_step = tf.scatter_nd(tf.reverse(places, [1]), projected, [length, batch, 4 * lstm.units])

    def step(state: tuple[tf.Tensor, tf.Tensor], from_input: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        output, cell = state
        gates = from_input + output @ recurrent_kernel
        input_gate, forget_gate, candidate, output_gate = tf.split(gates, 4, axis=1)
        cell = tf.sigmoid(forget_gate) * cell + tf.sigmoid(input_gate) * tf.tanh(candidate)
        return tf.sigmoid(output_gate) * tf.tanh(cell), cell

    start = tf.zeros([batch, lstm.units], values.dtype)
    outputs, _ = tf.scan(step, by_step, (start, start))
    return tf.transpose(outputs, [1, 0, 2])
