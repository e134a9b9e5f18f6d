"""The guard on writes: what it refuses, and what it counts as ours."""

import os
import shutil
import sys
from pathlib import Path

import openpyxl
import pytest

from bert_tf import outputs
from bert_tf.errors import UserError
from tests.support import ROOT

STORED = ROOT / "tests" / "stored" / "version_1"


def _touch(*names):
    for name in names:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "w") as file:
            file.write(name)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "source", ["data/a.csv", "data", "data/*.csv", "b.csv, data/a.csv", ["b.csv", "link/a.csv"]]
)
@pytest.mark.parametrize(
    "output", ["data/a.csv", "./link/../data//a.csv", "soft.csv", "file://{}/link/a.csv"]
)
def test_an_input_is_known_under_any_spelling(source, output, tmp_path):
    _touch("data/a.csv", "b.csv", "earlier.csv")
    os.symlink("data", "link")
    os.symlink("data/a.csv", "soft.csv")
    with pytest.raises(UserError, match="both an input and the output"):
        outputs.check_file(output.format(tmp_path), [None, source])
    outputs.check_file("earlier.csv", [source])
    outputs.check_file("new/folder/answers.csv", [source])
    assert not os.path.exists("new")


@pytest.mark.parametrize("folder", ["missing/..", "link/.."])
def test_a_path_that_tensorflow_and_the_system_read_differently_is_refused(folder):
    _touch("far/away/b.csv")
    os.symlink("far/away", "link")
    with pytest.raises(UserError, match="Name the place directly"):
        outputs.check_file(f"{folder}/a.csv", [])
    with pytest.raises(UserError, match="Name the place directly"), outputs.claim(folder, [], trains=True):
        pass


def test_the_file_on_standard_input_is_an_input(monkeypatch):
    _touch("a.txt")
    with open("a.txt") as file, pytest.raises(UserError, match="both an input"):
        monkeypatch.setattr(sys, "stdin", file)
        outputs.check_file("a.txt", ["-"])


def test_answers_may_lie_in_a_models_folder_but_not_replace_its_files():
    _touch("blobs/1", "model/vocab.txt", "model/answers.csv", "tf1/bert.ckpt.index", "tf1/vocab.txt")
    os.symlink("../blobs/1", "model/config.json")  # As in the Hub's cache.
    for name in ("model/vocab.txt", "model/config.json", "model/tokenizer.json", "tf1/vocab.txt"):
        with pytest.raises(UserError, match="a file of the model"):
            outputs.check_file(name, [], models=["model", "tf1/bert.ckpt"])
    for name in ("model/answers.csv", "model/answers.json", "vocab.txt"):
        outputs.check_file(name, [], models=["model", "owner/hub-name"])


def test_a_workbook_with_other_sheets_and_a_pipe_are_not_replaced():
    workbook = openpyxl.Workbook()
    workbook.save("one.xlsx")
    workbook.create_sheet("Budget")
    workbook.save("two.xlsx")
    os.mkfifo("pipe")
    outputs.check_file("one.xlsx", [])
    for name, cause in (("two.xlsx", "several sheets"), ("pipe", "a pipe"), ("one.xlsx/a", "Cannot write")):
        with pytest.raises(UserError, match=cause):
            outputs.check_file(name, [])


@pytest.mark.parametrize(
    "name", ["config.json", "merges.txt", "checkpoints/step-100/weights", "metrics.json", "predictions.csv"]
)
def test_a_file_that_is_not_ours_stops_a_run_that_needs_its_name(name):
    with outputs.claim(".", [], trains=True, evaluates=True, predicts=True):
        _touch("curves.png")
    _touch(name)  # The earlier run could have written it, but did not.
    with (
        pytest.raises(UserError, match="did not write"),
        outputs.claim(".", [], trains=True, evaluates=True, predicts=True),
    ):
        pass


def test_an_overwrite_deletes_only_our_files():
    theirs = ["train.csv", "metrics.json", "logs/server.log", "checkpoints/best.pt", "restarts/notes.txt"]
    ours = ["checkpoints/step-2/state.json", "logs/events.out.tfevents.1", "restarts/seed-1/curves.png"]
    _touch(*theirs)
    with outputs.claim(".", ["train.csv"], trains=True):
        _touch(*ours)
    with outputs.claim(".", ["train.csv"], trains=True):
        with pytest.raises(UserError, match="--overwrite_output_dir"):
            outputs.make_room(".", overwrite=False)
        outputs.make_room(".", overwrite=True)
    assert all(map(os.path.exists, theirs)) and not any(map(os.path.exists, ours))


@pytest.mark.parametrize("does", ["trains", "evaluates"])
def test_our_own_file_is_kept_when_it_is_an_input(does):
    with outputs.claim("out", [], evaluates=True):
        _touch("out/mistakes.csv")
    with pytest.raises(UserError, match="is an input"), outputs.claim("out", ["out/*.csv"], **{does: True}):
        pass
    with outputs.claim("out", ["out/mistakes.csv"], predicts=True):
        pass


def test_a_killed_runs_files_are_ours():
    with outputs.claim("out", [], trains=True):
        _touch("out/checkpoints/step-1/config.json")
        shutil.copytree("out", "killed")
    with outputs.claim("killed", [], trains=True):
        outputs.make_room("killed", overwrite=True, occupant="another run")
    assert not os.listdir("killed/checkpoints")


def test_a_run_that_writes_nothing_leaves_no_folder():
    with pytest.raises(KeyError), outputs.claim("new/out", [], trains=True):
        raise KeyError
    assert not os.listdir()


def test_a_folder_from_before_the_record_is_ours_but_for_what_the_user_added():
    shutil.copytree(STORED / "end", "out")
    shutil.copytree(STORED / "checkpoints", "out/checkpoints")
    _touch("out/metrics.json", "out/curves.png")
    with outputs.claim("out", [], trains=True):
        outputs.make_room("out", overwrite=True)
    assert not os.listdir("out/checkpoints") and not os.path.exists("out/curves.png")
    assert os.path.exists("out/metrics.json")


@pytest.mark.parametrize(
    "stopped", sorted(STORED.parent.glob("*/runs/*/stopped")), ids=lambda path: path.parent.name
)
def test_a_run_that_an_earlier_release_stopped_is_ours(stopped):
    shutil.copytree(stopped, "out")
    with outputs.claim("out", [], trains=True, evaluates=True, predicts=True):
        outputs.make_room("out", overwrite=True, occupant="another run")
    assert all("trial" in path.parts for path in Path("out").rglob("state.json"))


def test_a_newer_record_is_refused(tmp_path):
    (tmp_path / outputs.RECORD).write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="newer bert-tf"), outputs.claim(".", [], trains=True):
        pass
