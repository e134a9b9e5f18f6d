import dataclasses
import io
import sys
import tracemalloc

import pytest

from bert_tf.binaries import flagset
from bert_tf.data.records import read_records
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Schema
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from tests.data.saving import as_csv, content, load, save
from tests.support import INPUTS, SHARED, needs_shared


def labelled(tmp_path, labels, delimiter=",", name="f.csv"):
    rows = [["text", "label"], *([f"text {i}", label] for i, label in enumerate(labels))]
    return save(tmp_path / name, as_csv(rows, delimiter=delimiter))


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("Review Text,date,Sentiment", {}, ("a", None, "c")),
        ("title,text,label", {}, ("b", None, "c")),
        ("id,avis,label", {}, ("b", None, "c")),
        ("text,index,humeur", {}, ("a", None, "c")),
        ("hypothesis,premise,gold_label", {}, ("b", "a", "c")),
        ("sentence1,sentence2,label", {"text_column": "sentence2"}, ("b", None, "c")),
        ("x,y,z", {"text_column": "Z", "text_b_column": "y", "label_column": "x"}, ("c", "b", "a")),
    ],
)
def test_columns(tmp_path, header, options, expected):
    path = save(tmp_path / "f.csv", f"{header}\na,b,c\nd,e,f\n")
    splits = load(path, path, path, **options)
    assert splits.train[0][:4] == (*expected, f"{path}, line 2")
    assert splits.eval[""] == splits.train
    assert next(iter(splits.test[""]))[:3] == (*expected[:2], None)


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("review,comment,label", {}, "'review' or 'comment'.*--text_column"),
        ("text,x,z", {}, "its columns are 'text', 'x', 'z'.*--label_column"),
        ("id,sentence2,label", {}, "--text_column"),
        ("id,text,label", {"text_column": "body"}, "no column 'body'"),
        ("id,text,label", {"text_column": "text", "label_column": "text"}, "used twice"),
    ],
)
def test_unclear_columns(tmp_path, header, options, message):
    with pytest.raises(UserError, match=f"line 1 .*{message}"):
        load(save(tmp_path / "f.csv", f"{header}\na,b,c\nd,e,f\n"), **options)


@pytest.mark.parametrize(
    ("labels", "delimiter", "options", "classes", "expected"),
    [
        (["1", "1.0", " 1 ", "１", "10", "2"], ",", {}, ("1", "2", "10"), [*"1111", "10", "2"]),
        (["007", "好"], ",", {}, ("007", "好"), ["007", "好"]),
        (["é", "e\u0301", "Toys, games"], ",", {}, ("Toys, games", "é"), ["é", "é", "Toys, games"]),
        (["A", "a"], ",", {"problem_type": SINGLE_LABEL}, ("A", "a"), ["A", "a"]),
        (["0.5", "2", "−1e-1", "1.250"], ",", {}, (), [0.5, 2, -0.1, 1.25]),
        (["0,5", "1,250"], ";", {}, (), [0.5, 1.25]),
        (["1,234", "5"], ";", {"decimal_mark": "comma"}, (), [1.234, 5]),
        (["1,234.5", "5"], ",", {"problem_type": REGRESSION}, (), [1234.5, 5]),
        (["b|a", "a; c", ""], ",", {"problem_type": MULTI_LABEL}, (*"abc",), [(*"ab",), (*"ac",), ()]),
        (["['b', 'a, c']", "[]"], ",", {}, ("a, c", "b"), [("a, c", "b"), ()]),
    ],
)
def test_labels(tmp_path, labels, delimiter, options, classes, expected):
    splits = load(labelled(tmp_path, labels, delimiter), **options)
    kind = {str: SINGLE_LABEL, tuple: MULTI_LABEL, float: REGRESSION}[type(expected[0])]
    assert splits.schema == Schema(kind, classes, pair=False)
    assert [row.label for row in splits.train] == expected


