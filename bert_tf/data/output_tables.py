"""Writing tables in which users' texts stay texts."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from bert_tf import files

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]")
_NUMBER = re.compile(r"[-+]([0-9]+|[0-9]*[.,][0-9]+)([eE][-+]?[0-9]+)?")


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
        made = openpyxl.cell.WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            made.data_type = "s"  # Or one that begins with = would be a formula.
        return made

    for row in itertools.chain([header], rows):
        sheet.append(list(map(cell, row)))
    book.save(content := io.BytesIO())
    files.write(path, content.getvalue())


def _defused(cell: Any) -> Any:
    return (
        f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    )
