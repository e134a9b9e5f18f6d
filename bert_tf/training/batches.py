"""The input pipeline: all that the devices need for a loop of steps, made on the host beforehand.

A batch is dealt out to the replicas in order, and each takes its examples in one or more microbatches,
whose gradients it adds up.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.data import batching
from bert_tf.data.batching import DataPosition, Examples, Stream, TrainingData
from bert_tf.devices.strategy import Devices
from bert_tf.modeling import packing
from bert_tf.modeling.packing import Capacity
from bert_tf.options.training import Hyperparameters
from bert_tf.tasks.base import BaseTask

log = logging.getLogger(__name__)

_REPLICA_SEED_STRIDE = 1_000_003  # So that one run's second replica is not the next seed's first.
_SAMPLED_EXAMPLES, _SAMPLED_BATCHES = 4096, 200
_DEVIATIONS_OF_ROOM = 2
_WORTH_PACKING = 0.9  # Batches that are fuller than this stay padded, which needs no gathers.


class ReplicaInputs(NamedTuple):
    """One replica's inputs. Every array has the loop's steps as a further, first axis."""

    features: dict[str, Any]  # [microbatches, examples, ...]
    indices: dict[str, Any]  # [microbatches, ...] The packing's and the task's, padded to the largest.
    index_shapes: dict[str, Any]  # [microbatches, rank] Their true shapes. Empty if shapes are fixed.
    seeds: Any  # [microbatches, 2] For dropout.
    num_microbatches: Any  # [] Those after so many are empty.
    weight_sums: Any  # [losses] In the order of the weights' names.


class LoopInputs(NamedTuple):
    steps: range
    replicas: dict[int, ReplicaInputs]  # This machine's, by their number.
    place: DataPosition  # In the data, after these steps.


class Batches:
    """The batches of a run, from `place` on. Each machine builds only the examples of its own replicas."""

    def __init__(
        self,
        task: BaseTask,
        data: TrainingData,
        hyperparameters: Hyperparameters,
        devices: Devices,
        accumulation_steps: int = 1,
        place: DataPosition = DataPosition(),  # noqa: B008
    ) -> None:
        self._task, self._hyperparameters, self._devices = task, hyperparameters, devices
        self._stream = Stream(data, hyperparameters.random_seed, place)
        self._accumulation_steps = accumulation_steps
        batch_size = hyperparameters.train_batch_size
        self._size = math.ceil(batch_size / (accumulation_steps * devices.replicas))  # Of a microbatch.
        replica_of_example = np.arange(batch_size) // self._size % devices.replicas
        self._is_local = np.isin(replica_of_example, devices.local_replicas)
        if not self._is_local.any():  # Empty microbatches still take their shapes from an example.
            self._is_local[0] = True
        self._most_microbatches = accumulation_steps
        self.capacity: Capacity | None = None
        if devices.mode.fixed_shapes:
            self._choose_capacity(
                next(chunk for chunk in data.chunks(0, 0) if chunk.size).first(_SAMPLED_EXAMPLES)
            )

    def take(self, steps: range) -> LoopInputs:
        examples = self._stream.take(len(steps) * len(self._is_local), np.tile(self._is_local, len(steps)))
        size = int(self._is_local.sum())
        batches = [batching.select(examples, slice(n * size, (n + 1) * size)) for n in range(len(steps))]
        replicas = {}
        for replica in self._devices.local_replicas:
            inputs = [self._inputs(batch, step, replica) for batch, step in zip(batches, steps, strict=True)]
            with tf.device("CPU:0"):
                replicas[replica] = tf.nest.map_structure(lambda *each: tf.constant(_stack(each)), *inputs)
        return LoopInputs(steps, replicas, self._stream.place)

    def _inputs(self, batch: Examples, step: int, replica: int) -> ReplicaInputs:
        microbatches, most = list(self._microbatches(batch, replica)), self._most_microbatches
        indices = list(map(self._indices, microbatches))
        features = {name: _stack([each[name] for each in microbatches], most) for name in batch}
        seed = self._hyperparameters.random_seed + replica * _REPLICA_SEED_STRIDE
        shapes = {name: np.array([each[name].shape for each in indices], np.int32) for name in indices[0]}
        return ReplicaInputs(
            features=features,
            indices={name: _stack([each[name] for each in indices], most) for name in indices[0]},
            index_shapes={} if self._devices.mode.fixed_shapes else shapes,
            seeds=np.array([[seed, (step * most + n) % 2**31] for n in range(most)]).astype(np.int32),
            num_microbatches=np.array(len(microbatches), np.int32),
            weight_sums=np.array([features[name].sum() for name in weight_names(features)], np.float32),
        )

    def _microbatches(self, batch: Examples, replica: int) -> Iterator[Examples]:
        """One for each accumulation step, and now and then more, where its examples exceed the capacity."""
        for turn in range(self._accumulation_steps):
            first = (turn * self._devices.replicas + replica) * self._size
            start, end = (int(self._is_local[:limit].sum()) for limit in (first, first + self._size))
            while True:
                stop = end
                while stop > start + 1 and not self._fits(batch["input_mask"][start:stop]):
                    stop -= 1
                yield batching.as_batch(batch, start, self._size, stop)
                if stop == end:
                    break
                start = stop

    def _fits(self, mask: np.ndarray) -> bool:
        if not self.capacity:
            return True
        lengths = mask.sum(axis=-1, dtype=int).ravel()
        return lengths.sum() <= self.capacity.tokens and (
            packing.needs(lengths, mask.shape[-1]).rows <= self.capacity.rows
        )

    def _indices(self, microbatch: Examples) -> Examples:
        mask = microbatch["input_mask"].reshape(-1, microbatch["input_mask"].shape[-1])
        if self._devices.mode.fixed_shapes:
            return packing.pack(mask, self.capacity)._asdict() if self.capacity else {}
        slots = {
            f"{name}_slots": np.flatnonzero(microbatch[f"{name}_weights"]).astype(np.int32)
            for name in self._task.sparse_losses
        }
        return packing.pack(mask)._asdict() | slots

    def _choose_capacity(self, sample: Examples) -> None:
        """Room for about 98 microbatches in 100. A larger margin would cost more than the rare split does."""
        if any(values.dtype == object for values in sample.values()):
            return  # Frozen features: the encoder does not run.
        width = sample["input_mask"].shape[-1]
        lengths = sample["input_mask"].sum(axis=-1, dtype=int).reshape(batching.count(sample), -1)
        sequences = lengths.shape[1]  # Of one example. Multiple choice has several.
        drawn = np.random.default_rng(0).choice(lengths, (_SAMPLED_BATCHES, self._size))
        tokens, rows = np.array([packing.needs(batch.ravel(), width) for batch in drawn]).T
        capacity = Capacity(
            max(32 * math.ceil((tokens.mean() + _DEVIATIONS_OF_ROOM * tokens.std()) / 32), sequences * width),
            max(math.ceil(np.quantile(rows, 0.99)), sequences),
        )
        padded = self._size * sequences * width
        if capacity.tokens < _WORTH_PACKING * padded:
            self.capacity = capacity
            sure_to_fit = min(capacity.tokens // width, capacity.rows) // sequences
            self._most_microbatches *= -(-self._size // sure_to_fit)
            log.info("Packing into a fixed %d tokens, in place of %d with padding.", capacity.tokens, padded)


def weight_names(features: Iterable[str]) -> list[str]:
    return sorted(name for name in features if name.endswith("_weights"))


def _stack(arrays: Any, count: int = 0) -> np.ndarray:
    """`np.stack`, with zeros to make all as large as the largest, and to make `count` of them."""
    shape = map(max, zip(*(array.shape for array in arrays), strict=True))
    stacked = np.zeros((max(count, len(arrays)), *shape), arrays[0].dtype)
    for number, array in enumerate(arrays):
        corner: Any = (number, *map(slice, array.shape))
        stacked[corner] = array
    return stacked
