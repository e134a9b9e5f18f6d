"""Texts with ids, as a corpus or queries are, and the judgements that say which document answers which query."""

import dataclasses
import datetime
import decimal
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bert_tf import textfiles
from bert_tf.data import columns, formats, records, unread_columns
from bert_tf.data.cells import as_text, as_whole_number, is_blank
from bert_tf.data.converters import beir, ms_marco, trec
from bert_tf.data.table import Format, Table
from bert_tf.data.tables import is_table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions, TableOptions
from bert_tf.options.search import ROW_NUMBER

log = logging.getLogger(__name__)

Judgements = dict[str, dict[str, int]]  # By query id, each relevant document's grade by its id.

_TITLES = ("title", "subject", "headline", "name")
_QUERY_IDS = ("query-id", "qid", "query", "topic")
_DOCUMENT_IDS = ("corpus-id", "doc-id", "document-id", "pid", "document", "doc")
_GRADES = ("score", "relevance", "rel", "grade", "label", "relevant", "is_relevant")
# Numbers and truth values as JSON spells them. So 007, +49 and 1e5 are texts.
_TYPED = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?|true|false", re.IGNORECASE)


class Document(NamedTuple):
    id: str
    text: str
    where: str
    fields: dict[str, Any]  # The row's other cells that are not empty, as JSON values.


def read_documents(
    source: str | Table, options: TableOptions, id_column: str | None = None, needs_ids: bool = False
) -> Iterator[Document]:
    """A table's rows, a text file's lines or a BEIR folder's corpus.

    Args:
        source: A path, or a table in memory.
        options: Its format, and its columns of text.
        id_column: The column of ids, where its name doesn't show that.
        needs_ids: Whether to refuse a source without ids. Otherwise its rows are numbered.
    """
    source = beir.file_in(source, "corpus.jsonl") or source
    if isinstance(source, str) and _has_ids_and_no_header(source, options):
        options = dataclasses.replace(options, header=False)
    names = [*columns.expected_names(options), *(options.text_column or "").split(","), id_column or "id"]
    is_plain = isinstance(source, str) and not is_table(formats.expand(source)[0], options)
    table = (
        None
        if is_plain and id_column in (None, ROW_NUMBER)
        else open_table(source, options, filter(None, names))
    )
    id_at = _find_id(table, id_column) if table else None
    if needs_ids and id_at is None:
        raise UserError(f"{source} has no ids. Add a column `id`, or name one in --id_column.")
    if table:
        yield from _from_table(table, options, id_at)
        return
    for number, (where, line) in enumerate(records.read_plain(str(source), options, ["text"]), 1):
        if line["text"].strip():
            yield Document(str(number), line["text"], where, {})


def read_queries(source: str, options: TableOptions) -> dict[str, str]:
    """The queries of a file, by their ids."""
    queries = list(read_documents(source, options))
    if not queries:
        raise UserError(f"{source} has no queries. Check the file.")
    for query in queries:
        if not query.text:
            raise UserError(f"{query.where} has no query. Fill it in or delete the row.")
    return by_id(queries)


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


def _has_ids_and_no_header(source: str, options: TableOptions) -> bool:
    path = formats.expand(source)[0]
    if options.header is not None or path == textfiles.STDIN:
        return False
    delimiters = "\t,;" if formats.extension(path) == ".csv" else "\t"
    is_text = formats.format_of(path, options.encoding) is Format.TEXT
    return is_text and ms_marco.is_file(path, options.encoding, delimiters)


def _find_id(table: Table, id_column: str | None) -> int | None:
    if id_column == ROW_NUMBER and table.find(id_column) is None:
        return None
    if id_column:
        return table.require(id_column, "Correct --id_column.")
    return 0 if ms_marco.begins_with_ids(table) else columns.find_id(table)


def _find_texts(table: Table, options: TableOptions, id_at: int | None) -> list[int]:
    """Several columns are joined, and a title goes before its text."""
    if options.text_column:
        is_one_name = table.find(options.text_column) is not None
        names = [options.text_column] if is_one_name else options.text_column.split(",")
        return [table.require(name, "Correct the flag that names it.") for name in names]
    others = [at for at in range(len(table.columns)) if at != id_at]
    if len(table.columns) == 1 and table.format in (Format.TEXT, Format.WORKBOOK) and options.header is None:
        _check_lone_header(table, options)
    texts = others if len(others) == 1 else columns.find_texts(table, options, None)
    title = table.find_any(_TITLES)
    return texts if title is None or title in (*texts, id_at) else [title, *texts]


def _check_lone_header(table: Table, options: TableOptions) -> None:
    """With one column, nothing but a familiar name tells a header from a title or from the first document."""
    if table.find_any([*columns.expected_names(options), "queries", "documents", "questions"]) is None:
        raise UserError(
            f"{table.header_at} has {table.columns[0][:40]!r}, which may be the column's name or a text. "
            "Give --header or --noheader. If it is a title, delete it."
        )


