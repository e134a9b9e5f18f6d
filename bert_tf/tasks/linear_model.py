"""Linear models of fixed vectors, with cross-validated outputs for the rows that they are fitted to.

A few labels get linear discriminant analysis, and label sets or numbers get ridge regression. Both solve
`(covariance + penalty) @ kernel = targets`, so one eigendecomposition serves every penalty that is tried.
Among many labels, logistic regression is a point or two better. It is slower, and so gets only one penalty.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from bert_tf.tasks.calibration import sigmoid_scale

_PENALTIES = (0.003, 0.03, 0.3, 1.0, 3.0, 10.0, 30.0)  # As multiples of a dimension's mean variance.
_LOGISTIC_LABELS = range(6, 301)  # With more, it would take minutes.
_INVERSE_PENALTY = 20.0  # Logistic regression's C, for vectors of length 1.
_NEVER = -20.0  # The logit of a label that has no rows.
_MOST_CELLS = 500_000  # Rows times outputs. So many are enough to choose a penalty and a temperature by.


class Linear(NamedTuple):
    kernel: np.ndarray  # [dimensions, outputs]
    bias: np.ndarray  # [outputs]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features @ self.kernel + self.bias).astype(np.float32)


class Fit(NamedTuple):
    model: Linear
    held_out: np.ndarray  # Each row's outputs, from a model that did not see its fold.
    loss: float  # Of those.


def fit(problem_type: str, features: np.ndarray, labels: np.ndarray, outputs: int, folds: np.ndarray) -> Fit:
    """The model gives calibrated logits, or a regressor's numbers.

    Args:
        problem_type: one of the three in `data/rows.py`.
        features: `[rows, dimensions]`.
        labels: for each row a label's index, or `[rows, outputs]` of booleans or numbers.
        outputs: the number of labels or numbers.
        folds: each row's fold, from 0. A row with -1 is never held out, and its `held_out` means nothing.
    """
    features = features.astype(np.float32)
    splits = [folds == fold for fold in np.unique(folds[folds >= 0]) if (folds != fold).any()]
    by_fold = [list(_solutions(problem_type, features[~held], labels[~held], outputs)) for held in splits]
    log_prior = _log_prior(labels, outputs) if problem_type == SINGLE_LABEL else np.zeros(outputs)

    def held_out(choice: int, rows: np.ndarray) -> np.ndarray:
        values = np.zeros((len(rows), outputs), np.float32)
        for held, models in zip(splits, by_fold, strict=True):
            values[held[rows]] = models[choice](features[rows[held[rows]]])
        return values

    judged = np.flatnonzero(folds >= 0)
    if problem_type == SINGLE_LABEL:  # Nothing can predict a label whose rows are all in one fold.
        judged = judged[np.bincount(labels)[labels[judged]] > 1]
    judged = np.random.default_rng(0).permutation(judged)[: _MOST_CELLS // outputs + 1]
    if splits and len(judged):
        tried = [
            _calibrated(problem_type, held_out(choice, judged), labels[judged], log_prior)
            for choice in range(len(by_fold[0]))
        ]
        best = min(range(len(tried)), key=lambda choice: tried[choice].loss)
        loss, scale, shift = tried[best]
    else:
        best, loss, scale, shift = -1, np.inf, 1.0, log_prior
    kernel, bias = list(_solutions(problem_type, features, labels, outputs))[best]
    values = held_out(best, np.arange(len(features))) * np.float32(scale) + shift.astype(np.float32)
    return Fit(Linear(kernel * scale, bias * scale + shift), values, loss)


def _solutions(problem_type: str, features: np.ndarray, labels: np.ndarray, outputs: int) -> Iterator[Linear]:
    """A model for each penalty. Its logits leave out how common each label is."""
    centre = features.mean(axis=0)
    centred = features - centre
    variance = np.square(centred).mean() + 1e-12
    if problem_type == SINGLE_LABEL and outputs in _LOGISTIC_LABELS:
        kernel, bias = _logistic(centred, labels, outputs, _INVERSE_PENALTY / (variance * features.shape[1]))
        yield Linear(kernel, bias - centre @ kernel)
        return
    if problem_type == SINGLE_LABEL:
        targets = _class_means(centred, labels, outputs).T  # [dimensions, labels]
        centred = centred - targets.T[labels]
    else:
        means = labels.mean(axis=0)
        targets = centred.T @ (labels - means).astype(np.float32) / len(labels)
    spectrum, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(centred))
    rotated = axes.T @ targets
    for penalty in _PENALTIES:
        kernel = (axes @ (rotated / (spectrum.clip(0) + penalty * variance)[:, None])).astype(np.float32)
        offset = -(kernel * targets).sum(axis=0) / 2 if problem_type == SINGLE_LABEL else means
        yield Linear(kernel, offset - centre @ kernel)


def _logistic(features: np.ndarray, labels: np.ndarray, classes: int, inverse_penalty: float) -> Linear:
    from sklearn import linear_model

    kernel, bias = np.zeros((features.shape[1], classes), np.float32), np.zeros(classes, np.float32)
    if len(np.unique(labels)) < 2:
        return Linear(kernel, bias)
    with warnings.catch_warnings(action="ignore"):  # It need not converge.
        model = linear_model.LogisticRegression(C=inverse_penalty, max_iter=60).fit(features, labels)
    seen = model.classes_[-len(model.coef_) :]  # Of two classes, the first has a logit of 0.
    kernel[:, seen], bias[seen] = model.coef_.T, model.intercept_
    bias[model.classes_] -= _log_prior(labels, classes)[model.classes_]
    return Linear(kernel, bias)


def _class_means(features: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """`[classes, dimensions]`, with zeros for a class that has no rows."""
    sums = np.zeros((classes, features.shape[1]), features.dtype)
    np.add.at(sums, labels, features)
    return sums / np.maximum(np.bincount(labels, minlength=classes), 1)[:, None].astype(features.dtype)


def _log_prior(labels: np.ndarray, classes: int) -> np.ndarray:
    counts = np.bincount(labels, minlength=classes)
    return np.where(counts > 0, np.log(np.maximum(counts, 1) / len(labels)), _NEVER)


class _Calibrated(NamedTuple):
    loss: float
    scale: float
    shift: np.ndarray


def _calibrated(
    problem_type: str, values: np.ndarray, labels: np.ndarray, log_prior: np.ndarray
) -> _Calibrated:
    """The scale and shift that turn held-out `values` into logits, and the loss that those then have."""
    from scipy import optimize, special

    if problem_type == REGRESSION:
        return _Calibrated(float(np.square(values - labels).mean()), 1.0, log_prior)
    if problem_type == MULTI_LABEL:
        # Ridge's outputs run from 0 to 1, and the fit is to begin near the scale that they need.
        scale, shift = sigmoid_scale(10 * values - 5, labels.astype(bool))
        logits = scale * (10 * values - 5) + shift
        loss = float((np.logaddexp(0, logits) - labels * logits).mean())
        return _Calibrated(loss, 10 * scale, log_prior + shift - 5 * scale)

    # Half an imagined mistake keeps the scale finite where every row is right.
    true = values[np.arange(len(labels)), labels]
    target = true.mean() + (np.partition(values, -2, axis=1)[:, -2] - true).mean() / (2 * len(labels) + 2)

    def loss_at(log_scale: float) -> float:
        logits = values * np.float32(np.exp(log_scale)) + log_prior.astype(np.float32)
        return (
            special.logsumexp(logits, axis=1).mean() - np.exp(log_scale) * target - log_prior[labels].mean()
        )

    found = optimize.minimize_scalar(loss_at, bounds=(-10, 5), options={"xatol": 0.02})
    return _Calibrated(float(found.fun), float(np.exp(found.x)), log_prior)


def with_best_weight(
    problem_type: str,
    features: np.ndarray,
    others: np.ndarray,
    labels: np.ndarray,
    outputs: int,
    folds: np.ndarray,
    shares: Sequence[float] = (0.1, 1.0, 10.0, 100.0),
) -> Fit:
    """`fit` on two blocks of features side by side. It tries these `shares` of variance for the second block."""
    fits = []
    for share in shares:
        weight = np.sqrt(share * features.var(axis=0).sum() / (others.var(axis=0).sum() + 1e-12))
        (kernel, bias), held_out, loss = fit(
            problem_type, np.hstack([features, weight * others]), labels, outputs, folds
        )
        kernel[features.shape[1] :] *= weight
        fits.append(Fit(Linear(kernel, bias), held_out, loss))
    return min(fits, key=lambda each: each.loss)
