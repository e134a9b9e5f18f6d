"""The two ways in which both Keras peers are trained."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from . import worker
from .worker import Entry, Examples, Job

Step = Callable[[dict[str, tf.Tensor]], tf.Tensor]  # From a batch to its loss, with the update.


def entries(name: str, step: Step, job: Job) -> dict[str, Entry]:
    def entry(batches: list[Examples], fixed: bool) -> Entry:
        specs = {
            key: tf.TensorSpec(values.shape if fixed else [None] * values.ndim, values.dtype)
            for key, values in batches[0].items()
        }
        # XLA would compile again for each new width, so only fixed shapes get it.
        compiled = tf.function(step, input_signature=[specs], jit_compile=job.xla and fixed)
        first = {key: values if fixed else values[:2] for key, values in batches[0].items()}

        def run() -> dict[str, Any]:
            return {"losses": [float(compiled(batch)) for batch in batches]}

        compiled.get_concrete_function()
        return Entry(run, lambda: float(compiled(first)))

    examples = job.examples()
    width = examples["input_ids"].shape[1]
    result = {f"{name}, padded to {width}": entry(worker.batches(examples, trimmed=False), fixed=True)}
    if job.kind == "classification":  # Nearly every pretraining example is full.
        result[f"{name}, padded per batch"] = entry(worker.batches(examples), fixed=False)
    return result
