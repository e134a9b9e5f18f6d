"""A classifier's first weights, from the vectors that the frozen encoder gives its examples.

A random head sends noise into the encoder until it has learnt, which undoes what pretraining gave it
(Kumar et al., 2022). A head that starts as the best linear model is good before the first step, and on little data
it is often as good as any.
"""

import functools
import logging
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.name_table import is_head
from bert_tf.data import batching, hold_out
from bert_tf.data.batching import Examples
from bert_tf.data.rows import REGRESSION, SINGLE_LABEL
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.ops import Mode, activate
from bert_tf.modeling.registry import architecture_of
from bert_tf.tasks import answering, linear_model, mean_layer
from bert_tf.tasks.base import TOKEN_INPUTS
from bert_tf.tasks.classification import feature_columns
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.frozen_encoder import FrozenEncoder
from bert_tf.tasks.linear_model import Fit

log = logging.getLogger(__name__)

_ROWS, _ROWS_A_LABEL = 2000, 30  # Where fine-tuning follows, a sample will do.
_SPREAD = 0.5  # The standard deviation of the pooler's inputs at which its activation is nearly linear.


def fits(config: BertConfig, has_pooler: bool) -> bool:
    """A pooler that is one dense layer is replaced. Any other, as ModernBERT's, must come with the model."""
    return has_pooler or not architecture_of(config).pooler_on_tokens


class Pooler(NamedTuple):
    """Passes the encoder's vectors on nearly unchanged, but centred, and scaled to suit its activation."""

    config: BertConfig
    takes_mean: bool
    centre: np.ndarray
    deviation: float  # Of the vectors about `centre`.

    @property
    def _offset(self) -> float:
        """Activations other than tanh are linear only above zero."""
        return 0 if architecture_of(self.config).pooler_act == "tanh" else 3 * _SPREAD

    @property
    def _gain(self) -> float:
        return _SPREAD if self.takes_mean else _SPREAD / (self.deviation + 1e-3)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        if architecture_of(self.config).pooler_on_tokens:  # The model's own pooler has run already.
            return vectors
        vectors = vectors - self.centre
        if self.takes_mean:  # The mean layer subtracts the centre, and then its LayerNorm standardises.
            vectors -= vectors.mean(axis=1, keepdims=True)
            vectors /= vectors.std(axis=1, keepdims=True) + 1e-6
        inputs = tf.constant(self._gain * vectors + self._offset, tf.float32)
        return activate(inputs, architecture_of(self.config).pooler_act, Mode()).numpy()

    def weights(self) -> dict[str, np.ndarray]:
        if architecture_of(self.config).pooler_on_tokens:
            return {}
        shift = np.zeros_like(self.centre) if self.takes_mean else self._gain * self.centre
        own = {"pooler/kernel": self._gain * np.eye(len(self.centre)), "pooler/bias": self._offset - shift}
        return own | (mean_layer.weights(self.config, self.centre) if self.takes_mean else {})


