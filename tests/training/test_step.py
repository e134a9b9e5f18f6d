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
from bert_tf.options.training import Hyperparameters
from bert_tf.tasks.base import mean_losses
from bert_tf.training import batches
from bert_tf.training.optimizer import Optimizer
from tests import samples
from tests.support import ROOT, cluster
from tests.training.steps import pretrain, set_up

pytestmark = pytest.mark.slow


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
        {"per_loop": 20},
        {"xla": True},
        {"distribution_strategy": "mirrored", "parts": 3, "xla": True},
    ],
    ids=["mirrored", "accumulated", "one-loop", "xla", "mirrored-uneven-parts-xla"],
)
def test_splitting_a_batch_changes_no_weight(one_device, options):
    weights, results = pretrain(**options)
    assert_same(weights, one_device[0])
    np.testing.assert_allclose(results, one_device[1], rtol=1e-4)


@pytest.fixture(scope="module")
def contrasted():
    return contrast()


def contrast(**options):
    setup = set_up("embedding", None, **options)
    results = setup.take(12)
    return setup.weights(), results


@pytest.mark.parametrize(
    "options",
    [
        {"distribution_strategy": "mirrored"},
        {"parts": 4},
        {"distribution_strategy": "mirrored", "parts": 3, "xla": True},
    ],
    ids=["mirrored", "accumulated", "mirrored-uneven-parts-xla"],
)
def test_negatives_come_from_the_whole_batch_however_it_is_split(contrasted, options):
    weights, results = contrast(**options)
    assert_same(weights, contrasted[0])
    np.testing.assert_allclose(results, contrasted[1], rtol=1e-4)


def test_both_passes_of_a_split_batch_drop_the_same_units():
    setup = set_up("embedding", None, dropout=0.3, parts=2)
    seeds, forward = [], setup.task.forward

    def noting_seed(model, batch, mode):
        tf.numpy_function(lambda seed: seeds.append(tuple(seed)), [mode.seed], [])
        return forward(model, batch, mode)

    vars(setup.task)["forward"] = noting_seed
    setup.take(1)
    assert [seeds.count(seed) for seed in set(seeds)] == [2, 2]


def test_two_processes_change_no_weight(one_device, tmp_path):
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.steps", tmp_path / f"{n}.npz"], cwd=ROOT, env=env
        )
        for n, env in enumerate(cluster())
    ]
    assert [worker.wait(300) for worker in workers] == [0, 0]
    for n in range(2):
        stored = np.load(tmp_path / f"{n}.npz")
        assert_same(stored, one_device[0])
        assert stored["examples_built"] == 20 * 8 / 2


def test_a_batch_that_exceeds_the_fixed_shapes_is_split_and_loses_nothing(one_device, monkeypatch):
    monkeypatch.setattr(batches, "_DEVIATIONS_OF_ROOM", -2)
    setup = set_up("pretraining", None, xla=True)
    assert setup.batches.capacity.tokens < 8 * setup.examples["input_mask"].sum(axis=1).mean()
    setup.take(20)
    assert_same(setup.weights(), one_device[0])


def test_the_host_reads_once_a_loop(monkeypatch):
    setup = set_up("pretraining", None, parts=2, distribution_strategy="mirrored")
    setup.take(1)
    inputs, reads, tensor = setup.batches.take(range(1, 11)), [], type(tf.constant(0))
    for method in ("_numpy", "__array__", "__float__", "__int__", "__bool__"):
        real = getattr(tensor, method)
        monkeypatch.setattr(
            tensor, method, lambda self, *args, real=real: reads.append(self) or real(self, *args)
        )
    assert len(setup.step(inputs)) == 10
    assert [read.shape for read in reads] == [(10, 2)]


def test_recomputation_keeps_the_dropout_masks():
    plain, recomputed = (pretrain(steps=4, dropout=0.2, recompute=flag)[0] for flag in (False, True))
    assert_same(recomputed, plain)


