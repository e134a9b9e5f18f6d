"""The paper's feature-based approach: a two-layer BiLSTM tags words from a frozen encoder's states."""

import dataclasses
import logging
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import BiLstm
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks.recipe import Facts
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import TaskData
from bert_tf.tasks.weights import encoder_inference

log = logging.getLogger(__name__)

_LAYERS = {
    "embeddings": slice(0, 1),
    "last": slice(-1, None),
    "second_to_last": slice(-2, -1),
    "sum_last_four": slice(-4, None),
    "concat_last_four": slice(-4, None),
    "sum_all": slice(1, None),
}
_WINDOWS_AT_ONCE = 64


class _MixingBiLstm(BiLstm):
    """Reads a sum of `layers` side-by-side states, with weights that it learns."""

    def __init__(self, config: BertConfig, layers: int, **kwargs: Any) -> None:
        super().__init__(config, config.hidden_size, depth=2, **kwargs)
        self.mix = self.add_weight(name="mix", shape=(layers,), initializer="zeros")

    def call(self, values: tf.Tensor, *, lengths: tf.Tensor, mode: Mode) -> tf.Tensor:
        weights = tf.unstack(tf.nn.softmax(self.mix))
        states = tf.split(values, len(weights), axis=-1)
        mixed = tf.add_n([weight * state for weight, state in zip(weights, states, strict=True)])
        return super().call(mixed, lengths=lengths, mode=mode)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureTagging(Tagging):
    forward_inputs = (*Tagging.forward_inputs, "word_features")

    def _layers_read(self, config: BertConfig) -> range:
        """Indices into the encoder's outputs, of which the embeddings' is the first."""
        if str(self.feature_layers).endswith("last_four") and config.num_hidden_layers < 4:
            raise UserError(
                f"--feature_layers={self.feature_layers} needs four layers, and the model has "
                f"{config.num_hidden_layers}. Use sum_all, or a larger model."
            )
        return range(config.num_hidden_layers + 1)[_LAYERS[str(self.feature_layers)]]

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        layers = len(self._layers_read(config))
        if str(self.feature_layers).startswith("sum"):
            bilstm: BiLstm = _MixingBiLstm(config, layers, name="bilstm")
        else:
            bilstm = BiLstm(config, layers * config.hidden_size, depth=2, name="bilstm")
        return [bilstm, *super().heads(config)]

    def build_model(self, config: BertConfig) -> Bert:
        model = Bert(config, self.heads(config), pooler=False)
        model.encoder.trainable = False
        return model

    def _features(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """The chosen layers, side by side, at each word: `[batch, words, layers * hidden]`."""
        encoded = model.hidden_states(batch, dataclasses.replace(mode, seed=None))
        states = tf.cast(
            tf.concat([encoded.layers[layer] for layer in self._layers_read(model.config)], axis=1),
            tf.float32,
        )
        example = tf.range(encoded.layout.batch)[:, None]
        return {
            "word_features": tf.gather(states, encoded.layout.token_index(example, batch["word_positions"]))
        }

    def recipe(self, options: FineTuningOptions, facts: Facts, examples: Examples) -> FineTuningOptions:
        # Only the BiLSTM learns. It starts from nothing, and its step needs little memory.
        return super().recipe(
            options.choose(learning_rate=1e-3, gradient_accumulation_steps=1), facts, examples
        )

    def prepare(
        self, data: TaskData, start: Checkpoint, options: FineTuningOptions, devices: Devices
    ) -> tuple[Self, TaskData]:
        """Adds every word's features to the examples, so that the encoder runs once and not in each epoch."""
        task, data = super().prepare(data, start, options, devices)
        examples, batch_size = data.examples, options.run.eval_batch_size
        if not examples:
            return task, data
        infer_features = encoder_inference(start, devices, batch_size, self._features, self.forward_inputs)
        matrices: list[np.ndarray] = []
        total = batching.count(examples)
        for first in range(0, total, _WINDOWS_AT_ONCE):
            part = batching.select(examples, slice(first, first + _WINDOWS_AT_ONCE))
            padded, counts = infer_features(part)["word_features"], part["word_mask"].sum(axis=1)
            matrices += [words[:count].copy() for words, count in zip(padded, counts, strict=True)]
            if 10 * len(matrices) // total > 10 * first // total:
                log.info("Computed the frozen features of %d of %d windows.", len(matrices), total)
        return task, dataclasses.replace(
            data, examples=examples | {"word_features": np.fromiter(matrices, object)}
        )

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        features = (batch if "word_features" in batch else self._features(model, batch, mode))[
            "word_features"
        ]
        lengths = tf.reduce_sum(batch["word_mask"], axis=1)
        states = model.heads["bilstm"](features, lengths=lengths, mode=mode.branch(1))
        logits = model.classify(tf.reshape(states, [-1, model.config.hidden_size]), mode)
        return {
            "logits": tf.reshape(logits, tf.concat([tf.shape(batch["word_mask"]), [len(self.labels)]], 0))
        }
