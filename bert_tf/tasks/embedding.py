"""The encoder's states as they are: one vector for a text, or each token's in chosen layers."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.sentence_files import ACTIVATIONS
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.errors import UserError
from bert_tf.modeling.bert import Bert, Tensors
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.ops import Mode
from bert_tf.tasks import mean_layer
from bert_tf.tasks.base import ABSENT, Record
from bert_tf.tasks.fill_mask import FillMask
from bert_tf.tasks.options import EmbeddingOptions
from bert_tf.tasks.task import Prepared, Request, Task
from bert_tf.text import sequences
from bert_tf.text.strings import as_tensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedding(EmbeddingOptions, Task):
    """`layers` index the Transformer layers as a Python list does. Several are joined side by side."""

    name = "embedding"

    layers: tuple[int, ...] = (-1,)

    def __post_init__(self) -> None:
        modules = self.modules
        if modules.refusal and not self.pooling:
            raise UserError(f"{modules.refusal} To use the encoder without its modules, give --pooling.")
        if self.prompt_name is not None and self.prompt is not None:
            raise UserError("--prompt and --prompt_name both give the prompt. Leave one out.")
        if self.prompt_name not in (None, *modules.prompts):
            raise UserError(
                f"--prompt_name={self.prompt_name} is not among the model's prompts "
                f"({', '.join(modules.prompts) or 'none'}). Give its text in --prompt."
            )
        if modules.dense and len(self.layers) * len(self.poolings) != len(modules.pooling):
            raise UserError(
                "The model's Dense module needs its own pooling of one layer. Leave out --layers and --pooling."
            )

    @property
    def modules(self) -> SentenceModules:
        return self.sentence_modules or SentenceModules()

    @property
    def poolings(self) -> tuple[str, ...]:
        return (self.pooling,) if self.pooling else self.modules.pooling

    @property
    def prefix(self) -> str:
        named = self.modules.prompts.get(self.prompt_name or self.modules.default_prompt_name or "", "")
        return named if self.prompt is None else self.prompt

    def width(self, config: BertConfig) -> int:
        pooled = len(self.layers) * len(self.poolings) * config.hidden_size
        whole = self.modules.dense[-1].weights["kernel"].shape[1] if self.modules.dense else pooled
        return min(whole, self.truncate_dim or whole)

    @classmethod
    def makers_options(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        modules = checkpoint.sentence or SentenceModules()
        return {"normalize": modules.normalize} | (
            {"truncate_dim": modules.truncate_dim} if modules.truncate_dim else {}
        )

    def settings(self) -> dict[str, Any]:
        stated = super().settings() | (
            {} if self.poolings[1:] or self.modules.refusal else {"pooling": self.poolings[0]}
        )
        return {name: value for name, value in stated.items() if value is not None}

    def body_of(self, checkpoint: Checkpoint) -> Checkpoint:
        """sentence-transformers would run every layer of a classifier's."""
        return checkpoint if self.sentence_modules else super().body_of(checkpoint)

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        layers = []
        for number, (activation, weights) in enumerate(self.modules.dense):
            inputs, outputs = weights["kernel"].shape
            activation = ACTIVATIONS[activation].replace("gelu_erf", "gelu")
            layers.append(
                keras.layers.Dense(outputs, activation, "bias" in weights, name=f"sentence_dense_{number}")
            )
            layers[-1].build((None, inputs))
        return layers

    @classmethod
    def prepare(cls, request: Request) -> Prepared:
        raise UserError("The model was not trained for a task, so there is nothing to score it on.")

    def build_model(self, config: BertConfig) -> Bert:
        depth = config.num_hidden_layers
        for layer in self.layers:
            if not -depth <= layer < depth:
                raise UserError(
                    f"--layers has {layer}, but the model has {depth} layers. Use {-depth} to {depth - 1}."
                )
        return Bert(config, self.heads(config), pooler=False)

    def tensors(self, inputs: Sequence[Record]) -> Tensors:
        texts = dict(super().tensors(inputs))
        if any(record.get("text_b") for record in inputs):
            texts["text_b"] = as_tensor(record.get("text_b") or "" for record in inputs)
        return texts

    def encode(self, texts: Tensors) -> Tensors:
        """Where there is a `text_b` with any pieces, it makes a pair."""
        texts = {**texts, "text": self.prefix + texts["text"]} if self.prefix else texts
        if self.modules.do_lower_case:
            texts = {name: tf.strings.lower(values, encoding="utf-8") for name, values in texts.items()}
        segments = [self.tokenizer.tokenize(texts[name]) for name in ("text", "text_b") if name in texts]
        single = sequences.truncate_and_assemble(self.tokenizer, segments[:1], self.max_seq_length)
        if len(segments) == 1:
            return single
        pair = sequences.truncate_and_assemble(self.tokenizer, segments, self.max_seq_length)
        is_pair = sequences.lengths_of(segments[1]) > 0
        return {name: tf.compat.v1.where(is_pair, pair[name], single[name]) for name in pair}

    def states(self, model: Bert, batch: Tensors, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
        """The chosen layers as `[batch, length, layers * hidden]`, and the mask of real tokens."""
        encoded = model.hidden_states(batch, mode)
        states = tf.concat([encoded.layers[1:][layer] for layer in self.layers], axis=1)
        return encoded.layout.unflatten(tf.cast(states, tf.float32)), encoded.layout.mask

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        states, mask = self.states(model, batch, mode)
        if self.prefix and not self.modules.include_prompt:
            mask &= tf.range(tf.shape(mask)[1]) > self._prompt_tokens
        vector = tf.concat([_pool(pooling, states, mask) for pooling in self.poolings], axis=1)
        for number in range(len(self.modules.dense)):
            vector = tf.cast(model.heads[f"sentence_dense_{number}"](vector), tf.float32)
        vector = tf.math.l2_normalize(vector, axis=1) if self.normalize else vector
        return {"embedding": vector[:, : self.truncate_dim] if self.truncate_dim else vector}

    @functools.cached_property
    def _prompt_tokens(self) -> int:
        with tf.init_scope():
            return len(
                self.tokenizer.encode([self.prefix.lower() if self.modules.do_lower_case else self.prefix])[0]
            )

    def other_signatures(self, checkpoint: Checkpoint) -> list[Task]:
        if (
            not (checkpoint.has("masked_lm") and self.tokenizer.special.mask in checkpoint.vocab)
            or self.modules.dense
        ):
            return []
        return [FillMask(tokenizer=self.tokenizer, **FillMask.defaults(checkpoint.config))]


def _pool(pooling: str, states: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """`[batch, length, depth]` to `[batch, depth]`, over the tokens in `mask`."""
    weights = tf.cast(mask, tf.float32)
    positions = tf.cast(tf.range(1, tf.shape(mask)[1] + 1), tf.float32)
    if pooling in ("cls", "lasttoken"):
        rank = 1 / positions if pooling == "cls" else positions
        return tf.gather(states, tf.argmax(weights * rank, axis=1), batch_dims=1)
    if pooling == "max":
        return tf.reduce_max(tf.where(mask[..., None], states, ABSENT), axis=1)
    weights = (weights * positions if pooling == "weightedmean" else weights)[..., None]
    total = tf.maximum(tf.reduce_sum(weights, 1), 1e-9)
    return tf.reduce_sum(states * weights, 1) / (
        tf.sqrt(total) if pooling == "mean_sqrt_len_tokens" else total
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceVectors(Embedding):
    """Its records hold float32 arrays, not lists."""

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        return [{"embedding": vector} for vector in np.asarray(answers["embedding"])]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenFeatures(Embedding):
    """Its records have the form that the original's `extract_features.py` writes."""

    @property
    def modules(self) -> SentenceModules:
        return SentenceModules()

    def body_of(self, checkpoint: Checkpoint) -> Checkpoint:
        return mean_layer.removed(checkpoint)

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        return {"states": self.states(model, batch, mode)[0]}

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        return {**features, **outputs}

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        def token(id: int, states: np.ndarray) -> dict[str, Any]:
            values = states.astype(float).round(6).reshape(len(self.layers), -1).tolist()
            layers = [{"index": index, "values": row} for index, row in zip(self.layers, values, strict=True)]
            return {"token": self.tokenizer.vocab[id], "layers": layers}

        ids, mask, states = (np.asarray(answers[name]) for name in ("input_ids", "input_mask", "states"))
        return [
            {"features": list(map(token, ids[row, :length], states[row]))}
            for row, length in enumerate(mask.sum(axis=1))
        ]
