"""Disentangled attention: a score is the sum of content with content, content with distance, and the reverse."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.bert.layers import TransformerLayer
from bert_tf.modeling.blocks import BaseEmbeddings, dot_products
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.deberta.config import Settings, settings_of
from bert_tf.modeling.layers import EmbeddingTable, LayerNorm
from bert_tf.modeling.layout import Layout, shape_of
from bert_tf.modeling.ops import Mode


@dataclasses.dataclass(frozen=True)
class Distances:
    """The embeddings of the buckets that a batch needs, `[buckets, hidden]`, and which of them each offset has.

    An offset is how far to the right of a token another stands. There are `2 * width`, from `1 - width` up.
    """

    embeddings: tf.Tensor
    of_key: tf.Tensor  # For the key's offset from the query.
    of_query: tf.Tensor  # For the query's offset from the key.


@keras.saving.register_keras_serializable("bert_tf")
class DebertaEmbeddings(BaseEmbeddings):
    """The normalised word embeddings. It also holds the embeddings of distances, which all the blocks share."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.norm = LayerNorm(config, name="norm")
        self.distance = EmbeddingTable(config, 2 * settings_of(config).position_buckets, name="distance")
        self.distance_norm = LayerNorm(config, name="distance_norm")

    def call(self, input_ids: tf.Tensor, segment_ids: tf.Tensor, *, layout: Layout, mode: Mode) -> tf.Tensor:
        embedded = self.norm(self.word(layout.flatten(input_ids)))
        return ops.dropout(embedded, self.config.hidden_dropout_prob, mode)

    def relative_positions(self, layout: Layout, mode: Mode) -> Distances:
        settings = settings_of(self.config)
        reach, buckets = settings.max_relative_positions, _buckets(settings)
        offset = tf.maximum(tf.minimum(tf.range(1 - layout.width, layout.width + 1), reach), -reach)
        # Short texts use few of the buckets, and each block must project only those. A portable export keeps them
        # all, because its converter can then compute the projections once and store them.
        middle = settings.position_buckets
        if mode.portable:
            first, end = 0, 2 * middle
        else:
            first, end = (
                tf.maximum(middle - layout.width, 0),
                tf.minimum(middle + layout.width + 1, 2 * middle),
            )
        rows = buckets - first
        of_key, of_query = tf.gather(rows, reach - offset), tf.gather(rows, reach + offset)
        return Distances(self.distance_norm(self.distance.whole()[first:end]), of_key, of_query)


@keras.saving.register_keras_serializable("bert_tf")
class DebertaLayer(TransformerLayer):
    def __init__(self, config: BertConfig, index: int = 0, **kwargs: Any) -> None:
        super().__init__(config, index, **kwargs)
        self.query_scale = 1 / math.sqrt(3 * config.head_size)  # For the three terms of a score.

    def scores(
        self, query: tf.Tensor, key: tf.Tensor, layout: Layout, mode: Mode, positions: Distances
    ) -> tf.Tensor:
        distances = ops.dropout(positions.embeddings, self.config.hidden_dropout_prob, mode.branch(3))
        distance_keys = self._by_offset(self.key(distances), positions.of_key)
        distance_queries = self._by_offset(self.query(distances) * self.query_scale, positions.of_query)
        to_distance = _by_column(dot_products(query, distance_keys))  # [rows, heads, queries, keys]
        from_distance = _by_column(dot_products(key, distance_queries))  # [rows, heads, keys, queries]
        scores = dot_products(query, key) + to_distance + tf.transpose(from_distance, [0, 1, 3, 2])
        return scores + layout.attention_bias

    def _by_offset(self, projected: tf.Tensor, bucket_of_offset: tf.Tensor) -> tf.Tensor:
        """`[buckets, hidden]` to `[1, heads, offsets, head_size]`."""
        shape = [1, -1, self.config.num_attention_heads, self.config.head_size]
        return tf.transpose(tf.reshape(ops.gather(projected, bucket_of_offset), shape), [0, 2, 1, 3])


def _by_column(scores: tf.Tensor) -> tf.Tensor:
    """From each token's score for each offset, `[rows, heads, width, 2 * width]`, to its score for each column.

    Token i needs the offsets from -i on, so each line begins one place further left than the line above. Reading the
    matrix in lines that are one element shorter does that, and is much quicker than a gather.
    """
    rows, heads, width, offsets = shape_of(scores)
    flat = tf.reshape(scores, [rows * heads, width * offsets])[:, width - 1 : width * offsets - 1]
    return tf.reshape(flat, [rows, heads, width, offsets - 1])[:, :, :, :width]


def _buckets(settings: Settings) -> np.ndarray:
    """The table's row for each distance from a key to its query, up to `max_relative_positions` either way.

    Near tokens have a row each, and the others are spaced logarithmically. The arithmetic is in float32, as in
    Transformers, because rounding decides where a bucket ends.
    """
    count, reach = settings.position_buckets, settings.max_relative_positions
    distance, near = np.arange(-reach, reach + 1), count // 2
    size = np.maximum(np.abs(distance), near).astype(np.float32)
    far = near + np.ceil(np.log(size / near) / np.log(np.float32((reach - 1) / near)) * (near - 1))
    bucket = np.where(np.abs(distance) <= near, distance, np.sign(distance) * far)
    return np.clip(bucket + count, 0, 2 * count - 1).astype(np.int32)
