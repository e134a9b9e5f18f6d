"""The original's tokenizer as one TensorFlow graph, shared by training and serving."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex
import tensorflow as tf
import tensorflow_text as tf_text

from bert_tf.errors import UserError
from bert_tf.text import vocabulary

MAX_WORD_CHARACTERS = 200

_SPACE = r"[\t\n\r\p{Zs}\x{2028}\x{2029}]"
_INVISIBLE = r"[\p{Cc}\p{Cf}\x{FFFD}]"
_MARK = r"\p{Mn}"
# Any long run of marks holds one of these. RE2 is slow with as many repeats of Unicode's own class.
_LONG_RUN = r"[^\x00-\x7F]{100}"
_CJK = (
    r"([\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}"
    r"\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}])"
)
_PUNCTUATION = r"([\p{P}!-/:-@\[-`{-~])"
# What `normalize` sets apart, for Python. It spells code points as \U0000XXXX.
_WORD = regex.compile(
    re.sub(
        r"\\x{(\w+)}",
        lambda code: f"\\U{code[1].zfill(8)}",
        f"{_CJK}|{_PUNCTUATION}|[^{_SPACE[1:-1]}{_CJK[2:-2]}{_PUNCTUATION[2:-2]}]+",
    )
)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Pieces(NamedTuple):
    """Word pieces `[texts, (pieces)]`, each with the characters `start:end` that it came from."""

    ids: tf.RaggedTensor
    starts: tf.RaggedTensor
    ends: tf.RaggedTensor


def as_tensor(texts: Iterable[str]) -> tf.Tensor:
    """Python strings as a tensor with the same character offsets."""
    return tf.constant([_SURROGATE.sub("\ufffd", text) for text in texts], tf.string)


def valid_utf8(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")


def cut(texts: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """The characters `starts:ends`, both `[texts, spans]`, of each text."""
    characters = tf.strings.unicode_decode(valid_utf8(texts), "UTF-8")
    origin = tf.cast(characters.row_starts(), tf.int32)[:, None]
    index = tf.ragged.range(tf.reshape(origin + starts, [-1]), tf.reshape(origin + ends, [-1]))
    spans = tf.strings.unicode_encode(index.with_values(tf.gather(characters.values, index.values)), "UTF-8")
    return tf.reshape(spans, tf.shape(starts))


def normalize(texts: tf.Tensor, do_lower_case: bool) -> tf.Tensor:
    """Rewrites texts so that spaces, and nothing else, separate the words that WordPiece sees."""
    texts = tf.strings.regex_replace(valid_utf8(texts), _SPACE, " ")
    texts = tf.strings.regex_replace(texts, _INVISIBLE, "")
    texts = tf.strings.regex_replace(texts, _CJK, r" \1 ")
    if do_lower_case:
        # NFD sorts a run of marks in quadratic time. U+034F ends a run, and goes when the accents are stripped.
        texts = tf.strings.regex_replace(texts, _LONG_RUN, "\\0\u034f")
        texts = tf_text.normalize_utf8(tf.strings.lower(texts, encoding="utf-8"), "NFD")
        texts = tf.strings.regex_replace(texts, _MARK, "")
    return tf.strings.regex_replace(texts, _PUNCTUATION, r" \1 ")


def word_spans(text: str) -> list[tuple[int, int]]:
    """The characters of each word that WordPiece would see in `text`."""
    return [word.span() for word in _WORD.finditer(text)]


def words_of(text: str) -> list[str]:
    return [word[0] for word in _WORD.finditer(text)]


def split_at_spaces(texts: tf.Tensor) -> tf.RaggedTensor:
    """`[texts]` to `[texts, (words)]`. Unlike `tf.strings.split`, a form feed is no separator."""
    words = tf.raw_ops.StringSplit(input=texts, delimiter=" ", skip_empty=True)
    count = tf.size(texts, tf.int64)
    return tf.RaggedTensor.from_value_rowids(words.values, words.indices[:, 0], count, validate=False)


class WordPieceTokenizer:
    """Splits text into word pieces exactly as Google's `FullTokenizer` does.

    Args:
        vocab_file: the path of a `vocab.txt`, or its tokens.
        do_lower_case: whether to lower the case and strip accents, as uncased models need.
    """

    def __init__(
        self, vocab_file: str | os.PathLike[str] | Sequence[str], do_lower_case: bool = True
    ) -> None:
        if isinstance(vocab_file, str | os.PathLike):
            vocab_file = vocabulary.read_vocabulary(os.fspath(vocab_file))
        self.vocab = list(vocab_file)
        self.do_lower_case = do_lower_case
        self._ids = {token: index for index, token in enumerate(self.vocab)}
        # Of repeated entries the last counts, as in the original. No word can match one with a space.
        distinct = [
            token if self._ids[token] == index and token not in ("", "##") else f"unused {index}"
            for index, token in enumerate(self.vocab)
        ]
        with tf.init_scope():
            self._continues_word = tf.constant([token.startswith("##") for token in self.vocab])
            self._wordpiece = tf_text.FastWordpieceTokenizer(
                distinct,
                no_pretokenization=True,
                max_bytes_per_word=4 * MAX_WORD_CHARACTERS,
                token_out_type=tf.int32,
            )

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """The ids of each text's word pieces, with no `[CLS]` or `[SEP]`."""
        if isinstance(texts, str):
            raise TypeError("encode takes a list of texts: write encode([text]).")
        return self.compiled_tokenize(as_tensor(texts)).to_list()

    def id_of(self, token: str) -> int:
        if token not in self._ids:
            raise UserError(f"The vocabulary has no {token}, which this job needs.")
        return self._ids[token]

    def continues_word(self, ids: tf.Tensor) -> tf.Tensor:
        """Whether each piece is one with `##`."""
        return tf.gather(self._continues_word, ids)

    @functools.cached_property
    def compiled_tokenize(self) -> tf.types.experimental.PolymorphicFunction:
        """`tokenize` as a graph, for eager callers. It releases the GIL, so threads can share it."""
        return tf.function(self.tokenize, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Strings `[texts]` to int32 ids `[texts, (pieces)]`."""
        return self._split(texts)[0]

    def tokenize_with_offsets(self, texts: tf.Tensor) -> Pieces:
        """Like `tokenize`, with each piece's place in the text as it was given.

        Normalising a character alone gives as many bytes as normalising it in context. Running
        totals of bytes, over the characters and over the pieces, therefore align the two.
        """
        texts = valid_utf8(texts)
        ids, piece_bytes = self._split(texts)
        characters = tf.strings.unicode_decode(texts, "UTF-8")
        codes, code_index = tf.unique(characters.values)
        distinct = tf.strings.unicode_encode(codes[:, None], "UTF-8")
        kept_bytes = tf.strings.length(
            tf.strings.regex_replace(normalize(distinct, self.do_lower_case), " ", "")
        )
        bytes_through = tf.cumsum(tf.gather(kept_bytes, code_index))
        piece_ends = tf.cumsum(piece_bytes)
        first = tf.searchsorted(bytes_through, piece_ends - piece_bytes, side="right")
        last = tf.searchsorted(bytes_through, piece_ends, side="left")

        # An accent that was stripped still belongs to the letter before it.
        is_stripped = tf.strings.regex_full_match(distinct, _MARK) & (kept_bytes == 0)
        letters_through = tf.cumsum(tf.cast(~tf.gather(is_stripped, code_index), tf.int32))
        after = tf.searchsorted(letters_through, tf.gather(letters_through, last), side="right")

        splits, text = tf.cast(characters.row_splits, tf.int32), ids.value_rowids()
        origin, limit = tf.gather(splits, text), tf.gather(splits, text + 1)
        return Pieces(
            ids, ids.with_values(first - origin), ids.with_values(tf.minimum(after, limit) - origin)
        )

    def _split(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Ids `[texts, (pieces)]`, and the normalised length in bytes of every piece."""
        # Most space-separated chunks repeat, so the costly normalisation runs once for each.
        chunks = split_at_spaces(texts)
        distinct, chunk_index = tf.unique(chunks.values)
        words = split_at_spaces(normalize(distinct, self.do_lower_case))
        too_long = tf.strings.length(words.values, unit="UTF8_CHAR") > MAX_WORD_CHARACTERS
        ids, starts, ends = self._wordpiece.tokenize_with_offsets(tf.where(too_long, " ", words.values))
        word = ids.value_rowids()
        piece_bytes = tf.where(
            tf.gather(too_long, word),
            tf.gather(tf.strings.length(words.values), word),
            tf.cast(ends.values - starts.values, tf.int32),
        )

        chunk_splits = tf.gather(ids.row_splits, words.row_splits)
        pieces = tf.ragged.range(
            tf.gather(chunk_splits, chunk_index), tf.gather(chunk_splits, chunk_index + 1)
        )
        text_splits = tf.gather(pieces.row_splits, chunks.row_splits)
        all_ids = tf.RaggedTensor.from_row_splits(
            tf.gather(ids.values, pieces.values), text_splits, validate=False
        )
        return all_ids, tf.gather(piece_bytes, pieces.values)
