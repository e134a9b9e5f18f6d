"""What the trainer needs of any task, pretraining included. `task.py` adds raw text and users' files."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.fields import checked, pick, refuse
from bert_tf.options.tasks import SequenceOptions
from bert_tf.tasks import mean_layer
from bert_tf.text.tokenizer import TextTokenizer

Infer = Callable[[Examples], Examples]  # The task's `forward`, over any number of examples.
Record = Mapping[str, Any]  # One input or labelled row, by column.
TOKEN_INPUTS = ("input_ids", "input_mask", "segment_ids")
IN_THEIR_OWN_FILES = ("tokenizer", "labels", "sentence_modules", "base_model")  # Fields that are no settings.
METRICS_BEFORE = "metrics_before.json"  # The starting model's.
ABSENT = -1e30  # The logit of what cannot be chosen. Two of them still add up to a finite number.


Rows = tuple[Sequence[str], Sequence[Sequence[Any]]]  # A table's header and rows.


@dataclasses.dataclass(frozen=True)
class Findings:
    """What lies behind a score."""

    tables: dict[str, Rows] = dataclasses.field(default_factory=dict)  # By file name.
    baselines: dict[str, dict[str, float]] = dataclasses.field(
        default_factory=dict
    )  # Simple models' metrics.
    warnings: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # The first is the one that decides which model is best.
    labels: tuple[str, ...] = ()
    confusion: np.ndarray | None = None  # [true label, predicted label]
    files: dict[str, str] = dataclasses.field(default_factory=dict)  # Contents by file name.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # To store with the model.
    explain: Callable[[], Findings] = Findings  # Slower, and called only for the final report.


Evaluate = Callable[[Infer], Evaluation]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseTask(SequenceOptions, abc.ABC):
    """Every field is stored with the model, and comes back with it."""

    name: ClassVar[str]
    forward_inputs: ClassVar[tuple[str, ...]] = TOKEN_INPUTS
    metric_prefix: ClassVar[str] = ""  # In eval_results.txt, as the original has it.
    training_only: ClassVar[tuple[str, ...]] = ()  # Fields that are stored, but don't come back.

    tokenizer: TextTokenizer
    labels: tuple[str, ...] = ()
    # What the starting model brought beside its weights, and the trained one keeps.
    sentence_modules: SentenceModules | None = None
    base_model: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> Self:
        """Options come from `options`, then from a checkpoint of the same task, then from the defaults."""
        positions = checkpoint.config.max_position_embeddings
        refuse(options, sorted(set(options) - set(pick(cls, options))), f"on the task {cls.name}")
        values = cls.defaults(checkpoint.config) | cls.makers_options(checkpoint)
        if checkpoint.task == cls.name:
            stored = pick(cls, checkpoint.settings) | {"labels": checkpoint.labels}
            values |= {name: value for name, value in stored.items() if name not in cls.training_only}
        values = checked(values | options, cls)
        values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
        if values["max_seq_length"] > positions:
            raise UserError(
                f"--max_seq_length is {values['max_seq_length']}, but the model has only {positions} "
                f"positions. Use {positions} or less."
            )
        values |= {"sentence_modules": checkpoint.sentence, "base_model": checkpoint.origin}
        task = cls(tokenizer=checkpoint.tokenizer(), **values)
        if task.segments > checkpoint.config.type_vocab_size and checkpoint.tokenizer_spec.marks_segments:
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

    @classmethod
    def makers_options(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """The options that the model's own files imply."""
        return pick(cls, {"truncation": checkpoint.tokenizer_spec.truncation})

    @classmethod
    def makers_length(cls, checkpoint: Checkpoint) -> int:
        """As far as the model was trained to read here or, if it was not, as far as its makers say."""
        trained, positions = (
            checkpoint.settings.get("max_seq_length"),
            checkpoint.config.max_position_embeddings,
        )
        if trained and checkpoint.task == cls.name:
            return trained
        stated = (
            cls.defaults(checkpoint.config)["max_seq_length"]
            if trained
            else checkpoint.tokenizer_spec.max_length
        )
        if checkpoint.sentence:
            stated = checkpoint.sentence.max_seq_length or checkpoint.tokenizer_spec.max_length
        return min(stated or positions, positions)

    def settings(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self) if field.name not in IN_THEIR_OWN_FILES]
        return {name: getattr(self, name) for name in names}

    def body_of(self, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint without the layers that serve only another task."""
        return mean_layer.removed(checkpoint)

    @abc.abstractmethod
    def build_model(self, config: BertConfig) -> Bert:
        """The encoder and this task's heads, with random weights."""

    @abc.abstractmethod
    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """Outputs with the batch first, from the features in `forward_inputs`."""

    def indices(self, batch: Examples) -> Examples:
        """Int32 arrays, of any shape, that spare `forward` work. Training adds them where shapes need not be fixed."""
        return {}

    def compared_output(self, features: Collection[str]) -> str | None:
        """The output of which each example's loss needs the whole batch's, as in-batch negatives do, if any."""
        return None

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
            / (float(batch[f"{name}_weights"].sum()) or 1)
            for name, loss in self.losses(batch, outputs).items()
        }


def signed_score(metric: str, value: float) -> float:
    """`value` with the sign that makes higher better."""
    return -value if metric.endswith("loss") else value


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return -tf.gather(tf.nn.log_softmax(logits), labels, batch_dims=len(labels.shape))


def untrained(what: str) -> UserError:
    return UserError(
        f"The model has no trained {what}, so its answers would be random. "
        "Train it first with --do_train, or name a trained model in --init_checkpoint."
    )
