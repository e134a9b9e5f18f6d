"""Choosing the best continuation of a context, as in SWAG."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching import Examples
from bert_tf.data.hold_out import scoring_split
from bert_tf.data.swag import Choice, read_swag
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.files import ChoiceFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.starts import FOR_CHOICES
from bert_tf.options.tasks import TruncationOptions
from bert_tf.tasks import answering, diagnostics, predictions, recipe
from bert_tf.tasks.base import ABSENT, TOKEN_INPUTS, Evaluation, Infer, Record, cross_entropy
from bert_tf.tasks.calibration import Calibration, softmax_scale
from bert_tf.tasks.multiple_choice import metrics
from bert_tf.tasks.recipe import Facts
from bert_tf.tasks.task import Task, TaskData, score_examples, text_specs
from bert_tf.text import sequences


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultipleChoice(TruncationOptions, Task):
    """Each choice is paired with the context and scored, and a softmax runs over a row's choices.

    A record is a `Choice`. An empty choice is no choice: it pads the rows that have fewer than others.
    """

    name = "multiple_choice"
    file_options = ChoiceFiles
    starts = FOR_CHOICES

    # From files to examples

    @classmethod
    def read(cls, options: FineTuningOptions, trained: Checkpoint | None) -> TaskData:
        encoding, (train_file, eval_file, predict_file) = options.files.encoding, options.sources
        train = read_swag(train_file, encoding) if train_file else []
        evaluation = read_swag(eval_file, encoding) if eval_file else []
        test = read_swag(predict_file, encoding, with_labels=False) if predict_file else []
        if options.holds_out:
            texts = [(row.context, *sorted(row.choices)) for row in train]
            train, evaluation = scoring_split(texts, None, options.seed).of(train)
        return TaskData(train=train, eval=evaluation, test=test)

    def targets(self, records: Sequence[Choice]) -> Examples:
        for row in records:
            if row.label is None:
                raise UserError(f"{row.where} has no label. Use a file without labels as --predict_file.")
        return {"label": np.array([row.label for row in records], np.int32)}

    def examples(self, records: Sequence[Choice]) -> Examples:
        width = max(len(row.choices) for row in records)
        return super().examples(
            [dataclasses.replace(row, choices=tuple(answering.padded(row.choices, width))) for row in records]
        )

    # The model

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        return [dense(config, config.hidden_size, 1, name="classifier")]

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        size, width, length = shape_of(batch["input_ids"])
        pairs = {name: tf.reshape(batch[name], [size * width, length]) for name in TOKEN_INPUTS}
        logits = tf.reshape(model.classify(model.pooled_output(pairs, mode), mode), [size, width])
        return {"logits": tf.where(tf.reduce_max(batch["input_mask"], axis=2) > 0, logits, ABSENT)}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"label": cross_entropy(batch["label"], outputs["logits"])}

    # Training and scoring

    def recipe(self, options: FineTuningOptions, facts: Facts, examples: Examples) -> FineTuningOptions:
        return recipe.auto(options, dataclasses.replace(facts, calibrates=True))

    def calibrate(self, validation: Examples, infer: Infer, train: Examples) -> Calibration:
        if not validation:
            return Calibration()
        return Calibration(softmax_scale(infer(validation)["logits"], validation["label"]))

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        return {"accuracy": np.mean(outputs["logits"].argmax(axis=1) == examples["label"])}

    def evaluate(self, data: TaskData, infer: Infer) -> Evaluation:
        examples = self.examples(data.eval)
        outputs = infer(examples)
        probabilities, truth = tf.nn.softmax(outputs["logits"]).numpy(), examples["label"]
        scores = score_examples(self, examples, lambda _: outputs).metrics
        scores |= diagnostics.proportion_interval("accuracy", probabilities.argmax(axis=1) == truth)
        return Evaluation(scores, explain=functools.partial(metrics.explain, data.eval, truth, probabilities))

    # Answering

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs("context") | {"choices": tf.TensorSpec([None, None], tf.string, "choices")}

    def encode(self, texts: Tensors) -> Tensors:
        """Features are `[batch, choices, length]`."""
        batch, width = shape_of(texts["choices"])
        choices = tf.reshape(texts["choices"], [-1])
        segments = [
            self.tokenizer.tokenize(tf.repeat(texts["context"], width)),
            self.tokenizer.tokenize(choices),
        ]
        pairs = sequences.truncate_and_assemble(
            self.tokenizer, segments, self.max_seq_length, self.truncation
        )
        offered = tf.cast(choices != "", tf.int32)[:, None]
        features = {
            name: tf.reshape(pairs[name] * offered, [batch, width, self.max_seq_length])
            for name in TOKEN_INPUTS
        }
        return features | {"truncated": tf.reduce_any(tf.reshape(pairs["truncated"], [batch, width]), axis=1)}

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        """`choice` is -1 where nothing was offered."""
        offered = tf.cast(texts["choices"] != "", tf.float32)
        probabilities = tf.nn.softmax(outputs["logits"]) * offered
        choice = tf.argmax(tf.pad(probabilities, [[0, 0], [1, 0]]), axis=1, output_type=tf.int32) - 1
        return {"choice": choice, "probabilities": probabilities}

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        records = super().records(inputs, answers)
        for given, record in zip(inputs, records, strict=True):
            del record["probabilities"][len(given["choices"]) :]
        return records

    def write_predictions(self, data: TaskData, infer: Infer, folder: str | None) -> None:
        answers = answering.answer(self, answering.inputs_of(self, data.test), infer)
        predictions.write_answers(folder, answers, lambda answer: answer["probabilities"])
