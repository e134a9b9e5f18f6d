"""The folder that `export_saved_model` writes, and the check that guards it."""

import dataclasses
import logging
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from bert_tf import UserError
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.export import export, export_check, samples, saved_model, server_files
from bert_tf.export.signatures import Signature
from tests.export.models import NAMES
from tests.support import GOOGLE_TINY, SMALL_CLASSIFIER, needs_shared, read_json, refusal, run

pytestmark = pytest.mark.slow

OUTPUTS = {
    "classifier": "label confidence probabilities",
    "multi_label": "label probabilities",
    "regressor": "score",
    "squad": "answer score start end no_answer_score",
    "tagger": "entities types starts ends scores count",
    "feature_tagger": "entities types starts ends scores count",
    "chooser": "choice probabilities",
    "embedder": "embedding",
}


def toy(function, traced=None):
    """A servable of floats `x`, whose graph holds `traced` where the model has `function`."""
    specs, sample = {"x": tf.TensorSpec([None], tf.float32, "x")}, {"x": tf.constant([1.0, 2.0])}

    def answer(forward, inputs):
        return {"y": (function if tf.executing_eagerly() else traced or function)(inputs["x"])}

    return saved_model.Servable(
        tf.train.Checkpoint(), {"serving_default": Signature(specs, answer, dict, sample)}, {}
    )


def publish(servable, checkpoint, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "reusable_encoder", lambda _: servable)
        return export.export_encoder(checkpoint, folder)


@pytest.fixture(scope="module")
def small():
    return load_checkpoint(str(SMALL_CLASSIFIER))


@pytest.mark.parametrize("name", NAMES)
def test_the_signatures_have_the_outputs_that_the_manual_names(exported, name):
    model = exported(name)
    assert set(model.served.signatures["serving_default"].outputs) == set(OUTPUTS[name].split())
    assert ("fill_mask" in model.served.signatures) == (name == "embedder")
    assert "tokens" in model.served.signatures


def test_the_server_can_read_its_files(exported):
    folder = exported("classifier").folder
    models = text_format.Parse((folder.parent / "models.config").read_text(), ModelServerConfig())
    [model] = models.model_config_list.config
    assert (model.name, model.base_path, model.model_platform) == (
        "classifier",
        str(folder.parent),
        "tensorflow",
    )
    for name, pads in (("classifier", "true"), ("chooser", "false")):
        text = (exported(name).folder.parent / "batching.config").read_text()
        assert f"pad_variable_length_inputs: {pads}" in text.splitlines()

    records = tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests"))
    requests = [PredictionLog.FromString(data).predict_log.request for data in records.as_numpy_iterator()]
    assert [request.model_spec.signature_name for request in requests] == ["serving_default", "tokens"]
    notes = read_json(folder / "assets.extra/bert_tf.json")
    assert (notes["format_version"], notes["labels"]) == (1, ["contradiction", "entailment", "neutral"])


def test_python_loads_it_without_warnings(exported, caplog, monkeypatch):
    model = exported("regressor")
    for name in ("tensorflow", "absl"):  # The binaries silence these, which would leave nothing to find.
        monkeypatch.setattr(logging.getLogger(name), "filters", [])
        monkeypatch.setattr(logging.getLogger(name), "propagate", True)
        caplog.set_level(logging.WARNING, name)
    loaded = tf.saved_model.load(str(model.folder))
    score = loaded.signatures["serving_default"](text=tf.constant(["A boat."]))["score"]
    np.testing.assert_allclose(score, model.served(text=["A boat."])["score"], atol=1e-5)
    assert "gradient" not in caplog.text
    assert b"_gradient_op_type" not in (model.folder / "saved_model.pb").read_bytes()


@needs_shared
def test_weights_are_stored_once(tmp_path, quick_check, monkeypatch):
    monkeypatch.setattr(samples, "COUNT", 12)
    run("export_saved_model", init_checkpoint=GOOGLE_TINY, export_dir=tmp_path)
    weights = load_checkpoint(str(GOOGLE_TINY)).weights
    used = sum(value.nbytes for name, value in weights.items() if not name.startswith(("pooler", "next_")))
    size = sum(
        path.stat().st_size
        for path in tmp_path.rglob("*")
        if "assets.extra" not in path.parts and path.is_file()
    )
    assert used < size <= 1.1 * used + (GOOGLE_TINY / "vocab.txt").stat().st_size


def test_versions_count_up_and_edited_configs_stay(tmp_path, small, quick_check):
    assert publish(toy(tf.tanh), small, str(tmp_path)) == str(tmp_path / "1")
    (tmp_path / "batching.config").write_text("max_batch_size { value: 7 }\n")
    shutil.copytree(tmp_path / "1", tmp_path / "009")
    assert publish(toy(tf.tanh), small, str(tmp_path)) == str(tmp_path / "10")
    assert sorted(os.listdir(tmp_path)) == ["009", "1", "10", "batching.config", "models.config"]
    assert (tmp_path / "batching.config").read_text() == "max_batch_size { value: 7 }\n"


def test_a_kept_config_that_would_pad_choices_stops_the_export(source, tmp_path, capsys):
    server_files.write_configs(str(tmp_path), may_pad=True)
    assert "false choices" in refusal(capsys, "export_saved_model", export_dir=tmp_path, **source("chooser"))
    assert not (tmp_path / "1").exists()


def test_an_export_that_fails_its_check_is_not_published(tmp_path, small):
    with pytest.raises(
        UserError, match=r"not published.\nserving_default: y differs from what the model gives"
    ):
        publish(toy(tf.tanh, lambda x: tf.tanh(x) + 0.001), small, str(tmp_path))
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda x: tf.function(tf.tanh, jit_compile=True)(x), "compiled by XLA"),
        (lambda x: tf.ensure_shape(tf.py_function(tf.tanh, [x], tf.float32), [None]), "run: EagerPyFunc"),
        (tf.reduce_sum, "y is not a dense tensor with the batch first"),
        (lambda x: x[1:], r"shape (1,) for a batch of 2"),
        (lambda x: tf.cast(x, tf.float16), "y is float16"),
    ],
)
def test_the_check_finds_what_the_server_would_refuse(tmp_path, small, monkeypatch, function, fault):
    found = []
    monkeypatch.setattr(
        saved_model, "check_in_fresh_process", lambda path: found.extend(export_check.faults(path))
    )
    publish(toy(function), small, str(tmp_path))
    assert fault in " ".join(found)


def test_the_check_imports_nothing_of_ours():
    with open(export_check.__file__, encoding="utf-8") as file:
        assert not [
            line for line in file if line.lstrip().startswith(("import bert_tf", "from bert_tf", "from ."))
        ]


def test_mistakes_are_explained(exported, tmp_path, small, capsys):
    def message(**flags):
        return refusal(
            capsys,
            "export_saved_model",
            **{"init_checkpoint": SMALL_CLASSIFIER, "export_dir": tmp_path / "out"} | flags,
        )

    assert "name the folder above it" in message(export_dir=exported("classifier").folder)
    assert "--top_k has no effect with --reusable_encoder" in message(reusable_encoder=True, top_k=3)
    assert "no trained masked_lm" in message(task="fill_mask")
    diverged = small.weights | {"classifier/bias": np.full(3, np.nan, np.float32)}
    write_model_folder(dataclasses.replace(small, weights=diverged), str(tmp_path / "diverged"))
    assert "training diverged" in message(init_checkpoint=tmp_path / "diverged")
    assert not (tmp_path / "out").exists()
