"""convert_checkpoint. That other code opens its output is shown in parity/test_formats.py."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from bert_tf.checkpoints import name_table
from bert_tf.checkpoints.conversion import convert
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.errors import UserError
from tests.checkpoints.models import assert_same, random_checkpoint
from tests.support import ROOT, SMALL_CLASSIFIER, refusal, run


@pytest.mark.parametrize("format_name", ["huggingface", "tf1", "keras_hub"])
def test_heads_labels_casing_and_gelu_survive(tmp_path, format_name):
    checkpoint = random_checkpoint(
        "classification",
        ("pooler", "classifier"),
        config={"hidden_act": "gelu_erf", "layer_norm_eps": 1e-5, "attention_probs_dropout_prob": 0.2},
        labels=("好", "NA", "007"),
        do_lower_case=False,
        settings={"max_seq_length": 12},
        global_step=40,
    )
    report = convert(checkpoint, format_name, str(tmp_path / "out"))
    assert_same(load_checkpoint(str(tmp_path / "out")), checkpoint)
    assert ("tanh form" in " ".join(report.warnings)) == (format_name != "huggingface")


def test_it_prints_the_fate_of_every_variable(tmp_path, capsys):
    run("convert_checkpoint", init_checkpoint=SMALL_CLASSIFIER, output_dir=tmp_path / "out")
    *lines, last = capsys.readouterr().out.splitlines()
    variable_map = dict(map(str.strip, line.split(" -> ")) for line in lines)
    assert variable_map.keys() == dict(tf.train.list_variables(str(SMALL_CLASSIFIER))).keys()
    assert (variable_map["output_weights"], variable_map["output_weights/adam_m"]) == (
        "classifier.weight",
        "(optimizer state)",
    )
    assert "Read back" in last


def test_tf1_keeps_a_tagger_and_says_what_googles_code_would_miss(tmp_path):
    tagger = random_checkpoint("tagging", ("classifier",), config={"left_to_right": True})
    warnings = " ".join(convert(tagger, "tf1", str(tmp_path)).warnings)
    assert all(cause in warnings for cause in ("expects a pooler", "left-to-right", "no such task"))
    assert_same(load_checkpoint(str(tmp_path)), tagger)


def test_a_head_that_the_format_cannot_hold_is_reported(tmp_path):
    report = convert(random_checkpoint("squad", ("span",)), "keras_hub", str(tmp_path))
    assert report.variable_map["span/kernel"] == "(not held by the format)"
    assert all(cause in " ".join(report.warnings) for cause in ("the span head", "expects a pooler"))
    assert load_checkpoint(str(tmp_path)).task is None

    weights = tmp_path / "model.weights.h5"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"model\.weights\.h5 is truncated"):
        load_checkpoint(str(tmp_path))


def test_a_bilstm_takes_the_head_above_it_along(tmp_path):
    tagger = random_checkpoint("tagging", ("classifier",))
    tagger.weights["bilstm/kernel"] = np.ones((2, 2), np.float32)
    assert "cannot hold the bilstm head" in convert(tagger, "tf1", str(tmp_path)).warnings[0]
    assert not load_checkpoint(str(tmp_path)).has("classifier")


def test_keras_hub_refuses_what_it_would_run_wrongly(tmp_path):
    with pytest.raises(UserError, match="left-to-right"):
        convert(random_checkpoint(config={"left_to_right": True}), "keras_hub", str(tmp_path / "out"))


def test_nothing_is_overwritten(tmp_path, capsys):
    (tmp_path / "thesis.txt").touch()
    for output in (tmp_path, tmp_path / "thesis.txt"):
        message = refusal(capsys, "convert_checkpoint", init_checkpoint=SMALL_CLASSIFIER, output_dir=output)
        assert "already exists" in message


def test_a_copy_that_fails_the_check_is_not_published(tmp_path, monkeypatch):
    write = name_table.StoredName.write
    monkeypatch.setattr(name_table.StoredName, "write", lambda entry, weight: write(entry, weight) * 2)
    with pytest.raises(UserError, match="nothing was written"):
        convert(random_checkpoint(), "tf1", str(tmp_path / "out"))
    assert os.listdir(tmp_path) == []


def test_a_diverged_model_is_refused(tmp_path):
    checkpoint = random_checkpoint()
    checkpoint.weights["pooler/bias"][0] = np.nan
    with pytest.raises(UserError, match="pooler/bias holds NaN"):
        convert(checkpoint, "huggingface", str(tmp_path))


def test_the_script_in_tools():
    script = subprocess.run(
        [sys.executable, ROOT / "tools/convert_checkpoint.py"], capture_output=True, text=True
    )
    assert script.returncode == 2
    assert "--init_checkpoint" in script.stderr
