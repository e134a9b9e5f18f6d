"""One view of every kind of data file: column names, and rows that stream from disk."""

import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_tf import textfiles
from bert_tf.data import formats, headerless, json_tables, labelled_texts, workbook
from bert_tf.data.cells import HEADER_SEARCH_ROWS, NumberedRow, Rows, count_known, find_header, key
from bert_tf.data.delimited import DelimitedFile
from bert_tf.data.formats import Format, extension
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions

_log = logging.getLogger(__name__)

# Signs, in its columns' names, that a table is in a format for another program than the one that is reading it.
_OTHER_FORMATS = {
    r"^(paragraphs|qas)$": "It is in SQuAD's format, which run_squad reads.",
    r"^answer_start$": "It has questions with answers, which run_squad reads.",
    r"^(tokens|ner_tags|spans|Sentence #|POS)$": "It has words with tags or spans, which run_ner reads.",
    r"^-DOCSTART-|(^|\s)[BI]-\S+$|\sO$": "It looks like a CoNLL file, which run_ner reads.",
    r"^<[?!a-z]": "It is XML or HTML, which is not read.",
}


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: list[str]  # 1, 2 and so on where there is no header.
    header_at: str  # "FILE, line N"
    rows: Rows
    format: Format
    delimiter: str | None = None
    # Where there is no header, the positions of the "text" and the "label", if their content shows them.
    roles: Mapping[str, int] | None = None

    def __str__(self) -> str:
        return self.path

    def find(self, name: str) -> int | None:
        """The position of a column, whatever its letter case and spaces."""
        found = [i for i, column in enumerate(self.columns) if key(column) == key(name)]
        if len(found) > 1:
            raise UserError(f"{self.header_at} has two columns named {name!r}. Rename one.")
        return found[0] if found else (self.roles or {}).get(name)

    def find_any(self, names: Iterable[str]) -> int | None:
        """The position of the first of `names` that is a column."""
        return next((position for position in map(self.find, names) if position is not None), None)

    def rows_and_gaps(self) -> Iterator[tuple[str, list[Any], bool]]:
        """`rows`, each with whether a blank row stands between it and the one before."""
        next_line = None
        for where, cells in self.rows():
            line = line_of(where) if self.format in (Format.TEXT, Format.WORKBOOK, Format.JSON_LINES) else 0
            yield where, cells, next_line is not None and line > next_line
            next_line = (
                line + 1 + (sum(cell.count("\n") for cell in cells) if self.format is Format.TEXT else 0)
            )

    def require(self, name: str, remedy: str) -> int:
        position = self.find(name)
        if position is None:
            raise self.error(f"has no column {name!r}", remedy)
        return position

    def error(self, problem: str, remedy: str) -> UserError:
        names = ", ".join(repr(column[:40]) for column in self.columns[:20])
        for sign, format in _OTHER_FORMATS.items():
            if any(re.search(sign, column[:200]) for column in self.columns):
                remedy = f"{remedy} {format}"
        return UserError(f"{self.header_at} {problem}; its columns are {names}. {remedy}")


def line_of(where: str) -> int:
    return int(where.rpartition(" ")[2])


def open_table(source: str | Table, options: FormatOptions, names: Iterable[str]) -> Table:
    """The table in a file, or in several. `names` are column names to expect, by which a header is recognised."""
    if isinstance(source, Table):
        return source
    if source == textfiles.STDIN:
        raise UserError("A table is read more than once, so it cannot be standard input. Name a file.")
    keys = {key(name) for name in names}
    tables = [_open_file(path, options, keys) for path in formats.expand(source)]
    return _joined(source, tables) if tables[1:] else tables[0]


def open_headerless(path: str, options: FormatOptions, columns: list[str]) -> Table:
    """The table in a CSV or TSV file whose columns are fixed and not named."""
    text = _open_delimited(path, options, ())
    rows = functools.partial(_checked_rows, f"{path}, line", columns, text.records, first=0)
    return Table(path, columns, path, rows, Format.TEXT, text.delimiter)


def _open_file(path: str, options: FormatOptions, keys: Collection[str]) -> Table:
    keys = () if options.header is False else keys
    match format := formats.format_of(path, options.encoding):
        case Format.TEXT:
            if extension(path) in formats.JSON_EXTENSIONS:
                textfiles.read_json(path, options.encoding)  # For its message, which shows what is not JSON.
            text = _open_delimited(path, options, keys)
            table = _from_grid(path, format, text.header, text.has_title, text.records, options, keys)
            return dataclasses.replace(table, delimiter=text.delimiter)
        case Format.WORKBOOK:
            return _open_workbook(path, options, keys)
        case Format.JSON | Format.JSON_LINES:
            columns, rows = json_tables.read_json(path, options.encoding, format is Format.JSON_LINES)
        case Format.FASTTEXT:
            columns, rows = labelled_texts.read_fasttext(path, options.encoding)
        case Format.FOLDER:
            columns, rows = labelled_texts.read_folder(path, options.encoding)
        case _:
            from bert_tf.data import arrow  # Slow to import.

            columns, rows = arrow.read_arrow(path)
    return Table(path, columns, path, rows, format)


