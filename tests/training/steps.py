"""Takes training steps. As a script, it is one worker of a cluster: `python -m tests.training.steps OUTPUT.npz`."""

import sys

import keras
import numpy as np

from bert_tf.data import batching
from bert_tf.devices.strategy import DeviceOptions, Devices
from bert_tf.tasks.weights import load_model, snapshot
from bert_tf.training.optimizer import Recipe
from bert_tf.training.step import TrainStep
from tests import samples


def make_step(name, folder, *, dropout=0.0, parts=1, recompute=False, **device_options):
    devices = Devices(DeviceOptions(**device_options))
    start = samples.small_model(dropout, num_hidden_layers=2 if name == "pretraining" else 1)
    task, examples = samples.task_with_examples(name, start, folder)
    keras.utils.set_random_seed(0)
    with devices.scope():
        model = load_model(task, start, for_training=True)
    step = TrainStep(task, model, devices, Recipe(20, 2, learning_rate=1e-3), parts, recompute)
    return step, task, model, devices, examples


def take(step, examples, steps, batch_size=8):
    return [
        step(batching.select(examples, slice(n % 2 * 8, n % 2 * 8 + batch_size)), n) for n in range(steps)
    ]


def pretrain(steps=20, batch_size=8, **options):
    """The weights after some steps, and each step's result."""
    step, task, model, _, examples = make_step("pretraining", None, **options)
    results = take(step, examples, steps, batch_size)
    return snapshot(task, model, steps).weights, results


if __name__ == "__main__":
    np.savez(sys.argv[1], **pretrain(distribution_strategy="multi_worker_mirrored")[0])
