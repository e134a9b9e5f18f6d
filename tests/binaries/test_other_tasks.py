"""SQuAD, multiple choice, tagging and pretraining, through their binaries."""

import io
import json

import numpy as np
import pytest
from seqeval.metrics import f1_score

import bert_tf
from bert_tf.binaries import cli
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.modeling.ops import Mode
from bert_tf.tasks import answering
from bert_tf.tasks.tagging.feature_based import FeatureTagging
from tests import samples
from tests.samples import CUES, FILLER, SQUAD_FILE
from tests.support import (
    HUB_TINY,
    ROOT,
    SMALL_CLASSIFIER,
    SMALL_SQUAD,
    SMALL_VOCAB,
    read_json,
    read_json_lines,
    refusal,
    run,
)

WINDOWS = {"doc_stride": 24, "max_query_length": 16, "version_2_with_negative": True}


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith("{")]


def test_squad_learns_and_stores_its_threshold(quick, tmp_path):
    run(
        "run_squad",
        **quick,
        do_eval=True,
        **WINDOWS,
        train_file=SQUAD_FILE,
        predict_file=SQUAD_FILE,
        num_train_epochs=40,
        distribution_strategy="mirrored",
        output_dir=tmp_path,
    )
    assert read_json(tmp_path / "metrics.json")["f1"] > 60
    run(
        "run_squad",
        predict_file=SQUAD_FILE,
        do_predict=True,
        null_score_diff_threshold=-99,
        store_best_threshold=True,
        output_dir=tmp_path,
    )
    silent = read_json(tmp_path / "metrics.json")
    assert (silent["has_answer_f1"], silent["no_answer_f1"]) == (0, 100)
    run("run_squad", predict_file=SQUAD_FILE, do_predict=True, output_dir=tmp_path)
    assert read_json(tmp_path / "metrics.json")["f1"] == pytest.approx(silent["f1_at_best_threshold"])


def test_squad_reports_answers_that_do_not_match(quick, tmp_path, capsys):
    data = read_json(SQUAD_FILE)
    first, second = (question["answers"][0] for question in data["data"][0]["paragraphs"][0]["qas"][:2])
    first["answer_start"] += 1
    second["text"] = "not in the context"
    (tmp_path / "train.json").write_text(json.dumps(data))
    flags = quick | {
        "train_file": tmp_path / "train.json",
        "num_train_epochs": 0.1,
        "output_dir": tmp_path,
    }
    assert "--version_2_with_negative" in refusal(capsys, "run_squad", **flags, recipe="original")
    run("run_squad", **flags, **WINDOWS)
    log = capsys.readouterr().err
    assert log.count("1 of 14 training answers") == 2
    assert "found elsewhere" in log
    assert "left out" in log


def test_answers_are_cut_from_the_context():
    paragraphs = read_json(SQUAD_FILE)["data"][0]["paragraphs"]
    inputs = [(question["question"], p["context"]) for p in paragraphs for question in p["qas"]]
    answers = bert_tf.Predictor(SMALL_SQUAD, **WINDOWS).predict([*inputs, ("Who?", "")])
    assert [answer["answer"] for answer in answers] == [
        *read_json(SMALL_SQUAD / "predictions.json").values(),
        "",
    ]
    for (_, context), answer in zip(inputs, answers, strict=False):
        assert context[answer["start"] : answer["end"]] == answer["answer"]


def test_multiple_choice(quick, tmp_path, capsys):
    path = samples.write_choices(tmp_path / "choices.jsonl", 120)
    run(
        "run_swag",
        **quick,
        do_eval=True,
        train_file=path,
        eval_file=path,
        predict_file=path,
        do_predict=True,
        num_train_epochs=10,
        distribution_strategy="mirrored",
        output_dir=tmp_path,
    )
    rows, answers = read_json_lines(path), read_json_lines(tmp_path / "predictions.jsonl")
    assert [len(answer["probabilities"]) for answer in answers] == [len(row["choices"]) for row in rows]
    correct = np.mean([answer["choice"] == row["label"] for answer, row in zip(answers, rows, strict=True)])
    assert correct == read_json(tmp_path / "metrics.json")["accuracy"] > 0.9
    choices = [f"--choice={FILLER[n]} {CUES[0] * (n == 3)}" for n in range(5)]
    assert cli.run(["predict", f"--init_checkpoint={tmp_path}", f"--context={FILLER[0]}", *choices]) == 0
    assert printed(capsys)[0]["choice"] == 3

    hidden = samples.write_csv(
        tmp_path / "test.csv", ["context", "choice0", "choice1", "label"], [[*FILLER[:3], -1]]
    )
    run("run_swag", predict_file=hidden, do_predict=True, output_dir=tmp_path)
    assert len(read_json_lines(tmp_path / "predictions.jsonl")) == 1


