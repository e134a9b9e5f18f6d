"""Training a part of a model: its upper layers, or LoRA's low-rank changes (Hu et al., 2021)."""

import logging
import math

import keras

from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.model import Bert
from bert_tf.modeling.weights import is_lora, named_weights
from bert_tf.options.training import Hyperparameters

log = logging.getLogger(__name__)

_ADAPTED = ("query", "value")


def check(hyperparameters: Hyperparameters, config: BertConfig) -> None:
    if hyperparameters.freeze_layers > config.num_hidden_layers - bool(hyperparameters.lora_rank):
        room = " LoRA needs one that is not frozen." if hyperparameters.lora_rank else ""
        raise UserError(
            f"--freeze_layers is {hyperparameters.freeze_layers}, but the model has "
            f"{config.num_hidden_layers} layers.{room}"
        )
    if hyperparameters.lora_rank > config.hidden_size:
        raise UserError(f"--lora_rank is above the model's width, {config.hidden_size}. 8 or 16 is usual.")


def freeze(model: Bert, hyperparameters: Hyperparameters) -> None:
    """Call it in the scope in which the model was made."""
    if not (hyperparameters.freeze_layers or hyperparameters.lora_rank):
        return
    encoder = model.encoder
    upper = [block for block in encoder.blocks[hyperparameters.freeze_layers :] if block.trainable]
    for layer in [
        encoder.embeddings,
        *encoder.blocks[: None if hyperparameters.lora_rank else hyperparameters.freeze_layers],
    ]:
        layer.trainable = False
    for block in upper if hyperparameters.lora_rank else ():
        for name in _ADAPTED:
            adapted = getattr(block, name)
            adapted.trainable = True  # Or the factors would be frozen too.
            adapted.enable_lora(hyperparameters.lora_rank)
            if adapted.bias is not None:
                adapted.bias.trainable = False
    trained, total = (
        sum(math.prod(w.shape) for w in each) for each in (model.trainable_weights, model.weights)
    )
    log.info("Training %s of %s parameters.", f"{trained:,}", f"{total:,}")


def lora_parts(model: Bert) -> dict[str, keras.Variable]:
    """The factors and their frozen matrices. A model folder has only their sums, from which no run can resume."""
    weights = named_weights(model)
    factors = list(filter(is_lora, weights))
    return {
        name: weights[name] for name in (*factors, *(name.split("lora_")[0] + "kernel" for name in factors))
    }
