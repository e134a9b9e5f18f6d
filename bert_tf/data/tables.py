"""One view of CSV, TSV, JSON Lines and xlsx files: column names, and rows that stream from disk."""

import csv
import dataclasses
import functools
import itertools
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from bert_tf import files, textfiles
from bert_tf.data import workbook
from bert_tf.data.cells import HEADER_SEARCH_ROWS, NumberedRow, find_header, key
from bert_tf.data.delimited import DelimitedFile
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]")
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: list[str]
    header_at: str  # "FILE, line N"
    rows: Callable[[], Iterator[tuple[str, list[Any]]]]  # ("FILE, line N", one cell for each column)
    delimiter: str | None = None

    def __str__(self) -> str:
        return self.path

    def find(self, name: str) -> int | None:
        """The position of a column, whatever its letter case and spaces."""
        found = [i for i, column in enumerate(self.columns) if key(column) == key(name)]
        if len(found) > 1:
            raise UserError(f"{self.header_at} has two columns named {name!r}. Rename one.")
        return found[0] if found else None

    def require(self, name: str, remedy: str) -> int:
        position = self.find(name)
        if position is None:
            raise self.error(f"has no column {name!r}", remedy)
        return position

    def error(self, problem: str, remedy: str) -> UserError:
        names = ", ".join(repr(column[:40]) for column in self.columns[:20])
        return UserError(f"{self.header_at} {problem}; its columns are {names}. {remedy}")


def extension(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def open_table(path: str | Table, options: TableOptions, names: Iterable[str]) -> Table:
    """The table in a file. `names` are column names to expect, by which its header is recognised."""
    if isinstance(path, Table):
        return path
    if path == textfiles.STDIN:
        raise UserError("A table is read more than once, so it cannot be standard input. Name a file.")
    keys = {key(name) for name in names}
    with files.open_bytes(path) as file:
        if file.peek(4).startswith(b"PK\x03\x04"):
            return _open_workbook(path, options, keys)
    lines = (line.lstrip() for line in textfiles.read_lines(path, options.encoding))
    first, second = (next(filter(None, lines), "")[:100] for _ in range(2))
    start = first[:2]
    if (
        start == '{"'
        or re.match(r"\[\s*{", first + second)
        or (start and extension(path) in (".json", ".jsonl", ".ndjson"))
    ):
        return _open_json(path, options.encoding, is_list=start[0] == "[")
    text = _open_delimited(path, options, keys)
    return _with_header(path, f"{path}, line", text.header, text.has_title, text.records, text.delimiter)


def open_headerless(path: str, options: TableOptions, columns: list[str]) -> Table:
    """The table in a CSV or TSV file whose columns are fixed and not named."""
    text = _open_delimited(path, options, ())
    rows = functools.partial(_checked_rows, f"{path}, line", columns, text.records, first=0)
    return Table(path, columns, path, rows, text.delimiter)


def write_table(path: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes a CSV in which a text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with files.writing(path) as file:
        file.write("\ufeff")  # Without it, Excel reads UTF-8 as the local code page.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)  # Or a ; in a text could start a cell.
        writer.writerows(map(_defused, row) for row in itertools.chain([header], rows))


def _defused(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _open_delimited(path: str, options: TableOptions, keys: Collection[str]) -> DelimitedFile:
    return DelimitedFile(
        path,
        keys,
        encoding=options.encoding,
        delimiter=options.delimiter,
        quoting=options.quoting,
        is_tsv=extension(path) in (".tsv", ".tab", ".txt"),
    )


def _open_workbook(path: str, options: TableOptions, keys: Collection[str]) -> Table:
    sheet = workbook.choose_sheet(path, options.sheet, keys)
    top = list(itertools.islice(workbook.read_sheet(path, sheet), HEADER_SEARCH_ROWS))
    if not top:
        raise UserError(f"The sheet {sheet!r} of {path} is empty. Check the file.")
    line, names = header = find_header(top, keys)

    def records() -> Iterator[NumberedRow]:
        for number, cells in workbook.read_sheet(path, sheet):
            if number >= line:  # Cells cannot slip sideways here, so notes beside the table do no harm.
                yield number, (cells + [""] * len(names))[: len(names)]

    return _with_header(path, f"{path}, row", header, header != top[0], records, None)


def _with_header(
    path: str,
    place: str,
    header: NumberedRow,
    has_title: bool,
    records: Callable[[], Iterator[NumberedRow]],
    delimiter: str | None,
) -> Table:
    line, names = header
    if has_title:
        _log.info("%s %d is the header. What stands above it is not read.", place, line)
    columns = [str(name) for name in names]
    rows = functools.partial(_checked_rows, place, columns, records, first=1)
    return Table(path, columns, f"{place} {line}", rows, delimiter)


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
        if named > 1 and cells[1:named] == columns[1:named] and key(str(cells[0])) == key(columns[0]):
            raise UserError(f"{where} repeats the header. Delete it.")
        yield where, cells if usual == width else (cells + [""] * width)[:width]


def _open_json(path: str, encoding: str | None, is_list: bool) -> Table:
    def objects() -> Iterator[tuple[str, dict[str, Any]]]:
        items = (
            enumerate(textfiles.read_json(path, encoding), 1)
            if is_list
            else textfiles.read_json_lines(path, encoding)
        )
        for number, item in items:
            where = f"{path}, {'item' if is_list else 'line'} {number}"
            if not isinstance(item, dict):
                raise UserError(f'{where} is not a JSON object. Write each row as {{"text": ...}}.')
            yield where, item

    columns = {key(name): name for _, item in objects() for name in item}

    def rows() -> Iterator[tuple[str, list[Any]]]:
        for where, item in objects():
            cells = {key(name): value for name, value in item.items()}
            if len(cells) < len(item):
                raise UserError(f"{where} has keys that differ only in letter case or spaces. Rename one.")
            yield where, [cells.get(name) for name in columns]

    return Table(path, list(columns.values()), path, rows)
