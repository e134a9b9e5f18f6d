"""What Prodigy's db-out writes."""

import pytest

from bert_tf.errors import UserError
from tests.data import forms
from tests.data.converters.reading import entities, labelled

OPTIONS = [{"id": 0, "text": "calm"}, {"id": 1, "text": "angry"}, {"id": "NONE", "text": "Neither"}]
MIRA = {"start": 0, "end": 4, "label": "PER"}


def export(folder, view, *rows):
    """All texts have the same hash, as two in a large file may."""
    common = {"text": "Mira left", "_input_hash": 7, "_view_id": view, "answer": "accept"}
    return forms.json_lines(
        folder / "f.jsonl", [common | {"_task_hash": n} | row for n, row in enumerate(rows)]
    )


def test_numbered_options_get_their_texts(tmp_path, caplog):
    rows = [{"text": str(id), "options": OPTIONS, "accept": [id]} for id in (1, 0, "NONE")]
    path = export(tmp_path, "choice", *rows, {"answer": "ignore"})
    assert labelled(path) == [("1", ["angry"]), ("0", ["calm"]), ("NONE", ["NONE"])]
    assert "Leaving out 1 row(s)" in caplog.text


def test_repeated_answers_count_once_if_they_agree(tmp_path):
    rows = [{"spans": [MIRA], "_annotator_id": "a"}, {"spans": [MIRA | {"score": 0.9}], "_annotator_id": "b"}]
    assert entities(export(tmp_path, "ner_manual", *rows, {"text": "It rains"})) == [["PER: Mira"], []]
    with pytest.raises(UserError, match=r"line 1 has annotations that differ.*prodigy review"):
        entities(export(tmp_path, "ner_manual", *rows, {"spans": []}))


def test_yes_or_no_to_each_label_gives_lists(tmp_path):
    answers = [("x", "a", "accept"), ("y", "a", "reject"), ("x", "b", "accept"), ("y", "b", "accept")]
    rows = [{"text": text, "label": label, "answer": answer} for text, label, answer in answers]
    assert labelled(export(tmp_path, "classification", *rows)) == [("x", ["a", "b"]), ("y", ["b"])]
    with pytest.raises(UserError, match=r"line 2 is Prodigy's yes or no.*every label"):
        labelled(export(tmp_path, "classification", *rows[:3]))
    path = export(tmp_path, "classification", *rows[:2])
    assert labelled(path, label_column="answer") == [("x", "accept"), ("y", "reject")]


def test_answers_of_ner_teach_are_no_full_annotations(tmp_path):
    with pytest.raises(UserError, match=r"line 1 is Prodigy's yes or no to one span.*ner.correct"):
        entities(export(tmp_path, "ner", {"spans": [MIRA]}))
