"""A task that is ready to answer, on its model's weights in TensorFlow."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, Self

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import Devices
from bert_tf.export.exported_task import ExportedTask
from bert_tf.export.traced_steps import TracedSteps
from bert_tf.options.model import DeviceOptions
from bert_tf.tasks import answering, catalog
from bert_tf.tasks.base import Record
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import load_model


class LoadedTask:
    """A task with its trained model, on some devices."""

    def __init__(self, task: Any, checkpoint: Checkpoint, devices: Devices, batch_size: int) -> None:
        self.task: Task = task
        with devices.scope():
            self.model = load_model(task, checkpoint)
        forward = functools.partial(task.forward, self.model)
        self.infer = Inference(devices, forward, task.forward_inputs, batch_size)
        # A user's task that is never exported may have steps that cannot be traced.
        self._traced = TracedSteps(task) if type(task) in catalog.TASKS.values() else None

    @classmethod
    def on_one_device(
        cls, task: Any, checkpoint: Checkpoint, batch_size: int = 32, on_cpu: bool = False
    ) -> Self:
        options = DeviceOptions(distribution_strategy="one_device", num_gpus=0 if on_cpu else None)
        return cls(task, checkpoint, Devices(options), batch_size)

    def answer(
        self, inputs: Iterable[Record], chunk_size: int = answering.CHUNK_SIZE
    ) -> Iterator[dict[str, Any]]:
        return answering.answer(self.task, inputs, self.infer, chunk_size, self._traced)


def load_task(task: Any, checkpoint: Checkpoint, batch_size: int = 32) -> LoadedTask | ExportedTask:
    """`task` on the model of `checkpoint`, whether that has weights or is an export."""
    if checkpoint.export:
        return ExportedTask(task, checkpoint, batch_size)
    return LoadedTask.on_one_device(task, checkpoint, batch_size)