class TextHead:
    """A classifier's `LinearHead`.

    Args:
        task: the classifier to train.
        encoder: the pretrained model.
        examples: those of training. Those after the first `num_rows` are the labels' names, and are never held out.
        log_weights: what the class weights would add to each logit in training. Calibration expects that.
        takes_all: false if a sample of the examples will do.
        seed: decides the folds of the cross-validation.
    """

    def __init__(
        self,
        task: ClassifierSettings,
        encoder: FrozenEncoder,
        examples: Examples,
        *,
        num_rows: int,
        log_weights: np.ndarray | float = 0.0,
        takes_all: bool = True,
        seed: int = 0,
    ) -> None:
        self._task, self._encoder, self._log_weights, self._seed = task, encoder, log_weights, seed
        self._start = mean_layer.removed(encoder.checkpoint)
        self.rows = encoder.affordable(examples, _in_order_of_need(task, examples, takes_all))
        self._examples, self._is_row = batching.select(examples, self.rows), self.rows < num_rows

    def body(self) -> dict[str, np.ndarray]:
        """The encoder's weights, with the pooler and any mean layer, and no head."""
        weights = {name: value for name, value in self._start.weights.items() if not is_head(name)}
        return weights | {name: value.astype(np.float32) for name, value in self._pooler.weights().items()}

    def weights(self, scale: float = 1.0) -> dict[str, np.ndarray]:
        kernel, bias = (scale * values for values in self._fit.model)
        hidden = self._start.config.hidden_size
        new = {"classifier/kernel": kernel[:hidden], "classifier/bias": bias + self._log_weights}
        if self._task.num_feature_ids:
            new["columns/embeddings"] = feature_columns.basis(self._task.features) @ kernel[hidden:]
        log.info(f"The head starts as a linear model of {len(self.rows):,} examples.")
        return self.body() | {name: value.astype(np.float32) for name, value in new.items()}

    def __call__(self, examples: Examples) -> Examples:
        inputs = [self.pooled(examples)]
        if self._task.num_feature_ids:
            inputs.append(feature_columns.encoded(self._task.features, examples["feature_ids"]))
        return self._outputs(self._fit.model(np.hstack(inputs)))

    def cross_validated(self) -> tuple[Examples, Examples]:
        is_held = self.folds >= 0
        return batching.select(self._examples, is_held), self._outputs(self._fit.held_out[is_held])

    def pooled(self, examples: Examples) -> np.ndarray:
        """What the head reads of each example, `[examples, hidden]`."""
        return self._pooler(self._vectors(examples))

    @functools.cached_property
    def folds(self) -> np.ndarray:
        """For each of `rows`."""
        classes = self._examples["label"] if self._task.problem_type == SINGLE_LABEL else None
        texts = answering.spelled(self._task.tokenizer, self._examples["input_ids"])
        return np.where(self._is_row, hold_out.folds(texts, classes, self._seed), -1)

    def _vectors(self, examples: Examples) -> np.ndarray:
        count, length = batching.count(examples), examples["input_ids"].shape[-1]
        first_windows = {name: examples[name].reshape(count, -1)[:, :length] for name in TOKEN_INPUTS}
        if architecture_of(self._start.config).pooler_on_tokens:
            return self._encoder.vectors(first_windows, "pooled")
        return self._encoder.vectors(first_windows, "mean" if self._task.mean_pooling else "summary")

    @functools.cached_property
    def _pooler(self) -> Pooler:
        vectors = self._vectors(self._examples)
        centre = vectors.mean(axis=0)
        return Pooler(self._start.config, self._task.mean_pooling, centre, float((vectors - centre).std()))

    @functools.cached_property
    def _fit(self) -> Fit:
        task, labels, pooled = self._task, self._examples["label"], self.pooled(self._examples)
        if task.problem_type == REGRESSION:
            labels = labels.reshape(len(labels), -1)
            if task.target_scales:
                labels = (labels - np.array(task.target_means)) / np.array(task.target_scales)
        targets = (labels, len(task.labels) or 1, self.folds)
        if not task.num_feature_ids:
            return linear_model.fit(task.problem_type, pooled, *targets)
        columns = feature_columns.encoded(task.features, self._examples["feature_ids"])
        return linear_model.with_best_weight(task.problem_type, pooled, columns, *targets)

    def _outputs(self, logits: np.ndarray) -> Examples:
        if self._task.target_scales:
            logits = logits * self._task.target_scales + self._task.target_means
        return {"logits": (logits + self._log_weights).astype(np.float32)}


def _in_order_of_need(task: ClassifierSettings, examples: Examples, takes_all: bool) -> np.ndarray:
    """The indices of the rows to fit to, at random, but with some of every class first."""
    order = np.random.default_rng(0).permutation(batching.count(examples))
    enough = np.clip(_ROWS_A_LABEL * len(task.labels), _ROWS, 10 * _ROWS)
    if task.problem_type == SINGLE_LABEL:
        order = order[np.argsort(examples["label_weights"][order] == 0, kind="stable")]  # The labelled first.
        by_label = order[np.argsort(examples["label"][order], kind="stable")]
        labels = examples["label"][by_label]
        first = by_label[np.arange(len(labels)) - np.searchsorted(labels, labels) < 3]
        order = np.concatenate([first, order[~np.isin(order, first)]])
    return order if takes_all else order[:enough]
