"""Passages to `[CLS] A [SEP] B [SEP]` sequences."""

import numpy as np

from bert_tf.data.batching import Examples
from bert_tf.options.data import InstanceOptions
from bert_tf.pretraining.store import Passages


def choose_pairs(
    text: Passages, wanted: np.ndarray, options: InstanceOptions, rng: np.random.Generator
) -> np.ndarray:
    """Walks through the `wanted` passages, all in step, and cuts a pair from each at every step.

    Returns `[pairs, 5]`: the start and end of A and of B in `text.ids`, and whether B is random.
    """
    room, bounds = options.max_seq_length - 3, text.bounds
    passage, at = wanted, text.splits[wanted]
    pairs = [np.zeros((0, 5), np.int64)]
    while True:
        stop = text.splits[passage + 1]
        unfinished = bounds[stop] - bounds[at] >= 2
        passage, at, stop = passage[unfinished], at[unfinished], stop[unfinished]
        if not (count := len(passage)):
            return np.concatenate(pairs)
        is_short = rng.random(count) < options.short_seq_prob
        target = np.where(is_short, rng.integers(2, room + 1, count), room)

        # A is settled before the label is drawn, so it tells nothing of the label, and no label is forced.
        end = np.minimum(np.maximum(np.searchsorted(bounds, bounds[at] + target), at + 2), stop)
        is_lone = end == at + 1  # A passage's last sentence has no next, and is cut in two.
        middle = np.where(is_lone, end, rng.integers(at + 1, np.maximum(end, at + 2)))
        a_start = bounds[at]
        a_end = np.where(is_lone, rng.integers(a_start + 1, bounds[end]), bounds[middle])
        b_start, b_end = a_end.copy(), bounds[end]

        is_random = (rng.random(count) < 0.5) & options.next_sentence
        # A random B is shaped like the one it displaces, or its length would give the label away.
        lengths = (np.minimum(a_start + target, b_end) - a_end)[is_random]
        b_start[is_random], b_end[is_random] = _from_other_documents(text, passage[is_random], lengths, rng)
        b_start = np.where(is_lone, np.maximum(b_start, b_end - (bounds[end] - a_end)), b_start)
        pairs.append(np.stack([a_start, a_end, b_start, b_end, is_random], axis=1))
        at = np.where(is_random, middle, end)  # The sentences that a random B displaced come next.


def _from_other_documents(
    text: Passages, passages: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each passage, whole sentences of about the given length from any document but its own."""
    own = text.documents[passages]
    own_start = text.splits[np.searchsorted(text.documents, own, side="left")]
    own_size = text.splits[np.searchsorted(text.documents, own, side="right")] - own_start
    first = rng.integers(0, text.splits[-1] - own_size)
    first += np.where(first >= own_start, own_size, 0)
    stop = text.splits[np.searchsorted(text.splits, first, side="right")]
    end = np.clip(np.searchsorted(text.bounds, text.bounds[first] + lengths), first + 1, stop)
    return text.bounds[first], text.bounds[end]


def truncate(pairs: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Of a pair that is too long, the longer segment loses tokens at random ends."""
    a_start, a_end, b_start, b_end, is_random = pairs.T
    room = length - 3
    a_size = np.minimum(a_end - a_start, np.maximum(room - (b_end - b_start), (room + 1) // 2))
    b_size = np.minimum(b_end - b_start, room - a_size)
    a_start = a_start + rng.binomial(a_end - a_start - a_size, 0.5)
    b_start = b_start + rng.binomial(b_end - b_start - b_size, 0.5)
    return np.stack([a_start, a_start + a_size, b_start, b_start + b_size, is_random], axis=1)


def lengths(pairs: np.ndarray) -> np.ndarray:
    """The tokens of each sequence, with `[CLS]` and both `[SEP]`."""
    return pairs[:, 1] - pairs[:, 0] + pairs[:, 3] - pairs[:, 2] + 3


def lay_out(padded_ids: np.ndarray, pairs: np.ndarray, length: int, cls_id: int, sep_id: int) -> Examples:
    """Pairs that fit as sequences of `length`. `padded_ids` is the text with `length` zeros at each end."""
    a_start, a_end, b_start, b_end, is_random = pairs.T
    a_size, b_size = a_end - a_start, b_end - b_start
    # windows[length + i] is the `length` tokens from token i on, so each segment is one row to copy.
    windows = np.lib.stride_tricks.sliding_window_view(padded_ids, length)
    position, rows = np.arange(length, dtype=np.int32), np.arange(len(pairs))
    first_sep, last_sep = (a_size + 1).astype(np.int32), (a_size + b_size + 2).astype(np.int32)
    is_real = position <= last_sep[:, None]
    in_b = (position > first_sep[:, None]) & is_real
    input_ids = windows[length + a_start - 1]
    np.copyto(input_ids, windows[length + b_start - first_sep - 1], where=in_b)
    input_ids *= is_real
    input_ids[:, 0], input_ids[rows, first_sep], input_ids[rows, last_sep] = cls_id, sep_id, sep_id
    return {
        "input_ids": input_ids,
        "input_mask": is_real.astype(np.int32),
        "segment_ids": in_b.astype(np.int32),
        "next_sentence_labels": is_random.astype(np.int32),
    }
