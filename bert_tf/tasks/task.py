"""A task that learns from users' files and answers raw text. It knows no flags, devices or optimizer.

    strings --encode--> features --forward--> outputs --decode--> answers --records--> JSON
                                                 `--losses

`encode`, `forward` and `decode` are TensorFlow graphs, so the exported model runs the same code.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.columns import expected_names
from bert_tf.data.hold_out import hold_out
from bert_tf.data.records import read_records, read_table_records
from bert_tf.data.tables import Table, open_table
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import Given, fill
from bert_tf.options.tasks import Files, TableFiles
from bert_tf.options.training import FineTuningOptions
from bert_tf.tasks import predictions, samples
from bert_tf.tasks.base import BaseTask, Evaluation, Infer, Record
from bert_tf.tasks.calibration import Calibration
from bert_tf.text import sequences
from bert_tf.text.strings import as_array

log = logging.getLogger(__name__)

CHUNK_SIZE = 2048  # Inputs in memory at once.
_MEASURED_INPUTS = 2000

Forward = Callable[[Tensors], Tensors]
Rule = tuple[tf.Tensor, str]  # What must be true of a request to an export, and what to say if it is not.


# Runs a function of the starting encoder, which reads the named arrays, over examples.
EncoderInference = Callable[[Callable[[Bert, Tensors, Mode], Tensors], Sequence[str]], Infer]


@dataclasses.dataclass(frozen=True)
class Request:
    """What a task is told of a run."""

    start: Checkpoint
    files: Any  # The task's `file_options`, with None for each file that this run does not read.
    options: dict[str, Any]  # The task's own fields that the user set.
    run: FineTuningOptions
    seed: int = 0
    encoder_inference: EncoderInference | None = None
    # The recipe's options for reading inputs of these lengths, in tokens. None where the data decides nothing.
    choose_reading: Callable[["Task", np.ndarray], dict[str, Any]] | None = None
    inference_of: Callable[["Task", Checkpoint], Infer] | None = None  # Loads a model, to run it as it is.

    @property
    def holds_out(self) -> bool:
        """Whether a part of the training file must stand in for an eval file."""
        return self.run.do_train and self.run.evaluates and not self.files.eval_file


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A task with its data read and checked. The functions take the task again, as training has left it."""

    task: "Task"
    examples: Examples  # To train on.
    evaluate: Callable[[Any, Infer], Evaluation]
    # Writes its files into a folder, or on a worker that is not the chief, nowhere.
    # None where the evaluation's files are the predictions.
    predict: Callable[[Any, Infer, str | None], object] | None
    train_records: Any = ()  # What the examples were made of, for a teacher to read too.
    eval_records: Sequence[Any] = ()  # For `as_input`, to compare two models' answers on.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(BaseTask):
    """Subclass it, as a frozen dataclass, to train your own head with your own loss. Its fields are its options.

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
    file_options: ClassVar[type[Files]] = TableFiles
    metric_prefix = "eval_"
    kept_layers: ClassVar[tuple[str, ...]] = ()  # Not used, but saved as the starting model had them.
    default_model: ClassVar[str] = "sentence-transformers/all-MiniLM-L6-v2"

    # The model

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        """The layers on top of the encoder, each with a name. One that is not built gets `[batch, hidden]`."""
        return []

    def build_heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        heads = self.heads(config)
        for head in heads:
            if not head.built:
                head.build((None, config.hidden_size))
        return heads

    def build_model(self, config: BertConfig) -> Bert:
        return Bert(config, self.build_heads(config), self.uses_pooler, self.bilstm)

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs(*self.input_names)

    @property
    def segments(self) -> int:
        return len(self.input_specs)

    def encode(self, texts: Tensors) -> Tensors:
        """Strings to features with a row for each sequence, of which a long text may have several."""
        segments = [self.tokenizer.tokenize(texts[name]) for name in self.input_specs]
        return sequences.truncate_and_assemble(self.tokenizer, segments, self.max_seq_length)

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        """The answers, with a row for each input: string, int32 or float32. The export gives these."""
        return outputs

    # Training and scoring

    @classmethod
    def trained_columns(cls, checkpoint: Checkpoint) -> dict[str, str]:
        """The column options that were given when this model was trained for this task."""
        return checkpoint.settings.get("columns", {}) if checkpoint.task == cls.name else {}

    @classmethod
    def prepare(cls, request: Request) -> Prepared:
        """Reads and checks all the files, before any training."""
        files = request.files
        train, dev, test = (
            cls.read(source, files, labelled) if source else []
            for source, labelled in (
                (files.train_file, True),
                (files.eval_file, True),
                (files.predict_file, False),
            )
        )
        learnt = cls.options_from_data(train) if train else {}
        if request.holds_out:
            train, dev = hold_out(train, request.seed)
        task = cls.for_checkpoint(request.start, **learnt | request.options).fitted_to(train, request)
        train_examples, dev_examples = (task.examples(records) if records else {} for records in (train, dev))
        return Prepared(
            task,
            train_examples,
            lambda task, infer: task.evaluate_records(dev, dev_examples, infer),
            lambda task, infer, folder: task.write_predictions(test, infer, folder),
            eval_records=dev,
        )

    def for_scoring(self, checkpoint: Checkpoint, given: Given) -> Prepared:
        """This task, as it is, with the `eval_file` that `given` names and describes."""
        files = fill(self.file_options, {**given, "trained_columns": self.trained_columns(checkpoint)})
        return self.prepare(Request(checkpoint, files, self.settings(), FineTuningOptions(do_eval=True)))

    def fitted_to(self, records: Sequence[Any], request: Request) -> Self:
        """This task with the length that the recipe chooses for these training records."""
        if not (records and request.choose_reading):
            return self
        sample = [self.as_input(record) for record in records[:: -(-len(records) // _MEASURED_INPUTS)]]
        lengths = self.input_lengths(self.tensors(sample)).numpy()
        return dataclasses.replace(self, **request.choose_reading(self, lengths))

    def as_input(self, record: Any) -> Record:
        """One of the records that `read` gives, by the names of the inputs."""
        return record

    def input_lengths(self, texts: Tensors) -> tf.Tensor:
        """The tokens of each input before it is cut. Of several choices, the longest counts."""
        total = sequences.markers(self.tokenizer, len(texts))
        for values in texts.values():
            lengths = sequences.lengths_of(self.tokenizer.tokenize(tf.reshape(values, [-1])))
            total += tf.reduce_max(tf.reshape(lengths, [len(values), -1]), axis=1)
        return total

    @classmethod
    def read(cls, source: str | Table, files: Files, labelled: bool) -> Sequence[Any]:
        """A table's rows, as dicts of `input_names` and, if `labelled`, of `label_columns`."""
        options, labels = fill(TableOptions, vars(files)), cls.label_columns if labelled else ()
        table = open_table(source, options, [*expected_names(options), *cls.input_names, *labels])
        records = [record for _, record in read_table_records(table, options, cls.input_names, labels)]
        if not records:
            raise UserError(f"{table} has a header but no rows. Check the file.")
        return records

    @classmethod
    def options_from_data(cls, records: Sequence[Record]) -> dict[str, Any]:
        """Values of fields that follow from the training data, such as `labels`."""
        return {}

    def targets(self, records: Sequence[Record]) -> Examples:
        """Arrays with a row for each record, which `losses` finds in its batch. Each loss has the name of one."""
        return {}

    def examples(self, records: Sequence[Any]) -> Examples:
        targets = {name: np.asarray(values) for name, values in self.targets(records).items()}
        for name, values in targets.items():
            if (
                values.dtype.kind not in "biuf"
                or values.shape[:1] != (len(records),)
                or not np.isfinite(values).all()
            ):
                raise UserError(
                    f"The task's target {name!r} must be finite numbers, with a row for each record."
                )
        weights = {f"{name}_weights": np.ones(len(records), np.float32) for name in targets}
        return self.encode_all(records) | weights | targets

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        """Metrics beside the loss, from NumPy arrays. The first decides which model is best."""
        return {}

    def evaluate(self, examples: Examples, infer: Infer) -> Evaluation:
        outputs = infer(examples)
        scores = self.scores(examples, outputs)
        for name in (name for name, value in scores.items() if np.ndim(value)):
            raise UserError(f"The task's score {name!r} must be one number.")
        scores = {name: float(value) for name, value in scores.items()}
        return Evaluation(scores | {"loss": sum(self.mean_losses(examples, outputs).values())})

    def evaluate_records(self, records: Sequence[Any], examples: Examples, infer: Infer) -> Evaluation:
        """`evaluate`, for a task whose report shows the records."""
        return self.evaluate(examples, infer)

    # For the recipe. Its settings that are the task's fields are set before any of these but `facts` is called.

    def facts(self, examples: Examples) -> dict[str, Any]:
        """Fields of `recipes.FineTuningFacts` that only the task knows."""
        return {}

    def strata(self, examples: Examples) -> np.ndarray | None:
        """Each example's class, where the validation rows should have their share of each."""
        return None

    def for_training(self, examples: Examples) -> tuple[Self, Examples]:
        """The task and the examples as training needs them, such as with weights on rare labels."""
        return self, examples

    def starting_point(
        self,
        start: Checkpoint,
        examples: Examples,
        encoder_inference: Callable[[Checkpoint], EncoderInference],
    ) -> tuple[Checkpoint, Callable[[], dict[str, np.ndarray]] | None]:
        """The model to train, and a function that makes better first weights for it, if there are any."""
        return start, None

    def calibration(self, examples: Examples, infer: Infer, train: Examples) -> Calibration:
        """How to finish the trained model, by the validation examples, of which there may be none."""
        return Calibration()

    # Answering

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        """The answers as JSON values, one object for each input."""
        return to_rows(answers)

    def cells(self, answer: Record) -> dict[str, Any]:
        """One of `records` as a table's row."""
        return dict(answer)

    def strings(self, inputs: Sequence[Record]) -> Examples:
        return {name: as_array(record[name] for record in inputs) for name in self.input_specs}

    def tensors(self, inputs: Sequence[Record]) -> Tensors:
        return {name: tf.constant(texts, tf.string) for name, texts in self.strings(inputs).items()}

    def answer(
        self, inputs: Iterable[Record], infer: Infer, chunk_size: int = CHUNK_SIZE, traced: Any = None
    ) -> Iterator[dict[str, Any]]:
        """One record for each input, in order, in bounded memory. `traced` has a quicker `encode` and `decode`."""
        steps, truncated, total = traced or self, 0, 0
        for chunk in batching.in_chunks(inputs, chunk_size):
            texts = self.strings(chunk) if traced else self.tensors(chunk)
            features = steps.encode(texts)
            yield from self.records(chunk, steps.decode(texts, features, infer(batching.compact(features))))
            truncated += int(np.count_nonzero(features.get("truncated", 0)))
            total += len(chunk)
        self.report_truncation(truncated, total)

    def write_predictions(self, records: Sequence[Any], infer: Infer, folder: str | None) -> None:
        predictions.write_answers(folder, self.answer(records, infer))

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

    # Exporting

    def sample_inputs(self) -> Tensors:
        """A request that warms the server up, and on which the export is checked."""
        texts = (samples.TEXTS, samples.SECOND_TEXTS)
        return dict(zip(self.input_specs, map(tf.constant, texts), strict=False))

    def token_outputs(self, forward: Forward, tokens: Tensors) -> Tensors:
        """What the `tokens` signature gives to callers who tokenize for themselves."""
        return forward(tokens)

    def sample_records(self) -> list[Record]:
        """Short inputs, on which an export is calibrated, timed and compared with its source."""
        return [dict(zip(self.input_specs, texts, strict=False)) for texts in samples.SENTENCES.items()]

    def portable_outputs(self, model: Bert, tokens: Tensors, mode: Mode) -> Tensors:
        """What a LiteRT or ONNX model gives, under the names that Transformers has for such a head."""
        return self.forward(model, tokens, mode)

    def from_portable(self, inputs: Examples, outputs: Examples) -> Examples:
        """What `forward` gives, from `portable_outputs` or `token_outputs`. Those may lack the last of the padding."""
        return outputs

    def over_sequences(self, infer: Infer, examples: Examples) -> Examples:
        """`infer(examples)`, where `infer` takes only the shapes that `encode` gives."""
        return infer(examples)

    def other_signatures(self, checkpoint: Checkpoint) -> list["Task"]:
        """Tasks that the export also answers, under their names. The last one's model must serve them all."""
        return []

    @property
    def max_request_bytes(self) -> int:
        return 4 << 20

    def request_size(self, texts: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
        """The inputs and the bytes of text that a request makes the tokenizer read."""
        return tf.size(next(iter(texts.values())), tf.int64), sum(map(count_bytes, texts.values()))

    def request_rules(self, texts: Tensors, features: Tensors) -> list[Rule]:
        """Further limits, for a task whose work or answers can be much larger than the request."""
        return []


def read_inputs(source: str | Table, files: Files, names: Sequence[str]) -> list[Record]:
    """The inputs that have any text, from a table or from plain lines."""
    options = fill(TableOptions, vars(files))
    inputs = list(read_records(source, options, names))
    if not (kept := [each for each in inputs if any(each[name].strip() for name in names)]):
        raise UserError(f"{source} has no texts. Check the file.")
    if len(kept) < len(inputs):
        log.info("%s: leaving out %d empty row(s).", source, len(inputs) - len(kept))
    return list(kept)


def count_bytes(texts: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(tf.strings.length(texts), tf.int64))


def text_specs(*names: str) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec([None], tf.string, name) for name in names}


def to_python(values: Any) -> Any:
    """A tensor as nested lists of `str`, `int` and `float`, with no more digits than float32 holds."""
    array = np.asarray(values)
    if array.dtype == object:
        return np.array([text.decode() for text in array.flat], object).reshape(array.shape).tolist()
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()


def to_rows(tensors: Tensors) -> list[dict[str, Any]]:
    columns = {name: to_python(values) for name, values in tensors.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
