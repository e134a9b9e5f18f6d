"""The values and column names in a table, whatever its format."""

import dataclasses
import decimal
import functools
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

from bert_tf.errors import UserError

# A line number and the cells that begin on it: strings, or in JSON and workbooks also numbers and lists.
NumberedRow = tuple[int, list[Any]]

HEADER_SEARCH_ROWS = 50
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
# What pandas, spreadsheets and databases write for no value. "NAT" and "Nan" are names.
_NO_VALUE = re.compile(
    r"-?(nan|NaN)|NaT|<NA>|\\N|(?i:#(N/A( N/A)?|NA|NV|NAME\?|(NULL|VALUE|REF|NUM|DIV/0)!))"
)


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


def is_missing(text: str) -> bool:
    """Whether a program wrote this text where it had no value, as in NaN or #N/A."""
    return bool(_NO_VALUE.fullmatch(text.strip()))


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
    """Programs write 19 as "19" and as 19.0 too."""
    whole = re.fullmatch(r"(-?[0-9]{1,9})([.,]0*)?", str(cell).strip())
    return int(whole[1]) if whole else None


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
