"""Excel workbooks (xlsx)."""

import contextlib
import datetime
import itertools
import logging
import warnings
import zipfile
from collections.abc import Collection, Iterator
from typing import Any

from bert_tf import files
from bert_tf.data.cells import HEADER_SEARCH_ROWS, NumberedRow, Unusable, count_known, is_blank, key
from bert_tf.errors import UserError

MAX_UNZIPPED_BYTES = 2 << 30
MAX_ZIP_MEMBERS = 10_000
_OTHER_ZIPS = {
    "content.xml": "an OpenDocument file",
    "word/document.xml": "a Word document",
    "xl/workbook.bin": "a binary Excel workbook (xlsb)",
    "Index/Document.iwa": "a Numbers file",
}
_log = logging.getLogger(__name__)


def check_zip(archive: zipfile.ZipFile, path: str) -> None:
    """Refuses a zip bomb by its listed sizes, beyond which `zipfile` never reads."""
    members = archive.infolist()
    if len(members) > MAX_ZIP_MEMBERS or sum(member.file_size for member in members) > MAX_UNZIPPED_BYTES:
        raise UserError(
            f"{path} unzips to over {MAX_UNZIPPED_BYTES >> 30} GiB or {MAX_ZIP_MEMBERS:,} files. "
            "Save the table as CSV."
        )


def choose_sheet(path: str, wanted: str | None, names: Collection[str]) -> str:
    """The sheet that --sheet names, or else the only visible one that has a table."""
    with _open(path, data_only=True) as book:
        titles = [sheet.title for sheet in book.worksheets if wanted or sheet.sheet_state == "visible"]
    if wanted:
        if matches := [title for title in titles if key(title) == key(wanted)]:
            return wanted if wanted in matches else matches[0]
        raise UserError(f"{path} has no sheet {wanted!r}. Give --sheet one of {titles}.")
    if len(titles) == 1:
        return titles[0]
    tops = {title: list(itertools.islice(read_sheet(path, title), HEADER_SEARCH_ROWS)) for title in titles}
    filled = [title for title in titles if tops[title]]
    tables = [title for title in filled if any(count_known(cells, names) for _, cells in tops[title])]
    if not filled:
        raise UserError(f"{path} is empty. Check the file.")
    if len(tables or filled) > 1:
        raise UserError(f"{path} has the sheets {tables or filled}. Choose one with --sheet.")
    _log.info("%s: reading the sheet %r of %s.", path, (tables or filled)[0], titles)
    return (tables or filled)[0]


def read_sheet(path: str, title: str) -> Iterator[NumberedRow]:
    """The rows that are not blank."""
    # openpyxl gives formulas or their results, not both. The second reading starts at the first formula.
    results = _rows(path, title, data_only=True)
    for number, cells in _rows(path, title, data_only=False):
        if any(cell.data_type == "f" for cell in cells):
            computed = next(row for at, row in results if at == number)
            cells = [_result(cell, result) for cell, result in zip(cells, computed, strict=True)]
        values = [_value(cell) for cell in cells]
        if not all(map(is_blank, values)):
            yield number, values


def _rows(path: str, title: str, data_only: bool) -> Iterator[tuple[int, Any]]:
    with _open(path, data_only) as book:
        book[title].reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
        yield from enumerate(book[title].iter_rows(), 1)


@contextlib.contextmanager
def _open(path: str, data_only: bool) -> Iterator[Any]:
    import openpyxl  # Slow to import, and seldom needed.

    warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions.
    with files.open_bytes(path) as file:
        try:
            check_zip(archive := zipfile.ZipFile(file), path)
            names = archive.namelist()
            kinds = [kind for member, kind in _OTHER_ZIPS.items() if member in names]
            if kinds or "[Content_Types].xml" not in names:
                raise UserError(
                    f"{path} is {(kinds or ['a zip archive'])[0]}. Give its table as an xlsx or CSV file."
                )
            yield openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
        except (UserError, MemoryError):
            raise
        except Exception as error:  # A damaged workbook raises anything from KeyError to zlib.error.
            raise UserError(f"{path} is not a readable xlsx workbook. Save it again, or as CSV.") from error


def _result(cell: Any, result: Any) -> Any:
    computed = result.value is not None or result.data_type == "str"  # The latter is a formula's "".
    return result if computed else cell


def _value(cell: Any) -> Any:
    if cell.data_type == "f":
        return Unusable("is a formula that was never computed. Open and save the workbook, or make it text")
    if cell.data_type == "e":
        return Unusable(f"shows the error {cell.value}. Correct it", cell.value)
    if isinstance(cell.value, (datetime.date, datetime.time, datetime.timedelta)):
        return str(cell.value).removesuffix(" 00:00:00")
    if isinstance(cell.value, str):
        return cell.value.replace("_x000D_", "").strip()  # How Excel stores the CR of a CRLF.
    return "" if cell.value is None else cell.value
