"""Entities as spans of characters, as labelling tools write them, and the tags that they give to words."""

import bisect
import collections
import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bert_tf.data import literals, offsets
from bert_tf.data.cells import as_text, as_whole_number, is_blank
from bert_tf.errors import UserError
from bert_tf.tasks.tagging.tags import UNTYPED, Sentence
from bert_tf.text.wordpiece import word_spans

log = logging.getLogger(__name__)

# The keys that tools give each part of a span.
_KEYS = {
    "start": ("start", "start_offset", "startOffset", "begin"),
    "end": ("end", "end_offset", "endOffset"),
    "type": ("label", "labels", "type", "entity_group", "entity", "tag"),
    "text": ("text", "word"),
}
# What can happen to a span on its way to tags.
_MOVED = "don't have their text at their offsets, and were found nearby"
_WIDENED = "don't meet the boundaries of words, and take the whole words that they touch"
_EMPTY = "hold no word, and must be left out"
_OVERLAPPING = "overlap one that is at least as long, and must be left out"
_MOST_LOST = 0.02  # The share of spans that may get no tag, as slips of the annotators.


class Span(NamedTuple):
    start: int
    end: int
    type: str
    text: str | None


class Annotated(NamedTuple):
    text: str
    spans: list[Span]
    where: str


def items_in(cell: Any) -> list[Any]:
    """The spans of a cell as they are written: a list of them, one alone, or spaCy's `{"entities": [...]}`."""
    value = [] if is_blank(cell) else literals.parse(cell)
    if isinstance(value, dict):
        value = value.get("entities", value)
    return value if isinstance(value, list) else [value]


def is_typed_span(item: Any) -> bool:
    parts = _parts(item)
    return as_whole_number(parts.get("start")) is not None and "end" in parts and "type" in parts


def read_span(item: Any, where: str) -> Span:
    parts = _parts(item)
    start, end = as_whole_number(parts.get("start")), as_whole_number(parts.get("end"))
    if start is None or end is None:
        raise UserError(
            f"{where} has the span {str(item)[:60]}, without a start and an end in characters. "
            'Write it as [start, end, "TYPE"], or as an object with start, end and label.'
        )
    kind, text = parts.get("type"), parts.get("text")
    if isinstance(kind, list):
        if len(kind) > 1:
            raise UserError(f"{where} has two labels for one span: {str(kind)[:60]}. Keep one.")
        kind = kind[0] if kind else None
    name = UNTYPED if is_blank(kind) else as_text(kind, "label", where).strip()
    return Span(start, end, name, text if isinstance(text, str) else None)


def _parts(item: Any) -> dict[str, Any]:
    """Those parts of a span that it has, by the names in `_KEYS`."""
    if isinstance(item, list) and len(item) == 3:
        return dict(zip(_KEYS, item, strict=False))
    if not isinstance(item, dict):
        return {}
    return {
        part: item[key] for part, keys in _KEYS.items() for key in keys[::-1] if item.get(key) is not None
    }


def written_like(example: Any, span: Span) -> Any:
    """`span` in the shape of `example`, which is one of the file's."""
    if isinstance(example, list):
        return [span.start, span.end, span.type]
    item = {}
    for part, value in span._asdict().items():
        key = next((key for key in _KEYS[part] if key in example), "label" if part == "type" else None)
        if key:
            item[key] = [value] if key == "labels" else value
    return item


def unit_of(rows: Iterable[Annotated]) -> str:
    """What the offsets count: the unit in which most spans have their text, or meet the boundaries of words."""
    return offsets.best_unit((row.text, functools.partial(_are_right, row)) for row in rows if row.spans)


def _are_right(row: Annotated, convert: offsets.Converter) -> list[bool]:
    words = word_spans(row.text)
    starts, ends = {start for start, _ in words}, {end for _, end in words}
    return [
        row.text[convert(span.start) : convert(span.end)] == span.text
        if span.text
        else convert(span.start) in starts and convert(span.end) in ends
        for span in row.spans
    ]


def as_sentences(rows: Sequence[Annotated], keeps_longest: bool) -> Iterator[Sentence]:
    """Each text's words, as the model will find them in raw text, tagged by the spans that touch them."""
    unit = unit_of(rows)
    if unit != offsets.CHARACTERS:
        log.info("From %s on, the spans' offsets count %s.", rows[0].where, unit)
    affected = collections.defaultdict(list)  # The places of the spans, by what happened to them.
    for row in rows:
        sentence, outcomes = _tagged(row, offsets.converter(row.text, unit))
        for outcome in outcomes:
            affected[outcome].append(row.where)
        yield sentence

    total = sum(len(row.spans) for row in rows)
    misfits = sum(len(places) for outcome, places in affected.items() if outcome != _MOVED)
    could_count_tokens = (span.end <= len(word_spans(row.text)) for row in rows for span in row.spans)
    if total > 1 and misfits > 0.75 * total and all(could_count_tokens):
        raise UserError(
            f"From {rows[0].where} on, {misfits} of {total} spans don't fit the words. Their offsets seem to "
            "count tokens. Give offsets in characters, or a tag for each token."
        )
    for outcome, places in affected.items():
        is_lost = outcome == _EMPTY or (outcome == _OVERLAPPING and not keeps_longest)
        if is_lost and len(places) > max(2, _MOST_LOST * total):
            remedy = (
                "Check the offsets."
                if outcome == _EMPTY
                else "To go on without them, give --keep_longest_spans."
            )
            raise UserError(f"{len(places)} of {total} spans {outcome}. The first: {places[0]}. {remedy}")
        log.warning("%d of %d spans %s. The first: %s.", len(places), total, outcome, places[0])


def _tagged(row: Annotated, convert: offsets.Converter) -> tuple[Sentence, list[str]]:
    """The row as a sentence, and what happened to those of its spans that didn't fit."""
    words = word_spans(row.text)
    starts, ends = [start for start, _ in words], [end for _, end in words]
    tags, outcomes = ["O"] * len(words), []
    longest_first = sorted(dict.fromkeys(row.spans), key=lambda span: (span.start - span.end, span.start))
    for span in longest_first:
        start, end = convert(span.start), convert(span.end)
        if span.text and row.text[start:end].strip() != span.text.strip():
            found = offsets.find(row.text, span.text, start)
            if found:
                start, end = found
                outcomes.append(_MOVED)
        if not 0 <= start <= end <= len(row.text):
            raise UserError(
                f"{row.where} has a span from {span.start} to {span.end}, but its text has "
                f"{len(row.text)} characters. Correct it."
            )
        first, stop = bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)
        if first >= stop or start == end:
            outcomes.append(_EMPTY)
        elif tags[first] != "O" or tags[stop - 1] != "O":  # Longer spans came first, so none lies within.
            outcomes.append(_OVERLAPPING)
        else:
            tags[first:stop] = [f"B-{span.type}"] + [f"I-{span.type}"] * (stop - first - 1)
            if starts[first] < start or ends[stop - 1] > end:
                outcomes.append(_WIDENED)
    return Sentence(tuple(row.text[start:end] for start, end in words), tuple(tags), row.where), outcomes
