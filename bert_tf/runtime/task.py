"""What all tasks share on the way from texts to tokens, and from the model's outputs to answers.

Each task here is the NumPy twin of a task's `encode` and `decode` in bert-tf, whose tests compare the two.
"""

import abc
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from .engines import Arrays, Engine
from .folder import Export
from .sequences import Tokens
from .tokenizer import Tokenizer

Record = Mapping[str, Any]  # One input, by the names of the task's inputs.
Answer = dict[str, Any]
Result = TypeVar("Result")


class Task(abc.ABC):
    """`settings` are those of the export, with the caller's changes."""

    input_names: tuple[str, ...] = ("text",)
    options: ClassVar[tuple[str, ...]] = ()  # The settings that act outside the model, and so may be changed.

    def __init__(self, export: Export, settings: dict[str, Any], engine: Engine, batch_size: int) -> None:
        self.export, self.settings, self.engine, self.batch_size = export, settings, engine, batch_size
        self.tokenizer = Tokenizer(export)
        self.length: int = settings["max_seq_length"]
        self.prepare()

    def prepare(self) -> None:  # noqa: B027  Not every task needs it.
        """Checks the settings, and works out what follows from them."""

    @abc.abstractmethod
    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        """An answer for each record, and the number of records that were too long to be read whole."""

    def segments(self, records: Sequence[Record], names: Sequence[str]) -> list[list[list[int]]]:
        """For each record, the pieces of each of the texts that are called `names`."""
        pieces = self.tokenizer.encode([record[name] for record in records for name in names])
        return [pieces[start : start + len(names)] for start in range(0, len(pieces), len(names))]

    def run(self, rows: Sequence[Tokens], read: Callable[[Tokens, Arrays], Result]) -> list[Result]:
        """What `read` makes of each sequence and its outputs. Those may run on into padding."""
        results: list[Any] = [None] * len(rows)
        for call in self.engine.calls([len(row.ids) for row in rows], self.batch_size):
            outputs = self.engine.run(self.model_inputs([rows[index] for index in call]))
            for at, index in enumerate(call):
                results[index] = read(rows[index], {name: values[at] for name, values in outputs.items()})
        return results

    def model_inputs(self, rows: Sequence[Tokens]) -> Arrays:
        """Padded to the last row, which is the longest."""
        ids, mask, segments = np.zeros(
            (3, len(rows), self.engine.fixed_length or len(rows[-1].ids)), np.int32
        )
        for at, row in enumerate(rows):
            ids[at, : len(row.ids)] = row.ids
            mask[at, : len(row.ids)] = 1
            segments[at, row.first_segment : len(row.ids)] = 1
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def as_floats(values: Any) -> Any:
    """Python's floats with seven significant digits, which is about all that float32 holds."""
    if values.ndim == 1 and len(values) <= 16:  # For so few, NumPy's calls take longer than Python's loop.
        return [float(f"{value:.7g}") for value in values.tolist()]
    values = np.asarray(values, float)
    scale = 10.0 ** (6 - np.floor(np.log10(np.abs(values) + 1e-40)))
    return (np.rint(values * scale) / scale).tolist()


def in_groups(items: list[Result], groups: Sequence[Sequence[Any]]) -> list[list[Result]]:
    """Divides `items` into lists as long as those in `groups`."""
    iterator = iter(items)
    return [list(itertools.islice(iterator, len(group))) for group in groups]
