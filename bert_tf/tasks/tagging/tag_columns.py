"""Which columns of a table hold the words and the tags, and what each of its rows stands for."""

import re
from collections.abc import Sequence
from typing import Any

from bert_tf.data import literals
from bert_tf.data.cells import as_whole_number, is_blank
from bert_tf.data.table import Table
from bert_tf.errors import UserError
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging import spans
from bert_tf.tasks.tagging.tag_tables import (
    SENTENCE_IDS,
    SentenceRows,
    SpanRows,
    TagTable,
    WordRows,
    items_in,
)
from bert_tf.tasks.tagging.tags import entity_types, standard

# The names that each column may have, best first.
WORDS = ("tokens", "words", "token", "word", "form")
TEXTS = ("text", "sentence", "content", "data")
TAGS = ("ner", "ner_tags", "tags", "labels", "ner_tag", "tag", "label", "ner_labels", "iob", "bio", "entity")
SPANS = ("spans", "entities", "ents", "label", "labels", "annotations")
NAMES = (*WORDS, *TEXTS, *TAGS, *SPANS, *SENTENCE_IDS)
_OF_ENTITIES = re.compile(r"(^|[\W_])ner([\W_]|$)", re.IGNORECASE)  # As in fine_ner_tags.
_SAMPLE_CELLS = 200


def open_tag_table(table: Table, options: TagOptions, labelled: bool) -> TagTable:
    """Chooses the columns by the flags, by their names and by their first cells."""
    samples = _samples(table)
    texts = _named(table, TEXTS, options.text_column, "--text_column")
    # Prodigy's tokens are objects, which stand beside the text that its spans count in.
    words = [at for at in _named(table, WORDS, options.text_column, None) if not _are_nested(samples[at])]
    if not (words or texts):
        raise table.error(
            "has no column of words or texts", "Call it tokens, word or text, or name it in --text_column."
        )
    words_at = (words or texts)[0]
    sample = samples[words_at]
    if labelled and not sample:
        raise table.error(f"has nothing in {table.columns[words_at]!r}", "Check --text_column.")
    are_lists = any(isinstance(literals.parse(cell), list) for cell in sample)
    are_texts = not are_lists and 2 * sum(" " in str(cell) for cell in sample) > len(sample)
    # A column called `text` may hold words too: in lists, or one on each row beside a sentence's id.
    has_ids = any(table.find(name) not in (None, words_at) for name in SENTENCE_IDS)
    is_raw = words_at in texts and not are_lists and (are_texts or not has_ids)

    flag = "--tag_column" if labelled else None
    named_tags = _named(table, TAGS, options.tag_column, flag)
    named_spans = _named(table, SPANS, options.tag_column, flag)
    # Without --tag_column, a column of any name may hold tags or spans, unless `run_ner` predicted it.
    others = [
        at for at, name in enumerate(table.columns) if at != words_at and not name.startswith("predicted_")
    ]
    if options.tag_column:
        others = []
    tags = _tag_columns(table, samples, named_tags, others)
    if are_texts:  # One number or letter for a whole text is no tag.
        tags = [at for at in tags if any(len(items_in(cell)) > 1 for cell in samples[at])]
    listed = _span_columns(samples, named_spans, others)

    opened: TagTable
    if not tags and (is_raw or (texts and listed and words_at != texts[0])):
        opened = SpanRows(table, options, texts[0], _only(table, listed, labelled))
    else:
        if labelled and not tags:
            tags = named_tags[:1]  # Reading it will name its first cell that is no tag.
        layout = SentenceRows if are_lists or are_texts else WordRows
        opened = layout(table, options, words_at, _only(table, tags, labelled))
    table.log_roles(opened.roles())
    return opened


def _tag_columns(table: Table, samples: list[list[Any]], named: list[int], others: list[int]) -> list[int]:
    """The columns of tags, less those that stand beside another and have only O or phrases."""
    found, with_entities = [], []
    for at in dict.fromkeys(named + others):
        items = [str(item) for cell in samples[at] for item in items_in(cell)]
        may_be_numbers = at in named or _OF_ENTITIES.search(table.columns[at])
        numbers = sum(as_whole_number(item) is not None for item in items) if may_be_numbers else 0
        if items and 2 * (numbers + sum(bool(standard(item)) for item in items)) >= len(items):
            found.append(at)
            if at in named[:1] or numbers or entity_types(items):
                with_entities.append(at)
    return with_entities or found[:1]


def _span_columns(samples: list[list[Any]], named: list[int], others: list[int]) -> list[int]:
    """The columns of spans or, if there are none, an empty one with a usual name."""
    found = [at for at in named if _are_nested(samples[at])]
    for at in others:
        items = (item for cell in samples[at] for item in spans.items_in(cell))
        if at not in found and any(map(spans.is_typed_span, items)):
            found.append(at)
    return found or [at for at in named if not samples[at]][:1]


def _only(table: Table, positions: Sequence[int], labelled: bool) -> int | None:
    if labelled and len(positions) > 1:
        names = " and ".join(repr(table.columns[at]) for at in positions)
        raise UserError(f"{table} has tags or spans in {names}. Choose one with --tag_column.")
    return positions[0] if positions else None


def _samples(table: Table) -> list[list[Any]]:
    """Each column's first cells that are not empty. Entities may be rare, so this can take the whole table."""
    samples: list[list[Any]] = [[] for _ in table.columns]
    is_empty = True
    for _, cells in table.rows():
        is_empty = False
        for sample, cell in zip(samples, cells, strict=True):
            if len(sample) < _SAMPLE_CELLS and not is_blank(cell) and cell not in ([], "[]"):
                sample.append(cell)
            elif isinstance(cell, str) and cell.startswith("B-") and len(sample) == _SAMPLE_CELLS:
                sample.append(cell)  # A column of single tags may begin with many an O.
    if is_empty:
        raise UserError(f"{table} has no sentences. Check the file.")
    return samples


def _named(table: Table, usual: Sequence[str], flagged: str | None, flag: str | None) -> list[int]:
    """The columns with `usual` names, or the `flagged` one. If `flag` is given, that one must exist."""
    if flagged and table.find(flagged) is None and flagged in map(str, range(1, len(table.columns) + 1)):
        return [int(flagged) - 1]
    if flagged and flag:
        return [table.require(flagged, f"Correct {flag}.")]
    return [at for at in map(table.find, [flagged] if flagged else usual) if at is not None]


def _are_nested(cells: Sequence[Any]) -> bool:
    return any(isinstance(item, list | dict) for cell in cells for item in spans.items_in(cell))
