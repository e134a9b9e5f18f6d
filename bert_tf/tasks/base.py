"""What the trainer needs of any task, pretraining included. `task.py` adds raw text and users' files."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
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
from bert_tf.text.tokenizer import TextTokenizer

Infer = Callable[[Examples], Examples]  # The task's `forward`, over any number of examples.
Record = Mapping[str, Any]  # One input or labelled row, by column.
Rows = tuple[Sequence[str], Sequence[Sequence[Any]]]  # A table's header and rows.

TOKEN_INPUTS = ("input_ids", "input_mask", "segment_ids")
# A model folder has other places for these fields of a task than the settings in config.json.
IN_THEIR_OWN_FILES = ("tokenizer", "labels", "sentence_modules", "base_model")
METRICS_BEFORE = "metrics_before.json"  # The starting model's scores.
ABSENT = -1e30  # The logit of what cannot be chosen. Two of them still add up to a finite number.


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """What lies behind a score.

    Attributes:
        tables: by the name of their file, such as mistakes.csv.
        baselines: the metrics of simple models, by their names.
        warnings: reasons to doubt the score.
        advice: what the user could do next.
        explained: some rows of mistakes.csv, each with the weight that each of its words had.
    """

    tables: dict[str, Rows] = dataclasses.field(default_factory=dict)
    baselines: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    advice: list[str] = dataclasses.field(default_factory=list)
    explained: list[Record] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # The first is the one that decides which model is best.
    labels: tuple[str, ...] = ()
    confusion: np.ndarray | None = None  # [true label, predicted label]
    files: dict[str, str] = dataclasses.field(default_factory=dict)  # Contents by file name.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # To store with the model.
    explain: Callable[[], Diagnostics] = Diagnostics  # Slower, and called only for the final report.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseTask(SequenceOptions, abc.ABC):
    """A model and its losses. Every field is stored with the trained model, and comes back with it."""

    name: ClassVar[str]
    forward_inputs: ClassVar[tuple[str, ...]] = TOKEN_INPUTS  # The arrays of a batch that `forward` reads.
    metric_prefix: ClassVar[str] = ""  # In eval_results.txt, as the original has it.
    # If set, the other fields are stored only where they differ from their defaults.
    always_stored: ClassVar[tuple[str, ...] | None] = None
    training_only: ClassVar[tuple[str, ...]] = ()  # Fields that are stored, but don't come back.
    kept_layers: ClassVar[tuple[str, ...]] = ()  # Layers that go unused, and are saved as the start had them.
    # Losses that count few positions. Training lists those in `NAME_slots`, so that `forward` need not search.
    sparse_losses: ClassVar[tuple[str, ...]] = ()
    # The output of which each example's loss needs the whole batch's, as in-batch negatives do.
    compared_output = None
    keeps_mean_layer = False  # Whether the model uses a classifier's mean layer. See mean_layer.py.

    tokenizer: TextTokenizer
    labels: tuple[str, ...] = ()
    # What the starting model brought beside its weights, and the trained one keeps.
    sentence_modules: SentenceModules | None = None
    base_model: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> Self:
        """The task for this model. Each field comes from `options`, or from the model, or is its default."""
        refuse(options, sorted(set(options) - set(pick(cls, options))), f"on the task {cls.name}")
        values = cls._defaults(checkpoint)
        if checkpoint.task == cls.name:
            stored = pick(cls, checkpoint.settings) | {"labels": checkpoint.labels}
            values |= {name: value for name, value in stored.items() if name not in cls.training_only}
        values = checked(values | options, cls)
        values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
        positions = checkpoint.config.max_position_embeddings
        if values["max_seq_length"] > positions:
            raise UserError(
                f"--max_seq_length is {values['max_seq_length']}, but the model has only {positions} "
                f"positions. Use {positions} or less."
            )
        values |= {"sentence_modules": checkpoint.sentence, "base_model": checkpoint.origin}
        task = cls(tokenizer=checkpoint.tokenizer(), **values)
        # Pretraining always reads pairs. A classifier's inputs may be more than its texts.
        segments = len(getattr(task, "text_names", getattr(task, "input_specs", ("first", "second"))))
        if segments > checkpoint.config.type_vocab_size and checkpoint.tokenizer_spec.marks_segments:
            raise UserError(
                "The model has one segment embedding (type_vocab_size), so it cannot read pairs of texts."
            )
        return task

    @classmethod
    def _defaults(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """The defaults that depend on the model."""
        length = min(cls.max_seq_length, checkpoint.config.max_position_embeddings)
        return pick(cls, {"max_seq_length": length, "truncation": checkpoint.tokenizer_spec.truncation})

    @abc.abstractmethod
    def build_model(self, config: BertConfig) -> Bert:
        """The encoder and this task's heads, with random weights."""

    @abc.abstractmethod
    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """The model's outputs by name, each with the batch first. It runs as a TensorFlow graph.

        Args:
            model: has `pooled_output`, `sequence_output`, `dropout` and the task's `heads`.
            batch: the arrays in `forward_inputs`, each `[batch, length]`.
            mode: says whether this is training, and with which dropout seed. Pass it on to the model.
        """

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """Losses by the names of their targets, with one value for each example.

        The trainer takes the mean of the loss `x`, weighted by `batch["x_weights"]`, and adds the losses up.
        """
        return {}


def settings_of(task: BaseTask) -> dict[str, Any]:
    """The fields that config.json stores."""
    settings = {}
    for field in dataclasses.fields(task):
        value = getattr(task, field.name)
        is_stored = task.always_stored is None or field.name in task.always_stored or value != field.default
        if is_stored and field.name not in IN_THEIR_OWN_FILES and field.metadata.get("stored", True):
            settings[field.name] = value
    return settings


def trained_columns(task_type: type[BaseTask], checkpoint: Checkpoint) -> dict[str, str]:
    """The column options that were given when this model was trained for this task."""
    return checkpoint.settings.get("columns", {}) if checkpoint.task == task_type.name else {}


def mean_losses(task: BaseTask, examples: Examples, outputs: Examples) -> dict[str, float]:
    """Each loss over all the examples, weighted as in training."""
    targets = {
        name: values
        for name, values in examples.items()
        if name not in task.forward_inputs or name.endswith("_weights")
    }
    batch = batching.as_batch(targets, 0, batching.count(examples))
    means = {}
    for name, loss in task.losses(batch, outputs).items():
        weights = batch[f"{name}_weights"]
        means[name] = float(np.sum(loss * weights, dtype=np.float64)) / (float(weights.sum()) or 1)
    return means


def signed_score(metric: str, value: float) -> float:
    """`value` with the sign that makes higher better."""
    return -value if metric.endswith("loss") else value


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    # The gradient of a gather along the last axis would make a GPU wait for the host.
    is_label = tf.one_hot(labels, tf.shape(logits)[-1], on_value=True, off_value=False)
    return -tf.reduce_sum(tf.where(is_label, tf.nn.log_softmax(logits), 0), axis=-1)


def untrained(what: str) -> UserError:
    return UserError(
        f"The model has no trained {what}, so its answers would be random. "
        "Train it first with --do_train, or name a trained model in --init_checkpoint."
    )
