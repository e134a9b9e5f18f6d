"""Graph operations on flat arrays, for the tokenizers that are made of core ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf


class SortedTable:
    """A map from int64 to int32. A hash table would be a resource, which an export must track and initialise."""

    def __init__(self, keys: Any, values: Any, default: int) -> None:
        """Of a key that stands twice, the last value counts."""
        keys, last = np.unique(np.asarray(keys, np.int64)[::-1], return_index=True)
        self._keys = np.append(keys, np.iinfo(np.int64).max)
        self._values, self._default = (
            np.append(np.asarray(values)[::-1][last], default).astype(np.int32),
            default,
        )

    def in_graph(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """The lookup. Each call of this method puts a copy of the table into the graph."""
        keys, values = tf.constant(self._keys), tf.constant(self._values)

        def look_up(wanted: tf.Tensor) -> tf.Tensor:
            distinct, index = tf.unique(wanted)  # Hashing is quicker than a binary search.
            at = tf.searchsorted(keys, distinct)
            return tf.gather(
                tf.where(tf.gather(keys, at) == distinct, tf.gather(values, at), self._default), index
            )

        return look_up


def places(marks: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(tf.where(marks), [-1]), tf.int32)


def previous(values: tf.Tensor, edge: Any) -> tf.Tensor:
    """For each value the one before it, and `edge` for the first."""
    return tf.concat([[edge], values], axis=0)[:-1]


def following(values: tf.Tensor, edge: Any) -> tf.Tensor:
    return tf.concat([values, [edge]], axis=0)[1:]


def numbered(opens: tf.Tensor) -> tf.Tensor:
    """For each place, the number of the run that it is in, where `opens` marks the first of each."""
    return tf.cumsum(tf.cast(opens, tf.int32)) - 1


def row_ids(splits: tf.Tensor) -> tf.Tensor:
    """The row of each value. TensorFlow's `value_rowids` and `repeat` take memory for rows times the longest."""
    splits = tf.cast(splits, tf.int32)
    return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(splits[1:]), splits[1:], splits[-1] + 1))[:-1]


def repeat(values: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, row_ids(tf.pad(tf.cumsum(counts), [[1, 0]])))
