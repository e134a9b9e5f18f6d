"""Running an exported model on tokens, with as little padding as is worth the extra calls."""

import abc
import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

from bert_tf.data import batching
from bert_tf.data.batching import Examples

_CALL_TOKENS = 12  # Reading all the weights once more takes about as long as this many tokens.
_MOST_TOKENS = 1024  # In one call. With more, the activations leave the cache, and nothing is gained.
_MOST_THREADS = 16


class Engine(abc.ABC):
    """Call it with padded tokens under our names. Outputs with a row for each token come back as long as those."""

    inputs: dict[str, tuple[str, Any]]  # For each of the model's inputs, our name for it and its type.
    shapes: dict[str, list[int | None]]  # Those of its outputs.
    most_rows: int | None = None  # In one call.
    packs = False  # Whether the model itself spends nothing on padding.

    @abc.abstractmethod
    def run(self, inputs: Examples) -> Examples:
        """One call of the model."""

    def __call__(
        self, tokens: Examples, batch_size: int, convert: Callable[[Examples, Examples], Examples]
    ) -> Examples:
        """`convert(inputs, outputs)` reduces each call's outputs to what is to be kept."""
        mask = tokens["input_mask"]
        count, width = len(mask), mask.shape[-1]
        lengths = np.maximum(mask.sum(axis=-1, dtype=int).reshape(count, -1).max(axis=1), 1)
        results: Examples = {}
        for rows in self._calls(lengths, min(batch_size, self.most_rows or batch_size)):
            part, length = batching.select(tokens, rows), lengths[rows[-1]]
            cut = {name: values[..., :length] if values.ndim > 1 else values for name, values in part.items()}
            outputs = self.run({name: cut[ours].astype(dtype) for name, (ours, dtype) in self.inputs.items()})
            for name, values in convert(part, outputs).items():
                if name not in results:
                    shape = [count, *values.shape[1:]]
                    is_per_token = (
                        self.shapes[name][1:2] == [None] if name in self.shapes else values.ndim > 2
                    )
                    if mask.ndim == 2 and is_per_token:
                        shape[1] = width
                    results[name] = np.zeros(shape, values.dtype)
                corner: Any = (rows, *map(slice, values.shape[1:]))
                results[name][corner] = values
        return results

    def _calls(self, lengths: np.ndarray, most_rows: int) -> list[np.ndarray]:
        """The rows of each call, the longest last."""
        order = np.argsort(lengths, kind="stable")
        if self.packs or most_rows == 1 or len(order) == 1:
            return np.split(order, range(most_rows, len(order), most_rows))
        return [order[start:stop] for start, stop in itertools.pairwise(cuts(lengths[order], most_rows))]


def cuts(lengths: np.ndarray, most_rows: int) -> list[int]:
    """Where to divide sequences of these rising lengths into calls, for the fewest padded tokens and calls."""
    costs, starts = np.zeros(len(lengths) + 1), [0]
    for stop, length in enumerate(lengths.tolist(), 1):
        first = max(stop - min(most_rows, max(_MOST_TOKENS // length, 1)), 0)
        totals = costs[first:stop] + length * np.arange(stop - first, 0, -1) + _CALL_TOKENS
        costs[stop] = totals.min()
        starts.append(first + int(totals.argmin()))
    found = [len(lengths)]
    while found[-1]:
        found.append(starts[found[-1]])
    return found[::-1]


def threads() -> int:
    """One for each real core that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed, _MOST_THREADS)
