"""Calibration, on made-up logits whose true probabilities are known."""

import types

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import f1_score

from bert_tf.data.rows import MULTI_LABEL, SINGLE_LABEL
from bert_tf.tasks.calibration import softmax_scale
from bert_tf.tasks.classification import calibration, class_weights
from bert_tf.tasks.classification.settings import decide

LABELS = ("common", "rare")


def task_with(weights, problem_type=SINGLE_LABEL, thresholds=()):
    return types.SimpleNamespace(
        labels=LABELS, class_weights=weights, problem_type=problem_type, thresholds=thresholds
    )


def true_log_odds(share, count, seed):
    """The rare label's, and which rows have it. Its rows lie 1.5 standard deviations above the others."""
    is_rare = np.arange(count) < round(share * count)
    score = np.random.default_rng(seed).normal(1.5 * is_rare)
    return 1.5 * score - 1.5**2 / 2 + logit(share), is_rare


def as_logits(log_odds):
    return np.column_stack([np.zeros_like(log_odds), log_odds]).astype(np.float32)


def test_a_known_temperature_and_known_thresholds_are_found():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 5)).astype(np.float32)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert softmax_scale(3 * logits, labels) == pytest.approx(1 / 3, rel=0.03)
    truth = rng.random(logits.shape) < expit(logits)
    assert calibration.sigmoid_scale(2 * logits + 1, truth) == pytest.approx((0.5, -0.5), abs=0.03)
    probabilities = rng.random((2000, 2))
    assert calibration.best_thresholds(probabilities, probabilities > [0.2, 0.8]) == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize("validation_rows", [0, 1000])
@pytest.mark.parametrize("choice", ["rare", "balanced", "rare:7"])
@pytest.mark.parametrize("share", [0.05, 0.01])
def test_class_weights_raise_the_recall_and_not_the_probability(share, choice, validation_rows):
    counts = np.array([1 - share, share]) * 10_000
    weights = class_weights.of_classes(choice, LABELS, counts)
    skew = np.log(weights[1] / weights[0])  # What a model that minimises the weighted loss adds.
    log_odds, is_rare = true_log_odds(share, validation_rows, seed=0)
    found = calibration.single_label(
        task_with(choice), counts, as_logits(log_odds + skew), is_rare.astype(int)
    )

    log_odds, is_rare = true_log_odds(share, 50_000, seed=1)
    trained = as_logits(log_odds + skew)
    calibrated = (found.scale * trained + found.shift).astype(np.float32)
    assert softmax(calibrated, axis=1)[:, 1].mean() == pytest.approx(share, rel=0.2)
    answers = decide(task_with(choice, **found.settings), calibrated).numpy()
    favoured = (trained + class_weights.head_start(choice, LABELS, counts)).argmax(axis=1)
    assert (answers >= favoured if choice == "rare" else answers == favoured).mean() > 0.9999
    assert answers[is_rare].mean() > 2 * calibrated.argmax(axis=1)[is_rare].mean()


def test_a_rare_label_with_no_validation_row_is_calibrated_by_the_other_rows():
    logits = as_logits(np.random.default_rng(0).normal(-2, 0.5, 100))
    found = calibration.single_label(task_with("rare"), np.array([890, 10]), logits, np.zeros(100, int))
    assert softmax(found.scale * logits + found.shift, axis=1)[:, 1].mean() == pytest.approx(0.01, rel=0.02)


def test_a_model_that_is_never_sure_of_a_rare_label_still_answers_it():
    log_odds, is_rare = true_log_odds(0.01, 5000, seed=0)
    logits = as_logits(log_odds / 2 - 4)
    found = calibration.single_label(task_with("rare"), np.array([9900, 100]), logits, is_rare.astype(int))
    answers = decide(
        task_with("rare", **found.settings), (found.scale * logits + found.shift).astype(np.float32)
    )
    assert logits[:, 1].max() < -2 and f1_score(is_rare, answers) > 0.1


def test_a_model_without_mistakes_stays_sure():
    is_rare = np.arange(200) < 2
    logits = as_logits(np.where(is_rare, 6.0, -3.0))
    found = calibration.single_label(task_with("rare"), np.array([1782, 18]), logits, is_rare.astype(int))
    probabilities = softmax(found.scale * logits + found.shift, axis=1)[:, 1]
    assert probabilities[0] > 0.9 and probabilities.mean() == pytest.approx(0.01, rel=0.2)


def test_labels_of_like_shares_get_only_a_temperature():
    log_odds, is_second = true_log_odds(0.4, 500, seed=0)
    found = calibration.single_label(
        task_with("none"), np.array([60, 40]), as_logits(log_odds), is_second.astype(int)
    )
    assert (found.shift, found.settings) == (0, {})


@pytest.mark.parametrize("validation_rows", [0, 1000])
def test_each_of_several_labels_gets_its_own_share_back(validation_rows):
    shares = np.array([0.5, 0.02])

    def sample(count, seed):
        log_odds, truth = zip(*(true_log_odds(share, count, seed) for share in shares), strict=True)
        return np.column_stack(log_odds) - logit(shares), np.column_stack(truth)  # As `balanced` trains them.

    task = task_with("balanced", MULTI_LABEL)
    found = calibration.multi_label(task, shares * 10_000, 10_000, *sample(validation_rows, seed=0))
    logits, truth = sample(50_000, seed=1)
    calibrated = (found.scale * logits + found.shift).astype(np.float32)
    assert expit(calibrated).mean(axis=0) == pytest.approx(shares, rel=0.2)
    answers = decide(task_with("balanced", MULTI_LABEL, **found.settings), calibrated).numpy()
    assert answers[truth[:, 1], 1].mean() > 2 * (calibrated[truth[:, 1], 1] > 0).mean()
