"""One label, several labels or a number, for a text or a pair of texts."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching import Examples
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row, Schema
from bert_tf.errors import UserError
from bert_tf.modeling.bert import Bert, Tensors
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.ops import Mode
from bert_tf.tasks.task import Evaluation, Infer, Record, TextTask, cross_entropy, text_specs
from bert_tf.tasks.weights import with_numbered_labels
from bert_tf.text import sequences

_MAX_CONFUSION_LABELS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(TextTask):
    name = "classification"

    problem_type: str = SINGLE_LABEL
    pair: bool = False
    truncation: str = "head"

    @property
    def schema(self) -> Schema:
        return Schema(problem_type=self.problem_type, labels=self.labels, pair=self.pair)

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs("text", "text_b") if self.pair else text_specs("text")

    def build_model(self, config: BertConfig) -> Bert:
        outputs = 1 if self.problem_type == REGRESSION else len(self.labels)
        classifier = dense(config, config.hidden_size, outputs, name="classifier")
        return Bert(config, [classifier], pooler=True, bilstm=self.bilstm)

    def encode(self, texts: Tensors) -> Tensors:
        segments = [self.tokenizer.tokenize(texts[name]) for name in self.input_specs]
        return sequences.truncate_and_assemble(self.tokenizer, segments, self.max_seq_length, self.truncation)

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        return {"logits": model.classify_examples(batch, mode)}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        labels, logits = batch["label"], outputs["logits"]
        if self.problem_type == REGRESSION:
            return {"label": tf.square(logits[:, 0] - labels)}
        if self.problem_type == MULTI_LABEL:
            each = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), logits)
            return {"label": tf.reduce_mean(each, axis=1)}
        return {"label": cross_entropy(labels, logits)}

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        logits = tf.convert_to_tensor(outputs["logits"])
        if self.problem_type == REGRESSION:
            return {"score": logits[:, 0]}
        if self.problem_type == MULTI_LABEL:
            return {"label": tf.where(logits > 0, self.labels, ""), "probabilities": tf.sigmoid(logits)}
        return {
            "label": tf.gather(self.labels, tf.argmax(logits, axis=1)),
            "probabilities": tf.nn.softmax(logits),
        }

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        records = super().records(inputs, answers)
        for record in records:
            if self.problem_type == MULTI_LABEL:
                record["label"] = [label for label in record["label"] if label]
            if self.problem_type != REGRESSION:
                record["probabilities"] = dict(zip(self.labels, record["probabilities"], strict=True))
        return records

    def examples(self, rows: Sequence[Row]) -> Examples:
        targets: list[Any] = [row.label for row in rows]
        if self.problem_type == REGRESSION:
            labels = np.array(targets, np.float32)
        elif self.problem_type == MULTI_LABEL:
            labels = np.array([[label in target for label in self.labels] for target in targets])
        else:
            index = {label: number for number, label in enumerate(self.labels)}
            labels = np.array([index[target] for target in targets], np.int32)
        examples = self.encode_all(row._asdict() for row in rows)
        return examples | {"label": labels, "label_weights": np.ones(len(rows), np.float32)}

    def evaluate(self, examples: Examples, infer: Infer, official: Sequence[str] = ()) -> Evaluation:
        """Scores the model. `official` names the metrics to put first."""
        from sklearn.metrics import confusion_matrix

        outputs = infer(examples)
        truth, logits = examples["label"], outputs["logits"]
        with warnings.catch_warnings(action="ignore"):  # A model that gives one answer to all scores 0.
            scores = _SCORERS[self.problem_type](truth, logits)
        metrics = {name: float(np.nan_to_num(scores[name])) for name in (*official, *scores)}
        metrics["loss"] = self.mean_losses(examples, outputs)["label"]
        if self.problem_type != SINGLE_LABEL or len(self.labels) > _MAX_CONFUSION_LABELS:
            return Evaluation(metrics)
        confusion = confusion_matrix(truth, logits.argmax(axis=1), labels=range(len(self.labels)))
        return Evaluation(metrics, self.labels, confusion)


def known_schema(checkpoint: Checkpoint, pair: bool) -> Schema:
    """What a trained classifier gives and takes. Foreign formats don't say whether it takes a `pair`."""
    if checkpoint.task != Classification.name:
        raise UserError(
            "The model has no trained classifier, so its answers would be random. "
            "Train it first with --do_train, or name a trained model in --init_checkpoint."
        )
    settings = checkpoint.settings
    return Schema(
        settings.get("problem_type", SINGLE_LABEL),
        with_numbered_labels(checkpoint).labels,
        settings.get("pair", pair),
    )


def _score_single_label(truth: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    from sklearn import metrics

    guess = logits.argmax(axis=1)
    return {
        "accuracy": metrics.accuracy_score(truth, guess),
        "f1": metrics.f1_score(truth, guess, average="binary" if logits.shape[1] == 2 else "macro"),
        "matthews": metrics.matthews_corrcoef(truth, guess),
    }


def _score_multi_label(truth: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    from sklearn import metrics

    return {
        "f1": metrics.f1_score(truth, logits > 0, average="micro"),
        "macro_f1": metrics.f1_score(truth, logits > 0, average="macro"),
        "accuracy": metrics.accuracy_score(truth, logits > 0),
    }


def _score_regression(truth: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    from scipy import stats

    guess = logits[:, 0].astype(np.float64)
    return {"pearson": np.corrcoef(truth, guess)[0, 1], "spearman": stats.spearmanr(truth, guess).statistic}


_SCORERS = {SINGLE_LABEL: _score_single_label, MULTI_LABEL: _score_multi_label, REGRESSION: _score_regression}
