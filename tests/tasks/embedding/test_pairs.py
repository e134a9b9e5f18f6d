"""Files of pairs, with their scores and negatives."""

import csv

import numpy as np
import pytest

from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.tasks.embedding.pairs import Kind, is_for_ranking, read_pairs
from tests.data import forms
from tests.data.saving import as_csv, save
from tests.support import INPUTS

RESET = ("how do i reset my password", "Open the settings page to reset your password.")
PARCEL, REFUND = (
    "A parcel takes three working days to arrive.",
    "A refund reaches your account within a week.",
)
NLI = ("entailment", "neutral", "contradiction")


def read(path, negative_column=None, **options):
    return read_pairs(str(path), TableOptions(**options), "train", negative_column)


def triples(path, **options):
    pairs = read(path, **options)
    assert pairs.kind is Kind.MATCHED
    return [(row.anchor, row.positive, row.negatives) for row in pairs.rows]


def with_column(folder, name, cells):
    rows = [(f"query {number}", f"passage {number}", cell) for number, cell in enumerate(cells)]
    return save(folder / "f.csv", as_csv([("query", "passage", name), *rows]))


def test_an_unread_score_is_read_on_request():
    path = INPUTS / "unread_score.csv"
    with pytest.raises(UserError, match="--label_column=is_relevant"):
        read(path)
    assert [row.score for row in read(path, label_column="is_relevant").rows] == [1, 0] * 6
    assert not is_for_ranking(str(path), TableOptions(label_column="is_relevant"), "train")


@pytest.mark.parametrize(
    ("name", "cells", "flag"),
    [
        ("clicked", [1, 0, 0, 1], "label_column"),
        ("ce", [0.93, 0.02, 0.4], "label_column"),
        ("verdict", ["good", "bad"], "label_column"),
        ("is_valid", [1, 0], "label_column"),
        ("checked", ["1", ""], "label_column"),
        ("decoy", ["We wrap gifts for a fee.", "You can pay by card."], "negative_column"),
        ("反例", ["我们提供礼品包装。", "可以刷卡付款。"], "negative_column"),
        ("wrong_answer", ["Oslo", "Rome"], "negative_column"),
    ],
)
def test_a_column_that_could_change_the_meaning_stops_the_run(tmp_path, name, cells, flag):
    path = with_column(tmp_path, name, cells)
    with pytest.raises(UserError, match=f"--{flag}={name}.*--ignore_columns={name}"):
        read(path)
    assert len(triples(path, ignore_columns=(name,))) == len(cells)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("query_id", [1, 1, 2]),
        ("year", [2020, 2021, 2020]),
        ("neg_scores", [[0.1, 0.2], [0.3, 0.4]]),
        ("asked", ["2020-01-31 10:00:00", "2021-02-01 11:30:00"]),
        ("language", ["en", "de", "en"]),
        ("url", ["https://example.org/a/b", "https://example.org/c/d"]),
        ("title", ["How to pay by card", "What gift wrapping costs"]),
    ],
)
def test_other_columns_are_named(tmp_path, caplog, name, cells):
    assert len(triples(with_column(tmp_path, name, cells))) == len(cells)
    assert f"query from 'query', positive from 'passage'. Not read: '{name}'." in caplog.text


def test_two_scores_or_a_score_beside_negatives_need_a_choice(tmp_path):
    path = save(tmp_path / "f.csv", "query,passage,score,label\na,b,0.3,1\nc,d,0.9,0\n")
    with pytest.raises(UserError, match=r"'score' or 'label'.*--label_column"):
        read(path)
    assert [row.score for row in read(path, label_column="label").rows] == [1, 0]
    with pytest.raises(UserError, match="the column 'label'"):
        read(save(tmp_path / "f.csv", "query,passage,negative,label\na,b,c,1\nd,e,f,0\n"))


def test_negatives_under_other_names(tmp_path):
    found = triples(INPUTS / "unread_negatives.csv")
    assert (len(found), found[0]) == (6, (*RESET, (PARCEL,)))
    assert triples(with_column(tmp_path, "Hard negative passage 1", ["x"])) == [
        ("query 0", "passage 0", ("x",))
    ]


