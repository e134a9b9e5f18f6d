"""Foreign code opens what we write, and we open what it saved. `pytest -rP` shows the differences."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from bert_tf.checkpoints.conversion import convert
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.errors import UserError
from bert_tf.text.tokenizer import TextTokenizer
from tests.checkpoints.models import INPUTS, VOCAB, outputs_of, random_checkpoint
from tests.support import (
    GOOGLE_TINY,
    HUB_TINY,
    PEERS_PYTHON,
    SMALL_CLASSIFIER,
    SMALL_SQUAD,
    SMALL_VOCAB,
    needs_peers,
    needs_shared,
    read_json,
    run,
)

HERE = Path(__file__).parent
TEXT = "The café was Good, unbelievably."
CLASSIFIER = ("pooler", "classifier")
KERAS_INPUTS = dict(zip(("token_ids", "padding_mask", "segment_ids"), INPUTS.values(), strict=True))
ALL_POSITIONS = {"mask_positions": np.tile(np.arange(9, dtype=np.int32), (2, 1))}

# The Auto class that opens each, and after a dash the variant.
FOLDERS = {
    "AutoModel": random_checkpoint(config={"hidden_act": "gelu_erf", "layer_norm_eps": 0.01}),
    "AutoModel-relu": random_checkpoint(config={"hidden_act": "relu"}, do_lower_case=False),
    "AutoModelForPreTraining": random_checkpoint("pretraining", ("pooler", "masked_lm", "next_sentence")),
    "AutoModelForMaskedLM": random_checkpoint("pretraining", ("masked_lm",)),
    "AutoModelForCausalLM": random_checkpoint("pretraining", ("masked_lm",), config={"left_to_right": True}),
    "AutoModelForSequenceClassification": random_checkpoint(
        "classification",
        CLASSIFIER,
        labels=("好", "NA", "007"),
        settings={"problem_type": "multi_label_classification"},
    ),
    "AutoModelForSequenceClassification-regression": random_checkpoint(
        "classification", CLASSIFIER, outputs=1, settings={"problem_type": "regression"}
    ),
    "AutoModelForMultipleChoice": random_checkpoint("multiple_choice", CLASSIFIER, outputs=1),
    "AutoModelForQuestionAnswering": random_checkpoint("squad", ("span",)),
    "AutoModelForTokenClassification": random_checkpoint(
        "tagging", ("classifier",), labels=("O", "B-X", "I-X")
    ),
}


def assert_agree(ours, theirs, tolerance=1e-4):
    assert theirs
    for name, values in theirs.items():
        assert ours[name].shape == values.shape
        difference = np.abs(ours[name] - values).max()
        print(f"{name} differs by {difference:.1e}")
        assert difference < tolerance, name


def run_peer(python, script, folder, *arguments):
    np.savez(folder / "inputs.npz", **INPUTS)
    process = subprocess.run([python, HERE / script, folder, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("folder", [SMALL_CLASSIFIER, SMALL_SQUAD])
def test_the_originals_fine_tuned_heads_give_its_logits(folder):
    expected = read_json(folder / "expected.json")
    rows = expected.get("examples") or expected["features"]
    inputs = {name: np.array([row[name] for row in rows], np.int32) for name in INPUTS}
    ours = outputs_of(load_checkpoint(str(folder)), inputs)
    if folder == SMALL_CLASSIFIER:
        assert_agree(ours, {"classifier": np.array([row["logits"] for row in rows])})
    else:
        logits = np.array([(row["start_logits"], row["end_logits"]) for row in rows]).transpose(0, 2, 1)
        real = inputs["input_mask"] == 1
        assert_agree({"span": ours["span"][real]}, {"span": logits[real]})


@needs_shared
def test_the_hubs_tiny_becomes_googles_tiny(tmp_path):
    run("convert_checkpoint", init_checkpoint=HUB_TINY, output_dir=tmp_path, format="tf1")
    ours, theirs = (
        tf.train.load_checkpoint(str(path / "bert_model.ckpt")) for path in (tmp_path, GOOGLE_TINY)
    )
    assert ours.get_variable_to_dtype_map() == theirs.get_variable_to_dtype_map()
    for name in theirs.get_variable_to_shape_map():
        np.testing.assert_array_equal(ours.get_tensor(name), theirs.get_tensor(name), name, strict=True)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in GOOGLE_TINY.iterdir()}
    assert (tmp_path / "vocab.txt").read_bytes() == (GOOGLE_TINY / "vocab.txt").read_bytes()
    config = read_json(tmp_path / "bert_config.json")
    assert config.pop("bert_tf")["config"] == {"hidden_act": "gelu_erf"}
    assert config == read_json(GOOGLE_TINY / "bert_config.json")


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    root = tmp_path_factory.mktemp("transformers")
    for name, checkpoint in FOLDERS.items():
        write_model_folder(checkpoint, str(root / name))
    run_peer(PEERS_PYTHON, "open_in_transformers.py", root, TEXT)
    return root


@needs_peers
@pytest.mark.parametrize("name", FOLDERS)
def test_transformers_opens_our_folder(opened, name):
    checkpoint, facts = FOLDERS[name], read_json(opened / f"{name}.json")
    assert facts["problems"] == []
    assert [facts["class"]] == read_json(opened / name / "config.json")["architectures"]
    assert facts["problem_type"] == checkpoint.settings.get("problem_type")
    assert not checkpoint.labels or facts["labels"] == list(checkpoint.labels)
    assert [facts["ids"]] == TextTokenizer(str(SMALL_VOCAB), checkpoint.do_lower_case).encode([TEXT])

    theirs = dict(np.load(opened / f"{name}.npz"))
    if checkpoint.task == "squad":
        theirs = {"span": np.stack([theirs["start_logits"], theirs["end_logits"]], -1)}
    if checkpoint.task == "multiple_choice":
        theirs["logits"] = theirs["logits"].T
    our_names = {
        "last_hidden_state": "sequence",
        "pooler_output": "pooled",
        "prediction_logits": "masked_lm",
        "seq_relationship_logits": "next_sentence",
        "logits": "classifier" if checkpoint.has("classifier") else "masked_lm",
    }
    assert_agree(outputs_of(checkpoint), {our_names.get(key, key): value for key, value in theirs.items()})


@needs_peers
def test_we_open_the_bfloat16_shards_and_tokenizer_that_transformers_saved(opened):
    assert len(list((opened / "resaved").glob("*.safetensors"))) > 1
    (opened / "resaved" / "vocab.txt").unlink(missing_ok=True)
    source, resaved = FOLDERS["AutoModelForPreTraining"], load_checkpoint(str(opened / "resaved"))
    assert (resaved.config, resaved.vocab, resaved.do_lower_case) == (source.config, VOCAB, True)
    for name, weight in source.weights.items():
        rounded = weight.astype(ml_dtypes.bfloat16).astype(np.float32)
        np.testing.assert_array_equal(resaved.weights[name], rounded, strict=True)


@pytest.fixture(scope="module")
def hub_models():
    import keras_hub

    return keras_hub.models


def test_keras_hub_opens_our_classifier(hub_models, tmp_path):
    checkpoint = random_checkpoint("classification", CLASSIFIER, labels=("a", "b", "c"))
    convert(checkpoint, "keras_hub", str(tmp_path))
    model = hub_models.TextClassifier.from_preset(str(tmp_path))
    encoded = model.backbone(KERAS_INPUTS)
    theirs = {"sequence": encoded["sequence_output"], "pooled": encoded["pooled_output"]}
    assert_agree(outputs_of(checkpoint), theirs | {"classifier": model(KERAS_INPUTS)})
    ids = [np.array(model.preprocessor.tokenizer(TEXT)).tolist()]
    assert ids == TextTokenizer(str(SMALL_VOCAB)).encode([TEXT])
    assert load_checkpoint(str(tmp_path)).labels == checkpoint.labels


def test_keras_hub_opens_our_masked_lm(hub_models, tmp_path):
    checkpoint = FOLDERS["AutoModelForPreTraining"]
    warnings = " ".join(convert(checkpoint, "keras_hub", str(tmp_path)).warnings)
    assert "cannot hold the next_sentence head" in warnings
    assert "masked-LM head the erf form" in warnings
    logits = hub_models.MaskedLM.from_preset(str(tmp_path))(KERAS_INPUTS | ALL_POSITIONS)
    assert_agree(outputs_of(checkpoint), {"masked_lm": logits}, tolerance=1e-2)


@pytest.mark.parametrize("task", [None, "classification", "pretraining"])
def test_we_open_what_keras_hub_saved(hub_models, tmp_path, task):
    model = backbone = hub_models.BertBackbone(1000, 2, 4, 16, 24, max_sequence_length=20)
    tokenizer = hub_models.BertTokenizer(VOCAB, lowercase=False)
    if task == "classification":
        model = hub_models.BertTextClassifier(backbone, 3)
        model.optimizer.build(model.trainable_variables)
    elif task == "pretraining":
        model = hub_models.BertMaskedLM(backbone)
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(random.normal(weight.name == "gamma", 0.3, weight.shape))
    model.save_to_preset(str(tmp_path), max_shard_size=10 if task else 7e-5)  # Gigabytes.
    tokenizer.save_to_preset(str(tmp_path))
    assert (tmp_path / "model.weights.json").exists() == (task is None)

    checkpoint = load_checkpoint(str(tmp_path))
    assert (checkpoint.task, checkpoint.vocab, checkpoint.do_lower_case) == (task, VOCAB, False)
    ours, encoded = outputs_of(checkpoint), backbone(KERAS_INPUTS)
    assert_agree(ours, {"sequence": encoded["sequence_output"], "pooled": encoded["pooled_output"]})
    if task == "classification":
        assert_agree(ours, {"classifier": model(KERAS_INPUTS)})
    elif task == "pretraining":  # Its head has another GELU and epsilon than its encoder.
        assert_agree(ours, {"masked_lm": model(KERAS_INPUTS | ALL_POSITIONS)}, tolerance=1e-2)


def test_we_open_keras_hubs_bfloat16(hub_models, tmp_path):
    backbone = hub_models.BertBackbone(1000, 1, 4, 16, 24, dtype="bfloat16")
    backbone.save_to_preset(str(tmp_path))
    ours = load_checkpoint(str(tmp_path), vocab_file=str(SMALL_VOCAB)).weights["pooler/kernel"]
    np.testing.assert_array_equal(ours, backbone.pooled_dense.kernel.numpy().astype(np.float32), strict=True)


@pytest.fixture(scope="module")
def garden(tmp_path_factory):
    root = tmp_path_factory.mktemp("garden")
    run_peer(sys.executable, "save_in_model_garden.py", root)
    return root


@pytest.mark.parametrize(
    ("name", "task", "step"),
    [
        ("encoder", None, 0),
        ("encoder_v2", None, 0),
        ("classifier", "classification", 0),
        ("classifier_with_own_pooler", "classification", 7),
        ("span", "squad", 7),
        ("tagger", "tagging", 0),
        ("pretrainer", "pretraining", 7),
        ("pretrainer_items", "pretraining", 0),
    ],
)
def test_we_open_what_model_garden_saved(garden, name, task, step):
    checkpoint = load_checkpoint(str(garden / name), vocab_file=str(SMALL_VOCAB))
    assert (checkpoint.task, checkpoint.global_step) == (task, step)
    assert_agree(outputs_of(checkpoint), dict(np.load(garden / f"{name}.npz")))


def test_model_gardens_params_tell_what_shapes_cannot(garden):
    folder = garden / "encoder"
    params = folder / "params.yaml"
    params.write_text("task: {model: {encoder: {type: bert, bert: {hidden_activation: relu}}}}")
    assert load_checkpoint(str(folder), vocab_file=str(SMALL_VOCAB)).config.hidden_act == "relu"
    params.write_text("task: {model: {encoder: {type: bert, bert: {norm_first: true}}}}")
    with pytest.raises(UserError, match="norm_first"):
        load_checkpoint(str(folder), vocab_file=str(SMALL_VOCAB))
    params.unlink()
