"""Recipes, held-out text, added words and tables, through the binary."""

import dataclasses
import json
import random
import re
import shutil
import subprocess

import numpy as np
import pytest

from bert_tf.binaries import cli
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.pretraining import recipe as recipes
from bert_tf.text.tokenizer import TextTokenizer
from tests import samples
from tests.support import (
    PEERS_PYTHON,
    ROOT,
    SMALL_CLASSIFIER,
    SMALL_VOCAB,
    command,
    needs_peers,
    read_json,
    refusal,
    run,
)

pytestmark = pytest.mark.slow
NEW_WORDS = ["qzxqzxqzx", "zqzq"]  # The first saves more pieces.


def chains(documents=60):
    """Each word is followed by one of two others, so only a model that reads its neighbours beats frequency."""
    rng, words = random.Random(0), [*samples.FILLER, *NEW_WORDS]
    for _ in range(documents):
        sentences = []
        for _ in range(8):
            numbers = np.cumsum([rng.randrange(len(words)), *rng.choices([1, 7], k=9)]) % len(words)
            sentences.append(" ".join(words[n] for n in numbers) + ".")
        yield sentences


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n\n".join(map("\n".join, chains())))
    return {"input_file": path, "do_train": True, "max_seq_length": 32}


@pytest.fixture(scope="module")
def new_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "config.json"
    path.write_text(
        json.dumps(samples.small_model(dropout=0.1, hidden_size=64, num_attention_heads=2).config.to_dict())
    )
    return {"bert_config_file": path, "vocab_file": SMALL_VOCAB}


@pytest.fixture
def adapting(text):
    return text | {"init_checkpoint": SMALL_CLASSIFIER, "num_train_steps": 4}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_auto_learns_from_context_where_the_original_does_not(text, new_model, tmp_path):
    flags = text | new_model | {"num_train_steps": 80, "do_eval": True}
    run("run_pretraining", **flags, output_dir=tmp_path / "auto")
    run(
        "run_pretraining",
        **flags,
        recipe="original",
        learning_rate=1e-3,
        num_warmup_steps=8,
        output_dir=tmp_path / "original",
    )
    auto, original = (read_json(tmp_path / name / "metrics.json") for name in ("auto", "original"))
    assert auto["masked_lm_loss"] < min(auto["masked_lm_loss_before"], original["masked_lm_loss"]) - 1
    assert read_json(tmp_path / "auto" / "config.json")["hidden_dropout_prob"] == 0.1
    assert "recipe" not in read_json(tmp_path / "original" / "config.json")["bert_tf"]
    run("convert_checkpoint", init_checkpoint=tmp_path / "auto", format="tf1", output_dir=tmp_path / "tf1")


def test_the_logged_flags_repeat_the_run_and_a_given_one_wins(text, new_model, tmp_path, capsys):
    flags = text | new_model | {"num_train_epochs": 0.5, "learning_rate": 0.002}
    run("run_pretraining", **flags, output_dir=tmp_path / "first")
    chosen = re.search("auto chose: (.*)", capsys.readouterr().err)[1].split()
    stored = read_json(tmp_path / "first" / "config.json")["bert_tf"]["recipe"]
    assert stored["given"] == {"num_train_epochs": 0.5, "learning_rate": 0.002}
    assert f"--optimizer={stored['chosen']['optimizer']}" in chosen and "--learning_rate" not in str(chosen)
    assert cli.run([*command("run_pretraining", **flags, output_dir=tmp_path / "second"), *chosen]) == 0
    assert weights(tmp_path / "first") == weights(tmp_path / "second")


def test_with_no_length_the_run_fits_the_corpus_and_is_scored_on_held_out_text(text, tmp_path, capsys):
    run("run_pretraining", **text, init_checkpoint=SMALL_CLASSIFIER, output_dir=tmp_path)
    metrics = read_json(tmp_path / "metrics.json")
    assert 20 < metrics["global_step"] < 400 and metrics["loss"] < metrics["loss_before"]
    assert "Holding out" in capsys.readouterr().err
    run("run_pretraining", **text | {"do_train": False}, do_eval=True, output_dir=tmp_path)
    assert read_json(tmp_path / "metrics.json")["loss"] == pytest.approx(metrics["loss"])


def test_a_run_keeps_its_values_when_the_rules_change(adapting, tmp_path, monkeypatch, capsys):
    flags = adapting | {"save_checkpoints_steps": 2, "output_dir": tmp_path}
    run("run_pretraining", **flags)
    unbroken, before = weights(tmp_path), read_json(tmp_path / "metrics.json")["loss_before"]
    shutil.rmtree(tmp_path / "checkpoints" / "step-4")
    monkeypatch.setattr(recipes, "_rate", lambda *_: 0.5)
    run("run_pretraining", **flags)
    assert "Resuming from step 2" in capsys.readouterr().err
    assert (weights(tmp_path), read_json(tmp_path / "metrics.json")["loss_before"]) == (unbroken, before)
    assert "another run" in refusal(capsys, "run_pretraining", **flags, recipe="original")
    run("run_pretraining", **flags | {"num_train_steps": 2}, overwrite_output_dir=True)
    assert "--learning_rate=0.5" in capsys.readouterr().err


