"""What every task's report shares: confidence intervals, the table of labels, and the warnings.

Each warning's function returns a list with one message, or an empty list if there is nothing to say.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bert_tf.data.hold_out import Text, text_key
from bert_tf.tasks.base import Rows

MOST_MISTAKES = 1000
_RESAMPLES = 1000
_FEWEST_TO_TRUST = 20
_MOST_NAMED = 5


def proportion_interval(name: str, right: np.ndarray) -> dict[str, float]:
    """Wilson's 95% interval of the share of rows that are `right`."""
    from scipy import stats

    low, high = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    return {f"{name}_low": float(low), f"{name}_high": float(high)}


def bootstrap_interval(name: str, columns: Sequence[Any], score: Callable[..., Any]) -> dict[str, float]:
    """The 95% interval of a score that is a function of some means.

    Args:
        name: the score's name.
        columns: for each mean, the values that it is taken of, one for each row of the eval data.
        score: takes the means, each as an array over the resamples.
    """
    values, generator = np.array(columns, float), np.random.default_rng(0)
    size = values.shape[1]
    means = []
    for _ in range(_RESAMPLES if size <= 100_000 else _RESAMPLES // 10):
        times_drawn = np.bincount(generator.integers(size, size=size), minlength=size)
        means.append(values @ times_drawn / size)
    with np.errstate(all="ignore"):  # A resample in which nothing varies has no correlation, and scores 0.
        scores = np.nan_to_num(score(*np.transpose(means)), posinf=0, neginf=0)
    low, high = np.quantile(scores, [0.025, 0.975])
    if low == high:  # No row differs from the others, but up to 3 in so many might (the rule of three).
        low *= max(1 - 3 / size, 0)
    return {f"{name}_low": float(low), f"{name}_high": float(high)}


def f1_of(right: Any, predicted: Any, true: Any) -> Any:
    """F1 from how often a label is rightly predicted, predicted, and true. These may be arrays."""
    return 2 * right / np.maximum(predicted + true, 1e-12)


def per_label(labels: Sequence[str], right: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> Rows:
    precision, recall = right / np.maximum(predicted, 1), right / np.maximum(true, 1)
    scores = np.column_stack([precision, recall, f1_of(right, predicted, true)]).round(4).tolist()
    rows = [[label, *scores[at], int(true[at]), int(predicted[at])] for at, label in enumerate(labels)]
    return ["label", "precision", "recall", "f1", "support", "predicted"], rows


def few_rows(count: int) -> list[str]:
    if count >= _FEWEST_TO_TRUST:
        return []
    return [f"The score rests on only {count} row(s). Give a larger --eval_file."]


def never_predicted(labels: Sequence[str], predicted: np.ndarray, true: np.ndarray, remedy: str) -> list[str]:
    missed = [
        f"{labels[at]!r} ({true[at]} missed)" for at in np.flatnonzero((predicted == 0) & (true > 0)).tolist()
    ]
    if not missed:
        return []
    listed = ", ".join(missed[:_MOST_NAMED])
    if len(missed) > _MOST_NAMED:
        listed += f" and {len(missed) - _MOST_NAMED} more labels"
    return [f"The model never predicts {listed}, whatever the other scores say. {remedy}"]


def leaks(
    train: Iterable[Text],
    scored: Sequence[tuple[Text, str]],
    score_rows: Callable[[np.ndarray], dict[str, Any]] | None = None,
) -> list[str]:
    """Warns of rows in the user's eval file that the training file has too.

    Args:
        train: the training rows' texts.
        scored: each eval row's text, and its place in its file.
        score_rows: gives the metrics of the eval rows with these indices. The message states the first.
    """
    seen = set(map(text_key, train))
    is_copy = np.array([text_key(text) in seen for text, _ in scored])
    if not is_copy.any():
        return []
    message = (
        f"{is_copy.sum():,} of {len(scored):,} eval rows also stand in the training data, "
        "so the score may be too high for new texts."
    )
    if score_rows and not is_copy.all():
        name, value = next(iter(score_rows(np.flatnonzero(~is_copy)).items()))
        message += f" On the other rows, {name} is {value:.4g}."
    _, where = scored[int(is_copy.argmax())]
    return [f"{message} Remove the copies. The first is {where}."]
