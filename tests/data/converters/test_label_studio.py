"""Label Studio's full and flat exports, in the shapes that its converter writes."""

import json

import pytest

from bert_tf.data.tables import open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.tasks.classification.data import read_labelled_rows
from tests.data import forms
from tests.data.converters.reading import entities, labelled
from tests.data.saving import save
from tests.support import INPUTS

MIRA = {"start": 0, "end": 4, "text": "Mira"}


def annotation(extra=None, **values):
    return {"result": [{"from_name": name, "value": value} for name, value in values.items()]} | (extra or {})


def full(folder, *tasks, **data):
    rows = [
        {"id": n, "data": {"text": f"Mira {n}"} | data, "annotations": each} for n, each in enumerate(tasks)
    ]
    return save(folder / "f.json", json.dumps(rows))


def flat(folder, *rows):
    """The same rows as JSON-MIN and as CSV."""
    rows = [
        {"annotation_id": n + 1, "annotator": 1, "id": n, "text": f"Mira {n}"} | row
        for n, row in enumerate(rows)
    ]
    printed = [
        {name: json.dumps(x) if isinstance(x, list | dict) else x for name, x in row.items()} for row in rows
    ]
    return save(folder / "min.json", json.dumps(rows)), forms.frame(folder / "f.csv", printed, index=False)


def test_annotators_who_agree_count_once_and_others_stop_the_run(tmp_path):
    a, b = annotation(mood={"choices": ["a"]}), annotation(mood={"choices": ["b"]})
    tasks = [[a, a], [a, b | {"ground_truth": True}], [a | {"was_cancelled": True}, b], []]
    path = full(tmp_path, *tasks)
    assert labelled(path) == [("Mira 0", ["a"]), ("Mira 1", ["b"]), ("Mira 2", ["b"])]
    assert len(list(open_table(path, TableOptions(), []).rows())) == 4  # Each task gets a prediction.
    with pytest.raises(UserError, match=r"item 2 has annotations that differ \(1 of 2"):
        labelled(full(tmp_path, [a, a], [a, b]))


def test_two_annotations_in_a_flat_export(tmp_path):
    with pytest.raises(UserError, match=r"line 4 has annotations that differ \(1 of 3"):
        labelled(INPUTS / "two_annotations.csv")
    lines = (INPUTS / "two_annotations.csv").read_text().splitlines(keepends=True)
    assert [label for _, label in labelled(save(tmp_path / "f.csv", "".join(lines[:4] + lines[5:])))] == [
        "pleased",
        "annoyed",
        "annoyed",
    ]
    spans = [MIRA | {"labels": ["PER"]}, {"start": 5, "end": 6, "text": "0", "labels": ["N"]}]
    for path in flat(
        tmp_path, {"ner": spans}, {"id": 0, "text": "Mira 0", "ner": spans[::-1]}, {"annotation_id": None}
    ):
        assert entities(path) == [["PER: Mira", "N: 0"]]


def test_labels_that_came_with_the_data_are_not_learnt(tmp_path):
    with pytest.raises(UserError, match=r"'label', 'sentiment'.*--label_column"):
        labelled(INPUTS / "relabelled.csv")
    assert labelled(INPUTS / "relabelled.csv", label_column="sentiment")[0] == (
        "The parcel came early",
        "pleased",
    )
    for path in flat(tmp_path, *({"category": "old", "choice": label} for label in "abab")):
        with pytest.raises(UserError, match="'category', 'choice'"):
            labelled(path)
    path = full(tmp_path, [annotation(mood={"choices": ["new"]})], [annotation()], label="old")
    assert labelled(path) == [("Mira 0", ["new"]), ("Mira 1", None)]


def test_several_questions_stay_apart(tmp_path):
    area = {"taxonomy": [["A", "1"]]}
    both = [annotation(sentiment={"choices": [label]}, area=area) for label in "ab"]
    path = full(tmp_path, both, [annotation(area=area)], label="old")
    with pytest.raises(UserError, match=r"'sentiment', 'area'.*--label_column"):
        labelled(path)
    assert labelled(path, label_column="area") == [("Mira 0", ["A > 1"]), ("Mira 1", ["A > 1"])]


@pytest.mark.parametrize(
    ("value", "in_flat_export", "expected"),
    [
        ({"choices": ["b", "a"]}, {"choices": ["b", "a"]}, ["a", "b"]),
        ({"taxonomy": [["A", "1"], ["B"]]}, [{"taxonomy": [["A", "1"], ["B"]]}], ["A > 1", "B"]),
        ({"rating": 4}, [{"rating": 4}], 4),
    ],
)
def test_each_control_gives_the_same_in_every_export(tmp_path, value, in_flat_export, expected):
    for path in (full(tmp_path, [annotation(topic=value)]), *flat(tmp_path, {"topic": in_flat_export})):
        assert labelled(path) == [("Mira 0", expected)]


def test_a_choice_for_one_region_is_no_label_of_the_text(tmp_path, caplog):
    regions = {"ner": MIRA | {"labels": ["PER"]}, "role": MIRA | {"choices": ["buyer"]}}
    path = full(tmp_path, [annotation(**regions, mood={"choices": ["calm"]})])
    assert labelled(path) == [("Mira 0", ["calm"])]
    assert entities(path) == [["PER: Mira"]]
    assert "not reading the results of role." in caplog.text


def test_a_classifier_learns_the_annotations_of_either_export(tmp_path):
    tasks = [[annotation(sentiment={"choices": [label]})] for label in "abab"]
    rows = [{"sentiment": label} for label in "abab"]
    for path in (full(tmp_path, *tasks, label="old"), *flat(tmp_path, *rows)):
        assert [row.label for row in read_labelled_rows(path, TableOptions()).rows] == list("abab")
