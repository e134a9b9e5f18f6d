"""The files of GLUE, SQuAD, SWAG and CoNLL."""

import gzip
import json
from pathlib import Path

import pytest

from bert_tf.data.records import read_records
from bert_tf.data.swag import read_swag
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions, TableOptions
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.classification import glue
from bert_tf.tasks.question_answering.data import read_squad
from bert_tf.tasks.tagging.data import read_tagged
from bert_tf.text.vocabulary import read_vocabulary
from tests.data.saving import content, load, save
from tests.support import SHARED, needs_shared

DATA = SHARED / "data"


def load_glue(name, folder, parts=("eval",), encoding=None, language="zh"):
    wanted = {part: part in parts for part in ("train", "eval", "test")}
    options = {"tfds_data_dir": None, "xnli_language": language, "encoding": encoding}
    return glue.load_glue(glue.find_task(name), data_dir=str(folder), **options, **wanted)


def squad_json(*questions):
    return json.dumps({"data": [{"paragraphs": [{"context": "Un café.", "qas": questions}]}]}, indent=1)


QUESTION = {"id": 7, "question": "What?", "answers": [{"text": "café", "answer_start": "3"}]}
READERS = {
    "f.csv": ("text,label\ncafé,é\nb,x\n", lambda path, encoding: load(path, encoding=encoding)),
    "f.tsv": ('text\tlabel\n"café\té\nb\tx\n', lambda path, encoding: load(path, encoding=encoding)),
    "f.jsonl": ('{"text": "café", "y": 0.5}\n', lambda path, encoding: load(path, encoding=encoding)),
    "f.txt": (
        "a\ncafé\n",
        lambda path, codec: list(read_records(path, TableOptions(encoding=codec), ["text"])),
    ),
    "dev.tsv": ("a\t1\t\tcafé\n", lambda path, codec: load_glue("cola", Path(path).parent, encoding=codec)),
    "squad.json": (
        squad_json(QUESTION).replace("\\u00e9", "é"),
        lambda path, codec: read_squad(path, FormatOptions(encoding=codec)),
    ),
    "swag.csv": ("context,choice0,choice1,label\ncafé,a,b,1\n", read_swag),
    "f.conll": (
        "Le O\ncafé B-LOC\n\nb O\n",
        lambda path, codec: read_tagged(path, TagOptions(encoding=codec)),
    ),
    "vocab.txt": ("[UNK]\n[CLS]\n[SEP]\ncafé\n", lambda path, _: read_vocabulary(path)),
}


@pytest.mark.parametrize("name", READERS)
def test_every_reader_takes_every_encoding(tmp_path, name):
    text, read = READERS[name]
    clean = read(save(tmp_path / name, text), None)
    assert "café" in repr(clean)
    windows = text.replace("\n", "\r\n")
    unicode = [windows.encode(codec) for codec in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")]
    for saved in (*unicode, text.replace("\n", "\r"), gzip.compress(text.encode())):
        assert read(save(tmp_path / name, saved), None) == clean
    for codec in ("cp1252", "gb18030"):
        path = save(tmp_path / name, windows.encode(codec))
        if name != "vocab.txt":  # --encoding is for the data alone.
            assert read(path, codec) == clean
        with pytest.raises(UserError, match=r"line \d+ is not valid UTF-8.*--encoding"):
            read(path, None)


def test_task_names():
    assert [glue.find_task(name).name for name in ("sst2", "STS-B", "Mnli")] == ["SST-2", "STS-B", "MNLI"]


def test_the_originals_mrpc_test_file(tmp_path):
    save(tmp_path / "MRPC/test.tsv", '\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t2\t3\t" a\tb "\n')
    splits = load_glue("mrpc", tmp_path, ["test"])
    assert (splits.train, splits.eval, content(splits.test[""])) == ([], {}, [('" a', 'b "', None)])


def test_cola_saved_by_a_spreadsheet(tmp_path):
    save(tmp_path / "dev.tsv", 's\t0\t*\t"Say ""no"" it."\ns\t1\t\tText\n')
    assert content(load_glue("cola", tmp_path).eval[""]) == [('Say "no" it.', None, "0"), ("Text", None, "1")]


def test_xnli(tmp_path):
    save(tmp_path / "multinli/multinli.train.zh.tsv", "premise\thypo\tlabel\n是\t否\tcontradictory\n")
    for name in ("xnli.dev.tsv", "xnli.test.tsv"):
        header = "language\tgold_label\tsentence1\tsentence2\n"
        save(tmp_path / name, header + "en\tneutral\ta\tb\nzh\tentailment\t甲\t乙\n")
    splits = load_glue("xnli", tmp_path, ["train", "eval", "test"])
    assert content([*splits.train, *splits.eval[""], *splits.test[""]]) == [
        ("是", "否", "contradiction"),
        ("甲", "乙", "entailment"),
        ("甲", "乙", None),
    ]
    with pytest.raises(UserError, match="no rows for --xnli_language=xx"):
        load_glue("xnli", tmp_path, language="xx")


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("mnli", "", "dev_matched.tsv does not exist.*--data_dir"),
        ("rte", "sentence\tlabel\na\t1\n", "line 1 has no column 'sentence1'"),
        ("sst-2", "sentence\tlabel\na\t1\nb\t2\n", "line 3 has the unknown label '2'"),
        ("sts-b", "index\tsentence1\tsentence2\tscore\n0\ta\tb\t1\nTotal\t\t\t1\n", "line 3 has no text"),
        ("cola", "s\t1\t\ta\ns\t1\n", "line 2 has 2 cell"),
    ],
)
def test_glue_refusals(tmp_path, task, text, message):
    save(tmp_path / "dev.tsv", text)
    with pytest.raises(UserError, match=message):
        load_glue(task, tmp_path)


