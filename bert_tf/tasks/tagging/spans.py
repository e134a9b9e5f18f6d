"""Entities as spans of characters, as Doccano, Prodigy, Label Studio and spaCy write them."""

import bisect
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


class Span(NamedTuple):
    start: int
    end: int
    type: str
    text: str | None


class Annotated(NamedTuple):
    text: str
    spans: list[Span]
    where: str


def holds_spans(cell: Any) -> bool:
    value = literals.parse(cell)
    return isinstance(value, dict) or (
        isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)
    )


def items_in(cell: Any, where: str) -> list[Any]:
    value = [] if is_blank(cell) else literals.parse(cell)
    value = value.get("entities", [value]) if isinstance(value, dict) else value
    if not isinstance(value, list):
        raise UserError(
            f'{where} has {str(value)[:40]!r} where spans should be. Write a list of [start, end, "TYPE"].'
        )
    return value


def read_span(item: Any, where: str) -> Span:
    parts = [*item, None] if isinstance(item, list) and len(item) == 3 else [None] * 4
    if isinstance(item, dict):
        parts = [
            next((item[key] for key in keys if item.get(key) is not None), None) for keys in _KEYS.values()
        ]
    start, end, kind = as_whole_number(parts[0]), as_whole_number(parts[1]), parts[2]
    if start is None or end is None:
        raise UserError(
            f"{where} has the span {str(item)[:60]}, without a start and an end in characters. "
            'Write it as [start, end, "TYPE"], or as an object with start, end and label.'
        )
    if isinstance(kind, list) and len(kind) > 1:
        raise UserError(f"{where} has two labels for one span: {str(kind)[:60]}. Keep one.")
    kind = next(iter(kind), None) if isinstance(kind, list) else kind
    name = UNTYPED if is_blank(kind) else as_text(kind, "label", where).strip()
    return Span(start, end, name, parts[3] if isinstance(parts[3], str) else None)


def written_like(example: Any, span: Span) -> Any:
    """`span` in the shape of `example`, which is one of the file's."""
    if isinstance(example, list):
        return list(span[:3])
    keys = [next((key for key in keys if key in example), None) for keys in _KEYS.values()]
    item = {key: value for key, value in zip(keys, span, strict=True) if key}
    return item | ({"labels": [span.type]} if "labels" in item else {} if keys[2] else {"label": span.type})


def unit_of(rows: Iterable[Annotated]) -> str:
    """What the offsets count: the unit in which most spans have their text, or meet the boundaries of words."""
    return offsets.best_unit((row.text, functools.partial(_are_right, row)) for row in rows if row.spans)


def _are_right(row: Annotated, convert: offsets.Converter) -> list[bool]:
    words = word_spans(row.text)
    starts, ends = ({word[side] for word in words} for side in (0, 1))
    places = ((span, convert(span.start), convert(span.end)) for span in row.spans)
    return [
        row.text[start:end] == span.text if span.text else start in starts and end in ends
        for span, start, end in places
    ]


def as_sentences(rows: Sequence[Annotated]) -> Iterator[Sentence]:
    """Each text's words, as the model will find them in raw text, tagged by the spans that touch them."""
    if (unit := unit_of(rows)) != offsets.CHARACTERS:
        log.info("From %s on, the spans' offsets count %s.", rows[0].where, unit)
    outcomes = {
        "moved": "don't have their text at their offsets, and were found nearby",
        "widened": "don't meet the boundaries of words, and take the whole words that they touch",
        "empty": "hold no word, and are left out",
        "overlaps": "overlap one that is at least as long, and are left out",
    }
    affected: dict[str, list[str]] = {name: [] for name in outcomes}
    for row in rows:
        words, convert = word_spans(row.text), offsets.converter(row.text, unit)
        starts, ends, tags = [start for start, _ in words], [end for _, end in words], ["O"] * len(words)
        for span in sorted(dict.fromkeys(row.spans), key=lambda span: (span.start - span.end, span.start)):
            start, end = convert(span.start), convert(span.end)
            if (
                span.text
                and row.text[start:end].strip() != span.text.strip()
                and (found := offsets.find(row.text, span.text, start))
            ):
                start, end = found
                affected["moved"].append(row.where)
            if not 0 <= start <= end <= len(row.text):
                raise UserError(
                    f"{row.where} has a span from {span.start} to {span.end}, but its text has "
                    f"{len(row.text)} characters. Correct it."
                )
            first, stop = bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)
            if first >= stop or start == end:
                affected["empty"].append(row.where)
            elif tags[first] != "O" or tags[stop - 1] != "O":  # Longer spans came first, so none lies within.
                affected["overlaps"].append(row.where)
            else:
                tags[first:stop] = [f"B-{span.type}", *[f"I-{span.type}"] * (stop - first - 1)]
                affected["widened"] += [row.where] * (starts[first] < start or ends[stop - 1] > end)
        yield Sentence(tuple(row.text[start:end] for start, end in words), tuple(tags), row.where)
    total = sum(len(row.spans) for row in rows)
    misfits = sum(len(affected[name]) for name in ("widened", "empty", "overlaps"))
    if 4 * misfits > 3 * total > 3 and all(
        span.end <= len(word_spans(row.text)) for row in rows for span in row.spans
    ):
        raise UserError(
            f"From {rows[0].where} on, {misfits} of {total} spans don't fit the words. Their offsets seem to "
            "count tokens. Give offsets in characters, or a tag for each token."
        )
    for name, places in affected.items():
        if places:
            log.warning("%d of %d spans %s. The first: %s.", len(places), total, outcomes[name], places[0])
