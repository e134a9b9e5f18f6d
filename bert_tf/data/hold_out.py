"""Setting a part of the training data aside: rows to score on, and examples to choose by."""

import collections
import logging
import random
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from bert_tf.data.batching import Examples
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

Item = TypeVar("Item")

ONE_IN = 10
_FEWEST_TO_VALIDATE = 16  # Fewer say nothing about which model is better.
_FEWEST_TO_SPARE = 4  # A class with fewer rows keeps them all for training.


def hold_out(
    items: Sequence[Item], seed: int, group: Callable[[Item], Hashable] | None = None, what: str = "rows"
) -> tuple[list[Item], list[Item]]:
    """The items to train on, and a tenth to score on. Those of one `group` stay together."""
    keys: list[Hashable] = list(map(group, items) if group else range(len(items)))
    distinct = list(dict.fromkeys(keys))
    if len(distinct) < 2:
        raise UserError(f"There are too few {what} to hold some out. Give --eval_file.")
    held = set(random.Random(seed).sample(distinct, max(len(distinct) // ONE_IN, 1)))
    log.info("No --eval_file: holding out %d of %d %s, with seed %d.", len(held), len(distinct), what, seed)
    train, dev = (
        [item for item, key in zip(items, keys, strict=True) if (key in held) == side]
        for side in (False, True)
    )
    return train, dev


def validation_rows(examples: Examples, strata: np.ndarray | None, fraction: float, seed: int) -> np.ndarray:
    """Booleans that mark about `fraction` of the examples, and of each class in `strata`. They may mark none."""
    ids = examples["input_ids"]
    strata = np.zeros(len(ids), int) if strata is None else strata
    held = np.zeros(len(ids), bool)
    if not fraction:
        return held
    # A text that stands twice would be learnt by heart, and flatter every later step.
    texts = [row.tobytes().rstrip(b"\0") for row in ids]
    copies = collections.Counter(texts)
    may_go = np.array([copies[text] == 1 for text in texts]) & (
        np.bincount(strata)[strata] >= _FEWEST_TO_SPARE
    )
    order = np.random.default_rng(seed).permutation(np.flatnonzero(may_go))
    order = order[np.argsort(strata[order], kind="stable")]
    size = min(round(fraction * len(ids)), len(order) // 2)
    if size >= _FEWEST_TO_VALIDATE:
        held[order[(2 * np.arange(size) + 1) * len(order) // (2 * size)]] = True
    return held
