"""MPNet's layers are BERT's, except for the bias that attention gets."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.bert.layers import Embeddings, TransformerLayer
from bert_tf.modeling.blocks import dot_products
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import EmbeddingTable
from bert_tf.modeling.layout import Layout
from bert_tf.modeling.mpnet.config import BUCKETS, MAX_DISTANCE
from bert_tf.modeling.ops import Mode


@keras.saving.register_keras_serializable("bert_tf")
class MpnetEmbeddings(Embeddings):
    """It also holds the bias of each head for each bucket of distances, which all the blocks share."""

    has_segments = False

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.distance = EmbeddingTable(config, BUCKETS, config.num_attention_heads, name="distance")

    def relative_positions(self, layout: Layout, mode: Mode) -> "Bias":
        column = tf.range(layout.width)
        # [queries, keys]
        distance = tf.maximum(tf.minimum(column - column[:, None], MAX_DISTANCE), -MAX_DISTANCE)
        by_distance = self.distance(tf.constant(_buckets()))
        bias = tf.transpose(ops.gather(by_distance, distance + MAX_DISTANCE), [2, 0, 1])
        return Bias(bias + layout.attention_bias)


class Bias:
    """Float32 `[rows, heads, width, width]`, which also masks. Keras would cast a bare tensor to half precision."""

    def __init__(self, values: tf.Tensor) -> None:
        self.values = values


@keras.saving.register_keras_serializable("bert_tf")
class MpnetLayer(TransformerLayer):
    def scores(
        self, query: tf.Tensor, key: tf.Tensor, layout: Layout, mode: Mode, positions: Bias
    ) -> tf.Tensor:
        return dot_products(query, key) + positions.values


def _buckets() -> np.ndarray:
    """The bucket of each distance from a query to a key, from -MAX_DISTANCE to MAX_DISTANCE.

    Each direction has half of the buckets. Near tokens have one each, and the rest are spaced logarithmically.
    """
    distance = np.arange(-MAX_DISTANCE, MAX_DISTANCE + 1)
    size, half, near = np.abs(distance), BUCKETS // 2, BUCKETS // 4
    far = near + np.log2(np.maximum(size, near) / near) / np.log2(MAX_DISTANCE / near) * (half - near)
    bucket = np.where(size < near, size, np.minimum(far.astype(int), half - 1))
    return (bucket + half * (distance > 0)).astype(np.int32)
