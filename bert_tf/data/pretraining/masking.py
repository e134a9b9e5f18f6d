"""Chooses the tokens to predict, and hides them."""

import numpy as np

from bert_tf.data.batching import Examples
from bert_tf.data.pretraining.examples import InstanceOptions
from bert_tf.text import vocabulary
from bert_tf.text.tokenizer import Tokenizer


class Masker:
    def __init__(self, tokenizer: Tokenizer, options: InstanceOptions) -> None:
        self._options = options
        self._mask_id = tokenizer.id_of(vocabulary.MASK) if options.masked else 0
        self._markers = tokenizer.id_of(vocabulary.CLS), tokenizer.id_of(vocabulary.SEP)
        self._is_suffix = np.array([token.startswith("##") for token in tokenizer.vocab])

    def __call__(self, sequences: Examples, rng: np.random.Generator) -> Examples:
        """The sequences with their `input_ids` masked, and the three `masked_lm_` features."""
        options, ids = self._options, sequences["input_ids"].copy()
        chosen = self._choose(sequences, rng) if options.masked else np.zeros(ids.shape, bool)
        rows, columns = np.divmod(np.flatnonzero(chosen), ids.shape[1])
        originals = ids[rows, columns]

        fate = rng.random(len(rows))
        is_random = fate >= options.mask_token_prob + options.same_token_prob
        unhidden = np.where(is_random, rng.integers(0, len(self._is_suffix), len(rows)), originals)
        ids[rows, columns] = np.where(fate < options.mask_token_prob, self._mask_id, unhidden)

        used = np.arange(options.max_predictions_per_seq) < np.bincount(rows, minlength=len(ids))[:, None]
        positions, labels = np.zeros((2, *used.shape), np.int32)
        positions[used], labels[used] = columns, originals
        return sequences | {
            "input_ids": ids,
            "masked_lm_positions": positions,
            "masked_lm_ids": labels,
            "masked_lm_weights": used.astype(np.float32),
        }

    def _choose(self, sequences: Examples, rng: np.random.Generator) -> np.ndarray:
        """Which tokens to predict: bool `[examples, length]`."""
        options, ids, mask = self._options, sequences["input_ids"], sequences["input_mask"]
        is_text = (mask > 0) & (ids != self._markers[0]) & (ids != self._markers[1])
        wanted = np.round(mask.sum(axis=1) * options.masked_lm_prob)
        budget = np.clip(wanted, 1, options.max_predictions_per_seq).astype(np.int64)
        if not options.do_whole_word_mask:
            return _draw(is_text, is_text, budget, rng)

        opens_word = is_text.copy()
        opens_word[:, 1:] &= ~(self._is_suffix[ids[:, 1:]] & is_text[:, :-1])
        word = np.cumsum(opens_word[is_text]) - 1  # [tokens]
        sizes = np.zeros(ids.shape, np.int32)
        sizes[opens_word] = np.bincount(word)
        chosen = np.zeros(ids.shape, bool)
        chosen[is_text] = _draw(opens_word, sizes, budget, rng)[opens_word][word]
        return chosen


def _draw(
    is_candidate: np.ndarray, sizes: np.ndarray, budget: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Goes through each row's candidates in random order, and takes each whose size fits what is left."""
    count, length = is_candidate.shape
    # Sorting is far quicker than argsort, so each random key carries its position in its low bits.
    low_bits = np.uint32((1 << length.bit_length()) - 1)
    keys = rng.integers(0, 1 << 31, (count, length), np.uint32) & ~low_bits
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
