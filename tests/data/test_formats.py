"""Classification data in every accepted form, and what is said of other files."""

import contextlib
import csv
import io
import json
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.data import literals
from bert_tf.data.records import read_records, read_texts
from bert_tf.data.swag import read_swag
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.tasks.question_answering import answer_spans
from bert_tf.tasks.question_answering.data import read_squad
from bert_tf.tasks.tagging.data import read_tagged
from tests.data import forms
from tests.data.saving import content, load, save
from tests.support import INPUTS, SHARED, needs_shared

PAIRS = [(f'Say "{word}", café {n}', label) for label in ("bill", "text") for n, word in enumerate("abc")]


def clinc():
    with open(SHARED / "data/intents/clinc150/dev.csv", encoding="utf-8", newline="") as file:
        return sorted(
            ((text.strip(), label) for text, label in list(csv.reader(file))[1:]), key=lambda row: row[1]
        )


@pytest.mark.parametrize("read", [PAIRS.copy, pytest.param(clinc, marks=[needs_shared, pytest.mark.slow])])
def test_every_form_gives_the_same_rows(tmp_path, read):
    pairs = read()
    for path, options in forms.classification(tmp_path, pairs):
        splits = load(path, predict_file=path, **options)
        assert content(splits.train) == [(text, None, label) for text, label in pairs], path
        assert [row.text for row in splits.test[""]] == [text for text, _ in pairs], path


def test_a_header_is_told_from_a_first_row(tmp_path):
    rows = "".join(f"a text of some length {n},{n % 2}\n" for n in range(6))
    assert len(load(save(tmp_path / "f.csv", "0,1\n" + rows), text_column="0", label_column="1").train) == 6
    assert len(load(save(tmp_path / "f.csv", "text,humeur\ntext,1\n" + rows)).train) == 7
    scores = load(save(tmp_path / "f.tsv", "2.5\tIt was quite good\n0.25\tBad\n"))
    assert content(scores.train) == [("It was quite good", None, 2.5), ("Bad", None, 0.25)]
    news = save(tmp_path / "f.csv", "".join(f"{n % 2},Title {n},The story {n}\n" for n in range(6)))
    with pytest.raises(UserError, match=r"its columns are '1', '2', '3'.*--text_column"):
        load(news)
    assert content(load(news, text_column="2", text_b_column="3", label_column="1").train)[0] == (
        "Title 0",
        "The story 0",
        "0",
    )


def zipped(member):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr(member, "x")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("read", "file", "message"),
    [
        (load, "utf16_offsets.json", "SQuAD's format, which run_squad reads"),
        (load, "tokens_and_tags.jsonl", "run_ner"),
        (load, "spans.jsonl", "run_ner"),
        (load, "untyped_tags.tsv", "run_ner"),
        (load, "EU NNP B-ORG\nrejects VBZ O\n", "CoNLL"),
        (load, "<?xml version='1.0'?>\n<a/>\n", "XML"),
        (load, '{\n "text": "a"\n}\n{\n "text": "b"\n}\n', "several JSON values"),
        (load, zipped("content.xml"), "no readable workbook"),
        (load, b"\x80\x04\x95 a pickle", "If this is a text file"),
        (load, b"PAR1\x15 cut off", "a Parquet file that cannot be read"),
        (read_tagged, "fasttext.txt", "fastText.*run_classifier"),
        (read_tagged, "hash_labels.csv", "run_classifier"),
        (read_tagged, "multi_hot.jsonl", "line 1"),
        (read_tagged, "utf16_offsets.json", "SQuAD's format"),
        (read_squad, "tokens_and_tags.jsonl", "no column 'question'.*run_ner"),
    ],
)
def test_a_file_for_another_purpose_is_named(tmp_path, read, file, message):
    path = (
        str(INPUTS / file) if file in {path.name for path in INPUTS.iterdir()} else save(tmp_path / "f", file)
    )
    with pytest.raises(UserError, match=message):
        read(path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train.csv", "test.csv"], "with splits"),
        (["train/pos/1.txt", "test/pos/1.txt"], "with splits"),
        (["2023/pos/1.txt", "2024/pos/1.txt"], "folders of its own"),
        (["dataset_dict.json", "train/state.json"], "with splits.*Name one of .*train"),
    ],
)
def test_a_folders_splits_are_never_mixed(tmp_path, names, message):
    for name in names:
        save(tmp_path / name, "text,label\na,b\n")
    with pytest.raises(UserError, match=message):
        load(str(tmp_path))