def _from_table(table: Table, options: TableOptions, id_at: int | None) -> Iterator[Document]:
    text_at = _find_texts(table, options, id_at)
    # `index ID` stands for the index of a DataFrame.
    field_at = [
        at for at, name in enumerate(table.columns) if at not in (*text_at, id_at) and name != "index ID"
    ]
    table.log_roles({"text": text_at, "ids": id_at, "fields": field_at})
    typed = _typed_columns(table, field_at) if table.format is Format.TEXT else []
    empty = []
    for number, (where, cells) in enumerate(table.rows(), 0 if table.format is Format.OBJECTS else 1):
        parts = [
            as_text(cells[at], table.columns[at], where).strip() for at in text_at if not is_blank(cells[at])
        ]
        if not parts:
            empty.append(where)
        fields = {
            table.columns[at]: json.loads(cells[at].lower()) if at in typed else _as_json(cells[at])
            for at in field_at
            if not is_blank(cells[at])
        }
        id = str(number) if id_at is None else _as_id(cells[id_at], table.columns[id_at], where)
        yield Document(id, " ".join(parts), where, fields)
    if empty:
        log.warning("Keeping %d row(s) with no text, first %s.", len(empty), empty[0])


def _typed_columns(table: Table, positions: list[int]) -> list[int]:
    """Those columns of a CSV file that hold nothing but numbers and truth values."""
    for _, cells in table.rows():
        positions = [at for at in positions if is_blank(cells[at]) or _TYPED.fullmatch(cells[at].strip())]
        if not positions:
            break
    return positions


def _as_json(cell: Any) -> Any:
    if isinstance(cell, datetime.date):
        return cell.isoformat().removesuffix("T00:00:00")
    return float(cell) if isinstance(cell, decimal.Decimal) else records.kept(cell)


def _as_id(cell: object, column: str, where: str) -> str:
    if is_blank(cell):
        raise UserError(f"{where} has no {column!r}. Fill it in or delete the row.")
    if isinstance(cell, float) and cell.is_integer():  # A spreadsheet holds 7 as 7.0.
        cell = int(cell)
    return as_text(cell, column, where).strip()


def read_judgements(path: str, encoding: str | None = None) -> Judgements:
    """TREC's qrels, or a table such as BEIR's. Without a column of grades, each row is a relevant pair."""
    is_trec = formats.format_of(path, encoding) is Format.TEXT and trec.is_qrels(path, encoding)
    rows = trec.judgements(path, encoding) if is_trec else _judgement_rows(path, encoding)
    judged: Judgements = {}
    for where, (query, document, written) in rows:
        grade = as_whole_number(written)
        if grade is None:
            raise UserError(
                f"{where} has the grade {str(written)[:40]!r}. Write a whole number, 0 for irrelevant."
            )
        if grade > 0:  # The metrics treat an irrelevant document like one that nobody has judged.
            judged.setdefault(_as_id(query, "query id", where), {})[
                _as_id(document, "document id", where)
            ] = grade
    if not judged:
        raise UserError(f"{path} judges no document relevant. Check the file.")
    return judged


def _judgement_rows(path: str, encoding: str | None) -> Iterator[tuple[str, Sequence[object]]]:
    table = open_table(path, FormatOptions(encoding=encoding), (*_QUERY_IDS, *_DOCUMENT_IDS, *_GRADES))
    query, document, grade = map(table.find_any, (_QUERY_IDS, _DOCUMENT_IDS, _GRADES))
    if table.roles is not None and len(table.columns) in (3, 4):  # TREC's lines, as a spreadsheet saves them.
        query, document, grade = 0, len(table.columns) - 2, len(table.columns) - 1
    if query is None or document is None:
        raise table.error("has no judgements", "Name the columns query-id, corpus-id and score.")
    unread = table.log_roles({"queries": query, "documents": document, "grades": grade})
    if grade is None and any(unread_columns.could_be_score(table, at) for at in unread):
        raise table.error("has a column that may hold grades", "Call it score, or delete it.")
    for where, cells in table.rows():
        yield where, (cells[query], cells[document], 1 if grade is None else cells[grade])


def check_judged_queries(judged: Judgements, queries: set[str], path: str) -> None:
    unknown = sorted(judged.keys() - queries)
    if unknown:
        raise UserError(
            f"{path} judges the query {unknown[0]!r}, but no query has that id. Check that the files belong together."
        )


def check_judged_documents(judged: Judgements, documents: set[str], path: str) -> None:
    """`documents` need hold only the ids that are judged."""
    wanted = set().union(*judged.values())
    missing = sorted(wanted - documents)
    if 2 * len(missing) > len(wanted):
        raise UserError(
            f"{path} judges documents that the corpus lacks, such as {missing[0]!r}. Check the ids."
        )
    if missing:
        log.warning(
            "No search can find %d judged document(s) that the corpus lacks, such as %r.",
            len(missing),
            missing[0],
        )
