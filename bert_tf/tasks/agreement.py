"""How alike two models' answers to the same inputs are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.tasks.base import Record

MOST_INPUTS = 1000


class Agreement(NamedTuple):
    value: float  # 1 for models that answer alike.
    measure: str


def agreement(first: Sequence[Record], second: Sequence[Record], same_space: bool = True) -> Agreement:
    """Vectors that are not in the `same_space` are compared by the similarities that they give."""
    if "embedding" in first[0]:
        a, b = (np.array([answer["embedding"] for answer in each]) for each in (first, second))
        a, b = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (a, b))
        if same_space:
            return Agreement(float(np.mean(np.sum(a * b, axis=1))), "mean cosine")
        pairs = np.triu_indices(len(a), 1)
        return Agreement(_correlation((a @ a.T)[pairs], (b @ b.T)[pairs]), "correlation of similarities")
    if _decision(first[0]) is None:  # A regressor's, or a user's task's.
        a, b = (np.array([numbers(answer) for answer in each]) for each in (first, second))
        return Agreement(_correlation(a.ravel(), b.ravel()), "correlation")
    same = [_decision(a) == _decision(b) for a, b in zip(first, second, strict=True)]
    return Agreement(float(np.mean(same)), "share of equal answers")


def difference(first: Sequence[Record], second: Sequence[Record]) -> float:
    """The largest between the probabilities or scores of answers that say the same. Above 1 it is relative."""
    same = [(a, b) for a, b in zip(first, second, strict=True) if _decision(a) == _decision(b)]
    a, b = (np.array(numbers([pair[side] for pair in same], float)) for side in (0, 1))
    if not np.isfinite(numbers(list(second))).all():
        return np.nan
    return float(np.max(np.abs(a - b) / np.maximum(np.abs(a), 1), initial=0))


def spaced(items: Sequence[Any], limit: int = MOST_INPUTS) -> Sequence[Any]:
    """Up to `limit` items, from all over."""
    return items[:: max(-(-len(items) // limit), 1)]


def _decision(answer: Record) -> list[Any] | None:
    """What an answer says, without how sure it is."""
    if "entities" in answer:
        return [(entity["type"], entity["start"], entity["end"]) for entity in answer["entities"]]
    if "masks" in answer:
        return [guesses[0]["token"] for guesses in answer["masks"]]
    return [answer[name] for name in ("label", "answer", "choice") if name in answer] or None


def numbers(value: Any, kind: Any = int | float) -> list[float]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in numbers(item, kind)]
    return [value] if isinstance(value, kind) else []


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    if not a.size or min(a.std(), b.std()) < 1e-5:  # Rounding is then all that varies.
        return float(np.allclose(a, b, rtol=1e-2, atol=1e-2))
    return float(np.corrcoef(a, b)[0, 1])
