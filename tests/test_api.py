"""`bert_tf.train`, and the `Predictor` that it returns, beside the binaries."""

import json
import random
import types

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bert_tf
from bert_tf import Predictor, UserError
from bert_tf.export import saved_model
from bert_tf.tasks.question_answering.data import read_squad
from bert_tf.tasks.tagging.data import read_tagged
from tests import samples
from tests.export.models import Served
from tests.support import SMALL_CLASSIFIER, SMALL_SQUAD, read_json, run

pytestmark = pytest.mark.slow
QUICK = {"num_train_epochs": 1, "train_batch_size": 16, "learning_rate": 1e-3}


class Dataset:
    """What `train` uses of a Hugging Face dataset, whose classes are numbers with their names apart."""

    def __init__(self, columns, **features):
        self._table, self.features = pa.table(columns), features

    def to_pandas(self):
        return self._table.to_pandas()


def assert_same_model(first, second):
    for name in ("model.safetensors", "config.json", "metrics.json"):
        assert (first / name).read_bytes() == (second / name).read_bytes(), name


def test_a_dataframe_gives_the_binarys_model_and_changes_nothing_else(tmp_path, monkeypatch):
    file = samples.write_reviews(tmp_path / "reviews.csv")
    flags = {"init_checkpoint": SMALL_CLASSIFIER, "train_file": file, "eval_file": file, **QUICK}
    run("run_classifier", **flags, do_train=True, do_eval=True, output_dir=tmp_path / "binary")

    frame = pd.read_csv(file)
    before = frame.copy(), random.getstate(), np.random.get_state()[1].tolist()
    model = bert_tf.train(
        "classification", SMALL_CLASSIFIER, frame, eval_data=frame, output_dir=tmp_path / "python", **QUICK
    )
    assert frame.equals(before[0]) and (random.getstate(), np.random.get_state()[1].tolist()) == before[1:]
    assert_same_model(tmp_path / "binary", tmp_path / "python")
    assert model.evaluate(frame) == pytest.approx(read_json(tmp_path / "python/metrics.json"), abs=1e-5)

    (tmp_path / "python/model.safetensors").unlink()  # What is exported is what answers, not what is on disk.
    monkeypatch.setattr(saved_model, "check_in_fresh_process", lambda folder: None)
    served = Served(tmp_path / model.export(tmp_path / "export"))(text=frame["text"].tolist())
    expected = [list(answer["probabilities"].values()) for answer in model.predict(frame)]
    np.testing.assert_allclose(served["probabilities"], expected, atol=1e-5)


def test_a_model_remembers_the_columns_that_were_named(tmp_path, capsys):
    frame = pd.DataFrame(samples.reviews(16), columns=["cleaned", "verdict"]).assign(
        text="raw", label="other"
    )
    options = {"text_column": "cleaned", "label_column": "verdict", **QUICK}
    bert_tf.train("classification", SMALL_CLASSIFIER, frame, output_dir=tmp_path, **options)
    model = Predictor(tmp_path)
    expected = model.predict(frame["cleaned"])
    assert model.predict(frame) == expected != model.predict(frame, text_column="text")
    assert model.evaluate(frame) == model.evaluate(frame, text_column="cleaned", label_column="verdict")
    assert model.predict(frame[["text", "label"]]) == model.predict(frame["text"])
    frame.to_csv(tmp_path / "rows.csv")
    run("predict", init_checkpoint=tmp_path, input_file=tmp_path / "rows.csv")
    printed = map(json.loads, capsys.readouterr().out.splitlines())
    assert [{name: answer[name] for name in expected[0]} for answer in printed] == expected
    with pytest.raises(UserError, match="Did you mean label_column"):
        model.evaluate(frame, label_col="verdict")


def tagged(path):
    sentences = [sentence for document in read_tagged(str(path)) for sentence in document]
    names = sorted({tag for sentence in sentences for tag in sentence.tags})
    columns = {
        "tokens": [sentence.words for sentence in sentences],
        "ner_tags": [list(map(names.index, sentence.tags)) for sentence in sentences],
    }
    return Dataset(columns, ner_tags=types.SimpleNamespace(feature=types.SimpleNamespace(names=names)))


def questions(path):
    return [
        {
            "id": question.id,
            "question": question.question,
            "context": question.context,
            "answers": {
                "text": [answer.text for answer in question.answers],
                "answer_start": [answer.start for answer in question.answers],
            },
        }
        for question in read_squad(str(path))
    ]