@pytest.mark.slow
def test_parquet_is_streamed(tmp_path):
    path = forms.arrow(tmp_path / "f.parquet", [{"text": f"{n} " + "word " * 200} for n in range(20_000)])
    tracemalloc.start()
    count = sum(1 for _ in read_records(path, TableOptions(), ["text"]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20_000 and peak < 20_000 * 1000 / 3


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("f.jsonl", '{"id": 1, "text": "a"}\n{"text": "b"}\n', [["a"], ["b"]]),
        ("f.txt", '{"sentence1": "a", "sentence2": "b"}\n', [["a", "b"]]),
        ("f.csv", "Export\nid;text\n1;a\n", [["a"]]),
        ("f.dat", "a, b\nc\n", [["a, b"], ["c"]]),
        ("f.en", "a ||| b\n\ntext\n", [["a", "b"], [""], ["text"]]),
    ],
)
def test_the_texts_to_embed(tmp_path, name, text, expected):
    assert [list(row.values()) for row in read_texts(save(tmp_path / name, text), TableOptions())] == expected


def read_or_refuse(path):
    readers = (
        lambda path: load(path, predict_file=path).train,
        lambda path: load(path, problem_type="multi_label_classification", missing_labels=["NaN"]).train,
        lambda path: answer_spans.locate(read_squad(path)),
        read_swag,
        read_tagged,
    )
    for read in readers:
        with contextlib.suppress(UserError):
            assert len(read(path)) > 0


FRAGMENTS = ["text", "label", "context", "choice0", "choice1", '{"data":', '{"text":', "B-X", "O", "1", "0.5"]
FRAGMENTS += ["-DOCSTART-", "__label__", "NaN", "array(", *"\n\n\n,,;\t\"' []{}()#\\\0\ufeff\xa0é"]
HEADERS = ["", "text,label\n", "label\ttext\n", "word,tag\n", "tokens\ttags\n", "question,context,answer\n"]
KEYS = [
    "text",
    "label",
    "tokens",
    "tags",
    "spans",
    "start",
    "end",
    "question",
    "context",
    "answers",
    "answer_start",
]
KEYS += [
    "data",
    "annotations",
    "result",
    "value",
    "labels",
    "choices",
    "paragraphs",
    "qas",
    "id",
    "sentence_id",
]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 3, 0.5, float("nan"), "", "a", "a b😀", "O", "B-X", "[1]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.slow
@settings(max_examples=100)
@given(st.sampled_from(HEADERS), st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_garbage_is_read_or_refused(tmp_path_factory, header, garbage):
    assert isinstance(literals.parse(garbage), str | list | dict)
    for name in ("garbage.csv", "garbage.txt", "garbage.jsonl"):
        read_or_refuse(save(tmp_path_factory.getbasetemp() / name, header + garbage))


@pytest.mark.slow
@settings(max_examples=100)
@given(
    st.sampled_from(
        [{"text": "a b😀"}, {"tokens": ["a"]}, {"question": "q", "context": "a"}, {"data": {"text": "a"}}]
    ),
    st.lists(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3), min_size=1, max_size=3),
)
def test_any_json_is_read_or_refused(tmp_path_factory, usual, rows):
    text = "\n".join(json.dumps(usual | row) for row in rows)
    read_or_refuse(save(tmp_path_factory.getbasetemp() / "any.jsonl", text))


@pytest.mark.slow
@given(st.sampled_from(["f.parquet", "f.arrow", "f.feather"]), st.data())
def test_a_damaged_binary_table_is_read_or_refused(tmp_path_factory, name, data):
    path = tmp_path_factory.getbasetemp() / name
    forms.arrow(
        path,
        [{"text": text, "label": n % 2} for n, (text, _) in enumerate(PAIRS)],
        label={"names": ["a", "b"]},
    )
    damaged = bytearray(path.read_bytes())
    damaged[data.draw(st.integers(8, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    read_or_refuse(save(path, bytes(damaged)))
