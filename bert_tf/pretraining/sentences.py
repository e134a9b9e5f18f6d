"""Breaks a paragraph into sentences, by rule.

BERT's segments are runs of sentences, so a rare wrong break costs little, and speed matters more.
"""

import itertools
import re
from collections.abc import Iterator

_CLOSERS = "\"'”’»)\\]）」』》】"
_ABBREVIATIONS = (
    "Mr|Mrs|Ms|Dr|Prof|St|Mt|Ft|Jr|Sr|Gen|Col|Lt|Sgt|Capt|Maj|Adm|Rev|Gov|Sen|Rep|Hon|Messrs|Mme|"
    "No|Nos|Vol|Fig|Eq|Op|Ch|Inc|Ltd|Co|Corp|Bros|Jan|Feb|Aug|Sept|Oct|Nov|Dec|"
    "no|vol|fig|pp|vs|cf|ca|al|approx|bzw|Nr"
)

# Chinese and Japanese stops need no space after them. The others do, which spares "3.14" and "a.com".
_STOP = re.compile(
    rf"[.!?…।؟۔።。！？](?:(?<=[。！？])[。！？]*[{_CLOSERS}]*|[{_CLOSERS}]*(?=\s+(\S)))",
)
_SHORTENED = re.compile(rf"(?<![\w'’])(?:[^\W\d]|{_ABBREVIATIONS})$")
_ENDING = re.compile(rf"[.!?…।؟۔።。！？][{_CLOSERS}\s]*$")


def break_sentences(paragraph: str) -> Iterator[str]:
    """The sentences of a paragraph. Only the white space between them is lost."""
    start = 0
    for stop in _STOP.finditer(paragraph):
        following, at = stop[1], stop.start()
        if following and (following.islower() or following in ",;:.)"):
            continue
        if stop[0] == "." and _SHORTENED.search(paragraph, max(at - 6, 0), at):
            continue
        yield paragraph[start : stop.end()].strip()
        start = stop.end()
    if rest := paragraph[start:].strip():
        yield rest


def has_several_sentences(text: str) -> bool:
    return len(list(itertools.islice(break_sentences(text), 2))) > 1


def ends_sentence(text: str) -> bool:
    return bool(_ENDING.search(text[-8:]))
