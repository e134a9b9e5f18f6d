"""What a release wrote must open for ever. The files in tests/stored are never regenerated."""

import shutil

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file

import bert_tf
from bert_tf.binaries import cli
from tests.support import ROOT, read_json, read_json_lines, run
from tools.star_rating_task import StarRating

STORED = ROOT / "tests" / "stored" / "version_1"
ADDED = STORED.parent / "auto_and_custom"  # Also version 1, with what --recipe=auto and a Task add.
EXPORTS = STORED.parent / "exports"  # Of the classifier in STORED. The first release wrote `bare`.
SECOND = STORED.parent / "db3792a"  # Written by the second release, from made-up texts.


def assert_same_weights(path, expected_path, tolerance=1e-3, but=()):
    weights, expected = load_file(path), load_file(expected_path)
    assert weights.keys() == expected.keys()
    for name in expected.keys() - set(but):
        np.testing.assert_allclose(weights[name], expected[name], atol=tolerance, err_msg=name)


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


@pytest.mark.slow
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
    assert_same_weights(tmp_path / "model.safetensors", STORED / "end/model.safetensors", tolerance=1e-4)


@pytest.mark.slow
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
    assert_same_weights(tmp_path / "model.safetensors", ADDED / "end/model.safetensors")


def test_a_custom_tasks_folder_gives_the_answers_it_gave():
    answers = bert_tf.Predictor(ADDED / "star_rating", task=StarRating).predict(list("abcdef"))
    assert [answer["stars"] for answer in answers] == [1, 2, 3, 1, 2, 3]


@pytest.mark.parametrize("name", ["weighted_classifier", "multi_label_classifier"])
def test_a_calibrated_classifier_with_class_weights_gives_the_answers_it_gave(name):
    stored = read_json_lines(SECOND / name / "answers.jsonl")
    answers = bert_tf.Predictor(SECOND / name).predict([each["text"] for each in stored])
    for answer, expected in zip(answers, stored, strict=True):
        assert answer["label"] == expected["label"]
        assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


def test_a_keras_file_of_version_2_gives_the_outputs_it_gave():
    stored = read_json(SECOND / "roberta_encoder_outputs.json")
    assert bert_tf.BertEncoder  # Importing the class registers it with Keras.
    encoder = keras.saving.load_model(SECOND / "roberta_encoder.keras")
    outputs = encoder(np.array(stored["input_ids"]))
    np.testing.assert_allclose(outputs["pooled_output"], stored["pooled_output"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("folder", sorted((SECOND / "runs").iterdir()), ids=lambda folder: folder.name)
def test_a_stopped_fine_tuning_run_resumes_to_the_same_end(folder, tmp_path, monkeypatch, capsys):
    """Each folder has a command, what it had written after 3 of its 6 steps, and the weights that it ended with."""
    shutil.copytree(folder / "stopped", tmp_path, dirs_exist_ok=True)
    teacher_outputs = set(tmp_path.glob("teacher_outputs/*"))
    monkeypatch.chdir(STORED.parent)  # The commands' paths start here.
    assert cli.run([*(folder / "command.txt").read_text().split(), f"--output_dir={tmp_path}"]) == 0
    assert "Resuming from step 3 of 6" in capsys.readouterr().err
    if folder.name == "auto_classifier_in_trial":  # The run after its trial now starts from a better head.
        notes = read_json(tmp_path / "config.json")["bert_tf"]
        assert notes["global_step"] == 6 and "fine_tune" not in notes["recipe"]["chosen"]
        return
    # This run had yet to calibrate its rare label, which is now done in another way.
    head = ("classifier.weight", "classifier.bias") if folder.name == "distillation" else ()
    assert_same_weights(tmp_path / "model.safetensors", folder / "final.safetensors", but=head)
    assert set(tmp_path.glob("teacher_outputs/*")) == teacher_outputs, "The teacher was asked again."