def choices(path):
    return pa.Table.from_pylist([json.loads(line) for line in path.read_text().splitlines()])


@pytest.mark.parametrize(
    ("task", "binary", "write", "load", "options"),
    [
        ("tagging", "run_ner", samples.write_conll, tagged, {}),
        ("multiple_choice", "run_swag", samples.write_choices, choices, {}),
        (
            "question_answering",
            "run_squad",
            lambda _: samples.SQUAD_FILE,
            questions,
            {"version_2_with_negative": True},
        ),
    ],
)
def test_each_task_trains_on_objects_as_on_its_files(tmp_path, task, binary, write, load, options):
    file, options = write(tmp_path / "data.jsonl"), options | QUICK
    files = {"train_file": file, "predict_file" if binary == "run_squad" else "eval_file": file}
    run(
        binary,
        init_checkpoint=SMALL_SQUAD,
        **files,
        do_train=True,
        do_eval=True,
        output_dir=tmp_path / "a",
        **options,
    )
    model = bert_tf.train(
        task, SMALL_SQUAD, load(file), eval_data=load(file), output_dir=tmp_path / "b", **options
    )
    assert_same_model(tmp_path / "a", tmp_path / "b")
    assert model.evaluate(file) == pytest.approx(read_json(tmp_path / "a/metrics.json"), abs=1e-4)


def test_pretraining_takes_texts(tmp_path):
    texts = [
        text.replace("\n", " ") for text in samples.write_corpus(tmp_path / "c.txt").read_text().split("\n\n")
    ]
    file = samples.write_csv(tmp_path / "c.csv", ["id", "notes"], enumerate(texts))
    options = {"num_train_steps": 3, "max_seq_length": 32, "train_batch_size": 8}
    files = {"input_file": file, "eval_file": file, "text_column": "notes"}
    run(
        "run_pretraining",
        init_checkpoint=SMALL_CLASSIFIER,
        **files,
        do_train=True,
        output_dir=tmp_path / "a",
        **options,
    )
    data = pd.read_csv(file)
    model = bert_tf.train(
        "pretraining", SMALL_CLASSIFIER, texts, eval_data=data["notes"], output_dir=tmp_path / "b", **options
    )
    assert_same_model(tmp_path / "a", tmp_path / "b")
    loss = read_json(tmp_path / "a/metrics.json")["loss"]
    assert model.evaluate(data, text_column="notes")["loss"] == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": "ner"}, "one of classification, tagging, .*pretraining"),
        ({"learning_rat": 1}, "Did you mean learning_rate"),
        ({"doc_stride": 64}, "no option doc_stride"),
        ({"output_dir": None}, "needs --output_dir"),
        ({"learning_rate": "high"}, "must be a number"),
        ({"train_batch_size": 0}, "whole number of 1 or more"),
        ({"optimizer": "sgd"}, "one of adamw"),
        ({"train_file": "a.csv"}, "is given as train_data"),
        ({"train_data": "absent.csv"}, "absent.csv does not exist"),
        ({"train_data": ["a text"]}, "train_data is a list"),
        ({"train_data": pd.DataFrame({"text": []})}, "no rows"),
        (
            {"train_data": pd.DataFrame({"text": ["a", "b"], "label": [1, np.nan]}, [9, 4])},
            "row 4 has no 'label'",
        ),
    ],
)
def test_mistakes_are_explained(tmp_path, change, message):
    arguments = {"task": "classification", "train_data": [{"text": "a", "label": 1}], "output_dir": tmp_path}
    with pytest.raises(UserError, match=message):
        bert_tf.train(init_checkpoint=SMALL_CLASSIFIER, **arguments | change)


def test_tables_series_and_arrays_give_one_answer_a_row():
    model, texts = Predictor(SMALL_CLASSIFIER), ["A boat is at sea.", "A woman plays.", "Nobody came."]
    expected = model.predict(texts)
    frame = pd.DataFrame({"id": [7, 8, 9], "Review": texts, "label": [0, 1, None]}, index=[2, 1, 0])
    for data in (
        frame,
        frame["Review"],
        frame[["Review"]],
        np.array(texts),
        np.array(texts)[:, None],
        pa.table(frame),
    ):
        assert model.predict(data) == expected
    assert model.predict(pd.DataFrame({"a": texts, "b": texts[::-1]}), text_column="a") == expected
    with pytest.raises(UserError, match="row 1 has no 'Text'"):
        model.predict(pd.DataFrame({"id": [1, 2], "Text": ["a", None]}))
