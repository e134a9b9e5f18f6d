"""SentencePiece's unigram model (Kudo, 2018), as XLM-RoBERTa and DeBERTa have it, in TensorFlow's core ops.

tensorflow-text's op adds its scores in float32, and so splits about one line in 400 otherwise than Transformers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.text.arrays import SortedTable, following, numbered, places, previous, repeat, row_ids
from bert_tf.text.character_map import CharacterMap
from bert_tf.text.spec import TokenizerSpec
from bert_tf.text.strings import CUT, WHITESPACE, Pieces, split_at_cuts, spread, starts_within, valid_utf8

SPACE_MARK = "▁"
# A longer stretch of characters in which all pieces overlap is cut, as its search is serial.
MAX_STRETCH = 8192
_UNKNOWN_PENALTY = 10
_CODE = 1 << 21  # Above every code point.
_SPACES = [code for code in range(0x3001) if chr(code).isspace() and not 0x1C <= code <= 0x1F]


class Unigram:
    def __init__(self, vocab: Sequence[str], spec: TokenizerSpec) -> None:
        self._normalize, self._unknown = CharacterMap(spec.character_map), vocab.index(spec.special.unk)
        self._spec = spec
        spaces = _SPACES if spec.splits_at_any_space else [ord(" ")]
        self._is_space = SortedTable(spaces, [1] * len(spaces), 0)
        self._byte_ids = [vocab.index(f"<0x{byte:02X}>") for byte in range(256)] if spec.byte_fallback else []
        # The last score is that of no piece, whose id is -1.
        self._scores = np.array([*spec.scores, -np.inf], np.float64)
        self._scores[self._unknown] = min(spec.scores) - _UNKNOWN_PENALTY
        pieces = {
            token: id
            for id, token in enumerate(vocab[: len(spec.scores)])
            if token and token not in spec.special
        }
        self._longest = max(map(len, pieces))
        # A trie, in which each start of a piece is a node, and the empty one is node 0.
        codes = np.array(list(pieces), f"U{self._longest}").view(np.int32).reshape(len(pieces), -1)
        node, edges = np.zeros(len(pieces), np.int64), list[np.ndarray]()
        for column in codes.T:
            distinct, index = np.unique((node * _CODE + column)[column > 0], return_inverse=True)
            node[column > 0] = 1 + sum(map(len, edges)) + index
            edges.append(distinct)
        count = sum(map(len, edges))
        self._children = SortedTable(np.concatenate(edges), np.arange(1, count + 1), 0)
        self._piece_of_node = np.full(count + 1, -1, np.int32)
        self._piece_of_node[node] = list(pieces.values())

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.tokenize_with_offsets(texts).ids

    def tokenize_with_offsets(self, texts: tf.Tensor) -> Pieces:
        texts = valid_utf8(texts)
        if not self._spec.splits_at_any_space:
            texts = self._with_plain_spaces(texts)
        chunks = split_at_cuts(tf.strings.regex_replace(texts, " ", CUT + b" "))
        distinct, chunk_index = tf.unique(chunks.values)
        characters = tf.strings.unicode_decode(distinct, "UTF-8")
        codes, starts, ends, chunk = self._marked(characters)
        first, ids = self._best_pieces(codes)
        if self._spec.byte_fallback:
            first, last, ids = self._unknown_as_bytes(codes, first, ids)
        else:
            first, last, ids = self._unknown_joined(codes, first, ids)

        chunk = tf.gather(chunk, first)
        origin = tf.gather(tf.cast(characters.row_splits, tf.int32), chunk)
        spans = tf.gather(starts, first) - origin, tf.gather(ends, last) - origin
        splits = tf.searchsorted(chunk, tf.range(tf.size(distinct) + 1), out_type=tf.int64)
        pieces = spread(splits, chunk_index, chunks)
        lengths = tf.gather(tf.cast(characters.row_lengths(), tf.int32), chunk_index)
        shift = repeat(
            starts_within(chunks.with_values(lengths)), tf.gather(splits[1:] - splits[:-1], chunk_index)
        )
        return Pieces(
            pieces.with_values(tf.gather(ids, pieces.values)),
            *(pieces.with_values(tf.gather(values, pieces.values) + shift) for values in spans),
        )

    def _with_plain_spaces(self, texts: tf.Tensor) -> tf.Tensor:
        """DeBERTa's treatment of white space. Every character that stays keeps its place."""
        texts = tf.strings.regex_replace(texts, f"[{WHITESPACE}]+$", "")
        if self._spec.character_map:  # It has rules of its own.
            return texts
        # Line breaks, tabs and any run of white space become blanks. The last pattern ends a run of odd length.
        texts = tf.strings.regex_replace(texts, r"[\n\r\t]", " ")
        texts = tf.strings.regex_replace(texts, f"[{WHITESPACE}]{{2}}", "  ")
        return tf.strings.regex_replace(texts, f"  [{WHITESPACE}]", "   ")

    def _unknown_joined(self, codes: tf.Tensor, first: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each piece's first and last character and its id, where unknown characters in a row are one piece."""
        repeats = (ids == self._unknown) & (previous(ids, -1) == self._unknown)
        kept = places(~repeats | (tf.gather(codes, first) == ord(SPACE_MARK)))
        first = tf.gather(first, kept)
        return first, following(first, tf.size(codes)) - 1, tf.gather(ids, kept)

    def _unknown_as_bytes(self, codes: tf.Tensor, first: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The same, where an unknown character becomes a piece for each of its bytes."""
        last, unknown = following(first, tf.size(codes)) - 1, places(ids == self._unknown)
        characters = tf.strings.unicode_encode(tf.gather(codes, tf.gather(first, unknown))[:, None], "UTF-8")
        data = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(characters), tf.uint8), tf.int32)
        copies = tf.tensor_scatter_nd_update(
            tf.ones_like(ids), unknown[:, None], tf.strings.length(characters)
        )
        first, last, ids = (repeat(values, copies) for values in (first, last, ids))
        byte_ids = tf.gather(self._byte_ids, data)
        return first, last, tf.tensor_scatter_nd_update(ids, tf.where(ids == self._unknown), byte_ids)

    def _marked(self, characters: tf.RaggedTensor) -> tuple[tf.Tensor, ...]:
        """The normalised code points, with no spaces but a mark before each word. Then each one's span and row."""
        codes, starts, ends = self._normalize(characters)
        row = tf.gather(row_ids(characters.row_splits), starts)
        is_space = self._is_space.in_graph()(tf.cast(codes, tf.int64)) > 0
        needs_mark = (previous(is_space, True) | (row != previous(row, -1))) & (codes != ord(SPACE_MARK))
        copies = tf.where(is_space, 0, 1 + tf.cast(needs_mark, tf.int32))
        source = repeat(tf.range(tf.size(codes)), copies)
        codes, starts, ends, row = (tf.gather(values, source) for values in (codes, starts, ends, row))
        is_mark = source == following(source, -1)
        return tf.where(is_mark, ord(SPACE_MARK), codes), starts, tf.where(is_mark, starts, ends), row

    def _matches(self, codes: tf.Tensor) -> tf.Tensor:
        """`[characters, longest]`: the ids of the pieces that end with each character, longest first, or -1."""
        child, pieces = self._children.in_graph(), tf.constant(self._piece_of_node)
        # No piece runs on into the next word.
        onward = tf.cast(following(tf.where(codes == ord(SPACE_MARK), _CODE - 1, codes), _CODE - 1), tf.int64)
        end, node = tf.range(tf.size(codes)), child(tf.cast(codes, tf.int64))
        first = tf.gather(pieces, node)
        cells, ids = [(end + 1) * self._longest - 1], [tf.where(first < 0, self._unknown, first)]
        alive = places(node > 0)
        end, node = tf.gather(end, alive), tf.gather(node, alive)
        for length in range(2, self._longest + 1):
            node = child(tf.cast(node, tf.int64) * _CODE + tf.gather(onward, end))
            alive = places(node > 0)
            end, node = tf.gather(end, alive) + 1, tf.gather(node, alive)
            cells.append((end + 1) * self._longest - length)
            ids.append(tf.gather(pieces, node))
        table = tf.scatter_nd(
            tf.concat(cells, 0)[:, None], tf.concat(ids, 0) + 1, [tf.size(codes) * self._longest]
        )
        return tf.reshape(table - 1, [-1, self._longest])

    def _best_pieces(self, codes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Where each piece of the likeliest split starts, and its id. A tie goes to the longer last piece."""
        matches, size, longest = self._matches(codes), tf.size(codes), self._longest
        position = tf.range(size)
        # Where no piece crosses, every split has a boundary. The stretches between are searched side by side.
        reach = longest - 1 - tf.argmax(matches >= 0, axis=1, output_type=tf.int32)
        crossings = tf.cumsum(
            tf.math.bincount(position - reach, minlength=size, maxlength=size) - 1, exclusive=True
        )
        opens = crossings == 0
        opens |= (position - tf.gather(places(opens), numbered(opens))) % MAX_STRETCH == 0
        is_last, scores = following(opens, True), tf.constant(self._scores)

        def forward(at: tf.Tensor, best: tf.Tensor, choices: tf.Tensor) -> tuple[tf.Tensor, ...]:
            """`best` `[stretches, longest]` has the scores of the best splits that end just before these pieces."""
            totals = best + tf.gather(scores, tf.gather(matches, at) % len(self._scores))
            choices = tf.tensor_scatter_nd_update(choices, at[:, None], tf.argmax(totals, 1, tf.int32))
            best = tf.concat([best[:, 1:], tf.reduce_max(totals, 1, keepdims=True)], axis=1)
            going = places(~tf.gather(is_last, at))
            return tf.gather(at, going) + 1, tf.gather(best, going), choices

        def backward(at: tf.Tensor, ends: tf.Tensor) -> tuple[tf.Tensor, ...]:
            start = at + 1 - longest + tf.gather(choices, at)
            going = places(~tf.gather(opens, start))
            return tf.gather(start, going) - 1, tf.tensor_scatter_nd_update(ends, at[:, None], at >= 0)

        def loop(step: Callable[..., Any], *state: tf.Tensor) -> tf.Tensor:
            shapes = tuple(tf.TensorShape([None, *values.shape[1:]]) for values in state)
            final = tf.while_loop(lambda at, *_: tf.size(at) > 0, step, state, shapes, parallel_iterations=1)
            return final[-1]

        start = tf.tile(
            tf.constant([[-np.inf] * (longest - 1) + [0]], tf.float64), [tf.size(places(opens)), 1]
        )
        choices = loop(forward, places(opens), start, tf.zeros([size], tf.int32))
        last = places(loop(backward, places(is_last), tf.zeros([size], tf.bool)))
        ids = tf.gather(tf.reshape(matches, [-1]), last * longest + tf.gather(choices, last))
        return previous(last + 1, 0), ids
