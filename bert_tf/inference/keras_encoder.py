"""The encoder as an ordinary Keras model, for users' own models."""

import os
from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from bert_tf.checkpoints import upgrade
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.layers import refuse_quantization
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.weights import named_layers, named_weights
from bert_tf.tasks import mean_layer
from bert_tf.tasks.weights import load_encoder

FORMAT_VERSION = 2  # Of this model's part of a .keras file. A plain BERT's is still 1.
_INPUTS = ("input_ids", "input_mask", "segment_ids")


@keras.saving.register_keras_serializable("bert_tf")
class BertEncoder(keras.Model):
    """Maps padded ids `[batch, length]` to `sequence_output` and `pooled_output`.

    >>> ids = keras.Input([None], dtype="int32")
    >>> pooled = BertEncoder.from_pretrained("google-bert/bert-base-uncased")(ids)["pooled_output"]
    >>> model = keras.Model(ids, keras.layers.Dense(2)(pooled))

    The input is the ids, or a dict of `input_ids` and, if wanted, `input_mask` and `segment_ids`.

    Args:
        config: the model's shape. The weights start at random.
        pad_id: the id that counts as padding where no `input_mask` is given.
    """

    quantize = refuse_quantization

    def __init__(self, config: BertConfig, pad_id: int | None = 0, **kwargs: Any) -> None:
        # Half precision cannot hold ids that come as floats.
        super().__init__(**{"autocast": False} | kwargs)
        self.config, self.pad_id = config, pad_id
        self.encoder = Encoder(config, name="encoder")
        self.lora_rank: int | None = None
        for _, layer in named_layers(self.encoder):  # Keras hands neither of these down by itself.
            layer.dtype_policy, layer.trainable = self.dtype_policy, self.trainable
        self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str], **kwargs: Any) -> Self:
        """The encoder of anything that `--init_checkpoint` takes. `kwargs` are Keras's, such as `name`."""
        checkpoint = load_checkpoint(os.fspath(source))
        checkpoint, pad = mean_layer.removed(checkpoint), checkpoint.tokenizer_spec.special.pad
        pad_id = checkpoint.vocab.index(pad) if pad in checkpoint.vocab else None
        return load_encoder(lambda: cls(checkpoint.config, pad_id, **kwargs), checkpoint)

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """`embeddings`, `layer_0`, `layer_1`, ... and `pooler`. Each can be frozen by itself."""
        encoder = self.encoder
        layers = [encoder.embeddings, *encoder.blocks, encoder.final_norm, encoder.pooler]
        return [layer for layer in layers if layer is not None]

    def enable_lora(self, rank: int) -> None:
        """Freezes every weight, and adds a trainable product of rank `rank` to each query and value matrix.

        Saving folds the products into the matrices. This is LoRA, by Hu et al. (2021).
        """
        if self.lora_rank:
            raise UserError(f"LoRA is already enabled, with rank {self.lora_rank}.")
        if type(rank) is not int or not 1 <= rank <= self.config.hidden_size:
            raise UserError(
                f"rank is {rank!r}; it must be a whole number from 1 to {self.config.hidden_size}."
            )
        self.trainable, self.lora_rank = True, rank
        for weight in self.weights:
            weight.trainable = False
        for block in self.encoder.blocks:
            block.query.enable_lora(rank)
            block.value.enable_lora(rank)

    def call(self, inputs: Any, training: bool = False) -> dict[str, tf.Tensor]:
        given = {name: tf.cast(values, tf.int32) for name, values in self._named(inputs).items()}
        ids = given["input_ids"]
        mask = given.get("input_mask", ids != (-1 if self.pad_id is None else self.pad_id))
        mode = Mode(fixed_shapes=True, seed=self._next_seed() if training else None)
        encoded = self.encoder.hidden_states(ids, mask, given.get("segment_ids", tf.zeros_like(ids)), mode)
        return {
            "sequence_output": encoded.sequence(),
            "pooled_output": tf.cast(self.encoder.pool(encoded), tf.float32),
        }

    def compute_output_spec(self, inputs: Any, training: bool = False) -> dict[str, keras.KerasTensor]:
        batch, length = self._named(inputs)["input_ids"].shape
        return {
            "sequence_output": keras.KerasTensor((batch, length, self.config.hidden_size)),
            "pooled_output": keras.KerasTensor((batch, self.config.hidden_size)),
        }

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": 1 if self.config.family == "bert" else FORMAT_VERSION,
            "config": self.config.to_dict(),
            "pad_id": self.pad_id,
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "lora_rank": self.lora_rank,
            "frozen_layers": [name for name, layer in named_layers(self.encoder) if not layer.trainable],
            "frozen_weights": [name for name, weight in named_weights(self).items() if not weight.trainable],
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        upgrade.check_version(config["format_version"], FORMAT_VERSION, "This BertEncoder")
        config = upgrade.keras_encoder(config)
        options = {name: config[name] for name in ("pad_id", "name", "trainable", "dtype")}
        model = cls(BertConfig.from_dict(config["config"]), **options)
        if config["lora_rank"]:
            model.enable_lora(config["lora_rank"])
        for name, layer in named_layers(model.encoder):
            layer.trainable = name not in config["frozen_layers"]
        for name, weight in named_weights(model).items():
            weight.trainable = name not in config["frozen_weights"]
        return model

    def _named(self, inputs: Any) -> Mapping[str, Any]:
        named = inputs if isinstance(inputs, Mapping) else {"input_ids": inputs}
        if "input_ids" not in named or set(named) - set(_INPUTS):
            raise UserError(
                f"BertEncoder got {', '.join(named)}. "
                "Give input_ids, and if wanted input_mask and segment_ids."
            )
        shape: Any = getattr(named["input_ids"], "shape", ())
        positions = self.config.max_position_embeddings
        if len(shape) != 2:
            raise UserError("input_ids must be an array or tensor of the shape [batch, length].")
        if (shape[1] or 0) > positions:
            raise UserError(
                f"input_ids has length {shape[1]}, but the model has {positions} positions. Truncate it."
            )
        return named

    def _next_seed(self) -> tf.Tensor:
        """Every replica's generator is in the same state, so the replica's number must tell them apart."""
        context = tf.distribute.get_replica_context()
        replica = tf.cast(context.replica_id_in_sync_group if context else 0, tf.int32)
        return keras.random.randint([2], 0, 2**30, seed=self.seed_generator) + replica * tf.constant([1, 0])
