"""Tables for tagging, with a row for each word, for each sentence, or for each text and its spans."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

from bert_tf.data import literals
from bert_tf.data.cells import as_text, is_blank
from bert_tf.data.table import Table
from bert_tf.errors import UserError
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging import spans
from bert_tf.tasks.tagging.spans import Annotated
from bert_tf.tasks.tagging.tags import DOCUMENT_START, Sentence, TagReader

SENTENCE_IDS = ("sentence_id", "sent_id", "sentence #", "sentence_idx", "sentence_no", "sentence", "sent")
DOCUMENT_IDS = ("document_id", "doc_id", "document", "doc")
MAX_SENTENCE_ROWS = 10_000
_PRINTED_LIST = re.compile(r"""\[['"‘’“][^\s,]{1,100}['"’”],\s['"‘’“]""")

_Row = tuple[str, list[Any]]


def items_in(cell: Any) -> list[Any]:
    """The words or tags of a cell, which is a list of them or a text with spaces between them."""
    value = literals.parse(cell)
    if isinstance(value, list):
        return value
    return [] if is_blank(value) else str(value).split()


@dataclasses.dataclass(frozen=True)
class TagTable:
    table: Table
    options: TagOptions
    words_at: int  # The column of words or of texts.
    tags_at: int | None  # The column of tags or of spans.

    def roles(self) -> dict[str, int | None]:
        """The columns that are read, for the log."""
        return {"words": self.words_at, "tags": self.tags_at, "documents": self.table.find_any(DOCUMENT_IDS)}

    def sentences(self) -> Iterator[Sentence]:
        """The sentences in order, with those of -DOCSTART- and those without words among them."""
        reader, document_at = TagReader(self.options.label_names), self.table.find_any(DOCUMENT_IDS)
        number, name = None, None  # Of the document.
        for rows in self._rows_by_sentence():
            where, cells = rows[0]
            words, tags, places = self._words_and_tags(rows)
            known = None if all(map(is_blank, tags)) else reader.read(tags, places)
            has_new_name = (
                document_at is not None and not is_blank(cells[document_at]) and cells[document_at] != name
            )
            if words == [DOCUMENT_START] or has_new_name:
                number, name = (number or 0) + 1, None if document_at is None else cells[document_at]
            yield Sentence(tuple(words), known, where, None if words == [DOCUMENT_START] else number)

    def _rows_by_sentence(self) -> Iterable[list[_Row]]:
        raise NotImplementedError

    def _words_and_tags(self, rows: list[_Row]) -> tuple[list[str], list[Any], list[str]]:
        """A sentence's words, their tags if it has any, and each word's place."""
        raise NotImplementedError

    def _tag_cell(self, cells: list[Any]) -> Any:
        return None if self.tags_at is None else cells[self.tags_at]


class SentenceRows(TagTable):
    """A row has a list of words and one of tags, or a text of each with spaces between them."""

    def _rows_by_sentence(self) -> Iterable[list[_Row]]:
        return ([row] for row in self.table.rows())

    def _words_and_tags(self, rows: list[_Row]) -> tuple[list[str], list[Any], list[str]]:
        [(where, cells)] = rows
        name, cell = self.table.columns[self.words_at], literals.parse(cells[self.words_at])
        if isinstance(cell, str) and _PRINTED_LIST.search(cell):
            raise UserError(
                f"{where}: {name!r} looks like a list, but is none in JSON or Python. Correct it."
            )
        words, tags = [as_text(word, name, where) for word in items_in(cell)], items_in(self._tag_cell(cells))
        if len(tags) != len(words) and not is_blank(self._tag_cell(cells)):
            raise UserError(f"{where} has {len(tags)} tags for {len(words)} tokens. Give each token one.")
        return words, tags, [where] * len(words)


class WordRows(TagTable):
    """A row has one word. A sentence ends where its id changes or, if there are no ids, at a blank row."""

    def roles(self) -> dict[str, int | None]:
        id_at = self.table.find_any(SENTENCE_IDS)
        return super().roles() | {"sentences": None if id_at == self.words_at else id_at}

    def _rows_by_sentence(self) -> Iterator[list[_Row]]:
        roles = self.roles()
        id_columns = [at for at in (roles["sentences"], roles["documents"]) if at is not None]
        ids: dict[int, Any] = {}
        rows: list[_Row] = []
        for where, cells, follows_gap in self.table.rows_and_gaps():
            # An id may stand only on its sentence's first row.
            new_ids = ids | {at: cells[at] for at in id_columns if not is_blank(cells[at])}
            is_next = new_ids != ids or (follows_gap and roles["sentences"] is None)
            if rows and (is_next or self._stands_alone(cells) or self._stands_alone(rows[-1][1])):
                yield rows
                rows = []
            ids = new_ids
            rows.append((where, cells))
            if len(rows) > MAX_SENTENCE_ROWS:
                raise self.table.error(
                    f"has no end of a sentence in {MAX_SENTENCE_ROWS:,} rows",
                    "Add a column sentence_id, or a blank row after each sentence.",
                )
        if rows:
            yield rows

    def _words_and_tags(self, rows: list[_Row]) -> tuple[list[str], list[Any], list[str]]:
        name, rows = self.table.columns[self.words_at], [row for row in rows if not self._is_empty(row[1])]
        words = [as_text(cells[self.words_at], name, where) for where, cells in rows]
        return words, [self._tag_cell(cells) for _, cells in rows], [where for where, _ in rows]

    def _is_empty(self, cells: list[Any]) -> bool:
        """The blank line between two sentences is such a row, once pandas has given it a number."""
        return is_blank(cells[self.words_at]) and is_blank(self._tag_cell(cells))

    def _stands_alone(self, cells: list[Any]) -> bool:
        return cells[self.words_at] == DOCUMENT_START or self._is_empty(cells)


class SpanRows(TagTable):
    """A row has a raw text and, if it is labelled, its spans."""

    def roles(self) -> dict[str, int | None]:
        return {"text": self.words_at, "spans": self.tags_at}

    def sentences(self) -> Iterator[Sentence]:
        if self.tags_at is None:
            raise self.table.error(
                "has no column of spans or tags",
                "Name it in --tag_column. For a label on each whole text, use run_classifier.",
            )
        return spans.as_sentences(list(self.texts()), self.options.keep_longest_spans)

    def texts(self) -> Iterator[Annotated]:
        for where, cells in self.table.rows():
            text = as_text(cells[self.words_at], self.table.columns[self.words_at], where)
            items = spans.items_in(self._tag_cell(cells))
            yield Annotated(text, [spans.read_span(item, where) for item in items], where)
