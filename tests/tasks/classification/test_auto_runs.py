"""Fine-tuning with only files and a model as flags, its report, and what can be done with its answers."""

import csv
import json
import random
import re
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from huggingface_hub import ModelCard
from sklearn import metrics as oracle

import bert_tf
from bert_tf.binaries import cli
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.tasks import recipe
from bert_tf.training.trainer import Trainer
from tests import samples
from tests.samples import CUES, phrase, write_csv
from tests.support import (
    HUB_TINY,
    INPUTS,
    PEERS_PYTHON,
    ROOT,
    command,
    needs_peers,
    read_json,
    read_json_lines,
    refusal,
    run,
)

pytestmark = pytest.mark.slow

DEMO = ROOT / "tools" / "demo_data"
TEXTS = ["Snow is on the way.", "The striker scored twice.", "Quarterly tax returns"]
OPEN_IN_TRANSFORMERS = """
import json, sys, transformers
classify = transformers.pipeline("text-classification", sys.argv[1], top_k=None)
print(json.dumps([{each["label"]: each["score"] for each in row} for row in classify(sys.argv[2:])]))
"""


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_same_weights(first, second, atol=0, rtol=0):
    ours, theirs = (load_checkpoint(str(folder)).weights for folder in (first, second))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=atol, rtol=rtol, err_msg=name)


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    """Tiny on the demo's topics. The eval file has ids, and two wrong labels."""
    folder = tmp_path_factory.mktemp("topics")
    dev = pd.read_csv(DEMO / "dev.csv")
    dev.loc[[0, 1], "label"] = [next(iter(set(dev.label) - {label})) for label in dev.label[:2]]
    dev.assign(**{"Ticket ID": [f"00{n}" for n in dev.index]}).to_csv(folder / "dev.csv", index=False)
    files = {
        "train_file": DEMO / "train.csv",
        "eval_file": folder / "dev.csv",
        "predict_file": folder / "dev.csv",
    }
    steps = dict.fromkeys(("do_train", "do_eval", "do_predict"), True)
    run(
        "run_classifier",
        init_checkpoint=HUB_TINY,
        **files,
        **steps,
        validation_fraction=0.25,
        output_dir=folder / "out",
    )
    return folder / "out"


@pytest.fixture(scope="module")
def blank(quick, tmp_path_factory):
    """Flags for a short run under `auto`."""
    train = samples.write_reviews(tmp_path_factory.mktemp("reviews") / "train.csv", 200)
    return {
        "init_checkpoint": quick["init_checkpoint"],
        "train_file": train,
        "do_train": True,
        "num_train_steps": 12,
    }


def test_the_report_agrees_with_scikit_learn(topics):
    truth, answers = (
        pd.read_csv(topics.parent / "dev.csv", dtype=str),
        read_json_lines(topics / "predictions.jsonl"),
    )
    guess, scores = [answer["label"] for answer in answers], read_json(topics / "metrics.json")
    assert (
        scores["accuracy_low"]
        < scores["accuracy"]
        == pytest.approx(oracle.accuracy_score(truth.label, guess))
    )
    assert (
        scores["accuracy_high"]
        > scores["accuracy"]
        > 0.7
        > read_json(topics / "baselines.json")["majority"]["accuracy"]
    )
    assert scores["macro_f1"] == pytest.approx(oracle.f1_score(truth.label, guess, average="macro"))
    assert scores["matthews"] == pytest.approx(oracle.matthews_corrcoef(truth.label, guess))
    expected = oracle.classification_report(truth.label, guess, output_dict=True)
    for row in read_csv(topics / "per_label.csv"):
        ours = [float(row[name]) for name in ("precision", "recall", "f1", "support")]
        assert ours == pytest.approx(list(expected[row["label"]].values()), abs=1e-4)

    wrong = truth.assign(confidence=[answer["confidence"] for answer in answers])[truth.label != guess]
    mistakes = read_csv(topics / "mistakes.csv")
    assert [row["id"] for row in mistakes] == list(
        wrong.sort_values("confidence", ascending=False)["Ticket ID"]
    )
    assert {row["text"] for row in mistakes} == set(wrong.text)
    for row in read_csv(topics / "coverage.csv"):
        kept = np.array([answer["confidence"] >= float(row["min_confidence"]) for answer in answers])
        expected = kept.mean(), (truth.label == guess)[kept].mean()
        assert (float(row["coverage"]), float(row["accuracy"])) == pytest.approx(expected, abs=1e-4)
    first = read_csv(topics / "predictions.csv")[0]
    assert (first["Ticket ID"], first["input_label"], first["label"]) == ("000", truth.label[0], guess[0])


