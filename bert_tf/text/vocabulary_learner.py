"""Learns a WordPiece vocabulary with tensorflow-text's learner, from words as our tokenizer sees them."""

import collections
import logging
import math
from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf
from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

from bert_tf.text.strings import as_tensor, split_at_spaces
from bert_tf.text.vocabulary import SPECIAL_TOKENS
from bert_tf.text.wordpiece import normalize

logger = logging.getLogger(__name__)

MAX_WORDS = 1_000_000  # The learner's time and memory grow with the distinct words, so the rarest go.
MAX_TOKEN_CHARACTERS = 50


def count_words(batches: Iterable[Sequence[str]], do_lower_case: bool) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for texts in batches:
        words, _, repeats = tf.unique_with_counts(
            split_at_spaces(normalize(as_tensor(texts), do_lower_case)).values
        )
        counts.update(dict(zip(map(bytes.decode, words.numpy()), repeats.numpy().tolist(), strict=True)))
        if len(counts) > 4 * MAX_WORDS:
            counts = collections.Counter(dict(counts.most_common(2 * MAX_WORDS)))
    return counts


def learn_vocabulary(counts: collections.Counter[str], size: int) -> list[str]:
    """The special tokens, the alphabet, then pieces by falling count: `size` in all, if the words allow."""
    # A quarter is kept for longer pieces, as Chinese alone could fill any vocabulary with characters.
    alphabet = _alphabet(counts, room=(size - len(SPECIAL_TOKENS)) * 3 // 4)
    known = set(alphabet)
    words = [(word, count) for word, count in counts.most_common() if known.issuperset(word)]
    if unknown := counts.total() - sum(count for _, count in words):
        logger.warning(
            "The rarest characters don't fit, so %.2g%% of words will be [UNK]. A larger size holds more.",
            100 * unknown / counts.total(),
        )
    words = [(word, count) for word, count in words if 1 < len(word) <= MAX_TOKEN_CHARACTERS][:MAX_WORDS]
    return [*SPECIAL_TOKENS, *alphabet, *_pieces(words, size - len(SPECIAL_TOKENS) - len(alphabet))]


def _alphabet(counts: Mapping[str, int], room: int) -> list[str]:
    """The most frequent characters that fit, with a `##` form of those that can stand inside a word."""
    frequency: collections.Counter[str] = collections.Counter()
    for word, count in counts.items():
        for character in word:
            frequency[character] += count
    characters = [character for character, _ in frequency.most_common()]
    # Punctuation and Chinese characters are always words by themselves.
    words_when_doubled = split_at_spaces(normalize(as_tensor(2 * c for c in characters), False)).row_lengths()
    tokens: list[str] = []
    for character, words in zip(characters, words_when_doubled.numpy(), strict=True):
        forms = [character] if words > 1 else [character, f"##{character}"]
        if len(tokens) + len(forms) > room:
            break
        tokens += forms
    return sorted(tokens, key=lambda token: (len(token), token))


def _pieces(words: list[tuple[str, int]], wanted: int) -> list[str]:
    """Searches for the count above which the learner keeps just enough pieces, and trims the rest.

    The learner's own search halves a range of ten million, at a full pass a step, and ends short of the size.
    """
    # The other parameters are only for that search, and have no defaults.
    unused = dict.fromkeys(learner.Params._fields)
    settings = learner.Params(**unused)._replace(
        num_iterations=4,
        max_token_length=MAX_TOKEN_CHARACTERS,
        include_joiner_token=True,
        joiner="##",
        reserved_tokens=[],
    )
    low, high = 1, max(1, sum(count for _, count in words) // wanted)
    best: list[str] = []
    while low <= high and not wanted <= len(best) <= 1.05 * wanted:
        threshold = math.isqrt(low * high)
        learnt = learner.learn_with_thresh(words, threshold, settings)
        pieces = [token for token in learnt if len(token.removeprefix("##")) > 1]
        logger.info("%s pieces have a count of %s or more.", f"{len(pieces):,}", f"{threshold:,}")
        if len(pieces) >= wanted:
            best, low = pieces, threshold + 1
        else:
            best, high = max(best, pieces, key=len), threshold - 1
    return best[:wanted]
