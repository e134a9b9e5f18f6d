"""Mean pooling as one more Transformer layer, so that a classifier that uses it is still an ordinary BERT.

BERT's classifier reads the first token, but sentence encoders keep a text's meaning in the mean of all tokens.
With queries and keys of zero, attention is that mean. Transformers then gives the same answers as we do.
"""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import top_layer, weight_shapes
from bert_tf.errors import UserError
from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layout import Layout
from bert_tf.modeling.model import Bert
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.registry import architecture_of

_GAIN = 100.0  # Beside so large a mean, the residual connection's own token hardly counts.


def fits(config: BertConfig) -> bool:
    """Whether a layer of this architecture can take the mean."""
    return architecture_of(config).attends_evenly


def is_in(checkpoint: Checkpoint) -> bool:
    """Whether the last layer still has the weights that `weights` gave it. Other code may have trained it."""
    if checkpoint.task != "classification" or not checkpoint.settings.get("mean_pooling"):
        return False
    made = weights(deeper(checkpoint.config, -1), np.zeros(checkpoint.config.hidden_size))
    fixed = (name for name in made if not name.endswith("value/bias"))
    return all(np.array_equal(made[name], checkpoint.weights.get(name, made[name])) for name in fixed)


def deeper(config: BertConfig, layers: int = 1) -> BertConfig:
    return dataclasses.replace(config, num_hidden_layers=config.num_hidden_layers + layers)


def weights(config: BertConfig, centre: np.ndarray) -> dict[str, np.ndarray]:
    """A layer to follow those of `config`. It gives every token the mean less `centre`, normalised."""
    if not fits(config):
        raise UserError(
            f"A {config.family} model cannot have a layer that takes the mean. Leave out --mean_pooling."
        )
    layer, identity = f"layer_{config.num_hidden_layers}", np.eye(config.hidden_size, dtype=np.float32)
    values = {
        name: np.full(shape, name.endswith("gamma"), np.float32)
        for name, shape in weight_shapes(deeper(config), outputs=1).items()
        if top_layer(name) == layer
    }
    return values | {
        f"{layer}/value/kernel": identity,
        f"{layer}/value/bias": -centre.astype(np.float32),
        f"{layer}/attention_output/kernel": _GAIN * identity,
    }


def install(model: Bert) -> None:
    """Freezes the model's last layer, and lets it skip all the work whose result its weights make zero."""
    block: Any = model.encoder.blocks[-1]
    config, in_full = block.config, block.call

    def call(
        hidden: tf.Tensor, *, layout: Layout, mode: Mode, positions: Any = None, only: Any = None
    ) -> tf.Tensor:
        if only is None:
            return in_full(hidden, layout=layout, mode=mode, positions=positions)
        context = _means(hidden, block.value.bias, config, layout, mode.branch(0))
        change = ops.dropout(block.attention_output(context), config.hidden_dropout_prob, mode.branch(1))
        return block.output_norm(block.attention_norm(tf.gather(hidden, only) + change))

    block.call, block.trainable = call, False


def _means(hidden: tf.Tensor, shift: tf.Tensor, config: BertConfig, layout: Layout, mode: Mode) -> tf.Tensor:
    """What even attention gives each example, `[batch, hidden]`, with a dropout mask for each head."""
    heads, mask = config.num_attention_heads, tf.cast(layout.mask, hidden.dtype)
    shares = layout.flatten(mask / tf.reduce_sum(mask, axis=1, keepdims=True))
    shares = ops.dropout(tf.tile(shares[:, None], [1, heads]), config.attention_probs_dropout_prob, mode)
    values = tf.reshape(hidden + shift, [-1, heads, config.head_size])
    return layout.totals(tf.reshape(values * shares[..., None], [-1, config.hidden_size]))


def removed(checkpoint: Checkpoint) -> Checkpoint:
    """The encoder as it was before the layer was added, without the head that depends on it."""
    if not is_in(checkpoint):
        return checkpoint
    config = deeper(checkpoint.config, -1)
    gone = (f"layer_{config.num_hidden_layers}", "classifier")
    kept = {name: value for name, value in checkpoint.weights.items() if top_layer(name) not in gone}
    return dataclasses.replace(checkpoint, config=config, weights=kept, task=None, labels=(), settings={})