def test_the_model_card_has_the_hubs_metadata_and_no_local_path(topics):
    card = ModelCard.load(topics / "README.md")
    assert (card.data.base_model, card.data.pipeline_tag) == (HUB_TINY, "text-classification")
    assert card.data.eval_results[0].metric_value == read_json(topics / "metrics.json")["accuracy"]
    assert (
        "--learning_rate=" in card.text
        and "(curves.png)" in card.text
        and str(topics.parent) not in card.content
    )
    assert re.fullmatch("[0-9a-f]{40}", read_json(topics / "config.json")["bert_tf"]["base_model"]["commit"])


@needs_peers
def test_the_calibrated_probabilities_are_the_same_in_transformers_and_the_export(topics, tmp_path):
    assert read_json(topics / "config.json")["bert_tf"]["recipe"]["calibration"]["scale"] != 1
    model = bert_tf.Predictor(topics)
    ours = model.predict(TEXTS)
    theirs = subprocess.run(
        [PEERS_PYTHON, "-c", OPEN_IN_TRANSFORMERS, topics, *TEXTS], capture_output=True, check=True
    )
    for answer, expected in zip(ours, json.loads(theirs.stdout), strict=True):
        assert answer["probabilities"] == pytest.approx(expected, abs=1e-5)

    confidences = [answer["confidence"] for answer in ours]
    folder = model.export(tmp_path, top_k=2, min_confidence=np.sort(confidences)[:2].mean())
    served = tf.saved_model.load(folder).signatures["serving_default"](text=tf.constant(TEXTS))
    best = [sorted(answer["probabilities"].values())[:-3:-1] for answer in ours]
    np.testing.assert_allclose(served["probabilities"], best, atol=1e-5)
    assert [label.decode() for label in served["top_labels"].numpy()[:, 0]] == [
        answer["label"] for answer in ours
    ]
    assert list(served["label"].numpy() == b"") == [each == min(confidences) for each in confidences]


def test_the_mean_layer_serves_only_its_classifier(topics):
    assert load_checkpoint(str(topics)).config.num_hidden_layers == 3
    assert bert_tf.BertEncoder.from_pretrained(topics).config.num_hidden_layers == 2


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
def test_predict_keeps_the_other_columns_in_any_format(topics, tmp_path, ending):
    rows = [["007", "=snow \x01is near", "x"], ["8", TEXTS[2], ""]]
    source, path = (
        write_csv(tmp_path / "in.csv", ["id", "text", "confidence"], rows),
        tmp_path / f"out.{ending}",
    )
    run("predict", init_checkpoint=topics, input_file=source, output_file=path, top_k=1, min_confidence=1)
    if ending == "jsonl":
        first = read_json_lines(path)[0]
        assert (first["id"], first["label"], len(first["probabilities"]), first["input_confidence"]) == (
            "007",
            None,
            1,
            "x",
        )
        return
    readers = {"xlsx": lambda: pd.read_excel(path, dtype=str), "parquet": lambda: pd.read_parquet(path)}
    table = readers.get(ending, lambda: pd.read_csv(path, sep="," if ending == "csv" else "\t", dtype=str))()
    assert list(table) == [
        "text",
        "label",
        "label_1",
        "probability_1",
        "confidence",
        "id",
        "input_confidence",
    ]
    assert (
        list(table.id) == ["007", "8"]
        and table.text[0].lstrip("'").startswith("=snow")
        and table.label.isna().all()
    )


def test_the_logged_flags_repeat_the_run_and_the_eval_file_changes_nothing(blank, tmp_path, capsys):
    run("run_classifier", **blank, output_dir=tmp_path / "auto")
    chosen = shlex.split(re.search("--recipe=auto chose: (.*)", capsys.readouterr().err)[1])
    other = samples.write_reviews(tmp_path / "dev.csv", 20, seed=5)
    flags = {"recipe": "original", "eval_file": other, "do_eval": True, "output_dir": tmp_path / "pasted"}
    assert cli.run(command("run_classifier", **blank, **flags) + chosen) == 0
    assert_same_weights(tmp_path / "auto", tmp_path / "pasted")


@pytest.mark.parametrize("extra", [{"refit": True}, {"refit": False, "lora_rank": 2}])
def test_a_stopped_run_keeps_what_it_chose(blank, tmp_path, monkeypatch, extra):
    flags = blank | extra | {"save_checkpoints_steps": 4}
    run("run_classifier", **flags, output_dir=tmp_path / "whole")
    save = Trainer._evaluate_and_save

    def save_and_die(trainer):
        save(trainer)
        if trainer._state.step == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_evaluate_and_save", save_and_die)
        for _ in range(1 + extra["refit"]):  # In the trial, and again after it.
            assert cli.run(command("run_classifier", **flags, output_dir=tmp_path / "stopped")) == 130
            patch.setattr(recipe, "_rate", lambda *_: 0.5)
    run("run_classifier", **flags, output_dir=tmp_path / "stopped")
    # After a resumed trial, the next head is fitted to vectors that were computed in other batches.
    rounding = {"atol": 1e-3, "rtol": 2e-3} if extra["refit"] else {}
    assert_same_weights(tmp_path / "whole", tmp_path / "stopped", **rounding)


