"""Classifying a long text by all its windows.

Each of a text's logits is the largest of its windows', and a regressor's number is their mean.
"""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.rows import REGRESSION
from bert_tf.errors import UserError
from bert_tf.modeling.model import Tensors
from bert_tf.tasks import answering
from bert_tf.tasks.base import ABSENT, TOKEN_INPUTS, Infer, Record, cross_entropy
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.text import sequences

log = logging.getLogger(__name__)

_MOST_CELLS = 1 << 30  # Texts, times the windows of the longest, times their length.
_TEXTS_AT_ONCE = 256
_MOST_WINDOWS = 16  # Of one text in training, so that a step's time and memory don't follow the longest.
_PAIR_BUCKETS = 1_000_003


def encode(task: ClassifierSettings, inputs: Iterable[Record]) -> Examples:
    """Each input's windows for training, `[inputs, most windows, length]`."""
    parts = [
        batching.compact(task.encode(answering.as_tensors(task, chunk)))
        for chunk in batching.in_chunks(inputs, _TEXTS_AT_ONCE)
    ]
    counts = np.concatenate([np.bincount(part.pop("text")) for part in parts])
    flat = batching.concatenate(parts)
    answering.report_truncation(task, int(flat["truncated"].sum()), len(counts))

    most = min(counts.max(), _MOST_WINDOWS)
    if most < counts.max():
        log.info(
            f"{np.sum(counts > most):,} text(s) are very long. Training reads {most} windows "
            "from all over each. Scoring and predicting read all windows."
        )
    if len(counts) * most * task.max_seq_length > _MOST_CELLS:
        raise UserError(
            f"{len(counts):,} texts of up to {most:,} windows would not fit in memory. "
            "Shorten the longest texts, or give --truncation=head_and_tail."
        )
    kept = np.minimum(counts, most)
    present = np.arange(most) < kept[:, None]
    first_window = np.cumsum(counts) - counts
    window = first_window[:, None] + np.arange(most) * counts[:, None] // kept[:, None]
    examples = {}
    for name in TOKEN_INPUTS:
        examples[name] = np.zeros((*present.shape, task.max_seq_length), flat[name].dtype)
        examples[name][present] = flat[name][window[present]]
    return examples


def text_logits(task: ClassifierSettings, inputs: Iterable[Record], infer: Infer) -> Iterator[np.ndarray]:
    """The logits `[texts, outputs]` of some inputs at a time, from all their windows."""
    for chunk in batching.in_chunks(inputs, _TEXTS_AT_ONCE):
        features = task.encode(answering.as_tensors(task, chunk))
        logits = infer(batching.compact(features))["logits"]
        yield by_text(logits, features["text"], len(chunk), task.problem_type).numpy()


def by_text(logits: tf.Tensor, text: tf.Tensor, texts: tf.Tensor | int, problem_type: str) -> tf.Tensor:
    """`[windows, outputs]` to `[texts, outputs]`. `text` has the index of each window's text."""
    window, present = sequences.rows_by_text(text, texts)
    return combine(tf.gather(logits, window), present, problem_type)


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
    left, right = ids[..., :-1].astype(np.uint32), ids[..., 1:].astype(np.uint32)
    hashed_pairs = (left * np.uint32(2654435761) + right) % _PAIR_BUCKETS
    hashed_pairs[right == 0] = 0  # Padding.
    weights = np.square(_term_scores(ids, labels) + _term_scores(hashed_pairs, labels))
    weights = (weights + 1e-6) * present
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _term_scores(terms: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each window, how far its terms' z-scores for its text's label are above chance, summed."""
    size = int(terms.max()) + 1

    def texts_with_term(texts: np.ndarray) -> np.ndarray:
        return np.bincount(np.concatenate([np.unique(text) for text in texts]), minlength=size)

    share = texts_with_term(terms) / len(terms)
    chance = np.sqrt(2 * np.log1p(np.count_nonzero(share)))  # The largest z-score that so many terms reach.
    scores = np.zeros(terms.shape[:2])
    for label in np.unique(labels):
        texts = terms[labels == label]
        seen = texts_with_term(texts)
        variance = len(texts) * share * (1 - share) * (1 - len(texts) / len(terms))
        z_scores = (seen - len(texts) * share) / np.sqrt(variance + 1e-9)
        excess = np.maximum(z_scores - chance, 0).astype(np.float32)
        excess[0] = 0  # Padding.
        # A term that recurs within a text says less about where the label shows.
        repeats = np.bincount(texts.ravel(), minlength=size) / np.maximum(seen, 1)
        excess /= np.maximum(repeats, 1) ** 2
        scores[labels == label] = excess[texts].sum(axis=2)
    return scores
