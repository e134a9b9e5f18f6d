"""Spreadsheets as tables: xlsx, xls, xlsb and ods, through python-calamine."""

import collections
import contextlib
import datetime
import fnmatch
import itertools
import logging
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import IO, Any

import python_calamine as calamine

from bert_tf import files
from bert_tf.data import headers
from bert_tf.data.cells import HEADER_SEARCH_ROWS, NumberedRow, Unusable, count_known, is_blank, key
from bert_tf.data.table import Format, Table
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions

log = logging.getLogger(__name__)

MAX_UNZIPPED_BYTES = 2 << 30
_NEVER_COMPUTED = Unusable(
    "is a formula that was never computed. Open and save the workbook, or make it text"
)
# A cell with a formula and no result. pandas writes one for any text that begins with "=".
_BARE_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_workbook(path: str, options: FormatOptions, names: Collection[str]) -> Table:
    """`names` are the keys by which the header is recognised, and with it the sheet that has the table."""
    with files.open_bytes(path) as file:
        try:
            formulas = _bare_formulas(file, path)
            file.seek(0)
            sheet = _choose_sheet(calamine.load_workbook(file), path, options.sheet, names)
        except (calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(
                f"{path} is no readable workbook ({error}). Save its table as CSV, or in a new xlsx file."
            ) from None
    top = _top(sheet)
    start, header = top[0] if options.header is False else headers.find_header(top, names)
    # Cells cannot slip sideways here, so notes to the right of the header do no harm.
    width = max(number for number, cell in enumerate(header, 1) if cell != "")
    if not count_known(header, names):
        width = len(header)

    def read() -> Iterator[NumberedRow]:
        return ((number, cells[:width]) for number, cells in _rows(sheet, formulas) if number >= start)

    return headers.table_of_rows(path, Format.WORKBOOK, read, names, options.header, start > top[0][0])


def _choose_sheet(book: Any, path: str, wanted: str | None, names: Collection[str]) -> Any:
    """The sheet that --sheet names, or else the only visible one that has a table."""
    if wanted:
        titles = [title for title in book.sheet_names if key(title) == key(wanted)]
        titles = [wanted] if wanted in titles else titles
        if not titles:
            raise UserError(f"{path} has no sheet {wanted!r}. Give --sheet one of {book.sheet_names}.")
    else:
        titles = [
            each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible
        ]
    has_merges = not path.lower().endswith(".ods")  # calamine cannot list those of OpenDocument.
    filled = list(
        filter(_top, (book.get_sheet_by_name(title, load_merged_cells=has_merges) for title in titles))
    )
    sheets = [
        sheet for sheet in filled if any(count_known(cells, names) for _, cells in _top(sheet))
    ] or filled
    if not sheets:
        raise UserError(f"{path} is empty. Check the file, and --sheet.")
    if len(sheets) > 1:
        raise UserError(f"{path} has the sheets {[each.name for each in sheets]}. Choose one with --sheet.")
    if len(book.sheet_names) > 1:
        log.info("%s: reading the sheet %r of %s.", path, sheets[0].name, book.sheet_names)
    return sheets[0]


def _top(sheet: Any) -> list[NumberedRow]:
    return list(itertools.islice(_rows(sheet, {}), HEADER_SEARCH_ROWS))


def _rows(sheet: Any, formulas: dict[int, list[int]]) -> Iterator[NumberedRow]:
    """The rows that are not blank. A cell that is merged over several of them gives its value to each."""
    merges = collections.defaultdict(list)
    with contextlib.suppress(calamine.CalamineError):
        for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
            merges[first_row + 1].append((column, last_row + 1))
    carried: dict[int, tuple[Any, int]] = {}  # By column, a merged cell's value and its last row.
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True), 1):
        cells = [""] * sheet.start[1] + list(map(_value, row))  # calamine leaves out empty first columns.
        for column in formulas.get(number, ()):
            if cells[column : column + 1] == [""]:
                cells[column] = _NEVER_COMPUTED
        if not all(map(is_blank, cells)):
            for column, (value, last_row) in carried.items():
                if number <= last_row:
                    cells[column] = value
            carried |= {
                at: (cells[at], last_row) for at, last_row in merges.get(number, ()) if at < len(cells)
            }
            yield number, cells


def _value(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").strip()
    if isinstance(cell, calamine.CellError):
        return Unusable(f"shows the error {cell.value}. Correct it", cell.value)
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _bare_formulas(file: IO[bytes], path: str) -> dict[int, list[int]]:
    """By row, the columns of formulas that have no stored result, which calamine would give as empty cells."""
    found = collections.defaultdict(list)
    if zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
            raise UserError(f"{path} unzips to over {MAX_UNZIPPED_BYTES >> 30} GiB. Save the table as CSV.")
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            for letters, row in _BARE_FORMULA.findall(archive.read(name)):
                column = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
                found[int(row)].append(column - 1)
    return found