def _joined(source: str, tables: Sequence[Table]) -> Table:
    """The rows of all, in order. A column that one of them lacks has None there."""
    first = tables[0]
    for table in tables:
        if table.roles != first.roles:
            raise UserError(f"{table} and {first} differ in their columns. Give each the same header.")
    columns = list({key(name): name for table in tables for name in table.columns}.values())
    positions = [list(map(table.find, columns)) for table in tables]

    def rows() -> Iterator[tuple[str, list[Any]]]:
        for table, found in zip(tables, positions, strict=True):
            for where, cells in table.rows():
                yield where, [None if i is None else cells[i] for i in found]

    _log.info("%s: reading %d files, from %s to %s.", source, len(tables), first, tables[-1])
    return dataclasses.replace(first, path=source, columns=columns, rows=rows)


def _open_delimited(path: str, options: FormatOptions, keys: Collection[str]) -> DelimitedFile:
    return DelimitedFile(
        path,
        keys,
        encoding=options.encoding,
        delimiter=options.delimiter,
        quoting=options.quoting,
        is_tsv=extension(path) in (".tsv", ".tab", ".txt"),
    )


def _open_workbook(path: str, options: FormatOptions, keys: Collection[str]) -> Table:
    sheet = workbook.choose_sheet(path, options.sheet, keys)
    top = list(itertools.islice(workbook.read_sheet(path, sheet), HEADER_SEARCH_ROWS))
    if not top:
        raise UserError(f"The sheet {sheet!r} of {path} is empty. Check the file.")
    line, names = header = top[0] if options.header is False else find_header(top, keys)

    def records() -> Iterator[NumberedRow]:
        for number, cells in workbook.read_sheet(path, sheet):
            if number >= line:  # Cells cannot slip sideways here, so notes beside the table do no harm.
                yield number, (cells + [""] * len(names))[: len(names)]

    return _from_grid(path, Format.WORKBOOK, header, header != top[0], records, options, keys)


def _from_grid(
    path: str,
    format: Format,
    top: NumberedRow,
    has_title: bool,
    records: Callable[[], Iterator[NumberedRow]],
    options: FormatOptions,
    keys: Collection[str],
) -> Table:
    """`records` begin with `top`, which is the header if there is one."""
    (line, names), place = top, f"{path}, {'line' if format is Format.TEXT else 'row'}"

    @functools.cache
    def sample() -> list[list[Any]]:
        return [cells for _, cells in itertools.islice(records(), headerless.SAMPLE_ROWS)] or [names]

    is_in_doubt = options.header is None and count_known(names, keys) < 2
    if options.header is False or (is_in_doubt and headerless.is_data(sample(), keys)):
        columns, roles = [str(number) for number, _ in enumerate(names, 1)], headerless.roles(sample())
        _log.info(
            "%s %d is read as data, and the columns are numbered from 1.%s",
            place,
            line,
            " --header makes it the header." * is_in_doubt,
        )
    else:
        columns, roles = list(map(str, names)), None
    if has_title:
        _log.info(
            "%s %d is the %s. What stands above it is not read.",
            place,
            line,
            "header" if roles is None else "first row",
        )
    rows = functools.partial(_checked_rows, place, columns, records, first=int(roles is None))
    return Table(path, columns, f"{place} {line}", rows, format, roles=roles)


def _checked_rows(
    place: str, columns: list[str], records: Callable[[], Iterator[NumberedRow]], first: int
) -> Iterator[tuple[str, list[Any]]]:
    width, usual = len(columns), 0
    named = max((i for i, name in enumerate(columns, 1) if name), default=width)
    for line, cells in itertools.islice(records(), first, None):
        where = f"{place} {line}"
        # Empty cells at the end are harmless if every row has them. In a single row, a cell has slipped.
        usual = usual or len(cells)
        if len(cells) != usual or len(cells) < named or any(cells[width:]):
            expected = f"the first row has {usual}" if len(cells) == width else f"there are {width} columns"
            raise UserError(
                f"{where} has {len(cells)} cell(s), but {expected}. Complete the row, put quotes around "
                "a text that holds the delimiter or a line break, or give --delimiter."
            )
        if (
            first
            and named > 1
            and cells[1:named] == columns[1:named]
            and key(str(cells[0])) == key(columns[0])
        ):
            raise UserError(f"{where} repeats the header. Delete it.")
        yield where, cells if usual == width else (cells + [""] * width)[:width]
