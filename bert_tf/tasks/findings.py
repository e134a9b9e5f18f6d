"""What every task's report shares: intervals, the table of labels, and the warnings."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np

from bert_tf.tasks.base import Rows

MOST_MISTAKES = 1000
_RESAMPLES = 1000
_FEWEST_TO_TRUST = 20


def proportion_interval(name: str, right: np.ndarray) -> dict[str, float]:
    """Wilson's 95% interval."""
    from scipy import stats

    low, high = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    return {f"{name}_low": float(low), f"{name}_high": float(high)}


def bootstrap_interval(name: str, columns: Sequence[Any], score: Callable[..., Any]) -> dict[str, float]:
    """The 95% interval of a score that is a function of the columns' means."""
    rows, random = np.array(columns, float), np.random.default_rng(0)
    size = rows.shape[1]
    resamples = _RESAMPLES if size <= 100_000 else _RESAMPLES // 10
    means = [
        rows @ np.bincount(random.integers(size, size=size), minlength=size) / size for _ in range(resamples)
    ]
    with np.errstate(all="ignore"):
        low, high = np.quantile(
            np.nan_to_num(score(*np.transpose(means)), posinf=0, neginf=0), [0.025, 0.975]
        )
    if low == high:  # No row differs, but up to 3 in so many might: the rule of three.
        low *= max(1 - 3 / size, 0)
    return {f"{name}_low": float(low), f"{name}_high": float(high)}


def few_rows(count: int) -> list[str]:
    return [f"The score rests on only {count} row(s). Give a larger --eval_file."] * (
        count < _FEWEST_TO_TRUST
    )


def f1_of(right: Any, predicted: Any, true: Any) -> Any:
    return 2 * right / np.maximum(predicted + true, 1e-12)


def per_label(labels: Sequence[str], right: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> Rows:
    scores = np.array(
        [right / np.maximum(predicted, 1), right / np.maximum(true, 1), f1_of(right, predicted, true)]
    )
    rows = [
        [label, *each, int(support), int(count)]
        for label, each, support, count in zip(
            labels, scores.T.round(4).tolist(), true, predicted, strict=True
        )
    ]
    return ["label", "precision", "recall", "f1", "support", "predicted"], rows


def never_predicted(labels: Sequence[str], predicted: np.ndarray, true: np.ndarray, remedy: str) -> list[str]:
    missed = [
        f"{labels[at]!r} ({true[at]} missed)" for at in np.flatnonzero((predicted == 0) & (true > 0)).tolist()
    ]
    listed = ", ".join(missed[:5]) + (f" and {len(missed) - 5} more labels" if missed[5:] else "")
    return [f"The model never predicts {listed}, whatever the other scores say. {remedy}"] if missed else []


def leaks(train: Collection[Hashable], scored: Sequence[tuple[Hashable, str]]) -> list[str]:
    """`scored` has each eval row's text and place."""
    places = [where for text, where in scored if text in train]
    message = (
        f"{len(places):,} of {len(scored):,} eval rows also stand in the training data, so the score may be too "
        "high for new texts. Remove the copies. The first is "
    )
    return [f"{message}{places[0]}."] if places else []


def plain(*texts: str | None) -> tuple[str, ...]:
    """Texts without the differences that a copy may have."""
    return tuple(" ".join((text or "").casefold().split()) for text in texts)
