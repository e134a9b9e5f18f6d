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

    flag = "--tag_column" if labelled else None
    named_tags, named_spans = (_named(table, names, options.tag_column, flag) for names in (TAGS, SPANS))
    others = [] if options.tag_column else [at for at in range(len(samples)) if at != words_at]
    others = [at for at in others if not table.columns[at].startswith("predicted_")]
    may_be_numbers = named_tags + [at for at in others if _OF_ENTITIES.search(table.columns[at])]
    tags = [at for at in dict.fromkeys(named_tags + others) if _are_tags(samples[at], at in may_be_numbers)]
    if are_texts:  # One number or letter for a whole text is no tag.
        tags = [at for at in tags if any(len(items_in(cell)) > 1 for cell in samples[at])]
    listed = [at for at in named_spans if _are_nested(samples[at])]
    listed += [at for at in others if at not in listed and _are_spans(samples[at])]
    listed = listed or [at for at in named_spans if not samples[at]][:1]

    # A column called `text` may hold words too: in lists, or one on each row beside a sentence's id.
    has_ids = any(table.find(name) not in (None, words_at) for name in SENTENCE_IDS)
    is_raw = words_at in texts and not are_lists and (are_texts or not has_ids)
    opened: TagTable
    if not tags and (is_raw or (texts and listed and words_at != texts[0])):
        opened = SpanRows(table, options, texts[0], _only(table, listed, labelled))
    else:
        tags = [at for at in tags if at in named_tags[:1] or _names_entities(samples[at])] or tags[:1]
        # Where a column that should have tags has none, reading it will name its first cell.
        tags_at = _only(table, tags or (named_tags[:1] if labelled else []), labelled)
        opened = (SentenceRows if are_lists or are_texts else WordRows)(table, options, words_at, tags_at)
    table.log_roles(opened.roles())
    return opened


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


def _are_spans(cells: Sequence[Any]) -> bool:
    return any(spans.is_typed_span(item) for cell in cells for item in spans.items_in(cell))


def _are_tags(cells: Sequence[Any], may_be_numbers: bool) -> bool:
    items = [str(item) for cell in cells for item in items_in(cell)]
    tags = [
        item for item in items if standard(item) or (may_be_numbers and as_whole_number(item) is not None)
    ]
    return bool(tags) and 2 * len(tags) >= len(items)


def _names_entities(cells: Sequence[Any]) -> bool:
    """Whether a column of tags has more than O and phrases. Numbers could stand for anything."""
    items = [str(item) for cell in cells for item in items_in(cell)]
    return bool(entity_types(items)) or as_whole_number(items[0]) is not None
