"""Writing files: what a killed run leaves, what a failed write says, and what is never deleted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from bert_tf import files
from bert_tf.errors import UserError


def test_only_what_dead_writers_left_is_removed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    with files.replacing(str(tmp_path / "out")) as live:
        files.write(live, "half")
        dead = live.replace(f"-{os.getpid()}-", f"-{ended.pid}-")
        os.makedirs(os.path.join(dead, "variables"))
        far, stale = (tmp_path / f".{name}.00000000-1-0123abcd.partial" for name in "ab")
        for path in (far, stale, tmp_path / ".c.0123abcd.partial", tmp_path / "notes.partial"):
            path.touch()
        os.utime(stale, (0, 0))
        files._remove_abandoned.__wrapped__(str(tmp_path))
    assert sorted(os.listdir(tmp_path)) == [far.name, "notes.partial", "out"]


def test_a_write_clears_its_folder(tmp_path):
    (tmp_path / ".1.0123abcd.partial").mkdir()
    files.write(str(tmp_path / "a"), "text")
    assert os.listdir(tmp_path) == ["a"]


def test_a_failed_write_names_the_users_path_and_the_systems_cause(tmp_path):
    with (
        pytest.raises(UserError) as raised,
        files.new_folder(str(tmp_path / "model")) as folder,
        files.replacing(os.path.join(folder, "weights")),
    ):
        tf.io.write_file("/dev/full", "x")
    assert str(raised.value).startswith(f"Cannot write {tmp_path}/model/weights (No space left on device).")
    assert not os.listdir(tmp_path)


def test_a_failed_write_leaves_no_new_folder(tmp_path):
    with pytest.raises(KeyError), files.new_folder(str(tmp_path / "serving" / "reviews" / "1")) as folder:
        files.write(os.path.join(folder, "config.json"), "{}")
        raise KeyError
    assert not os.listdir(tmp_path)


def test_deleting_a_folder_spares_what_its_links_lead_to(tmp_path):
    files.write(str(tmp_path / "data" / "reviews.csv"), "text")
    (tmp_path / "step-1").mkdir()
    (tmp_path / "step-1" / "link").symlink_to(tmp_path / "data")
    files.remove(str(tmp_path / "step-1"))
    assert os.listdir(tmp_path) == ["data"] and os.listdir(tmp_path / "data") == ["reviews.csv"]


def test_a_remote_folder_is_downloaded_whole():
    files.write("ram://download/model/onnx/model.onnx", "weights")
    with files.downloaded("ram://download/model/") as local:
        assert Path(local, "onnx", "model.onnx").read_text() == "weights"
