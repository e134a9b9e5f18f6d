"""Splitting a text of any script into the terms that BM25 counts."""

import functools
import itertools
import logging
import unicodedata
from typing import Any

import regex
import Stemmer

_STOP_WORD_LISTS = {
    "da": "DANISH",
    "de": "GERMAN",
    "en": "EN",
    "es": "SPANISH",
    "fr": "FRENCH",
    "it": "ITALIAN",
    "nl": "DUTCH",
    "no": "NORWEGIAN",
    "pt": "PORTUGUESE",
    "ru": "RUSSIAN",
    "sv": "SWEDISH",
    "tr": "TURKISH",
}

# These scripts put no spaces between words. Korean does, but it joins particles to its words.
_UNSPACED = r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD_CHARACTER = r"[\p{L}\p{M}\p{N}]"
_RUN = regex.compile(rf"([{_WORD_CHARACTER}&&{_UNSPACED}]+)|([{_WORD_CHARACTER}--{_UNSPACED}]+)", regex.V1)
_LETTER_WITH_MARKS = regex.compile(r"\X")
_CAN_BE_A_WORD = regex.compile(r"[\p{Han}\p{Hangul}]")
_SYMBOL = regex.compile(r"[™℠\u200b]")  # They end a word, but would be joined to it by the steps below.
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")  # Such as the soft hyphen.
# Latin, Greek and Cyrillic accents, and the vowel points of Hebrew and Arabic. Writers often leave them out.
_ACCENT = regex.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0652]")


def _has_stemmer(language: str) -> bool:
    try:
        Stemmer.Stemmer(language)
    except KeyError:
        return False
    return True


class Analyzer:
    """Turns texts of one language into stems, without stop words, letter case and accents.

    >>> Analyzer("en").terms("The ＣＡＦÉＳ of 北京")
    ['cafe', '北京', '北', '京']
    """

    def __init__(self, language: str) -> None:
        if not _has_stemmer(language):  # The Latin words in a Japanese or Thai text are mostly English.
            language = "en"
        self._stemmer, self._stop_words = Stemmer.Stemmer(language), _stop_words(language)
        self._is_english = language == "en"

    def terms(self, text: str) -> list[str]:
        text = _INVISIBLE.sub("", _SYMBOL.sub(" ", text))
        text = unicodedata.normalize("NFKC", text).replace("İ", "i").casefold()
        if self._is_english:  # The other stemmers need the accents, and this one stumbles on them.
            text = _without_accents(text)
        found = []
        for unspaced, word in _RUN.findall(text):
            if unspaced:
                found += _bigrams(unspaced)
            elif word not in self._stop_words:
                found.append(_without_accents(self._stemmer.stemWord(word)))
        return [term for term in found if term]


def _bigrams(run: str) -> list[str]:
    """Pairs of neighbouring letters match words without a dictionary, as in Lucene's CJK analyzer."""
    letters = _LETTER_WITH_MARKS.findall(run)
    if len(letters) == 1:
        return letters
    pairs = [first + second for first, second in itertools.pairwise(letters)]
    return pairs + _CAN_BE_A_WORD.findall(run)


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)))


@functools.cache
def _stop_words(language: str) -> frozenset[str]:
    if language not in _STOP_WORD_LISTS:
        return frozenset()
    words = getattr(import_bm25s().stopwords, f"STOPWORDS_{_STOP_WORD_LISTS[language]}")
    return frozenset(word.casefold() for word in words)


def import_bm25s() -> Any:
    import bm25s  # Slow to import.

    logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets itself to DEBUG.
    return bm25s
