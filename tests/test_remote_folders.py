"""Folders on an object store, which cannot rename them in one step. TensorFlow's ram:// stands in for gs://."""

import uuid

import numpy as np
import pytest

from bert_tf import files
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.training.resume import Checkpoints
from tests import samples
from tests.support import SMALL_CLASSIFIER, run

pytestmark = pytest.mark.slow


@pytest.fixture
def uploads(monkeypatch):
    """The paths that were copied to. To rename a remote folder is an error."""
    paths, copy, rename = [], files.gfile.copy, files.gfile.rename

    def renaming(source, target, overwrite=False):
        assert files.is_local(source) or not files.gfile.isdir(source)
        rename(source, target, overwrite)

    monkeypatch.setattr(files.gfile, "rename", renaming)
    monkeypatch.setattr(
        files.gfile,
        "copy",
        lambda source, target, **more: copy(source, target, **more) or paths.append(target),
    )
    return paths


@pytest.fixture
def bucket():
    return f"ram://{uuid.uuid4().hex}"


def test_a_version_is_whole_before_serving_can_load_it(uploads, bucket):
    run("export_saved_model", init_checkpoint=SMALL_CLASSIFIER, export_dir=bucket)
    version = [path for path in uploads if path.startswith(f"{bucket}/1/")]
    assert len(version) > 3 and version[-1] == f"{bucket}/1/saved_model.pb"


def test_a_conversion_is_uploaded_with_its_config_last(uploads, bucket):
    run("convert_checkpoint", init_checkpoint=SMALL_CLASSIFIER, output_dir=bucket)
    assert uploads[-1] == f"{bucket}/config.json"
    assert load_checkpoint(bucket).weights.keys() == load_checkpoint(str(SMALL_CLASSIFIER)).weights.keys()


@pytest.mark.parametrize("format", ["tf1", "keras_hub"])
def test_a_conversion_to_another_format_loads_again(bucket, format):
    run("convert_checkpoint", init_checkpoint=SMALL_CLASSIFIER, output_dir=bucket, format=format)
    np.testing.assert_equal(load_checkpoint(bucket).weights, load_checkpoint(str(SMALL_CLASSIFIER)).weights)


def test_a_checkpoint_whose_upload_was_cut_short_is_never_used(uploads, bucket, tmp_path, capsys):
    flags = {
        "init_checkpoint": SMALL_CLASSIFIER, "input_file": samples.write_corpus(tmp_path / "corpus.txt"),
        "do_train": True, "max_seq_length": 24, "num_train_steps": 4, "save_checkpoints_steps": 2, "output_dir": bucket,
    }  # fmt: skip
    run("run_pretraining", **flags)
    last = [path for path in uploads if "/step-4/" in path][-1]
    assert last.endswith("/state.json")
    unbroken = load_checkpoint(bucket).weights
    files.remove(last)
    assert Checkpoints(bucket).steps() == [2]
    run("run_pretraining", **flags)
    assert "Resuming from step 2" in capsys.readouterr().err
    np.testing.assert_equal(load_checkpoint(bucket).weights, unbroken)
