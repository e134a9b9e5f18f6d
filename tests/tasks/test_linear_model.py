"""The linear heads, beside scikit-learn's."""

import numpy as np
import pytest
from scipy import special
from sklearn import datasets, discriminant_analysis, linear_model, metrics

from bert_tf.data.hold_out import folds
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from bert_tf.tasks import linear_model as ours

FOLDS = np.arange(600) % 5


@pytest.mark.parametrize("classes", [2, 3, 8])
def test_a_classifier_is_as_good_as_scikit_learns_and_calibrated(classes):
    x, y = datasets.make_classification(3000, 20, n_informative=8, n_classes=classes, random_state=0)
    fit = ours.fit(SINGLE_LABEL, x[:600], y[:600], classes, FOLDS)
    theirs = discriminant_analysis.LinearDiscriminantAnalysis().fit(x[:600], y[:600])
    probabilities = special.softmax(fit.model(x[600:]), axis=1)
    assert (
        metrics.log_loss(y[600:], probabilities)
        < metrics.log_loss(y[600:], theirs.predict_proba(x[600:])) + 0.03
    )
    assert probabilities.max(axis=1).mean() == pytest.approx(
        np.mean(probabilities.argmax(axis=1) == y[600:]), abs=0.05
    )


def test_a_regressor_gives_ridges_numbers():
    x, y = datasets.make_regression(600, 10, n_targets=2, noise=1, random_state=0)
    expected = linear_model.Ridge(alpha=0.003 * 600 * x.var(axis=0).mean()).fit(x, y).predict(x)
    np.testing.assert_allclose(ours.fit(REGRESSION, x, y, 2, FOLDS).model(x), expected, atol=0.01)


@pytest.mark.parametrize("problem_type", [SINGLE_LABEL, MULTI_LABEL])
def test_held_out_outputs_know_nothing_of_random_labels(problem_type):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 500)), rng.integers(2, size=600)
    labels = y if problem_type == SINGLE_LABEL else np.eye(2, dtype=bool)[y]
    fit = ours.fit(problem_type, x, labels, 2, FOLDS)
    assert np.mean(fit.held_out.argmax(axis=1) == y) < 0.56


def test_folds_keep_copies_together_and_share_each_class_out():
    texts = [f"text {n}" for n in range(100)] + ["TEXT  7"]
    fold = folds(texts, np.arange(101) % 2, seed=0)
    assert fold[7] == fold[100] and set(np.bincount(fold[:100:2])) == {10}
