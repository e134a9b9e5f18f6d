"""A model is chosen by rows that it did not train on, and never by the rows whose score is reported."""

import pytest

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.training.resume import Checkpoints
from tests import samples
from tests.support import read_json, refusal, run

pytestmark = pytest.mark.slow


@pytest.fixture
def flags(quick, tmp_path):
    """The eval labels are the opposite of the training labels, so learning makes the eval score worse."""
    opposite = [(text, "坏" if label != "坏" else "=good") for text, label in samples.reviews(30, seed=1)]
    return {name: value for name, value in quick.items() if name != "validation_fraction"} | {
        "train_file": samples.write_reviews(tmp_path / "train.csv", 100),
        "eval_file": samples.write_csv(tmp_path / "opposite.csv", ["text", "label"], opposite),
        "best_metric": "loss",
        "output_dir": tmp_path / "out",
    }


@pytest.mark.parametrize("recipe", ["original", "auto"])
def test_the_eval_file_has_no_say_in_the_best_model(flags, recipe):
    run("run_classifier", **flags, recipe=recipe, keep_best_model=True, num_train_epochs=12, do_eval=True)
    state, scores = (
        Checkpoints(str(flags["output_dir"])).latest(),
        read_json(flags["output_dir"] / "metrics.json"),
    )
    assert scores["global_step"] == min(state.evaluations, key=lambda evaluation: evaluation[1])[0]
    assert (
        scores["accuracy"] < 0.2
    )  # Choosing by the eval file would have kept a model that had learnt nothing.


def test_the_eval_file_chooses_only_on_request_and_is_then_not_reported(flags, capsys):
    flags |= {
        "validation_fraction": 0,
        "keep_best_model": True,
        "eval_every_steps": 10,
        "num_train_epochs": 40,
    }
    assert "would choose the model" in refusal(capsys, "run_classifier", **flags, do_eval=True)
    for _ in range(2):  # The second finds the run finished.
        run("run_classifier", **flags, early_stopping_patience=4)
        state = Checkpoints(str(flags["output_dir"])).latest()
        best_step = min(state.evaluations, key=lambda evaluation: evaluation[1])[0]
        assert state.step == best_step + 40 < 500
        assert read_json(flags["output_dir"] / "config.json")["bert_tf"]["global_step"] == best_step
    run("run_classifier", **flags, early_stopping_patience=5)
    assert Checkpoints(str(flags["output_dir"])).latest().step > state.step


def test_restarts_keep_the_seed_that_validates_best_and_replace_no_later_model(flags, capsys):
    out, flags = flags["output_dir"], flags | {"num_train_epochs": 1, "recipe": "original"}
    run("run_classifier", **flags, num_restarts=2)
    report = read_json(out / "restarts.json")
    best, other = sorted(report["runs"], key=lambda restart: restart["loss"])
    assert best["loss"] < other["loss"] and report["best_seed"] == best["seed"]
    (kept,) = (out / f"restarts/seed-{best['seed']}").glob("checkpoints/step-*/model.safetensors")
    assert "Validation examples: 16." in capsys.readouterr().err
    query = "layer_0/query/kernel"
    assert (
        load_checkpoint(str(out)).weights[query] == load_checkpoint(str(kept.parent)).weights[query]
    ).all()
    del flags["best_metric"]
    run("run_classifier", **flags, overwrite_output_dir=True)
    assert "holds a model" in refusal(capsys, "run_classifier", **flags, num_restarts=2)


def test_a_choice_that_cannot_be_made_is_refused(flags, tmp_path, capsys):
    flags["train_file"] = samples.write_reviews(tmp_path / "few.csv", 4)
    assert "too few distinct labelled examples" in refusal(
        capsys, "run_classifier", **flags, keep_best_model=True
    )


def test_pretraining_reports_other_examples_than_it_chose_by(quick, tmp_path):
    corpus = samples.write_corpus(tmp_path / "corpus.txt")
    flags = {"init_checkpoint": quick["init_checkpoint"], "input_file": corpus, "eval_file": corpus}
    flags |= {"do_train": True, "max_seq_length": 24, "num_train_steps": 4, "eval_every_steps": 2}
    run("run_pretraining", **flags, keep_best_model=True, output_dir=tmp_path)
    scores, chosen_by = (
        read_json(tmp_path / "metrics.json"),
        dict(Checkpoints(str(tmp_path)).latest().evaluations),
    )
    assert scores["loss"] != pytest.approx(chosen_by[scores["global_step"]], abs=1e-4)