def test_each_replica_and_step_has_its_own_dropout(tmp_path, monkeypatch):
    setup = set_up("classification", tmp_path, distribution_strategy="mirrored", parts=2)
    seeds, forward = [], type(setup.task).forward

    def noting_seed(self, model, batch, mode):
        tf.numpy_function(lambda seed: seeds.append(tuple(seed)), [mode.seed], [])
        return forward(self, model, batch, mode)

    monkeypatch.setattr(type(setup.task), "forward", noting_seed)
    setup.take(3)
    assert setup.devices.replicas == 2
    assert len(set(seeds)) == 2 * 2 * 3


@pytest.mark.parametrize("name", samples.TASK_NAMES)
def test_padding_changes_no_loss_or_gradient(name, tmp_path):
    setup = set_up(name, tmp_path)
    task, model, examples = setup.task, setup.model, setup.examples
    batch = tf.nest.map_structure(tf.constant, batching.as_batch(examples, batching.count(examples) - 7, 8))
    results = []
    for padded in (True, False):
        with tf.GradientTape() as tape:
            losses = task.losses(batch, task.forward(model, batch, Mode(padded, seed=tf.constant([0, 0]))))
            loss = sum(
                tf.reduce_sum(values * batch[f"{key}_weights"]) / batch[f"{key}_weights"].numpy().sum()
                for key, values in losses.items()
            )
        gradients = tape.gradient(loss, setup.step.optimizer.variables)
        results.append(
            {key: tf.convert_to_tensor(value) for key, value in (gradients | {"loss": loss}).items()}
        )
    assert_same(*results, tolerance=2e-5)


@pytest.mark.parametrize("name", samples.TASK_NAMES)
def test_each_step_compiles_whole_and_once_under_xla(name, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_WORTH_PACKING", 2)
    results = []
    for xla in (False, True):
        setup = set_up(name, tmp_path, xla=xla)
        task = setup.task
        infer = Inference(setup.devices, functools.partial(task.forward, setup.model), task.forward_inputs, 5)
        losses = {"train": np.array([result.loss for result in setup.take(4)])}
        results.append(setup.weights() | mean_losses(task, setup.examples, infer(setup.examples)) | losses)
    assert_same(*results, tolerance=1e-4)
    assert setup.batches.capacity, "The batches must have been packed."
    for (concrete,) in (setup.step._step._list_all_concrete_functions(), infer.traced.values()):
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
    setup = set_up("pretraining", None, precision="float16", distribution_strategy="mirrored")
    setup.step.loss_scale = 2.0**30
    results = setup.take(4)
    assert setup.step.loss_scale < 2.0**20
    np.testing.assert_allclose(results, one_device[1][:4], rtol=0.02)


def test_lamb_equals_keras():
    start, gradients = np.random.default_rng(0).normal(size=(2, 5, 3, 4)).astype(np.float32)
    ours, theirs = tf.Variable(start[0]), keras.Variable(start[0])
    recipe = Hyperparameters(
        10**9, learning_rate=0.1, optimizer="lamb", bias_correction=True, weight_decay=0, clip_norm=0
    )
    optimizer, oracle = Optimizer({"kernel": ours}, recipe), keras.optimizers.Lamb(0.1, epsilon=1e-6)
    for step, gradient in enumerate(map(tf.constant, gradients)):
        optimizer.apply([gradient], tf.norm(gradient), optimizer.schedule(step))
        oracle.apply([gradient], [theirs])
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
def test_muon_equals_keras(shape):
    start, *gradients = np.random.default_rng(0).normal(size=(5, *shape)).astype(np.float32)
    ours, theirs = tf.Variable(start), keras.Variable(start)
    recipe = Hyperparameters(10**9, learning_rate=0.1, optimizer="muon", weight_decay=0, clip_norm=0)
    optimizer = Optimizer({"layer_0/query/kernel": ours}, recipe)
    oracle = keras.optimizers.Muon(0.1, momentum=0.9, weight_decay=0, ns_steps=5, rms_rate=0.2)
    for step, gradient in enumerate(map(tf.constant, gradients)):
        optimizer.apply([gradient], tf.norm(gradient), optimizer.schedule(step))
        oracle.apply([gradient], [theirs])
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-4)