@pytest.mark.parametrize(
    ("labels", "delimiter", "message"),
    [
        (["a", "b", " "], ",", "line 4 has an empty label"),
        (["a", "a"], ",", "needs at least two"),
        (["good", "bad", "Good"], ",", "line 4 has the label 'Good', and .*line 2 has 'good'"),
        (["good", "bad", "good."], ",", "Spell them alike"),
        (["good", "bad", "ｇｏｏｄ"], ",", "Spell them alike"),
        (["0", "1", "yes"], ",", "line 4 has the label 'yes'. Most others are numbers"),
        (["0.5", "1", "about 1"], ",", "line 4 has the label 'about 1'. Most others are numbers"),
        (["a", "b", "a,b"], ",", "line 4 .*one label or several.*--problem_type=multi_label"),
        (["1,2", "3"], "\t", "decimal number or two labels"),
        (["1,234", "5"], ";", "--decimal_mark"),
        (["1.234", "5"], ";", "--decimal_mark"),
        (["1,5", "2.5"], ";", "line 3 has the label '2.5', but regression needs"),
        (range(30), ",", "classes or amounts"),
        ([f"name {i}" for i in range(30)], ",", "a label of their own"),
    ],
)
def test_unclear_labels(tmp_path, labels, delimiter, message):
    with pytest.raises(UserError, match=message):
        load(labelled(tmp_path, labels, delimiter))


def test_a_workbooks_numbers_are_not_subject_to_the_decimal_mark(tmp_path):
    path = save(tmp_path / "f.xlsx", [["text", "score"], ["a", 1.234], ["b", "2,5"]])
    assert [row.label for row in load(path, decimal_mark="comma").train] == [1.234, 2.5]


def test_several_labels_as_lists_or_as_columns(tmp_path):
    lists = save(tmp_path / "f.jsonl", '{"text": "a", "labels": ["y", "x"]}\n{"text": "b", "labels": []}')
    ticks = save(tmp_path / "f.csv", "text,x,y\na,1,TRUE\nb,0,0.0\n")
    for splits in (load(lists), load(ticks, label_column="x,y")):
        assert splits.schema == Schema(MULTI_LABEL, ("x", "y"), pair=False)
        assert content(splits.train) == [("a", None, ("x", "y")), ("b", None, ())]


def test_eval_labels_are_those_of_the_model(tmp_path):
    known = Schema(SINGLE_LABEL, ("POSITIVE", "LABEL_1"), pair=False)
    splits = load(None, labelled(tmp_path, ["positive", "1.0"]), known=known)
    assert [row.label for row in splits.eval[""]] == ["POSITIVE", "LABEL_1"]
    with pytest.raises(UserError, match=r"line 3 has the unknown label 'neutral'.*'POSITIVE'"):
        load(None, labelled(tmp_path, ["positive", "neutral"]), known=known)
    with pytest.raises(UserError, match="--text_b_column"):
        load(None, labelled(tmp_path, ["positive"]), known=dataclasses.replace(known, pair=True))


def test_the_log_gives_each_columns_role_and_names_the_others(tmp_path, caplog):
    path = save(tmp_path / "f.csv", "id,Review,stars_seen,label,date\n1,a,x,p,May\n2,b,y,q,June\n")
    list(load(path, predict_file=path).test[""])
    assert (
        "text from 'Review', label from 'label', id from 'id'. Not read: 'stars_seen', 'date'." in caplog.text
    )
    assert "text from 'Review'. Not read: 'id', 'stars_seen', 'label', 'date'." in caplog.text


@pytest.mark.parametrize(
    ("header", "flag", "settled"),
    [
        ("text,label,category", "--label_column", {"label_column": "label"}),
        ("text,label,label_2", "--label_column", {"ignore_columns": ("label_2",)}),
        ("text,sentiment,is_relevant", "--label_column", {"label_column": "sentiment"}),
        ("text,label,hypothesis", "--text_b_column", {"text_column": "text"}),
    ],
)
def test_an_unread_column_that_could_change_the_meaning_stops_the_run(tmp_path, header, flag, settled):
    path = save(tmp_path / "f.csv", f"{header}\na,p,x\nb,p,y\nc,q,y\n")
    with pytest.raises(UserError, match=f"{header.split(',')[2]!r}.*{flag}"):
        load(path)
    assert content(load(path, **settled).train) == [("a", None, "p"), ("b", None, "p"), ("c", None, "q")]


@pytest.mark.parametrize(
    "text",
    ["text,label,label_text\na,0,no\nb,0,no\nc,1,yes\n", "text,label,suggested_label\na,0,1\nb,0,0\nc,1,0\n"],
)
def test_a_column_that_restates_or_suggests_the_label_stops_nothing(tmp_path, text):
    assert [row.label for row in load(save(tmp_path / "f.csv", text)).train] == ["0", "0", "1"]


def test_a_score_under_any_name_is_the_label_of_its_pairs(tmp_path):
    rows = load(str(INPUTS / "unread_score.csv")).train
    assert [row.label for row in rows] == ["1", "0"] * 6 and rows[1].text_b.startswith("A parcel")
    path = save(tmp_path / "f.csv", "question,answer,passt\na,b,ja\na,c,nein\n")
    assert content(load(path).train) == [("a", "b", "ja"), ("a", "c", "nein")]


