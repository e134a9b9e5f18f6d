"""Mean pooling as one more Transformer layer, so that a classifier that uses it is still an ordinary BERT.

BERT's classifier reads the first token, but sentence encoders keep a text's meaning in the mean of all tokens.
With queries and keys of zero, attention is that mean. Transformers then gives the same answers as we do.
"""

import dataclasses

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import top_layer, weight_shapes
from bert_tf.modeling.config import BertConfig

_GAIN = 100.0  # Beside so large a mean, the residual connection's own token hardly counts.


def is_in(checkpoint: Checkpoint) -> bool:
    if checkpoint.task != "classification" or not checkpoint.settings.get("mean_pooling"):
        return False
    made = weights(deeper(checkpoint.config, -1), np.zeros(checkpoint.config.hidden_size))
    fixed = (name for name in made if not name.endswith("value/bias"))
    return all(np.array_equal(made[name], checkpoint.weights.get(name, made[name])) for name in fixed)


def deeper(config: BertConfig, layers: int = 1) -> BertConfig:
    return dataclasses.replace(config, num_hidden_layers=config.num_hidden_layers + layers)


def weights(config: BertConfig, centre: np.ndarray) -> dict[str, np.ndarray]:
    """A layer to follow those of `config`. It gives every token the mean less `centre`, normalised."""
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


def removed(checkpoint: Checkpoint) -> Checkpoint:
    """The encoder as it was before the layer was added, without the head that depends on it."""
    if not is_in(checkpoint):
        return checkpoint
    config = deeper(checkpoint.config, -1)
    gone = (f"layer_{config.num_hidden_layers}", "classifier")
    kept = {name: value for name, value in checkpoint.weights.items() if top_layer(name) not in gone}
    return dataclasses.replace(checkpoint, config=config, weights=kept, task=None, labels=(), settings={})
