"""One label, several labels or numbers, for a text or a pair of texts."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row, Schema
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.fields import refuse
from bert_tf.options.tasks import ClassificationFiles, ClassifierOptions
from bert_tf.tasks import calibration, mean_layer
from bert_tf.tasks.base import ABSENT, TOKEN_INPUTS, Evaluation, Infer, Record, cross_entropy
from bert_tf.tasks.calibration import Calibration
from bert_tf.tasks.classification import class_weights, classifier_files, linear_start, windows
from bert_tf.tasks.classification import metrics as classifier_scores
from bert_tf.tasks.classification.glue import find_task
from bert_tf.tasks.task import EncoderInference, Forward, Prepared, Request, Task, text_specs
from bert_tf.text import sequences

_ALWAYS_STORED = ("max_seq_length", "bilstm", "truncation", "problem_type", "pair")
_ONLY_FOR = {
    SINGLE_LABEL: (
        "min_confidence",
        "positive_label",
        "label_smoothing",
        "learn_label_names",
        "top_k",
        "class_weights",
    ),
    MULTI_LABEL: ("top_k", "class_weights"),
    REGRESSION: ("scale_targets",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(ClassifierOptions, Task):
    """A linear head on the pooled output. `problem_type`, `labels` and `pair` follow from the data.

    Of a text in windows, each logit is the largest of its windows', and each amount their mean.
    """

    name = "classification"
    file_options = ClassificationFiles
    training_only = ("class_weights", "label_smoothing", "scale_targets", "linear_start", "learn_label_names")

    problem_type: str = SINGLE_LABEL
    pair: bool = False
    sigmoid: bool = False  # A cross-encoder's score may go through one.
    thresholds: tuple[float, ...] = ()  # For each of several labels, the probability above which it applies.
    # While a regressor trains, its head gives standardised amounts. In the end these are folded into it.
    target_means: tuple[float, ...] = ()
    target_scales: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        others = {name for names in _ONLY_FOR.values() for name in names} - set(_ONLY_FOR[self.problem_type])
        refuse(self.settings(), sorted(others), f"in {self.problem_type}")
        if self.positive_label is not None and self.positive_label not in self.labels:
            raise UserError(
                f"--positive_label={self.positive_label} is not one of {', '.join(self.labels[:20])}."
            )

    @classmethod
    def prepare(cls, request: Request) -> Prepared:
        glue = find_task(request.files.task_name) if request.files.task_name else None
        splits = classifier_files.read(request, glue)
        options, start = request.options | dataclasses.asdict(splits.schema), request.start
        if splits.train:  # What was chosen for another model's answers does not hold for this one's.
            stale = ("top_k", "min_confidence", "positive_label", "thresholds", "sigmoid")
            start = dataclasses.replace(
                start, settings={k: v for k, v in start.settings.items() if k not in stale}
            )
        task = cls.for_checkpoint(start, **options).fitted_to(splits.train, request)
        eval_sets = {name: task.examples(rows) for name, rows in splits.eval.items()}
        tokenizer = task.tokenizer

        def evaluate(task: Self, infer: Infer) -> Evaluation:
            scored = {}
            for name, rows in splits.eval.items():
                examples = eval_sets[name] if task.tokenizer is tokenizer else task.examples(rows)
                scored[name] = classifier_scores.evaluate(task, examples, infer, rows, splits.train, glue)
            first = scored.pop("")
            others = {
                f"{name}_{metric}": value for name in scored for metric, value in scored[name].metrics.items()
            }
            return dataclasses.replace(first, metrics=first.metrics | others)

        def predict(task: Self, infer: Infer, folder: str | None) -> None:
            for name, rows in splits.test.items():
                classifier_files.write_test_set(task, rows, infer, folder, glue, name)

        examples = task.examples(splits.train) if splits.train else {}
        return Prepared(task, examples, evaluate, predict, splits.train, splits.eval.get("", ()))

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> Self:
        """Whether the model has a mean layer is a matter of its weights, which other code may have trained on."""
        return super().for_checkpoint(checkpoint, **options | {"mean_pooling": mean_layer.is_in(checkpoint)})

    def settings(self) -> dict[str, Any]:
        stated = super().settings().items()
        return {name: v for name, v in stated if name in _ALWAYS_STORED or v != getattr(Classification, name)}

    @property
    def schema(self) -> Schema:
        return Schema(problem_type=self.problem_type, labels=self.labels, pair=self.pair)

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs("text", "text_b") if self.pair else text_specs("text")

    def as_input(self, record: Row) -> Record:
        return record._asdict()

    # The model

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        return [dense(config, config.hidden_size, len(self.labels) or 1, name="classifier")]

    def body_of(self, checkpoint: Checkpoint) -> Checkpoint:
        return checkpoint if self.mean_pooling else super().body_of(checkpoint)

    def build_model(self, config: BertConfig) -> Bert:
        model = super().build_model(config)
        last = model.encoder.blocks[-1]
        last.takes_mean, last.trainable = self.mean_pooling, not self.mean_pooling
        return model

    def encode(self, texts: Tensors) -> Tensors:
        segments = [self.tokenizer.tokenize(texts[name]) for name in self.input_specs]
        if self.truncation == "windows":
            return sequences.in_windows(self.tokenizer, segments, self.max_seq_length)
        return sequences.truncate_and_assemble(self.tokenizer, segments, self.max_seq_length, self.truncation)

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """An example is one sequence or, in training and scoring, all of a text's windows: `[windows, length]`."""
        *rows, length = shape_of(batch["input_ids"])
        flat = {name: tf.reshape(batch[name], [-1, length]) for name in TOKEN_INPUTS} if rows[1:] else batch
        logits = model.classify(model.pooled_output(flat, mode), mode)
        if self.target_scales:
            logits = logits * self.target_scales + self.target_means
        if not rows[1:]:
            return {"logits": logits}
        each = tf.reshape(logits, [*rows, logits.shape[-1]])
        present = (tf.reduce_max(batch["input_mask"], axis=2) > 0) | (tf.range(rows[1]) == 0)
        outputs = {"logits": self._over_windows(each, present)}
        if "evidence" in batch:
            outputs["guided_logits"] = tf.reduce_sum(each * batch["evidence"][..., None], axis=1)
            # Where other windows have the evidence, a window must say nothing, or it would be learnt by heart.
            counted = tf.cast(present, tf.float32)
            share = batch["evidence"] * tf.reduce_sum(counted, axis=1, keepdims=True)
            silent = counted * tf.cast(share < 0.1, tf.float32)
            noise = tf.reduce_sum(tf.reduce_mean(tf.square(each), axis=2) * silent, axis=1)
            outputs["noise"] = noise / tf.maximum(tf.reduce_sum(silent, axis=1), 1)
        return outputs

    def _over_windows(self, logits: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        """`[texts, windows, outputs]` to `[texts, outputs]`."""
        if self.problem_type != REGRESSION:
            return tf.reduce_max(tf.where(present[..., None], logits, ABSENT), axis=1)
        weights = tf.cast(present[..., None], tf.float32)
        return tf.reduce_sum(logits * weights, axis=1) / tf.reduce_sum(weights, axis=1)

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        labels, logits = batch["label"], outputs["logits"]
        if self.problem_type == REGRESSION:
            errors = (logits - tf.reshape(labels, tf.shape(logits))) / (self.target_scales or 1.0)
            return {"label": tf.reduce_mean(tf.square(errors), axis=1)}
        if self.problem_type == MULTI_LABEL:
            each = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), logits)
            return {
                "label": tf.reduce_mean(each * batch["emphasis"] if "emphasis" in batch else each, axis=1)
            }
        loss = cross_entropy(labels, logits)
        if "guided_logits" in outputs:
            loss += cross_entropy(labels, outputs["guided_logits"]) + outputs["noise"]
        if "smoothing" in batch:
            loss += batch["smoothing"] * (-tf.reduce_mean(tf.nn.log_softmax(logits), axis=1) - loss)
        return {"label": loss}

    # Training and scoring

    def examples(self, rows: Sequence[Row]) -> Examples:
        targets: list[Any] = [row.label for row in rows]
        index = {label: number for number, label in enumerate(self.labels)}
        if self.problem_type == REGRESSION:
            labels = np.array(targets, np.float32)
        elif self.problem_type == MULTI_LABEL:
            labels = np.zeros((len(rows), len(index)), bool)
            for row, target in zip(labels, targets, strict=True):
                row[[index[label] for label in target]] = True
        else:
            labels = np.array([index[target] for target in targets], np.int32)
        encode = functools.partial(windows.encode, self) if self.truncation == "windows" else self.encode_all
        return encode(map(self.as_input, rows)) | {
            "label": labels,
            "label_weights": np.ones(len(rows), np.float32),
        }

    def evaluate(self, examples: Examples, infer: Infer) -> Evaluation:
        return classifier_scores.evaluate(self, examples, infer)

    def label_counts(self, examples: Examples) -> np.ndarray:
        if self.problem_type == SINGLE_LABEL:
            return np.bincount(examples["label"], minlength=len(self.labels))
        return examples["label"].sum(axis=0) if self.problem_type == MULTI_LABEL else np.zeros(0, int)

    def facts(self, examples: Examples) -> dict[str, Any]:
        counts = self.label_counts(examples)
        return {
            "problem_type": self.problem_type,
            "calibrates": self.problem_type != REGRESSION,
            "pair": self.pair,
            "in_windows": self.truncation == "windows",
            "num_labels": np.count_nonzero(counts),
            "rare_labels": tuple(self.labels[at] for at in np.flatnonzero(class_weights.is_rare(counts))),
            "labels_are_words": all(
                re.search(r"[^\W\d_]{3}", label) and "LABEL_" not in label for label in self.labels
            ),
        }

    def strata(self, examples: Examples) -> np.ndarray | None:
        return examples["label"] if self.problem_type == SINGLE_LABEL else None

    def for_training(self, examples: Examples) -> tuple[Self, Examples]:
        if self.learn_label_names and not (self.pair or self.truncation == "windows"):
            names = [Row(re.sub(r"[_\s]+", " ", label), None, label, "") for label in self.labels]
            examples = batching.concatenate([examples, self.examples(names)])
        labels, counts = examples["label"], self.label_counts(examples)
        if self.scale_targets:
            columns = labels.reshape(len(labels), -1).astype(float)
            scales = tuple(float(scale) or 1.0 for scale in columns.std(axis=0))
            return dataclasses.replace(
                self, target_means=tuple(columns.mean(axis=0).tolist()), target_scales=scales
            ), examples
        added = {"smoothing": np.full(len(labels), self.label_smoothing)} if self.label_smoothing else {}
        if self.truncation == "windows" and self.problem_type == SINGLE_LABEL:
            added["evidence"] = windows.evidence(
                examples["input_ids"], labels, examples["input_mask"][..., 0] > 0
            )
        if self.class_weights != "none" and self.problem_type == SINGLE_LABEL:
            added["label_weights"] = class_weights.of_classes(self.class_weights, self.labels, counts)[labels]
        elif self.class_weights != "none":
            weights = class_weights.of_positives(self.class_weights, self.labels, counts, len(labels))
            added["emphasis"] = np.where(labels, weights.astype(np.float16), np.float16(1))
        return self, examples | added

    def starting_point(
        self,
        start: Checkpoint,
        examples: Examples,
        encoder_inference: Callable[[Checkpoint], EncoderInference],
    ) -> tuple[Checkpoint, Callable[[], dict[str, np.ndarray]] | None]:
        if not (self.linear_start or (self.mean_pooling and not mean_layer.is_in(start))):
            return self.body_of(start), None
        if not start.weights:
            raise UserError(
                "--linear_start and --mean_pooling need a pretrained model. Give --init_checkpoint."
            )
        body = mean_layer.removed(start)
        first_weights = functools.partial(
            linear_start.first_weights, self, body, examples, encoder_inference(body)
        )
        return dataclasses.replace(
            body, config=mean_layer.deeper(body.config, self.mean_pooling)
        ), first_weights

    def calibration(self, examples: Examples, infer: Infer, train: Examples) -> Calibration:
        if self.target_scales:
            return Calibration(
                list(self.target_scales), list(self.target_means), {"target_means": [], "target_scales": []}
            )
        if self.problem_type == SINGLE_LABEL:
            lead = class_weights.head_start(self.class_weights, self.labels, self.label_counts(train))
            scale = (
                calibration.softmax_scale(infer(examples)["logits"] + lead, examples["label"])
                if examples
                else 1.0
            )
            return Calibration(scale, (scale * lead).tolist() if lead.any() else 0.0)
        if self.problem_type == REGRESSION or not examples:
            return Calibration()
        logits, truth = infer(examples)["logits"], examples["label"]
        scale, shift = calibration.sigmoid_scale(logits, truth)
        thresholds = calibration.best_thresholds(tf.sigmoid(logits * scale + shift).numpy(), truth)
        return Calibration(scale, shift, {"thresholds": thresholds})

    # Answering

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        logits = tf.convert_to_tensor(outputs["logits"])
        if "text" in features:
            window, present = sequences.rows_by_text(features["text"], tf.size(texts["text"]))
            logits = self._over_windows(tf.gather(logits, window), present)
        if self.problem_type == REGRESSION:
            logits = tf.sigmoid(logits) if self.sigmoid else logits
            return {"scores": logits} if self.labels else {"score": logits[:, 0]}
        if self.problem_type == MULTI_LABEL:
            probabilities = tf.sigmoid(logits)
            answers = {"label": tf.where(self.applies(logits), self.labels, "")}
        else:
            probabilities = tf.nn.softmax(logits)
            label, confidence = (
                tf.gather(self.labels, tf.argmax(logits, axis=1)),
                tf.reduce_max(probabilities, 1),
            )
            if self.min_confidence:
                label = tf.where(confidence >= self.min_confidence, label, "")
            answers = {"label": label, "confidence": confidence}
        if not self.top_k:
            return answers | {"probabilities": probabilities}
        probabilities, best = tf.math.top_k(probabilities, min(self.top_k, len(self.labels)))
        if self.problem_type == MULTI_LABEL:
            answers["label"] = tf.gather(answers["label"], best, batch_dims=1)
        return answers | {"top_labels": tf.gather(self.labels, best), "probabilities": probabilities}

    def applies(self, logits: Any) -> Any:
        """Which of several labels each row has."""
        thresholds = np.array(self.thresholds or 0.5)
        return logits > np.log(thresholds / (1 - thresholds)).astype(np.float32)

    def token_outputs(self, forward: Forward, tokens: Tensors) -> Tensors:
        outputs = forward(tokens)
        return {**outputs, **self.decode({}, tokens, outputs)}

    def from_portable(self, inputs: Examples, outputs: Examples) -> Examples:
        return {"logits": outputs["logits"]}

    def over_sequences(self, infer: Infer, examples: Examples) -> Examples:
        if examples["input_mask"].ndim == 2:
            return infer(examples)
        present = examples["input_mask"][..., 0] > 0
        found = infer(batching.select(examples, present))["logits"]
        logits = np.zeros((*present.shape, found.shape[1]), np.float32)
        logits[present] = found
        return {"logits": self._over_windows(logits, present).numpy()}

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        records = super().records(inputs, answers)
        for record in records:
            if "label" in record:
                label = record["label"]
                record["label"] = list(filter(None, label)) if isinstance(label, list) else label or None
            for name in {"probabilities", "scores"} & set(record):
                record[name] = dict(zip(record.pop("top_labels", self.labels), record[name], strict=True))
        return records

    def cells(self, answer: Record) -> dict[str, Any]:
        return classifier_files.cells(answer, ranked=bool(self.top_k))
