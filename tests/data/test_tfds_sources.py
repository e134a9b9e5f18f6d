"""TFDS's own builders prepare small local files, and our readers must agree with the files."""

import json
import sys

import pytest
import tensorflow_datasets as tfds

from bert_tf.data.tfds import read_tfds
from bert_tf.errors import UserError
from bert_tf.tasks.classification import glue
from bert_tf.tasks.question_answering.data import read_squad
from bert_tf.tasks.tagging.data import read_tagged
from tests.data.saving import content, save
from tests.support import SMALL_SQUAD, read_json, run

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def serve(monkeypatch):
    """Nothing is ever downloaded: TFDS gets what a test serves, or else an error."""

    def serve(result):
        def download(self, urls):
            if result is None:
                raise ConnectionError("No network")
            return result

        for method in ("download", "download_and_extract"):
            monkeypatch.setattr(tfds.download.DownloadManager, method, download)

    serve(None)
    return serve


def load(name, train=True, **folders):
    options = {"data_dir": None, "tfds_data_dir": None} | {key: str(path) for key, path in folders.items()}
    task = glue.find_task(name)
    splits = glue.load_glue(
        task, **options, xnli_language="zh", encoding=None, train=train, eval=True, test=True
    )
    return [content(part) for part in (splits.train, *splits.eval.values(), *splits.test.values())]


@pytest.mark.parametrize("name", ["mnli", "wnli", "sst-2", "sts-b"])
def test_glue_equals_its_files(tmp_path, serve, name):
    task = glue.find_task(name)
    labels = (task.labels or ("0.5", "4.25")) * 5
    for split in ("train", "dev", "test", "dev_matched", "dev_mismatched", "test_matched", "test_mismatched"):
        rows = [[*task.text_columns, task.label_column]]
        rows += [
            [*(f"{split} {c} {i} é" for c in task.text_columns), label] for i, label in enumerate(labels)
        ]
        lines = ["\t".join(row[:-1] if "test" in split else row) + "\n" for row in rows]
        save(tmp_path / task.name / f"{split}.tsv", "".join(lines))
    serve(tmp_path)
    expected = load(name, data_dir=tmp_path)
    assert load(name, tfds_data_dir=tmp_path / "tfds") == expected
    serve(None)
    assert load(name, tfds_data_dir=tmp_path / "tfds") == expected


def test_run_classifier_trains_on_tfds(tmp_path, serve):
    for split in ("train", "dev"):
        save(tmp_path / "SST-2" / f"{split}.tsv", "sentence\tlabel\n" + "the boat\t0\nthe sea\t1\n" * 4)
    save(tmp_path / "SST-2" / "test.tsv", "index\tsentence\n0\tthe boat\n")
    serve(tmp_path)
    flags = {
        "init_checkpoint": SMALL_SQUAD,
        "tfds_data_dir": tmp_path / "tfds",
        "output_dir": tmp_path / "out",
    }
    run(
        "run_classifier",
        **flags,
        task_name="sst-2",
        do_train=True,
        do_eval=True,
        do_predict=True,
        train_batch_size=4,
    )
    assert read_json(tmp_path / "out" / "metrics.json")["global_step"] == 6
    assert len((tmp_path / "out" / "SST-2.tsv").read_text().splitlines()) == 2


def test_xnli(tmp_path, serve):
    languages = "ar bg de el en es fr hi ru sw th tr ur vi zh"
    rows = "".join(f"{language}\tneutral\tp {language}\th {language}\t1\n" for language in languages.split())
    for name in ("xnli.dev.tsv", "xnli.test.tsv"):
        save(tmp_path / "XNLI-1.0" / name, "language\tgold_label\tsentence1\tsentence2\tpairID\n" + rows)
    serve(tmp_path)
    parts = load("xnli", train=False, tfds_data_dir=tmp_path / "tfds")
    assert parts == [[], [("p zh", "h zh", "neutral")], [("p zh", "h zh", None)]]
    with pytest.raises(UserError, match="no training set for XNLI"):
        load("xnli", tfds_data_dir=tmp_path / "tfds")


def test_squad_equals_its_file(tmp_path, serve):
    questions = [
        {"id": "a", "question": "Où?", "is_impossible": False, "answers": [{"text": "B", "answer_start": 2}]},
        {"id": "b", "question": "Who?", "is_impossible": True, "answers": []},
    ]
    path = save(
        tmp_path / "f.json", json.dumps({"data": [{"paragraphs": [{"context": "é B", "qas": questions}]}]})
    )
    serve({"train": path, "dev": path})

    def read(source):
        questions = read_squad(source, tfds_data_dir=str(tmp_path / "tfds"))
        return {(q.id, q.question, q.context, q.answers, q.is_impossible) for q in questions}

    assert read("tfds:squad/v2.0:validation") == read(path)
    with pytest.raises(UserError, match="Its splits are train, validation"):
        read("tfds:squad/v2.0:dev")
    with pytest.raises(UserError, match="no tokens and entity tags"):
        read_tagged("tfds:squad/v2.0:train", tfds_data_dir=str(tmp_path / "tfds"))


def test_conll_equals_its_file(tmp_path, serve):
    text = "-DOCSTART- -X- -X- O\n\nNew NNP B-NP B-LOC\nYork NNP I-NP I-LOC\n\nYes UH O O\n\n"
    paths = [save(tmp_path / name, text) for name in ("train.txt", "valid.txt", "test.txt")]
    serve(tmp_path)

    def read(source):
        documents = read_tagged(source, tfds_data_dir=str(tmp_path / "tfds"))
        return sorted((sentence.words, sentence.tags) for document in documents for sentence in document)

    assert read("tfds:conll2003:dev") == read(paths[1])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("tfds:squad", "not tfds:NAME:SPLIT"),
        ("tfds:sqwad:train", "cannot prepare sqwad"),
        ("tfds:squad/v1.1:train", r"No network.*--tfds_data_dir"),
    ],
)
def test_refusals(tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        read_tfds(source, str(tmp_path))


def test_wikipedia_names_its_extra_before_any_download(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    with pytest.raises(UserError, match=r"Apache Beam.*\[wikipedia\]"):
        read_tfds("tfds:wikipedia/20230601.en:train", str(tmp_path))
