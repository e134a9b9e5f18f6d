"""Against the outputs of Google's own code, in tests/reference."""

import dataclasses
import functools
import json

import numpy as np
import pytest
import tensorflow as tf
from huggingface_hub import hf_hub_download

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.modeling.ops import Mode
from bert_tf.options.training import Hyperparameters
from bert_tf.pretraining.task import Pretraining
from bert_tf.tasks import answering
from bert_tf.tasks.base import TOKEN_INPUTS
from bert_tf.tasks.question_answering.data import read_squad
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.weights import load_model
from bert_tf.text.tokenizer import TextTokenizer
from bert_tf.training.optimizer import Optimizer
from tests import samples
from tests.support import (
    GOOGLE_TINY,
    HUB_TINY,
    REFERENCE,
    SHARED,
    SMALL_CLASSIFIER,
    SMALL_SQUAD,
    needs_shared,
    read_json,
    read_json_lines,
    run,
)


def assert_close(ours, theirs, tolerance=1e-4):
    difference = np.abs(np.asarray(ours) - np.asarray(theirs)).max()
    print(f"largest difference {difference:.1e}")
    assert difference <= tolerance


@functools.cache
def tiny():
    """Google's Tiny. The Hub has the same weights, under a config that names the other GELU."""
    checkpoint = load_checkpoint(str(GOOGLE_TINY) if SHARED.is_dir() else HUB_TINY)
    return dataclasses.replace(checkpoint, config=dataclasses.replace(checkpoint.config, hidden_act="gelu"))


@pytest.mark.parametrize("name", ["uncased", "cased", "chinese", "multilingual_cased"])
def test_tokens(name):
    if name == "uncased":
        vocab = tiny().vocab
    elif SHARED.is_dir():
        vocab = SHARED / "reference" / "tokenization" / "vocab" / f"{name}.txt"
    else:
        vocab = hf_hub_download(f"google-bert/bert-base-{name.replace('_', '-')}", "vocab.txt")
    lines = read_json_lines(REFERENCE / "tokenization" / f"{name}.jsonl")
    tokenizer = TextTokenizer(vocab, do_lower_case=name in ("uncased", "chinese"))
    assert len(lines) == 262
    assert tokenizer.encode([line["text"] for line in lines]) == [line["ids"] for line in lines]


@pytest.mark.parametrize("packed", [False, True])
def test_every_layer_and_both_heads(packed):
    task = Pretraining.for_checkpoint(tiny())
    model, mode = load_model(task, tiny()), Mode(fixed_shapes=not packed)
    arrays = np.load(REFERENCE / "tiny_outputs.npz")
    for case in read_json(REFERENCE / "tiny_outputs.json")["cases"]:
        batch = {name: tf.constant([case[name]]) for name in task.forward_inputs}
        encoded = model.hidden_states(batch, mode)
        compared = np.array(case["input_mask"], bool) | (not packed)
        for layer, name in enumerate(["embedding_output", "layer_0", "layer_1"]):
            assert_close(
                encoded.sequence(layer)[0].numpy()[compared], arrays[f"{case['name']}.{name}"][compared]
            )
        assert_close(model.encoder.pool(encoded)[0], arrays[f"{case['name']}.pooled_output"])
        outputs, weights = task.forward(model, batch, mode), np.array(case["masked_lm_weights"])
        assert_close(outputs["masked_lm_loss"][0] * weights, case["masked_lm_example_loss"] * weights)
        assert_close(tf.nn.log_softmax(outputs["next_sentence_logits"])[0], case["next_sentence_log_probs"])


@pytest.mark.parametrize("case", [0, 1])
def test_twenty_optimizer_steps(case):
    reference = read_json(REFERENCE / "optimizer.json")
    case = reference["cases"][case]
    variables = {name: tf.Variable(value) for name, value in reference["initial_values"].items()}
    recipe = Hyperparameters(case["num_train_steps"], case["num_warmup_steps"], learning_rate=case["init_lr"])
    optimizer = Optimizer(variables, recipe)
    for step, (gradients, expected) in enumerate(zip(reference["gradients"], case["steps"], strict=True)):
        gradients = [tf.constant(gradients[name]) for name in variables]
        optimizer.apply(gradients, tf.linalg.global_norm(gradients), optimizer.schedule(step))
        assert recipe.rate_at(step) == pytest.approx(expected["learning_rate"], abs=1e-7)
        for name, variable in variables.items():
            assert_close(variable, expected["variables"][name])
    for name, slot in optimizer.slots.items():
        assert_close(slot, case["final_slots"][name], 1e-6)


