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
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode, activate
from bert_tf.modeling.registry import architecture_of
from bert_tf.tasks import mean_layer
from bert_tf.tasks.base import TOKEN_INPUTS, Infer
from bert_tf.tasks.classification.settings import ClassifierSettings

log = logging.getLogger(__name__)

_ROWS, _ROWS_A_LABEL = 2000, 30  # Fine-tuning follows, so a sample will do.
_MOST_FOR_LOGISTIC = 300  # With more labels it takes minutes, and their centroids stand in.
_SPREAD = 0.5  # The standard deviation of the pooler's inputs at which its activation is nearly linear.
_INVERSE_PENALTY = 10.0  # Logistic regression's C, for vectors of length 1.


def fits(config: BertConfig, has_pooler: bool) -> bool:
    """A pooler that is one dense layer is replaced. Any other, as ModernBERT's, must come with the model."""
    return has_pooler or not architecture_of(config).pooler_on_tokens


def first_weights(
    task: ClassifierSettings, start: Checkpoint, examples: Examples, encoder_inference: Callable[..., Infer]
) -> dict[str, np.ndarray]:
    """The encoder's weights, with a pooler, and with a mean layer and a fitted head if the task asks for them.

    Args:
        task: the classifier to train.
        start: the pretrained model, without a mean layer.
        examples: those of training.
        encoder_inference: makes a function that runs the encoder of `start`.
    """
    examples = batching.select(examples, _sample(task, examples))
    count, length = batching.count(examples), examples["input_ids"].shape[-1]
    first_windows = {name: examples[name].reshape(count, -1)[:, :length] for name in TOKEN_INPUTS}
    keeps_pooler = architecture_of(start.config).pooler_on_tokens

    def text_vectors(model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        if task.mean_pooling:
            layout = model.lay_out(batch, mode)
            return {"vector": layout.means(model(batch, layout=layout, mode=mode))}
        vectors = model.pooled_output(batch, mode) if keeps_pooler else model.summary(batch, mode)
        return {"vector": tf.cast(vectors, tf.float32)}

    infer = encoder_inference(text_vectors, TOKEN_INPUTS, keeps_pooler)
    vectors = infer(first_windows)["vector"].astype(float)  # [examples, hidden]
    new, pooled = ({}, vectors) if keeps_pooler else _plain_pooler(start.config, vectors, task.mean_pooling)
    if task.linear_start:
        centre = pooled.mean(axis=0)
        kernel, bias = _fit(task, pooled - centre, examples)
        new |= {"classifier/kernel": kernel, "classifier/bias": bias - centre @ kernel}
        log.info(
            f"A new head, in place of any that the checkpoint has, starts as a linear model of {count:,} examples."
        )
    weights = {name: value for name, value in start.weights.items() if not is_head(name)}
    return weights | {name: value.astype(np.float32) for name, value in new.items()}


def _plain_pooler(
    config: BertConfig, vectors: np.ndarray, takes_mean: bool
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The weights of a pooler that passes the encoder's `vectors` on nearly unchanged, and its outputs."""
    activation = architecture_of(config).pooler_act
    offset = 0 if activation == "tanh" else 3 * _SPREAD  # The other activations are linear only above zero.
    centre = vectors.mean(axis=0)
    vectors = vectors - centre
    if takes_mean:
        # The mean layer subtracts the centre, and then its LayerNorm standardises each vector.
        weights = mean_layer.weights(config, centre)
        vectors -= vectors.mean(axis=1, keepdims=True)
        vectors /= vectors.std(axis=1, keepdims=True) + 1e-6
        gain, bias = _SPREAD, np.full_like(centre, offset)
    else:
        weights, gain = {}, _SPREAD / (vectors.std() + 1e-3)
        bias = offset - gain * centre
    weights |= {"pooler/kernel": gain * np.eye(len(centre)), "pooler/bias": bias}
    pooled = activate(tf.constant(gain * vectors + offset, tf.float32), activation, Mode())
    return weights, pooled.numpy().astype(float)


def _sample(task: ClassifierSettings, examples: Examples) -> np.ndarray:
    """The indices of some rows at random, and of some of every class."""
    order = np.random.default_rng(0).permutation(batching.count(examples))
    if task.problem_type != SINGLE_LABEL:
        return order[: np.clip(_ROWS_A_LABEL * len(task.labels), _ROWS, 10 * _ROWS)]
    by_label = order[np.argsort(examples["label"][order], kind="stable")]
    labels = examples["label"][by_label]
    rank_in_label = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return np.union1d(order[:_ROWS], by_label[rank_in_label < _ROWS_A_LABEL])


def _fit(task: ClassifierSettings, features: np.ndarray, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The kernel `[hidden, outputs]` and the bias of a linear model of the centred `features`."""
    from sklearn import linear_model

    labels, classes = examples["label"], len(task.labels)
    squared_length = np.square(features).sum(axis=1).mean() + 1e-6  # The penalties are relative to it.
    if task.problem_type == REGRESSION:
        targets = labels.reshape(len(labels), -1)
        if task.target_scales:
            targets = (targets - np.array(task.target_means)) / np.array(task.target_scales)
        ridge = linear_model.RidgeCV(squared_length * np.logspace(-2, 3, 11)).fit(features, targets)
        return ridge.coef_.reshape(targets.shape[1], -1).T, np.ravel(ridge.intercept_)
    if task.problem_type != SINGLE_LABEL:
        return _nearest_centroid(features, *np.nonzero(labels), classes, sharpness=10 / squared_length)
    if classes > _MOST_FOR_LOGISTIC or len(np.unique(labels)) < classes:
        return _nearest_centroid(
            features, np.arange(len(labels)), labels, classes, sharpness=20 / squared_length
        )

    with warnings.catch_warnings(action="ignore"):  # It need not converge.
        model = linear_model.LogisticRegression(C=_INVERSE_PENALTY / squared_length, max_iter=60)
        model.fit(features, labels, examples["label_weights"])
    if classes == 2:  # scikit-learn gives only the difference between the two logits.
        return model.coef_.T * [-0.5, 0.5], model.intercept_ * [-0.5, 0.5]
    return model.coef_.T, model.intercept_


def _nearest_centroid(
    features: np.ndarray, rows: np.ndarray, labels: np.ndarray, classes: int, sharpness: float
) -> tuple[np.ndarray, np.ndarray]:
    """A label's logit is its log odds, and falls with the squared distance to the mean of its rows.

    Row `rows[i]` has the label `labels[i]`. A row may have several, or none.
    """
    from scipy import sparse

    members = sparse.csr_array((np.ones(len(rows)), (labels, rows)), (classes, len(features)))
    counts = members.sum(axis=1)
    centroids = members @ features / np.maximum(counts, 1)[:, None]
    odds = (counts + 0.5) / (len(features) - counts + 0.5)
    return sharpness * centroids.T, np.log(odds) - sharpness * np.square(centroids).sum(axis=1) / 2
