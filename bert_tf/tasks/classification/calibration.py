"""Making a classifier's probabilities true to the labels' real shares, and choosing the thresholds of its answers.

Class weights and label smoothing raise a rare label's probability. A shift of its logit takes that back, and its
threshold falls by as much. So the label is answered at least as often as training made it, with a true probability.
"""

from collections.abc import Callable

import numpy as np

from bert_tf.tasks.calibration import SCALES, Calibration, sigmoid_scale, softmax_scale
from bert_tf.tasks.classification import class_weights
from bert_tf.tasks.classification.settings import ClassifierSettings

_FEWEST_FOR_THRESHOLD = 10  # A label with fewer examples takes the threshold that suits all labels together.
_THRESHOLDS = np.linspace(0.05, 0.95, 19)
_MATCHING_ROUNDS = 30
_IMAGINED_ROWS = 0.15


def single_label(
    task: ClassifierSettings, counts: np.ndarray, logits: np.ndarray, labels: np.ndarray
) -> Calibration:
    """The calibration of a model that gives each text one label.

    Args:
        task: as it was trained. It has thresholds only if it took them from a teacher.
        counts: the training examples of each label.
        logits: `[rows, labels]`, of the validation rows, of which there may be none.
        labels: the index of each validation row's label.
    """
    weights = class_weights.of_classes(task.class_weights, task.labels, counts)
    weights = np.where(counts > 0, weights / weights[counts.argmax()], 1)  # Only their ratios matter.
    is_rare = class_weights.is_rare(counts)
    is_skewed = is_rare | (weights != 1)
    if not is_skewed.any():
        return Calibration(softmax_scale(logits, labels)) if len(labels) else Calibration()

    head_start = class_weights.head_start(task.class_weights, task.labels, counts)
    scale, shift = 1.0, -np.log(weights)  # In theory, a weight multiplies its label's odds.
    least_bonus = np.where(is_rare, 0, -np.inf)  # A rare label that is the likeliest is always answered.
    if len(labels):
        scale, shift = _fit_softmax(logits, labels, counts, is_skewed)
        least_bonus = np.where(head_start > 0, _useful_bonus(scale * logits + shift, counts), least_bonus)
    bonus = np.maximum(scale * head_start - shift, least_bonus)  # What the decision adds to each logit.
    thresholds = task.thresholds or np.exp(-bonus) / np.exp(-bonus).sum()
    return Calibration(scale, _rounded(shift), {"thresholds": _rounded(thresholds)})


def multi_label(
    task: ClassifierSettings, counts: np.ndarray, rows: int, logits: np.ndarray, truth: np.ndarray
) -> Calibration:
    """Like `single_label`. There were `rows` training examples, and `truth` is booleans in the logits' shape."""
    from scipy import special

    weights = class_weights.of_positives(task.class_weights, task.labels, counts, rows)
    is_skewed = (counts > 0) & (counts < rows) & (class_weights.is_rare(counts) | (weights != 1))
    if len(truth):
        scale, shared_shift = sigmoid_scale(logits - np.log(weights) * is_skewed, truth)
        logits = scale * logits + shared_shift
        thresholds = best_thresholds(special.expit(logits), truth)
        shares = (counts + truth.sum(axis=0)) / (rows + len(truth))
        shift = _match_shares(logits, truth, shares, is_skewed, special.expit)
    elif (weights != 1).any():
        scale, shared_shift, thresholds = 1.0, 0.0, np.full(len(counts), 0.5)
        shift = -np.log(weights) * is_skewed
    else:
        return Calibration()
    thresholds = special.expit(special.logit(thresholds) + shift).clip(1e-9, 0.9999)
    return Calibration(scale, _rounded(shared_shift + shift), {"thresholds": _rounded(thresholds)})


def _fit_softmax(
    logits: np.ndarray, labels: np.ndarray, counts: np.ndarray, is_skewed: np.ndarray
) -> tuple[float, np.ndarray]:
    """The scale with the lowest loss, where each scale gets the shifts that match the labels' shares."""
    from scipy import optimize, special

    truth = labels[:, None] == np.arange(len(counts))
    shares = (counts + truth.sum(axis=0)) / (counts.sum() + len(labels))

    def shift_for(scale: float) -> np.ndarray:
        return _match_shares(
            scale * logits, truth, shares, is_skewed, lambda each: special.softmax(each, axis=1)
        )

    def loss(scale: float) -> float:
        log_probabilities = special.log_softmax(scale * logits + shift_for(scale), axis=1)
        # The second term keeps the scale near 1 where one or two rows of a rare label would decide it.
        return -log_probabilities[truth].sum() + 2 * np.log(scale) ** 2

    scale = round(float(optimize.minimize_scalar(loss, bounds=SCALES, options={"xatol": 1e-2}).x), 3)
    return scale, shift_for(scale)


def _useful_bonus(logits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What each label needs to be answered at all by a model that is never sure of it.

    A label is worth answering where its probability is above the precision to be expected of it. The root of its
    share is a lower limit, so that a model that has learnt nothing does not answer it for half of all texts.
    """
    from scipy import special

    probabilities = special.softmax(logits, axis=1)
    precision = np.square(probabilities).sum(axis=0) / (probabilities.sum(axis=0) + 1e-12)
    return -special.logit(np.clip(precision, np.sqrt(np.maximum(counts, 1) / counts.sum()), 0.5))


def _match_shares(
    logits: np.ndarray,
    truth: np.ndarray,
    shares: np.ndarray,
    may_shift: np.ndarray,
    to_probabilities: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The shift of each label's logit at which its mean probability on new texts is its share."""
    shift, count = np.zeros(len(shares)), truth.sum(axis=0)
    for _ in range(_MATCHING_ROUNDS):
        probabilities = to_probabilities(logits + shift)
        # The validation rows may have a rare label once, or never. So the rows with it and without it are
        # averaged apart. A fraction of an imagined row, which the model misses, stands in where there is none.
        on_others = (probabilities * ~truth).sum(axis=0) / np.maximum(len(truth) - count, 1)
        on_own = ((probabilities * truth).sum(axis=0) + _IMAGINED_ROWS * on_others) / (count + _IMAGINED_ROWS)
        mean = shares * on_own + (1 - shares) * on_others
        shift[may_shift] += np.log(shares[may_shift] / (mean[may_shift] + 1e-12))
    return shift


def best_thresholds(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each label, the probability above which it gets the best F1."""
    guesses = [probabilities > threshold for threshold in _THRESHOLDS]
    right = np.array([(guess & truth).sum(axis=0) for guess in guesses])  # [thresholds, labels]
    predicted_and_true = np.array([guess.sum(axis=0) for guess in guesses]) + truth.sum(axis=0)
    nearer_half = -1e-6 * np.abs(_THRESHOLDS - 0.5)  # Settles ties.
    shared = np.argmax(right.sum(axis=1) / np.maximum(predicted_and_true.sum(axis=1), 1) + nearer_half)
    own = np.argmax(right / np.maximum(predicted_and_true, 1) + nearer_half[:, None], axis=0)
    return _THRESHOLDS[np.where(truth.sum(axis=0) >= _FEWEST_FOR_THRESHOLD, own, shared)]


def _rounded(values: np.ndarray | tuple[float, ...]) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