def test_two_replicas_update_the_same_rows_as_one(blank, tmp_path):
    flags = blank | {"validation_fraction": 0, "dropout": 0, "linear_start": False}
    run("run_classifier", **flags, output_dir=tmp_path / "one")
    run("run_classifier", **flags, distribution_strategy="mirrored", num_gpus=0, output_dir=tmp_path / "two")
    assert_same_weights(tmp_path / "one", tmp_path / "two", atol=1e-4)


def test_frozen_layers_stay_lora_is_merged_and_a_finished_run_grows(tmp_path, capsys):
    flags = {
        "init_checkpoint": HUB_TINY,
        "train_file": DEMO / "train.csv",
        "do_train": True,
        "recipe": "original",
    }
    flags |= {
        "freeze_layers": 1,
        "lora_rank": 2,
        "learning_rate": 1e-2,
        "train_batch_size": 4,
        "output_dir": tmp_path,
    }
    run("run_classifier", **flags, num_train_epochs=1)
    run("run_classifier", **flags, num_train_epochs=2)
    assert "Resuming from step 18 of 36" in capsys.readouterr().err
    before, after = load_checkpoint(HUB_TINY).weights, load_checkpoint(str(tmp_path)).weights
    changes = {
        name: after[name] - before[name] for name in after if not name.startswith(("pooler", "classifier"))
    }
    ranks = {
        name: np.linalg.matrix_rank(change, tol=1e-4) for name, change in changes.items() if change.any()
    }
    assert ranks == {"layer_1/query/kernel": 2, "layer_1/value/kernel": 2}


def test_prices_and_several_amounts_are_learnt_in_their_own_units(tmp_path):
    houses = pd.read_csv(INPUTS / "regression_scale.csv")
    houses = houses.assign(tiny=-1e-9 * houses.score)
    expected = houses.groupby("text").mean()
    model = bert_tf.train("classification", HUB_TINY, houses, label_column="score,tiny", output_dir=tmp_path)
    answers = pd.DataFrame(answer["scores"] for answer in model.predict(list(expected.index)))
    np.testing.assert_allclose(answers, expected, rtol=0.05)
    assert model.evaluate(houses)["pearson_tiny"] > 0.99


def test_a_model_that_has_not_learnt_says_so(blank, tmp_path, capsys):
    rng = random.Random(0)
    rows = [(phrase(rng), "usual") for _ in range(200)] + [
        (f"{CUES[0]} {phrase(rng)}", "lost") for _ in range(4)
    ]
    data = write_csv(tmp_path / "rare.csv", ["text", "label"], rows)
    flags = blank | {"train_file": data, "eval_file": data, "do_eval": True}
    (tmp_path / "original").mkdir()
    (tmp_path / "original" / "README.md").write_text("Mine.")
    run("run_classifier", **flags, recipe="original", learning_rate=1e-2, output_dir=tmp_path / "original")
    log = capsys.readouterr().err
    for warning in (
        "never predicts 'lost' (4 missed)",
        "no better than the baseline",
        "204 of 204 eval rows also stand",
    ):
        assert warning in log
    assert (tmp_path / "original" / "README.md").read_text() == "Mine."

    run("run_classifier", **flags, output_dir=tmp_path / "auto")
    lost = read_csv(tmp_path / "auto" / "per_label.csv")[0]
    assert float(lost["recall"]) >= 0.75 and read_json(tmp_path / "auto" / "metrics.json")[
        "f1"
    ] == pytest.approx(float(lost["f1"]), abs=1e-4)


