"""Telling the language of some texts."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

SAMPLE_SIZE = 200  # The texts that are enough to tell.
_SAMPLE_CHARACTERS = 200
_NO_LANGUAGE = ("und", "zxx")  # Undetermined, and no language at all.
_SURE, _MOST_FOREIGN = 0.9, 0.15


def language_of(texts: Iterable[str]) -> str:
    """The code of the language that the first texts are in, such as "de". It is "en" if that is not plain."""
    language, _ = _identifier().classify(b" ".join(_sample(texts)))
    return "en" if language in _NO_LANGUAGE else language


def is_english(texts: Iterable[str]) -> bool:
    """Whether an English model will do for the first texts: all but a few of them are English."""
    texts = list(itertools.islice(texts, SAMPLE_SIZE))
    guesses = map(_identifier().classify, _sample(texts))
    foreign = sum(chance > _SURE and language not in ("en", *_NO_LANGUAGE) for language, chance in guesses)
    return language_of(texts) == "en" and foreign <= _MOST_FOREIGN * len(texts)


def _sample(texts: Iterable[str]) -> list[bytes]:
    return [
        text[:_SAMPLE_CHARACTERS].encode(errors="replace") for text in itertools.islice(texts, SAMPLE_SIZE)
    ]


@functools.cache
def _identifier() -> Any:
    from py3langid import langid  # Slow to import.

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True, min_confidence=0.5)
