import json

import pytest

import bert_tf
from tests.samples import SQUAD_FILE
from tests.support import (
    SMALL_SQUAD,
    read_json,
    refusal,
    run,
)

WINDOWS = {"doc_stride": 24, "max_query_length": 16, "version_2_with_negative": True}

pytestmark = pytest.mark.slow


def test_squad_learns_and_stores_its_threshold(quick, tmp_path):
    run(
        "run_squad",
        **quick,
        do_eval=True,
        **WINDOWS,
        train_file=SQUAD_FILE,
        predict_file=SQUAD_FILE,
        num_train_epochs=40,
        distribution_strategy="mirrored",
        output_dir=tmp_path,
    )
    assert read_json(tmp_path / "metrics.json")["f1"] > 60
    run(
        "run_squad",
        predict_file=SQUAD_FILE,
        do_predict=True,
        null_score_diff_threshold=-99,
        store_best_threshold=True,
        output_dir=tmp_path,
    )
    silent = read_json(tmp_path / "metrics.json")
    assert (silent["has_answer_f1"], silent["no_answer_f1"]) == (0, 100)
    run("run_squad", predict_file=SQUAD_FILE, do_predict=True, output_dir=tmp_path)
    assert read_json(tmp_path / "metrics.json")["f1"] == pytest.approx(silent["f1_at_best_threshold"])


def test_squad_reports_answers_that_do_not_match(quick, tmp_path, capsys):
    data = read_json(SQUAD_FILE)
    first, second = (question["answers"][0] for question in data["data"][0]["paragraphs"][0]["qas"][:2])
    first["answer_start"] += 1
    second["text"] = "not in the context"
    (tmp_path / "train.json").write_text(json.dumps(data))
    flags = quick | {
        "train_file": tmp_path / "train.json",
        "num_train_epochs": 0.1,
        "output_dir": tmp_path,
    }
    assert "--version_2_with_negative" in refusal(capsys, "run_squad", **flags, recipe="original")
    run("run_squad", **flags, **WINDOWS)
    log = capsys.readouterr().err
    assert log.count("1 of 14 training answers") == 2
    assert "found elsewhere" in log
    assert "left out" in log


def test_answers_are_cut_from_the_context():
    paragraphs = read_json(SQUAD_FILE)["data"][0]["paragraphs"]
    inputs = [(question["question"], p["context"]) for p in paragraphs for question in p["qas"]]
    answers = bert_tf.Predictor(SMALL_SQUAD, **WINDOWS).predict([*inputs, ("Who?", "")])
    assert [answer["answer"] for answer in answers] == [
        *read_json(SMALL_SQUAD / "predictions.json").values(),
        "",
    ]
    for (_, context), answer in zip(inputs, answers, strict=False):
        assert context[answer["start"] : answer["end"]] == answer["answer"]
