"""A task that learns from users' files and answers raw text. The built-in tasks and a user's own all extend it.

    files --read--> records --examples--> batches --forward--> outputs --losses--> training
    texts --encode--> features --forward--> outputs --decode--> answers --records--> JSON

`encode`, `forward` and `decode` are TensorFlow graphs, so the exported SavedModel runs the same code.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching import Examples
from bert_tf.data.hold_out import scoring_split
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.options.files import Files, TableFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.starts import FOR_SENTENCES, Starts
from bert_tf.tasks import answering, predictions, recipe, tables
from bert_tf.tasks.base import BaseTask, Evaluation, Infer, Record, mean_losses
from bert_tf.tasks.calibration import Calibration
from bert_tf.tasks.frozen_encoder import FrozenEncoder
from bert_tf.tasks.recipe import Facts
from bert_tf.text import sequences


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskData:
    """What a task has read. Each part holds the task's own kind of records, and is empty if it was not read.

    Attributes:
        fields: values of the task's fields that follow from the files, such as `labels`.
        examples: the training records as arrays, once `Task.prepare` has made them.
        stratify_by: the array of `examples` that holds classes, of which validation should have its share.
        best_metric: the metric to choose a model by, if the data has an official one.
        test_is_eval: whether the evaluation already writes the predictions.
    """

    train: Any = ()
    eval: Any = ()
    test: Any = ()
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    examples: Examples = dataclasses.field(default_factory=dict)
    stratify_by: str | None = None
    best_metric: str | None = None
    test_is_eval: bool = False


class LinearHead(Protocol):
    """A head that is fitted to the frozen encoder's vectors of the training examples, when it is first asked."""

    def weights(self, scale: float = 1.0) -> dict[str, np.ndarray]:
        """Those of the whole model, with its logits multiplied by `scale`."""

    def __call__(self, examples: Examples) -> Examples:
        """What the task's `forward` would give with those weights."""

    def cross_validated(self) -> tuple[Examples, Examples]:
        """Some of the training examples, and their outputs from heads that were fitted without them."""