def test_a_random_encoder_is_not_frozen(tmp_path, capsys):
    flags = {
        "bert_config_file": "config.json",
        "vocab_file": "vocab.txt",
        "train_file": "train",
        "do_train": True,
    }
    assert "needs --init_checkpoint" in refusal(
        capsys, "run_ner", **flags, feature_layers="last", output_dir=tmp_path
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"document_context": True},
        {
            "feature_layers": "sum_all",
            "learning_rate": 1e-2,
            "num_train_epochs": 20,
            "distribution_strategy": "mirrored",
        },
    ],
    ids=["sentences", "documents", "features"],
)
def test_tagging_in_windows_shorter_than_the_sentences(quick, tmp_path, options):
    path = samples.write_conll(tmp_path / "data.conll", count=100)
    run(
        "run_ner",
        do_eval=True,
        **quick | {"num_train_epochs": 4} | options,
        train_file=path,
        eval_file=path,
        predict_file=path,
        do_predict=True,
        max_seq_length=12,
        output_dir=tmp_path,
    )
    sentences = [
        [line.split("\t") for line in text.split("\n")]
        for text in (tmp_path / "predictions.conll").read_text().strip().split("\n\n")
    ]
    words, truth, guess = (
        [[line[column] for line in sentence] for sentence in sentences] for column in range(3)
    )
    assert [word for sentence in words for word in sentence] == [
        w for w in path.read_text().split()[::2] if w != "-DOCSTART-"
    ]
    scores = read_json(tmp_path / "metrics.json")
    assert scores["f1"] == pytest.approx(f1_score(truth, guess))
    assert min(scores["f1_PER"], scores["f1_LOC"]) > 0.9

    text = " ".join([*FILLER[:14], CUES[0].upper(), CUES[1], *FILLER[:3], CUES[2], FILLER[0]])
    nothing, found = bert_tf.Predictor(tmp_path).predict(["", text])
    assert nothing == {"entities": []}
    assert [(entity["text"], entity["type"]) for entity in found["entities"]] == [
        (f"{CUES[0].upper()} {CUES[1]}", "PER"),
        (CUES[2], "LOC"),
    ]
    assert all(text[entity["start"] : entity["end"]] == entity["text"] for entity in found["entities"])
    before, after = (
        load_checkpoint(str(source)).weights["layer_0/query/kernel"]
        for source in (quick["init_checkpoint"], tmp_path)
    )
    assert (before == after).all() == ("feature_layers" in options)


@pytest.mark.parametrize(
    ("choice", "layers"),
    [
        ("embeddings", [0]),
        ("last", [5]),
        ("second_to_last", [4]),
        ("sum_last_four", [2, 3, 4, 5]),
        ("concat_last_four", [2, 3, 4, 5]),
        ("sum_all", [1, 2, 3, 4, 5]),
    ],
)
def test_the_six_choices_of_features(choice, layers):
    checkpoint, mode = samples.small_model(num_hidden_layers=5), Mode()
    task = FeatureTagging.for_checkpoint(
        checkpoint, feature_layers=choice, labels=("O", "B-X"), max_seq_length=8
    )
    model, batch = (
        task.build_model(checkpoint.config),
        task.encode(answering.as_tensors(task, [{"text": " ".join(CUES)}])),
    )
    expected = np.concatenate(
        [model.hidden_states(batch, mode).sequence(layer)[0, 1:4] for layer in layers], axis=1
    )
    np.testing.assert_allclose(task.features(model, batch, mode)["word_features"][0, :3], expected, atol=1e-6)
    assert task.forward(model, batch, mode)["logits"].shape == [1, 8, 2]


