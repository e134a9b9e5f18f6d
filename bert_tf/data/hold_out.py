"""Holding rows of the training data out: to score a model on, or to validate it on while it trains.

Rows whose texts are equal but for case and spacing form a group, and a group is never split. Otherwise the model
would be scored on texts that it has learnt by heart.

A stopped run resumes only on the rows that it began with, so the way in which a seed picks groups must not change.
"""

import collections
import logging
import random
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bert_tf.errors import UserError

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Text = str | Sequence[str | None]  # A row's one text, or its several, such as a pair or a sentence's words.

_ONE_IN = 10
_FOLDS = 5
_FEWEST_TO_VALIDATE = 16  # Fewer texts say little about which model is better.
_FEWEST_TO_SPARE = 4  # A class with fewer texts gives none of them to validation.


class Split(NamedTuple):
    """The indices of the rows on each side, in rising order."""

    kept: list[int]
    held: list[int]

    def of(self, rows: Sequence[Item]) -> tuple[list[Item], list[Item]]:
        """The kept rows and the held rows."""
        return [rows[index] for index in self.kept], [rows[index] for index in self.held]


def text_key(text: Text) -> tuple[str, ...]:
    """A value that is equal for texts that differ only in case, spacing or Unicode form."""
    parts = [text] if isinstance(text, str) else text
    return tuple("".join(unicodedata.normalize("NFKC", part or "").casefold().split()) for part in parts)


def scoring_split(texts: Sequence[Text], labels: Sequence[Any] | None, seed: int) -> Split:
    """Holds out a tenth of the distinct texts, and at least one, in place of an evaluation file.

    >>> train, held = scoring_split([row.text for row in rows], [row.label for row in rows], seed=0).of(rows)

    Args:
        texts: for each row, what must not stand on both sides. For a question, that is its context.
        labels: each row's class name, tuple of names or number, for the held rows to have their share of each.
        seed: decides which rows are held.
    """
    groups, generator = _groups(texts), random.Random(seed)
    if labels is not None:
        counts = collections.Counter(labels[group[0]] for group in groups)
        # Training needs the only text of a class.
        lone_classes = {label for label, count in counts.items() if isinstance(label, str) and count == 1}
        groups = [group for group in groups if labels[group[0]] not in lone_classes]
    if len(groups) < 2:
        raise UserError(
            "There are too few training rows with distinct texts to hold some out. Give --eval_file."
        )
    if labels is None:
        held = generator.sample(groups, max(len(groups) // _ONE_IN, 1))
    else:
        # Every tenth text in the order of the labels stratifies classes, sets of labels and numbers alike.
        generator.shuffle(groups)
        groups.sort(key=lambda group: labels[group[0]])
        held = groups[generator.randrange(min(len(groups), _ONE_IN)) :: _ONE_IN]
    split = _split(len(texts), held)
    log.info("No --eval_file: holding out %d of %d rows, with seed %d.", len(split.held), len(texts), seed)
    return split


def validation_split(
    texts: Sequence[Text],
    classes: np.ndarray | None,
    fraction: float,
    seed: int,
    fewest: int = _FEWEST_TO_VALIDATE,
) -> Split:
    """Holds out about `fraction` of the distinct texts, or none if that would be too few to judge by.

    Args:
        texts: as for `scoring_split`.
        classes: the index of each row's class, for the held rows to have their share of each.
        fraction: from 0 to 0.5.
        seed: decides which rows are held.
        fewest: the smallest number of texts that is worth holding out.
    """
    groups = _groups(texts) if fraction else []
    group_classes = np.array([0 if classes is None else classes[group[0]] for group in groups], int)
    can_spare = np.bincount(group_classes)[group_classes] >= _FEWEST_TO_SPARE
    order = np.random.default_rng(seed).permutation(np.flatnonzero(can_spare))
    order = order[np.argsort(group_classes[order], kind="stable")]
    size = min(round(fraction * len(groups)), len(order) // 2)
    if size < fewest:
        return _split(len(texts), [])
    evenly_spaced = (2 * np.arange(size) + 1) * len(order) // (2 * size)
    return _split(len(texts), [groups[index] for index in order[evenly_spaced]])


def folds(texts: Sequence[Text], classes: np.ndarray | None, seed: int) -> np.ndarray:
    """Each row's fold in a cross-validation. `texts` and `classes` are as for `validation_split`.

    The rows of a text that is too common to hold out get -1.
    """
    groups = _groups(texts)
    random.Random(seed).shuffle(groups)
    if classes is not None:
        groups.sort(key=lambda group: classes[group[0]])
    fold_of_row = np.full(len(texts), -1)
    for number, group in enumerate(groups):
        fold_of_row[group] = number % _FOLDS
    return fold_of_row


def _groups(texts: Sequence[Text]) -> list[list[int]]:
    """The indices of the rows of each text that may be held out."""
    groups = collections.defaultdict(list)
    for index, text in enumerate(texts):
        groups[text_key(text)].append(index)
    # One text that fills much of the file, such as "no comment", would outweigh all the other held rows.
    largest = max(len(texts) / _ONE_IN, 5 * len(texts) / max(len(groups), 1))
    return [group for group in groups.values() if len(group) <= largest]


def _split(count: int, held_groups: Sequence[list[int]]) -> Split:
    held = {index for group in held_groups for index in group}
    return Split([index for index in range(count) if index not in held], sorted(held))
