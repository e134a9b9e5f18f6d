"""What each label's examples weigh in the loss, by --class_weights. `counts` has the examples of each label."""

import math
from collections.abc import Sequence

import numpy as np

from bert_tf.errors import UserError

_RARE = 1 / 3  # A label is rare below this share of the mean count, and `rare` lifts it to that share.
_LARGEST_WEIGHT = 100.0
_LARGEST_HEAD_START = 1.5


def is_rare(counts: np.ndarray) -> np.ndarray:
    return (counts > 0) & (counts < _RARE * _mean_count(counts))


def of_classes(choice: str, labels: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """The weights where each text has one label."""
    balanced = _mean_count(counts) / np.maximum(counts, 1)
    if choice.lower() == "balanced":
        return balanced
    if choice.lower() == "rare":
        return np.clip(_RARE * balanced, 1, _LARGEST_WEIGHT)
    weights = np.ones(len(labels))
    if choice.lower() != "none":
        for item in choice.split(","):
            label, weight = _parse(item, labels)
            weights[labels.index(label)] = weight
    return weights


def of_positives(choice: str, labels: Sequence[str], counts: np.ndarray, rows: int) -> np.ndarray:
    """Where a text has several labels: what having a label weighs, if lacking it weighs 1."""
    if choice.lower() == "balanced":
        return np.clip((rows - counts) / np.maximum(counts, 1), 1 / _LARGEST_WEIGHT, _LARGEST_WEIGHT)
    return of_classes(choice, labels, counts)


def head_start(choice: str, labels: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """What `rare` adds to each label's logit when the answer is chosen (Menon et al., 2021).

    A model soon fits a rare label's few examples exactly, and their weight then does nothing for new ones.
    """
    if choice.lower() != "rare":
        return np.zeros(len(labels))
    half_log_weights = np.log(of_classes(choice, labels, counts)) / 2
    return np.where(counts > 0, np.minimum(half_log_weights, _LARGEST_HEAD_START), 0)


def _mean_count(counts: np.ndarray) -> float:
    """Over the labels that have examples."""
    return counts[counts > 0].mean() if counts.any() else 1.0


def _parse(item: str, labels: Sequence[str]) -> tuple[str, float]:
    """Reads `lost:5` or `lost=5`."""
    label, _, number = item.rpartition(":" if ":" in item else "=")
    try:
        weight = float(number)
    except ValueError:
        weight = math.nan
    if label.strip() not in labels or not 0 < weight < math.inf:
        raise UserError(
            f"--class_weights has {item!r}. Give none, rare, balanced, or labels with numbers above 0, "
            f"as in {labels[0]}:2. The labels are {', '.join(labels[:20])}."
        )
    return label.strip(), weight
