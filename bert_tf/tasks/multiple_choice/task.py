"""Choosing the best continuation of a context, as in SWAG."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.data.batching import Examples
from bert_tf.data.swag import Choice, read_swag
from bert_tf.data.tables import Table
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.tasks import ChoiceFiles, Files, TruncationOptions
from bert_tf.tasks import findings, predictions, samples
from bert_tf.tasks.base import ABSENT, TOKEN_INPUTS, Evaluation, Findings, Infer, Record, cross_entropy
from bert_tf.tasks.calibration import Calibration, softmax_scale
from bert_tf.tasks.task import Task, count_bytes, text_specs
from bert_tf.text import sequences
from bert_tf.text.strings import as_array


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultipleChoice(TruncationOptions, Task):
    """An empty choice is no choice: it pads the rows that have fewer than others."""

    name = "multiple_choice"
    file_options = ChoiceFiles
    default_model = "google-bert/bert-base-uncased"

    @classmethod
    def read(cls, source: str | Table, files: Files, labelled: bool) -> list[Choice]:
        return read_swag(source, files.encoding, with_labels=labelled)

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs("context") | {"choices": tf.TensorSpec([None, None], tf.string, "choices")}

    def as_input(self, record: Choice) -> Record:
        return vars(record)

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        return [dense(config, config.hidden_size, 1, name="classifier")]

    def strings(self, inputs: Sequence[Record]) -> Examples:
        width = max(len(record["choices"]) for record in inputs)
        choices = as_array(choice for record in inputs for choice in _padded(record["choices"], width))
        return {
            "context": as_array(record["context"] for record in inputs),
            "choices": choices.reshape(len(inputs), width),
        }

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

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        size, width, length = shape_of(batch["input_ids"])
        pairs = {name: tf.reshape(batch[name], [size * width, length]) for name in TOKEN_INPUTS}
        logits = tf.reshape(model.classify(model.pooled_output(pairs, mode), mode), [size, width])
        return {"logits": tf.where(tf.reduce_max(batch["input_mask"], axis=2) > 0, logits, ABSENT)}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"label": cross_entropy(batch["label"], outputs["logits"])}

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

    def examples(self, rows: Sequence[Choice]) -> Examples:
        for row in rows:
            if row.label is None:
                raise UserError(f"{row.where} has no label. Use a file without labels as --predict_file.")
        width = max(len(row.choices) for row in rows)
        examples = self.encode_all(
            {"context": row.context, "choices": _padded(row.choices, width)} for row in rows
        )
        labels = np.array([row.label for row in rows], np.int32)
        return examples | {"label": labels, "label_weights": np.ones(len(rows), np.float32)}

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        return {"accuracy": np.mean(outputs["logits"].argmax(axis=1) == examples["label"])}

    def evaluate_records(self, records: Sequence[Choice], examples: Examples, infer: Infer) -> Evaluation:
        outputs = infer(examples)
        metrics = self.evaluate(examples, lambda _: outputs).metrics
        probabilities, truth = tf.nn.softmax(outputs["logits"]).numpy(), examples["label"]
        guess, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)

        def explain() -> Findings:
            surest = [at for at in np.argsort(-confidence) if guess[at] != truth[at]][
                : findings.MOST_MISTAKES
            ]
            mistakes = [
                [
                    row.context,
                    row.choices[truth[at]],
                    row.choices[guess[at]],
                    round(float(confidence[at]), 4),
                    row.where,
                ]
                for at, row in ((at, records[at]) for at in surest)
            ]
            chance = float(np.mean([1 / len(row.choices) for row in records]))
            header = ["context", "label", "predicted", "confidence", "where"]
            return Findings(
                {"mistakes.csv": (header, mistakes)},
                {"chance": {"accuracy": chance}},
                findings.few_rows(len(records)),
            )

        return Evaluation(metrics | findings.proportion_interval("accuracy", guess == truth), explain=explain)

    def facts(self, examples: Examples) -> dict[str, Any]:
        return {"calibrates": True}

    def calibration(self, examples: Examples, infer: Infer, train: Examples) -> Calibration:
        return Calibration(softmax_scale(infer(examples)["logits"], examples["label"]) if examples else None)

    def write_predictions(self, records: Sequence[Choice], infer: Infer, folder: str | None) -> None:
        answers = self.answer(map(vars, records), infer)
        predictions.write_answers(folder, answers, lambda answer: answer["probabilities"])

    def sample_inputs(self) -> Tensors:
        choices = [["She was right.", "Soup is hot."], ["Nobody came.", ""], ["Yes", "No, never"]]
        return {"context": tf.constant(samples.CONTEXTS), "choices": tf.constant(choices)}

    def sample_records(self) -> list[Record]:
        texts = list(samples.SENTENCES)
        return [
            {"context": question, "choices": [text, texts[at - 1]]}
            for at, (text, question) in enumerate(samples.SENTENCES.items())
        ]

    def request_size(self, texts: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
        """The context is read once with each choice."""
        width = tf.maximum(tf.shape(texts["choices"], tf.int64)[1], 1)
        size = count_bytes(texts["context"]) * width + count_bytes(texts["choices"])
        return tf.size(texts["context"], tf.int64) * width, size


def _padded(choices: Sequence[str], width: int) -> list[str]:
    return [*choices, *[""] * (width - len(choices))]
