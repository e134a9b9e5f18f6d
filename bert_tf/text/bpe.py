"""Byte-level BPE, as GPT-2, RoBERTa and ModernBERT have it (Radford et al., 2019), in TensorFlow's core ops."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bert_tf.errors import UserError
from bert_tf.text.arrays import SortedTable, following, numbered, places, previous, row_ids
from bert_tf.text.spec import TokenizerSpec
from bert_tf.text.strings import (
    CUT,
    WHITESPACE,
    Pieces,
    in_characters,
    split_at_cuts,
    spread,
    starts_within,
    valid_utf8,
)

# RE2 cannot look ahead. So the text is first cut before the last of any spaces that a word follows.
_LAST_SPACE = f"[{WHITESPACE}][^{WHITESPACE}]"
_WORD = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^{WHITESPACE}\p{{L}}\p{{N}}]+|[{WHITESPACE}]+"
_NEVER = 2**30  # The rank of a pair that has no merge.

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
# The character that stands for each byte in the vocabulary.
SYMBOLS = [chr(byte if byte in _PRINTABLE else 256 + _OTHERS.index(byte)) for byte in range(256)]
_BYTES = {symbol: byte for byte, symbol in enumerate(SYMBOLS)}
_IN_UTF8 = [*range(0xC0), *range(0xC2, 0xF5)]  # Some vocabularies leave out the bytes that no text can have.


def as_text(token: str) -> str:
    if not set(token) <= set(_BYTES):  # An added token.
        return token
    return bytes(_BYTES[symbol] for symbol in token).decode(errors="replace")


class BytePairs:
    def __init__(self, vocab: Sequence[str], spec: TokenizerSpec) -> None:
        ids = {token: index for index, token in enumerate(vocab)}
        try:
            self._byte_ids = np.zeros(256, np.int32)
            self._byte_ids[_IN_UTF8] = [ids[SYMBOLS[byte]] for byte in _IN_UTF8]
            left, right, merged = np.array(
                [(ids[a], ids[b], ids[a + b]) for a, b in spec.merges] or [(-1, -1, 0)]
            ).T
        except KeyError as error:
            raise UserError(
                f"The BPE vocabulary lacks {error}. Use the files that came with the model."
            ) from None
        self._size, self._prefix = len(vocab), spec.add_prefix_space
        self._ranks = SortedTable(left * self._size + right, np.arange(len(left)), _NEVER)
        self._merged = merged.astype(np.int32)
        self._may_join = np.zeros(256 * 256, bool)
        self._may_join[[_BYTES.get(a[-1], 0) * 256 + _BYTES.get(b[0], 0) for a, b in spec.merges]] = True
        self._longest = max((len(a + b) for a, b in spec.merges), default=1)
        # Offsets leave out the spaces that a piece starts with.
        self._spaces = np.array(
            [len(token) - len(token.lstrip(SYMBOLS[ord(" ")])) for token in vocab], np.int32
        )

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self._split(valid_utf8(texts))[0]

    def tokenize_with_offsets(self, texts: tf.Tensor) -> Pieces:
        texts = valid_utf8(texts)
        ids, lengths = self._split(texts)
        starts = starts_within(ids.with_values(lengths))
        if self._prefix:
            starts -= tf.gather(
                tf.cast(tf.strings.substr(texts, 0, 1) != " ", tf.int32), row_ids(ids.row_splits)
            )
        trimmed = starts + tf.gather(self._spaces, ids.values)
        return in_characters(texts, Pieces(ids, ids.with_values(trimmed), ids.with_values(starts + lengths)))

    def _split(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Ids `[texts, (pieces)]`, and the length in bytes of every piece."""
        if self._prefix:
            texts = tf.strings.regex_replace(texts, "^[^ ]", r" \0")
        chunks = split_at_cuts(tf.strings.regex_replace(texts, _LAST_SPACE, CUT + rb"\0"))
        distinct, chunk_index = tf.unique(chunks.values)
        words = split_at_cuts(tf.strings.regex_replace(distinct, _WORD, CUT + rb"\0"))
        data = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(distinct), tf.uint8), tf.int32)
        word = row_ids(tf.pad(tf.cumsum(tf.strings.length(words.values)), [[1, 0]]))
        # No merge joins two bytes that no piece has side by side. That cuts Chinese into very short words.
        opens = (word != previous(word, -1)) | ~tf.gather(self._may_join, previous(data, 0) * 256 + data)
        id_at = self._merge(tf.gather(self._byte_ids, data), numbered(opens))

        starts = places(id_at >= 0)
        lengths = tf.concat([starts, [tf.size(data)]], axis=0)[1:] - starts
        splits = tf.searchsorted(
            starts, tf.pad(tf.cumsum(tf.strings.length(distinct)), [[1, 0]]), out_type=tf.int64
        )
        pieces = spread(splits, chunk_index, chunks)
        return pieces.with_values(tf.gather(id_at, tf.gather(starts, pieces.values))), tf.gather(
            lengths, pieces.values
        )

    def _merge(self, ids: tf.Tensor, word: tf.Tensor) -> tf.Tensor:
        """For each byte, the id of the piece that starts there, or -1. All words are merged side by side."""
        ranks, merged = self._ranks.in_graph(), tf.constant(self._merged)

        def step(ids: tf.Tensor, word: tf.Tensor, start: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, ...]:
            pair = tf.cast(ids, tf.int64) * self._size + tf.cast(following(ids, 0), tf.int64)
            rank = tf.where(word == following(word, -1), ranks(pair), _NEVER)
            merges, is_finished = self._due(rank, word, start)
            ids = tf.where(merges, tf.gather(merged, tf.where(merges, rank, 0)), ids)
            gone = tf.where(is_finished)
            done = tf.tensor_scatter_nd_update(done, tf.gather(start, gone), tf.gather(ids, gone[:, 0]))
            kept = tf.where(~(is_finished | previous(merges, False)))[:, 0]
            return *(tf.gather(values, kept) for values in (ids, word, start)), done

        state = (ids, word, tf.range(tf.size(ids)), tf.fill([tf.size(ids)], -1))
        shapes = (tf.TensorShape([None]),) * 4
        return tf.while_loop(lambda ids, *_: tf.size(ids) > 0, step, state, shapes, parallel_iterations=1)[3]

    def _due(self, rank: tf.Tensor, word: tf.Tensor, start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Which symbols merge with the next one now, and which are in a word that has no merge left.

        BPE takes a word's best pair first. But no merge reaches further than the longest token, so a pair
        that is the best within that distance can go at once. A very long word then takes no more turns.
        """
        opens_word = word != previous(word, -1)
        stretch = start // self._longest
        block = numbered(opens_word | (stretch != previous(stretch, -1)))
        best, owner = tf.math.segment_min(rank, block), tf.math.segment_min(word, block)
        left = tf.where(owner == previous(owner, -1), previous(best, _NEVER), _NEVER)
        right = tf.where(owner == following(owner, -1), following(best, _NEVER), _NEVER)
        is_best = (rank < _NEVER) & (rank == tf.gather(tf.minimum(best, tf.minimum(left, right)), block))
        # In a run such as "aaaa", every other pair merges, counted from the first.
        opens_run = rank != previous(rank, -1)
        first = tf.gather(places(opens_run), numbered(opens_run))
        merges = is_best & tf.gather(is_best, first) & ((tf.range(tf.size(rank)) - first) % 2 == 0)
        number = numbered(opens_word)
        return merges, tf.gather(tf.math.segment_min(rank, number), number) == _NEVER
