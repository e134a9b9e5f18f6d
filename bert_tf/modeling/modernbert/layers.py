"""ModernBERT's layers. LayerNorm comes before attention and before the feed-forward network, and nothing has a bias."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.blocks import BaseEmbeddings, Block, dot_products
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import Layer, LayerNorm, dense
from bert_tf.modeling.layout import MASKED, Layout
from bert_tf.modeling.modernbert.config import settings_of
from bert_tf.modeling.modernbert.windows import Windows
from bert_tf.modeling.ops import Mode

_SCORES_AT_ONCE = 1 << 23


class Rotation:
    """Rotary positions (Su et al., 2021): element n of a head's two halves is a point that turns with its position."""

    def __init__(self, layout: Layout, config: BertConfig, theta: float) -> None:
        self._config = config
        # Rounded to float32 at the same steps as in Transformers, since a late position multiplies any difference.
        exponents = np.arange(0, config.head_size, 2, dtype=np.float32) / config.head_size
        speeds = 1 / (theta ** exponents.astype(np.float64)).astype(np.float32)
        angles = tf.cast(layout.positions(), tf.float32)[:, None] * speeds
        cos, sin = tf.cos(angles), tf.sin(angles)
        self._cos = tf.tile(cos, [1, 2 * config.num_attention_heads])  # [tokens, hidden]
        self._sin = tf.tile(tf.concat([-sin, sin], axis=1), [1, config.num_attention_heads])

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        """`[tokens, hidden]` to the same."""
        halves = tf.reshape(values, [-1, 2, self._config.head_size // 2])
        swapped = tf.reshape(tf.reverse(halves, [1]), [-1, self._config.hidden_size])
        return values * tf.cast(self._cos, values.dtype) + swapped * tf.cast(self._sin, values.dtype)


@dataclasses.dataclass(frozen=True)
class Positions:
    global_rotation: Rotation
    local_rotation: Rotation
    windows: Windows


@keras.saving.register_keras_serializable("bert_tf")
class ModernBertEmbeddings(BaseEmbeddings):
    """The normalised word embeddings."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.norm = LayerNorm(config, use_bias=False, name="norm")

    def call(self, input_ids: tf.Tensor, segment_ids: tf.Tensor, *, layout: Layout, mode: Mode) -> tf.Tensor:
        embedded = self.norm(self.word(layout.flatten(input_ids)))
        return ops.dropout(embedded, settings_of(self.config).embedding_dropout, mode)

    def relative_positions(self, layout: Layout, mode: Mode) -> Positions:
        settings = settings_of(self.config)
        return Positions(
            Rotation(layout, self.config, settings.global_rope_theta),
            Rotation(layout, self.config, settings.local_rope_theta),
            Windows(layout, self.config, radius=settings.local_attention // 2),
        )


@keras.saving.register_keras_serializable("bert_tf")
class ModernBertLayer(Block):
    """Global or local self-attention, and then a gated feed-forward network (Shazeer, 2020)."""

    def __init__(self, config: BertConfig, index: int = 0, **kwargs: Any) -> None:
        super().__init__(config, index, use_bias=False, **kwargs)
        hidden, wide = config.hidden_size, config.intermediate_size
        # The first block's input comes from the embeddings' own LayerNorm.
        self.attention_norm = LayerNorm(config, use_bias=False, name="attention_norm") if index else None
        self.feed_forward_norm = LayerNorm(config, use_bias=False, name="feed_forward_norm")
        self.intermediate = dense(config, hidden, wide, "intermediate", use_bias=False)
        self.gate = dense(config, hidden, wide, "gate", use_bias=False)
        self.projection = dense(config, wide, hidden, "output", use_bias=False)

    def call(
        self,
        hidden: tf.Tensor,
        *,
        layout: Layout,
        mode: Mode,
        positions: Positions,
        only: tf.Tensor | None = None,
    ) -> tf.Tensor:
        config = self.config
        normal = hidden if self.attention_norm is None else self.attention_norm(hidden)
        context = self._context(normal, layout, mode.branch(0), positions)
        if only is not None:
            hidden, context = tf.gather(hidden, only), tf.gather(context, only)
        hidden += ops.dropout(
            self.attention_output(context), config.attention_probs_dropout_prob, mode.branch(1)
        )
        normal = self.feed_forward_norm(hidden)
        wide = ops.activate(self.intermediate(normal), config.hidden_act, mode) * self.gate(normal)
        return self.projection(ops.dropout(wide, config.hidden_dropout_prob, mode.branch(2))) + hidden

    def _context(self, normal: tf.Tensor, layout: Layout, mode: Mode, positions: Positions) -> tf.Tensor:
        query, key, value = self.project(normal)
        if settings_of(self.config).is_global(self.index):
            rotate = positions.global_rotation
            query, key, value = map(layout.to_rows, (rotate(query), rotate(key), value))
            if mode.training or mode.fixed_shapes:
                return layout.from_rows(
                    self.attend(dot_products(query, key) + layout.attention_bias, value, mode)
                )
            return layout.from_rows(self._attend_in_turns(query, key, value, layout))
        rotate, windows = positions.local_rotation, positions.windows
        scores = dot_products(windows.to_queries(rotate(query)), windows.to_keys(rotate(key)))
        return windows.to_tokens(self.attend(scores + windows.attention_bias, windows.to_keys(value), mode))

    def _attend_in_turns(
        self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, layout: Layout
    ) -> tf.Tensor:
        """Global attention for some of the queries at a time. All the scores of 8,192 tokens would take 3 GB."""
        example = tf.cast(layout.slots()[1], tf.float32)  # As int32, it would be compared on the host.
        count = tf.maximum(_SCORES_AT_ONCE // (tf.size(example) * self.config.num_attention_heads), 32)

        def turn(start: tf.Tensor, context: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            visible = example[:, None, start : start + count, None] == example[:, None, None]
            scores = dot_products(query[:, :, start : start + count], key) + tf.where(visible, 0.0, MASKED)
            return start + count, tf.concat([context, self.attend(scores, value, Mode())], axis=2)

        shapes = tf.TensorShape([]), tf.TensorShape([None, None, None, self.config.head_size])
        first = tf.constant(0), value[:, :, :0]
        return tf.while_loop(
            lambda start, _: start < layout.width, turn, first, shapes, parallel_iterations=1
        )[1]


@keras.saving.register_keras_serializable("bert_tf")
class PredictionHead(Layer):
    """The layer under every head. It is trained with the masked LM, and a new classifier starts from it."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.dense = dense(config, config.hidden_size, config.hidden_size, "dense", use_bias=False)
        self.norm = LayerNorm(config, use_bias=False, name="norm")

    def call(self, states: tf.Tensor) -> tf.Tensor:
        return self.norm(ops.activate(self.dense(states), "gelu_erf", Mode()))


def final_norm(config: BertConfig) -> LayerNorm:
    return LayerNorm(config, use_bias=False, name="final_norm")


def pooler(config: BertConfig) -> PredictionHead:
    return PredictionHead(config, name="pooler")
