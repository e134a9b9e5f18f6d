"""What version 1 wrote must open for ever. The files in tests/stored are never regenerated."""

import shutil

import keras
import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints.loading import load_checkpoint
from tests.support import ROOT, read_json, read_json_lines, run
from tools.star_rating_task import StarRating

STORED = ROOT / "tests" / "stored" / "version_1"
ADDED = STORED.parent / "auto_and_custom"  # Also version 1, with what --recipe=auto and a Task add.
SEARCH = STORED.parent / "search"
EXPORTS = STORED.parent / "exports"  # Of the classifier in STORED. The first release wrote `bare`.


def test_a_model_folder_gives_the_answers_it_gave():
    (expected,) = read_json_lines(STORED / "classifier_answer.jsonl")
    (answer,) = bert_tf.Predictor(STORED / "classifier").predict([("a b c d e f g h", "c a")])
    assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


@pytest.mark.parametrize("name", ["bare", "saved_model", "litert", "onnx"])
def test_an_export_gives_its_sources_answers(name):
    (expected,) = read_json_lines(STORED / "classifier_answer.jsonl")
    (answer,) = bert_tf.Predictor(EXPORTS / name).predict([("a b c d e f g h", "c a")])
    assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


def test_a_keras_file_holds_the_encoder_it_was_saved_from():
    ids = np.array([[2, 5, 6, 7, 3]])
    expected = bert_tf.BertEncoder.from_pretrained(STORED / "classifier")(ids)
    for name, values in keras.saving.load_model(STORED / "encoder.keras")(ids).items():
        np.testing.assert_array_equal(values, expected[name])


def test_a_checkpoint_resumes_on_its_records_to_the_same_end(tmp_path, capsys):
    shutil.copytree(STORED / "checkpoints", tmp_path / "checkpoints")
    run(
        "run_pretraining",
        flagfile=STORED / "pretraining.flags",
        init_checkpoint=STORED / "start",
        input_file=STORED / "records",
        output_dir=tmp_path,
    )
    assert "Resuming from step 3 of 6" in capsys.readouterr().err
    assert read_json(tmp_path / "config.json")["bert_tf"]["global_step"] == 6
    ours, stored = (load_checkpoint(str(folder)).weights for folder in (tmp_path, STORED / "end"))
    for name, expected in stored.items():
        np.testing.assert_allclose(ours[name], expected, atol=1e-4)


def test_an_auto_run_resumes_with_the_settings_that_it_chose(tmp_path, capsys):
    shutil.copytree(ADDED / "checkpoints", tmp_path / "checkpoints")
    run(
        "run_pretraining",
        flagfile=ADDED / "pretraining.flags",
        bert_config_file=STORED / "start/config.json",
        vocab_file=STORED / "start/vocab.txt",
        input_file=ADDED / "corpus.txt",
        output_dir=tmp_path,
    )
    assert "Resuming from step 3 of 6" in capsys.readouterr().err
    ours, stored = (load_checkpoint(str(folder)).weights for folder in (tmp_path, ADDED / "end"))
    for name, expected in stored.items():
        np.testing.assert_allclose(ours[name], expected, atol=1e-3)


def test_a_custom_tasks_folder_gives_the_answers_it_gave():
    answers = bert_tf.Predictor(ADDED / "star_rating", task=StarRating).predict(list("abcdef"))
    assert [answer["stars"] for answer in answers] == [1, 2, 3, 1, 2, 3]


def test_an_index_and_its_trained_encoder_give_the_results_they_gave():
    (expected,) = read_json_lines(SEARCH / "results.jsonl")
    (found,) = bert_tf.Index(SEARCH / "index", SEARCH / "encoder").search([expected["query"]], hybrid=True)
    assert found == [each | {"score": pytest.approx(each["score"], abs=1e-3)} for each in expected["results"]]