def test_a_run_that_began_as_original_stays_so(adapting, tmp_path, capsys):
    run("run_pretraining", **adapting, recipe="original", output_dir=tmp_path)
    run("run_pretraining", **adapting | {"num_train_steps": 5}, output_dir=tmp_path)
    log = capsys.readouterr().err
    assert "Resuming from step 4 of 5" in log and "auto chose" not in log


def test_a_corpus_edited_in_place_is_another_run(adapting, tmp_path, capsys):
    path, line = tmp_path / "corpus.txt", "the and.\nthe and.".ljust(1998) + "\n\n"
    path.write_text(line * 1000)  # Too long to be sampled whole.
    flags = adapting | {"input_file": path, "output_dir": tmp_path / "out", "max_eval_steps": 1}
    run("run_pretraining", **flags)
    path.write_text(line * 100 + line.replace("the and", "and the") + line * 899)
    assert "differs in the training text" in refusal(capsys, "run_pretraining", **flags)


def test_without_next_sentence_the_pooler_is_kept(adapting, tmp_path):
    run("run_pretraining", **adapting, next_sentence=False, output_dir=tmp_path)
    start, end = (load_checkpoint(str(folder)).weights for folder in (SMALL_CLASSIFIER, tmp_path))
    np.testing.assert_array_equal(end["pooler/kernel"], start["pooler/kernel"])
    assert not np.array_equal(end["layer_0/query/kernel"], start["layer_0/query/kernel"])


@pytest.mark.parametrize(
    ("name", "separator", "flags"), [("a.csv", ",", {}), ("a.txt", ";", {"text_column": "abstract"})]
)
def test_a_table_trains_as_its_texts_alone(adapting, tmp_path, name, separator, flags):
    documents = list(map(" ".join, chains()))
    (tmp_path / "plain").write_text("\n".join(documents))
    rows = [("Abstract" if flags else "Text", "label"), *((document, "spam") for document in documents)]
    (tmp_path / name).write_text("\r\n".join(map(separator.join, rows)), encoding="utf-8-sig")
    run(
        "run_pretraining",
        **adapting | {"input_file": tmp_path / "plain"},
        input_format="documents",
        output_dir=tmp_path / "1",
    )
    run("run_pretraining", **adapting | {"input_file": tmp_path / name}, **flags, output_dir=tmp_path / "2")
    assert weights(tmp_path / "1") == weights(tmp_path / "2")


def test_added_words_start_from_their_pieces(adapting, tmp_path):
    run("run_pretraining", **adapting, add_words=2, learning_rate=0, output_dir=tmp_path)
    start, end = (load_checkpoint(str(folder)) for folder in (SMALL_CLASSIFIER, tmp_path))
    assert end.vocab == start.vocab + NEW_WORDS
    assert end.config == dataclasses.replace(start.config, vocab_size=len(end.vocab))
    old, new = (each.weights["embeddings/word/embeddings"] for each in (start, end))
    pieces = TextTokenizer(start.vocab).encode(NEW_WORDS)
    np.testing.assert_allclose(new, [*old, *(old[ids].mean(axis=0) for ids in pieces)], atol=1e-7)
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["pieces_per_word"] == 1 < metrics["pieces_per_word_before"]


@needs_peers
def test_a_list_of_words_is_read_as_people_type_it_and_transformers_agrees(adapting, tmp_path, capsys):
    (tmp_path / "words.txt").write_text(
        f"Naïveté\r\n\r\n  ZQZQ-qqq \r\n{samples.CUES[0]}\r\nzqzq", encoding="utf-8-sig"
    )
    folder, sentence = tmp_path / "models" / "AutoModelForPreTraining-words", "NAIVETE zqzq-qqqs qzxqzxqzx"
    run("run_pretraining", **adapting, add_words=tmp_path / "words.txt", output_dir=folder)
    assert "'ZQZQ-qqq'" in capsys.readouterr().err
    vocab = load_checkpoint(str(folder)).vocab
    assert vocab[1000:] == ["naivete", "zqzq", "qqq"]
    np.savez(folder.parent / "inputs.npz", **samples.masked_records())
    subprocess.run(
        [PEERS_PYTHON, ROOT / "tests/parity/open_in_transformers.py", folder.parent, sentence], check=True
    )
    facts = read_json(f"{folder}.json")
    assert not facts["problems"] and [facts["ids"]] == TextTokenizer(vocab).encode([sentence])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"num_train_epochs": 1}, "both give the length"),
        ({"initialization": "corpus"}, "for a new model"),
        ({"add_words": 0}, "neither a whole number"),
        ({"add_words": "1,000"}, "neither a whole number"),
        ({"add_words": 5, "do_train": False, "do_eval": True}, "without --do_train"),
        ({"text_column": "body"}, "body"),
    ],
)
def test_mistakes_are_named(adapting, tmp_path, capsys, flags, cause):
    assert cause in refusal(capsys, "run_pretraining", **adapting | flags, output_dir=tmp_path)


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
