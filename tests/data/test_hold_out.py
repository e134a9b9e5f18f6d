"""Which rows are held out, to score on and to validate on."""

import collections

import numpy as np
import pytest

from bert_tf.data.hold_out import scoring_split, validation_split
from bert_tf.errors import UserError

TEXTS = [f"text number {number}" for number in range(200)]
CLASSES = np.array([number % 10 == 0 for number in range(200)], int)


def all_splits(texts, classes, seed):
    return [
        scoring_split(texts, None, seed),
        scoring_split(texts, [str(each) for each in classes], seed),
        validation_split(texts, None, 0.1, seed),
        validation_split(texts, classes, 0.1, seed),
    ]


@pytest.mark.parametrize("as_pairs", [False, True])
def test_copies_of_a_text_stay_on_one_side_whatever_their_case_and_spacing(as_pairs):
    texts = [*TEXTS, *map(str.upper, TEXTS), *(f" {text}\n".replace(" ", "\u00a0 ") for text in TEXTS)]
    if as_pairs:
        texts = [("the same question", text) for text in texts]
    for kept, held in all_splits(texts, np.tile(CLASSES, 3), seed=0):
        assert sorted(kept + held) == list(range(600)) and len(held) == 60
        assert not {index % 200 for index in kept} & {index % 200 for index in held}


@pytest.mark.parametrize("seed", range(5))
def test_each_class_has_its_share_of_the_held_rows(seed):
    for split in all_splits(TEXTS, CLASSES, seed)[1::2]:
        assert collections.Counter(split.of(CLASSES)[1]) == {0: 18, 1: 2}


def test_a_text_that_fills_much_of_the_file_is_never_held():
    texts, classes = TEXTS + ["no comment"] * 100, np.pad(CLASSES, (0, 100))
    assert {len(split.held) for seed in range(30) for split in all_splits(texts, classes, seed)} == {20}


def test_a_class_keeps_its_only_text():
    for seed in range(20):
        assert scoring_split(["a", "A", "b", "c"], ["rare", "rare", "x", "x"], seed).held in ([2], [3])


def test_too_few_texts_give_no_validation_rows_and_no_score():
    assert validation_split(TEXTS[:100] * 5, None, 0.1, seed=0) == (list(range(500)), [])
    assert len(validation_split(TEXTS[:100], None, 0.1, seed=0, fewest=1).held) == 10
    assert validation_split(TEXTS, CLASSES, 0.0, seed=0).held == []
    with pytest.raises(UserError, match="too few training rows"):
        scoring_split(["Hello", "hello "], None, seed=0)
