"""Stand-ins for the encoder's layers, which keep their matrices as bfloat16 or int8.

Stock TF Serving has no quick int8 product, so a SavedModel's int8 matrices become float32 again as it loads.
"""

import uuid
from collections.abc import Callable, Collection
from typing import Any

import tensorflow as tf

from bert_tf.export.precision import WORD_EMBEDDINGS, quantized
from bert_tf.modeling.layers import Dense, EmbeddingTable
from bert_tf.modeling.model import Bert
from bert_tf.modeling.weights import named_weights

Keep = Callable[[Any], Any]  # Makes a constant or a variable of an array.


def shrink(model: Bert, precision: str, rounded: Collection[str]) -> list[Any]:
    """Replaces the matrices named in `rounded`. It returns all that a SavedModel of `model` must track."""
    tracked = {id(weight): weight.value for weight in named_weights(model).values()}

    def keep(values: Any) -> tf.Variable:
        variable = tf.Variable(tf.convert_to_tensor(values), trainable=False)
        tracked[id(variable)] = variable
        return variable

    embeddings: Any = model.encoder.embeddings
    if WORD_EMBEDDINGS in rounded:
        del tracked[id(embeddings.word.embeddings)]
        if precision == "int8":
            embeddings.word = Int8Table(embeddings.word, keep)
        else:
            embeddings.word = FloatTable(keep(tf.cast(embeddings.word.embeddings, tf.bfloat16)))
    for block in model.encoder.blocks:
        for attribute, layer in list(vars(block).items()):
            if not isinstance(layer, Dense):
                continue
            product = "query_key_value" if attribute in ("query", "key", "value") else layer.name
            if f"{block.name}/{product}" not in rounded:
                continue
            del tracked[id(layer.kernel)]
            if precision == "bfloat16":
                read_kernel = keep(tf.cast(layer.kernel, tf.bfloat16)).value
            else:
                matrix = _Dequantized(*map(keep, quantized(layer.kernel.numpy(), axis=0)))
                tracked[id(matrix)], read_kernel = matrix, matrix.read
            setattr(block, attribute, _Dense(read_kernel, layer.bias))
    return list(tracked.values())


class Int8Table:
    def __init__(self, table: EmbeddingTable, keep: Keep) -> None:
        self.rows, self._scales = map(keep, quantized(table.embeddings.numpy(), axis=1))

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self.rows, ids), tf.float32) * tf.gather(self._scales, ids)

    def whole(self) -> tf.Tensor:
        return tf.cast(self.rows, tf.float32) * self._scales


class FloatTable:
    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self.rows, ids), tf.float32)

    def whole(self) -> tf.Tensor:
        return tf.cast(self.rows, tf.float32)


class _Dense:
    """Only the product is in the matrix's precision."""

    def __init__(self, read_kernel: Callable[[], tf.Tensor], bias: Any) -> None:
        self._read_kernel, self.bias = read_kernel, bias

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        kernel = self._read_kernel()
        product = tf.cast(tf.matmul(tf.cast(values, kernel.dtype), kernel), tf.float32)
        return product if self.bias is None else tf.nn.bias_add(product, self.bias)


class _Dequantized(tf.saved_model.experimental.TrackableResource):
    """A float32 matrix that is not saved, but computed whenever the model is loaded."""

    def __init__(self, numbers: tf.Variable, scales: tf.Variable) -> None:
        super().__init__()
        self._numbers, self._scales, self._name = numbers, scales, f"dequantized_{uuid.uuid4().hex}"
        self._initialize()

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=self._numbers.shape, shared_name=self._name)

    def _initialize(self) -> Any:
        matrix = tf.cast(self._numbers, tf.float32) * self._scales
        return tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=matrix)

    def _destroy_resource(self) -> Any:
        return tf.raw_ops.DestroyResourceOp(resource=self.resource_handle, ignore_lookup_error=True)

    def read(self) -> tf.Tensor:
        matrix = tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=tf.float32)
        return tf.ensure_shape(matrix, self._numbers.shape)
