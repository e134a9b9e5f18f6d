"""Each word's weight in a classifier's answer: how far the answer's log odds fall when the word is deleted.

It needs only answers, so it is the same for a model folder and for every export.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

Answer = dict[str, Any]
Record = Mapping[str, Any]
Span = tuple[int, int]

# For one text. A longer one loses neighbouring words together, and they share the weight.
MOST_DELETIONS = 100
# Thai, Lao, kana and Han: each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_PUNCTUATION = ".,;:!?()[]\"'“”‘’«»。，、；：！？"
_WORDS_KEYS = {"text": "words", "text_b": "words_b"}


def explained(
    records: Iterable[Record],
    answer: Callable[[Sequence[Record]], Iterable[Answer]],
    most_deletions: int = MOST_DELETIONS,
) -> Iterator[Answer]:
    """Each record's answer with `words`, and for a pair `words_b`. Each has `text`, `start`, `end` and `weight`."""
    for record in records:
        groups = [
            (name, group)
            for name in _WORDS_KEYS
            if name in record
            for group in _in_groups(_words(record[name]), most_deletions)
        ]
        shortened = [
            {**record, name: record[name][: group[0][0]] + record[name][group[-1][1] :]}
            for name, group in groups
        ]
        # It stops at the last answer, before any warning about truncated inputs.
        whole, *others = itertools.islice(answer([record, *shortened]), 1 + len(groups))
        words: dict[str, list[Answer]] = {key: [] for name, key in _WORDS_KEYS.items() if name in record}
        for (name, group), other in zip(groups, others, strict=True):
            weight = round((_support(whole, whole) - _support(other, whole)) / len(group), 4)
            words[_WORDS_KEYS[name]] += [
                {"text": record[name][start:end], "start": start, "end": end, "weight": weight}
                for start, end in group
            ]
        yield whole | words


def _words(text: str) -> list[Span]:
    spans = []
    for found in _WORD.finditer(text):
        word = found[0].strip(_PUNCTUATION)
        if word:
            start = found.start() + found[0].index(word)
            spans.append((start, start + len(word)))
    return spans


def _in_groups(spans: list[Span], most: int) -> list[list[Span]]:
    size = max(math.ceil(len(spans) / most), 1)
    return [spans[start : start + size] for start in range(0, len(spans), size)]


def _support(answer: Answer, whole: Answer) -> float:
    """The log odds in `answer` of the label of `whole`, or of its likeliest. For a regressor, its first number."""
    if "probabilities" not in whole:
        return answer["score"] if "score" in answer else next(iter(answer["scores"].values()))
    label, shown = whole["label"], answer["probabilities"]
    if not isinstance(label, str):
        label = max(whole["probabilities"], key=whole["probabilities"].get)
    # A label that --top_k leaves out is no likelier than those that it shows.
    probability = shown.get(label, min(*shown.values(), abs(1 - sum(shown.values()))))
    probability = min(max(probability, 1e-7), 1 - 1e-7)
    return math.log(probability / (1 - probability))
