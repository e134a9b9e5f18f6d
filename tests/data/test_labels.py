"""Label columns as tools write them: several labels in a cell, missing ones, and codes."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import MultiLabelBinarizer

from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Schema
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import checked
from tests.data import forms
from tests.data.saving import as_csv, load, save
from tests.support import INPUTS

SETS = [
    ("billing",),
    ("delivery",),
    ("billing", "delivery"),
    ("billing",),
    ("delivery",),
    ("delivery", "refund"),
]


def column(tmp_path, cells, name="f.csv"):
    rows = [{"text": f"text {i}", "label": cell} for i, cell in enumerate(cells)]
    if name.endswith(".jsonl"):
        return forms.json_lines(tmp_path / name, rows)
    grid = [["text", "label"], *(list(row.values()) for row in rows)]
    return save(tmp_path / name, grid if name.endswith(".xlsx") else as_csv(grid))


def labels_of(splits):
    return [row.label for row in splits.train or splits.eval[""]]


@pytest.mark.parametrize(
    ("name", "options", "kind", "expected"),
    [
        ("multi_hot.jsonl", {}, MULTI_LABEL, [(*labels,) for labels in ("0", "1", "01", "0", "1", "12")]),
        ("tuple_labels.csv", {}, MULTI_LABEL, SETS),
        ("fasttext.txt", {}, MULTI_LABEL, SETS),
        ("hash_labels.csv", {"problem_type": MULTI_LABEL}, MULTI_LABEL, SETS),
        ("one_item_lists.jsonl", {}, SINGLE_LABEL, ["billing", "delivery"] * 3),
        ("dotted_codes.csv", {}, SINGLE_LABEL, ["1.1", "1.10", "1.1", "1.10", "2.3", "2.3"]),
        (
            "missing_label.jsonl",
            {"missing_labels": ["NaN"]},
            SINGLE_LABEL,
            ["billing", "delivery"] * 2 + ["delivery"],
        ),
    ],
)
def test_sample_files(name, options, kind, expected):
    splits = load(str(INPUTS / name), str(INPUTS / name), **options)
    assert (splits.schema.problem_type, labels_of(splits)) == (kind, expected)
    assert splits.eval[""] == splits.train


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hash_labels.csv", "line 4 .*one label or several"),
        ("missing_label.jsonl", "line 3 has an empty label"),
    ],
)
def test_sample_files_that_stop(name, message):
    with pytest.raises(UserError, match=message):
        load(str(INPUTS / name))


PRINTED = {
    "list": lambda labels: str(list(labels)),
    "tuple": str,
    "set": lambda labels: str(set(labels)),
    "frozenset": lambda labels: str(frozenset(labels)),
    "array": lambda labels: str(np.array(labels)),
    "array's repr": lambda labels: repr(np.array(labels, object)),
    "NumPy's strings": lambda labels: str(list(np.array(labels))),
    "JSON": json.dumps,
    "flags": lambda labels: json.dumps({"unused": 0} | dict.fromkeys(labels, True)),
}
NAMES = st.text("abé中'\",#|[ \\", min_size=1, max_size=5).map(lambda text: " ".join(f"x{text}".split()))


@given(
    st.lists(st.sets(NAMES, min_size=1, max_size=3), min_size=1, max_size=5), st.sampled_from(list(PRINTED))
)
def test_printed_sets_of_labels_come_back(tmp_path_factory, sets, form):
    sets = [tuple(sorted(labels)) for labels in (*sets, {"y", "z"})]
    assert labels_of(load(column(tmp_path_factory.getbasetemp(), map(PRINTED[form], sets)))) == sets


@given(
    st.lists(st.sets(st.integers(0, 11), max_size=4), min_size=1, max_size=5),
    st.sampled_from(
        [np.ndarray.tolist, str, lambda row: str(row.astype(float)), lambda row: row.astype(bool).tolist()]
    ),
)
def test_multi_hot_rows_are_what_scikit_learn_encoded(tmp_path_factory, sets, write):
    sets = [*sets, {0, 1}]
    matrix = MultiLabelBinarizer(classes=range(12)).fit_transform(sets)
    splits = load(column(tmp_path_factory.getbasetemp(), map(write, matrix), "f.jsonl"))
    assert splits.schema.labels == tuple(map(str, range(12)))
    assert [set(map(int, labels)) for labels in labels_of(splits)] == sets


@pytest.mark.parametrize("mark", ["#", " ", "/", " / ", "+", " & ", "\n", "::", "|", "; "])
def test_joined_labels_are_asked_about_and_then_split(tmp_path, mark):
    path = column(tmp_path, map(mark.join, SETS))
    with pytest.raises(UserError, match=r"line 4 .*one label or several"):
        load(path)
    splits = load(path, path, problem_type=MULTI_LABEL)
    assert labels_of(splits) == SETS
    assert splits.eval[""] == splits.train


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["{a,b}", "{c}", "{}"], {}, [("a", "b"), ("c",), ()]),
        (["[a, b c]", "[a]"], {}, [("a", "b c"), ("a",)]),
        (['c("a", "b")', "c"], {}, [("a", "b"), ("c",)]),
        (["credit card", '["loan", "tax"]'], {}, [("credit card",), ("loan", "tax")]),
        (["1 0 1", "0 1 0"], {"problem_type": MULTI_LABEL}, [("0", "2"), ("1",)]),
        (["1,0,1", "0,1,0"], {"problem_type": MULTI_LABEL, "label_names": "cba"}, [("a", "c"), ("b",)]),
        (["[0, 1]", "[1, 0]"], {}, ["1", "0"]),
        (["[0, 1]", "[2]"], {}, [("0", "1"), ("2",)]),
        (["['a']", "['b']"], {"problem_type": MULTI_LABEL}, [("a",), ("b",)]),
        (["C#", "C# Java", "Java"], {"problem_type": MULTI_LABEL}, [("C#",), ("C#", "Java"), ("Java",)]),
    ],
)
def test_other_lists(tmp_path, cells, options, expected):
    assert labels_of(load(column(tmp_path, cells), **options)) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["very good", "good", "neutral", "bad", "very bad"],
        ["spam", "not spam"],
        ["038.9", "250.01", "401.9"],
        ["FOOD#PRICE", "FOOD#QUALITY", "DRINK#PRICE"],
        ["C#", "C++", "C", "Sci/Tech"],
        ["(0, 10]", "(10, 20]"],
        ["(none)", "[other]", "(1) bad"],
    ],
)
def test_single_labels_stay_whole(tmp_path, cells):
    assert labels_of(load(column(tmp_path, cells))) == cells


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[0.1, 0.9], [1, 0]], "line 1 .*a number for each label"),
        ([[1, 0], [1, 0, 0]], "line 2 .*a number for each label"),
        ([[1, -1, -1]], "a number for each label"),
        ([{"a": 0.7, "b": 0.3}], "not all 0 or 1"),
        ([[[0, 4, "PER"]]], "spans.*run_ner"),
        (["O", "B-PER", "O"], "CoNLL"),
        ([0, 1, True, False], "Spell them alike"),
        (["a", "b" * 10_001], "over 10,000 characters"),
    ],
)
def test_what_is_no_label_is_named(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        load(column(tmp_path, cells, "f.jsonl"))


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        *(("f.csv", mark) for mark in ("NaN", "nan", "#N/A", "<NA>", "\\N", "", " ")),
        *(("f.jsonl", mark) for mark in (None, float("nan"), [float("nan")])),
        ("f.xlsx", "#N/A"),
    ],
)
@pytest.mark.parametrize("others", [["a", "b"], [0.5, 2.0]])
def test_a_missing_label_stops_the_run_or_is_left_out(tmp_path, caplog, name, mark, others):
    path = column(tmp_path, [others[0], mark, others[1]], name)
    with pytest.raises(UserError, match=r"(line|row) [23]"):
        load(path)
    assert labels_of(load(path, missing_labels=["NaN"])) == others
    assert "Leaving out 1 of 3 rows" in caplog.text


@pytest.mark.parametrize(
    ("mark", "others"),
    [("-1", "ab"), ("N/A", "ab"), ("?", "ab"), ("-", "ab"), ("NA", "12"), ("None", "ab"), ("-99", "01")],
)
def test_a_mark_becomes_a_class_only_on_request(tmp_path, mark, others):
    path = column(tmp_path, [*others, mark])
    for options in ({}, {"missing_labels": ["NaN"]}, {"problem_type": SINGLE_LABEL}):
        with pytest.raises(UserError, match=r"line 4 .*--missing_labels=.*--label_names="):
            load(path, **options)
    assert labels_of(load(path, missing_labels=[mark])) == [*others]
    assert labels_of(load(path, label_names=[mark], problem_type=SINGLE_LABEL)) == [*others, mark]
    if others == "ab":
        assert labels_of(load(path, path, label_names=[*others, mark])) == [*others, mark]


@pytest.mark.parametrize(
    "cells",
    [["-1", "0", "1"], ["-2", "-1", "2"], ["+", "-"], ["none", "racism"], ["NAT", "Nan"], ["1e5", "2E3"]],
)
def test_labels_that_only_resemble_marks_or_numbers_stay_as_they_are(tmp_path, cells):
    assert labels_of(load(column(tmp_path, cells))) == cells


def test_nan_can_be_a_language(tmp_path):
    languages = column(tmp_path, ["nan", "eng"])
    assert labels_of(load(languages, missing_labels=[])) == ["nan", "eng"]
    assert labels_of(load(None, languages, known=Schema(SINGLE_LABEL, ("eng", "nan"), False))) == [
        "nan",
        "eng",
    ]


def test_counted_points_may_be_codes_but_half_stars_are_amounts(tmp_path):
    with pytest.raises(UserError, match=r"code or an amount.*--problem_type"):
        load(column(tmp_path, ["1.1", "1.2", "2.1"] * 2))
    assert labels_of(load(column(tmp_path, ["1.5", "2", "2.5"] * 2))) == [1.5, 2, 2.5] * 2


def test_amounts_with_trailing_zeros_are_no_codes(tmp_path):
    for cells in (["2.5", "2.50", "3.5"] * 2, ["1.10", "1.05", "1.1"] * 2):
        assert load(column(tmp_path, cells)).schema.problem_type == REGRESSION


def test_empty_lists_beside_single_labels_may_be_unlabelled_rows(tmp_path):
    path = column(tmp_path, [["a"], [], ["b"]], "f.jsonl")
    with pytest.raises(UserError, match=r"line 2 has no label.*--missing_labels=NaN.*--problem_type=multi"):
        load(path)
    assert labels_of(load(path, problem_type=MULTI_LABEL)) == [("a",), (), ("b",)]
    assert labels_of(load(path, **checked({"missing_labels": "NaN,-1"}, TableOptions))) == ["a", "b"]
