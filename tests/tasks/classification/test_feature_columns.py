"""A classifier that reads a table's other columns."""

import json
import random

import pandas as pd
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import bert_tf
from bert_tf.data.rows import Row
from bert_tf.export import saved_model
from bert_tf.runtime import features
from bert_tf.tasks.classification import feature_columns
from tests import samples
from tests.export.conftest import check_here
from tests.export.dev_sets import largest_difference
from tests.runtime.test_answers import answers_alone
from tests.runtime.test_server import serving
from tests.support import read_json, read_json_lines, refusal, run


def described(*cells):
    rows = [Row("", None, "", f"line {n}", others={"column": cell}) for n, cell in enumerate(cells * 3, 2)]
    return feature_columns.describe(rows, ["column"])


@pytest.mark.parametrize(
    ("training", "alike"),
    [
        (
            ["1", "2.5", "40"],
            [["1", " 1.0", "1e0", "-7"], ["2,5", "2.50", "2"], ["40", "1e9"], ["", "N/A", "nan"]],
        ),
        (["Red", "grün"], [["red", " RED "], ["GRÜN"], ["blue", "7"], ["", "?"]]),
        (
            ["2021-03-04", "2022-11-30"],
            [
                ["2021-03-04", "4.3.2021", "2021/3/4", "2021-03-04T10:00:00"],
                ["2021-04-03"],
                ["30.11.2022"],
                [""],
            ],
        ),
    ],
)
def test_spellings_of_one_value_get_one_id_in_python_and_in_a_graph(training, alike):
    columns, cells = described(*training), [cell for group in alike for cell in group]
    ids = {cell: tuple(features.ids(columns, {"column": cell})) for cell in cells}
    assert all(len({ids[cell] for cell in group}) == 1 for group in alike) and len(set(ids.values())) == len(
        alike
    )
    in_graph = feature_columns.ids_in_graph(columns, {"column": tf.constant(cells)})
    assert in_graph.numpy().tolist() == [list(ids[cell]) for cell in cells]


@pytest.mark.parametrize(
    "cells", [["03/04/2021", "05/06/2021"], ["1,234", "2,500"], ["$5", "$7"], [*"1234567890" * 2, "ten"]]
)
def test_an_unclear_number_or_date_is_refused_with_its_line(cells):
    with pytest.raises(bert_tf.UserError, match=r"line \d+: The column 'column' needs a"):
        described(*cells)


def table(count, seed):
    """The label follows from the age and the colour, and the text says nothing."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        age, colour = rng.randrange(100), rng.choice(["red", "blue", None])
        row = {"id": number, "text": samples.phrase(rng), "Age (years)": age, "colour": colour}
        row |= {"day": f"2020-{rng.randint(1, 12)}-1", "note": " ".join(rng.choices(samples.FILLER, k=5))}
        rows.append(row | {"label": "yes" if age + 40 * (colour == "red") > 65 else "no"})
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def trained(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    table(400, 0).to_csv(folder / "train.csv", index=False)
    table(100, 1).to_csv(folder / "test.csv", index=False)
    files = {
        "train_file": folder / "train.csv",
        "eval_file": folder / "test.csv",
        "predict_file": folder / "test.csv",
    }
    steps = dict.fromkeys(("do_train", "do_eval", "do_predict"), True)
    flags = {"feature_columns": "all", "num_train_steps": 2, "refit": False, "output_dir": folder / "out"}
    run("run_classifier", init_checkpoint=quick["init_checkpoint"], **files, **steps, **flags)
    return folder


@pytest.mark.slow
def test_the_columns_are_learnt_and_transformers_sees_no_classifier(trained):
    assert read_json(trained / "out/metrics.json")["accuracy"] > 0.88
    config = read_json(trained / "out/config.json")
    kinds = [(each["name"], each["kind"]) for each in config["bert_tf"]["features"]]
    assert dict(kinds) == {"Age (years)": "number", "colour": "category", "day": "month", "note": "text"}
    assert "Classification" not in str(config.get("architectures"))
    assert not any(name.startswith("classifier") for name in load_file(trained / "out/model.safetensors"))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["folder", "saved_model", "litert", "onnx"])
def test_every_way_to_ask_gives_the_same_answers(trained, format, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_model, "check_in_fresh_process", check_here)
    expected, frame = read_json_lines(trained / "out/predictions.jsonl"), table(100, 1)
    source = (
        trained / "out"
        if format == "folder"
        else bert_tf.Predictor(trained / "out").export(tmp_path, format=format)
    )
    model, rows = (
        bert_tf.Predictor(source),
        json.loads(frame.drop(columns=["id", "label"]).to_json(orient="records")),
    )
    assert largest_difference(model.predict(frame), expected) < 1e-4
    assert largest_difference(model.predict(rows), expected) < 1e-4
    assert model.evaluate(frame)["accuracy"] == read_json(trained / "out/metrics.json")["accuracy"]
    for wrong, message in (
        ({"text": "a"}, "takes text and Age"),
        (rows[0] | {"Age (years)": "old"}, "needs a number"),
    ):
        with pytest.raises(bert_tf.UserError, match=message):
            model.predict([wrong])
    if format == "litert":
        assert largest_difference(answers_alone(source, map(json.dumps, rows)), expected) < 1e-4
        with serving(tmp_path) as ask:
            _, body = ask("/v1/models/m:predict", {"instances": rows})
        assert [each["label"] for each in body["predictions"]] == [each["label"] for each in expected]


@pytest.mark.slow
def test_predict_reads_the_columns_and_misses_none_in_silence(trained, tmp_path, capsys):
    flags = {"init_checkpoint": trained / "out", "output_file": tmp_path / "answers.csv"}
    run("predict", **flags, input_file=trained / "test.csv")
    expected = [each["label"] for each in read_json_lines(trained / "out/predictions.jsonl")]
    assert list(pd.read_csv(tmp_path / "answers.csv").label) == expected
    table(3, 1).drop(columns="colour").to_csv(tmp_path / "fewer.csv", index=False)
    assert "no column 'colour'" in refusal(capsys, "predict", **flags, input_file=tmp_path / "fewer.csv")
    assert "Give --input_file" in refusal(capsys, "predict", **flags, text="a")


@pytest.mark.slow
def test_the_report_names_columns_that_would_help_and_one_that_leaks(quick, tmp_path, caplog):
    train, test = (
        each.assign(outcome=each.label.str.upper() + "!") for each in (table(300, 0), table(200, 1))
    )
    flags = {"fine_tune": "never", "output_dir": tmp_path}
    bert_tf.train("classification", quick["init_checkpoint"], train, eval_data=test, **flags)
    assert "The column 'outcome' alone gives the label away" in caplog.text
    assert "add --feature_columns=Age (years),colour,day." in caplog.text


@pytest.mark.parametrize(
    "cells", [["10-AB-22", "11-CD-23"], ["1.2.3", "1.10.0"], ["0171 23 45", "030 12 34"]]
)
def test_codes_are_categories(cells):
    assert [feature["kind"] for feature in described(*cells)] == ["category"]
