"""The two classes that an architecture extends: its embeddings, and its Transformer block."""

import math
from typing import Any

import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import EmbeddingTable, Layer, dense
from bert_tf.modeling.layout import Layout
from bert_tf.modeling.ops import Mode


class BaseEmbeddings(Layer):
    """Its `call(input_ids, segment_ids, layout=, mode=)` turns ids `[batch, length]` into `[tokens, hidden]`."""

    has_segments = False

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.word = EmbeddingTable(config, config.vocab_size, name="word")

    def compute_output_shape(self, input_shape: Any) -> tuple[None, int]:
        return None, self.config.hidden_size

    def relative_positions(self, layout: Layout, mode: Mode) -> Any:
        """What every block needs to know of the tokens' distances. It is computed once for all of them."""
        return None


class Block(Layer):
    """The weights of self-attention, which every Transformer block has.

    Its `call(hidden, layout=, mode=, positions=, only=)` turns `[tokens, hidden]` into the same. `positions` comes
    from `relative_positions`. With `only`, it returns just those tokens, which spares the others' feed-forward.
    """

    def __init__(self, config: BertConfig, index: int = 0, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        hidden = config.hidden_size
        self.index = index
        self.query = dense(config, hidden, hidden, "query", use_bias)
        self.key = dense(config, hidden, hidden, "key", use_bias)
        self.value = dense(config, hidden, hidden, "value", use_bias)
        self.attention_output = dense(config, hidden, hidden, "attention_output", use_bias)
        self.query_scale = 1 / math.sqrt(config.head_size)

    def compute_output_shape(self, input_shape: Any) -> tuple[None, int]:
        return None, self.config.hidden_size

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"index": self.index}

    def project(self, hidden: tf.Tensor) -> list[tf.Tensor]:
        """The scaled queries, the keys and the values, each `[tokens, hidden]`."""
        return [self.query(hidden) * self.query_scale, self.key(hidden), self.value(hidden)]

    def attend(self, scores: tf.Tensor, value: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Averages `value` `[rows, heads, keys, head_size]` by float32 `scores` `[rows, heads, queries, keys]`."""
        weights = ops.softmax_with_dropout(scores, self.config.attention_probs_dropout_prob, mode)
        return tf.matmul(tf.cast(weights, value.dtype), value)


def dot_products(query: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """Of each query with each key of its row, as float32 `[rows, heads, queries, keys]`."""
    return tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)
