"""A tagger's first head: a linear model of the frozen encoder's state at each word."""

import functools

import numpy as np

from bert_tf.checkpoints.name_table import is_head
from bert_tf.data import batching, hold_out
from bert_tf.data.batching import Examples
from bert_tf.data.rows import SINGLE_LABEL
from bert_tf.tasks import answering, linear_model
from bert_tf.tasks.frozen_encoder import FrozenEncoder
from bert_tf.tasks.task import Task

_WORDS_IF_SAMPLED, _MOST_WORDS = 10_000, 100_000


class WordHead:
    """A tagger's `LinearHead`. Unless it `takes_all`, a sample of the `examples` will do."""

    def __init__(
        self, task: Task, encoder: FrozenEncoder, examples: Examples, takes_all: bool, seed: int
    ) -> None:
        self._task, self._encoder, self._seed = task, encoder, seed
        order = np.random.default_rng(0).permutation(batching.count(examples))
        words = examples["word_mask"][order].sum(axis=1, dtype=int).cumsum()
        order = order[: np.searchsorted(words, _MOST_WORDS if takes_all else _WORDS_IF_SAMPLED) + 1]
        self._examples = batching.select(examples, encoder.affordable(examples, order))

    def weights(self, scale: float = 1.0) -> dict[str, np.ndarray]:
        body = {name: value for name, value in self._encoder.checkpoint.weights.items() if not is_head(name)}
        kernel, bias = ((scale * values).astype(np.float32) for values in self._fit.model)
        return body | {"classifier/kernel": kernel, "classifier/bias": bias}

    def __call__(self, examples: Examples) -> Examples:
        return _as_outputs(examples, self._fit.model(self._encoder.vectors(examples, "words")))

    def cross_validated(self) -> tuple[Examples, Examples]:
        outputs, is_held = _as_outputs(self._examples, self._fit.held_out), self._folds >= 0
        return batching.select(self._examples, is_held), batching.select(outputs, is_held)

    @functools.cached_property
    def _folds(self) -> np.ndarray:
        """For each example, so that a sentence's words stay together."""
        return hold_out.folds(
            answering.spelled(self._task.tokenizer, self._examples["input_ids"]), None, self._seed
        )

    @functools.cached_property
    def _fit(self) -> linear_model.Fit:
        is_word = self._examples["word_mask"] > 0
        return linear_model.fit(
            SINGLE_LABEL,
            self._encoder.vectors(self._examples, "words"),
            self._examples["label"][is_word],
            len(self._task.labels),
            np.repeat(self._folds, is_word.sum(axis=1)),
        )


def _as_outputs(examples: Examples, word_logits: np.ndarray) -> Examples:
    """`[words, labels]` to `[examples, length, labels]`."""
    logits = np.zeros((*examples["word_mask"].shape, word_logits.shape[1]), np.float32)
    logits[examples["word_mask"] > 0] = word_logits
    return {"logits": logits}
