"""Exports in every format and precision: they answer as their source does, or are refused."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import bert_tf
from bert_tf.export import report, samples
from bert_tf.runtime.engines import LiteRtEngine
from bert_tf.tasks import agreement
from tests.export.dev_sets import largest_difference
from tests.export.models import SENTENCES, inputs_for
from tests.support import SMALL_CLASSIFIER, read_json, refusal, run

pytestmark = pytest.mark.slow

PORTABLE = ("litert", "onnx")


def int8_matrices(folder):
    if (folder / "model.tflite").exists():
        tensors = Interpreter(str(folder / "model.tflite")).get_tensor_details()
        return sorted(
            tuple(sorted(each["shape"])) for each in tensors if each["quantization_parameters"]["scales"].size
        )
    graph = onnx.load(folder / "onnx/model_quantized.onnx").graph
    kernels = {node.input[1] for node in graph.node if node.op_type == "MatMulInteger"}
    return sorted(tuple(sorted(each.dims)) for each in graph.initializer if each.name in kernels)


@pytest.mark.parametrize(
    ("name", "format", "precision"),
    [
        *(("classifier", format, "int8") for format in PORTABLE),
        ("embedder", "saved_model", "int8"),
        ("regressor", "saved_model", "bfloat16"),
    ],
)
def test_fewer_bits_stay_close_whatever_shares_the_batch(export, expected, name, format, precision):
    predictor, inputs = bert_tf.Predictor(export(name, format, precision)), inputs_for(name)
    answers = predictor.predict(inputs)
    assert agreement.agreement(expected(name), answers).value >= 0.9
    assert 1e-6 < agreement.difference(expected(name), answers) < 0.05
    assert agreement.difference([predictor.predict([row])[0] for row in inputs], answers) < 0.02


@pytest.mark.parametrize("format", PORTABLE)
def test_int8_leaves_the_pooler_and_the_head_in_float32(export, format):
    folder, wide = (
        export("classifier", format, "int8"),
        read_json(SMALL_CLASSIFIER / "bert_config.json")["intermediate_size"],
    )
    assert read_json(folder / report.FILE)["kept_in_float32"] == []
    assert int8_matrices(folder) == sorted([(32, 32), (32, 96), (32, wide), (32, wide)] * 2)


def test_sensitive_products_stay_in_float32_until_the_export_agrees(
    export, source, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(samples, "COUNT", 24)
    all_int8 = read_json(export("classifier", "litert", "int8") / report.FILE)["largest_difference"]
    flags = {"format": "litert", "precision": "int8", **source("classifier")}
    run("export_saved_model", export_dir=tmp_path / "out", max_difference=0.8 * all_int8, **flags)
    figures = read_json(tmp_path / "out/1" / report.FILE)
    assert figures["largest_difference"] <= 0.8 * all_int8
    kept = figures["kept_in_float32"]
    assert kept and len(int8_matrices(tmp_path / "out/1")) == 8 - sum(
        name.startswith("layer") for name in kept
    )

    message = refusal(
        capsys, "export_saved_model", export_dir=tmp_path / "new/out", max_difference=1e-7, **flags
    )
    assert "probabilities or scores move by up to" in message
    assert os.listdir(tmp_path) == ["out"]


def test_right_labels_with_wrong_probabilities_are_refused(source, tmp_path, capsys, monkeypatch):
    sound = LiteRtEngine.run
    monkeypatch.setattr(
        LiteRtEngine, "run", lambda self, inputs: {"logits": sound(self, inputs)["logits"] / 2}
    )
    monkeypatch.setattr(samples, "COUNT", 24)
    flags = {"format": "litert", "precision": "int8", "export_dir": tmp_path / "out", **source("classifier")}
    assert "was not published" in refusal(capsys, "export_saved_model", **flags)
    assert os.listdir(tmp_path) == []


def test_an_eval_file_scores_both_and_none_of_its_texts_is_kept(
    source, expected, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(samples, "COUNT", 24)
    pairs = zip(inputs_for("classifier")[5:], expected("classifier")[5:], strict=True)
    rows = [row | {"label": answer["label"]} for row, answer in pairs]
    rows += [
        {"text": "Qzprivate Xylander", "text_b": "Qzprivate", "label": label}
        for label in ("neutral", "entailment", "contradiction")
    ]
    (tmp_path / "dev.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = {"format": "litert", "eval_file": tmp_path / "dev.jsonl", **source("classifier")}
    run("export_saved_model", export_dir=tmp_path / "out", **flags)

    figures, accuracy = read_json(tmp_path / "out/1" / report.FILE), pytest.approx(1 - 2 / len(rows))
    assert figures["source"]["metrics"]["accuracy"] == accuracy == figures["export"]["metrics"]["accuracy"]
    assert figures["sample_texts"] == 24 + len(rows)
    assert "latency, ms" in capsys.readouterr().out
    assert bert_tf.Predictor(tmp_path / "out/1").evaluate(rows)["accuracy"] == accuracy
    written = [path.read_bytes().lower() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(b"qzprivate" in content for content in written)


def test_the_samples_run_from_fragments_to_paragraphs():
    task = type("OneText", (), {"name": "classification", "input_specs": {"text": None}})
    words = np.array([len(each["text"].split()) for each in samples.inputs(task, samples.COUNT)])
    assert words.min() < 8 < np.median(words) < 30 and words.max() > 128


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_only_built_in_ops_are_used(export, precision):
    graph = onnx.load(next(export("classifier", "onnx", precision).glob("onnx/*.onnx")))
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    interpreter = Interpreter(str(export("classifier", "litert", precision) / "model.tflite"))
    names = {op["op_name"] for op in interpreter._get_ops_details()}
    assert "FULLY_CONNECTED" in names and not any(name.startswith("Flex") for name in names)


def test_a_fixed_length_gives_the_originals_logits_by_position(
    source, expected, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(samples, "COUNT", 24)
    run("export_saved_model", export_dir=tmp_path, format="litert", fixed_length=True, **source("classifier"))
    interpreter = Interpreter(str(tmp_path / "1/model.tflite"))
    interpreter.allocate_tensors()
    inputs, example = (
        interpreter.get_input_details(),
        read_json(SMALL_CLASSIFIER / "expected.json")["examples"][0],
    )
    assert [each["name"] for each in inputs] == ["input_ids", "attention_mask", "token_type_ids"]
    for each, name in zip(inputs, ("input_ids", "input_mask", "segment_ids"), strict=True):
        assert each["shape_signature"].tolist() == [1, 48]
        interpreter.set_tensor(each["index"], np.array([example[name]], np.int32))
    interpreter.invoke()
    [output] = interpreter.get_output_details()
    np.testing.assert_allclose(interpreter.get_tensor(output["index"])[0], example["logits"], atol=1e-4)

    answers = bert_tf.Predictor(tmp_path / "1").predict(inputs_for("classifier"))
    assert largest_difference(answers, expected("classifier")) < 1e-4
    with pytest.raises(bert_tf.UserError, match="Use 48 or less"):
        bert_tf.Predictor(tmp_path / "1", max_seq_length=60)


def test_the_other_libraries_files_have_the_exports_options(source, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "COUNT", 24)
    options = {"pooling": "cls", "normalize": True, "prompt": "query: ", "max_seq_length": 20}
    run("export_saved_model", export_dir=tmp_path, format="onnx", **source("embedder"), **options)
    folder = tmp_path / "1"
    assert read_json(folder / "1_Pooling/config.json")["pooling_mode_cls_token"]
    assert read_json(folder / "modules.json")[-1]["type"].endswith("Normalize")
    assert read_json(folder / "sentence_bert_config.json")["max_seq_length"] == 20
    assert read_json(folder / "tokenizer.json")["truncation"]["max_length"] == 20
    stated = read_json(folder / "config_sentence_transformers.json")
    assert stated["prompts"][stated["default_prompt_name"]] == "query: "
    own = bert_tf.Predictor(source("embedder")["init_checkpoint"], **options).predict(SENTENCES)
    assert largest_difference(bert_tf.Predictor(folder).predict(SENTENCES), own) < 1e-4


def test_search_finds_with_an_export_what_it_finds_with_the_source(export, source, tmp_path):
    queries = list(samples.SENTENCES.values())[:4]
    models = source("embedder")["init_checkpoint"], export("embedder", "litert")
    first, second = (
        bert_tf.Index.build(model, SENTENCES, tmp_path / str(at)).search(queries, top_k=3)
        for at, model in enumerate(models)
    )
    assert largest_difference(first, second) < 1e-4
    assert largest_difference(first, bert_tf.Index(tmp_path / "0", models[1]).search(queries, top_k=3)) < 1e-4


def test_mistakes_are_explained(export, source, tmp_path, capsys):
    def exporting(**flags):
        flags = {"init_checkpoint": SMALL_CLASSIFIER, "export_dir": tmp_path / "out"} | flags
        return refusal(capsys, "export_saved_model", **flags)

    def predicting(folder, **flags):
        return refusal(capsys, "predict", init_checkpoint=folder, text="A boat.", **flags)

    folder = export("embedder", "litert")
    assert "has no bfloat16" in exporting(format="onnx", precision="bfloat16")
    assert "--max_loss has no effect without --eval_file" in exporting(max_loss=2)
    assert "--fixed_length has no effect" in exporting(fixed_length=True)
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
    with pytest.raises(bert_tf.UserError, match="Upgrade bert-tf"):
        bert_tf.Predictor(copy)
