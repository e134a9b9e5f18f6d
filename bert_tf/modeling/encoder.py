"""The BERT encoder: embeddings, Transformer layers and the pooler."""

import dataclasses
import functools
import math
from typing import Any

import keras
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import EmbeddingTable, Layer, LayerNorm, dense
from bert_tf.modeling.layout import Layout, PackedLayout, PaddedLayout
from bert_tf.modeling.ops import Mode


@keras.saving.register_keras_serializable("bert_tf")
class Embeddings(Layer):
    """Ids `[batch, length]` to `[tokens, hidden]`: the sum of word, position and segment, normalised."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.word = EmbeddingTable(config, config.vocab_size, name="word")
        self.position = EmbeddingTable(
            config, config.position_offset + config.max_position_embeddings, name="position"
        )
        if config.traits.has_segments:
            self.segment = EmbeddingTable(config, config.type_vocab_size, name="segment")
        self.norm = LayerNorm(config, config.embedding_width, name="norm")
        if config.embedding_size:
            self.projection = dense(config, config.embedding_size, config.hidden_size, name="projection")
        self.build((None, None))  # For `summary`, which shows the output shapes of built layers.

    def compute_output_shape(self, input_shape: Any) -> tuple[None, int]:
        return None, self.config.hidden_size

    def call(self, input_ids: tf.Tensor, segment_ids: tf.Tensor, *, layout: Layout, mode: Mode) -> tf.Tensor:
        config = self.config
        positions = tf.broadcast_to(tf.range(layout.length) + config.position_offset, tf.shape(input_ids))
        summed = self.word(layout.flatten(input_ids))
        if config.traits.has_segments:
            summed += self.segment(layout.flatten(segment_ids))
        summed += self.position(layout.flatten(positions))
        embedded = ops.dropout(self.norm(summed), config.hidden_dropout_prob, mode)
        return self.projection(embedded) if config.embedding_size else embedded


@keras.saving.register_keras_serializable("bert_tf")
class TransformerLayer(Layer):
    """Self-attention and a feed-forward network, each followed by a residual sum and LayerNorm."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        hidden, wide = config.hidden_size, config.intermediate_size
        self.query = dense(config, hidden, hidden, name="query")
        self.key = dense(config, hidden, hidden, name="key")
        self.value = dense(config, hidden, hidden, name="value")
        self.attention_output = dense(config, hidden, hidden, name="attention_output")
        self.attention_norm = LayerNorm(config, name="attention_norm")
        self.intermediate = dense(config, hidden, wide, name="intermediate")
        self.projection = dense(config, wide, hidden, name="output")
        self.output_norm = LayerNorm(config, name="output_norm")
        self.query_scale = 1 / math.sqrt(hidden // config.num_attention_heads)
        self.takes_mean = False  # Set it only for the weights that `_mean` describes.
        self.build((None, hidden))

    def compute_output_shape(self, input_shape: Any) -> tuple[None, int]:
        return None, self.config.hidden_size

    def call(
        self, hidden: tf.Tensor, *, layout: Layout, mode: Mode, only: tf.Tensor | None = None
    ) -> tf.Tensor:
        """`[tokens, hidden]` to the same, or to `only` those tokens, which spares the others' feed-forward."""
        rate = self.config.hidden_dropout_prob
        if self.takes_mean and only is not None:
            change = ops.dropout(
                self.attention_output(self._mean(hidden, layout, mode.branch(0))), rate, mode.branch(1)
            )
            return self.output_norm(self.attention_norm(tf.gather(hidden, only) + change))
        context = self._attend(hidden, layout, mode.branch(0))
        if only is not None:
            hidden, context = tf.gather(hidden, only), tf.gather(context, only)
        hidden = self.attention_norm(
            ops.dropout(self.attention_output(context), rate, mode.branch(1)) + hidden
        )
        wide = ops.activate(self.intermediate(hidden), self.config.hidden_act, mode)
        return self.output_norm(ops.dropout(self.projection(wide), rate, mode.branch(2)) + hidden)

    def _mean(self, hidden: tf.Tensor, layout: Layout, mode: Mode) -> tf.Tensor:
        """Each example's context, in a layer whose queries and feed-forward are zero and whose values only shift."""
        heads, mask = self.config.num_attention_heads, tf.cast(layout.mask, hidden.dtype)
        weights = layout.flatten(mask / tf.reduce_sum(mask, axis=1, keepdims=True))
        weights = ops.dropout(
            tf.tile(weights[:, None], [1, heads]), self.config.attention_probs_dropout_prob, mode
        )
        values = tf.reshape(hidden + self.value.bias, [-1, heads, self.config.hidden_size // heads])
        return layout.totals(tf.reshape(values * weights[..., None], [-1, self.config.hidden_size]))

    def project(self, hidden: tf.Tensor) -> list[tf.Tensor]:
        """The scaled queries, the keys and the values, each `[tokens, hidden]`."""
        return [self.query(hidden) * self.query_scale, self.key(hidden), self.value(hidden)]

    def _attend(self, hidden: tf.Tensor, layout: Layout, mode: Mode) -> tf.Tensor:
        query, key, value = map(layout.to_rows, self.project(hidden))  # [rows, heads, width, head_size]
        scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32) + layout.attention_bias
        weights = ops.softmax_with_dropout(scores, self.config.attention_probs_dropout_prob, mode)
        return layout.from_rows(tf.matmul(tf.cast(weights, value.dtype), value))


@dataclasses.dataclass(frozen=True)
class HiddenStates:
    """`layers` holds the embeddings' output and then each layer's, all `[tokens, hidden]`."""

    layout: Layout
    layers: list[tf.Tensor]

    def sequence(self, layer: int = -1) -> tf.Tensor:
        """One of `layers` as float32 `[batch, length, hidden]`."""
        return self.layout.unflatten(tf.cast(self.layers[layer], tf.float32))


@keras.saving.register_keras_serializable("bert_tf")
class Encoder(Layer):
    """The embeddings, the Transformer layers and, if wanted, the pooler. Call `hidden_states` to run it."""

    def __init__(self, config: BertConfig, pooler: bool = True, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.embeddings = Embeddings(config, name="embeddings")
        self.blocks = [
            TransformerLayer(config, name=f"layer_{index}") for index in range(config.num_hidden_layers)
        ]
        self.pooler = dense(config, config.hidden_size, config.hidden_size, name="pooler") if pooler else None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pooler": self.pooler is not None}

    def lay_out(self, input_mask: tf.Tensor, mode: Mode) -> Layout:
        if mode.fixed_shapes and not mode.packing:
            return PaddedLayout(input_mask, self.config)
        return PackedLayout(input_mask, self.config, mode.packing, has_spare=mode.fixed_shapes)

    def call(
        self,
        input_ids: tf.Tensor,
        segment_ids: tf.Tensor,
        *,
        layout: Layout,
        mode: Mode,
        only: tf.Tensor | None = None,
    ) -> list[tf.Tensor]:
        """The flat output of the embeddings and of each layer. The last holds `only` the given tokens, if any."""
        layers = [self.embeddings(input_ids, segment_ids, layout=layout, mode=mode.branch(0))]
        for number, block in enumerate(self.blocks, 1):
            wanted = only if number == len(self.blocks) else None
            run = functools.partial(block.__call__, layout=layout, mode=mode.branch(number), only=wanted)
            layers.append((tf.recompute_grad(run) if mode.recompute else run)(layers[-1]))
        return layers

    def hidden_states(
        self, input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor, mode: Mode = Mode()
    ) -> HiddenStates:
        """Every layer's output for every token of a `[batch, length]` batch."""
        layout = self.lay_out(tf.convert_to_tensor(input_mask), mode)
        return HiddenStates(layout, self(input_ids, segment_ids, layout=layout, mode=mode))

    def pool(self, encoded: HiddenStates) -> tf.Tensor:
        return self.pool_tokens(tf.gather(encoded.layers[-1], encoded.layout.summary_index()))

    def pool_tokens(self, summaries: tf.Tensor) -> tf.Tensor:
        assert self.pooler is not None
        return ops.activate(self.pooler(summaries), self.config.traits.pooler_act, Mode())