def test_submissions(tmp_path):
    glue.write_submission(str(tmp_path), glue.find_task("mnli"), "mismatched", ["neutral"])
    glue.write_submission(str(tmp_path), glue.find_task("stsb"), "", iter([-0.2, 2.34567, 5.1]))
    assert (tmp_path / "MNLI-mm.tsv").read_text() == "index\tprediction\n0\tneutral\n"
    assert (tmp_path / "STS-B.tsv").read_text() == "index\tprediction\n0\t0.000\n1\t2.346\n2\t5.000\n"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("f.csv", ",sent1,sent2,ending0,ending1,label\n0,A.,He,x,y,1.0\n", [("A.", ("He x", "He y"), 1)]),
        ("f.csv", "context;choice2;choice1;choice0\nA;;y;x\n", [("A", ("x", "y"), None)]),
        ("f.jsonl", '{"context": "A", "choices": ["x", "y", 3], "label": 2}', [("A", ("x", "y", "3"), 2)]),
    ],
)
def test_swag(tmp_path, name, text, expected):
    assert [
        (row.context, row.choices, row.label) for row in read_swag(save(tmp_path / name, text))
    ] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("context,choice0,choice1,label\nA,x,y,2\n", "line 2 has the label '2'.*0 to 1"),
        ("context,choice1,choice2,label\nA,x,y,1\n", "not numbered 0, 1"),
        ("context,choice0,choice1,choice2\nA,x,,z\n", "line 2 has an empty choice"),
        ("text,label\nA,1\n", "no column 'context'"),
    ],
)
def test_swag_refusals(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_swag(save(tmp_path / "f.csv", text))


@needs_shared
@pytest.mark.parametrize(
    ("task", "counts"),
    {
        "cola": [8551, 1043, 1063],
        "sst-2": [67349, 872, 1821],
        "mrpc": [3668, 408, 1725],
        "sts-b": [5749, 1500, 1379],
        "qqp": [9310, 999, 999],
        "mnli": [10471, 1000, 1000, 1000, 1000],
        "qnli": [9940, 5463, 5463],
        "rte": [2490, 277, 3000],
        "wnli": [635, 71, 146],
    }.items(),
)
@pytest.mark.slow
def test_real_glue(task, counts):
    splits = load_glue(task, DATA / "glue", ["train", "eval", "test"])
    parts = [list(part) for part in (splits.train, *splits.eval.values(), *splits.test.values())]
    assert [len(part) for part in parts] == counts
    for part in parts:  # The files have no quoting, so each text is a cell of its line, letter for letter.
        lines = Path(part[0].where.rpartition(",")[0]).read_bytes().decode().split("\n")
        for row in part:
            cells = {cell.strip() for cell in lines[int(row.where.split()[-1]) - 1].split("\t")}
            assert {row.text, row.text_b} - {None} <= cells


@needs_shared
@pytest.mark.slow
def test_real_squad_swag_and_conll():
    questions = read_squad(str(DATA / "squad/dev-v2.0.json"))
    assert (len(questions), sum(question.is_impossible for question in questions)) == (6078, 3168)
    assert len(read_squad(str(DATA / "squad/xquad.zh.json"))) == 1190
    assert [len(read_swag(str(DATA / "swag" / name))) for name in ("train.csv", "val.csv")] == [409, 91]
    for name, sentences, words in [
        ("conll2003/eng.testb", 3453, 46435),
        ("wnut17/wnut17train.conll", 3394, 62730),
    ]:
        read = [sentence for document in read_tagged(str(DATA / "ner" / name)) for sentence in document]
        assert (len(read), sum(len(sentence.words) for sentence in read)) == (sentences, words)
