"""Classifying long texts by their windows."""

import numpy as np
import pytest

from bert_tf.data.rows import Row
from bert_tf.tasks.classification import windows
from bert_tf.tasks.classification.classifier_files import ClassifierData
from bert_tf.tasks.classification.task import Classification
from tests.samples import CUES, FILLER, small_model


def test_evidence_points_at_the_window_with_the_deciding_token():
    rng = np.random.default_rng(0)
    ids, labels, where = rng.integers(10, 5000, (100, 8, 16)), np.arange(100) % 2, rng.integers(8, size=100)
    ids[np.arange(100), where, 3] = 5 + labels
    assert (windows.evidence(ids, labels, np.ones((100, 8), bool)).argmax(axis=1) == where).all()


def test_one_huge_text_does_not_widen_all_examples_but_is_scored_whole():
    task = Classification.for_checkpoint(small_model(), labels=("no", "yes"), truncation="windows")
    huge = Row(" ".join(FILLER * 1900 + CUES[:1]), None, "yes", "")
    rows = [Row(word, None, "no", "") for word in FILLER] + [huge]
    assert task.examples(rows)["input_ids"].shape == (len(rows), 16, task.max_seq_length)

    def find_cue(features):
        has_cue = (features["input_ids"] == task.tokenizer.id_of(CUES[0])).any(axis=1)
        return {"logits": np.where(has_cue[:, None], [0, 9], [1, 0]).astype(np.float32)}

    assert task.evaluate(ClassifierData(eval=rows), find_cue).metrics["accuracy"] == pytest.approx(1)
