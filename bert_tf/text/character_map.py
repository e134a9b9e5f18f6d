"""SentencePiece's normalisation, as Transformers applies it: to one short grapheme, or one character, at a time."""

import numpy as np
import tensorflow as tf

from bert_tf.text.arrays import SortedTable, following, numbered, places, previous, row_ids

_SHORT = 5  # A grapheme of up to so many bytes is looked up whole. It has three characters at most.
_EXTENDS = r"[\p{M}\x{200C}\x{200D}\x{E33}\x{EB3}\x{FF9E}\x{FF9F}\x{1F3FB}-\x{1F3FF}\x{E0020}-\x{E007F}]"
_STANDS_ALONE = (
    r"[\p{Cc}\p{Zl}\p{Zp}\x{AD}\x{200B}\x{200E}\x{200F}\x{202A}-\x{202E}\x{2060}-\x{206F}\x{FEFF}]"
)
_CODE = 1 << 21  # Above every code point.


class CharacterMap:
    """`stored` is a model's `precompiled_charsmap`."""

    def __init__(self, stored: bytes) -> None:
        rules = _rules(stored) if stored else {}
        keys = [sum((ord(c) + 1) * _CODE**n for n, c in enumerate(text)) for text in rules]
        self._rules = SortedTable(keys, np.arange(len(keys)), -1)
        self._results = np.array([ord(c) for result in rules.values() for c in result], np.int32)
        self._splits = np.cumsum([0, *map(len, rules.values()), 0], dtype=np.int32)

    def __call__(self, texts: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Code points `[texts, (characters)]` to flat ones, each with the flat `start:end` that it came from."""
        codes, look_up = texts.values, self._rules.in_graph()
        distinct, index = tf.unique(codes)
        characters = tf.strings.unicode_encode(distinct[:, None], "UTF-8")
        extends, alone = (
            tf.gather(tf.strings.regex_full_match(characters, each), index)
            for each in (_EXTENDS, _STANDS_ALONE)
        )
        row = row_ids(texts.row_splits)
        opens = ~extends | previous(alone, True) | (row != previous(row, -1))
        grapheme = numbered(opens)
        is_short = tf.math.segment_sum(tf.gather(tf.strings.length(characters), index), grapheme) <= _SHORT

        # The shortest start of a short grapheme that has a rule stands for all of it.
        key = tf.cast(codes + 1, tf.int64)
        rule = look_up(key)
        second = places(~opens & tf.gather(is_short, grapheme) & previous(opens, False))
        first, pair = second - 1, tf.gather(key, second - 1) + _CODE * tf.gather(key, second)
        has_third = ~tf.gather(following(opens, True), second)
        triple = pair + _CODE**2 * tf.gather(following(key, 0), second) * tf.cast(has_third, tf.int64)
        whole = tf.gather(rule, first)
        for longer in (pair, triple):
            whole = tf.where(whole >= 0, whole, look_up(longer))
        rule = tf.tensor_scatter_nd_update(rule, first[:, None], whole)
        merged = tf.scatter_nd(first[:, None], tf.cast(whole >= 0, tf.int32), tf.shape(codes)) > 0
        starts = places(opens | ~tf.gather(tf.gather(merged, places(opens)), grapheme))

        rule, splits = tf.gather(rule, starts), tf.constant(self._splits)
        begin = tf.where(rule >= 0, tf.gather(splits, tf.maximum(rule, 0)), len(self._results) + starts)
        source = tf.ragged.range(begin, tf.where(rule >= 0, tf.gather(splits, rule + 1), begin + 1))
        unit = row_ids(source.row_splits)
        results = tf.gather(tf.concat([self._results, codes], axis=0), source.values)
        return results, tf.gather(starts, unit), tf.gather(following(starts, tf.size(codes)), unit)


def _rules(stored: bytes) -> dict[str, str]:
    """The short texts that it replaces. It is a double-array trie of Darts-clone's, and then the replacements."""
    size = int.from_bytes(stored[:4], "little")
    units, results = np.frombuffer(stored[4 : 4 + size], "<u4").astype(np.int64), stored[4 + size :]
    offsets, labels = (units >> 10) << ((units & 1 << 9) >> 6), np.arange(1, 256)
    rules, texts, nodes = {}, [b""], offsets[:1]
    for _ in range(_SHORT):
        children = nodes[:, None] ^ labels
        parent, label = np.nonzero(units.take(children, mode="clip") & (1 << 31 | 0xFF) == labels)
        children = children[parent, label]
        texts = [texts[at] + bytes([byte]) for at, byte in zip(parent, labels[label], strict=True)]
        nodes = children ^ offsets[children]
        for at in np.flatnonzero(units[children] >> 8 & 1):
            start = units[nodes[at]] & (1 << 31) - 1
            rules[texts[at].decode()] = results[start : results.index(0, start)].decode()
    return rules
