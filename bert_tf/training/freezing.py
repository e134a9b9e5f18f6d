"""Training a part of a model: its upper layers, or LoRA's low-rank changes (Hu et al., 2021)."""

import logging
import math

import keras

from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.model import Bert
from bert_tf.modeling.weights import is_lora, named_weights
from bert_tf.options.training import Recipe

log = logging.getLogger(__name__)

_ADAPTED = ("query", "value")


def check(recipe: Recipe, config: BertConfig) -> None:
    if recipe.freeze_layers > config.num_hidden_layers - bool(recipe.lora_rank):
        room = " LoRA needs one that is not frozen." * bool(recipe.lora_rank)
        raise UserError(
            f"--freeze_layers is {recipe.freeze_layers}, but the model has {config.num_hidden_layers} layers.{room}"
        )
    if recipe.lora_rank > config.hidden_size:
        raise UserError(f"--lora_rank is above the model's width, {config.hidden_size}. 8 or 16 is usual.")


def freeze(model: Bert, recipe: Recipe) -> None:
    """Call it in the scope in which the model was made."""
    if not (recipe.freeze_layers or recipe.lora_rank):
        return
    encoder = model.encoder
    upper = [block for block in encoder.blocks[recipe.freeze_layers :] if block.trainable]
    for layer in [encoder.embeddings, *encoder.blocks[: None if recipe.lora_rank else recipe.freeze_layers]]:
        layer.trainable = False
    for block in upper if recipe.lora_rank else ():
        for name in _ADAPTED:
            adapted = getattr(block, name)
            adapted.trainable = True  # Or the factors would be frozen too.
            adapted.enable_lora(recipe.lora_rank)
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
