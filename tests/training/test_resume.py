"""Whatever ends a run, the same command ends with the weights of an unbroken one."""

import json
import random
import shutil
import signal
import time

import pytest

from bert_tf import files
from bert_tf.training.resume import Checkpoints
from tests import samples
from tests.support import REFERENCE, SMALL_CLASSIFIER, cluster, read_json, refusal, run, spawn

pytestmark = pytest.mark.slow
STEPS = 120


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """Pretraining on text, with dropout, over several epochs."""
    corpus = samples.write_corpus(tmp_path_factory.mktemp("data") / "corpus.txt")
    return {
        "init_checkpoint": SMALL_CLASSIFIER, "input_file": corpus, "do_train": True, "max_seq_length": 24,
        "train_batch_size": 6, "num_train_steps": STEPS, "num_warmup_steps": 5, "save_checkpoints_steps": 7,
        "learning_rate": 1e-3,
    }  # fmt: skip


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run("run_pretraining", **flags, output_dir=folder)
    return folder


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def wait_for_step(process, folder, step):
    while max(Checkpoints(str(folder)).steps(), default=0) < step:
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def test_kills_and_signals_lose_nothing(flags, unbroken, tmp_path):
    rng = random.Random(0)
    for number, step in [
        (signal.SIGKILL, 7),
        (signal.SIGTERM, 28),
        (signal.SIGKILL, 49),
        (signal.SIGINT, 70),
    ]:
        process = spawn("run_pretraining", **flags, output_dir=tmp_path)
        wait_for_step(process, tmp_path, step)
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(number)
        _, errors = process.communicate(timeout=120)
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert f"Saved step {Checkpoints(str(tmp_path)).steps()[0]}." in errors
        assert not any(noise in errors for noise in ("Traceback", "WARNING", "tensorflow", "I0000"))
    run("run_pretraining", **flags, output_dir=tmp_path)
    assert weights(tmp_path) == weights(unbroken)


def test_a_killed_worker_loses_nothing(flags, tmp_path):
    def start(folder):
        return [
            spawn("run_pretraining", env, **flags, do_eval=True, output_dir=tmp_path / folder)
            for env in cluster()
        ]

    chief, other = start("broken")
    wait_for_step(chief, tmp_path / "broken", 21)
    other.kill()
    assert "Lost contact with another worker" in chief.communicate(timeout=300)[1]
    for folder in ("broken", "whole"):
        workers = start(folder)
        outputs = [worker.communicate(timeout=300) for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0], outputs
        assert ["masked_lm_loss" in output for output, _ in outputs] == [True, False]
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    assert len(list((tmp_path / "whole" / "logs").iterdir())) == 1


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.data-00000-of-00001", "state.json"])
def test_a_torn_checkpoint_is_passed_over(flags, unbroken, tmp_path, capsys, name):
    shutil.copytree(unbroken / "checkpoints", tmp_path / "checkpoints")
    torn = tmp_path / "checkpoints" / f"step-{STEPS}" / name
    torn.write_bytes(torn.read_bytes()[:-100] + bytes(100))
    run("run_pretraining", **flags, output_dir=tmp_path)
    assert "Resuming from step 119" in capsys.readouterr().err
    assert weights(tmp_path) == weights(unbroken)


def test_it_resumes_in_a_folder_with_a_tilde_and_brackets(flags, unbroken, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(unbroken / "checkpoints/step-119", tmp_path / "run[1]/checkpoints/step-119")
    run("run_pretraining", **flags, output_dir="~/run[1]")
    assert "Resuming from step 119" in capsys.readouterr().err
    assert weights(tmp_path / "run[1]") == weights(unbroken)


def test_a_full_disk_leaves_the_checkpoint_before(flags, unbroken, tmp_path, capsys, monkeypatch):
    write = files.write

    def filling_up(path, content):
        if ".step-21." in path:
            raise OSError("No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write", filling_up)
        assert "No space left" in refusal(capsys, "run_pretraining", **flags, output_dir=tmp_path)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["step-14", "step-7"]
    run("run_pretraining", **flags, output_dir=tmp_path)
    assert weights(tmp_path) == weights(unbroken)


def test_another_run_is_refused_by_what_differs(flags, unbroken, tmp_path, capsys):
    before = weights(unbroken)
    for change, cause in [
        ({"input_file": samples.write_corpus(tmp_path / "other.txt", 13)}, "the training data"),
        ({"init_checkpoint": REFERENCE / "finetuned_squad"}, "the initial model"),
        ({"learning_rate": 0.5}, "--learning_rate"),
        ({"num_train_steps": 10}, "the number of steps"),
    ]:
        assert cause in refusal(capsys, "run_pretraining", **flags | change, output_dir=unbroken)
    assert weights(unbroken) == before


def test_a_finished_run_can_grow_or_be_replaced(flags, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    for change in ({"num_train_steps": STEPS + 2}, {"num_train_steps": 8, "overwrite_output_dir": True}):
        run("run_pretraining", **flags | change, output_dir=tmp_path)
        assert read_json(tmp_path / "config.json")["bert_tf"]["global_step"] == change["num_train_steps"]
    assert Checkpoints(str(tmp_path)).steps() == [8, 7]
    assert len(list((tmp_path / "logs").iterdir())) == 1


def test_a_newer_format_is_refused(flags, unbroken, tmp_path, capsys):
    shutil.copytree(unbroken / "checkpoints", tmp_path / "checkpoints")
    state = tmp_path / "checkpoints" / f"step-{STEPS}" / "state.json"
    state.write_text(json.dumps(read_json(state) | {"format_version": 99}))
    assert "Upgrade bert-tf" in refusal(capsys, "run_pretraining", **flags, output_dir=tmp_path)


def test_a_non_finite_loss_stops_the_run(flags, tmp_path, capsys):
    wild = flags | {"learning_rate": 1e30, "save_checkpoints_steps": 1}
    assert "not finite" in refusal(capsys, "run_pretraining", **wild, output_dir=tmp_path)
    assert Checkpoints(str(tmp_path)).latest().step >= 1
    assert not (tmp_path / "model.safetensors").exists()
