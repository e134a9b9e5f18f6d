"""The small layers that the encoder and the heads are made of. Each has its weights as soon as it is made."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

import keras
import numpy as np
import tensorflow as tf

from bert_tf.errors import UserError
from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig


@keras.saving.register_keras_serializable("bert_tf")
class MatrixInitializer(keras.initializers.TruncatedNormal):
    """Draws as the original does, unless it holds a `loaded` matrix: drawing all of Base takes seconds."""

    loaded: np.ndarray | None = None

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> Any:
        return super().__call__(shape, dtype) if self.loaded is None else self.loaded


def refuse_quantization(layer: keras.layers.Layer, *args: Any, **kwargs: Any) -> NoReturn:
    # Keras would turn a NotImplementedError into a warning, and go on with a model that is as large as before.
    raise UserError("BertEncoder cannot be quantized. To quantize the layers around it, give `filters`.")


class Layer(keras.layers.Layer):
    """A layer whose sizes are all in a `BertConfig`, so that it need not wait for an input to be built."""

    quantize = refuse_quantization

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"config": self.config.to_dict()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{**config, "config": BertConfig.from_dict(config["config"])})


@keras.saving.register_keras_serializable("bert_tf")
class Dense(keras.layers.Dense):
    """Keras's layer on `[tokens, inputs]`, in the two ops that TensorFlow fuses into one."""

    quantize = refuse_quantization

    def call(self, values: tf.Tensor) -> tf.Tensor:
        if not self.lora_enabled:
            return self._add_bias(tf.matmul(values, self.kernel))
        # `kernel` would add the product to the matrix first, and so need the whole matrix's gradient.
        frozen = next(weight for weight in self.weights if weight.name == "kernel")
        change = tf.matmul(tf.matmul(values, self.lora_kernel_a), self.lora_kernel_b)
        return self._add_bias(tf.matmul(values, frozen)) + change

    def _add_bias(self, product: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(product, self.bias) if self.use_bias else product


def dense(config: BertConfig, inputs: int, outputs: int, name: str, use_bias: bool = True) -> Dense:
    """A built `Dense`, whose first weights are drawn as the original draws them."""
    initializer = MatrixInitializer(stddev=config.initializer_range)
    layer = Dense(outputs, use_bias=use_bias, kernel_initializer=initializer, name=name)
    layer.build((None, inputs))
    return layer


@keras.saving.register_keras_serializable("bert_tf")
class LayerNorm(Layer):
    """Works in float32 under any precision, because half precision would round its epsilon to zero."""

    def __init__(
        self, config: BertConfig, width: int | None = None, use_bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(config, autocast=False, **kwargs)
        shape = (width or config.hidden_size,)
        self.gamma = self.add_weight(name="gamma", shape=shape, initializer="ones", autocast=False)
        self.use_bias = use_bias
        if use_bias:
            self.beta = self.add_weight(name="beta", shape=shape, initializer="zeros", autocast=False)
        else:
            self.beta = np.zeros(shape, np.float32)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        gamma, beta = tf.convert_to_tensor(self.gamma), tf.convert_to_tensor(self.beta)
        normal = ops.layer_norm(tf.cast(values, tf.float32), gamma, beta, self.config.layer_norm_eps)
        return tf.cast(normal, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"width": self.gamma.shape[0], "use_bias": self.use_bias}


@keras.saving.register_keras_serializable("bert_tf")
class EmbeddingTable(Layer):
    """Ids `[tokens]` to float32 vectors `[tokens, width]`. The default width is that of the word embeddings."""

    def __init__(self, config: BertConfig, rows: int, width: int | None = None, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.is_updated_by_rows = False
        self.embeddings_initializer = MatrixInitializer(stddev=config.initializer_range)
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=(rows, width or config.embedding_width),
            initializer=self.embeddings_initializer,
            autocast=False,
        )

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        # Once a variable has been read or written by rows, TensorFlow copies it whenever it is read whole.
        table = self.embeddings.value
        return tf.gather(table if self.is_updated_by_rows else tf.convert_to_tensor(table), ids)

    def whole(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.embeddings.value)

    def get_config(self) -> dict[str, Any]:
        rows, width = self.embeddings.shape
        return super().get_config() | {"rows": rows, "width": width}
