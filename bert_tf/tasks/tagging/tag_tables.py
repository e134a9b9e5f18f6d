"""Tables for tagging, with a row for each word, for each sentence, or for each text and its spans."""

import abc
import dataclasses
import functools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf.data import literals
from bert_tf.data.cells import as_text, as_whole_number, is_blank
from bert_tf.data.review import accepted_rows
from bert_tf.data.tables import Table
from bert_tf.errors import UserError
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging import spans
from bert_tf.tasks.tagging.spans import Annotated
from bert_tf.tasks.tagging.tags import DOCUMENT_START, Sentence, TagReader, standard

log = logging.getLogger(__name__)

# The names that each column may have, best first.
WORDS = ("tokens", "words", "token", "word", "form")
TEXTS = ("text", "sentence", "content", "data")
TAGS = ("ner", "ner_tags", "tags", "labels", "ner_tag", "tag", "label", "ner_labels", "iob", "bio", "entity")
SPANS = ("spans", "entities", "ents", "label", "labels", "annotations")
SENTENCES = ("sentence_id", "sent_id", "sentence #", "sentence_idx", "sentence_no", "sentence", "sent")
_DOCUMENTS = ("document_id", "doc_id", "document", "doc")
MAX_SENTENCE_ROWS = 10_000
_SAMPLE_ROWS = 200
_PRINTED_LIST = re.compile(r"""\[['"‘’“][^\s,]{1,100}['"’”],\s['"‘’“]""")


@dataclasses.dataclass(frozen=True)
class TagTable(abc.ABC):
    table: Table
    options: TagOptions
    words_at: int  # The column of words or of texts.
    tags_at: int | None  # The column of tags or of spans.

    @abc.abstractmethod
    def sentences(self) -> Iterator[Sentence]:
        """In order. Those of -DOCSTART- and those without words are among them."""

    @functools.cached_property
    def _reader(self) -> TagReader:
        return TagReader(self.options.label_names)

    def _tags(self, cells: Sequence[Any], places: Sequence[str]) -> tuple[str, ...] | None:
        is_tagged = self.tags_at is not None and not (cells and all(map(is_blank, cells)))
        return self._reader.read(cells, places) if is_tagged else None

    def _in_documents(self, found: Iterator[tuple[Sentence, list[Any]]]) -> Iterator[Sentence]:
        """Numbers the documents by their column, or by sentences of -DOCSTART-. Each comes with its first row."""
        at, number, name = self.table.find_any(_DOCUMENTS), None, None
        for sentence, cells in found:
            is_marker = sentence.words == (DOCUMENT_START,)
            if is_marker or (at is not None and not is_blank(cells[at]) and cells[at] != name):
                number, name = (number or 0) + 1, None if at is None else cells[at]
            yield dataclasses.replace(sentence, document=None if is_marker else number)


class SentenceRows(TagTable):
    """A row has a list of words and one of tags, or a text of each with spaces between them."""

    def sentences(self) -> Iterator[Sentence]:
        return self._in_documents((self._sentence(cells, where), cells) for where, cells in self.table.rows())

    def _sentence(self, cells: list[Any], where: str) -> Sentence:
        name = self.table.columns[self.words_at]
        cell = literals.parse(cells[self.words_at])
        if isinstance(cell, str) and _PRINTED_LIST.search(cell):
            raise UserError(
                f"{where}: {name!r} looks like a list, but is not one in JSON or Python. Correct it."
            )
        words = tuple(as_text(word, name, where) for word in items_in(cell))
        if self.tags_at is None or is_blank(cells[self.tags_at]):
            return Sentence(words, None, where)
        if len(tags := items_in(cells[self.tags_at])) != len(words):
            raise UserError(f"{where} has {len(tags)} tags for {len(words)} tokens. Give each token one.")
        return Sentence(words, self._tags(tags, [where] * len(tags)), where)


class WordRows(TagTable):
    """A sentence ends where its id changes or, if there are no ids, at a blank row."""

    def sentences(self) -> Iterator[Sentence]:
        return self._in_documents((self._sentence(rows), rows[0][1]) for rows in self._groups())

    def _groups(self) -> Iterator[list[tuple[str, list[Any]]]]:
        """The rows of each sentence."""
        id_at, document_at = self.table.find_any(SENTENCES), self.table.find_any(_DOCUMENTS)
        keys = [at for at in (id_at, document_at) if at is not None and at != self.words_at]
        ids: dict[int, Any] = {}
        rows: list[tuple[str, list[Any]]] = []
        for where, cells, follows_gap in self.table.rows_and_gaps():
            # An id may stand only on its sentence's first row.
            now = ids | {at: cells[at] for at in keys if not is_blank(cells[at])}
            is_next = now != ids or (follows_gap and id_at not in keys)
            if rows and (is_next or self._stands_alone(cells) or self._stands_alone(rows[-1][1])):
                yield rows
                rows = []
            ids = now
            rows.append((where, cells))
            if len(rows) > MAX_SENTENCE_ROWS:
                raise self.table.error(
                    f"has no end of a sentence in {MAX_SENTENCE_ROWS:,} rows",
                    "Add a column sentence_id, or a blank row after each sentence.",
                )
        yield from filter(None, [rows])

    def _is_empty(self, cells: list[Any]) -> bool:
        """As the blank line between sentences is, once pandas has given it a row number."""
        return is_blank(cells[self.words_at]) and (self.tags_at is None or is_blank(cells[self.tags_at]))

    def _stands_alone(self, cells: list[Any]) -> bool:
        return cells[self.words_at] == DOCUMENT_START or self._is_empty(cells)

    def _sentence(self, rows: list[tuple[str, list[Any]]]) -> Sentence:
        if self._is_empty(rows[0][1]):
            return Sentence((), None, rows[0][0])
        name, places = self.table.columns[self.words_at], [where for where, _ in rows]
        words = tuple(as_text(cells[self.words_at], name, where) for where, cells in rows)
        tags = [] if self.tags_at is None else [cells[self.tags_at] for _, cells in rows]
        return Sentence(words, self._tags(tags, places), places[0])