@pytest.mark.parametrize(
    ("name", "options"), [("nli_words.csv", {}), ("nli_numbers.csv", {"label_names": NLI})]
)
def test_inference_gives_entailed_pairs_with_contradictions_as_negatives(name, options):
    found = triples(INPUTS / name, **options)
    assert len(found) == 4
    assert found[0] == (
        "A baker slices a loaf.",
        "Someone is cutting bread.",
        ("Nobody is touching any food.",),
    )


def test_inference_as_snli_and_hugging_face_write_it(tmp_path):
    labels = [
        ("a", "no", "contradiction"),
        ("a", "yes", "entailment"),
        ("a", "unsure", "-"),
        ("b", "x", "neutral"),
    ]
    rows = [{"sentence1": a, "sentence2": b, "gold_label": label} for a, b, label in labels]
    assert triples(forms.json_lines(tmp_path / "f.jsonl", rows)) == [("a", "yes", ("no",))]
    rows = [{"premise": a, "hypothesis": b, "label": NLI.index(c) if c in NLI else -1} for a, b, c in labels]
    path = forms.arrow(tmp_path / "f.parquet", rows, label={"names": NLI, "_type": "ClassLabel"})
    assert triples(path) == [("a", "yes", ("no",))]


def test_numbered_classes_are_no_scores(tmp_path):
    with pytest.raises(UserError, match="--label_names=entailment,neutral,contradiction"):
        read(INPUTS / "nli_numbers.csv")
    path = save(tmp_path / "f.csv", "sentence1,sentence2,label\na,b,0\nc,d,2\n")
    with pytest.raises(UserError, match=r"--label_names.*--label_column=label"):
        read(path)
    assert read(path, label_column="label").kind is Kind.SCORED


def test_lists_printed_into_cells(tmp_path):
    found = triples(INPUTS / "listed_cells.csv")
    assert (len(found), found[0]) == (12, (*RESET, (PARCEL, REFUND)))
    rows = [{"query": "[1]", "pos": np.array(["it's", "b"]), "neg": "[draft] c"}]
    path = forms.frame(tmp_path / "f.csv", rows, quoting=csv.QUOTE_ALL)
    assert triples(path) == [("[1]", "it's", ("[draft] c",)), ("[1]", "b", ("[draft] c",))]


def test_passages_as_objects(tmp_path, caplog):
    found = triples(INPUTS / "passage_objects.json")
    assert (len(found), found[0]) == (6, (RESET[0], f"Help {RESET[1]}", (f"Help {PARCEL}",)))
    passages = [{"docid": str(number), "title": "", "text": text} for number, text in enumerate("abc")]
    tevatron = [
        {"query_id": "1", "query": "q", "positive_passages": passages[:1], "negative_passages": passages[1:]},
        {"query_id": "2", "query": "r", "positive_passages": [], "negative_passages": passages},
    ]
    for path in (forms.json_lines(tmp_path / "f.jsonl", tevatron), forms.frame(tmp_path / "f.csv", tevatron)):
        assert triples(path) == [("q", "a", ("b", "c"))]
        assert is_for_ranking(path, TableOptions(), "train")
    assert "Leaving out 1 queries that list no positive" in caplog.text


@pytest.mark.parametrize(
    ("header", "row", "kind", "expected"),
    [
        ("Query;Passage", "a;b", Kind.MATCHED, ("a", "b", ())),
        ("positive,anchor,negative_1,Negative 2", "b,a,c,", Kind.MATCHED, ("a", "b", ("c",))),
        ("id,question,answer", "7,a,b", Kind.MATCHED, ("a", "b", ())),
        ("sentence1,sentence2", "a,b", Kind.MATCHED, ("a", "b", ())),
        ("sentence1;sentence2;score", "a;b;4,5", Kind.SCORED, ("a", "b", ())),
        ("question1,question2,is_duplicate", "a,b,1", Kind.SCORED, ("a", "b", ())),
        ("text,intent", "a,x\nb,y", Kind.LABELLED, ("a", "", ())),
    ],
)
def test_the_columns_decide_the_loss(tmp_path, header, row, kind, expected):
    (tmp_path / "pairs.csv").write_text(f"{header}\n{row}\n")
    pairs = read_pairs(str(tmp_path / "pairs.csv"), TableOptions(), "train")
    assert (pairs.kind, (*pairs.rows[0][:2], pairs.rows[0].negatives)) == (kind, expected)
