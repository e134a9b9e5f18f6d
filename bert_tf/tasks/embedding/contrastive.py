"""In-batch negatives: each anchor must find its positive among all the other texts of its batch."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from bert_tf.data.batching import Examples
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Tensors
from bert_tf.tasks.base import ABSENT
from bert_tf.tasks.embedding.pairs import Pairs

_SHARPNESS = 20.0  # Turns cosines into logits, as sentence-transformers' models were trained.
_MOST_KNOWN = 16  # Of a query's documents, those that are recognised wherever they stand in its batch.


def number_texts(pairs: Pairs) -> tuple[dict[str, int], np.ndarray]:
    """A number from 1 for each distinct text, and each pair's numbers: `[pairs, most texts]`, filled with 0.

    A pair's texts are its anchor, its positive and then its hard negatives.
    """
    ids: dict[str, int] = {}
    rows = [
        [ids.setdefault(text, len(ids) + 1) for text in (row.anchor, row.positive, *row.negatives)]
        for row in pairs.rows
    ]
    return ids, _padded(rows)


def right_answers(pairs: Pairs, ids: Mapping[str, int]) -> Examples:
    """What `logits` must not take for a negative: each pair's `group`, and the `known` texts that suit its anchor."""
    groups = pairs.groups()
    numbers = {name: number for number, name in enumerate(groups, 1)}
    known = []
    for row in pairs.rows:
        others = [other.positive for other in groups[row.group][:_MOST_KNOWN]]
        known.append([ids[text] for text in (row.anchor, row.positive, *others)])
    return {"known": _padded(known), "group": np.array([numbers[row.group] for row in pairs.rows], np.int32)}


def logits(batch: Tensors, vectors: tf.Tensor) -> tf.Tensor:
    """From unit vectors `[examples, texts, width]` to `[examples, candidates]`. Example n's right answer is n."""
    count, texts, width = shape_of(tf.convert_to_tensor(vectors))
    # All the positives come first, and then all the hard negatives.
    candidates = tf.reshape(tf.transpose(vectors[:, 1:], [1, 0, 2]), [-1, width])
    # As int32, the ids would go to a GPU to be transposed, and back to the host to be compared.
    ids = tf.reshape(tf.transpose(tf.cast(batch["text_ids"][:, 1:], tf.int64)), [1, -1])
    # These are no negatives: the positive of another anchor of the same group, an empty place, and a right text.
    same_group = tf.equal(batch["group"][:, None], batch["group"])
    excluded = tf.pad(same_group, [[0, 0], [0, count * (texts - 2)]]) | (ids == 0)
    for known in tf.unstack(batch["known"], axis=1):
        excluded |= tf.cast(known[:, None], tf.int64) == ids
    is_own = tf.range(count)[:, None] == tf.range(count * (texts - 1))
    cosines = tf.matmul(vectors[:, 0], candidates, transpose_b=True)
    return tf.where(excluded & ~is_own, ABSENT, _SHARPNESS * cosines)


def _padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array(list(itertools.zip_longest(*rows, fillvalue=0)), np.int32).T.copy()
