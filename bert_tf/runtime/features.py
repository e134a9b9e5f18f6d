"""A classifier's feature columns: from a row's cells to ids, each of which adds a learnt vector to the logits.

A feature is a dict of a column's `name`, a `kind` and `values`. A column of dates has two features.

    number      the cell's rank among `values`, which are rising
    date        the same, for the date as the number YYYYMMDD
    month       the date's month among `values`
    category    the cell's place among `values`, whatever its letter case
    text        none: the cell is read after the row's text

A feature's first id is for a missing value. For a category, the second is for any that `values` lacks.
"""

import bisect
import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .folder import InputError

Feature = Mapping[str, Any]

# A SavedModel uses these patterns too, so both RE2 and Python must read them alike.
MISSING = r"|na|n/a|#n/a|nan|nat|null|none|-|\?"
NUMBER = r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?"
AMBIGUOUS_NUMBER = r"[-+]?[1-9][0-9]{0,2},[0-9]{3}"  # Its comma may be a decimal mark, or mark thousands.
YEAR_FIRST = r"([0-9]{4})[-/.](0?[1-9]|1[0-2])[-/.](0?[1-9]|[12][0-9]|3[01])([ t].*)?"
DAY_FIRST = r"(0?[1-9]|[12][0-9]|3[01])\.(0?[1-9]|1[0-2])\.([0-9]{4})( .*)?"
SPACES = " \t\n\r\f\v"
_NEEDS = {"number": "a number, such as 1234.5", "date": "a date, such as 2024-12-31"}


def names_of(features: Sequence[Feature] | None) -> list[str]:
    return list(dict.fromkeys(feature["name"] for feature in features or ()))


def num_ids(feature: Feature) -> int:
    return 0 if feature["kind"] == "text" else len(feature["values"]) + 2


def cell_text(cell: Any) -> str:
    """Any cell as a text, so that a DataFrame, a JSON object and a CSV file agree."""
    if cell is None or str(cell) in ("nan", "NaT", "<NA>"):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def plain(cell: str) -> str:
    """The cell in lower case, without spaces around it. It is empty for any mark of a missing value."""
    cell = cell.strip(SPACES).lower()
    return "" if re.fullmatch(MISSING, cell) else cell


def to_number(cell: str) -> float | None:
    is_number = re.fullmatch(NUMBER, cell) and not re.fullmatch(AMBIGUOUS_NUMBER, cell)
    return float(cell.replace(",", ".")) if is_number else None


def to_date(cell: str) -> int | None:
    """The date as the number YYYYMMDD."""
    found = re.fullmatch(YEAR_FIRST, re.sub(f"^{DAY_FIRST}$", r"\3-\2-\1", cell))
    return int(found[1]) * 10_000 + int(found[2]) * 100 + int(found[3]) if found else None


def refusal(feature: Feature) -> str:
    """The start of the message about a cell that does not suit its feature."""
    return f"The column {feature['name']!r} needs {_NEEDS.get(feature['kind'], _NEEDS['date'])}, and has"


def ids(features: Sequence[Feature], record: Mapping[str, str]) -> list[int]:
    """One for each feature that is no text. Each feature's ids follow those of the one before."""
    found, first = [], 0
    for feature in features:
        if feature["kind"] != "text":
            found.append(first + _id(feature, plain(record[feature["name"]])))
            first += num_ids(feature)
    return found


def _id(feature: Feature, cell: str) -> int:
    kind, values = feature["kind"], feature["values"]
    if not cell:
        return 0
    if kind == "category":
        return 2 + values.index(cell) if cell in values else 1
    number = to_number(cell) if kind == "number" else to_date(cell)
    if number is None:
        raise InputError(f"{refusal(feature)} {cell[:40]!r}.")
    return 1 + bisect.bisect_left(values, number // 100 % 100 if kind == "month" else number)


def with_texts(features: Sequence[Feature], record: Mapping[str, str], last_text: str) -> dict[str, str]:
    """The record with its further texts after the one that is called `last_text`."""
    further = [record[feature["name"]] for feature in features if feature["kind"] == "text"]
    return {**record, last_text: " ".join([record[last_text], *further])}
