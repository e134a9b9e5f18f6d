import csv

import filelock
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

import bert_tf
from bert_tf.options.files import GLUE_NAMES
from bert_tf.tasks.classification.glue import GLUE_TASKS
from bert_tf.training.step import TrainStep
from tests import samples
from tests.support import (
    HUB_TINY,
    SHARED,
    SMALL_CLASSIFIER,
    SMALL_SQUAD,
    SMALL_VOCAB,
    needs_shared,
    read_json,
    read_json_lines,
    refusal,
    run,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviews")
    return {
        "train_file": samples.write_reviews(folder / "train.csv", 200),
        "eval_file": samples.write_reviews(folder / "dev.csv", 30, seed=1),
    }


@pytest.fixture(scope="module")
def trained(quick, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    run(
        "run_classifier",
        **quick,
        **data,
        predict_file=data["eval_file"],
        do_eval=True,
        do_predict=True,
        num_train_epochs=6,
        output_dir=out,
    )
    return out


def test_own_labels_are_learnt_and_kept(trained):
    texts, labels = zip(*samples.reviews(30, seed=1), strict=True)
    answers, scores = read_json_lines(trained / "predictions.jsonl"), read_json(trained / "metrics.json")
    assert scores["accuracy"] == metrics.accuracy_score(labels, [answer["label"] for answer in answers]) > 0.9
    true_odds = [answer["probabilities"][label] for answer, label in zip(answers, labels, strict=True)]
    assert scores["loss"] == pytest.approx(-np.log(true_odds).mean(), abs=1e-5)
    assert sorted(read_json(trained / "config.json")["label2id"]) == ["=good", "坏"]
    again = bert_tf.Predictor(trained).predict(texts)
    assert [answer["label"] for answer in again] == [answer["label"] for answer in answers]


def test_reports(trained):
    for name in ("predictions.csv", "confusion_matrix.csv"):
        with open(trained / name, encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert "'=good" in cells
        assert not any(cell.startswith("=") for cell in cells)
    for name in ("curves.png", "confusion_matrix.png"):
        assert (trained / name).read_bytes().startswith(b"\x89PNG")
    (log,) = (trained / "logs").iterdir()
    tags = {
        value.tag for event in tf.compat.v1.train.summary_iterator(str(log)) for value in event.summary.value
    }
    assert tags >= {"loss", "learning_rate", "gradient_norm"}


def test_a_later_run_scores_the_model_in_the_output_folder(quick, trained, data):
    before = read_json(trained / "metrics.json")
    run(
        "run_classifier",
        init_checkpoint=quick["init_checkpoint"],
        eval_file=data["eval_file"],
        do_eval=True,
        eval_batch_size=7,
        distribution_strategy="mirrored",
        output_dir=trained,
    )
    assert read_json(trained / "metrics.json") == pytest.approx(before, abs=1e-6)


def test_a_later_run_does_not_score_another_model_than_the_named_one(trained, data, capsys):
    flags = {"init_checkpoint": SMALL_SQUAD, "eval_file": data["eval_file"], "do_eval": True}
    assert "was not trained from" in refusal(capsys, "run_classifier", **flags, output_dir=trained)


def test_training_on_with_fewer_labels_names_those_that_go(quick, tmp_path, capsys):
    rows = [
        (text, ("red", "green", "blue")[number % 3]) for number, (text, _) in enumerate(samples.reviews(12))
    ]
    flags = quick | {"num_train_steps": 1, "recipe": "original"}
    for name, kept in (("three", rows), ("two", [row for row in rows if row[1] != "blue"])):
        train_file = samples.write_csv(tmp_path / f"{name}.csv", ["text", "label"], kept)
        run("run_classifier", **flags, train_file=train_file, output_dir=tmp_path / name)
        flags["init_checkpoint"] = tmp_path / name
    assert capsys.readouterr().err.count("The starting model also gives 'blue'.") == 1


def test_a_run_whose_choices_do_not_suit_the_new_file_can_be_replaced(quick, tmp_path):
    for rare in ("seldom", "scarce"):  # The recipe chooses the rare label as --positive_label.
        rows = [(text, "often" if number else rare) for number, (text, _) in enumerate(samples.reviews(12))]
        train_file = samples.write_csv(tmp_path / "train.csv", ["text", "label"], rows)
        flags = quick | {"num_train_steps": 1, "overwrite_output_dir": True}
        run("run_classifier", **flags, train_file=train_file, output_dir=tmp_path / "out")
        assert read_json(tmp_path / "out/config.json")["bert_tf"]["positive_label"] == rare


def test_a_seed_repeats_a_run_and_rows_are_held_out(quick, data, tmp_path, capsys):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(
            "run_classifier",
            **quick,
            train_file=data["train_file"],
            do_eval=True,
            num_train_epochs=0.2,
            random_seed=seed,
            output_dir=tmp_path / name,
        )
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c
    assert "Training examples: 180." in capsys.readouterr().err


def test_regression_on_pairs_and_several_labels(quick, tmp_path, capsys):
    rows = [(text, label == "坏") for text, label in samples.reviews(200)]
    scores = samples.write_csv(
        tmp_path / "scores.csv", ["text", "text_b", "score"], [(t, "so", 0.25 + 1.5 * bad) for t, bad in rows]
    )
    topics = samples.write_csv(
        tmp_path / "topics.csv", ["text", "labels"], [(t, "a|b" if bad else "b|c") for t, bad in rows]
    )
    for path, options in (
        (scores, {"problem_type": "regression"}),
        (topics, {"problem_type": "multi_label_classification"}),
    ):
        run(
            "run_classifier",
            **quick,
            **options,
            train_file=path,
            predict_file=path,
            do_eval=True,
            do_predict=True,
            num_train_epochs=6,
            output_dir=tmp_path / path.stem,
        )
    assert read_json(tmp_path / "scores" / "metrics.json")["pearson"] > 0.8
    assert read_json(tmp_path / "topics" / "metrics.json")["f1"] > 0.9
    assert read_json_lines(tmp_path / "topics" / "predictions.jsonl")[0]["label"] == ["a", "b"]


def test_a_bilstm_is_stored_with_the_model(quick, data, tmp_path, capsys):
    run(
        "run_classifier",
        **quick,
        train_file=data["train_file"],
        predict_file=data["eval_file"],
        do_predict=True,
        bilstm=True,
        num_train_epochs=0.2,
        output_dir=tmp_path,
    )
    answers = bert_tf.Predictor(tmp_path).predict([text for text, _ in samples.reviews(30, seed=1)])
    np.testing.assert_allclose(
        [list(answer["probabilities"].values()) for answer in answers],
        np.loadtxt(tmp_path / "test_results.tsv"),
        atol=1e-5,
    )
    flags = {"eval_file": data["eval_file"], "do_eval": True, "bilstm": False, "output_dir": tmp_path}
    assert "trained with a BiLSTM" in refusal(capsys, "run_classifier", **flags)


def test_truncation_is_reported_and_remembered(quick, tmp_path, capsys):
    filler = " ".join(samples.FILLER[:12])
    path = samples.write_csv(
        tmp_path / "long.csv",
        ["text", "label"],
        [(f"{filler} {samples.CUES[n % 2]}", n % 2) for n in range(40)],
    )
    run(
        "run_classifier",
        **quick,
        train_file=path,
        max_seq_length=6,
        truncation="tail",
        num_train_epochs=10,
        output_dir=tmp_path,
    )
    assert "40 of 40 inputs were truncated" in capsys.readouterr().err
    answers = bert_tf.Predictor(tmp_path).predict([f"{filler} {cue}" for cue in samples.CUES[:2]])
    assert [answer["label"] for answer in answers] == ["0", "1"]


@needs_shared
@pytest.mark.parametrize("name", GLUE_NAMES[:9])
def test_each_glue_task(quick, name, tmp_path):
    for path in (SHARED / "data" / "glue" / name).glob("*.tsv"):
        (tmp_path / path.name).write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:25]))
    run(
        "run_classifier",
        **quick,
        task_name=name.lower(),
        data_dir=tmp_path,
        do_eval=True,
        do_predict=True,
        num_train_epochs=1,
        output_dir=tmp_path / "out",
    )
    task = GLUE_TASKS[name.lower()]
    assert tuple(read_json(tmp_path / "out" / "metrics.json"))[: len(task.metrics)] == task.metrics
    for submission in task.submission_files.values():
        assert len((tmp_path / "out" / submission).read_text().splitlines()) == 25


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"do_train": False}, "nothing to do"),
        ({"do_train": False, "do_eval": True}, "no trained classifier"),
        ({"do_train": False, "do_eval": True, "init_checkpoint": SMALL_CLASSIFIER}, "line 2"),
        ({"max_seq_length": 65}, "only 64 positions"),
        ({"train_file": "nowhere.csv"}, "nowhere.csv does not exist"),
        ({"init_checkpoint": HUB_TINY, "vocab_file": SMALL_VOCAB}, "vocab"),
        ({"output_dir": SMALL_VOCAB / "out"}, "Cannot write"),
        ({"task_name": "mrpc"}, "--train_file has no effect"),
        ({"lerning_rate": 1}, "learning_rate"),
        ({"learning_rate": "nan"}, "finite"),
        ({"keep_best_model": True, "validation_fraction": 0.1, "best_metric": "bleu"}, "accuracy"),
    ],
)
def test_mistakes(quick, data, tmp_path, capsys, change, cause):
    assert cause in refusal(capsys, "run_classifier", **quick | data | {"output_dir": tmp_path} | change)
    assert not (tmp_path / "checkpoints").exists()


