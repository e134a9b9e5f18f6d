"""What `extract_features` writes: sentence vectors as arrays, or each token's states in chosen layers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.tasks.base import Record
from bert_tf.tasks.embedding.task import Embedding


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceVectors(Embedding):
    """Its records hold float32 arrays, not lists."""

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        return [{"embedding": vector} for vector in np.asarray(answers["embedding"])]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenFeatures(Embedding):
    """Its records have the form that the original's `extract_features.py` writes."""

    keeps_mean_layer = False

    @property
    def modules(self) -> SentenceModules:
        return SentenceModules()

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        states, layout = self.states(model, batch, mode)
        return {"states": layout.unflatten(states)}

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
