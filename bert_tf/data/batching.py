"""Examples in memory, and the order in which training takes them."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bert_tf.errors import UserError

# Arrays whose first axis counts examples. An array of objects holds one `[rows, depth]` matrix for each
# example, for features too large to keep padded.
Examples = dict[str, np.ndarray]
Item = TypeVar("Item")


def count(examples: Examples) -> int:
    return len(next(iter(examples.values()), ()))


def select(examples: Examples, index: np.ndarray | slice) -> Examples:
    return {name: values[index] for name, values in examples.items()}


def concatenate(parts: Sequence[Examples]) -> Examples:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def merge(parts: Sequence[Examples]) -> Examples:
    """`concatenate`, with zeros where a part lacks an array or has a smaller one."""
    merged, starts = {}, np.cumsum([0, *map(count, parts)])
    for name in dict.fromkeys(name for part in parts for name in part):
        present = [(start, part[name]) for start, part in zip(starts, parts, strict=False) if name in part]
        shape = np.max([values.shape[1:] for _, values in present], axis=0).astype(int)  # Holds any one row.
        merged[name] = np.zeros((starts[-1], *shape), np.result_type(*(values for _, values in present)))
        for start, values in present:
            # The part's own rows, and in each further dimension as far as its values reach.
            corner: Any = (slice(start, start + len(values)), *map(slice, values.shape[1:]))
            merged[name][corner] = values
    return merged


def compact(arrays: Mapping[str, Any]) -> Examples:
    """Tensors or arrays as examples, with whole numbers in the smallest type that holds them."""
    examples = {name: np.asarray(values) for name, values in arrays.items()}
    for name, values in examples.items():
        if values.dtype.kind == "i" and values.size and values.min() >= 0:
            examples[name] = values.astype(np.min_scalar_type(values.max()))
    return examples


def as_batch(examples: Examples, start: int, size: int, stop: int | None = None) -> Examples:
    """`size` rows from `start`, as int32 and float32. Rows past `stop` or the end are zeros, and weigh nothing."""
    batch = {}
    for name, values in examples.items():
        rows = values[start:stop][:size]
        if values.dtype == object:
            batch[name] = np.zeros((size, examples["input_ids"].shape[-1], values[0].shape[1]), np.float32)
            for padded, matrix in zip(batch[name], rows, strict=False):
                padded[: len(matrix)] = matrix
        else:
            batch[name] = np.zeros(
                (size, *values.shape[1:]), np.float32 if values.dtype.kind == "f" else np.int32
            )
            batch[name][: len(rows)] = rows
    return batch


def in_chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def digest(arrays: Mapping[str, np.ndarray]) -> str:
    hashed = hashlib.sha256()
    for name in sorted(arrays):
        if arrays[name].dtype != object:  # Those follow from the rest.
            hashed.update(np.ascontiguousarray(arrays[name]).data)
    return hashed.hexdigest()[:16]


class Chunk(NamedTuple):
    """Examples that are shuffled together. `take(rows)` builds some, so a machine pays only for its own."""

    size: int
    take: Callable[[np.ndarray], Examples]

    @classmethod
    def of(cls, examples: Examples) -> "Chunk":
        return cls(count(examples), functools.partial(select, examples))

    def first(self, limit: int) -> Examples:
        return self.take(np.arange(min(limit, self.size)))

    def map(self, function: Callable[[Examples], Examples]) -> "Chunk":
        return Chunk(self.size, lambda rows: function(self.take(rows)))


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """`chunks(epoch, skip)` gives an epoch's examples, less its first `skip` chunks, the same on every call."""

    chunks: Callable[[int, int], Iterator[Chunk]]
    fingerprint: str
    checksum: int | None = None  # Of all the data, where the fingerprint covers only samples.

    @classmethod
    def in_memory(cls, examples: Examples) -> "TrainingData":
        return cls(lambda epoch, skip: iter([Chunk.of(examples)][skip:]), digest(examples))


class DataPosition(NamedTuple):
    epoch: int = 0
    chunk: int = 0
    example: int = 0


class Stream:
    """Shuffled examples without end. As in the original, a batch runs on from one epoch into the next."""

    def __init__(self, data: TrainingData, seed: int, place: DataPosition) -> None:
        self._seed = seed
        self._chunks = _endless(data, place)
        self._advance()
        self.place = place  # `_advance` went to the start of its chunk, and `place` may be further in.

    def take(self, size: int, wanted: np.ndarray | None = None) -> Examples:
        """Moves on by `size` examples, and returns them all, or those that the booleans in `wanted` mark."""
        parts, wanted = [], np.ones(size, bool) if wanted is None else wanted
        while len(wanted):
            if self.place.example == len(self._order):
                self._advance()
            index = self._order[self.place.example : self.place.example + len(wanted)]
            if len(rows := index[wanted[: len(index)]]):
                parts.append(self._chunk.take(rows))
            self.place = self.place._replace(example=self.place.example + len(index))
            wanted = wanted[len(index) :]
        return concatenate(parts)

    def _advance(self) -> None:
        self.place, self._chunk = next(self._chunks)
        shuffler = np.random.default_rng([self._seed, self.place.epoch, self.place.chunk])
        self._order = shuffler.permutation(self._chunk.size)


def _endless(data: TrainingData, start: DataPosition) -> Iterator[tuple[DataPosition, Chunk]]:
    for epoch in itertools.count(start.epoch):
        skip = start.chunk if epoch == start.epoch else 0
        total = 0
        for number, chunk in enumerate(data.chunks(epoch, skip), skip):
            total += chunk.size
            yield DataPosition(epoch, number), chunk
        if not total:
            raise UserError("There are no examples to train on. Check the training files.")
