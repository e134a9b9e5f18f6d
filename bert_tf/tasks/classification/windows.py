"""Classifying a long text by all its windows.

Each of a text's logits is the largest of its windows', and a regressor's number is their mean.
"""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.rows import REGRESSION
from bert_tf.errors import UserError
from bert_tf.modeling.model import Tensors
from bert_tf.tasks import answering
from bert_tf.tasks.answering import TextTask
from bert_tf.tasks.base import ABSENT, TOKEN_INPUTS, Record, cross_entropy

_MAX_WINDOW_CELLS = 1 << 30  # Texts, times the windows of the longest, times their length.
_TEXTS_AT_ONCE = 256
_PAIR_BUCKETS = 1_000_003


def encode(task: TextTask, inputs: Iterable[Record]) -> Examples:
    """Each input's windows, `[inputs, most windows, length]`."""
    parts = [
        batching.compact(task.encode(answering.as_tensors(task, chunk)))
        for chunk in batching.in_chunks(inputs, _TEXTS_AT_ONCE)
    ]
    counts = np.concatenate([np.bincount(part.pop("text")) for part in parts])
    flat = batching.concatenate(parts)
    answering.report_truncation(task, int(flat["truncated"].sum()), len(counts))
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


def combine(logits: tf.Tensor, present: tf.Tensor, problem_type: str) -> tf.Tensor:
    """`[texts, windows, outputs]` to `[texts, outputs]`, over the windows that are `present`."""
    if problem_type != REGRESSION:
        return tf.reduce_max(tf.where(present[..., None], logits, ABSENT), axis=1)
    weights = tf.cast(present[..., None], tf.float32)
    return tf.reduce_sum(logits * weights, axis=1) / tf.reduce_sum(weights, axis=1)


def outputs(logits: tf.Tensor, batch: Tensors, problem_type: str) -> Tensors:
    """Each text's logits from its windows', `[texts, windows, outputs]`, and what `auxiliary_loss` needs."""
    is_first = tf.range(tf.shape(logits)[1]) == 0  # So that an empty row of a batch has finite logits too.
    present = (tf.reduce_max(batch["input_mask"], axis=2) > 0) | is_first
    combined = {"logits": combine(logits, present, problem_type)}
    if "evidence" not in batch:
        return combined
    guided = tf.reduce_sum(logits * batch["evidence"][..., None], axis=1)
    counted = tf.cast(present, tf.float32)
    share = batch["evidence"] * tf.reduce_sum(counted, axis=1, keepdims=True)  # 1 for an average window.
    silent = counted * tf.cast(share < 0.1, tf.float32)
    noise = tf.reduce_sum(tf.reduce_mean(tf.square(logits), axis=2) * silent, axis=1)
    return combined | {"guided_logits": guided, "noise": noise / tf.maximum(tf.reduce_sum(silent, axis=1), 1)}


def auxiliary_loss(labels: tf.Tensor, outputs: Tensors) -> tf.Tensor:
    """Helps the model to find the window that decides a text's label.

    The first term asks the windows with most `evidence` to give the label. The second asks those with hardly any
    to give logits of 0, as the model would otherwise learn them by heart.
    """
    return cross_entropy(labels, outputs["guided_logits"]) + outputs["noise"]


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
