"""Takes training steps. As a script, it is one worker of a cluster: `python -m tests.training.steps OUTPUT.npz`."""

import dataclasses
import sys
from typing import Any

import keras
import numpy as np

from bert_tf.data import batching
from bert_tf.data.batching import Chunk, TrainingData
from bert_tf.devices.strategy import Devices
from bert_tf.options.model import DeviceOptions
from bert_tf.options.training import Hyperparameters
from bert_tf.tasks.weights import load_model, snapshot
from bert_tf.training.batches import Batches
from bert_tf.training.step import TrainStep
from tests import samples
from tests.modeling.test_architectures import SUCCESSORS


@dataclasses.dataclass
class Setup:
    step: TrainStep
    batches: Batches
    task: Any
    model: Any
    devices: Devices
    examples: dict
    built: list  # How many examples the input pipeline has built, call by call.

    def take(self, steps, per_loop=3):
        loops = (range(start, min(start + per_loop, steps)) for start in range(0, steps, per_loop))
        return [result for loop in loops for result in self.step(self.batches.take(loop))]

    def weights(self):
        return snapshot(self.task, self.model, 0).weights


def set_up(
    name,
    folder,
    *,
    dropout=0.0,
    parts=1,
    recompute=False,
    optimizer="adamw",
    batch_size=8,
    family=None,
    in_bfloat16=False,
    **device_options,
):
    devices = Devices(DeviceOptions(**device_options))
    start = samples.small_model(dropout, num_hidden_layers=2 if name == "pretraining" else 1)
    if family:
        config = dataclasses.replace(start.config, family=family, **SUCCESSORS[family])
        start = dataclasses.replace(start, config=config, weights={})
    task, examples = samples.task_with_examples(name, start, folder)
    keras.utils.set_random_seed(0)
    with devices.scope():
        model = load_model(task, start, for_training=True)
    recipe, built = Hyperparameters(20, 2, batch_size, learning_rate=1e-3, optimizer=optimizer), []

    def build(rows):
        built.append(len(rows))
        return batching.select(examples, rows)

    data = TrainingData(lambda epoch, skip: iter([Chunk(batching.count(examples), build)][skip:]), "")
    step = TrainStep(task, model, devices, recipe, recompute, in_bfloat16)
    return Setup(step, Batches(task, data, recipe, devices, parts), task, model, devices, examples, built)


def pretrain(steps=20, per_loop=3, **options):
    """The weights after some steps, and each step's result."""
    setup = set_up("pretraining", None, **options)
    results = setup.take(steps, per_loop)
    return setup.weights(), results


if __name__ == "__main__":
    worker = set_up("pretraining", None, distribution_strategy="multi_worker_mirrored")
    worker.take(20)
    np.savez(sys.argv[1], **worker.weights(), examples_built=sum(worker.built))
