"""Ranking a training file's rows by how likely each one's label is wrong."""

import collections
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.data.hold_out import text_key
from bert_tf.data.rows import MULTI_LABEL, Row
from bert_tf.labelling import head
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks.classification.task import Classification

log = logging.getLogger(__name__)

# The share of each label's probability that goes to the other, from which the two seem the same.
_ALIKE = 0.3
_FEWEST_ROWS = 5  # Of each of two labels, to say so.
_MOST_NAMED = 10


def rank(options: FineTuningOptions) -> list[dict[str, Any]]:
    """Every labelled row, the most suspect first. A row is judged by a head that saw neither it nor a copy of it."""
    data = Classification.read(options, None)
    fitted, rows = head.fit(data, options), data.train
    task = fitted.task
    truth = task.targets(rows)["label"]
    if task.problem_type != MULTI_LABEL:
        truth = truth[:, None] == np.arange(len(task.labels))

    # Only the copies of a very common text are never held out. Nothing is known against their labels.
    probabilities, is_judged = truth.astype(np.float32), fitted.head.folds >= 0
    if is_judged.any():
        probabilities[is_judged] = fitted.probabilities(fitted.head.cross_validated()[1]["logits"])
    # A row with several labels is as suspect as the least likely thing that it says: a label, or its absence.
    if task.problem_type == MULTI_LABEL:
        own = np.where(truth, probabilities, 1 - probabilities).min(axis=1)
        confidence = np.maximum(probabilities, 1 - probabilities).min(axis=1)
    else:
        own, confidence = probabilities[truth], probabilities.max(axis=1)

    notes = _notes(rows, task.labels, truth, probabilities)
    suggested = fitted.answers(probabilities)
    ranked = []
    for index in np.argsort(own, kind="stable"):
        row = rows[index]
        record = {"row": row.number} | {name: getattr(row, name) for name in task.text_names}
        record["label"] = "|".join(row.label) if isinstance(row.label, tuple) else row.label
        record |= {"suggested_label": suggested[index], "confidence": float(f"{confidence[index]:.4g}")}
        record |= {
            "label_probability": float(f"{own[index]:.4g}"),
            "note": notes.get(index, ""),
            "where": row.where,
        }
        ranked.append(record | ({} if row.id is None else {"id": row.id}))
    return ranked


def _notes(
    rows: Sequence[Row], labels: Sequence[str], truth: np.ndarray, probabilities: np.ndarray
) -> dict[int, str]:
    """What else is known against some rows, by their indices. The log gets a summary."""
    notes: dict[int, str] = {}
    for label, other in _alike_labels(truth, probabilities):
        log.warning(
            "The labels %r and %r seem to mean the same. Consider merging them.", labels[label], labels[other]
        )
        for one, another in ((label, other), (other, label)):
            note = f"Its label seems to mean the same as {labels[another]}."
            notes |= dict.fromkeys(np.flatnonzero(truth[:, one]).tolist(), note)

    copies = collections.defaultdict(list)
    for index, row in enumerate(rows):
        copies[text_key((row.text, row.text_b))].append(index)
    disputed = [group for group in copies.values() if len({rows[index].label for index in group}) > 1]
    for group in disputed:
        first_rows = {rows[index].label: rows[index].number for index in reversed(group)}
        for index in group:
            number = next(number for label, number in first_rows.items() if label != rows[index].label)
            notes[index] = f"Row {number} has the same text and another label."
    if disputed:
        named = [
            " and ".join(str(rows[index].number) for index in group[:3]) for group in disputed[:_MOST_NAMED]
        ]
        log.warning(
            "%d text(s) stand twice with different labels, as in rows %s.", len(disputed), "; ".join(named)
        )
    return notes


def _alike_labels(truth: np.ndarray, probabilities: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of labels whose rows the model gives to either one, and tells from all the others."""
    counts = truth.sum(axis=0)
    if len(counts) < 3:  # Two labels that are mixed up may simply be hard.
        return []
    given = truth.T.astype(np.float32) @ probabilities  # [label, the label that its rows are given]
    share = given / (given + given.diagonal()[:, None] + 1e-9)
    stands_out = given > given.sum(axis=1, keepdims=True) - given - given.diagonal()[:, None]
    is_alike = (share > _ALIKE) & stands_out & (counts >= _FEWEST_ROWS)
    pairs = zip(*np.nonzero(np.triu(is_alike & is_alike.T, 1)), strict=True)
    return list(itertools.islice(((int(first), int(second)) for first, second in pairs), 10 * _MOST_NAMED))