def test_fine_tuned_classifier(tmp_path):
    examples = read_json(SMALL_CLASSIFIER / "expected.json")["examples"]
    rows = "".join(f"{n}\t{e['text_a']}\t{e['text_b']}\t{e['label']}\n" for n, e in enumerate(examples))
    for name in ("dev_matched", "dev_mismatched", "test_matched", "test_mismatched"):
        (tmp_path / f"{name}.tsv").write_text("index\tsentence1\tsentence2\tgold_label\n" + rows)
    out = tmp_path / "out"
    run(
        "run_classifier", task_name="mnli", data_dir=tmp_path, init_checkpoint=SMALL_CLASSIFIER / "model.ckpt-300",
        vocab_file=SMALL_CLASSIFIER / "vocab.txt", bert_config_file=SMALL_CLASSIFIER / "bert_config.json",
        max_seq_length=48, do_eval="true", do_predict="True", output_dir=out,
    )  # fmt: skip
    assert_close(np.loadtxt(out / "test_results.tsv"), np.loadtxt(SMALL_CLASSIFIER / "test_results.tsv"))
    ours, theirs = (
        dict(line.split(" = ") for line in (folder / "eval_results.txt").read_text().splitlines())
        for folder in (out, SMALL_CLASSIFIER)
    )
    assert_close([float(ours[name]) for name in theirs], [float(value) for value in theirs.values()])
    assert read_json(out / "metrics.json")["mismatched_accuracy"] == 0.5
    assert (out / "MNLI-mm.tsv").read_text().splitlines()[:2] == ["index\tprediction", "0\tneutral"]


def test_squad_windows_and_positions(tmp_path):
    reference = read_json(REFERENCE / "squad_features.json")
    (tmp_path / "input.json").write_text(json.dumps(reference["input"]))
    questions, expected = read_squad(str(tmp_path / "input.json")), reference["features"]
    task = QuestionAnswering.for_checkpoint(
        tiny(), max_seq_length=64, doc_stride=24, max_query_length=16, version_2_with_negative=True
    )
    examples = task.examples(questions)
    for name in (*TOKEN_INPUTS, "start_position", "end_position"):
        assert examples[name].tolist() == [feature[name] for feature in expected], name
    features = task.encode(answering.as_tensors(task, [vars(question) for question in questions]))
    assert features["text"].numpy().tolist() == [feature["example_index"] for feature in expected]
    for ours, feature in zip(features["may_start"].numpy(), expected, strict=True):
        assert list(np.flatnonzero(ours)) == [
            int(at) for at, best in feature["token_is_max_context"].items() if best
        ]


def test_squad_logits():
    checkpoint = load_checkpoint(str(SMALL_SQUAD))
    task, features = (
        QuestionAnswering.for_checkpoint(checkpoint),
        read_json(SMALL_SQUAD / "expected.json")["features"],
    )
    batch = {name: tf.constant([feature[name] for feature in features]) for name in TOKEN_INPUTS}
    outputs, real = task.forward(load_model(task, checkpoint), batch, Mode()), batch["input_mask"].numpy() > 0
    for name in ("start_logits", "end_logits"):
        assert_close(outputs[name].numpy()[real], np.array([feature[name] for feature in features])[real])


def test_squad_answers(tmp_path):
    run(
        "run_squad", init_checkpoint=SMALL_SQUAD, predict_file=samples.SQUAD_FILE, do_predict=True, max_seq_length=64,
        doc_stride=24, max_query_length=16, version_2_with_negative=True, output_dir=tmp_path,
    )  # fmt: skip
    assert read_json(tmp_path / "predictions.json") == read_json(SMALL_SQUAD / "predictions.json")
    ours, theirs = (read_json(folder / "null_odds.json") for folder in (tmp_path, SMALL_SQUAD))
    assert_close([ours[id] for id in theirs], list(theirs.values()))
    ours, theirs = (read_json(folder / "nbest_predictions.json") for folder in (tmp_path, SMALL_SQUAD))
    for id, answers in theirs.items():
        assert list(ours[id][0]) == list(answers[0])
        assert ours[id][0] == pytest.approx(answers[0], abs=2e-3)


@needs_shared
def test_extract_features(tmp_path):
    output = tmp_path / "features.jsonl"
    run(
        "extract_features",
        init_checkpoint=GOOGLE_TINY,
        input_file=REFERENCE / "extract_features_input.txt",
        output_file=output,
        layers="-1,-2",
    )
    ours, theirs = read_json_lines(output), read_json_lines(REFERENCE / "extract_features.jsonl")
    values = [
        [layer.pop("values") for line in lines for token in line["features"] for layer in token["layers"]]
        for lines in (ours, theirs)
    ]
    assert ours == theirs
    assert_close(*values)


@needs_shared
@pytest.mark.parametrize("batch_size", [9, 50])
def test_pretraining_evaluation(tmp_path, batch_size):
    records = SHARED / "reference" / "pretraining.tfrecord"
    run(
        "run_pretraining",
        init_checkpoint=GOOGLE_TINY,
        input_file=records,
        do_eval=True,
        eval_batch_size=batch_size,
        output_dir=tmp_path,
    )
    ours, theirs = (
        read_json(tmp_path / "metrics.json"),
        read_json(SHARED / "reference" / "pretraining_eval.json")["eval_results"],
    )
    names = [f"{head}_{figure}" for head in ("masked_lm", "next_sentence") for figure in ("loss", "accuracy")]
    assert_close([ours[name] for name in names], [theirs[name] for name in names])