def test_a_rare_label_has_true_probabilities_and_a_low_threshold_that_a_student_keeps(blank, tmp_path):
    rng = random.Random(0)

    def rows(count):
        """An eighth of the texts have a cue, and two in five of those are lost. No other text is."""
        cues = [CUES[0] if number % 40 < 5 else CUES[1] for number in range(count)]
        labels = ["lost" if number % 40 < 2 else "kept" for number in range(count)]
        texts = [" ".join([cue, *rng.choices(samples.FILLER, k=4)]) for cue in cues]
        return pd.DataFrame({"text": texts, "label": labels})

    train, test = rows(2400), rows(1000)
    common = {"num_train_steps": 60, "learning_rate": 3e-3, "train_batch_size": 32, "eval_data": test}
    start, teacher, student = blank["init_checkpoint"], tmp_path / "teacher", tmp_path / "student"
    # Smoothing raises a rare label's probability as its weight does, and calibration must take back both.
    bert_tf.train("classification", start, train, output_dir=teacher, label_smoothing=0.1, **common)
    bert_tf.train(
        "classification", start, None, teacher=teacher, unlabelled_file=train, output_dir=student, **common
    )
    for folder in (teacher, student):
        answers = bert_tf.Predictor(folder).predict(list(test.text))
        assert np.mean([each["probabilities"]["lost"] for each in answers]) == pytest.approx(0.05, rel=0.2)
        assert all(each["confidence"] == each["probabilities"][each["label"]] for each in answers)
        assert any(each["label"] == "lost" and each["confidence"] < 0.5 for each in answers)
        guess = [each["label"] for each in answers]
        assert oracle.recall_score(test.label, guess, pos_label="lost") > 0.9
        accuracy = read_json(folder / "metrics.json")["accuracy"]
        assert accuracy == pytest.approx(oracle.accuracy_score(test.label, guess))

    exported = bert_tf.Predictor(bert_tf.Predictor(student).export(tmp_path / "export"))
    assert [each["label"] for each in exported.predict(list(test.text))] == guess


def test_multi_label_thresholds_are_stored_and_obeyed(blank, tmp_path):
    rng = random.Random(0)
    cues = [rng.sample(CUES, rng.randint(1, 2)) for _ in range(200)]
    rows = [{"text": f"{phrase(rng)} {' '.join(each)}", "labels": each} for each in cues]
    model = bert_tf.train(
        "classification", blank["init_checkpoint"], rows, num_train_steps=12, output_dir=tmp_path
    )
    thresholds = read_json(tmp_path / "config.json")["bert_tf"]["thresholds"]
    assert len(thresholds) == 3 and thresholds != [0.5] * 3
    for answer in model.predict([row["text"] for row in rows]):
        each = zip(answer["probabilities"].items(), thresholds, strict=True)
        assert answer["label"] == [label for (label, probability), least in each if probability > least]


def test_windows_find_a_deciding_word_anywhere(blank, tmp_path):
    rng = random.Random(0)

    def document(number):
        words = rng.choices(samples.FILLER, k=rng.randint(70, 140))
        words.insert(rng.randrange(len(words)), CUES[number % 2])
        return {"text": " ".join(words), "label": "ab"[number % 2]}

    train, dev = ([document(number) for number in range(count)] for count in (120, 30))
    options = {
        "learning_rate": 3e-3,
        "num_train_steps": 100,
        "truncation": "windows",
        "validation_fraction": 0,
        "output_dir": tmp_path / "out",
    }
    model = bert_tf.train("classification", blank["init_checkpoint"], train, eval_data=dev, **options)
    answers = model.predict(texts := [row["text"] for row in dev])
    right = np.mean([answer["label"] == row["label"] for answer, row in zip(answers, dev, strict=True)])
    assert right == pytest.approx(read_json(tmp_path / "out" / "metrics.json")["accuracy"]) and right >= 0.9
    served = tf.saved_model.load(model.export(tmp_path / "export")).signatures["serving_default"](
        text=tf.constant(texts)
    )
    np.testing.assert_allclose(served["confidence"], [answer["confidence"] for answer in answers], atol=1e-5)


@pytest.mark.parametrize("binary", ["run_ner", "run_squad", "run_swag"])
def test_other_tasks_hold_rows_out_and_list_their_mistakes(blank, tmp_path, capsys, binary):
    data = {
        "run_ner": lambda: samples.write_conll(tmp_path / "train.conll"),
        "run_squad": lambda: shutil.copy(samples.SQUAD_FILE, tmp_path),
        "run_swag": lambda: samples.write_choices(tmp_path / "train.jsonl", 100),
    }[binary]()
    run(
        binary,
        **blank | {"train_file": data, "num_train_steps": 1},
        do_eval=True,
        output_dir=tmp_path / "out",
    )
    assert "holding out" in capsys.readouterr().err
    assert all(row["label"] != row["predicted"] for row in read_csv(tmp_path / "out" / "mistakes.csv"))
    scores = read_json(tmp_path / "out" / "metrics.json")
    name = next(iter(scores))
    assert (
        read_csv(tmp_path / "out" / "mistakes.csv")
        and scores[f"{name}_low"] <= scores[name] <= scores[f"{name}_high"]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"class_weights": "good:2"}, "--class_weights has 'good:2'"),
        ({"positive_label": "yes"}, "--positive_label=yes is not one of"),
        ({"freeze_layers": 2}, "the model has 1 layers"),
        ({"scale_targets": True}, "--scale_targets has no effect"),
        ({"num_train_epochs": 1}, "both give the length"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_refused(blank, tmp_path, capsys, flags, message):
    assert message in refusal(capsys, "run_classifier", **blank, **flags, output_dir=tmp_path)
