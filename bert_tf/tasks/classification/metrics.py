"""A classifier's or regressor's scores, and their confidence intervals.

`truth` and `guess` have a row for each example: a label's index, a boolean for each label, or numbers.
"""

import warnings
from typing import NamedTuple

import numpy as np

from bert_tf.data.rows import MULTI_LABEL, REGRESSION
from bert_tf.tasks import diagnostics
from bert_tf.tasks.classification.settings import ClassifierSettings


class LabelCounts(NamedTuple):
    """For each label, the number of rows in which it is rightly predicted, predicted, and true."""

    right: np.ndarray
    predicted: np.ndarray
    true: np.ndarray


def label_counts(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> LabelCounts:
    if task.problem_type == MULTI_LABEL:
        return LabelCounts((truth & guess).sum(axis=0), guess.sum(axis=0), truth.sum(axis=0))
    size = len(task.labels)
    return LabelCounts(*(np.bincount(each, minlength=size) for each in (truth[truth == guess], guess, truth)))


def scores(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    """The first score is the one that decides which model is best."""
    if task.problem_type == REGRESSION:
        values = _regression_scores(task, truth, guess)
    elif task.problem_type == MULTI_LABEL:
        counts = label_counts(task, truth, guess)
        values = {
            "f1": diagnostics.f1_of(*map(np.sum, counts)),
            "macro_f1": diagnostics.f1_of(*counts).mean(),
            "accuracy": (truth == guess).all(axis=1).mean(),
        }
    else:
        values = _single_label_scores(task, truth, guess)
    return {name: float(np.nan_to_num(value)) for name, value in values.items()}


def _single_label_scores(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    """These come from the counts, because scikit-learn would fill a matrix of labels by labels."""
    right, predicted, true = label_counts(task, truth, guess)
    f1, total = diagnostics.f1_of(right, predicted, true), float(len(truth))
    macro_f1 = f1[predicted + true > 0].mean()
    positive = task.positive_label or (task.labels[1] if len(task.labels) == 2 else None)
    covariance = right.sum() * total - predicted @ true
    variances = (total**2 - predicted @ predicted) * (total**2 - true @ true)
    return {
        "accuracy": right.sum() / total,
        "f1": macro_f1 if positive is None else f1[task.labels.index(positive)],
        "matthews": covariance / np.sqrt(variances) if variances else 0,
        "macro_f1": macro_f1,
    }


def _regression_scores(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    """With several outputs, each score is their mean, and each output has its own scores too."""
    from scipy import stats

    by_output = []
    for true, guessed in zip(_columns(truth), _columns(guess), strict=True):
        with warnings.catch_warnings(action="ignore"):  # A model that gives all rows one number scores 0.
            pearson, spearman = np.corrcoef(true, guessed)[0, 1], stats.spearmanr(true, guessed).statistic
        by_output.append(
            {
                "pearson": np.nan_to_num(pearson),
                "spearman": np.nan_to_num(spearman),
                "mean_absolute_error": np.abs(guessed - true).mean(),
            }
        )
    values = {name: float(np.mean([each[name] for each in by_output])) for name in by_output[0]}
    for label, each in zip(task.labels, by_output, strict=False):  # A lone output has no label.
        values |= {f"{name}_{label}": value for name, value in each.items()}
    return values


def interval(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    """The 95% interval of the first score."""
    if task.problem_type == MULTI_LABEL:
        by_row = [each.sum(axis=1) for each in (truth & guess, guess, truth)]
        return diagnostics.bootstrap_interval("f1", by_row, diagnostics.f1_of)
    if task.problem_type == REGRESSION:
        # Centring keeps the squares of large numbers exact.
        x, y = (each - each.mean(axis=1, keepdims=True) for each in (_columns(truth), _columns(guess)))
        return diagnostics.bootstrap_interval("pearson", [*x, *y, *x * x, *y * y, *x * y], _mean_pearson)
    return diagnostics.proportion_interval("accuracy", truth == guess)


def _mean_pearson(*means: np.ndarray) -> np.ndarray:
    """The mean correlation over the outputs, from each output's means of x, y, x², y² and xy."""
    x, y, xx, yy, xy = np.split(np.array(means), 5)
    correlations = (xy - x * y) / np.sqrt((xx - x * x) * (yy - y * y))
    return np.nan_to_num(correlations).clip(-1, 1).mean(axis=0)


def _columns(numbers: np.ndarray) -> np.ndarray:
    """`[outputs, rows]`, whether a row has one number or several."""
    return numbers.reshape(len(numbers), -1).T.astype(float)


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width (Naeini et al., 2015)."""
    bin_of_row = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_of_row, confidence - right)).sum() / len(right))
