"""Fitting pieces into the model's length: truncation, sliding windows, `[CLS]` and `[SEP]`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .tokenizer import Tokenizer


class Tokens(NamedTuple):
    """One sequence, as the model reads it."""

    ids: list[int]
    first_segment: int  # The number of tokens before a pair's second text.
    is_truncated: bool = False
    feature_ids: Sequence[int] = ()  # Of a classifier's feature columns.


class Window(NamedTuple):
    """A sequence that shows the pieces `start:stop` of a long text, from its position `offset` on."""

    tokens: Tokens
    start: int
    stop: int
    offset: int


def room(tokenizer: Tokenizer, length: int, texts: int) -> int:
    """The pieces that a sequence of one or two texts can hold beside its `[CLS]` and `[SEP]`."""
    return length - 2 - (texts - 1) * tokenizer.separators


def assemble(tokenizer: Tokenizer, segments: list[list[int]], is_truncated: bool = False) -> Tokens:
    """`[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`. RoBERTa doubles the middle."""
    ids = [tokenizer.cls_id, *segments[0]]
    if len(segments) == 1:
        return Tokens([*ids, tokenizer.sep_id], len(ids) + 1, is_truncated)
    ids += [tokenizer.sep_id] * tokenizer.separators
    return Tokens([*ids, *segments[1], tokenizer.sep_id], len(ids), is_truncated)


def truncate_and_assemble(
    tokenizer: Tokenizer, segments: list[list[int]], length: int, truncation: str | None = None
) -> Tokens:
    """Like `assemble`, shortening the longer segment first as the original does."""
    space, lengths = room(tokenizer, length, len(segments)), [len(segment) for segment in segments]
    if sum(lengths) <= space:
        return assemble(tokenizer, segments)
    counts = [space]
    if len(segments) == 2:
        odd_place = 0 if tokenizer.favours_longer and lengths[0] <= lengths[1] else 1
        first = min(lengths[0], max((space + odd_place) // 2, space - lengths[1]))
        counts = [first, space - first]
    truncation = truncation or tokenizer.truncation
    kept = [_truncate(segment, count, truncation) for segment, count in zip(segments, counts, strict=True)]
    return assemble(tokenizer, kept, is_truncated=True)


def _truncate(pieces: list[int], count: int, truncation: str) -> list[int]:
    from_head = {"head": count, "tail": 0, "head_and_tail": (count + 1) // 2}[truncation]
    return pieces[:from_head] + pieces[len(pieces) - (count - from_head) :]


def slide(
    tokenizer: Tokenizer, pieces: list[int], length: int, stride: int, question: list[int] | None = None
) -> list[Window]:
    """At least one window on `pieces`. They start `stride` pieces apart, and each follows the `question` if any."""
    lead = [] if question is None else [question]
    offset = 1 if question is None else 1 + len(question) + tokenizer.separators
    size = length - offset - 1
    step = min(size, stride)
    windows = []
    for start in range(0, max(len(pieces) - size, 0) + step, step):
        shown = pieces[start : start + size]
        windows.append(Window(assemble(tokenizer, [*lead, shown]), start, start + len(shown), offset))
    return windows


def best_windows(windows: list[Window]) -> np.ndarray:
    """For each piece of the text, the number of the window that shows most context round it."""
    owners, best = np.zeros(windows[-1].stop, int), np.full(windows[-1].stop, -1)
    for number, (_, start, stop, _) in enumerate(windows):
        left = np.arange(stop - start)
        # The original's measure: the smaller side, then a hundredth of the size, then the earlier window.
        context = 100 * np.minimum(left, left[::-1]) + len(left)
        owners[start:stop][context > best[start:stop]] = number
        best[start:stop] = np.maximum(best[start:stop], context)
    return owners


def in_windows(tokenizer: Tokenizer, segments: list[list[int]], length: int) -> list[Tokens]:
    """All of the last segment, in windows that overlap by a fifth. A pair's first text opens every window."""
    stride = max((length // len(segments) - 2) * 4 // 5, 1)
    if len(segments) == 1:
        return [window.tokens for window in slide(tokenizer, segments[0], length, stride)]
    first, second = segments
    space = room(tokenizer, length, 2)
    lead = first[: max(space // 2, space - max(len(second), 1))]
    windows = slide(tokenizer, second, length, stride, lead)
    return [window.tokens._replace(is_truncated=len(lead) < len(first)) for window in windows]
