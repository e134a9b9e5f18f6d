"""Corpora, queries and judgements."""

import datetime

import pytest

from bert_tf.data.converters import beir
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.tasks.embedding import documents
from tests.data import forms
from tests.data.saving import save
from tests.support import INPUTS


def read(path, needs_ids=False, **options):
    return list(documents.read_documents(str(path), TableOptions(**options), needs_ids=needs_ids))


@pytest.mark.parametrize(
    ("queries", "qrels"), [("queries.tsv", "qrels.txt"), ("queries_own_ids.tsv", "qrels_own_ids.txt")]
)
def test_ids_without_a_header(queries, qrels):
    folder = INPUTS / "headerless_ids"
    corpus = documents.by_id(read(folder / "collection.tsv"))
    asked = documents.read_queries(str(folder / queries), TableOptions())
    pairs = [
        (asked[query], corpus[id])
        for query, ids in documents.read_judgements(str(folder / qrels)).items()
        for id in ids
    ]
    assert (len(corpus), len(asked), len(pairs)) == (6, 6, 6)
    assert pairs[0] == ("how do i reset my password", "Open the settings page to reset your password.")
    assert pairs[5] == ("do you wrap gifts", "We wrap gifts for a small fee.")


@pytest.mark.parametrize(
    ("name", "text"),
    [("f.txt", "D7\tgifts\nD3\tcards, cash\n"), ("f.csv", 'D7,gifts\r\nD3,"cards, cash"\r\n')],
)
def test_ids_with_letters_before_short_texts(tmp_path, name, text):
    assert documents.by_id(read(save(tmp_path / name, text))) == {"D7": "gifts", "D3": "cards, cash"}


def test_rows_without_ids_are_numbered_unless_ids_are_needed(tmp_path):
    for path in (save(tmp_path / "f.txt", "a\nb\n"), save(tmp_path / "f.csv", "text\na\nb\n")):
        assert documents.by_id(read(path)) == {"1": "a", "2": "b"}
        with pytest.raises(UserError, match="has no ids"):
            read(path, needs_ids=True)


def test_a_lone_column_without_a_usual_name_needs_a_choice(tmp_path):
    path = save(tmp_path / "f.csv", "We wrap gifts\nYou can pay by card\n")
    with pytest.raises(UserError, match="--header or --noheader"):
        read(path)
    assert len(read(path, header=False)) == 2


def test_other_columns_are_fields_with_their_types(tmp_path):
    path = save(tmp_path / "f.csv", "id,text,year,price,zip,sold\na,x,2020,1.5,007,TRUE\nb,y,,2,12,false\n")
    assert [document.fields for document in read(path)] == [
        {"year": 2020, "price": 1.5, "zip": "007", "sold": True},
        {"price": 2, "zip": "12", "sold": False},
    ]
    path = forms.arrow(
        tmp_path / "f.parquet", [{"text": "x", "day": datetime.datetime(2020, 1, 31), "code": "1"}]
    )
    assert read(path)[0].fields == {"day": "2020-01-31", "code": "1"}


def test_judgements_in_any_form(tmp_path):
    for text in (
        "q Q0 a 2\nq 0.5 b 0\n",
        "q\ta\t2\nq\tb\t0\n",
        "q;0;a;2\nq;0;b;0\n",
        "qid,doc_id,relevance\nq,a,2\nq,b,0\n",
    ):
        assert documents.read_judgements(save(tmp_path / "qrels", text)) == {"q": {"a": 2}}
    with pytest.raises(UserError, match="may hold grades"):
        documents.read_judgements(save(tmp_path / "qrels", "qid,doc_id,clicked\nq,a,1\nq,b,0\n"))


def test_a_query_is_its_own_document_only_where_the_ids_are_shared(tmp_path):
    qrels = str(INPUTS / "self_match/qrels/test.tsv")
    assert beir.own_ids(documents.read_judgements(qrels), qrels) == {"arg0a", "arg1a", "arg2a", "arg3a"}
    judged = {"1": {"2": 1}, "2": {"2": 1}, "post-3": {"post-4": 1}}
    assert beir.own_ids(judged, qrels) == {"1", "post-3"}
    assert beir.own_ids(judged, str(tmp_path / "qrels.txt")) == {"post-3"}


def test_a_first_row_without_its_id_is_no_header(tmp_path):
    with pytest.raises(UserError, match="line 1 has no '1'"):
        read(save(tmp_path / "f.tsv", "\tWe wrap gifts for a fee.\n1\tYou can pay by card.\n"))
    assert documents.by_id(read(save(tmp_path / "f.csv", ",text,year\n1,You can pay by card.,2020\n"))) == {
        "1": "You can pay by card."
    }
