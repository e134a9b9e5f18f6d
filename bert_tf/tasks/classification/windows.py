"""A classifier's long texts as examples: all their windows, and which of them are likely to show the label."""

from collections.abc import Iterable

import numpy as np

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.errors import UserError
from bert_tf.tasks.base import TOKEN_INPUTS, Record
from bert_tf.tasks.task import Task

_MAX_WINDOW_CELLS = 1 << 30  # Texts, times the windows of the longest, times their length.
_TEXTS_AT_ONCE = 256
_PAIR_BUCKETS = 1_000_003


def encode(task: Task, inputs: Iterable[Record]) -> Examples:
    """Each input's windows, `[inputs, most windows, length]`."""
    parts = [
        batching.compact(task.encode(task.tensors(chunk)))
        for chunk in batching.in_chunks(inputs, _TEXTS_AT_ONCE)
    ]
    counts = np.concatenate([np.bincount(part.pop("text")) for part in parts])
    flat = batching.concatenate(parts)
    task.report_truncation(int(flat["truncated"].sum()), len(counts))
    if len(counts) * counts.max() * task.max_seq_length > _MAX_WINDOW_CELLS:
        raise UserError(
            f"Text {counts.argmax() + 1:,} fills {counts.max():,} windows, and {len(counts):,} rows of that size "
            "would not fit in memory. Shorten the longest texts, or give --truncation=head_and_tail."
        )
    present = np.arange(counts.max()) < counts[:, None]
    examples = {
        name: np.zeros((*present.shape, task.max_seq_length), flat[name].dtype) for name in TOKEN_INPUTS
    }
    for name, values in examples.items():
        values[present] = flat[name]
    return examples


def evidence(ids: np.ndarray, labels: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each window's share, `[texts, windows]`, of the terms that go with its text's label more than by chance.

    At first a model cannot tell which of twenty windows holds the one deciding sentence, and so learns nothing
    from any. Counting tokens, and pairs of them, can.
    """
    pairs = (
        ids[..., :-1].astype(np.uint32) * np.uint32(2654435761) + ids[..., 1:].astype(np.uint32)
    ) % _PAIR_BUCKETS
    weights = np.square(_telling(ids, labels) + _telling(pairs * (ids[..., 1:] > 0), labels))
    weights = (weights + 1e-6) * present
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _telling(ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each window, the sum of what its terms' z-scores for the label have above chance."""
    size, count = int(ids.max()) + 1, len(ids)
    in_texts = np.bincount(np.concatenate([np.unique(text) for text in ids]), minlength=size) / count
    chance = np.sqrt(2 * np.log1p(np.count_nonzero(in_texts)))  # The largest z-score among so many tokens.
    weights = np.zeros(ids.shape[:2])
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        seen = np.bincount(np.concatenate([np.unique(text) for text in ids[rows]]), minlength=size)
        variance = len(rows) * in_texts * (1 - in_texts) * (1 - len(rows) / count)
        excess = np.maximum((seen - len(rows) * in_texts) / np.sqrt(variance + 1e-9) - chance, 0).astype(
            np.float32
        )
        excess[0] = 0  # Padding.
        # A word that is common in these texts anyway says less about where the label shows.
        excess /= np.maximum(np.bincount(ids[rows].ravel(), minlength=size) / np.maximum(seen, 1), 1) ** 2
        weights[rows] = excess[ids[rows]].sum(axis=2)
    return weights
