"""Writing tables in which users' texts stay texts."""

import csv
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_tf import files
from bert_tf.errors import UserError

EXTENSIONS = (".csv", ".tsv", ".xlsx", ".parquet")
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_CHARACTERS = 1 << 20, 1 << 14, 32_767
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]")
_NUMBER = re.compile(r"[-+]([0-9]+|[0-9]*[.,][0-9]+)([eE][-+]?[0-9]+)?")


def is_table(path: str | None) -> bool:
    return (path or "").lower().endswith(EXTENSIONS)


def write_json_lines(path: str | None, records: Iterable[Mapping[str, Any]]) -> None:
    """With no path, each record goes to standard output as soon as it is there."""
    if not path:
        for record in records:
            print(files.to_json(record), flush=True)
        return
    with files.writing(path) as file:
        for record in records:
            file.write(files.to_json(record) + "\n")


def write_records(path: str, records: Iterable[Mapping[str, Any]]) -> None:
    """A table in the format that `path` ends in, one of `EXTENSIONS`. The first record's keys are its header."""
    records = iter(records)
    first = next(records, None)
    header, ending = list(first or ()), os.path.splitext(path)[1].lower()

    def rows() -> Iterator[list[Any]]:
        for number, record in enumerate(itertools.chain([first] if first else [], records), 1):
            extra = record.keys() - header
            if extra:
                raise UserError(
                    f"Input {number} has {min(extra)!r}, which the first lacks. Write JSON Lines instead."
                )
            yield [record.get(name) for name in header]

    if ending == ".parquet":
        _write_parquet(path, header, rows())
        return
    flat = (
        [files.to_json(cell) if isinstance(cell, list | dict) else cell for cell in row] for row in rows()
    )
    if ending == ".xlsx":
        write_workbook(path, header, flat)
    else:
        write_table(path, header, flat, "\t" if ending == ".tsv" else ",")


def _write_parquet(path: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """The table is held in memory, as a column's type is known only once all its cells are."""
    import pyarrow as pa  # Slow to import.
    import pyarrow.parquet as pq

    def column(cells: Sequence[Any]) -> Any:
        try:
            return pa.array(cells)
        except (pa.ArrowException, OverflowError):  # Cells of several types.
            return pa.array([cell if isinstance(cell, str | None) else files.to_json(cell) for cell in cells])

    table = pa.table(dict(zip(header, map(column, zip(*rows, strict=True)), strict=True)))
    with files.replacing(path) as temporary:
        pq.write_table(table, temporary)


def write_table(
    path: str, header: Sequence[str], rows: Iterable[Sequence[Any]], delimiter: str = ","
) -> None:
    """Writes a CSV in which a text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with files.writing(path) as file:
        file.write("\ufeff")  # Without it, Excel reads UTF-8 as the local code page.
        # All texts are quoted, or a ; in one could start a cell.
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_defused, row) for row in itertools.chain([header], rows))


def write_workbook(path: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    import openpyxl  # Slow to import, and seldom needed.

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if isinstance(value, int) and abs(value) >= 10**15:  # A spreadsheet would round a long id.
            value = str(value)
        if isinstance(value, str):
            if len(value) > _MAX_CELL_CHARACTERS:
                raise UserError(
                    f"A text is longer than an xlsx cell's {_MAX_CELL_CHARACTERS:,} characters. Write CSV."
                )
            value = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
        made = openpyxl.cell.WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            made.data_type = "s"  # Or one that begins with = would be a formula.
        return made

    for number, row in enumerate(itertools.chain([header], rows), 1):
        if number > _MAX_SHEET_ROWS or len(row) > _MAX_SHEET_COLUMNS:
            raise UserError(
                f"{path} would have more rows or columns than a sheet holds. Write CSV or Parquet."
            )
        sheet.append(list(map(cell, row)))
    with files.replacing(path) as temporary:
        book.save(temporary)


def _defused(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
