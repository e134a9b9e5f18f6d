"""Choosing the start, keeping the frozen model where fine-tuning does not beat it, and the time limit."""

import dataclasses
import random
import time

import numpy as np
import pandas as pd
import pytest

import bert_tf
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.data.rows import Row
from bert_tf.data.swag import Choice
from bert_tf.errors import UserError
from bert_tf.options import starts
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import catalog, frozen_encoder
from bert_tf.tasks.embedding.pairs import Pair
from bert_tf.tasks.question_answering.data import Question
from bert_tf.tasks.tagging.tags import Sentence
from bert_tf.tasks.task import TaskData
from bert_tf.training import selection, start, start_choice
from bert_tf.training.clock import Clock
from tests import samples
from tests.export.dev_sets import largest_difference
from tests.samples import CUES
from tests.support import read_json, refusal, run

ENGLISH = "My parcel has not arrived, and nobody answers the phone."
OTHERS = ["Mein Paket ist nicht angekommen, und niemand geht ans Telefon.", "包裹还没到，也没有人接电话。"]
RECORDS = {
    "classification": lambda text: Row(text, None, "a", ""),
    "tagging": lambda text: [Sentence(tuple(text.split()), None, "")],
    "question_answering": lambda text: Question("1", text, text, (), False, ""),
    "multiple_choice": lambda text: Choice(text, ("a", "b"), 0, ""),
    "embedding": lambda text: Pair(text, text, text, ""),
}


def candidates(name, texts, pair=False, **flags):
    task_type = catalog.TRAINABLE[name]
    flags = {"do_train": True, "train_file": __file__, "output_dir": "out"} | flags
    options = FineTuningOptions.parse(flags, task_type.file_options, ())
    data = TaskData(train=list(map(RECORDS[name], texts)), fields={"pair": pair})
    return start_choice._candidates(task_type, data, options)


@pytest.mark.parametrize("name", RECORDS)
def test_no_task_puts_another_language_through_an_english_model(name):
    assert not any("multilingual" in each for each in candidates(name, [ENGLISH] * 9 + OTHERS[:1]))
    for texts in ([OTHERS[0]] * 5, [OTHERS[1]] * 5, [ENGLISH] * 6 + OTHERS * 2):
        assert all("multilingual" in each for each in candidates(name, texts))


def test_pairs_have_their_own_list_and_no_list_reaches_a_gigabyte():
    assert candidates("classification", [ENGLISH], pair=True) == [starts.MS_MARCO.name, starts.NLI.name]
    assert candidates("tagging", [ENGLISH], recipe="original") == [starts.CASED_BERT.name]
    for each in (starts.FOR_CLASSIFIERS, starts.FOR_TAGGERS):
        assert max(sum(model.megabytes for model in tried) for tried in (each.single, each.pairs)) < 1000


@pytest.fixture(scope="module")
def models(quick, tmp_path_factory):
    """A model that sees the cues, and one to which they are all the same word."""
    seeing = load_checkpoint(str(quick["init_checkpoint"]))
    table = seeing.weights["embeddings/word/embeddings"].copy()
    table[[seeing.vocab.index(cue) for cue in CUES]] = 0
    blind = tmp_path_factory.mktemp("models") / "blind"
    write_model_folder(
        dataclasses.replace(seeing, weights=seeing.weights | {"embeddings/word/embeddings": table}),
        str(blind),
    )
    return str(blind), str(quick["init_checkpoint"])


@pytest.fixture(scope="module")
def rows():
    rng = random.Random(0)
    return pd.DataFrame(
        {"text": f"{samples.phrase(rng, 3)} {CUES[n % 2]}", "label": "ab"[n % 2]} for n in range(120)
    ).drop_duplicates()


@pytest.mark.slow
def test_the_better_start_is_chosen_run_once_and_kept_by_the_same_command(
    models, rows, tmp_path, monkeypatch
):
    runs, real = [], frozen_encoder.FrozenEncoder._run
    monkeypatch.setattr(frozen_encoder.FrozenEncoder, "_run", lambda *given: runs.append(1) or real(*given))
    flags = {"candidates": models, "fine_tune": "never", "learn_label_names": False, "output_dir": tmp_path}
    model = bert_tf.train("classification", None, rows, eval_data=rows, **flags)
    assert len(runs) == 2, "The head reuses the vectors of the trial."
    tried = pd.read_csv(tmp_path / "starts.csv")
    assert list(tried.note.fillna("")) == ["", "chosen"] and tried.score[0] < 0.7 < 0.95 < tried.score[1]
    assert read_json(tmp_path / "metrics.json")["accuracy"] > 0.95
    for name in ("config.json", "README.md", "report.html"):
        text = (tmp_path / name).read_text()
        assert "blind" in text and models[0] not in text

    monkeypatch.setattr(start_choice, "_try", lambda *_: pytest.fail("The starts were tried again."))
    again = bert_tf.train("classification", None, rows, **flags)
    assert again.predict(list(rows.text)) == model.predict(list(rows.text))


