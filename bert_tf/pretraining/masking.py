"""Chooses the tokens to predict, and hides them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bert_tf.data.batching import Examples
from bert_tf.options.data import InstanceOptions
from bert_tf.text.tokenizer import TextTokenizer

Sequences = Callable[[np.ndarray], Examples]  # Builds the given rows of a chunk, not yet masked.


class Draws(NamedTuple):
    """The random numbers for all the masks of a chunk."""

    keys: np.ndarray  # [examples, length] The order in which a row's tokens are considered.
    starts: np.ndarray  # [examples] Where each row's chosen tokens begin in the next two.
    outcomes: np.ndarray  # [chosen tokens] From 0 to 1: whether it is masked, kept or replaced.
    replacements: np.ndarray  # [chosen tokens]


class Masker:
    def __init__(self, tokenizer: TextTokenizer, options: InstanceOptions) -> None:
        self._options = options
        self._mask_id = tokenizer.id_of(tokenizer.special.mask) if options.masked else 0
        self._markers = tokenizer.marker_ids
        self._is_suffix = tokenizer.suffixes

    def draw(self, lengths: np.ndarray, sequences: Sequences, rng: np.random.Generator) -> Draws:
        options = self._options
        if not options.masked:
            none = np.zeros(0, np.int64)
            return Draws(np.zeros((len(lengths), 0)), np.zeros(len(lengths), np.int64), none, none)
        keys = rng.integers(0, 1 << 31, (len(lengths), options.max_seq_length), np.uint32)
        counts = np.minimum(self._budget(lengths), lengths - 3)
        if options.do_whole_word_mask:  # Whole words may not fill the budget.
            counts = self._choose(sequences(np.arange(len(lengths))), keys).sum(axis=1)
        total = counts.sum()
        return Draws(
            keys, np.cumsum(counts) - counts, rng.random(total), rng.integers(0, len(self._is_suffix), total)
        )

    def mask(self, build: Sequences, draws: Draws, wanted: np.ndarray) -> Examples:
        """The `wanted` rows with their `input_ids` masked, and the three `masked_lm_` features."""
        options, sequences = self._options, build(wanted)
        ids = sequences["input_ids"]
        chosen = self._choose(sequences, draws.keys[wanted]) if options.masked else np.zeros(ids.shape, bool)
        rows, columns = np.divmod(np.flatnonzero(chosen), ids.shape[1])
        originals = ids[rows, columns]

        counts = np.bincount(rows, minlength=len(ids))
        draw = np.arange(len(rows)) + (draws.starts[wanted] - np.cumsum(counts) + counts)[rows]
        outcomes = draws.outcomes[draw]
        is_random = outcomes >= options.mask_token_prob + options.same_token_prob
        unhidden = np.where(is_random, draws.replacements[draw], originals)
        ids[rows, columns] = np.where(outcomes < options.mask_token_prob, self._mask_id, unhidden)

        used = np.arange(options.max_predictions_per_seq) < counts[:, None]
        positions, labels = np.zeros((2, *used.shape), np.int32)
        positions[used], labels[used] = columns, originals
        return sequences | {
            "masked_lm_positions": positions,
            "masked_lm_ids": labels,
            "masked_lm_weights": used.astype(np.float32),
        }

    def _budget(self, lengths: np.ndarray) -> np.ndarray:
        wanted = np.round(lengths * self._options.masked_lm_prob)
        return np.clip(wanted, 1, self._options.max_predictions_per_seq).astype(np.int64)

    def _choose(self, sequences: Examples, keys: np.ndarray) -> np.ndarray:
        """Which tokens to predict: bool `[examples, length]`."""
        options, ids, mask = self._options, sequences["input_ids"], sequences["input_mask"]
        is_text = (mask > 0) & (ids != self._markers[0]) & (ids != self._markers[1])
        budget = self._budget(mask.sum(axis=1))
        if not options.do_whole_word_mask:
            return _pick(is_text, is_text, budget, keys)

        opens_word = is_text.copy()
        opens_word[:, 1:] &= ~(self._is_suffix[ids[:, 1:]] & is_text[:, :-1])
        word = np.cumsum(opens_word[is_text]) - 1  # [tokens]
        sizes = np.zeros(ids.shape, np.int32)
        sizes[opens_word] = np.bincount(word)
        chosen = np.zeros(ids.shape, bool)
        chosen[is_text] = _pick(opens_word, sizes, budget, keys)[opens_word][word]
        return chosen


def _pick(is_candidate: np.ndarray, sizes: np.ndarray, budget: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Goes through each row's candidates in random order, and takes each whose size fits what is left."""
    count, length = is_candidate.shape
    # Sorting is far quicker than argsort, so each random key carries its position in its low bits.
    low_bits = np.uint32((1 << length.bit_length()) - 1)
    keys = keys & ~low_bits
    keys |= np.arange(length, dtype=np.uint32)
    keys |= (~is_candidate).astype(np.uint32) << 31
    keys.sort(axis=1)

    chosen, rows = np.zeros((count, length), bool), np.arange(count)
    for turn in range(length):
        position = keys[rows, turn] & low_bits
        size = sizes[rows, position]
        fits = (size > 0) & (size <= budget)
        chosen[rows, position] = fits
        budget = budget - size * fits
        unfinished = (size > 0) & (budget > 0)
        rows, budget = rows[unfinished], budget[unfinished]
        if not len(rows):
            break
    return chosen


def unmask(examples: Examples) -> Examples:
    """The examples with their original ids back in place, and nothing left to predict."""
    rows, slots = np.nonzero(examples["masked_lm_weights"])
    ids = examples["input_ids"].copy()
    ids[rows, examples["masked_lm_positions"][rows, slots]] = examples["masked_lm_ids"][rows, slots]
    cleared = {name: np.zeros_like(examples[name]) for name in examples if name.startswith("masked_lm_")}
    return examples | cleared | {"input_ids": ids}
