"""The files of fastText, Rasa, spaCy and brat, and lists of tokens."""

import json

import pytest

from bert_tf.data.records import read_records
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.tasks.classification.data import read_labelled_rows
from tests.data import forms
from tests.data.converters.reading import entities, labelled
from tests.data.saving import save
from tests.support import INPUTS, read_json_lines


def test_fasttext_samples():
    rows = labelled(INPUTS / "fasttext_comma.txt")
    assert {label for _, labels in rows for label in labels} == {"soup", "vegan", "cake"}
    assert rows[0] == ("a lentil broth with cumin", ["soup", "vegan"])
    rows = labelled(INPUTS / "fasttext_no_label.txt")
    assert (len(rows), rows[2]) == (5, ("a plate of fried fish", []))


@pytest.mark.parametrize(
    "line",
    [
        "__label__a,__label__b x, y",
        "__label__a __label__b , x, y",
        "x, y __label__a __label__b",
        "__label__a\t__label__b\tx, y",
    ],
)
def test_fasttext_variants(tmp_path, line):
    assert labelled(save(tmp_path / "f.train", f"no label\n{line}\n")) == [
        ("no label", []),
        ("x, y", ["a", "b"]),
    ]


def test_a_table_with_fasttexts_prefix_is_a_table(tmp_path):
    assert labelled(save(tmp_path / "f.tsv", "label\ttext\n__label__a\tx\n")) == [("x", "__label__a")]


def test_rasa_sample():
    rows = labelled(INPUTS / "rasa_nlu.yml")
    assert [label for _, label in rows] == ["book_table"] * 3 + ["ask_menu"] * 3
    assert rows[1][0] == "can we eat at eight"
    assert entities(INPUTS / "rasa_nlu.yml")[:2] == [[], ["time: eight"]]


def test_rasa_with_roles_synonyms_and_metadata(tmp_path):
    text = """nlu:
- synonym: Oslo
  examples: |
    - Christiania
- intent: yes
  examples:
  - text: |
      from [Ostby]{"entity":"city","role":"a"} to [Christiania](city:Oslo) [today][{"entity": "day"}, {"entity": "x"}]
    metadata: {mood: calm}
"""
    path = save(tmp_path / "nlu.yaml", text)
    assert labelled(path) == [("from Ostby to Christiania today", "yes")]
    assert entities(path) == [["city: Ostby", "city: Christiania", "day: today"]]
    with pytest.raises(UserError, match="read only as Rasa's training data"):
        labelled(save(tmp_path / "domain.yml", "intents: [greet]"))


def test_spacy(tmp_path):
    assert entities(INPUTS / "spacy_v2.json")[0] == ["LOC: Port Alder"]
    assert len(entities(INPUTS / "spacy_v2.json")) == 2
    sentences = [{"tokens": [{"orth": "Mira", "ner": "U-PER"}]}, {"tokens": [{"orth": "left", "ner": "O"}]}]
    paragraph = {"raw": "Mira left", "sentences": sentences, "cats": [{"label": "news", "value": 1.0}]}
    path = save(tmp_path / "f.json", json.dumps([{"id": 0, "paragraphs": [paragraph]}]))
    assert (entities(path), labelled(path)) == ([["PER: Mira"]], [("Mira left", {"news": 1.0})])


def test_brat_sample():
    expected = [["Place: Port Alder"], ["Firm: Brightmill", "Place: Stonequay"]]
    assert entities(INPUTS / "brat") == entities(INPUTS / "brat/*.ann") == expected


def test_brat_with_line_ends_fragments_and_relations(tmp_path, caplog):
    save(tmp_path / "a.txt", "Tové\r\nleft Port\r\nAlder for east and west Ostby")
    lines = [
        "T1\tPlace 11 15;17 22\tPort Alder",
        "T2\tPlace 27 31;41 46\teast Ostby",
        "R1\tNear Arg1:T1 Arg2:T2",
    ]
    save(tmp_path / "a.ann", "\n".join(lines))
    assert entities(tmp_path) == [["Place: Port Alder", "Place: east", "Place: Ostby"]]
    assert "Not read: 1 relations" in caplog.text
    save(tmp_path / "b.txt", "No annotations")
    with pytest.raises(UserError, match=r"b\.ann\. One is missing"):
        entities(tmp_path)


def test_lists_of_tokens_are_texts_to_predict(tmp_path):
    rows = [{"tokens": ["Mira", "left", 7], "ner_tags": [1, 0, 0]}]
    for path in (forms.json_lines(tmp_path / "f.jsonl", rows), forms.frame(tmp_path / "f.csv", rows)):
        assert [record["text"] for record in read_records(path, TableOptions(), ["text"])] == ["Mira left 7"]
    path = forms.json_lines(tmp_path / "f.jsonl", [rows[0] | {"review": "Mira left."}])
    assert [record["text"] for record in read_records(path, TableOptions(), ["text"])] == ["Mira left."]


def test_lists_of_tokens_may_come_through_a_pipe(monkeypatch):
    with open(INPUTS / "tokens_and_tags.jsonl", encoding="utf-8") as piped:
        monkeypatch.setattr("sys.stdin", piped)
        texts = [record["text"] for record in read_records("-", TableOptions(), ["text"])]
    assert texts == [" ".join(row["tokens"]) for row in read_json_lines(INPUTS / "tokens_and_tags.jsonl")]


def test_fasttext_samples_train_as_several_labels():
    found = read_labelled_rows(str(INPUTS / "fasttext_no_label.txt"), TableOptions())
    assert (found.schema.labels, len(found.rows), found.rows[2].label) == (("cake", "soup", "vegan"), 5, ())