class SpanRows(TagTable):
    """A row has a raw text and, if it is labelled, its spans."""

    def sentences(self) -> Iterator[Sentence]:
        if self.tags_at is None:
            raise self.table.error(
                "has no column of spans or tags",
                "Name it in --tag_column. For a label on each whole text, use run_classifier.",
            )
        return spans.as_sentences(list(self.texts(labelled=True)))

    def texts(self, labelled: bool) -> Iterator[Annotated]:
        for where, cells in accepted_rows(self.table, [self.words_at]) if labelled else self.table.rows():
            items = [] if self.tags_at is None else spans.items_in(cells[self.tags_at], where)
            text = as_text(cells[self.words_at], self.table.columns[self.words_at], where)
            yield Annotated(text, [spans.read_span(item, where) for item in items], where)


def open_tag_table(table: Table, options: TagOptions, labelled: bool) -> TagTable:
    """The first cells of each column show which kind of table it is."""
    cells = _first_cells(table)
    has_spans = [any(map(spans.holds_spans, column)) for column in cells]
    texts = _positions(table, TEXTS, options.text_column, "--text_column")
    # Prodigy's tokens are objects, beside the text that its spans count in.
    words = [at for at in _positions(table, WORDS, options.text_column, "--text_column") if not has_spans[at]]
    if not (words or texts):
        raise table.error(
            "has no column of words or texts", "Call it tokens, word or text, or name it in --text_column."
        )
    words_at, flag = (words or texts)[0], "--tag_column" if labelled else None
    if labelled and not cells[words_at]:
        raise table.error(f"has nothing in {table.columns[words_at]!r}", "Check --text_column.")
    are_lists = any(isinstance(literals.parse(cell), list) for cell in cells[words_at])
    has_spaces = 2 * sum(" " in str(cell) for cell in cells[words_at]) > len(cells[words_at])

    # Tags are in a column with a usual name or, failing that, in the last that holds any.
    named = _positions(table, TAGS, options.tag_column, flag)
    tagged = [at for at, column in enumerate(cells) if at != words_at and _has_tags(column)]
    tags = [at for at in named if _has_tags(cells[at], numbers=True)] + tagged[::-1] * (
        not options.tag_column
    )
    if has_spaces and not are_lists:  # One number or letter for a whole text is no tag.
        tags = [at for at in tags if any(items_in(cell)[1:] for cell in cells[at])]
    listed = [
        at for at in _positions(table, SPANS, options.tag_column, flag) if has_spans[at] or not cells[at]
    ]

    # A column called `text` may hold words too: in lists, or one on each row beside a sentence's id.
    has_ids = table.find_any(SENTENCES[:5]) is not None
    is_raw = words_at in texts and not are_lists and (has_spaces or not has_ids)
    opened: TagTable
    if not tags and (is_raw or (texts and listed and words_at != texts[0])):
        opened = SpanRows(table, options, texts[0], max(listed, key=has_spans.__getitem__, default=None))
    else:
        # Where a column that should have tags has none, reading it will name its first cell.
        tags_at = next(iter(tags or (named if labelled else ())), None)
        opened = (SentenceRows if are_lists or has_spaces else WordRows)(table, options, words_at, tags_at)
    _say_columns(opened, [] if options.tag_column else tagged)
    return opened


def _say_columns(opened: TagTable, tagged: Sequence[int]) -> None:
    names, path = opened.table.columns, opened.table.path
    tags = "no tags" if opened.tags_at is None else f"--tag_column={names[opened.tags_at]}"
    log.info("%s: read as --text_column=%s with %s.", path, names[opened.words_at], tags)
    if others := [repr(names[at]) for at in tagged if at != opened.tags_at]:
        log.warning("%s: taking %s, and not the tags of %s.", path, tags, " or ".join(others))


def _first_cells(table: Table) -> list[list[Any]]:
    """For each column, its first cells that are not empty. Spans may be rare, so their columns are searched further."""
    cells: list[list[Any]] = [[] for _ in table.columns]
    sparse = [at for at in map(table.find, SPANS) if at is not None]
    number = 0
    for number, (_, row) in enumerate(table.rows(), 1):
        for column, cell in zip(cells, row, strict=True):
            if len(column) < _SAMPLE_ROWS and not is_blank(cell) and cell not in ([], "[]"):
                column.append(cell)
        if number >= _SAMPLE_ROWS and (not sparse or any(cells[at] for at in sparse)):
            break
    if not number:
        raise UserError(f"{table} has no sentences. Check the file.")
    return cells


def _positions(table: Table, usual: Sequence[str], named: str | None, flag: str | None) -> list[int]:
    """The columns with `usual` names, or the one that is `named`. With its `flag`, that one must exist."""
    if named and table.find(named) is None and named in map(str, range(1, len(table.columns) + 1)):
        return [int(named) - 1]
    if named and flag:
        return [table.require(named, f"Correct {flag}.")]
    return [at for at in map(table.find, [named] if named else usual) if at is not None]


def items_in(cell: Any) -> list[Any]:
    value = literals.parse(cell)
    return value if isinstance(value, list) else [] if is_blank(value) else str(value).split()


def _has_tags(cells: Sequence[Any], numbers: bool = False) -> bool:
    items = [str(item)[:200] for cell in cells for item in items_in(cell)]
    return 2 * sum(
        bool(standard(item) or (numbers and as_whole_number(item) is not None)) for item in items
    ) >= max(len(items), 1)
