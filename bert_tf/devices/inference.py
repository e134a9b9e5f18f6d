"""Running a model over examples, on any number of replicas."""

import functools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.devices.strategy import Devices
from bert_tf.modeling.ops import Mode

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30  # Where there is no terminal for a bar.
ForwardWithMode = Callable[[Mapping[str, tf.Tensor], Mode], Mapping[str, tf.Tensor]]


class Inference:
    """Maps examples to their outputs: one row for each, in order, on every worker.

    Args:
        forward: from a batch and a `Mode` to outputs with the batch first.
        inputs: the names of the examples' arrays that `forward` reads.
        batch_size: examples at once, over all replicas.
    """

    def __init__(
        self, devices: Devices, forward: ForwardWithMode, inputs: Sequence[str], batch_size: int
    ) -> None:
        self._devices, self._inputs, self._batch_size = devices, inputs, batch_size
        replica_step = devices.compiled(lambda batch: dict(forward(batch, devices.mode)))

        def step(batch: Any) -> Any:
            outputs = devices.strategy.run(replica_step, args=(batch,))
            if devices.replicas == 1:
                return outputs
            return {name: devices.strategy.gather(values, axis=0) for name, values in outputs.items()}

        # Through `partial`, or TensorFlow would count all models' traces as one function's, and warn.
        self.step = tf.function(
            functools.partial(step), autograph=False, reduce_retracing=not devices.mode.fixed_shapes
        )

    def __call__(self, examples: Examples) -> Examples:
        examples = {name: examples[name] for name in self._inputs if name in examples}
        total = batching.count(examples)
        # Sorted by length, a batch needs the least padding.
        order = np.argsort(examples["input_mask"].reshape(total, -1).sum(axis=1), kind="stable")
        # The last batch is filled up with empty examples, which cost almost nothing: a new shape would be traced anew.
        size = self._batch_size if self._devices.mode.fixed_shapes else min(total, self._batch_size)
        results: Examples = {}
        last_line = time.monotonic()
        with tqdm(total=total, desc="Running", unit=" sequences", leave=False, disable=None, delay=2) as bar:
            for start in range(0, total, self._batch_size):
                index = order[start : start + self._batch_size]
                batch = self._devices.distribute(batching.select(examples, index), size)
                with tf.device(self._devices.loop_device):
                    outputs = self.step(batch)
                for name, values in outputs.items():
                    if name not in results:
                        results[name] = np.empty((total, *values.shape[1:]), values.dtype.as_numpy_dtype)
                    results[name][index] = values.numpy()[: len(index)]
                bar.update(len(index))
                if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                    log.info("Ran %d of the %d sequences at hand.", start + len(index), total)
                    last_line = time.monotonic()
        return results
