"""A classifier's first weights, from the vectors that the untrained encoder gives its examples.

A random head sends noise into the encoder until it has learnt, which undoes what pretraining gave it
(Kumar et al., 2022). A head that starts as the best linear model is good from the first step.
"""

import logging
import warnings
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import is_head
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.rows import REGRESSION, SINGLE_LABEL
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode, activate
from bert_tf.tasks import mean_layer
from bert_tf.tasks.base import TOKEN_INPUTS, Infer
from bert_tf.tasks.classification.settings import ClassifierSettings

log = logging.getLogger(__name__)

_ROWS, _ROWS_A_LABEL = 2000, 30  # Fine-tuning follows, so a sample will do.
_MOST_FOR_LOGISTIC = 300  # With more labels it takes minutes, and their centroids stand in.
_SPREAD = 0.5  # Of the pooler's inputs, at which its activation is nearly linear.
_INVERSE_PENALTY = 10.0  # For vectors of length 1.


def first_weights(
    task: ClassifierSettings, start: Checkpoint, examples: Examples, encoder_inference: Callable[..., Infer]
) -> dict[str, np.ndarray]:
    """`start` has no mean layer. The weights have one if the task does, and a head if it has a linear start."""
    examples = batching.select(examples, _sample(task, examples))
    length = examples["input_ids"].shape[-1]
    # Of a text in windows, the first.
    first = {name: examples[name].reshape(len(examples[name]), -1)[:, :length] for name in TOKEN_INPUTS}

    def summarize(model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        layout = model.lay_out(batch, mode)
        if not task.mean_pooling:
            return {
                "vector": tf.cast(
                    model(batch, layout=layout, mode=mode, only=layout.summary_index()), tf.float32
                )
            }
        states = layout.unflatten(tf.cast(model(batch, layout=layout, mode=mode), tf.float32))
        mask = tf.cast(layout.mask, tf.float32)[..., None]
        return {"vector": tf.reduce_sum(states * mask, 1) / tf.reduce_sum(mask, 1)}

    vectors = encoder_inference(summarize, TOKEN_INPUTS)(first)["vector"].astype(float)
    centre, identity = vectors.mean(axis=0), np.eye(vectors.shape[1])
    vectors -= centre
    weights = {name: value for name, value in start.weights.items() if not is_head(name)}
    if task.mean_pooling:
        weights |= mean_layer.weights(start.config, centre)
        vectors -= vectors.mean(axis=1, keepdims=True)
        vectors /= vectors.std(axis=1, keepdims=True) + 1e-6
        gain, centre = _SPREAD, 0 * centre
    else:
        gain = _SPREAD / (vectors.std() + 1e-3)
    activation = start.config.traits.pooler_act
    offset = 0 if activation == "tanh" else 3 * _SPREAD  # The others are linear only above zero.
    new = {"pooler/kernel": gain * identity, "pooler/bias": offset - gain * centre}
    if task.linear_start:
        features = (
            activate(tf.constant(gain * vectors + offset, tf.float32), activation, Mode())
            .numpy()
            .astype(float)
        )
        kernel, bias = _fit(task, features - features.mean(axis=0), examples)
        bias = bias - features.mean(axis=0) @ kernel
        new |= {"classifier/kernel": kernel, "classifier/bias": bias}
        log.info(
            "A new head, in place of any that the checkpoint has, starts as a linear model of %s examples.",
            f"{len(vectors):,}",
        )
    return weights | {name: value.astype(np.float32) for name, value in new.items()}


def _sample(task: ClassifierSettings, examples: Examples) -> np.ndarray:
    """Rows at random, and some of every class."""
    order = np.random.default_rng(0).permutation(batching.count(examples))
    if task.problem_type != SINGLE_LABEL:
        return order[: max(_ROWS, min(_ROWS_A_LABEL * len(task.labels), 10 * _ROWS))]
    by_label = order[np.argsort(examples["label"][order], kind="stable")]
    labels = examples["label"][by_label]
    rank = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return np.union1d(order[:_ROWS], by_label[rank < _ROWS_A_LABEL])


def _fit(task: ClassifierSettings, features: np.ndarray, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The kernel `[hidden, outputs]` and the bias."""
    from scipy import sparse
    from sklearn import linear_model

    labels, classes = examples["label"], len(task.labels)
    energy = np.square(features).sum(axis=1).mean() + 1e-6
    if task.problem_type == REGRESSION:
        targets = (labels.reshape(len(labels), -1) - np.array(task.target_means or 0)) / np.array(
            task.target_scales or 1
        )
        ridge = linear_model.RidgeCV(energy * np.logspace(-2, 3, 11)).fit(features, targets)
        return ridge.coef_.reshape(targets.shape[1], -1).T, np.ravel(ridge.intercept_)
    if task.problem_type == SINGLE_LABEL and len(np.unique(labels)) == classes <= _MOST_FOR_LOGISTIC:
        with warnings.catch_warnings(action="ignore"):  # It need not converge.
            model = linear_model.LogisticRegression(C=_INVERSE_PENALTY / energy, max_iter=60)
            model.fit(features, labels, examples["label_weights"])
        sides = np.array([[-0.5], [0.5]]) if classes == 2 else np.ones((1, 1))  # Two classes share one row.
        return (sides * model.coef_).T, sides[:, 0] * model.intercept_
    is_single = task.problem_type == SINGLE_LABEL
    rows, columns = (np.arange(len(labels)), labels) if is_single else np.nonzero(labels)
    members = sparse.csr_array((np.ones(len(rows)), (columns, rows)), (classes, len(labels)))
    counts = members.sum(axis=1)
    centroids = members @ features / np.maximum(counts, 1)[:, None]
    sharpness = (20 if is_single else 10) / energy
    odds = (counts + 0.5) / (len(labels) - counts + 0.5)
    return sharpness * centroids.T, np.log(odds) - sharpness * np.square(centroids).sum(axis=1) / 2
