"""A model's tokenizer as one TensorFlow graph, shared by training and serving."""

import functools
import os
import re
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from bert_tf.errors import UserError
from bert_tf.text import added_tokens, bpe, composition, unigram, vocabulary, wordpiece
from bert_tf.text.arrays import following, previous, row_ids
from bert_tf.text.spec import BPE, UNIGRAM, WORDPIECE, AddedToken, TokenizerSpec
from bert_tf.text.strings import WHITESPACE, Pieces, as_tensor, starts_within, valid_utf8

_CLINGS = re.compile(r"[.,;:!?%)\]}]+|['’](s|t|m|d|re|ve|ll)|n['’]t", re.IGNORECASE)  # To the word before.


class TextTokenizer:
    """Splits text into pieces. By default it does so exactly as Google's `FullTokenizer` does.

    Args:
        vocab_file: the path of a `vocab.txt`, or its tokens.
        do_lower_case: whether to lower the case and strip accents, as uncased models need.
        spec: how a model's own tokenizer differs from that.
    """

    def __init__(
        self,
        vocab_file: str | os.PathLike[str] | Sequence[str],
        do_lower_case: bool = True,
        spec: TokenizerSpec = TokenizerSpec(),  # noqa: B008
    ) -> None:
        if isinstance(vocab_file, str | os.PathLike):
            vocab_file = vocabulary.read_vocabulary(os.fspath(vocab_file))
        self.vocab, self.do_lower_case, self.spec = list(vocab_file), do_lower_case, spec
        self.special = spec.special
        self._ids = {token: index for index, token in enumerate(self.vocab)}
        self._splitter: wordpiece.WordPiece | bpe.BytePairs | unigram.Unigram
        with tf.init_scope():
            if spec.kind == WORDPIECE:
                self._splitter = wordpiece.WordPiece(self.vocab, do_lower_case, spec)
            else:
                self._splitter = (bpe.BytePairs if spec.kind == BPE else unigram.Unigram)(self.vocab, spec)
        unsplit = {word: self._ids.get(word, self._ids.get(self.special.unk, 0)) for word in spec.never_split}
        raw = {
            word: AddedToken(word, id, single_word=True)
            for word, id in unsplit.items()
            if word not in self.special
        }
        raw |= {token.content: token for token in spec.added if not token.normalized}
        normalized = [token for token in spec.added if token.normalized and spec.kind != WORDPIECE]
        # Each group of added tokens is looked for in what the groups before it have left.
        self._added = [group for group in (list(raw.values()), normalized) if group]

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """The ids of each text's pieces, with no `[CLS]` or `[SEP]`."""
        if isinstance(texts, str):
            raise TypeError("encode takes a list of texts: write encode([text]).")
        return self.compiled_tokenize(as_tensor(texts)).to_list()

    def id_of(self, token: str) -> int:
        if token not in self._ids:
            raise UserError(f"The vocabulary has no {token}, which this job needs.")
        return self._ids[token]

    @property
    def marker_ids(self) -> tuple[int, int]:
        """Those of `[CLS]` and `[SEP]`."""
        return self.id_of(self.special.cls), self.id_of(self.special.sep)

    @functools.cached_property
    def compiled_tokenize(self) -> tf.types.experimental.PolymorphicFunction:
        """`tokenize` as a graph, for eager callers. It releases the GIL, so threads can share it."""
        # Through `partial`, or TensorFlow would count all tokenizers' traces as one function's, and warn.
        return tf.function(
            functools.partial(self.tokenize),
            input_signature=[tf.TensorSpec([None], tf.string)],
            autograph=False,
        )

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Strings `[texts]` to int32 ids `[texts, (pieces)]`."""
        if self.spec.composes:
            texts = composition.compose(texts)
        return self._pieces(texts, self._added).ids if self._added else self._splitter.tokenize(texts)

    def tokenize_with_offsets(self, texts: tf.Tensor) -> Pieces:
        """Like `tokenize`, with each piece's place in the text as it was given."""
        if self.spec.composes:
            return composition.in_original(texts, self._pieces(composition.compose(texts), self._added))
        return self._pieces(texts, self._added)

    def _pieces(self, texts: tf.Tensor, groups: Sequence[Sequence[AddedToken]]) -> Pieces:
        if not groups:
            return self._splitter.tokenize_with_offsets(texts)
        parts, ids = added_tokens.split(valid_utf8(texts), groups[0])
        plain = self._pieces(tf.where(ids >= 0, "", parts.values), groups[1:])
        lengths = tf.strings.length(parts.values, unit="UTF8_CHAR")
        if not self.spec.splits_at_any_space and groups[0][0].normalized:
            plain = self._with_last_space(plain, parts, ids, lengths)
        origin = starts_within(parts.with_values(lengths))
        shift = tf.gather(origin, row_ids(plain.ids.row_splits))
        starts, ends = origin, origin + lengths
        # The spaces that a token took are not its own.
        if any(token.lstrip or token.rstrip for token in groups[0]):
            starts = ends - _length_without(parts.values, f"^[{WHITESPACE}]+([^{WHITESPACE}])")
            ends = origin + _length_without(parts.values, f"([^{WHITESPACE}])[{WHITESPACE}]+$")
        return Pieces(
            _joined(parts, ids >= 0, ids, plain.ids),
            _joined(parts, ids >= 0, starts, plain.ids.with_values(plain.starts.values + shift)),
            _joined(parts, ids >= 0, ends, plain.ids.with_values(plain.ends.values + shift)),
        )

    def _with_last_space(
        self, plain: Pieces, parts: tf.RaggedTensor, ids: tf.Tensor, lengths: tf.Tensor
    ) -> Pieces:
        """DeBERTa's tokenizer strips a text before it finds normalised tokens, so a space before one stays a piece."""
        is_followed = following(ids >= 0, False) & (ids < 0)
        has_space = is_followed & tf.strings.regex_full_match(parts.values, f"(?s).*[{WHITESPACE}]")
        mark = tf.fill(tf.shape(ids), self._ids.get(unigram.SPACE_MARK, self.id_of(self.special.unk)))
        extended = []
        for pieces, last in zip(plain, (mark, lengths, lengths), strict=True):
            extra = tf.RaggedTensor.from_row_lengths(
                tf.boolean_mask(last, has_space), tf.cast(has_space, tf.int64)
            )
            extended.append(tf.concat([pieces, extra], axis=1))
        return Pieces(*extended)

    # Words, for tagging and for masking whole ones.

    @functools.cached_property
    def suffixes(self) -> np.ndarray:
        """For each id, whether its piece continues a word. Only WordPiece marks that: for the others it is a guess."""
        if self.spec.kind == WORDPIECE:
            return np.array([token.startswith("##") for token in self.vocab])
        return np.array([self.as_text(token)[:1].isalnum() for token in self.vocab])

    def words(self, texts: tf.Tensor, pieces: Pieces) -> tuple[tf.Tensor, tf.Tensor]:
        """For each piece, flat: whether it begins a word, and where its word ends.

        A word is what stands between spaces and punctuation, or one mark of punctuation, or one Chinese character.
        """
        ends, row = pieces.ends.values, row_ids(pieces.ids.row_splits)
        if self.spec.kind == WORDPIECE:
            begins = ~tf.gather(self.suffixes, pieces.ids.values)
        else:
            starts_word, is_space = wordpiece.word_starts(texts)
            at = tf.gather(starts_word.row_splits, row) + tf.cast(pieces.starts.values, tf.int64)
            inside = at < tf.gather(starts_word.row_splits, row + 1)
            begins = inside & tf.gather(tf.pad(starts_word.values, [[0, 1]]), at)
            begins &= at != tf.pad(tf.where(inside, at, -1), [[1, 0]], constant_values=-1)[:-1]
            ends = tf.where(inside & ~tf.gather(tf.pad(is_space.values, [[0, 1]]), at), ends, 0)
        # No word runs into the next text.
        word = tf.cumsum(tf.cast(begins | (row != previous(row, -1)), tf.int32))
        return begins, tf.gather(tf.math.segment_max(ends, word), word)

    def spaced(self, words: Sequence[str]) -> Sequence[str]:
        """A sentence's words as they would stand in running text, where the space is a part of BPE's pieces."""
        if self.spec.kind != BPE or self.spec.add_prefix_space:
            return words
        return [
            word if not number or _CLINGS.fullmatch(word) else f" {word}" for number, word in enumerate(words)
        ]

    def as_text(self, token: str) -> str:
        """A piece for people to read, with the space that it starts with."""
        if self.spec.kind == UNIGRAM:
            return token.replace(unigram.SPACE_MARK, " ")
        return bpe.as_text(token) if self.spec.kind == BPE else token


def _length_without(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    """In characters, once a match of `pattern` has been replaced by its one group."""
    return tf.strings.length(tf.strings.regex_replace(texts, pattern, r"\1"), unit="UTF8_CHAR")


def _joined(
    parts: tf.RaggedTensor, is_added: tf.Tensor, own: tf.Tensor, plain: tf.RaggedTensor
) -> tf.RaggedTensor:
    """`[texts, (pieces)]`: for each part, its `own` value if it is an added token, and else its row of `plain`."""
    first = tf.where(is_added, tf.size(plain.values, tf.int64) + tf.range(plain.nrows()), plain.row_starts())
    index = tf.ragged.range(first, first + tf.where(is_added, tf.constant(1, tf.int64), plain.row_lengths()))
    values = tf.gather(tf.concat([plain.values, own], axis=0), index.values)
    return tf.RaggedTensor.from_row_splits(
        values, tf.gather(index.row_splits, parts.row_splits), validate=False
    )
