"""BERT's own tokenizer, WordPiece, as a TensorFlow graph that splits exactly as Google's `FullTokenizer` does."""

import re
from collections.abc import Sequence

import regex
import tensorflow as tf
import tensorflow_text as tf_text

from bert_tf.text import added_tokens
from bert_tf.text.arrays import row_ids
from bert_tf.text.spec import TokenizerSpec
from bert_tf.text.strings import Pieces, as_tensor, split_at_spaces, spread, valid_utf8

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


def normalize(texts: tf.Tensor, do_lower_case: bool, spec: TokenizerSpec = TokenizerSpec()) -> tf.Tensor:  # noqa: B008
    """Rewrites texts so that spaces, and nothing else, separate the words that WordPiece sees."""
    return _set_punctuation_apart(_clean(texts, do_lower_case, spec))


def _clean(texts: tf.Tensor, do_lower_case: bool, spec: TokenizerSpec) -> tf.Tensor:
    texts = tf.strings.regex_replace(valid_utf8(texts), _SPACE, " ")
    texts = tf.strings.regex_replace(texts, _INVISIBLE, "")
    chinese = _CJK
    if spec.cleans_as_transformers:
        # It drops private-use characters, has no final sigma, and misses the first 256 of CJK Extension E.
        texts = tf.strings.regex_replace(texts, r"\p{Co}", "")
        texts = tf.strings.regex_replace(texts, "Σ", "σ") if do_lower_case else texts
        chinese = _CJK.replace(r"\x{2CEAF}", r"\x{2B81F}\x{2B920}-\x{2CEAF}")
    if spec.split_chinese:
        texts = tf.strings.regex_replace(texts, chinese, r" \1 ")
    if not (do_lower_case if spec.strip_accents is None else spec.strip_accents):
        return tf.strings.lower(texts, encoding="utf-8") if do_lower_case else texts
    # NFD sorts a run of marks in quadratic time. U+034F ends a run, and goes when the accents are stripped.
    texts = tf.strings.regex_replace(texts, _LONG_RUN, "\\0\u034f")
    texts = tf_text.normalize_utf8(
        tf.strings.lower(texts, encoding="utf-8") if do_lower_case else texts, "NFD"
    )
    return tf.strings.regex_replace(texts, _MARK, "")


def _set_punctuation_apart(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(texts, _PUNCTUATION, r" \1 ")


def word_spans(text: str) -> list[tuple[int, int]]:
    """The characters of each word that WordPiece would see in `text`."""
    return [word.span() for word in _WORD.finditer(text)]


def words_of(text: str) -> list[str]:
    return [word[0] for word in _WORD.finditer(text)]


def word_starts(texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """For each character, whether such a word begins there, and whether it is a space."""
    characters = tf.strings.unicode_decode(valid_utf8(texts), "UTF-8")
    codes, index = tf.unique(characters.values)
    distinct = tf.strings.unicode_encode(codes[:, None], "UTF-8")
    is_space, stands_alone = (
        tf.gather(tf.strings.regex_full_match(distinct, pattern), index)
        for pattern in (_SPACE, f"{_CJK}|{_PUNCTUATION}")
    )
    follows_break = tf.roll(is_space | stands_alone, 1, 0) | (
        tf.ragged.range(characters.row_lengths()).values == 0
    )
    return characters.with_values(~is_space & (stands_alone | follows_break)), characters.with_values(
        is_space
    )


class WordPiece:
    """It also finds the added tokens that are `normalized`, since those are looked for in the cleaned text."""

    def __init__(self, vocab: Sequence[str], do_lower_case: bool, spec: TokenizerSpec) -> None:
        self._lower, self._spec = do_lower_case, spec
        ids = {token: index for index, token in enumerate(vocab)}
        # Of repeated entries the last counts, as in the original. No word can match one with a space.
        distinct = [
            token if ids[token] == index and token not in ("", "##") else f"unused {index}"
            for index, token in enumerate(vocab[: spec.count_pieces(vocab)])
        ]
        self._wordpiece = tf_text.FastWordpieceTokenizer(
            distinct,
            no_pretokenization=True,
            max_bytes_per_word=4 * spec.max_word_characters,
            token_out_type=tf.int32,
            unknown_token=spec.special.unk,
        )
        normalized = [token for token in spec.added if token.normalized]
        cleaned = (
            _clean(as_tensor(token.content for token in normalized), do_lower_case, spec).numpy()
            if normalized
            else []
        )
        by_content = {
            text.decode(): token for text, token in zip(cleaned, normalized, strict=True) if text.strip()
        }
        self._added = [token._replace(content=content) for content, token in by_content.items()]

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
            tf.strings.regex_replace(_clean(distinct, self._lower, self._spec), " ", "")
        )
        bytes_through = tf.cumsum(tf.gather(kept_bytes, code_index))
        piece_ends = tf.cumsum(piece_bytes)
        first = tf.searchsorted(bytes_through, piece_ends - piece_bytes, side="right")
        last = tf.searchsorted(bytes_through, piece_ends, side="left")

        # An accent that was stripped still belongs to the letter before it.
        is_stripped = tf.strings.regex_full_match(distinct, _MARK) & (kept_bytes == 0)
        letters_through = tf.cumsum(tf.cast(~tf.gather(is_stripped, code_index), tf.int32))
        after = tf.searchsorted(letters_through, tf.gather(letters_through, last), side="right")

        splits, text = tf.cast(characters.row_splits, tf.int32), row_ids(ids.row_splits)
        origin, limit = tf.gather(splits, text), tf.gather(splits, text + 1)
        return Pieces(
            ids, ids.with_values(first - origin), ids.with_values(tf.minimum(after, limit) - origin)
        )

    def _split(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Ids `[texts, (pieces)]`, and the normalised length in bytes of every piece."""
        if any(" " in token.content for token in self._added):
            chunks = tf.RaggedTensor.from_row_splits(
                texts, tf.range(tf.size(texts, tf.int64) + 1), validate=False
            )
        else:
            chunks = split_at_spaces(texts)
        distinct, chunk_index = tf.unique(chunks.values)
        cleaned = _clean(distinct, self._lower, self._spec)
        if self._added:
            parts, added_ids = added_tokens.split(cleaned, self._added)
            whole = tf.strings.regex_replace(parts.values, " ", "")
            words = split_at_spaces(tf.where(added_ids >= 0, whole, _set_punctuation_apart(parts.values)))
            word_ids, word_splits = (
                tf.gather(added_ids, row_ids(words.row_splits)),
                tf.gather(words.row_splits, parts.row_splits),
            )
        else:
            words = split_at_spaces(_set_punctuation_apart(cleaned))
            word_splits = words.row_splits
        is_whole = tf.strings.length(words.values, unit="UTF8_CHAR") > self._spec.max_word_characters
        is_whole = is_whole | (word_ids >= 0) if self._added else is_whole
        # No piece has a space, so such a word gives one [UNK].
        ids, starts, ends = self._wordpiece.tokenize_with_offsets(tf.where(is_whole, " ", words.values))
        word, values = row_ids(ids.row_splits), ids.values
        if self._added:
            values = tf.where(tf.gather(word_ids, word) >= 0, tf.gather(word_ids, word), values)
        piece_bytes = tf.where(
            tf.gather(is_whole, word),
            tf.gather(tf.strings.length(words.values), word),
            tf.cast(ends.values - starts.values, tf.int32),
        )
        pieces = spread(tf.gather(ids.row_splits, word_splits), chunk_index, chunks)
        return pieces.with_values(tf.gather(values, pieces.values)), tf.gather(piece_bytes, pieces.values)
