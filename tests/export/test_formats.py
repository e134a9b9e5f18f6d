"""Exports in every format and precision: they answer as their source does, or are refused."""

import functools
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st

import bert_tf
from bert_tf.export import engine, export_report, samples, saved_model
from bert_tf.tasks import agreement
from tests.export.conftest import check_here
from tests.export.dev_sets import binary_answers, largest_difference
from tests.export.models import model_flags
from tests.support import (
    PEERS_PYTHON,
    ROOT,
    SMALL_CLASSIFIER,
    needs_peers,
    read_json,
    refusal,
    run,
)

PORTABLE = ("litert", "onnx")
TEXTS = ["", "🙂 北京", " ".join(list(samples.SENTENCES)[:10]), *list(samples.SENTENCES)[:20]]
EXAMPLES = read_json(SMALL_CLASSIFIER / "expected.json")["examples"]


def inputs_for(name):
    seconds = [TEXTS[at - 1] for at in range(len(TEXTS))]
    columns = {
        "classifier": {"text": TEXTS, "text_b": seconds},
        "squad": {"question": seconds, "context": TEXTS},
        "chooser": {
            "context": TEXTS,
            "choices": [["Yes.", second or "So.", "No, never."] for second in seconds],
        },
        "fill_mask": {"text": [text.replace(" ", " [MASK] ", at % 3) for at, text in enumerate(TEXTS)]},
    }.get(name, {"text": TEXTS})
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The flags that name each model, and two more that are others with a flag."""
    variants = {
        "fill_mask": ("embedder", {"task": "fill_mask"}),
        "windows": ("multi_label", {"truncation": "windows", "max_seq_length": 24}),
    }

    @functools.cache
    def get(name):
        if name in variants:
            return get(variants[name][0]) | variants[name][1]
        return model_flags(name, tmp_path_factory.mktemp(name) / "model")

    return get


@pytest.fixture(scope="module")
def expected(source, tmp_path_factory):
    return functools.cache(
        lambda name: binary_answers(inputs_for(name), tmp_path_factory.mktemp(name), **source(name))
    )


@pytest.fixture(scope="module")
def export(source, tmp_path_factory):
    @functools.cache
    def get(name, format, precision="float32"):
        folder = tmp_path_factory.mktemp(name)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(saved_model, "check_in_fresh_process", check_here)
            run("export_saved_model", export_dir=folder, format=format, precision=precision, **source(name))
        return folder / "1"

    return get


@pytest.mark.parametrize("format", PORTABLE)  # test_signatures.py has the SavedModels.
@pytest.mark.parametrize(
    "name", ["classifier", "squad", "tagger", "chooser", "embedder", "fill_mask", "windows"]
)
def test_float32_gives_the_sources_answers_and_offsets(export, expected, name, format):
    predictor, inputs = bert_tf.Predictor(export(name, format)), inputs_for(name)
    assert largest_difference(predictor.predict(inputs), expected(name)) < 1e-4
    assert largest_difference([predictor.predict([row])[0] for row in inputs[:5]], expected(name)[:5]) < 1e-4
    assert predictor.predict([]) == []


@pytest.mark.parametrize(
    ("name", "format", "precision"),
    [
        *(("classifier", format, "int8") for format in PORTABLE),
        ("fill_mask", "litert", "int8"),
        ("embedder", "saved_model", "int8"),
        ("regressor", "saved_model", "bfloat16"),
    ],
)
def test_fewer_bits_stay_close_whatever_shares_the_batch(export, expected, name, format, precision):
    folder, inputs = export(name, format, precision), inputs_for(name)
    predictor = bert_tf.Predictor(folder)
    answers = predictor.predict(inputs)
    assert agreement.agreement(expected(name), answers).value >= 0.8
    assert 1e-6 < agreement.difference(expected(name), answers) < 0.1
    assert agreement.difference([predictor.predict([row])[0] for row in inputs], answers) < 0.02


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_only_built_in_ops_are_used(export, precision):
    graph = onnx.load(next(export("classifier", "onnx", precision).glob("onnx/*.onnx")))
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    interpreter = Interpreter(str(export("classifier", "litert", precision) / "model.tflite"))
    names = {op["op_name"] for op in interpreter._get_ops_details()}
    assert "FULLY_CONNECTED" in names and not any(name.startswith("Flex") for name in names)


@needs_peers
@pytest.mark.parametrize("format", PORTABLE)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("int8", 0.1)])
def test_a_runtime_and_a_tokenizer_library_give_the_originals_logits(export, format, precision, tolerance):
    script, example = ROOT / "tools/ask_export.py", EXAMPLES[0]
    arguments = [export("classifier", format, precision), example["text_a"], example["text_b"]]
    found = json.loads(subprocess.run([PEERS_PYTHON, script, *arguments], capture_output=True).stdout)
    assert found["input_ids"] == example["input_ids"][: sum(example["input_mask"])]
    np.testing.assert_allclose(found["logits"], example["logits"], atol=tolerance)


@pytest.mark.parametrize("format", PORTABLE)
def test_threads_may_share_a_predictor(export, expected, format):
    predictor = bert_tf.Predictor(export("tagger", format))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda row: predictor.predict([row])[0], inputs_for("tagger")))
    assert largest_difference(answers, expected("tagger")) < 1e-4


@pytest.mark.parametrize("format", PORTABLE)
def test_search_finds_with_an_export_what_it_finds_with_the_source(export, source, tmp_path, format):
    documents, queries = list(samples.SENTENCES), list(samples.SENTENCES.values())[:4]
    models = source("embedder")["init_checkpoint"], export("embedder", format)
    first, second = (
        bert_tf.Index.build(model, documents, tmp_path / str(at)).search(queries, top_k=3)
        for at, model in enumerate(models)
    )
    assert largest_difference(first, second) < 1e-4
    assert largest_difference(first, bert_tf.Index(tmp_path / "0", models[1]).search(queries, top_k=3)) < 1e-4


def test_an_eval_file_scores_both_and_a_loss_is_refused(source, expected, tmp_path, capsys):
    rows = [
        row | {"label": it["label"]}
        for row, it in zip(inputs_for("classifier"), expected("classifier"), strict=True)
    ]
    rows[-1]["label"] = "neutral" if rows[-1]["label"] != "neutral" else "entailment"
    (tmp_path / "dev.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[3:]))
    flags = {"format": "litert", "eval_file": tmp_path / "dev.jsonl", **source("classifier")}
    run("export_saved_model", export_dir=tmp_path / "out", **flags)
    report = read_json(tmp_path / "out/1" / export_report.REPORT)
    assert report["source"]["metrics"]["accuracy"] == report["export"]["metrics"]["accuracy"] == 0.95
    assert "latency, ms" in capsys.readouterr().out
    assert bert_tf.Predictor(tmp_path / "out/1").evaluate(rows[3:])["accuracy"] == 0.95

    with pytest.MonkeyPatch.context() as patch:
        sound = bert_tf.export.litert_model.LiteRtEngine.run
        patch.setattr(
            bert_tf.export.litert_model.LiteRtEngine,
            "run",
            lambda self, inputs: {"logits": -sound(self, inputs)["logits"]},
        )
        flags |= {"export_dir": tmp_path / "out"}
        assert "over --max_loss=1" in refusal(capsys, "export_saved_model", precision="int8", **flags)
        del flags["eval_file"]
        assert "does not answer as its source" in refusal(capsys, "export_saved_model", **flags)
    assert os.listdir(tmp_path / "out") == ["1"]


def test_mistakes_are_explained(export, source, tmp_path, capsys):
    def exporting(**flags):
        flags = {"init_checkpoint": SMALL_CLASSIFIER, "export_dir": tmp_path / "out"} | flags
        return refusal(capsys, "export_saved_model", **flags)

    def predicting(folder, **flags):
        return refusal(capsys, "predict", init_checkpoint=folder, text="A boat.", **flags)

    folder = export("embedder", "litert")
    assert "has no bfloat16" in exporting(format="onnx", precision="bfloat16")
    assert "--max_loss has no effect without --eval_file" in exporting(max_loss=2)
    assert "with a BiLSTM cannot" in exporting(format="onnx", **source("feature_tagger"))
    assert "Name the checkpoint that it was exported from" in exporting(init_checkpoint=folder)
    assert f"Name one, such as {folder}" in predicting(folder.parent)
    assert f"name {folder}." in predicting(folder / "model.tflite")
    assert "--pooling was fixed" in predicting(folder, pooling="cls")
    assert "exported for embedding" in predicting(folder, task="fill_mask")

    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "model.tflite").write_bytes((folder / "model.tflite").read_bytes()[:5000])
    assert "model.tflite" in predicting(copy)
    config = read_json(copy / "config.json")
    config["bert_tf"]["export"]["format_version"] += 1
    (copy / "config.json").write_text(json.dumps(config))
    assert "Upgrade bert-tf" in predicting(copy)


@given(st.lists(st.integers(1, 2000), min_size=1, max_size=80), st.integers(1, 40))
def test_calls_cover_every_row_within_the_limits(lengths, most_rows):
    lengths = np.sort(lengths)
    cuts = engine.cuts(lengths, most_rows)
    sizes = np.diff(cuts)
    assert (cuts[0], cuts[-1]) == (0, len(lengths)) and 0 < sizes.min() <= sizes.max() <= most_rows
    assert all((sizes == 1) | (sizes * lengths[np.array(cuts[1:]) - 1] <= 1024))


def test_short_and_long_rows_go_into_different_calls():
    assert engine.cuts(np.array([5, 5, 6, 6, 60, 61]), 32) == [0, 4, 6]
