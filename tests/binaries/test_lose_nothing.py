"""No command line destroys a file that it reads, or one that bert-tf did not write."""

import importlib
import itertools
import json
import os
import shutil
import sys

import openpyxl
import pytest

from bert_tf import outputs
from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags
from tests import samples
from tests.support import ROOT, SMALL_CLASSIFIER, command, read_json, refusal, run

STORED = ROOT / "tests" / "stored"
OUTPUT_FLAGS = ("output_file", "output_dir", "export_dir", "index_dir")

_MODEL = {"init_checkpoint": "model", "vocab_file": "vocab.txt", "bert_config_file": "bert_config.json"}
_RUN = _MODEL | {"do_train": True, "do_eval": True, "overwrite_output_dir": True, "output_dir": "out"}
_FILES = {"train_file": "a.csv", "eval_file": "b.csv", "predict_file": "c.csv"}
_FINE_TUNING = _RUN | _FILES | {"do_predict": True}
_DISTILLING = _FINE_TUNING | {"teacher": "other_model", "unlabelled_file": "texts.txt"}
_ANSWERS = {"output_file": "answers.jsonl"}
# For each binary, a command line with all the inputs that it can take. Those are the values that name a path.
COMMANDS = {
    "run_classifier": _DISTILLING,
    "run_squad": _DISTILLING,
    "run_swag": _FINE_TUNING,
    "run_ner": _DISTILLING,
    "run_embedding": _DISTILLING,
    "run_pretraining": _RUN | {"input_file": "texts.txt", "eval_file": "b.csv"},
    "check_labels": _MODEL | _ANSWERS | {"train_file": "a.csv"},
    "select_rows": _MODEL | _ANSWERS | {"train_file": "a.csv", "unlabelled_file": "texts.txt"},
    "predict": _MODEL | _ANSWERS | {"input_file": "a.csv"},
    "extract_features": _MODEL | _ANSWERS | {"input_file": "a.csv"},
    "search": _ANSWERS
    | {"init_checkpoint": "model", "reranker": "other_model", "index_dir": "out"}
    | {"corpus_file": "a.csv", "query_file": "b.csv", "qrels_file": "qrels.tsv"},
    "build_vocab": {"input_file": "texts.txt", "output_file": "learnt.txt"},
    "create_pretraining_data": {
        "input_file": "texts.txt",
        "vocab_file": "vocab.txt",
        "output_file": "records",
    },
    "convert_checkpoint": _MODEL | {"output_dir": "out"},
    "export_saved_model": _MODEL | {"eval_file": "b.csv", "export_dir": "out"},
}


