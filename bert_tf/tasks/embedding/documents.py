"""Texts with ids, as a corpus or queries are, and the judgements that say which document answers which query."""

import itertools
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bert_tf import files, textfiles
from bert_tf.data import columns, formats, records
from bert_tf.data.cells import as_text, as_whole_number, is_blank, key
from bert_tf.data.formats import Format
from bert_tf.data.tables import Table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions, TableOptions
from bert_tf.options.search import ROW_NUMBER

log = logging.getLogger(__name__)

Judgements = dict[str, dict[str, int]]  # By query id, each relevant document's grade by its id.

_TITLES = ("title", "subject", "headline", "name")
_QUERY_IDS = ("query-id", "qid", "query", "topic")
_DOCUMENT_IDS = ("corpus-id", "doc-id", "document-id", "pid", "document", "doc")
_GRADES = ("score", "relevance", "rel", "grade", "label")
_TREC_LINE = re.compile(r"\s*(\S+)\s+Q?0\s+(\S+)\s+(-?\d{1,9})\s*")


class Document(NamedTuple):
    id: str
    text: str
    where: str


def beir_file(folder: object, name: str) -> str | None:
    """The file `name`, such as corpus.jsonl, if `folder` is in BEIR's layout and has it."""
    if not (isinstance(folder, str) and files.gfile.isdir(folder)):
        return None
    return next(filter(files.gfile.exists, (os.path.join(folder, name + end) for end in ("", ".gz"))), None)


def read_documents(
    source: str | Table, options: TableOptions, id_column: str | None = None
) -> Iterator[Document]:
    """A table's rows, a text file's lines or a BEIR folder's corpus. Without ids, they are numbered."""
    source = beir_file(source, "corpus.jsonl") or source
    if isinstance(source, str) and id_column in (None, ROW_NUMBER) and records.is_plain_text(source, options):
        lines = enumerate(records.read_plain(source, options, ["text"]), 1)
        yield from (
            Document(str(n), line["text"], where) for n, (where, line) in lines if line["text"].strip()
        )
        return
    names = [*columns.expected_names(options), *(options.text_column or "").split(","), id_column or "id"]
    table = open_table(source, options, filter(None, names))
    id_at = None if id_column else columns.find_id(table)
    if id_column and (id_column != ROW_NUMBER or table.find(id_column) is not None):
        id_at = table.require(id_column, "Correct --id_column.")
    text_at = _find_texts(table, options, id_at)
    unread = ", ".join(repr(name) for at, name in enumerate(table.columns) if at not in (*text_at, id_at))
    log.info(
        "%s: reading %s, with %s.%s",
        table,
        " and ".join(repr(table.columns[at]) for at in text_at),
        "the rows' numbers as ids" if id_at is None else f"the ids in {table.columns[id_at]!r}",
        f" Not read: {unread}." if unread else "",
    )
    for number, (where, cells) in enumerate(table.rows(), int(table.format is not Format.OBJECTS)):
        parts = [as_text(cells[at], table.columns[at], where) for at in text_at if not is_blank(cells[at])]
        if not parts:
            log.warning("%s has rows with no text. They are kept.", table)
        id = str(number) if id_at is None else _as_id(cells[id_at], table.columns[id_at], where)
        yield Document(id, " ".join(part.strip() for part in parts), where)


def read_queries(source: str, options: TableOptions) -> dict[str, str]:
    """By their ids."""
    queries = list(read_documents(source, options))
    for query in (query for query in queries if not query.text):
        raise UserError(f"{query.where} has no query. Fill it in or delete the row.")
    if not queries:
        raise UserError(f"{source} has no queries. Check the file.")
    return by_id(queries)


def _find_texts(table: Table, options: TableOptions, id_at: int | None) -> list[int]:
    """Several columns are joined, and a title goes before its text."""
    if options.text_column:
        names = (
            [options.text_column]
            if table.find(options.text_column) is not None
            else options.text_column.split(",")
        )
        return [table.require(name, "Correct the flag that names it.") for name in names]
    others = [at for at in range(len(table.columns)) if at != id_at]
    if len(table.columns) == 1 and table.format in (Format.TEXT, Format.WORKBOOK):
        _check_lone_header(table, options)
    texts = others if len(others) == 1 else columns.find_texts(table, options, None)
    title = table.find_any(_TITLES)
    return texts if title is None or title in (*texts, id_at) else [title, *texts]


