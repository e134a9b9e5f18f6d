"""What `extract_features` writes: sentence vectors as arrays, or each token's states in chosen layers."""

import dataclasses
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.tasks import mean_layer
from bert_tf.tasks.base import Record
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.task import makers_length

_DEFAULT_DEPTH = 4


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


def sentence_vectors(checkpoint: Checkpoint, layers: tuple[int, ...], **options: Any) -> Embedding:
    """With no `layers`, it pools the last one."""
    options.setdefault("max_seq_length", makers_length(SentenceVectors, checkpoint))
    return SentenceVectors.for_checkpoint(checkpoint, layers=layers or (-1,), **options)


def token_features(checkpoint: Checkpoint, layers: tuple[int, ...], **options: Any) -> Embedding:
    """With no `layers`, it gives the last four, or all those of a smaller model."""
    if not layers:
        depth = min(_DEFAULT_DEPTH, mean_layer.removed(checkpoint).config.num_hidden_layers)
        layers = tuple(range(-1, -depth - 1, -1))
    return TokenFeatures.for_checkpoint(checkpoint, layers=layers, **options)


def as_npy(answers: Iterable[dict[str, Any]], shape: tuple[int, int]) -> Iterator[bytes]:
    """A .npy file in pieces, so that the vectors need not all fit in memory."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    yield header.getvalue()
    for answer in answers:
        yield answer["embedding"].tobytes()


def as_json_lines(answers: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    for number, answer in enumerate(answers):
        line = files.to_json({"linex_index": number, **answer})  # The original spells it so.
        yield f"{line}\n".encode()
