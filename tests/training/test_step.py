"""A batch gives the same update in any layout, on any devices, in any number of parts."""

import functools
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf.data import batching
from bert_tf.devices.inference import Inference
from bert_tf.modeling.ops import Mode
from bert_tf.tasks.weights import snapshot
from bert_tf.training.optimizer import Optimizer, Recipe
from tests import samples
from tests.support import ROOT, cluster
from tests.training.steps import make_step, pretrain, take


def assert_same(ours, theirs, tolerance=1e-5):
    difference = max(np.abs(ours[name] - theirs[name]).max() for name in theirs)
    print(f"largest difference {difference:.1e}")
    assert difference <= tolerance


@pytest.fixture(scope="module")
def one_device():
    weights, results = pretrain()
    assert all(result.gradient_norm > 1 for result in results), "Clipping must be active."
    assert results[-1].loss < results[1].loss
    return weights, results


@pytest.mark.parametrize(
    "options",
    [
        {"distribution_strategy": "mirrored"},
        {"parts": 2},
        {"distribution_strategy": "mirrored", "parts": 3, "xla": True},
    ],
    ids=["mirrored", "accumulated", "mirrored-uneven-parts-xla"],
)
def test_splitting_a_batch_changes_no_weight(one_device, options):
    weights, results = pretrain(**options)
    assert_same(weights, one_device[0])
    np.testing.assert_allclose(results, one_device[1], rtol=1e-4)


def test_two_processes_change_no_weight(one_device, tmp_path):
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.steps", tmp_path / f"{n}.npz"], cwd=ROOT, env=env
        )
        for n, env in enumerate(cluster())
    ]
    assert [worker.wait(300) for worker in workers] == [0, 0]
    for n in range(2):
        assert_same(np.load(tmp_path / f"{n}.npz"), one_device[0])


def test_recomputation_keeps_the_dropout_masks():
    plain, recomputed = (pretrain(steps=4, dropout=0.2, recompute=flag)[0] for flag in (False, True))
    assert_same(recomputed, plain)


def test_each_replica_and_step_has_its_own_dropout(tmp_path, monkeypatch):
    step, task, _, devices, examples = make_step("classification", tmp_path, distribution_strategy="mirrored")
    seeds, forward = [], type(task).forward

    def noting_seed(self, model, batch, mode):
        tf.numpy_function(lambda seed: seeds.append(tuple(seed)), [mode.seed], [])
        return forward(self, model, batch, mode)

    monkeypatch.setattr(type(task), "forward", noting_seed)
    take(step, examples, 3)
    assert devices.replicas == 2
    assert len(set(seeds)) == 6


@pytest.mark.parametrize("name", samples.TASK_NAMES)
def test_padding_changes_no_loss_or_gradient(name, tmp_path):
    step, task, model, _, examples = make_step(name, tmp_path)
    batch = tf.nest.map_structure(tf.constant, batching.as_batch(examples, batching.count(examples) - 7, 8))
    results = []
    for packed in (True, False):
        with tf.GradientTape() as tape:
            losses = task.losses(batch, task.forward(model, batch, Mode(packed, seed=tf.constant([0, 0]))))
            loss = sum(
                tf.reduce_sum(values * batch[f"{key}_weights"]) / batch[f"{key}_weights"].numpy().sum()
                for key, values in losses.items()
            )
        gradients = tape.gradient(loss, step.optimizer.variables)
        results.append(
            {key: tf.convert_to_tensor(value) for key, value in (gradients | {"loss": loss}).items()}
        )
    assert_same(*results, tolerance=2e-5)


@pytest.mark.parametrize("name", samples.TASK_NAMES)
def test_each_step_compiles_whole_and_once_as_a_tpu_needs(name, tmp_path):
    results = []
    for xla in (False, True):
        step, task, model, devices, examples = make_step(name, tmp_path, xla=xla)
        infer = Inference(devices, functools.partial(task.forward, model), task.forward_inputs, batch_size=5)
        losses = [result.loss for result in take(step, examples, 4)]
        results.append(
            snapshot(task, model, 4).weights
            | task.mean_losses(examples, infer(examples))
            | {"train": np.array(losses)}
        )
    assert_same(*results, tolerance=1e-4)
    for function in (step.finish, infer.step):
        (concrete,) = function._list_all_concrete_functions()
        calls = [
            op
            for op in concrete.graph.get_operations()
            if op.type not in ("Placeholder", "Identity", "NoOp", "Const")
        ]
        assert [op.get_attr("_XlaMustCompile") for op in calls] == [True]
        assert all(
            tensor.shape.is_fully_defined() for tensor in concrete.inputs if tensor.dtype != tf.resource
        )


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_follows_float32(one_device, precision):
    weights, results = pretrain(steps=6, precision=precision)
    assert {value.dtype for value in weights.values()} == {np.dtype("float32")}
    assert results != one_device[1][:6]
    np.testing.assert_allclose(results, one_device[1][:6], rtol=0.05)


def test_an_overflow_on_any_replica_lowers_the_scale_and_loses_no_batch(one_device):
    step, *_, examples = make_step("pretraining", None, precision="float16", distribution_strategy="mirrored")
    step.loss_scale = 2.0**30
    results = take(step, examples, 4)
    assert step.loss_scale < 2.0**20
    np.testing.assert_allclose(results, one_device[1][:4], rtol=0.02)


def test_lamb_equals_keras():
    start, gradients = np.random.default_rng(0).normal(size=(2, 5, 3, 4)).astype(np.float32)
    ours, theirs = tf.Variable(start[0]), keras.Variable(start[0])
    recipe = Recipe(
        10**9, learning_rate=0.1, optimizer="lamb", bias_correction=True, weight_decay=0, clip_norm=0
    )
    optimizer, oracle = Optimizer({"kernel": ours}, recipe), keras.optimizers.Lamb(0.1, epsilon=1e-6)
    for step, gradient in enumerate(map(tf.constant, gradients)):
        optimizer.apply([gradient], tf.norm(gradient), optimizer.schedule(step))
        oracle.apply([gradient], [theirs])
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)