def test_no_run_replaces_or_shares_the_folder_of_another(quick, trained, data, capsys):
    assert "--overwrite_output_dir" in refusal(capsys, "run_classifier", **quick, **data, output_dir=trained)
    with filelock.FileLock(trained / ".lock"):
        assert "Another run" in refusal(capsys, "run_classifier", **quick, **data, output_dir=trained)


def test_running_out_of_memory_names_the_remedy(quick, data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(TrainStep, "__call__", lambda *_: tf.raw_ops.Fill(dims=[2**23, 2**23], value=0.0))
    assert "--gradient_accumulation_steps" in refusal(
        capsys, "run_classifier", **quick, **data, output_dir=tmp_path
    )


def test_glues_numbers_score_a_model_that_has_their_names(quick, tmp_path):
    rows = [(text, int(label == "坏")) for text, label in samples.reviews(64)]
    named = [(text, ("negative", "POSITIVE")[number]) for text, number in rows]
    data = samples.write_csv(tmp_path / "named.csv", ["text", "label"], named)
    run("run_classifier", **quick, train_file=data, num_train_steps=60, output_dir=tmp_path / "out")
    (tmp_path / "dev.tsv").write_text("sentence\tlabel\n" + "".join(f"{text}\t{n}\n" for text, n in rows))
    run("run_classifier", task_name="SST-2", data_dir=tmp_path, do_eval=True, output_dir=tmp_path / "out")
    assert read_json(tmp_path / "out/metrics.json")["accuracy"] > 0.9
