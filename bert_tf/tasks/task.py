"""What every task has. A task knows no flags, devices or optimizer.

    strings --encode--> features --forward--> outputs --decode--> answers --records--> JSON
                                                 `--losses

`encode`, `forward` and `decode` are TensorFlow graphs, so the exported model runs the same code.
"""

import abc
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.errors import UserError
from bert_tf.modeling.bert import Bert, Tensors
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.ops import Mode
from bert_tf.text.tokenizer import WordPieceTokenizer, as_tensor

log = logging.getLogger(__name__)

Infer = Callable[[Examples], Examples]  # The task's `forward`, over any number of examples.
Record = Mapping[str, Any]  # One input: a text under each name in `input_specs`.
TOKEN_INPUTS = ("input_ids", "input_mask", "segment_ids")
CHUNK_SIZE = 2048  # Inputs in memory at once.
ABSENT = -1e30  # The logit of what cannot be chosen. Two of them still add up to a finite number.

_CHOICES = {"pooling": ("mean", "cls"), "truncation": ("head", "tail", "head_and_tail")}
_MINIMA = {"max_seq_length": 5, "top_k": 1, "doc_stride": 1, "max_query_length": 1, "max_answer_length": 1}


@dataclasses.dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # The first is the one that decides which model is best.
    labels: tuple[str, ...] = ()
    confusion: np.ndarray | None = None  # [true label, predicted label]
    files: dict[str, str] = dataclasses.field(default_factory=dict)  # Contents by file name.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(abc.ABC):
    """Every field but the tokenizer is stored with the model, and comes back with it."""

    name: ClassVar[str]
    forward_inputs: ClassVar[tuple[str, ...]] = TOKEN_INPUTS

    tokenizer: WordPieceTokenizer
    labels: tuple[str, ...] = ()
    max_seq_length: int = 128
    bilstm: bool = False

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> Self:
        """Options come from `options`, then from a checkpoint of the same task, then from the defaults."""
        positions = checkpoint.config.max_position_embeddings
        names = {field.name for field in dataclasses.fields(cls)}
        for name in sorted(set(options) - names):
            raise UserError(f"--{name} has no effect on the task {cls.name}. Leave it out.")
        values = cls.defaults(checkpoint.config)
        if checkpoint.task == cls.name:
            values |= {name: value for name, value in checkpoint.settings.items() if name in names}
            values["labels"] = checkpoint.labels
        values |= options
        _check_ranges(values)
        if values["max_seq_length"] > positions:
            raise UserError(
                f"--max_seq_length is {values['max_seq_length']}, but the model has only {positions} "
                f"positions. Use {positions} or less."
            )
        task = cls(tokenizer=WordPieceTokenizer(checkpoint.vocab, checkpoint.do_lower_case), **values)
        if task.segments > checkpoint.config.type_vocab_size:
            raise UserError(
                "The model has one segment embedding (type_vocab_size), so it cannot read pairs of texts."
            )
        return task

    @property
    def segments(self) -> int:
        return 2

    @classmethod
    def defaults(cls, config: BertConfig) -> dict[str, Any]:
        """The defaults that must shrink to fit a model with few positions."""
        return {"max_seq_length": min(cls.max_seq_length, config.max_position_embeddings)}

    def settings(self) -> dict[str, Any]:
        names = [
            field.name for field in dataclasses.fields(self) if field.name not in ("tokenizer", "labels")
        ]
        return {name: getattr(self, name) for name in names}

    @abc.abstractmethod
    def build_model(self, config: BertConfig) -> Bert:
        """The encoder and this task's heads, with random weights."""

    @abc.abstractmethod
    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """Outputs with the batch first, from the features in `forward_inputs`."""

    def indices(self, batch: Examples) -> Examples:
        """Int32 arrays, of any shape, that spare `forward` work. Training adds them where shapes need not be fixed."""
        return {}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """Losses by name, not yet reduced. Each has the shape of its weights, `batch[f"{name}_weights"]`."""
        return {}

    def mean_losses(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        labels = {
            name: values
            for name, values in examples.items()
            if name not in self.forward_inputs or name.endswith("_weights")
        }
        batch = batching.as_batch(labels, 0, batching.count(examples))
        return {
            name: float(np.sum(loss * batch[f"{name}_weights"], dtype=np.float64))
            / max(float(batch[f"{name}_weights"].sum()), 1)
            for name, loss in self.losses(batch, outputs).items()
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTask(Task):
    """A task that answers raw text."""

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs("text")

    @property
    def segments(self) -> int:
        return len(self.input_specs)

    @abc.abstractmethod
    def encode(self, texts: Tensors) -> Tensors:
        """Strings to features with a row for each sequence, of which a long text may have several."""

    @abc.abstractmethod
    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        """The answers, with a row for each input. These are the outputs of the exported model."""

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        """The answers as JSON values, one object for each input."""
        return to_rows(answers)

    def tensors(self, inputs: Sequence[Record]) -> Tensors:
        return {name: as_tensor(record[name] for record in inputs) for name in self.input_specs}

    def answer(
        self, inputs: Iterable[Record], infer: Infer, chunk_size: int = CHUNK_SIZE
    ) -> Iterator[dict[str, Any]]:
        """One record for each input, in order, in bounded memory."""
        truncated = total = 0
        for chunk in batching.in_chunks(inputs, chunk_size):
            texts = self.tensors(chunk)
            features = self.encode(texts)
            yield from self.records(chunk, self.decode(texts, features, infer(batching.compact(features))))
            truncated += int(np.count_nonzero(features.get("truncated", 0)))
            total += len(chunk)
        self.report_truncation(truncated, total)

    def encode_all(self, inputs: Iterable[Record]) -> Examples:
        chunks = batching.in_chunks(inputs, CHUNK_SIZE)
        examples = batching.concatenate(
            [batching.compact(self.encode(self.tensors(chunk))) for chunk in chunks]
        )
        truncated = examples.pop("truncated")
        self.report_truncation(int(truncated.sum()), len(truncated))
        return examples

    def report_truncation(self, truncated: int, total: int) -> None:
        if truncated:
            log.warning(
                "%s of %s inputs were truncated to --max_seq_length=%d.",
                f"{truncated:,}",
                f"{total:,}",
                self.max_seq_length,
            )


def _check_ranges(options: Mapping[str, Any]) -> None:
    """Flags check themselves, but options also come from Python callers and from config files."""
    for name, value in options.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise UserError(f"{name} is {value!r}; it must be one of {', '.join(_CHOICES[name])}.")
        if name in _MINIMA and (type(value) is not int or value < _MINIMA[name]):
            raise UserError(f"{name} is {value!r}; it must be a whole number of {_MINIMA[name]} or more.")


def text_specs(*names: str) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec([None], tf.string, name) for name in names}


def to_python(values: Any) -> Any:
    """A tensor as nested lists of `str`, `int` and `float`, with no more digits than float32 holds."""
    array = np.asarray(values)
    if array.dtype == object:
        return np.vectorize(bytes.decode, otypes=[object])(array).tolist()
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()


def to_rows(tensors: Tensors) -> list[dict[str, Any]]:
    columns = {name: to_python(values) for name, values in tensors.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return -tf.gather(tf.nn.log_softmax(logits), labels, batch_dims=len(labels.shape))
