"""Readies a trained model for tracing into LiteRT or ONNX.

The Transformer layers stay the ones that were trained. Only their dense layers and LayerNorms are replaced, by
functions with constant weights.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from bert_tf.modeling.blocks import Block
from bert_tf.modeling.layers import Dense, LayerNorm
from bert_tf.modeling.model import Bert
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.weights import named_layers

PORTABLE = Mode(fixed_shapes=True, portable=True)

Function = Callable[[tf.Tensor], tf.Tensor]
# From a name, a kernel `[inputs, outputs]` and a bias, to the function that applies them to `[tokens, inputs]`.
MakeProduct = Callable[[str, np.ndarray, np.ndarray], Function]


def freeze(model: Bert, make_product: MakeProduct) -> None:
    """Changes `model` for good. Call it with the mode `PORTABLE` afterwards.

    Args:
        model: a trained model.
        make_product: makes each matrix product of the Transformer layers, and so decides its precision. In layer 3,
            they are named `layer_3/query_key_value`, `layer_3/attention_output`, `layer_3/intermediate` and
            `layer_3/output`.
    """
    for _, parent in list(named_layers(model.encoder)):
        for attribute, layer in list(vars(parent).items()):
            if isinstance(layer, LayerNorm):
                setattr(parent, attribute, _constant_norm(layer))
    for block in model.encoder.blocks:
        _join_projections(block, make_product)
        for attribute, layer in list(vars(block).items()):
            if isinstance(layer, Dense) and attribute not in ("query", "key", "value"):
                name = f"{block.name}/{layer.name}"
                setattr(block, attribute, make_product(name, layer.kernel.numpy(), _bias(layer)))


def _join_projections(block: Block, make_product: MakeProduct) -> None:
    """One wide product gives the queries, keys and values more quickly than three narrow ones."""
    scaled = ((block.query, block.query_scale), (block.key, 1), (block.value, 1))
    kernel = np.concatenate([layer.kernel.numpy() * scale for layer, scale in scaled], axis=1)
    bias = np.concatenate([_bias(layer) * scale for layer, scale in scaled])
    product = make_product(f"{block.name}/query_key_value", kernel, bias)
    block.project = lambda hidden: tf.split(product(hidden), 3, axis=1)  # type: ignore[method-assign]


def _bias(layer: Dense) -> np.ndarray:
    return layer.bias.numpy() if layer.use_bias else np.zeros(layer.units, np.float32)


def _constant_norm(layer: LayerNorm) -> Function:
    """LayerNorm, written with the power and the division that ONNX Runtime recognises."""
    gamma, beta, epsilon = (
        layer.gamma.numpy(),
        tf.convert_to_tensor(layer.beta).numpy(),
        layer.config.layer_norm_eps,
    )

    def normalize(values: tf.Tensor) -> tf.Tensor:
        centered = values - tf.reduce_mean(values, -1, keepdims=True)
        return centered / tf.sqrt(tf.reduce_mean(centered**2, -1, keepdims=True) + epsilon) * gamma + beta

    return normalize
