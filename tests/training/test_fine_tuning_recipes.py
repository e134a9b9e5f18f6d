"""The rules of fine-tuning's `auto`, the validation rows, and calibration."""

import dataclasses

import numpy as np
import pytest
import scipy.special
from bert_tf.training.fine_tuning_recipes import Facts, auto, reading
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.data.hold_out import validation_rows
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from bert_tf.modeling.config import BertConfig
from bert_tf.options.fields import checked, options_of
from bert_tf.options.tasks import ClassifierOptions
from bert_tf.options.training import FINE_TUNING
from bert_tf.tasks import calibration
from bert_tf.tasks.classification import windows

BASE = Facts(
    BertConfig(),
    "classification",
    True,
    False,
    4000,
    40.0,
    calibrates=True,
    problem_type=SINGLE_LABEL,
    num_labels=2,
)


@given(
    st.integers(2, 10**7),
    st.floats(3, 20_000),
    st.sampled_from([SINGLE_LABEL, MULTI_LABEL, REGRESSION, None]),
    st.sampled_from(
        [{}, {"train_batch_size": 1}, {"gradient_accumulation_steps": 64}, {"num_train_steps": 5}]
    ),
)
def test_every_choice_is_a_valid_flag_and_leaves_the_given_ones(count, tokens, problem_type, flags):
    chosen = auto(
        flags, dataclasses.replace(BASE, num_examples=count, mean_tokens=tokens, problem_type=problem_type)
    )
    assert set(chosen) <= set(options_of(*FINE_TUNING, ClassifierOptions)) - set(flags)
    values = checked(chosen | flags, *FINE_TUNING, ClassifierOptions)
    assert values.get("gradient_accumulation_steps", 1) <= values["train_batch_size"]
    assert ("num_train_steps" in values) != ("num_train_epochs" in values)


def test_base_gets_settings_in_the_papers_ranges():
    chosen = auto({}, dataclasses.replace(BASE, pair=True))
    assert 2e-5 <= chosen["learning_rate"] <= 5e-5 and 2 <= chosen["num_train_epochs"] <= 4
    assert chosen["train_batch_size"] in (16, 32)


@pytest.mark.parametrize(
    ("lengths", "flags", "expected"),
    [
        ([20] * 100, {}, {"max_seq_length": 128}),
        ([300] * 100, {}, {"max_seq_length": 320}),
        ([20] * 95 + [9000] * 5, {}, {"max_seq_length": 512}),
        ([2000] * 100, {}, {"max_seq_length": 128, "truncation": "windows"}),
        ([2000] * 100, {"truncation": "tail"}, {"max_seq_length": 512}),
        ([2000] * 100, {"max_seq_length": 64}, {}),
    ],
)
def test_the_length_follows_the_texts(lengths, flags, expected):
    assert reading(flags, np.array(lengths), 128, 512, may_slide=True) == expected


def test_validation_takes_its_share_of_each_class_but_no_copy_and_no_rarity():
    labels = np.repeat([0, 1, 2], [800, 197, 3])
    ids = np.arange(1, 1001)[:, None]
    ids[:100] = 1
    held = validation_rows({"input_ids": ids}, labels, 0.1, seed=0)
    assert held.sum() == 100 and not held[:100].any()
    assert np.bincount(labels[held], minlength=3).tolist() == [78, 22, 0]


def test_calibration_finds_a_known_temperature_and_known_thresholds():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 5)).astype(np.float32)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert calibration.softmax_scale(3 * logits, labels) == pytest.approx(1 / 3, rel=0.03)
    truth = rng.random(logits.shape) < scipy.special.expit(logits)
    assert calibration.sigmoid_scale(2 * logits + 1, truth) == pytest.approx((0.5, -0.5), abs=0.03)
    probabilities = rng.random((2000, 2))
    assert calibration.best_thresholds(probabilities, probabilities > [0.2, 0.8]) == [0.2, 0.8]


def test_evidence_points_at_the_window_with_the_deciding_token():
    rng = np.random.default_rng(0)
    ids, labels, where = rng.integers(10, 5000, (100, 8, 16)), np.arange(100) % 2, rng.integers(8, size=100)
    ids[np.arange(100), where, 3] = 5 + labels
    assert (windows.evidence(ids, labels, np.ones((100, 8), bool)).argmax(axis=1) == where).all()
