"""The manual's own task, which lives outside the package, through all that a built-in one can do."""

import dataclasses
import random

import keras
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import tensorflow as tf

import bert_tf
from bert_tf import Predictor, UserError
from bert_tf.export import export_check, saved_model
from bert_tf.training.step import TrainStep
from tests import samples
from tests.export.models import Served
from tests.support import ROOT, read_json, read_json_lines, refusal, run
from tools.star_rating_task import StarRating

pytestmark = pytest.mark.slow
OPTIONS = {"most_stars": 3, "learning_rate": 5e-3, "bias_correction": True, "train_batch_size": 16}
OPTIONS |= {"num_train_epochs": 15, "max_seq_length": 16, "save_checkpoints_steps": 20}
TEXTS = [f"{samples.FILLER[0]} {cue}" for cue in samples.CUES]
frozen = dataclasses.dataclass(frozen=True, kw_only=True)


def ratings(seed):
    rng = random.Random(seed)
    return pd.DataFrame(
        {"Review": f"{samples.phrase(rng, 3)} {samples.CUES[n % 3]}", "Stars": n % 3 + 1} for n in range(64)
    )


def weights(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    return samples.write_blank_model(tmp_path_factory.mktemp("blank"))


@pytest.fixture(scope="module")
def trained(blank, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stars")
    unlabelled = [{"text": text} for text in TEXTS]
    bert_tf.train(
        StarRating,
        blank,
        ratings(0),
        eval_data=ratings(1),
        predict_file=unlabelled,
        output_dir=folder,
        **OPTIONS,
    )
    return folder


def test_it_is_short():
    assert len((ROOT / "tools/star_rating_task.py").read_text().splitlines()) < 100


def test_it_learns_reopens_and_scores(trained):
    model, metrics = Predictor(trained, task=StarRating), read_json(trained / "metrics.json")
    assert (
        model.predict(TEXTS)
        == read_json_lines(trained / "predictions.jsonl")
        == [{"stars": n} for n in (1, 2, 3)]
    )
    assert metrics["accuracy"] > 0.9
    assert model.evaluate(ratings(1)) == pytest.approx(metrics, abs=1e-5)


def test_it_resumes_on_two_replicas_to_the_same_weights(blank, trained, tmp_path, monkeypatch, caplog):
    options, take_steps = (
        OPTIONS | {"distribution_strategy": "mirrored", "output_dir": tmp_path},
        TrainStep.__call__,
    )

    def crashing(step, inputs):
        if inputs.steps.start >= 20:
            raise KeyboardInterrupt
        return take_steps(step, inputs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainStep, "__call__", crashing)
        bert_tf.train(StarRating, blank, ratings(0), **options)
    bert_tf.train(StarRating, blank, ratings(0), **options)
    assert "Running on 2 replicas" in caplog.text and "Resuming from step 20" in caplog.text
    expected = weights(trained)
    assert {"bert_tf.rating.thresholds", "bert_tf.rating.score.kernel"} < expected.keys()
    for name, value in weights(tmp_path).items():
        if "key.bias" not in name:  # Softmax ignores it, so Adam scales up its gradient's rounding errors.
            np.testing.assert_allclose(value, expected[name], atol=1e-3, err_msg=name)


def test_it_exports(trained, tmp_path, monkeypatch):
    found = []
    monkeypatch.setattr(
        saved_model, "check_in_fresh_process", lambda path: found.extend(export_check.faults(path))
    )
    assert Predictor(trained, task=StarRating).export(tmp_path) == str(tmp_path / "1")
    assert found == []
    assert Served(tmp_path / "1")(text=TEXTS)["stars"].tolist() == [1, 2, 3]


def test_it_answers_from_litert_unless_it_needs_other_ops(trained, tmp_path, monkeypatch):
    source = Predictor(trained, task=StarRating)
    answers = Predictor(source.export(tmp_path, format="litert"), task=StarRating).predict
    assert [answers([text])[0]["stars"] for text in TEXTS] == [1, 2, 3]

    forward = StarRating.forward

    def with_gamma(self, *arguments):
        return {name: tf.math.igamma(2.0, tf.abs(each)) for name, each in forward(self, *arguments).items()}

    monkeypatch.setattr(StarRating, "forward", with_gamma)
    for format in ("litert", "onnx"):
        with pytest.raises(UserError, match=f"uses Igamma, which --format={format} lacks"):
            source.export(tmp_path, format=format)


def test_without_its_class_the_folder_gives_only_its_encoder(trained, tmp_path, capsys):
    assert "task=TheClass" in refusal(capsys, "predict", init_checkpoint=trained, text="a")
    assert len(Predictor(trained, task="embedding").predict(["a"])[0]["embedding"]) == 32
    assert read_json(trained / "config.json")["architectures"] == ["BertModel"]
    run("convert_checkpoint", init_checkpoint=trained, output_dir=tmp_path / "tf1", format="tf1")
    assert "cannot hold the rating head" in capsys.readouterr().err


def test_a_head_named_as_a_standard_one_stays_private(blank, tmp_path):
    @frozen
    class Words(bert_tf.Task):
        name, label_columns, uses_pooler = "words", ("stars",), False

        def heads(self, config):
            layers = [keras.layers.Dense(4, "softplus", name="inner"), keras.layers.Dense(1, name="outer")]
            return [keras.Sequential(layers, name="classifier")]

        def targets(self, records):
            return {"stars": [float(record["stars"]) for record in records]}

        def forward(self, model, batch, mode):
            return {"stars": model.heads["classifier"](model.sequence_output(batch, mode)[:, 1])[:, 0]}

        def losses(self, batch, outputs):
            return {"stars": tf.square(outputs["stars"] - batch["stars"])}

    model = bert_tf.train(Words, blank, ratings(0), output_dir=tmp_path, num_train_epochs=1)
    assert [
        name for name in weights(tmp_path) if "classifier" in name and not name.startswith("bert_tf.")
    ] == []
    assert len({answer["stars"] for answer in model.predict(samples.CUES)}) == 3


def test_a_loss_is_a_weighted_mean_however_small_the_weights(blank, tmp_path):
    @frozen
    class Light(StarRating):
        def targets(self, records):
            return super().targets(records) | {"stars_weights": np.full(len(records), 2.0**-12)}

    states, options = [], OPTIONS | {"num_train_epochs": 1, "eval_data": ratings(1)}
    for task in (StarRating, Light):
        bert_tf.train(task, blank, ratings(0), output_dir=(folder := tmp_path / task.__name__), **options)
        losses = read_json(folder / "checkpoints/step-4/state.json")["losses"]
        states.append([*np.ravel(losses), read_json(folder / "metrics.json")["loss"]])
    np.testing.assert_allclose(*states, rtol=1e-5)


@frozen
class Regularized(StarRating):
    def heads(self, config):
        return [keras.layers.Dense(4, kernel_regularizer="l2", name="rating")]


@frozen
class Worded(StarRating):
    def targets(self, records):
        return {"stars": ["five" for _ in records]}


@frozen
class Unnamed(StarRating):
    def heads(self, config):
        return [keras.layers.Dense(4)]


@frozen
class Averaged(StarRating):
    def losses(self, batch, outputs):
        return {"stars": tf.reduce_mean(outputs["logits"])}


@frozen
class Borrowed(StarRating):
    name = "tagging"


class Undecorated(StarRating):
    margin: float = 0.5


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (Unnamed, {}, "Give each layer, inner ones too, a name="),
        (Regularized, {}, "has a regularizer"),
        (Worded, {}, "target 'stars' must be finite numbers"),
        (Averaged, {}, "one value for each example"),
        (Borrowed, {}, "needs a name of its own"),
        (Undecorated, {}, "margin is no option"),
        (StarRating, {"most_stars": 2}, "A row has 3 stars"),
        (StarRating, {"stars": 2}, "Did you mean most_stars"),
    ],
)
def test_mistakes_are_explained_before_training(blank, tmp_path, task, options, message):
    with pytest.raises(UserError, match=message):
        bert_tf.train(task, blank, ratings(0), output_dir=tmp_path, **options)
    assert not (tmp_path / "checkpoints").exists()


def test_a_task_whose_loss_was_edited_is_another_run(blank, trained):
    class Edited(StarRating):
        def losses(self, batch, outputs):
            return {"stars": 2 * super().losses(batch, outputs)["stars"]}

    with pytest.raises(UserError, match="differs in the task's code"):
        bert_tf.train(Edited, blank, ratings(0), output_dir=trained, **OPTIONS)
