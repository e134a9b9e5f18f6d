"""Finding a model's added tokens in texts, before the rest is split."""

import re
from collections.abc import Sequence

import tensorflow as tf

from bert_tf.text.arrays import row_ids
from bert_tf.text.spec import AddedToken
from bert_tf.text.strings import CUT, WHITESPACE, split_at_cuts

_SPACES = f"[{WHITESPACE}]*"
_WORD = r"[\p{L}\p{M}\p{Nd}\p{Pc}]"


def split(texts: tf.Tensor, tokens: Sequence[AddedToken]) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Each text's parts `[texts, (parts)]`, and for each part its token's id, or -1 if it is plain text."""
    # In this order a token comes before any that it starts with, so the longest one matches.
    tokens = sorted(tokens, reverse=True)
    pattern = "|".join(map(_pattern, tokens))
    parts = split_at_cuts(tf.strings.regex_replace(texts, pattern, CUT + rb"\0" + CUT), skip_empty=False)
    values, place = parts.values, tf.ragged.range(parts.row_lengths()).values
    number = _find([token.content for token in tokens], values)
    if any(token.lstrip or token.rstrip for token in tokens):
        bare = tf.strings.regex_replace(values, f"^{_SPACES}|{_SPACES}$", "")
        number = tf.minimum(number, _find([token.content for token in tokens], bare))
    number = tf.where(place % 2 == 1, number, len(tokens))  # Plain text and matches alternate.
    ids = tf.gather([*(token.id for token in tokens), -1], number)
    if not any(token.single_word for token in tokens):
        return parts, ids

    to_end = tf.gather(parts.row_lengths(), row_ids(parts.row_splits)) - 1 - place
    before = tf.where(place > 1, tf.roll(values, 2, 0), "") + tf.roll(values, 1, 0)
    after = tf.roll(values, -1, 0) + tf.where(to_end > 1, tf.roll(values, -2, 0), "")

    def matches(texts: tf.Tensor, pattern: str) -> tf.Tensor:
        return tf.strings.regex_full_match(texts, f"(?s){pattern}")

    in_word = matches(before, f".*{_WORD}") & ~matches(values, f"[{WHITESPACE}].*")
    in_word |= matches(after, f"{_WORD}.*") & ~matches(values, f".*[{WHITESPACE}]")
    ids = tf.where(in_word & tf.gather([*(token.single_word for token in tokens), False], number), -1, ids)
    opens = (place == 0) | (ids >= 0) | (tf.roll(ids, 1, 0) >= 0)
    group = tf.cumsum(tf.cast(opens, tf.int64)) - 1
    joined = tf.strings.unsorted_segment_join(values, group, tf.math.count_nonzero(opens))
    rows = tf.cast(tf.boolean_mask(row_ids(parts.row_splits), opens), tf.int64)
    parts = tf.RaggedTensor.from_value_rowids(joined, rows, parts.nrows(), validate=False)
    return parts, tf.boolean_mask(ids, opens)


def _find(known: list[str], values: tf.Tensor) -> tf.Tensor:
    """Each value's place in `known`, or the length of that. A lookup table would need a resource in the export."""
    return tf.minimum(tf.unique(tf.concat([known, values], axis=0)).idx[len(known) :], len(known))


def _pattern(token: AddedToken) -> str:
    escaped = re.sub(r"[^A-Za-z0-9]", lambda found: f"\\x{{{ord(found[0]):x}}}", token.content)
    return (_SPACES if token.lstrip else "") + escaped + (_SPACES if token.rstrip else "")
