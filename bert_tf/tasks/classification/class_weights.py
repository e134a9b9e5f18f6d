"""What each label's examples weigh in the loss, by --class_weights."""

import math
from collections.abc import Sequence

import numpy as np

from bert_tf.errors import UserError

_RARE = 1 / 3  # Of the mean count.
_MOST = 100.0
_LARGEST_HEAD_START = 1.5  # Half the lead that label smoothing leaves the right one of two labels.


def of_classes(choice: str, labels: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """For single labels."""
    return _weights(choice, labels, counts[counts > 0].mean() / np.maximum(counts, 1))


def of_positives(choice: str, labels: Sequence[str], counts: np.ndarray, rows: int) -> np.ndarray:
    """For several labels a row: what having a label weighs, where lacking it weighs 1."""
    if choice.lower() != "balanced":
        return of_classes(choice, labels, counts + (not counts.any()))
    return np.clip((rows - counts) / np.maximum(counts, 1), 1 / _MOST, _MOST)


def head_start(choice: str, labels: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """What to add to each label's logit after training (Menon et al., 2021).

    A model soon fits a rare label's few examples exactly, and their weight then does nothing for new ones.
    """
    weights = of_classes(choice if choice.lower() == "rare" else "none", labels, counts)
    return (np.minimum(np.log(weights) / 2, _LARGEST_HEAD_START) * (counts > 0)).astype(np.float32)


def is_rare(counts: np.ndarray) -> np.ndarray:
    return (counts > 0) & (counts < _RARE * counts[counts > 0].mean()) if counts.any() else counts > 0


def _weights(choice: str, labels: Sequence[str], balanced: np.ndarray) -> np.ndarray:
    named = {"none": np.ones(len(labels)), "balanced": balanced, "rare": np.clip(_RARE * balanced, 1, _MOST)}
    if choice.lower() in named:
        return named[choice.lower()]
    weights = named["none"]
    for item in choice.split(","):
        label, _, number = (part.strip() for part in item.replace("=", ":", ":" not in item).rpartition(":"))
        try:
            weights[list(labels).index(label)] = weight = float(number)
        except ValueError:
            weight = math.nan
        if not 0 < weight < math.inf:
            raise UserError(
                f"--class_weights has {item!r}. Give none, rare, balanced, or labels with numbers above 0, "
                f"as in {labels[0]}:2. The labels are {', '.join(labels[:20])}."
            )
    return weights
