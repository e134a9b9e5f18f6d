"""The settings that `--recipe=auto` chooses for a classifier, without any training."""

import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from bert_tf.modeling.config import BertConfig
from bert_tf.options.fields import checked, options_of
from bert_tf.options.files import ClassificationFiles
from bert_tf.options.fine_tuning import FineTuningHyperparameters, FineTuningOptions, FineTuningRun
from bert_tf.options.tasks import ClassifierOptions
from bert_tf.tasks.classification import recipe
from bert_tf.tasks.recipe import Facts, choose_length

GROUPS = (FineTuningRun, FineTuningHyperparameters, ClassifierOptions)


def options_with(flags):
    flags = {"do_train": True, "train_file": __file__, "output_dir": "out"} | flags
    return FineTuningOptions.parse(flags, ClassificationFiles, options_of(ClassifierOptions))


def chosen(flags, counts=(2000, 2000), tokens=40.0, problem_type=SINGLE_LABEL, pair=False, **facts):
    """The choices for BERT-Base, with so many examples of each of two labels."""
    task = types.SimpleNamespace(
        labels=("kept", "lost"), problem_type=problem_type, pair=pair, truncation="head", features=()
    )
    facts = Facts(
        **facts,
        config=BertConfig(),
        is_pretrained=True,
        keeps_head=False,
        num_examples=sum(counts),
        mean_tokens=tokens,
    )
    return dict(recipe.auto(task, options_with(flags), facts, np.array(counts)).chosen)


@given(
    st.sampled_from(
        [{}, {"train_batch_size": 1}, {"gradient_accumulation_steps": 32}, {"num_train_steps": 5}]
    ),
    st.tuples(st.integers(1, 10**7), st.integers(1, 10**7)),
    st.floats(3, 20_000),
    st.sampled_from([SINGLE_LABEL, MULTI_LABEL, REGRESSION]),
)
def test_every_choice_is_a_valid_flag_and_leaves_the_given_ones(flags, counts, tokens, problem_type):
    choices = chosen(flags, counts, tokens, problem_type)
    assert set(choices) <= set(options_of(*GROUPS)) - set(flags)
    values = checked(choices | flags, *GROUPS)
    assert values.get("gradient_accumulation_steps", 1) <= values["train_batch_size"]
    assert ("num_train_steps" in values) != ("num_train_epochs" in values)


def test_a_chosen_start_is_fine_tuned_only_if_that_fits_the_budget_and_can_be_validated():
    assert chosen({}, (500, 500), tokens=8, is_chosen=True)["fine_tune"] == "if_better"
    assert chosen({}, (500, 500), tokens=400, is_chosen=True)["fine_tune"] == "never"
    assert chosen({}, (20, 20), tokens=12, is_chosen=True)["fine_tune"] == "never"
    assert chosen({}, (500, 500), tokens=400)["fine_tune"] == "if_better"
    assert "fine_tune" not in chosen({"num_train_epochs": 3}, (500, 500), tokens=400, is_chosen=True)


def test_the_time_that_is_left_shortens_the_run():
    free, hurried = (
        chosen({}, pair=True, operations_left=left)["num_train_epochs"] for left in (np.inf, 4e13)
    )
    assert 0.4 < hurried < 0.6 < free


def test_base_gets_settings_in_the_papers_ranges():
    choices = chosen({}, pair=True)
    assert 2e-5 <= choices["learning_rate"] <= 5e-5 and 2 <= choices["num_train_epochs"] <= 4
    assert choices["train_batch_size"] in (16, 32)


@pytest.mark.parametrize(
    ("lengths", "flags", "expected"),
    [
        ([20] * 100, {}, {"max_seq_length": 128}),
        ([300] * 100, {}, {"max_seq_length": 320}),
        ([20] * 95 + [9000] * 5, {}, {"max_seq_length": 512}),
        ([2000] * 100, {"truncation": "windows"}, {"max_seq_length": 128}),
        ([2000] * 100, {"truncation": "tail"}, {"max_seq_length": 512}),
        ([2000] * 100, {"max_seq_length": 64}, {}),
    ],
)
def test_the_length_follows_the_texts(lengths, flags, expected):
    assert choose_length(options_with(flags), np.array(lengths), 128, 512, 512).chosen == expected
