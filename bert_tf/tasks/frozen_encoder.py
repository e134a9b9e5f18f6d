"""The model that a run starts from, and the vectors that it gives examples before any training."""

import functools
import hashlib
import math

import numpy as np
import tensorflow as tf

from bert_tf import internals
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.devices.strategy import Devices
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.tasks import mean_layer
from bert_tf.tasks.base import TOKEN_INPUTS
from bert_tf.tasks.weights import encoder_inference

_BATCH_SIZE = 64
_FEWEST_ROWS = 32
_TAGGED_AT_ONCE = 256  # Examples. Each one's output is `[length, hidden]` until its words are picked out.


class FrozenEncoder:
    """Runs the encoder at most once on each example, so that choosing a start and fitting a head share the work.

    `most_tokens` is as many as a head has the time to be fitted to.
    """

    def __init__(self, checkpoint: Checkpoint, devices: Devices) -> None:
        self.checkpoint, self.devices, self.most_tokens = checkpoint, devices, math.inf
        self._known: dict[bytes, np.ndarray] = {}

    def vectors(self, examples: Examples, pooling: str) -> np.ndarray:
        """`[examples, hidden]`, or with the pooling "words", `[words of all examples, hidden]`.

        Args:
            examples: each is one sequence.
            pooling: "mean" of the tokens' states; "summary", which is what the pooler reads; "pooled", which is
                what it gives; or "words", for the state at each of `word_positions`.
        """
        names = (*TOKEN_INPUTS, "word_positions", "word_mask") if pooling == "words" else TOKEN_INPUTS
        inputs = {name: examples[name] for name in names}
        keys = [pooling.encode() + key for key in example_keys(inputs)]
        new = {key: row for row, key in enumerate(keys) if key not in self._known}
        if new:
            found = self._run(batching.select(inputs, np.array(list(new.values()))), pooling)
            self._known.update(zip(new, found, strict=True))
            internals.release_memory()  # The traced model is as large as the checkpoint.
        return np.concatenate([self._known[key] for key in keys])

    @property
    def num_known(self) -> int:
        return len(self._known)

    def affordable(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """The first of `rows` that `most_tokens` allows, in rising order."""
        tokens = examples["input_mask"][rows].reshape(len(rows), -1).sum(axis=1, dtype=int)
        return np.sort(rows[: max(np.searchsorted(tokens.cumsum(), self.most_tokens), _FEWEST_ROWS)])

    def _run(self, inputs: Examples, pooling: str) -> list[np.ndarray]:
        """A matrix `[vectors, hidden]` for each example."""
        total = batching.count(inputs)
        infer = encoder_inference(
            mean_layer.removed(self.checkpoint),
            self.devices,
            _BATCH_SIZE * self.devices.replicas,
            functools.partial(_forward, pooling),
            list(inputs),
            pooler=pooling == "pooled",
        )
        if pooling != "words":
            return list(infer(inputs)["vectors"][:, None])
        matrices = []
        for first in range(0, total, _TAGGED_AT_ONCE):
            part = batching.select(inputs, slice(first, first + _TAGGED_AT_ONCE))
            padded = infer(part)["vectors"]
            matrices += [states[mask > 0] for states, mask in zip(padded, part["word_mask"], strict=True)]
        return matrices


def example_keys(inputs: Examples) -> list[bytes]:
    """A digest of each example, whatever its padding."""
    keys = []
    for rows in zip(*inputs.values(), strict=True):
        content = b"|".join(row.astype(np.int32).tobytes().rstrip(b"\0") for row in rows)
        keys.append(hashlib.blake2b(content, digest_size=12).digest())
    return keys


def _forward(pooling: str, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
    if pooling == "mean":
        layout = model.lay_out(batch, mode)
        vectors = layout.means(model(batch, layout=layout, mode=mode))
    elif pooling == "words":
        vectors = tf.gather(model.sequence_output(batch, mode), batch["word_positions"], batch_dims=1)
    else:
        vectors = model.pooled_output(batch, mode) if pooling == "pooled" else model.summary(batch, mode)
    return {"vectors": tf.cast(vectors, tf.float32)}
