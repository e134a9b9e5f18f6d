"""Running a model over examples, on any number of replicas."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from bert_tf import internals
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.devices.strategy import Devices
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.packing import Packing, pack

log = logging.getLogger(__name__)

_CPU_TOKENS = 1536  # With more in a batch, a layer's activations no longer fit a CPU's cache.
_SECONDS_BETWEEN_LINES = 30  # Where there is no terminal for a bar.
ForwardWithMode = Callable[[Mapping[str, tf.Tensor], Mode], Mapping[str, tf.Tensor]]


class ReplicaBatch(NamedTuple):
    features: dict[str, Any]
    indices: dict[str, Any]  # The fields of a `Packing`. Empty if shapes are fixed.


class Inference:
    """Maps examples to their outputs: one row for each, in order, on every worker.

    Args:
        forward: from a batch and a `Mode` to outputs with the batch first.
        inputs: the names of the examples' arrays that `forward` reads.
        batch_size: the most examples at once, over all replicas.
    """

    def __init__(
        self, devices: Devices, forward: ForwardWithMode, inputs: Sequence[str], batch_size: int
    ) -> None:
        self._devices, self._inputs, self._batch_size = devices, inputs, batch_size
        self._replica_step = devices.compiled(functools.partial(_replica_step, forward, devices.mode))
        self.traced: dict[tuple[str, ...], Any] = {}  # By the names of the inputs that they take.

    def __call__(self, examples: Examples) -> Examples:
        examples = {name: examples[name] for name in self._inputs if name in examples}
        total = batching.count(examples)
        lengths = examples["input_mask"].reshape(total, -1).sum(axis=1, dtype=int)
        results: Examples = {}
        last_line = time.monotonic()
        with tqdm(total=total, desc="Running", unit=" sequences", leave=False, disable=None, delay=2) as bar:
            done = 0
            for index in self._batches(lengths):
                done += len(index)
                for name, values in self._run(batching.select(examples, index)).items():
                    if name not in results:
                        results[name] = np.empty((total, *values.shape[1:]), values.dtype.as_numpy_dtype)
                    results[name][index] = values.numpy()[: len(index)]
                bar.update(len(index))
                if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                    log.info("Ran %d of the %d sequences at hand.", done, total)
                    last_line = time.monotonic()
        return results

    def _batches(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """The indices of each batch's examples. Sorted by length, they need the least padding."""
        left = np.argsort(lengths, kind="stable")
        while len(left):
            size = self._batch_size
            if self._devices.is_plain_cpu:
                size = max(int(np.sum(lengths[left[:size]].cumsum() <= _CPU_TOKENS)), 1)
            yield left[:size]
            left = left[size:]

    def _run(self, examples: Examples) -> dict[str, tf.Tensor]:
        """Deals one batch out to the replicas, in order. Empty examples fill up the last ones' shares."""
        devices = self._devices
        rows = self._batch_size if devices.mode.fixed_shapes else batching.count(examples)
        share, batches = -(-rows // devices.replicas), {}
        for replica in devices.local_replicas:
            features = batching.as_batch(examples, replica * share, share)
            mask = features["input_mask"].reshape(-1, features["input_mask"].shape[-1])
            # Packing here, on the host, spares the device a wait for each shape.
            batches[replica] = ReplicaBatch(
                features, {} if devices.mode.fixed_shapes else pack(mask)._asdict()
            )
        with tf.device(devices.input_device):
            tensors = tf.nest.map_structure(tf.convert_to_tensor, batches)
        with tf.device(devices.loop_device):
            return self._function_for(tensors)(tensors)

    def _function_for(self, batches: dict[int, ReplicaBatch]) -> Any:
        """A graph that takes these batches. Tracing takes seconds, so a size that has varied once is left open."""
        names = tuple(next(iter(batches.values())).features)
        specs = {replica: self._specs(batch) for replica, batch in batches.items()}
        if names in self.traced:
            (known,), _ = self.traced[names].structured_input_signature
            specs = tf.nest.map_structure(_common, known, specs)
            if specs == known:
                return self.traced[names]
        # Through `partial`, or TensorFlow would count all models' traces as one function's, and warn.
        step = functools.partial(_step, self._devices, self._replica_step)
        self.traced[names] = tf.function(step, autograph=False).get_concrete_function(specs)
        return self.traced[names]

    def _specs(self, batch: ReplicaBatch) -> ReplicaBatch:
        rows = next(iter(batch.features.values())).shape[0] if self._devices.mode.fixed_shapes else None
        return ReplicaBatch(
            {
                name: tf.TensorSpec([rows, *each.shape[1:]], each.dtype)
                for name, each in batch.features.items()
            },
            {name: tf.TensorSpec([None] * each.ndim, each.dtype) for name, each in batch.indices.items()},
        )


def _common(known: tf.TensorSpec, new: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec(known.shape.most_specific_compatible_shape(new.shape), known.dtype, known.name)


def _step(devices: Devices, replica_step: Any, batches: dict[int, ReplicaBatch]) -> Any:
    strategy = devices.strategy
    each = strategy.experimental_distribute_values_from_function(
        lambda context: batches[context.replica_id_in_sync_group]
    )
    outputs = strategy.run(replica_step, args=(each,))
    if devices.replicas == 1:
        return outputs
    return {name: strategy.gather(values, axis=0) for name, values in outputs.items()}


def _replica_step(forward: ForwardWithMode, mode: Mode, batch: ReplicaBatch) -> dict[str, tf.Tensor]:
    packing = Packing(**batch.indices) if batch.indices else None
    outputs = dict(forward(batch.features, dataclasses.replace(mode, packing=packing)))
    internals.forget_custom_gradients()
    return outputs
