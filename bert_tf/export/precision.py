"""What fewer bits would do to each matrix product of the Transformer layers, measured on the built-in inputs.

Only those products and the word embeddings ever lose bits. The pooler and the heads stay float32: they are a small
part of the work, and rounding the pooler alone can move the probabilities more than all the layers together.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.export import samples
from bert_tf.modeling import frozen
from bert_tf.modeling.model import Bert
from bert_tf.modeling.ops import Mode
from bert_tf.tasks import answering
from bert_tf.tasks.task import Task

WORD_EMBEDDINGS = "word_embeddings"
_INPUTS = 23  # Of all lengths. Their activations are in memory at once.
_FLOAT_SHARES = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)  # Of the matrices, in one attempt after another.
# A dimension's spread over the usual one's. Below this, shrinking the widest is not worth its time.
_LEAST_OUTLIER = 4


class Centring(NamedTuple):
    """A product's inputs are rounded as `inputs * shrink - centre`, which makes better use of int8's range."""

    shrink: np.ndarray | None
    centre: np.ndarray


class Measured(NamedTuple):
    """Both are by the name of a product, and empty for a model that stays float32."""

    centrings: dict[str, Centring]
    # The squared change in the model's outputs that rounding would cause. It has `WORD_EMBEDDINGS` too.
    sensitivities: dict[str, float]


class Product:
    """`inputs @ kernel + bias`. A centring changes nothing in the result until the product is rounded."""

    def __init__(
        self, name: str, kernel: np.ndarray, bias: np.ndarray, centring: Centring | None = None
    ) -> None:
        self.name, self.kernel, self.bias, self._centring = name, kernel, bias, centring
        if centring:
            self.kernel = kernel if centring.shrink is None else kernel / centring.shrink[:, None]
            self.bias = bias + centring.centre @ self.kernel

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(self.centred(inputs), self.kernel), self.bias)

    def centred(self, inputs: tf.Tensor) -> tf.Tensor:
        if not self._centring:
            return inputs
        if self._centring.shrink is not None:
            inputs = inputs * self._centring.shrink
        return tf.subtract(inputs, self._centring.centre, name=input_name(self.name))


def input_name(product: str) -> str:
    """A part of the name of a product's input, by which the product is found in a converted model."""
    return f"{product}/centred"


def measure(task: Task, model: Bert) -> Measured:
    """Runs the built-in inputs through the model, forward and backward. It uses `model` up."""
    calls: list[tuple[Product, tf.Tensor, tf.Tensor]] = []  # Each product with its inputs and outputs.

    def make_product(name: str, kernel: np.ndarray, bias: np.ndarray) -> frozen.Function:
        product = Product(name, kernel, bias)

        def call(inputs: tf.Tensor) -> tf.Tensor:
            calls.append((product, inputs, product(inputs)))
            return calls[-1][2]

        return call

    frozen.freeze(model, make_product)
    features = task.encode(answering.as_tensors(task, samples.inputs(task, _INPUTS)))
    table = model.encoder.embeddings.word.embeddings.value
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(table)
        batch = {name: features[name] for name in task.forward_inputs if name in features}
        outputs = [each for each in task.forward(model, batch, Mode()).values() if each.dtype == tf.float32]
    # The gradient of a sum with random signs shows, in one pass, how much each number matters to all the outputs.
    rng = np.random.default_rng(0)
    signs = [tf.constant(rng.choice([-1.0, 1.0], each.shape), tf.float32) for each in outputs]
    sources = [table, *(results for _, _, results in calls)]
    table_gradient, *gradients = map(tf.convert_to_tensor, tape.gradient(outputs, sources, signs, "zero"))

    used = np.unique(features["input_ids"])
    rows = table.numpy()[used]
    measured = Measured(
        {}, {WORD_EMBEDDINGS: _effect(_rounded(rows, axis=1) - rows, table_gradient.numpy()[used])}
    )
    for (product, inputs, _), gradient in zip(calls, gradients, strict=True):
        measured.centrings[product.name] = centring = _centring(inputs.numpy())
        centred = Product(product.name, product.kernel, product.bias, centring)
        values = centred.centred(inputs).numpy()
        error = _rounded(values, axis=1) @ _rounded(centred.kernel, axis=0) - values @ centred.kernel
        measured.sensitivities[product.name] = _effect(error, gradient.numpy())
    return measured


def _centring(inputs: np.ndarray) -> Centring:
    # A few of BERT's dimensions vary up to a hundred times as much as the rest. They are shrunk, and their weights
    # grown to match (Xiao et al., 2023). None is stretched, since one that is quiet here may be loud on other text.
    spread = inputs.std(axis=0)
    excess = np.maximum(spread / max(float(np.median(spread)), 1e-6), 1)
    if excess.max() < _LEAST_OUTLIER:
        return Centring(None, inputs.mean(axis=0))
    shrink = 1 / np.sqrt(excess)
    return Centring(shrink, inputs.mean(axis=0) * shrink)


def _effect(errors: np.ndarray, gradient: np.ndarray) -> float:
    """To first order, and with the rows' errors taken as independent."""
    return float(np.square(np.sum(errors * gradient, axis=1)).sum())


def attempts(sensitivities: dict[str, float]) -> list[list[str]]:
    """Ever longer lists of the most sensitive matrices, to keep in float32 until the export agrees."""
    ranked = sorted(sensitivities, key=lambda name: -sensitivities[name])
    return [ranked[:count] for count in sorted({round(share * len(ranked)) for share in _FLOAT_SHARES})]


def quantized(matrix: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers, and the scales that they share along `axis`."""
    scales = np.maximum(np.abs(matrix).max(axis=axis, keepdims=True), 1e-30) / np.float32(127)
    return np.round(matrix / scales).astype(np.int8), scales


def _rounded(matrix: np.ndarray, axis: int) -> np.ndarray:
    numbers, scales = quantized(matrix, axis)
    return numbers * scales
