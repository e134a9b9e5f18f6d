"""Doccano's exports, written by pandas as Doccano writes them."""

import zipfile

import pandas as pd
import pytest

from bert_tf.errors import UserError
from tests.data import forms
from tests.data.converters.reading import entities, labelled
from tests.data.saving import save
from tests.support import INPUTS

TEXTS = ['Late, and "new"', "Two\nlines", "Fine"]


def member(ending, labels):
    frame = pd.DataFrame({"id": [1, 2, 3], "text": TEXTS, "label": labels, "Comments": [[]] * 3})
    if ending == "txt":
        marks = frame["label"].map(lambda each: " ".join(f"__label__{label}" for label in each))
        return (marks + " " + frame["text"] + " " + ["", "", "__comment__ask Tove"]).to_csv(
            index=False, header=False
        )
    if ending == "csv":
        return frame.assign(label=frame["label"].map("#".join)).to_csv(index=False)
    return frame.to_json(orient="records", lines=ending == "jsonl")


def zipped(folder, members):
    with zipfile.ZipFile(folder / "f.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return folder / "f.zip"


def test_the_fasttext_export_has_quotes_and_comments(tmp_path):
    for labels in ([["a", "b"], [], ["b"]], [[], [], ["b"]]):
        assert labelled(save(tmp_path / "all.txt", member("txt", labels))) == list(
            zip(TEXTS, labels, strict=True)
        )


@pytest.mark.parametrize("ending", ["jsonl", "json", "csv", "txt"])
def test_the_zip_joins_its_members(tmp_path, ending):
    members = {
        f"ann.{ending}": member(ending, [["a"], ["b"], []]),
        f"bo.{ending}": member(ending, [[], ["b"], ["c"]]),
    }
    labels = list("abc") if ending == "csv" else [["a"], ["b"], ["c"]]
    assert labelled(zipped(tmp_path, members)) == list(zip(TEXTS, labels, strict=True))
    members[f"cy.{ending}"] = member(ending, [["c"], [], []])
    with pytest.raises(UserError, match=r"annotations that differ \(1 of 3"):
        labelled(zipped(tmp_path, members))


def test_another_zip_is_refused(tmp_path):
    for members in (
        {"photo.png": b"\x89PNG"},
        {"notes.txt": "Fine"},
        {"train.csv": "id,text\n1,a", "test.csv": "id,text\n2,b"},
    ):
        with pytest.raises(UserError, match=r"no export of Doccano\. Unzip it"):
            labelled(zipped(tmp_path, members))


def test_rows_that_nobody_has_opened():
    path = INPUTS / "half_annotated.jsonl"
    with pytest.raises(
        UserError, match=r"line 46 on, 45 rows.*--unopened_rows=drop, or --unopened_rows=keep"
    ):
        entities(path)
    assert [len(entities(path, unopened_rows=choice)) for choice in ("drop", "keep")] == [45, 90]


def test_rows_without_labels_may_be_chance(tmp_path):
    def export(labels):
        rows = [{"id": n, "text": "x", "label": each, "Comments": []} for n, each in enumerate(labels)]
        return forms.json_lines(tmp_path / "f.jsonl", rows)

    assert len(labelled(export([["a"], [], [], ["a", "b"]] * 5 + [[]] * 6))) == 26
    with pytest.raises(UserError, match="line 1 on, 6 rows"):
        labelled(export([[]] * 6 + [["a"], ["a", "b"]] * 5))
