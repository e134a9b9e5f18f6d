import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.modeling.config import BertConfig
from bert_tf.options.pretraining import PretrainingOptions
from bert_tf.options.training import Hyperparameters
from bert_tf.pretraining.recipe import PretrainingFacts, auto, original

FACTS = st.builds(
    PretrainingFacts,
    config=st.sampled_from([BertConfig(), BertConfig(8192, 128, 2, 2, 512), BertConfig(left_to_right=True)]),
    max_seq_length=st.sampled_from([8, 128, 512]),
    num_examples=st.integers(1, 10**9),
)


def options_with(settings):
    return PretrainingOptions.parse({"do_eval": True, "input_file": (), **settings})


def auto_pretraining(settings, facts):
    return auto(options_with(settings), facts).hyperparameters


@given(FACTS)
def test_a_run_with_no_length_reads_its_corpus_1_to_20_times(facts):
    recipe = auto_pretraining({}, facts)
    assert facts.num_examples - 32 <= recipe.num_train_steps * 32 <= 20 * facts.num_examples + 32
    assert recipe.num_warmup_steps <= recipe.num_train_steps / 4
    assert (recipe.initialization == "random") == facts.is_pretrained


@given(FACTS)
def test_any_given_setting_wins_and_the_chosen_ones_repeat_themselves(facts):
    settings = dataclasses.asdict(auto_pretraining({}, facts))
    assert dataclasses.asdict(auto_pretraining(settings, facts)) == settings
    for name, value in dataclasses.asdict(options_with({}).hyperparameters).items():
        assert getattr(auto_pretraining({name: value}, facts), name) == value


def test_epochs_become_steps_under_both_recipes():
    wanted, facts = (
        {"num_train_epochs": 2.5, "train_batch_size": 10},
        PretrainingFacts(BertConfig(), True, 128, 400, True),
    )
    assert (
        auto_pretraining(wanted, facts).num_train_steps
        == original(options_with(wanted), 400).hyperparameters.num_train_steps
        == 100
    )


def test_the_rate_is_flat_until_its_decay():
    recipe = Hyperparameters(100, 10, learning_rate=2, decay_proportion=0.4)
    assert list(map(recipe.rate_at, (0, 5, 10, 60, 80, 100))) == pytest.approx([0, 1, 2, 2, 1, 0])