def _check_lone_header(table: Table, options: TableOptions) -> None:
    """With one column, nothing but its wording tells a header from a title or a document."""
    names = columns.expected_names(options)
    if options.header is not None or table.find_any(names) is not None:
        return
    for where, (cell, *_) in itertools.islice(table.rows(), 1):
        if key(str(cell)) in map(key, names):
            raise UserError(f"{where} looks like a header under a title. Delete the title, or give --header.")
    log.warning(
        "%s: %r is taken as the column's name. If it is a text, give --noheader.", table, table.columns[0]
    )


def _as_id(cell: object, column: str, where: str) -> str:
    if is_blank(cell):
        raise UserError(f"{where} has no {column!r}. Fill it in or delete the row.")
    return as_text(
        int(cell) if isinstance(cell, float) and cell.is_integer() else cell, column, where
    ).strip()


def by_id(documents: Iterable[Document]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for document in documents:
        if document.id in texts:
            raise repeated_id(document)
        texts[document.id] = document.text
    return texts


def repeated_id(document: Document) -> UserError:
    return UserError(
        f"{document.where} repeats the id {document.id!r}. Give each row its own, or for a corpus "
        f"give --id_column with another column or {ROW_NUMBER}."
    )


def read_judgements(path: str, encoding: str | None = None) -> Judgements:
    """TREC's qrels, or a table such as BEIR's. Without a column of grades, each row is a relevant pair."""
    judged: Judgements = {}
    irrelevant = 0
    for where, (query, document, grade) in _judgement_rows(path, encoding):
        if (number := as_whole_number(grade)) is None:
            raise UserError(
                f"{where} has the grade {str(grade)[:40]!r}. Write a whole number, with 0 for irrelevant."
            )
        irrelevant += number <= 0
        if number > 0:
            judged.setdefault(_as_id(query, "query id", where), {})[
                _as_id(document, "document id", where)
            ] = number
    if not judged:
        raise UserError(f"{path} judges no document relevant. Check the file.")
    if irrelevant:
        log.info(
            "%s: %d pairs are judged irrelevant, and count as those that are not judged do.", path, irrelevant
        )
    return judged


def _judgement_rows(path: str, encoding: str | None) -> Iterator[tuple[str, Sequence[object]]]:
    if formats.format_of(path, encoding) is Format.TEXT:
        lines = ((n, line) for n, line in enumerate(textfiles.read_lines(path, encoding), 1) if line.strip())
        first = next(lines, (0, ""))
        if _TREC_LINE.fullmatch(first[1]):
            for number, line in itertools.chain([first], lines):
                if not (match := _TREC_LINE.fullmatch(line)):
                    raise UserError(
                        f"{textfiles.where(path, number)} is not of the form: QUERY 0 DOCUMENT GRADE"
                    )
                yield textfiles.where(path, number), match.groups()
            return
    table = open_table(path, FormatOptions(encoding=encoding), (*_QUERY_IDS, *_DOCUMENT_IDS, *_GRADES))
    query, document, grade = map(table.find_any, (_QUERY_IDS, _DOCUMENT_IDS, _GRADES))
    if query is None or document is None:
        raise table.error("has no judgements", "Name the columns query-id, corpus-id and score.")
    for where, cells in table.rows():
        yield where, (cells[query], cells[document], 1 if grade is None else cells[grade])


def check_judged_queries(judged: Judgements, queries: set[str], path: str) -> None:
    for query in judged.keys() - queries:
        raise UserError(
            f"{path} judges the query {query!r}, but no query has that id. Check that the files belong together."
        )


def check_judged_documents(judged: Judgements, documents: set[str], path: str) -> None:
    """`documents` need hold only the ids that are judged."""
    wanted = set().union(*judged.values())
    missing = sorted(wanted - documents)
    if len(missing) > math.floor(len(wanted) / 2):
        raise UserError(
            f"{path} judges documents that the corpus lacks, such as {missing[0]!r}. Check the ids."
        )
    if missing:
        log.warning(
            "The corpus lacks %d judged document(s), such as %r, so no search finds them.",
            len(missing),
            missing[0],
        )