def _contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _flag_names(binary):
    flags = Flags()
    importlib.import_module(f"bert_tf.binaries.{binary}").define_flags(Define(flags))
    return set(flags)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, with two models that bert-tf did not write, and a link to itself beside it."""
    folder = tmp_path / "project"
    for name in ("model", "other_model"):
        shutil.copytree(STORED / "version_1" / "classifier", folder / name)
        config = read_json(folder / name / "config.json")
        del config["bert_tf"]
        (folder / name / "config.json").write_text(json.dumps(config))
    shutil.copy(folder / "model" / "vocab.txt", folder)
    shutil.copy(folder / "model" / "config.json", folder / "bert_config.json")
    for name in ("a.csv", "b.csv", "c.csv"):
        samples.write_reviews(folder / name, count=24)
    samples.write_corpus(folder / "texts.txt")
    (folder / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\n1\t1\t1\n")
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(folder)
    return folder


def _aims(flag, source):
    """Each way to point an output flag at an input."""
    paths = [source]
    if os.path.isdir(source):
        if flag == "output_file":
            paths += [os.path.join(source, name) for name in os.listdir(source)]
        elif flag != "output_dir":  # An export or an index may be added to a model's folder.
            paths = [os.path.join(source, "config.json")]
    return [spelling for path in paths for spelling in (path, f"../link/./{path}")]


@pytest.mark.parametrize("binary", cli.BINARIES)
def test_every_output_flag_aimed_at_every_input_is_refused_and_changes_nothing(binary, project, capsys):
    output_flags = [flag for flag in OUTPUT_FLAGS if flag in _flag_names(binary)]
    if not output_flags:
        assert binary == "serve"
        return
    flags, before = COMMANDS[binary], _contents(project)
    cli.check(command(binary, **flags))  # So that nothing but the aim is wrong with the commands below.
    inputs = [value for value in flags.values() if isinstance(value, str) and os.path.exists(value)]
    for flag, source in itertools.product(output_flags, inputs):
        for aim in _aims(flag, source):
            message = refusal(capsys, binary, **flags | {flag: aim})
            assert os.path.basename(aim) in message or f"--{flag}" in message, (flag, aim)
            assert _contents(project) == before, (flag, aim)


@pytest.mark.parametrize("binary", [name for name in cli.BINARIES if name.startswith("run_")])
def test_an_input_with_the_name_of_an_output_is_refused(binary, project, capsys):
    with outputs.claim("out", [], evaluates=True):  # The file is ours, so only being an input can save it.
        shutil.copy("a.csv", "out/mistakes.csv")
    before = _contents(project)
    for flag in COMMANDS[binary].keys() & {*_FILES, "input_file", "unlabelled_file"}:
        message = refusal(capsys, binary, **COMMANDS[binary] | {flag: "../link/out/mistakes.csv"})
        assert "is an input" in message, flag
        assert _contents(project) == before


@pytest.mark.parametrize("inner", ["checkpoints/step-3", "restarts/seed-1/checkpoints/step-3"])
def test_an_overwrite_spares_the_checkpoint_that_it_starts_from(inner, project, capsys):
    shutil.copytree(STORED / "version_1" / "checkpoints" / "step-3", project / "out" / inner)
    os.symlink(project / "out" / inner, "start")
    before = _contents(project)
    flags = COMMANDS["run_classifier"] | {"init_checkpoint": "start"}
    assert "start is an input" in refusal(capsys, "run_classifier", **flags)
    assert _contents(project) == before


@pytest.mark.parametrize("binary", ["predict", "extract_features"])
def test_standard_input_and_other_sheets_survive(binary, project, capsys, monkeypatch):
    workbook = openpyxl.Workbook()
    workbook.create_sheet("Budget")
    workbook.save("book.xlsx")
    before = _contents(project)
    with open("texts.txt") as file:
        monkeypatch.setattr(sys, "stdin", file)
        for name, cause in (("texts.txt", "both an input"), ("book.xlsx", "several sheets")):
            assert cause in refusal(capsys, binary, init_checkpoint="model", input_file="-", output_file=name)
    assert _contents(project) == before


_QUICK = {"init_checkpoint": SMALL_CLASSIFIER, "do_train": True, "recipe": "original", "num_train_steps": 1}


def test_a_projects_own_files_stop_a_run_in_its_folder(project, capsys):
    os.remove("vocab.txt")
    for name in ("config.json", "vocab.txt", "tokenizer.json", "merges.txt", "checkpoints/step-100/weights"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("{}")
        before = _contents(project)
        flags = _QUICK | {"train_file": "a.csv", "output_dir": ".", "overwrite_output_dir": True}
        assert "did not write" in refusal(capsys, "run_classifier", **flags)
        assert _contents(project) == before
        (project / name).unlink()


@pytest.mark.slow
def test_a_folder_of_data_is_an_output_folder_and_keeps_its_baselines(project):
    os.remove("vocab.txt")
    before = _contents(project)
    run("run_classifier", **_QUICK, **_FILES, do_eval=True, do_predict=True, output_dir=".")
    baselines = read_json("baselines.json")
    run("run_classifier", eval_file="b.csv", do_eval=True, output_dir=".")
    assert read_json("baselines.json") == baselines and "tfidf" in baselines
    flags = _QUICK | _FILES | {"random_seed": 1, "overwrite_output_dir": True}
    run("run_classifier", **flags, do_eval=True, do_predict=True, output_dir=".")
    after = _contents(project)
    assert before.items() <= after.items()
    # A name that outputs.py does not list would have no guard.
    recorded = read_json(outputs.RECORD)["files"]
    unguarded = [path for path in after.keys() - before if not any(map(path.is_relative_to, recorded))]
    assert sorted(map(str, unguarded)) == [outputs.RECORD, ".lock", "README.md"]
