"""The encoder's states as they are: one vector for a text, or each token's in chosen layers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.errors import UserError
from bert_tf.modeling.bert import Bert, Tensors
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.ops import Mode
from bert_tf.tasks.base import Record
from bert_tf.tasks.fill_mask import FillMask
from bert_tf.tasks.options import EmbeddingOptions
from bert_tf.tasks.task import Prepared, Request, Task
from bert_tf.text import sequences
from bert_tf.text.tokenizer import as_tensor
from bert_tf.text.vocabulary import MASK


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedding(EmbeddingOptions, Task):
    """`layers` index the Transformer layers as a Python list does. Several are joined side by side."""

    name = "embedding"

    layers: tuple[int, ...] = (-1,)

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
        return Bert(config, [], pooler=False)

    def tensors(self, inputs: Sequence[Record]) -> Tensors:
        texts = dict(super().tensors(inputs))
        if any(record.get("text_b") for record in inputs):
            texts["text_b"] = as_tensor(record.get("text_b") or "" for record in inputs)
        return texts

    def encode(self, texts: Tensors) -> Tensors:
        """Where there is a `text_b` with any pieces, it makes a pair."""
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
        weights = tf.cast(mask, tf.float32)[..., None]
        vector = (
            states[:, 0]
            if self.pooling == "cls"
            else tf.reduce_sum(states * weights, 1) / tf.reduce_sum(weights, 1)
        )
        return {"embedding": tf.math.l2_normalize(vector, axis=1) if self.normalize else vector}

    def other_signatures(self, checkpoint: Checkpoint) -> list[Task]:
        if not (checkpoint.has("masked_lm") and MASK in checkpoint.vocab):
            return []
        return [FillMask(tokenizer=self.tokenizer, **FillMask.defaults(checkpoint.config))]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceVectors(Embedding):
    """Its records hold float32 arrays, not lists."""

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        return [{"embedding": vector} for vector in np.asarray(answers["embedding"])]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenFeatures(Embedding):
    """Its records have the form that the original's `extract_features.py` writes."""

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
