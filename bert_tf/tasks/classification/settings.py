"""A classifier's fields, which its model folder stores, and the rules that they must keep."""

import dataclasses

import numpy as np
import tensorflow as tf

from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Schema
from bert_tf.errors import UserError
from bert_tf.options.fields import refuse
from bert_tf.options.files import ClassificationFiles
from bert_tf.options.starts import FOR_CLASSIFIERS
from bert_tf.options.tasks import ClassifierOptions
from bert_tf.runtime.features import Feature, names_of, num_ids
from bert_tf.tasks.base import TOKEN_INPUTS, settings_of
from bert_tf.tasks.task import Task, text_specs

# The options that mean something only for some kinds of problem.
_ONLY_FOR = {
    "min_confidence": [SINGLE_LABEL],
    "positive_label": [SINGLE_LABEL],
    "label_smoothing": [SINGLE_LABEL],
    "learn_label_names": [SINGLE_LABEL],
    "top_k": [SINGLE_LABEL, MULTI_LABEL],
    "class_weights": [SINGLE_LABEL, MULTI_LABEL],
    "scale_targets": [REGRESSION],
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierSettings(ClassifierOptions, Task):
    """`Classification` without its methods. `problem_type`, `labels` and `pair` follow from the data."""

    name = "classification"
    forward_inputs = (*TOKEN_INPUTS, "feature_ids")
    starts = FOR_CLASSIFIERS
    file_options = ClassificationFiles
    always_stored = ("max_seq_length", "bilstm", "truncation", "problem_type", "pair")
    training_only = ("class_weights", "label_smoothing", "scale_targets", "linear_start", "learn_label_names")

    problem_type: str = SINGLE_LABEL
    pair: bool = False
    sigmoid: bool = False  # A cross-encoder's score may go through one.
    thresholds: tuple[float, ...] = ()  # A probability for each label, or none. See `decide`.
    # While a regressor trains, its head gives standardised numbers. In the end these are folded into the head.
    target_means: tuple[float, ...] = ()
    target_scales: tuple[float, ...] = ()
    features: tuple[Feature, ...] = ()  # What the model reads of the other columns.

    def __post_init__(self) -> None:
        unsuited = [name for name, problems in _ONLY_FOR.items() if self.problem_type not in problems]
        refuse(settings_of(self), unsuited, f"in {self.problem_type}")
        if self.features and self.truncation == "windows":
            raise UserError(
                "A model with --feature_columns cannot read in windows. Choose another --truncation."
            )
        if self.positive_label is not None and self.positive_label not in self.labels:
            raise UserError(
                f"--positive_label={self.positive_label} is not one of {', '.join(self.labels[:20])}."
            )

    @property
    def text_names(self) -> tuple[str, ...]:
        return ("text", "text_b") if self.pair else ("text",)

    @property
    def further_texts(self) -> list[str]:
        """The feature columns that are read after the last text."""
        return [feature["name"] for feature in self.features if feature["kind"] == "text"]

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs(*self.text_names, *names_of(self.features))

    @property
    def num_feature_ids(self) -> int:
        return sum(map(num_ids, self.features))

    @property
    def keeps_mean_layer(self) -> bool:  # type: ignore[override]
        return self.mean_pooling

    @property
    def schema(self) -> Schema:
        return Schema(problem_type=self.problem_type, labels=self.labels, pair=self.pair)


def decide(task: ClassifierSettings, logits: tf.Tensor | np.ndarray) -> tf.Tensor:
    """The answers to `[texts, outputs]`: a label's index, a boolean for each label, or a regressor's numbers.

    A text gets every label whose probability is above its threshold. Where it gets only one label, that is the
    one whose probability is the largest multiple of its threshold.
    """
    logits, thresholds = tf.convert_to_tensor(logits), np.array(task.thresholds or 0.5)
    if task.problem_type == SINGLE_LABEL:
        return tf.argmax(
            logits - np.log(thresholds).astype(np.float32) if task.thresholds else logits, axis=1
        )
    if task.problem_type == MULTI_LABEL:
        return logits > np.log(thresholds / (1 - thresholds)).astype(np.float32)
    return logits