@dataclasses.dataclass(frozen=True)
class TrainingSetup:
    """The task, the examples and the model as training is to see them.

    Attributes:
        first_weights: makes better weights to begin with than those of `start`. A resumed run never calls it.
        linear_head: the head in `first_weights`, if it is fitted.
        rescaling: turns the trained head's outputs back into the targets' units, if those were scaled.
    """

    task: "Task"
    examples: Examples
    start: Checkpoint
    first_weights: Callable[[], dict[str, np.ndarray]] | None = None
    linear_head: LinearHead | None = None
    rescaling: Calibration | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(BaseTask):
    """Subclass it, as a frozen dataclass, to train your own head with your own loss. Its fields are its options.

    A task needs `heads`, `targets`, `forward` and `losses`. The other methods have defaults.

    >>> @dataclasses.dataclass(frozen=True, kw_only=True)
    ... class Price(Task):
    ...     name, label_columns = "price", ("price",)
    ...     def heads(self, config):
    ...         return [keras.layers.Dense(1, name="price")]
    ...     def targets(self, records):
    ...         return {"price": np.array([float(record["price"]) for record in records])}
    ...     def forward(self, model, batch, mode):
    ...         return {"price": model.heads["price"](model.pooled_output(batch, mode))[:, 0]}
    ...     def losses(self, batch, outputs):
    ...         return {"price": tf.abs(outputs["price"] - batch["price"])}
    >>> bert_tf.train(Price, "google-bert/bert-base-uncased", "prices.csv", output_dir="out")

    Attributes:
        name: stored in the model folder.
        input_names: the one or two texts of an input, as columns and as the export's inputs.
        label_columns: the columns that `targets` reads.
        uses_pooler: false if `forward` does not call `pooled_output`.
    """

    input_names: ClassVar[tuple[str, ...]] = ("text",)
    label_columns: ClassVar[tuple[str, ...]] = ()
    uses_pooler: ClassVar[bool] = True
    optional_inputs: ClassVar[tuple[str, ...]] = ()  # Further texts that `encode` gets if an input has them.
    file_options: ClassVar[type[Files]] = TableFiles
    starts: ClassVar[Starts] = FOR_SENTENCES  # A task that lists candidates must give a `LinearHead`.
    fits_length: ClassVar[bool] = True  # Whether --recipe=auto fits `max_seq_length` to the training texts.
    # Whether a model that was trained elsewhere answers at the length that its makers state.
    uses_makers_length: ClassVar[bool] = True
    metric_prefix = "eval_"

    # From files to examples

    @classmethod
    def read(cls, options: FineTuningOptions, trained: Checkpoint | None) -> TaskData:
        """Reads and checks the run's files. By default, a record is a dict of a table row's columns.

        Where there is no training file, the labels are those of `trained`: the model to score, or a teacher.
        """
        train_file, eval_file, predict_file = options.sources
        train = tables.read_rows(train_file, options.files, cls.input_names, cls.label_columns)
        evaluation = tables.read_rows(eval_file, options.files, cls.input_names, cls.label_columns)
        test = tables.read_rows(predict_file, options.files, cls.input_names)
        fields = cls.options_from_data(train) if train else {}
        if options.holds_out:
            texts = [[record[name] for name in cls.input_names] for record in train]
            train, evaluation = scoring_split(texts, None, options.seed).of(train)
        return TaskData(train=train, eval=evaluation, test=test, fields=fields)

    @classmethod
    def options_from_data(cls, records: Sequence[Any]) -> dict[str, Any]:
        """Values of fields that follow from the training records, such as `labels`."""
        return {}

    def prepare(
        self, data: Any, start: Checkpoint, options: FineTuningOptions, devices: Devices
    ) -> tuple[Self, TaskData]:
        """Makes the training examples, and finds the mistakes that would otherwise show only after training."""
        if data.eval:
            self.targets(data.eval)
        return self, dataclasses.replace(data, examples=self.examples(data.train) if data.train else {})

    def targets(self, records: Sequence[Any]) -> Examples:
        """Arrays with a row for each record, which `losses` finds in its batch. Each loss has the name of one."""
        return {}

    def examples(self, records: Any) -> Examples:
        """The features and the targets of labelled records. Each target gets weights of 1, unless it has some."""
        targets = {name: np.asarray(values) for name, values in self.targets(records).items()}
        for name, values in targets.items():
            has_rows = values.dtype.kind in "biuf" and values.shape[:1] == (len(records),)
            if not (has_rows and np.isfinite(values).all()):
                raise UserError(
                    f"The task's target {name!r} must be finite numbers, with a row for each record."
                )
        weights = {f"{name}_weights": np.ones(len(records), np.float32) for name in targets}
        return answering.encode_all(self, answering.inputs_of(self, records)) | weights | targets

    # The model. `forward` and `losses` are declared in `BaseTask`.

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        """The layers on top of the encoder, each with a name. One that is not built gets `[batch, hidden]`."""
        return []

    def build_model(self, config: BertConfig) -> Bert:
        return Bert(config, built_heads(self, config), self.uses_pooler, self.bilstm)

    # Training

    def recipe(self, options: FineTuningOptions, facts: Facts, examples: Examples) -> FineTuningOptions:
        """`options` with the choices of `--recipe=auto`. `examples` are the labelled ones, and may be none."""
        return recipe.auto(options, facts)

    def for_training(
        self, examples: Examples, start: FrozenEncoder, options: FineTuningOptions
    ) -> TrainingSetup:
        """Applies what only training needs, such as weights on rare labels. The validation rows are out."""
        return TrainingSetup(self, examples, start.checkpoint)

    def calibrate(self, validation: Examples, infer: Infer, train: Examples) -> Calibration:
        """How to correct the trained head's probabilities. There may be no `validation` examples."""
        return Calibration()

    # Scoring

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        """Metrics beside the loss, from NumPy arrays. The first decides which model is best."""
        return {}

    def evaluate(self, data: Any, infer: Infer) -> Evaluation:
        """The report on `data.eval`. By default, that is `scores` and the loss."""
        return score_examples(self, self.examples(data.eval), infer)

    # Answering

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs(*self.input_names)

    def encode(self, texts: Tensors) -> Tensors:
        """Strings to features with a row for each sequence, of which a long text may have several."""
        segments = [self.tokenizer.tokenize(texts[name]) for name in self.input_specs]
        return sequences.truncate_and_assemble(self.tokenizer, segments, self.max_seq_length)

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        """The answers, with a row for each input: string, int32 or float32. The export gives these."""
        return outputs

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        """The answers as JSON values, one object for each input."""
        return answering.to_rows(answers)

    def write_predictions(self, data: Any, infer: Infer, folder: str | None) -> None:
        """Answers `data.test` into `folder`, which is None on a worker that writes nothing."""
        predictions.write_answers(folder, answering.answer(self, answering.inputs_of(self, data.test), infer))


def score_examples(task: Task, examples: Examples, infer: Infer) -> Evaluation:
    """The task's `scores` and its loss."""
    outputs = infer(examples)
    metrics = {}
    for name, value in task.scores(examples, outputs).items():
        if np.ndim(value):
            raise UserError(f"The task's score {name!r} must be one number.")
        metrics[name] = float(value)
    return Evaluation(metrics | {"loss": sum(mean_losses(task, examples, outputs).values())})


def built_heads(task: Task, config: BertConfig) -> list[keras.layers.Layer]:
    heads = task.heads(config)
    for head in heads:
        if not head.built:
            head.build((None, config.hidden_size))
    return heads


def makers_length(task_type: type[Task], checkpoint: Checkpoint) -> int:
    """How many tokens a model reads when it answers: as many as in its training here, or as its makers say."""
    trained, positions = checkpoint.settings.get("max_seq_length"), checkpoint.config.max_position_embeddings
    if trained and checkpoint.task == task_type.name:
        return trained
    stated: int | None
    if not task_type.uses_makers_length:
        stated = task_type.max_seq_length
    elif checkpoint.sentence:
        stated = checkpoint.sentence.max_seq_length or checkpoint.tokenizer_spec.max_length
    elif trained:  # For another task, whose length its tokenizer's files now state.
        stated = task_type.max_seq_length
    else:
        stated = checkpoint.tokenizer_spec.max_length
    return min(stated or positions, positions)


def text_specs(*names: str) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec([None], tf.string, name) for name in names}
