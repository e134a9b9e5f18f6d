"""Local attention at a cost in proportion to the length.

Each row of attention is cut into chunks of queries. A chunk meets only its own keys and a margin on each side, so
the scores are `[chunks, heads, chunk, chunk + 2 * margin]`, and not the square of the row's width.
"""

import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layout import MASKED, Layout


class Windows:
    """Moves tokens to and from chunks, as a `Layout` does with rows. A token sees `radius` tokens each way."""

    def __init__(self, layout: Layout, config: BertConfig, radius: int) -> None:
        self._config = config
        token_of_slot, example_of_slot, slot_of_token = layout.slots()
        width, index_type = layout.width, layout.positions().dtype
        # A short row is one chunk with no margin, since margins would only add to its work.
        is_long = tf.minimum(tf.maximum(width - 4 * radius, 0), 1)
        chunk, margin = is_long * max(radius, 1) + (1 - is_long) * width, is_long * radius
        chunks = (width + chunk - 1) // chunk
        # Columns, from the chunk's first.
        queries, keys = (tf.range(chunk), tf.range(chunk + 2 * margin) - margin)

        def in_chunks(of_slot: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
            """`[rows, width]` to `[rows * chunks, columns]`. Columns beyond the row's ends are empty slots."""
            padded = tf.cast(tf.pad(of_slot, [[0, 0], [radius, 2 * radius + 1]]), index_type)
            wanted = tf.range(chunks)[:, None] * chunk + columns + radius
            return tf.reshape(tf.gather(padded, wanted, axis=1), [-1, tf.size(columns)])

        # LiteRT lacks `[:, None]` for a tensor with several unknown dimensions, but has `expand_dims`.
        query_example = tf.expand_dims(in_chunks(example_of_slot, queries), 2)
        key_example = tf.expand_dims(in_chunks(example_of_slot, keys), 1)
        visible = (query_example == key_example) & (tf.abs(queries[:, None] - keys) <= radius)
        self.attention_bias = tf.where(tf.expand_dims(visible, 1), 0.0, MASKED)

        # Each index picks one head of one token, so one gather both places the tokens and transposes the heads.
        heads, head = config.num_attention_heads, tf.range(config.num_attention_heads)
        of_head = tf.cast(head[:, None], index_type)
        self._queries = tf.expand_dims(in_chunks(token_of_slot, queries), 1) * heads + of_head
        self._keys = tf.expand_dims(in_chunks(token_of_slot, keys), 1) * heads + of_head
        row = slot_of_token[:, None] // width
        column = slot_of_token[:, None] - row * width
        within = column - column // chunk * chunk
        self._tokens = ((row * chunks + column // chunk) * heads + head) * chunk + within

    def to_queries(self, values: tf.Tensor) -> tf.Tensor:
        """`[tokens, hidden]` to `[chunks, heads, chunk, head_size]`."""
        return self._pick(values, self._queries)

    def to_keys(self, values: tf.Tensor) -> tf.Tensor:
        """The same with the margins, for keys and values."""
        return self._pick(values, self._keys)

    def to_tokens(self, values: tf.Tensor) -> tf.Tensor:
        """The inverse of `to_queries`."""
        return tf.reshape(self._pick(values, self._tokens), [-1, self._config.hidden_size])

    def _pick(self, values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        return ops.gather(tf.reshape(values, [-1, self._config.head_size]), index)
