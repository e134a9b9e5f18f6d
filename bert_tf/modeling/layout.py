"""Where a batch's tokens stand while the encoder works on them.

Dense layers see one flat `[tokens, hidden]` matrix, and attention sees `[rows, heads, width, head_size]`.
A layout converts between those two and the `[batch, length]` form that the data has.
"""

import abc
from collections.abc import Callable

import tensorflow as tf

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.packing import Packing, pack_in_graph

_Move = Callable[[tf.Tensor], tf.Tensor]
MASKED = -30_000.0  # Gives a probability of exactly 0, and fits float16.


class Layout(abc.ABC):
    """An example's tokens stand side by side in one row, so two columns are as far apart as their tokens."""

    mask: tf.Tensor  # [batch, length]
    width: int | tf.Tensor  # Of a row of attention.
    # Hides what a token must not see. It broadcasts to [rows, heads, width, width].
    attention_bias: tf.Tensor

    def __init__(self, input_mask: tf.Tensor, config: BertConfig) -> None:
        self.batch, self.length = shape_of(input_mask)
        # The empty examples that fill a last batch keep one token, so that each has a [CLS] to read.
        mask = tf.cast(input_mask, tf.bool)
        self.mask = mask | (~tf.reduce_any(mask, 1, keepdims=True) & (tf.range(self.length) == 0))
        self._heads, self._hidden = config.num_attention_heads, config.hidden_size
        self._head_size = config.head_size
        self._left_to_right = config.left_to_right

    @abc.abstractmethod
    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        """`[batch, length]` to `[tokens]`."""

    @abc.abstractmethod
    def unflatten(self, values: tf.Tensor) -> tf.Tensor:
        """`[tokens, depth]` to `[batch, length, depth]`."""

    @abc.abstractmethod
    def token_index(self, example: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """Where in the flat matrix these positions of these examples stand, as int32 or int64."""

    @abc.abstractmethod
    def totals(self, values: tf.Tensor) -> tf.Tensor:
        """`[tokens, depth]` to each example's sum, `[batch, depth]`. Values at padding must be 0."""

    @abc.abstractmethod
    def to_rows(self, values: tf.Tensor) -> tf.Tensor:
        """`[tokens, hidden]` to `[rows, heads, width, head_size]`."""

    @abc.abstractmethod
    def from_rows(self, values: tf.Tensor) -> tf.Tensor:
        """The inverse of `to_rows`."""

    @abc.abstractmethod
    def slots(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """`token_of_slot`, `example_of_slot` and `slot_of_token` as in a `Packing`, for attention of another shape."""

    def positions(self) -> tf.Tensor:
        """Each token's place in its example, `[tokens]`."""
        return self.flatten(tf.broadcast_to(tf.range(self.length), [self.batch, self.length]))

    def means(self, values: tf.Tensor) -> tf.Tensor:
        """`[tokens, depth]` to each example's float32 mean, `[batch, depth]`."""
        mask = tf.cast(self.mask, tf.float32)
        shares = self.flatten(mask / tf.reduce_sum(mask, axis=1, keepdims=True))
        return self.totals(tf.cast(values, tf.float32) * shares[:, None])

    def summary_index(self) -> tf.Tensor:
        """Each example's token that has seen all of it: `[CLS]`, or the last one when reading left to right."""
        position = tf.zeros([self.batch], tf.int32)
        if self._left_to_right:
            position = tf.reduce_max(tf.where(self.mask, tf.range(self.length), 0), axis=1)
        return self.token_index(tf.range(self.batch), position)

    def _bias(self, visible: tf.Tensor) -> tf.Tensor:
        """`visible` is `[rows, queries or 1, keys]`."""
        if self._left_to_right:
            column = tf.range(shape_of(visible)[2])
            visible &= column[:, None] >= column
        return tf.where(visible[:, None], 0.0, MASKED)


class PaddedLayout(Layout):
    """One example a row, padding included."""

    def __init__(self, input_mask: tf.Tensor, config: BertConfig) -> None:
        super().__init__(input_mask, config)
        self.width = self.length
        self.attention_bias = self._bias(self.mask[:, None])

    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [-1])

    def unflatten(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [self.batch, self.length, values.shape[-1]])

    def token_index(self, example: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        return example * self.length + tf.cast(position, tf.int32)

    def totals(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.unflatten(values), axis=1)

    def to_rows(self, values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(
            tf.reshape(values, [self.batch, self.length, self._heads, self._head_size]), [0, 2, 1, 3]
        )

    def from_rows(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.transpose(values, [0, 2, 1, 3]), [-1, self._hidden])

    def slots(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        tokens = tf.range(self.batch * self.length)
        return tf.reshape(tokens, [self.batch, self.length]), tf.cast(self.mask, tf.int32), tokens


class PackedLayout(Layout):
    """Real tokens only. Short examples share a row of attention, each seeing only itself."""

    def __init__(
        self,
        input_mask: tf.Tensor,
        config: BertConfig,
        packing: Packing | None = None,
        has_spare: bool = False,
    ) -> None:
        """`has_spare` says that the packing was filled to a fixed size with tokens that are not real."""
        super().__init__(input_mask, config)
        self._packing = packing = packing or pack_in_graph(self.mask)
        self._cells = self.batch * self.length
        self._is_real = (packing.cell_of_token < self._cells)[:, None] if has_spare else None
        owner = self._for_device(packing.example_of_slot)
        self.attention_bias = self._bias(owner[:, :, None] == owner[:, None])
        self._occupied = (owner > 0)[:, None, :, None]

        # One gather of head-sized slices both places the tokens and transposes heads and positions.
        self.width = width = shape_of(owner)[1]
        head, slot = tf.range(self._heads), packing.slot_of_token[:, None]
        self._place = (slot // width * self._heads + head) * width + slot % width  # [tokens, heads]
        self._source = packing.token_of_slot[:, None] * self._heads + head[:, None]  # [rows, heads, width]

    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        values = self._for_device(tf.reshape(values, [-1]))
        return tf.gather(
            values if self._is_real is None else tf.pad(values, [[0, 1]]), self._packing.cell_of_token
        )

    def unflatten(self, values: tf.Tensor) -> tf.Tensor:
        cells, depth = self._packing.cell_of_token[:, None], values.shape[-1]
        if self._is_real is None:
            padded = tf.scatter_nd(cells, values, [self._cells, depth])
        else:
            padded = tf.scatter_nd(cells, values, [self._cells + 1, depth])[:-1]
        return tf.reshape(padded, [self.batch, self.length, depth])

    def token_index(self, example: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        cells = tf.cast(example * self.length, position.dtype) + position
        return tf.gather(self._for_device(self._packing.token_of_cell), cells)

    def totals(self, values: tf.Tensor) -> tf.Tensor:
        example = self.flatten(tf.broadcast_to(tf.range(self.batch)[:, None], tf.shape(self.mask)))
        return tf.math.unsorted_segment_sum(values, example, self.batch)

    def to_rows(self, values: tf.Tensor) -> tf.Tensor:
        # Empty slots hold a copy of token 0 that no real token sees. The gradient of a gather
        # would be a scatter; here, as each token has one slot, it is the opposite gather.
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            tokens = self._gather_tokens(upstream)
            return tokens if self._is_real is None else tokens * tf.cast(self._is_real, tokens.dtype)

        return with_gradient(self._gather_rows, gradient, values)

    def from_rows(self, values: tf.Tensor) -> tf.Tensor:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return self._gather_rows(upstream) * tf.cast(self._occupied, upstream.dtype)

        return with_gradient(self._gather_tokens, gradient, values)

    def slots(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return self._packing.token_of_slot, self._packing.example_of_slot, self._packing.slot_of_token

    def _for_device(self, values: tf.Tensor) -> tf.Tensor:
        """TensorFlow computes on int32 tensors on the host, which would then wait for the GPU. XLA does not."""
        values = tf.convert_to_tensor(values)
        return tf.cast(values, tf.int64) if values.dtype == tf.int32 and self._is_real is None else values

    def _gather_rows(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1, self._head_size]), self._source)

    def _gather_tokens(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(
            tf.gather(tf.reshape(values, [-1, self._head_size]), self._place), [-1, self._hidden]
        )


def shape_of(tensor: tf.Tensor) -> list[int | tf.Tensor]:
    """Each dimension as a number where it is known when tracing, and as a tensor elsewhere."""
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


def with_gradient(forward: _Move, backward: _Move, values: tf.Tensor) -> tf.Tensor:
    return tf.custom_gradient(lambda inputs: (forward(inputs), backward))(values)
