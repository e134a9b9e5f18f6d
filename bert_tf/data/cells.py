"""The values and column names in a table, whatever its format."""

import dataclasses
import decimal
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from bert_tf.errors import UserError

# A line number and the cells that begin on it: strings, or in JSON and workbooks also numbers and lists.
NumberedRow = tuple[int, list[Any]]
# Reads a table from its start: ("FILE, line N", one cell for each column).
Rows = Callable[[], Iterator[tuple[str, list[Any]]]]
Contents = tuple[list[str], Rows]  # The columns' names, and the rows.

HEADER_SEARCH_ROWS = 50


@dataclasses.dataclass(frozen=True)
class Unusable:
    """A cell without a value, which is a mistake only if its column is needed."""

    reason: str
    shown: str = ""  # What a spreadsheet shows in it, such as #N/A.


@functools.lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A column's name without its letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name[:200]).casefold())


def is_blank(cell: Any) -> bool:
    return cell is None or is_nan(cell) or (isinstance(cell, str) and not cell.strip())


def is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def as_text(cell: Any, column: str, where: str) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if is_blank(cell):
        raise UserError(f"{where} has no {column!r}. Fill it in or delete the row.")
    if isinstance(cell, int | float | decimal.Decimal):
        return str(cell)
    if isinstance(cell, Unusable):
        raise UserError(f"{where}: {column!r} {cell.reason}.")
    kind = "JSON list or object" if isinstance(cell, list | dict) else type(cell).__name__
    raise UserError(f"{where}: {column!r} holds a {kind}. It should be one text.")


def as_whole_number(cell: Any) -> int | None:
    """Converters write 19 as "19" and as 19.0 too."""
    is_whole = isinstance(cell, str | int | float) and re.fullmatch(
        r"-?[0-9]{1,9}([.,]0*)?", str(cell).strip()
    )
    return int(re.split("[.,]", str(cell))[0]) if is_whole else None


def with_class_names(cell: Any, names: Sequence[str]) -> Any:
    """Hugging Face stores a class as its number, and the names apart. -1 is its mark for no label."""
    if isinstance(cell, list):
        return [with_class_names(number, names) for number in cell]
    number = as_whole_number(cell)
    if number is None or number >= len(names):
        return cell
    return names[number] if number >= 0 else None


def count_known(cells: Sequence[Any], names: Collection[str]) -> int:
    return len({key(cell) for cell in cells if isinstance(cell, str) and len(cell) < 200} & set(names))


def find_header(records: Sequence[NumberedRow], names: Collection[str]) -> NumberedRow:
    """The row that names the columns, among a table's first rows. `names` are the keys to expect in it."""
    widths = [sum(not is_blank(cell) for cell in cells) for _, cells in records]
    usual_width = max(set(widths[-10:]), key=lambda width: (widths[-10:].count(width), width))
    first_wide = next(i for i, width in enumerate(widths) if width >= usual_width)
    known = [
        0 if i > first_wide and any(map(_looks_like_data, cells)) else count_known(cells, names)
        for i, (_, cells) in enumerate(records)
    ]
    best = max(range(len(records)), key=lambda i: (known[i], min(widths[i], 2), -i))
    # Below a full row, one familiar word may just be a text or a label, unless its row is set apart.
    after_gap = best > 0 and records[best][0] > records[best - 1][0] + 1
    after_notes = all(str(cells[0]).startswith(("#", "sep=")) for _, cells in records[:best])
    set_apart = after_gap or (best > 0 and after_notes)
    if known[best] > 1 or (known[best] and (set_apart or (best < first_wide and widths[best] > 1))):
        return records[best]
    return records[first_wide]


def _looks_like_data(cell: Any) -> bool:
    return bool(re.fullmatch(r"[-\d.,]+|.{60,}|.+[.!。]", str(cell).strip()))
