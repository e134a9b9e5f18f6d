"""One label, several labels or numbers, for a text or a pair of texts."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import EmbeddingTable, dense
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import answering, mean_layer
from bert_tf.tasks.base import TOKEN_INPUTS, Evaluation, Infer, Record, cross_entropy
from bert_tf.tasks.calibration import Calibration
from bert_tf.tasks.classification import (
    answer_files,
    calibration,
    class_weights,
    classifier_files,
    feature_columns,
    linear_head,
    metrics,
    names,
    recipe,
    report,
    windows,
)
from bert_tf.tasks.classification.classifier_files import ClassifierData
from bert_tf.tasks.classification.linear_head import TextHead
from bert_tf.tasks.classification.settings import ClassifierSettings, decide
from bert_tf.tasks.frozen_encoder import FrozenEncoder
from bert_tf.tasks.recipe import Facts, head_scale
from bert_tf.tasks.task import TaskData, TrainingSetup
from bert_tf.text import sequences


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(ClassifierSettings):
    """A linear head on the pooled output. A record is a `Row`."""

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> Self:
        # Whether the model has a mean layer is a matter of its weights, which other code may have trained on.
        return super().for_checkpoint(checkpoint, **options | {"mean_pooling": mean_layer.is_in(checkpoint)})

    # From files to examples

    @classmethod
    def read(cls, options: FineTuningOptions, trained: Checkpoint | None) -> ClassifierData:
        return classifier_files.read(options, trained)

    def prepare(
        self, data: ClassifierData, start: Checkpoint, options: FineTuningOptions, devices: Devices
    ) -> tuple[Self, TaskData]:
        task, prepared = super().prepare(data, start, options, devices)
        if options.run.do_train and "mean_pooling" in options.task:  # Only training can add or remove it.
            task = dataclasses.replace(task, mean_pooling=options.task["mean_pooling"])
        if options.has_only_names:
            prepared.examples["label_weights"][len(self.labels) :] = 0  # The unlabelled texts.
        return task, prepared

    def targets(self, records: Sequence[Row]) -> Examples:
        labels: list[Any] = [row.label for row in records]
        index = {label: number for number, label in enumerate(self.labels)}
        if self.problem_type == REGRESSION:
            return {"label": np.array(labels, np.float32)}
        if self.problem_type == SINGLE_LABEL:
            return {"label": np.array([index[label] for label in labels], np.int32)}
        applies = np.zeros((len(records), len(index)), bool)
        for row, own in zip(applies, labels, strict=True):
            row[[index[name] for name in own]] = True
        return {"label": applies}

    def examples(self, records: Sequence[Row]) -> Examples:
        encode = windows.encode if self.truncation == "windows" else answering.encode_all
        inputs = encode(self, answering.inputs_of(self, records))
        return inputs | self.targets(records) | {"label_weights": np.ones(len(records), np.float32)}

    # The model

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        outputs = len(self.labels) or 1
        heads = [dense(config, config.hidden_size, outputs, name="classifier")]
        if self.num_feature_ids:
            return [*heads, EmbeddingTable(config, self.num_feature_ids, outputs, name="columns")]
        return heads

    def build_model(self, config: BertConfig) -> Bert:
        model = super().build_model(config)
        if self.mean_pooling:
            mean_layer.install(model)
        return model

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """An example is one sequence or, in training and scoring, all of a text's windows: `[windows, length]`."""
        *rows, length = shape_of(batch["input_ids"])
        in_windows = len(rows) == 2
        flat = {name: tf.reshape(batch[name], [-1, length]) for name in TOKEN_INPUTS} if in_windows else batch
        logits = model.classify(model.pooled_output(flat, mode), mode)
        if self.num_feature_ids:
            logits += tf.reduce_sum(model.heads["columns"](batch["feature_ids"]), axis=1)
        if self.target_scales:
            logits = logits * self.target_scales + self.target_means
        if in_windows:
            return windows.outputs(tf.reshape(logits, [*rows, logits.shape[-1]]), batch, self.problem_type)
        return {"logits": logits}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        labels, logits = batch["label"], outputs["logits"]
        if self.problem_type == REGRESSION:
            errors = (logits - tf.reshape(labels, tf.shape(logits))) / (self.target_scales or 1.0)
            return {"label": tf.reduce_mean(tf.square(errors), axis=1)}
        if self.problem_type == MULTI_LABEL:
            each = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), logits)
            if "emphasis" in batch:  # The class weights, `[batch, labels]`.
                each *= batch["emphasis"]
            return {"label": tf.reduce_mean(each, axis=1)}
        loss = cross_entropy(labels, logits)
        if "evidence" in batch:
            loss += windows.auxiliary_loss(labels, outputs)
        if "smoothing" in batch:  # Mixes in the loss of a target that is spread evenly over all labels.
            loss += batch["smoothing"] * (-tf.reduce_mean(tf.nn.log_softmax(logits), axis=1) - loss)
        return {"label": loss}

    # Training

    def recipe(self, options: FineTuningOptions, facts: Facts, examples: Examples) -> FineTuningOptions:
        return recipe.auto(self, options, facts, self._label_counts(examples) if examples else None)

    def for_training(
        self, examples: Examples, start: FrozenEncoder, options: FineTuningOptions
    ) -> TrainingSetup:
        task, rescaling, num_rows = self, None, batching.count(examples)
        if self.learn_label_names and not (self.pair or self.truncation == "windows"):
            no_cells = dict.fromkeys(list(self.input_specs)[1:], "")
            rows = [Row(names.in_words(label), None, label, "", others=no_cells) for label in self.labels]
            examples = batching.concatenate([examples, self.examples(rows)])
        if self.scale_targets:
            targets = examples["label"].reshape(batching.count(examples), -1).astype(float)
            means = targets.mean(axis=0).tolist()
            scales = [spread or 1.0 for spread in targets.std(axis=0).tolist()]
            task = dataclasses.replace(self, target_means=tuple(means), target_scales=tuple(scales))
            rescaling = Calibration(scales, means, {"target_means": [], "target_scales": []})
        weights = self._class_weights(examples)
        examples = examples | self._loss_settings(examples, weights)

        checkpoint = start.checkpoint
        is_linear = self.linear_start or self.num_feature_ids or options.run.fine_tune != "always"
        if not (is_linear or (self.mean_pooling and not mean_layer.is_in(checkpoint))):
            body = checkpoint if self.mean_pooling else mean_layer.removed(checkpoint)
            return TrainingSetup(task, examples, body, rescaling=rescaling)
        self._check_new_head(checkpoint, options, is_linear=bool(is_linear))
        head = (names.NamesHead if options.has_only_names else TextHead)(
            task,
            start,
            examples,
            num_rows=num_rows,
            log_weights=np.log(weights),
            takes_all=options.run.fine_tune == "never",
            seed=options.seed,
        )
        body = mean_layer.removed(checkpoint)
        if self.mean_pooling:
            body = dataclasses.replace(body, config=mean_layer.deeper(body.config))
        if is_linear:
            scale = head_scale(options) if self.problem_type == SINGLE_LABEL else 1.0
            return TrainingSetup(
                task, examples, body, functools.partial(head.weights, scale), head, rescaling
            )
        return TrainingSetup(task, examples, body, head.body, rescaling=rescaling)

    def _check_new_head(self, start: Checkpoint, options: FineTuningOptions, is_linear: bool) -> None:
        flags = "--linear_start, --fine_tune or --feature_columns"
        if not start.weights:
            raise UserError(f"--mean_pooling, {flags} needs a pretrained model. Give --init_checkpoint.")
        if is_linear and not linear_head.fits(start.config, start.has("pooler")):
            raise UserError(f"This model lacks the pretrained pooler that {flags} needs. Choose another.")
        if self.mean_pooling and not mean_layer.fits(start.config):
            raise UserError(f"A {start.config.family} model cannot take the mean. Leave out --mean_pooling.")
        if self.truncation == "windows" and options.run.fine_tune != "always":
            raise UserError("Windows can be learnt only by fine-tuning. Choose another --truncation.")

    def _class_weights(self, examples: Examples) -> np.ndarray:
        """For each output."""
        counts = self._label_counts(examples)
        if self.class_weights == "none":
            return np.ones(len(self.labels) or 1)
        if self.problem_type == SINGLE_LABEL:
            return class_weights.of_classes(self.class_weights, self.labels, counts)
        return class_weights.of_positives(self.class_weights, self.labels, counts, batching.count(examples))

    def _loss_settings(self, examples: Examples, weights: np.ndarray) -> Examples:
        """The arrays that change the loss in training alone, so that the validation loss stays the plain one."""
        labels, added = examples["label"], {}
        if self.label_smoothing:
            added["smoothing"] = np.full(len(labels), self.label_smoothing)
        if self.truncation == "windows" and self.problem_type == SINGLE_LABEL:
            present = examples["input_mask"][..., 0] > 0
            added["evidence"] = windows.evidence(examples["input_ids"], labels, present)
        if self.class_weights != "none" and self.problem_type == SINGLE_LABEL:
            added["label_weights"] = weights[labels]
        elif self.class_weights != "none":
            added["emphasis"] = np.where(labels, weights.astype(np.float16), np.float16(1))
        return added

    def _label_counts(self, examples: Examples) -> np.ndarray:
        if self.problem_type == SINGLE_LABEL:
            return np.bincount(examples["label"], minlength=len(self.labels))
        return examples["label"].sum(axis=0) if self.problem_type == MULTI_LABEL else np.zeros(0, int)

    def calibrate(self, validation: Examples, infer: Infer, train: Examples) -> Calibration:
        if self.problem_type == REGRESSION or not train["label_weights"].any():  # A teacher gave all labels.
            return Calibration()
        logits, labels = np.zeros(0), np.zeros(0)
        if validation:
            logits, labels = infer(validation)["logits"], validation["label"]
        counts = self._label_counts(train)
        if self.problem_type == SINGLE_LABEL:
            return calibration.single_label(self, counts, logits, labels)
        return calibration.multi_label(self, counts, batching.count(train), logits, labels)

    # Scoring

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        truth = examples["label"]
        return metrics.scores(self, truth, decide(self, outputs["logits"]).numpy().reshape(truth.shape))

    def evaluate(self, data: ClassifierData, infer: Infer) -> Evaluation:
        evaluation = report.evaluate(self, data, infer)
        if data.mismatched_eval:
            mismatched = report.evaluate(self, dataclasses.replace(data, eval=data.mismatched_eval), infer)
            evaluation.metrics.update(
                {f"mismatched_{name}": value for name, value in mismatched.metrics.items()}
            )
        return evaluation

    # Answering

    def encode(self, texts: Tensors) -> Tensors:
        *first, last = (texts[name] for name in self.text_names)
        if self.further_texts:
            last = tf.strings.join([last, *(texts[name] for name in self.further_texts)], " ")
        segments = [self.tokenizer.tokenize(text) for text in (*first, last)]
        if self.truncation == "windows":
            return sequences.in_windows(self.tokenizer, segments, self.max_seq_length)
        tokens = sequences.truncate_and_assemble(
            self.tokenizer, segments, self.max_seq_length, self.truncation
        )
        if self.num_feature_ids:
            tokens["feature_ids"] = feature_columns.ids_in_graph(self.features, texts)
        return tokens

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        logits = tf.convert_to_tensor(outputs["logits"])
        if "text" in features:  # A row for each window, which says whose it is.
            logits = windows.by_text(logits, features["text"], tf.size(texts["text"]), self.problem_type)
        if self.problem_type == REGRESSION:
            logits = tf.sigmoid(logits) if self.sigmoid else logits
            return {"scores": logits} if self.labels else {"score": logits[:, 0]}
        if self.problem_type == MULTI_LABEL:
            probabilities = tf.sigmoid(logits)
            answers = {"label": tf.where(decide(self, logits), self.labels, "")}
        else:
            probabilities, chosen = tf.nn.softmax(logits), decide(self, logits)
            label, confidence = tf.gather(self.labels, chosen), tf.gather(probabilities, chosen, batch_dims=1)
            if self.min_confidence:
                label = tf.where(confidence >= self.min_confidence, label, "")
            answers = {"label": label, "confidence": confidence}
        if not self.top_k:
            return answers | {"probabilities": probabilities}
        probabilities, best = tf.math.top_k(probabilities, min(self.top_k, len(self.labels)))
        if self.problem_type == MULTI_LABEL:
            answers["label"] = tf.gather(answers["label"], best, batch_dims=1)
        return answers | {"top_labels": tf.gather(self.labels, best), "probabilities": probabilities}

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        records = super().records(inputs, answers)
        for record in records:
            if "label" in record:  # In the graph, an empty text stands for no label.
                label = record["label"]
                record["label"] = list(filter(None, label)) if isinstance(label, list) else label or None
            for name in {"probabilities", "scores"} & set(record):
                record[name] = dict(zip(record.pop("top_labels", self.labels), record[name], strict=True))
        return records

    def write_predictions(self, data: ClassifierData, infer: Infer, folder: str | None) -> None:
        answer_files.write(self, data.test, infer, folder, data.glue, "")
        if data.mismatched_test:
            answer_files.write(self, data.mismatched_test, infer, folder, data.glue, "mismatched")
