"""Indices that pack a padded batch: its real tokens into one flat matrix, and its examples into shared rows.

Training makes them on the host with `pack`, so that the device never waits to learn a shape. An exported
model has no host to ask, and uses `pack_in_graph`. Both give the same indices.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class Packing(NamedTuple):
    """A cell is a place in the `[batch, length]` input, and a slot one in attention's `[rows, width]`."""

    cell_of_token: Any  # [tokens]
    token_of_cell: Any  # [batch * length] Padding points at the token before it.
    slot_of_token: Any  # [tokens] row * width + column
    token_of_slot: Any  # [rows, width] Empty slots point at token 0.
    example_of_slot: Any  # [rows, width] Counted from 1, with 0 for an empty slot.


class Capacity(NamedTuple):
    """Fixed sizes for a packing, as XLA needs. Rows are then as wide as the input."""

    tokens: int
    rows: int


def first_fit(lengths: np.ndarray, width: int) -> np.ndarray:
    """Each example's first slot. The longest go first, each to the first row with room."""
    slots, used = [0] * len(lengths), list[int]()
    for example in np.argsort(-lengths, kind="stable").tolist():
        length = int(lengths[example])
        if length:
            row = next((row for row, taken in enumerate(used) if taken + length <= width), len(used))
            if row == len(used):
                used.append(0)
            slots[example] = row * width + used[row]
            used[row] += length
    return np.array(slots)


def needs(lengths: np.ndarray, width: int) -> Capacity:
    """The least capacity that holds examples of these lengths."""
    return Capacity(int(lengths.sum()), int(first_fit(lengths, width).max()) // width + 1)


def pack(input_mask: np.ndarray, capacity: Capacity | None = None) -> Packing:
    """With a `capacity`, spare tokens fill the flat matrix. Their cell is the one past the input's last."""
    mask = input_mask > 0
    if not capacity:
        mask[:, 0] |= ~mask.any(axis=1)  # As in `Layout`.
    lengths, cells = mask.sum(axis=1), np.flatnonzero(mask)
    width = mask.shape[1] if capacity else int(lengths.max())
    example, token = cells // mask.shape[1], np.arange(len(cells))
    slots = token + (first_fit(lengths, width) - np.cumsum(lengths) + lengths)[example]
    tokens, rows = capacity or (len(cells), slots.max() // width + 1)
    token_of_slot, example_of_slot = np.zeros((2, rows * width), np.int32)
    token_of_slot[slots], example_of_slot[slots] = token, example + 1
    cell_of_token, slot_of_token = np.full(tokens, mask.size, np.int32), np.zeros(tokens, np.int32)
    cell_of_token[token], slot_of_token[token] = cells, slots
    return Packing(
        cell_of_token,
        np.maximum(np.cumsum(mask, dtype=np.int32) - 1, 0),
        slot_of_token,
        token_of_slot.reshape(rows, width),
        example_of_slot.reshape(rows, width),
    )


def pack_in_graph(mask: tf.Tensor) -> Packing:
    """`pack` for booleans `[batch, length]` in which every example has a token."""
    present = tf.cast(mask, tf.int32)
    lengths = tf.reduce_sum(present, axis=1)
    cells = tf.cast(tf.where(tf.reshape(mask, [-1]))[:, 0], tf.int32)
    width = tf.maximum(tf.reduce_max(lengths), 1)
    example, token = cells // tf.shape(mask)[1], tf.range(tf.size(cells))
    slots = token + tf.gather(
        _first_fit_in_graph(lengths, width) - tf.cumsum(lengths, exclusive=True), example
    )
    rows = tf.maximum(tf.reduce_max(slots // width) + 1, 0)
    places = tf.stack([slots // width, slots % width], 1)
    return Packing(
        cells,
        tf.cumsum(tf.reshape(present, [-1])) - 1,
        slots,
        tf.scatter_nd(places, token, [rows, width]),
        tf.scatter_nd(places, example + 1, [rows, width]),
    )


def _first_fit_in_graph(lengths: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    count = tf.size(lengths)
    longest_first, order = tf.math.top_k(lengths, count)
    rows = tf.range(count)

    def place(turn: tf.Tensor, used: tf.Tensor, slots: tf.Tensor) -> tuple[tf.Tensor, ...]:
        length = tf.gather(longest_first, turn)
        row = tf.reduce_min(tf.where(used + length <= width, rows, count))
        slots = tf.where(order[turn] == rows, row * width + tf.gather(used, row), slots)
        return turn + 1, tf.where(rows == row, used + length, used), slots

    zeros = tf.zeros_like(lengths)
    return tf.while_loop(lambda turn, *_: turn < count, place, (0, zeros, zeros))[2]
