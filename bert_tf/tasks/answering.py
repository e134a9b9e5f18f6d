"""The one way from texts to answers, for every task: encode, run the model, decode."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.modeling.model import Tensors
from bert_tf.tasks.base import Infer, Record
from bert_tf.text.strings import as_array
from bert_tf.text.tokenizer import TextTokenizer

log = logging.getLogger(__name__)

CHUNK_SIZE = 2048  # Inputs in memory at once.
_TEXTS = ("text", "text_b")  # A row's other columns may have these names too.


class TextTask(Protocol):
    """The part of a `Task` that answering needs."""

    @property
    def max_seq_length(self) -> int: ...
    @property
    def optional_inputs(self) -> tuple[str, ...]: ...
    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]: ...
    def encode(self, texts: Tensors) -> Tensors: ...
    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors: ...
    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]: ...


def answer(
    task: TextTask, inputs: Iterable[Record], infer: Infer, chunk_size: int = CHUNK_SIZE, traced: Any = None
) -> Iterator[dict[str, Any]]:
    """One answer for each input, in order, in bounded memory.

    Args:
        task: encodes the inputs, and decodes the model's outputs.
        inputs: texts by the names of the task's inputs.
        infer: runs the model.
        chunk_size: inputs that are read before the first of them is answered.
        traced: has the task's `encode` and `decode` as graphs, which are quicker.
    """
    steps, truncated, total = traced or task, 0, 0
    for chunk in batching.in_chunks(inputs, chunk_size):
        texts = as_arrays(task, chunk) if traced else as_tensors(task, chunk)
        features = steps.encode(texts)
        outputs = infer(batching.compact(features))
        yield from task.records(chunk, steps.decode(texts, features, outputs))
        truncated += int(np.count_nonzero(features.get("truncated", 0)))
        total += len(chunk)
    report_truncation(task, truncated, total)


def encode_all(task: TextTask, inputs: Iterable[Record]) -> Examples:
    """The features of any number of inputs, with a row for each."""
    chunks = batching.in_chunks(inputs, CHUNK_SIZE)
    examples = batching.concatenate(
        [batching.compact(task.encode(as_tensors(task, each))) for each in chunks]
    )
    truncated = examples.pop("truncated")
    report_truncation(task, int(truncated.sum()), len(truncated))
    return examples


def report_truncation(task: TextTask, truncated: int, total: int) -> None:
    if truncated:
        log.warning(
            f"{truncated:,} of {total:,} inputs were truncated to --max_seq_length={task.max_seq_length}."
        )


def inputs_of(task: TextTask, records: Iterable[Any]) -> Iterator[Record]:
    """The inputs in the records that a task has read.

    A record is a dict, or an object with each input as an attribute or among its `others`, or a list of those.
    """
    names = list(task.input_specs)
    for record in records:
        if isinstance(record, list):
            yield from inputs_of(task, record)
        elif isinstance(record, Mapping):
            yield record
        else:
            others = getattr(record, "others", None) or {}
            yield {
                name: others[name] if name in others and name not in _TEXTS else getattr(record, name)
                for name in names
            }


def flattened(records: Iterable[Any]) -> list[Any]:
    """The records, with each sentence of a document as a document of its own."""
    return [
        each
        for record in records
        for each in ([[item] for item in record] if isinstance(record, list) else [record])
    ]


def spelled(tokenizer: TextTokenizer, ids: np.ndarray) -> list[str]:
    """Each example's text, from its tokens. An example may be one window of a record, or several texts."""
    pieces = {id: re.sub(r"^(##|Ġ|▁)", "", tokenizer.vocab[id]) for id in np.unique(ids).tolist()}
    return ["".join([pieces[id] for id in row[row > 0].tolist()]) for row in ids.reshape(len(ids), -1)]


def as_arrays(task: TextTask, inputs: Sequence[Record]) -> Examples:
    """An array of texts for each of the task's inputs. Lists of texts are filled up with empty ones."""
    arrays = {}
    for name, spec in task.input_specs.items():
        values = [record[name] for record in inputs]
        if spec.shape.rank == 1:
            arrays[name] = as_array(values)
        else:
            width = max(map(len, values))
            filled = (text for texts in values for text in padded(texts, width))
            arrays[name] = as_array(filled).reshape(len(inputs), width)
    for name in task.optional_inputs:
        if any(record.get(name) for record in inputs):
            arrays[name] = as_array(record.get(name) or "" for record in inputs)
    return arrays


def as_tensors(task: TextTask, inputs: Sequence[Record]) -> Tensors:
    return {name: tf.constant(texts, tf.string) for name, texts in as_arrays(task, inputs).items()}


def padded(texts: Sequence[str], width: int) -> list[str]:
    return [*texts, *[""] * (width - len(texts))]


def to_python(values: Any) -> Any:
    """A tensor as nested lists of `str`, `int` and `float`, with no more digits than float32 holds."""
    array = np.asarray(values)
    if array.dtype == object:
        return np.array([text.decode() for text in array.flat], object).reshape(array.shape).tolist()
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()


def to_rows(tensors: Tensors) -> list[dict[str, Any]]:
    columns = {name: to_python(values) for name, values in tensors.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