@pytest.mark.slow
def test_a_tagger_chooses_its_start_too(models, tmp_path):
    data = samples.write_conll(tmp_path / "train.conll")
    flags = {"train_file": data, "eval_file": data, "do_train": True, "do_eval": True, "fine_tune": "never"}
    run("run_ner", **flags, candidates=",".join(models), output_dir=tmp_path / "out")
    assert list(pd.read_csv(tmp_path / "out/starts.csv").note.fillna("")) == ["", "chosen"]
    assert read_json(tmp_path / "out/metrics.json")["f1"] > 0.9


@pytest.mark.slow
def test_offline_the_cached_models_are_tried_and_the_others_named(
    models, rows, tmp_path, monkeypatch, caplog
):
    real = start.load_named

    def from_cache(model):
        if model.init_checkpoint != starts.E5.name:
            raise UserError("It is not in the cache.")
        return real(model, models[1])

    monkeypatch.setattr(start, "load_named", from_cache)
    monkeypatch.setattr(start_choice.language, "is_english", lambda _: True)
    bert_tf.train("classification", None, rows[:40], output_dir=tmp_path)
    assert f"{starts.MINILM.name} is not tried" in caplog.text
    tried = pd.read_csv(tmp_path / "starts.csv")
    assert list(tried.note) == ["could not be downloaded", "chosen"] and list(tried.licence) == [
        "Apache-2.0",
        "MIT",
    ]


def test_the_quicker_model_wins_within_the_noise():
    losses = np.random.default_rng(0).random(400)
    noise = np.tile([0.2, -0.2], 200)  # Its standard error is 0.01.

    def better(gain):
        quick, slow = (
            start_choice._Trial(None, "", 0, *each) for each in ((losses, 1), (losses + noise - gain, 2))
        )
        return start_choice._better(slow, quick).operations

    assert (better(0.005), better(0.02)) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("refit", [False, True])
def test_fine_tuning_that_does_harm_is_dropped(models, rows, tmp_path, monkeypatch, refit):
    common = {"init_checkpoint": models[1], "train_data": rows}
    frozen = bert_tf.train("classification", **common, fine_tune="never", output_dir=tmp_path / "frozen")
    flags = {"fine_tune": "if_better", "learning_rate": 1.0, "num_train_steps": 6, "refit": refit}
    kept = bert_tf.train("classification", **common, **flags, output_dir=tmp_path / "out")
    assert largest_difference(kept.predict(list(rows.text)), frozen.predict(list(rows.text))) < 1e-4

    monkeypatch.setattr(selection, "beats_linear_head", lambda *_: pytest.fail("It was fine-tuned again."))
    bert_tf.train("classification", **common, **flags, output_dir=tmp_path / "out")


@pytest.mark.slow
def test_a_run_out_of_time_ends_with_a_scored_model_and_can_go_on(quick, rows, tmp_path, monkeypatch, capsys):
    rows.to_csv(tmp_path / "train.csv", index=False)
    flags = quick | {"train_file": tmp_path / "train.csv", "do_eval": True, "num_train_steps": 8}
    with monkeypatch.context() as patch:
        patch.setattr(Clock, "deadline", lambda *_: time.monotonic())
        run("run_classifier", **flags, time_limit=600, output_dir=tmp_path / "out")
    assert "Stopping at step 1 for --time_limit" in capsys.readouterr().err
    assert read_json(tmp_path / "out/metrics.json")["global_step"] == 1
    run("run_classifier", **flags, output_dir=tmp_path / "out")
    assert read_json(tmp_path / "out/metrics.json")["global_step"] == 8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            {"candidates": "a/b", "init_checkpoint": "a/b"},
            "--init_checkpoint has no effect with --candidates",
        ),
        ({"candidates": "tests/absent"}, "does not exist"),
        ({"fine_tune": "never", "num_train_epochs": 2}, "--num_train_epochs has no effect"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(flags, message, tmp_path, capsys):
    assert message in refusal(
        capsys, "run_classifier", **flags, train_file=__file__, do_train=True, output_dir=tmp_path
    )