@pytest.mark.parametrize(
    ("options", "heads"),
    [
        ({"optimizer": "lamb"}, {"masked_lm", "next_sentence"}),
        ({"next_sentence": False, "left_to_right": True}, {"masked_lm"}),
    ],
    ids=["full", "left-to-right"],
)
def test_pretraining_from_nothing_then_longer_then_fine_tuning(quick, tmp_path, options, heads):
    flags = {
        "input_file": samples.write_corpus(tmp_path / "corpus.txt"),
        "do_train": True,
        "do_eval": True,
        "train_batch_size": 8,
        "num_warmup_steps": 0,
        "learning_rate": 2e-2 if "optimizer" in options else 2e-3,
    }
    run(
        "run_pretraining",
        **flags,
        **options,
        bert_config_file=SMALL_CLASSIFIER / "bert_config.json",
        vocab_file=SMALL_VOCAB,
        max_seq_length=16,
        num_train_steps=150,
        output_dir=tmp_path / "short",
    )
    assert read_json(tmp_path / "short" / "metrics.json")["masked_lm_loss"] < 0.8 * np.log(1000)
    run(
        "run_pretraining",
        **flags,
        init_checkpoint=tmp_path / "short",
        max_seq_length=64,
        num_train_steps=2,
        output_dir=tmp_path / "long",
    )
    long = load_checkpoint(str(tmp_path / "long"))
    assert {part for part in ("masked_lm", "next_sentence") if long.has(part)} == heads
    assert long.config.left_to_right == ("left_to_right" in options)
    run(
        "run_classifier",
        do_eval=True,
        **quick | {"init_checkpoint": tmp_path / "long", "recipe": "original"},
        train_file=samples.write_reviews(tmp_path / "reviews.csv"),
        output_dir=tmp_path / "tuned",
    )
    assert read_json(tmp_path / "tuned" / "metrics.json")["loss"] < 1


def test_predict_fills_masks_from_flags_and_standard_input(capsys, monkeypatch):
    run(
        "predict",
        init_checkpoint=HUB_TINY,
        text="The [MASK] sat on the kitchen table and watched [MASK] rain.",
        top_k=3,
    )
    (answer,) = printed(capsys)
    assert [len(guesses) for guesses in answer["masks"]] == [3, 3]
    assert answer["masks"][1][0]["token"] == "the"
    lines = b'no mask\n\n{"text": "The [MASK] sat on the kitchen table and watched [MASK] rain."}\n'
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(lines))))
    run("predict", init_checkpoint=HUB_TINY, task="fill_mask", xla=True, max_seq_length=16, batch_size=2)
    piped = printed(capsys)
    assert [len(line["masks"]) for line in piped] == [0, 0, 2]
    assert piped[2]["masks"][1][0] == pytest.approx(answer["masks"][1][0], abs=1e-4)


def test_predict_from_a_file_keeps_the_order(tmp_path):
    texts = [text for text, _ in samples.reviews(9)]
    flags = {"init_checkpoint": SMALL_CLASSIFIER, "task": "embedding", "pooling": "cls", "batch_size": 2}
    run(
        "predict",
        **flags,
        input_file=samples.write_reviews(tmp_path / "in.csv", 9),
        output_file=tmp_path / "out.jsonl",
    )
    predictor = bert_tf.Predictor(SMALL_CLASSIFIER, "embedding", pooling="cls")
    alone = [predictor.predict([text])[0]["embedding"] for text in texts]
    np.testing.assert_allclose(
        [line["embedding"] for line in read_json_lines(tmp_path / "out.jsonl")], alone, atol=1e-5
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"question": "Who?"}, "takes --text"),
        ({"text": "a", "output_file": "labels.xls"}, ".xlsx or .parquet"),
        ({"text": "a", "text_b": "b"}, "--pair"),
        ({"text": "a", "labels": "x,y"}, "trained to give"),
        ({"text": "a", "pooling": "cls"}, "--pooling has no effect"),
        ({"text": "a", "task": "fill_mask"}, "no trained masked_lm"),
    ],
)
def test_predict_mistakes(capsys, flags, cause):
    assert cause in refusal(capsys, "predict", init_checkpoint=SMALL_CLASSIFIER, **flags)


@pytest.mark.parametrize("recipe", sorted((ROOT / "configs").glob("*.flags")), ids=lambda path: path.stem)
def test_each_recipe_parses(recipe, monkeypatch):
    """A recipe's first line names its binary."""
    monkeypatch.chdir(ROOT)
    binary, flags = cli._binary(recipe.read_text().split()[1].rstrip(":")), cli.Flags()
    binary.define_flags(cli.Define(flags))
    cli._parse(
        flags, [f"--flagfile={recipe}", "--output_dir=out", *["--input_file=in"] * ("input_file" in flags)]
    )
    assert flags.do_train


@pytest.mark.parametrize("option", [{"pooling": "median"}, {"max_seq_length": 0}])
def test_a_predictor_checks_its_options(option):
    with pytest.raises(bert_tf.UserError, match=next(iter(option))):
        bert_tf.Predictor(SMALL_CLASSIFIER, "embedding", **option)
