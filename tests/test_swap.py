"""A model folder is the whole old model or the whole new one, wherever its overwrite stops."""

import itertools
import json
import os
import random
import shutil
import signal
import time
import uuid

import pytest

from bert_tf import files, outputs, swap


def _model(name, *more):
    config = json.dumps({"name": name, "bert_tf": {"format_version": 1}})
    return {"config.json": config} | {file: f"{name} {file}" for file in ("model.safetensors", *more)}


OLD = _model("old", "vocab.txt", "modules.json", "1_Pooling/config.json")
NEW = _model("new", "vocab.json", "merges.txt", "2_Dense/model.safetensors")
DATA = {"reviews.csv": "text,label\n"}


def _write(folder, model):
    with outputs.replacing_model(str(folder)) as new:
        for name, content in model.items():
            files.write(os.path.join(new, name), content)


def _read(folder):
    """What any program would find there. To it, a link that leads nowhere is no file."""
    paths = {name: os.path.join(folder, name) for name in files.names_under(str(folder))}
    return {name: files.gfile.GFile(path).read() for name, path in paths.items() if files.gfile.exists(path)}


@pytest.fixture
def folder(tmp_path):
    files.write(str(tmp_path / "out" / "reviews.csv"), DATA["reviews.csv"])
    _write(tmp_path / "out", OLD)
    return tmp_path / "out"


def test_every_state_on_the_way_is_one_whole_model_and_can_be_overwritten(folder, tmp_path, monkeypatch):
    states, numbers = [], itertools.count()

    def copying_first(change):
        def changed(*arguments, **keywords):
            states.append(tmp_path / str(next(numbers)))
            with monkeypatch.context() as plain:
                plain.setattr(os, "symlink", symlink)
                shutil.copytree(folder, states[-1], symlinks=True)
            return change(*arguments, **keywords)

        return changed

    symlink = os.symlink
    with monkeypatch.context() as patched:
        for name in ("link", "symlink", "replace", "remove", "rmdir"):
            patched.setattr(os, name, copying_first(getattr(os, name)))
        _write(folder, NEW)

    found = [_read(state) for state in states]
    assert OLD | DATA in found and NEW | DATA in found
    assert all(state in (OLD | DATA, NEW | DATA) for state in found)
    for state in (folder, *states):
        _write(state, _model("third"))
        assert _read(state) == _model("third") | DATA
        assert not [path for path in state.rglob("*") if path.is_symlink() or path.name == swap.FOLDER]


@pytest.mark.slow
def test_kills_at_twenty_random_moments_each_leave_one_whole_model(folder):
    moments = random.Random(0)
    for _ in range(20):
        child = os.fork()
        if child == 0:
            try:
                for model in itertools.cycle([NEW, OLD]):
                    _write(folder, model)
            finally:
                os._exit(1)
        time.sleep(moments.uniform(0.01, 0.1))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        assert _read(folder) in (OLD | DATA, NEW | DATA)


def test_a_failed_write_leaves_the_old_model(folder):
    with pytest.raises(ZeroDivisionError), outputs.replacing_model(str(folder)) as new:
        files.write(os.path.join(new, "model.safetensors"), "half")
        raise ZeroDivisionError
    assert _read(folder) == OLD | DATA


def test_without_links_a_folder_never_has_a_config_beside_another_models_files(monkeypatch):
    bucket, rename, states = f"ram://{uuid.uuid4().hex}", files.gfile.rename, []
    _write(bucket, OLD)

    def renaming(*arguments, **keywords):
        states.append(_read(bucket))
        rename(*arguments, **keywords)

    monkeypatch.setattr(files.gfile, "rename", renaming)
    _write(bucket, NEW)
    assert _read(bucket) == NEW
    assert all(state == OLD or "config.json" not in state for state in states)