def test_lines_that_begin_with_their_label_get_advice_that_works(tmp_path):
    trec = (INPUTS / "label_first.label").read_text()
    numbered = "".join(f"{n % 2} the film number {n}\n" for n in range(6))
    for text, advice in [(trec, "TREC's format. Put a tab"), (numbered, "put a tab after")]:
        with pytest.raises(UserError, match=advice):
            load(save(tmp_path / "f.label", text))
        expected = [line.split(" ", 1) for line in text.splitlines()]
        rows = load(save(tmp_path / "f.label", "\n".join(map("\t".join, expected)))).train
        assert [[row.label, row.text] for row in rows] == expected


def test_a_folder_gives_the_rows_of_its_glob(tmp_path):
    for name, text in [("a.txt", "one\ntwo\n"), ("b.txt", "three\n"), (".DS_Store", b"\xff")]:
        save(tmp_path / "notes" / name, text)
    for source in ("notes", "notes/", "notes/*", "notes/*.txt"):
        records = read_records(f"{tmp_path}/{source}", TableOptions(), ["text"])
        assert [record["text"] for record in records] == ["one", "two", "three"]


@pytest.mark.slow
def test_rows_to_predict_are_checked_first_and_never_held(tmp_path):
    known = Schema(REGRESSION, (), pair=False)
    text = "id,text\n" + f"1,{'word ' * 200}\n" * 3000
    with pytest.raises(UserError, match="line 3002"):
        load(None, predict_file=save(tmp_path / "f.csv", text + "2\n"), known=known)
    path = save(tmp_path / "f.csv", text + "2,\n")
    tracemalloc.start()
    rows = load(None, predict_file=path, known=known).test[""]
    counts = [sum(1 for _ in rows) for _ in range(2)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts == [3001, 3001]
    assert peak < len(text) / 2


@pytest.mark.parametrize(
    ("name", "text", "fields", "expected"),
    [
        ("f.txt", 'a, text ||| b\n\n{"c"}\n', ["text"], [["a, text ||| b"], [""], ['{"c"}']]),
        ("f.txt", "a ||| b\n\nc |||\n", ["text", "text_b"], [["a", "b"], ["", ""], ["c", ""]]),
        ("f.txt", "a ||| b ||| c\n", ["context", "choices"], [["a", ["b", "c"]]]),
        ("export", "id,text\n1,a\n", ["text"], [["a"]]),
        ("f.csv", "Context,Question\nc,q\n", ["question", "context"], [["q", "c"]]),
        ("f.csv", "context,choice1,choice2\na,b,c\n", ["context", "choices"], [["a", ["b", "c"]]]),
        (
            "-",
            '{"context": " c", "question": "q"}\nr ||| d',
            ["question", "context"],
            [["q", " c"], ["r", "d"]],
        ),
    ],
)
def test_records(tmp_path, monkeypatch, name, text, fields, expected):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(text.encode()))))
    records = read_records(name if name == "-" else save(tmp_path / name, text), TableOptions(), fields)
    assert [[record[field] for field in fields] for record in records] == list(map(list, expected))


def test_a_line_that_lacks_a_field(tmp_path):
    save(tmp_path / "f.txt", "a ||| b\nc\n")
    with pytest.raises(UserError, match=r"line 2 has 1 part.*text \|\|\| text_b"):
        list(read_records(str(tmp_path / "f.txt"), TableOptions(), ["text", "text_b"]))


def test_each_option_has_a_flag():
    flags = flagset.Flags()
    flagset.Define(flags).options(TableOptions)
    flags(["test", "--delimiter=Tab"])
    assert fill(TableOptions, flagset.given(flags)) == TableOptions(delimiter="tab")
    fields = {field.name for field in dataclasses.fields(TableOptions)}
    assert set(flags) == fields - {"trained_columns", "features", "feature_columns", "off_topic_labels"}


@needs_shared
def test_chnsenticorp_needs_no_flags():
    splits = load(*(str(SHARED / f"data/zh/ChnSentiCorp/{name}.tsv") for name in ("train", "dev", "test")))
    assert splits.schema == Schema(SINGLE_LABEL, ("0", "1"), pair=False)
    assert [len(splits.train), len(splits.eval[""]), len(list(splits.test[""]))] == [9600, 1200, 1200]
