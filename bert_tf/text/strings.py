"""Graph operations on strings that all the tokenizers share."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.text.arrays import row_ids

WHITESPACE = r"\t-\r \x{85}\p{Z}"  # For use inside [].
CUT = b"\xff"  # No UTF-8 text has this byte, so a regular expression can leave it where a text is to be cut.
_SURROGATE = re.compile("[\ud800-\udfff]")


class Pieces(NamedTuple):
    """Word pieces `[texts, (pieces)]`, each with the characters `start:end` that it came from."""

    ids: tf.RaggedTensor
    starts: tf.RaggedTensor
    ends: tf.RaggedTensor


def as_tensor(texts: Iterable[str]) -> tf.Tensor:
    """Python strings as a tensor with the same character offsets."""
    return tf.constant(as_array(texts), tf.string)


def as_array(texts: Iterable[str]) -> np.ndarray:
    return np.array([_SURROGATE.sub("\ufffd", text) for text in texts], object)


def valid_utf8(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")


def cut(texts: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """The characters `starts:ends`, both `[texts, spans]`, of each text."""
    characters = tf.strings.unicode_decode(valid_utf8(texts), "UTF-8")
    origin = tf.cast(characters.row_starts(), tf.int32)[:, None]
    index = tf.ragged.range(tf.reshape(origin + starts, [-1]), tf.reshape(origin + ends, [-1]))
    spans = tf.strings.unicode_encode(index.with_values(tf.gather(characters.values, index.values)), "UTF-8")
    return tf.reshape(spans, tf.shape(starts))


def split_at_spaces(texts: tf.Tensor) -> tf.RaggedTensor:
    """`[texts]` to `[texts, (words)]`. Unlike `tf.strings.split`, a form feed is no separator."""
    return _split(texts, b" ")


def split_at_cuts(texts: tf.Tensor, skip_empty: bool = True) -> tf.RaggedTensor:
    """`[texts]` to `[texts, (parts)]`. Unless it skips them, a text with n cuts has n + 1 parts."""
    return _split(texts, CUT) if skip_empty else tf.strings.split(texts, CUT)


def _split(texts: tf.Tensor, delimiter: bytes) -> tf.RaggedTensor:
    words = tf.raw_ops.StringSplit(input=texts, delimiter=delimiter, skip_empty=True)
    count = tf.size(texts, tf.int64)
    return tf.RaggedTensor.from_value_rowids(words.values, words.indices[:, 0], count, validate=False)


def spread(splits: tf.Tensor, index: tf.Tensor, chunks: tf.RaggedTensor) -> tf.RaggedTensor:
    """Where each text's pieces stand among those of the distinct chunks, which `splits` divides.

    Most chunks of a text repeat, so each is tokenized once. `index` says which distinct one each of `chunks` is.
    """
    pieces = tf.ragged.range(tf.gather(splits, index), tf.gather(splits, index + 1))
    return tf.RaggedTensor.from_row_splits(
        pieces.values, tf.gather(pieces.row_splits, chunks.row_splits), validate=False
    )


def starts_within(lengths: tf.RaggedTensor) -> tf.Tensor:
    """Where in its row each part begins, flat, if the parts have these lengths and no gaps."""
    before = tf.pad(tf.cumsum(lengths.values), [[1, 0]])
    return before[:-1] - tf.gather(before, tf.gather(lengths.row_splits, row_ids(lengths.row_splits)))


def in_characters(texts: tf.Tensor, pieces: Pieces) -> Pieces:
    """From offsets in bytes. A piece that has a part of a character gets all of it."""
    data = tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8)
    begins = tf.cast(tf.bitwise.bitwise_and(data, 0xC0) != 0x80, tf.int32)
    before = tf.pad(tf.cumsum(begins), [[1, 0]])  # Characters that begin before each byte.
    origin = tf.gather(tf.cumsum(tf.strings.length(texts), exclusive=True), row_ids(pieces.ids.row_splits))
    first, start = tf.gather(before, origin), origin + pieces.starts.values
    starts = tf.gather(before, start) + tf.gather(tf.pad(begins, [[0, 1]], constant_values=1), start) - 1
    ends = tf.gather(before, origin + pieces.ends.values)
    return Pieces(pieces.ids, pieces.ids.with_values(starts - first), pieces.ids.with_values(ends - first))
