"""BERT's embeddings and its Transformer block."""

from typing import Any

import keras
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.blocks import BaseEmbeddings, Block, dot_products
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import EmbeddingTable, LayerNorm, dense
from bert_tf.modeling.layout import Layout
from bert_tf.modeling.ops import Mode


@keras.saving.register_keras_serializable("bert_tf")
class Embeddings(BaseEmbeddings):
    """The sum of each token's word, position and segment embeddings, normalised."""

    has_segments = True

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        rows = config.position_offset + config.max_position_embeddings
        self.position = EmbeddingTable(config, rows, name="position")
        if self.has_segments:
            self.segment = EmbeddingTable(config, config.type_vocab_size, name="segment")
        self.norm = LayerNorm(config, config.embedding_width, name="norm")
        if config.embedding_size:
            self.projection = dense(config, config.embedding_size, config.hidden_size, name="projection")

    def call(self, input_ids: tf.Tensor, segment_ids: tf.Tensor, *, layout: Layout, mode: Mode) -> tf.Tensor:
        config = self.config
        positions = tf.broadcast_to(tf.range(layout.length) + config.position_offset, tf.shape(input_ids))
        summed = self.word(layout.flatten(input_ids))
        if self.has_segments:
            summed += self.segment(layout.flatten(segment_ids))
        summed += self.position(layout.flatten(positions))
        embedded = ops.dropout(self.norm(summed), config.hidden_dropout_prob, mode)
        return self.projection(embedded) if config.embedding_size else embedded


@keras.saving.register_keras_serializable("bert_tf")
class TransformerLayer(Block):
    """Self-attention and a feed-forward network, each followed by a residual sum and LayerNorm."""

    def __init__(self, config: BertConfig, index: int = 0, **kwargs: Any) -> None:
        super().__init__(config, index, **kwargs)
        hidden, wide = config.hidden_size, config.intermediate_size
        self.attention_norm = LayerNorm(config, name="attention_norm")
        self.intermediate = dense(config, hidden, wide, name="intermediate")
        self.projection = dense(config, wide, hidden, name="output")
        self.output_norm = LayerNorm(config, name="output_norm")

    def call(
        self,
        hidden: tf.Tensor,
        *,
        layout: Layout,
        mode: Mode,
        positions: Any = None,
        only: tf.Tensor | None = None,
    ) -> tf.Tensor:
        rate = self.config.hidden_dropout_prob
        query, key, value = map(layout.to_rows, self.project(hidden))  # [rows, heads, width, head_size]
        scores = self.scores(query, key, layout, mode, positions)
        context = layout.from_rows(self.attend(scores, value, mode.branch(0)))
        if only is not None:
            hidden, context = tf.gather(hidden, only), tf.gather(context, only)
        attended = ops.dropout(self.attention_output(context), rate, mode.branch(1))
        hidden = self.attention_norm(attended + hidden)
        wide = ops.activate(self.intermediate(hidden), self.config.hidden_act, mode)
        return self.output_norm(ops.dropout(self.projection(wide), rate, mode.branch(2)) + hidden)

    def scores(
        self, query: tf.Tensor, key: tf.Tensor, layout: Layout, mode: Mode, positions: Any
    ) -> tf.Tensor:
        """How well each key suits each query, `[rows, heads, width, width]`."""
        return dot_products(query, key) + layout.attention_bias
