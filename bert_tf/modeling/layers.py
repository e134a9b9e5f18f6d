"""The parts that the encoder and the heads are made of. Each creates its weights at once."""

from typing import Any

import keras
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig


class Layer(keras.layers.Layer):
    """Every size is in the config, so there is nothing to wait for an input to learn."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.built = True

    def add_matrix(self, name: str, rows: int, columns: int, autocast: bool = True) -> keras.Variable:
        initializer = keras.initializers.TruncatedNormal(stddev=self.config.initializer_range)
        return self.add_weight(name=name, shape=(rows, columns), initializer=initializer, autocast=autocast)


class Dense(Layer):
    def __init__(self, config: BertConfig, inputs: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.kernel = self.add_matrix("kernel", inputs, outputs)
        self.bias = self.add_weight(name="bias", shape=(outputs,), initializer="zeros")

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(values, self.kernel), self.bias)


class LayerNorm(Layer):
    """Works in float32 under any precision: epsilon is far below what half precision holds."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, autocast=False, **kwargs)
        shape = (config.hidden_size,)
        self.gamma = self.add_weight(name="gamma", shape=shape, initializer="ones", autocast=False)
        self.beta = self.add_weight(name="beta", shape=shape, initializer="zeros", autocast=False)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        gamma, beta = tf.convert_to_tensor(self.gamma), tf.convert_to_tensor(self.beta)
        normal = ops.layer_norm(tf.cast(values, tf.float32), gamma, beta, self.config.layer_norm_eps)
        return tf.cast(normal, self.compute_dtype)


class Embedding(Layer):
    def __init__(self, config: BertConfig, entries: int, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.embeddings = self.add_matrix("embeddings", entries, config.hidden_size, autocast=False)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        # A gather from the variable itself would make TensorFlow copy the table at every later read and write.
        return tf.gather(tf.convert_to_tensor(self.embeddings.value), ids)
