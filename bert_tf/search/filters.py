"""Finding the documents whose fields pass a filter. A user's names and values reach SQLite only as parameters."""

import csv
import datetime
import functools
import math
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bert_tf.errors import UserError
from bert_tf.search.store import Snapshot

Where = Mapping[str, Any] | str | Iterable[str]
Value = str | int | float

_COMPARISONS = (">=", "<=", ">", "<")
_WRITTEN = re.compile(r"([^<>=]*[^<>=!])(>=|<=|>|<|=)([^<>=].*)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([T ].+)?)?")


class Condition(NamedTuple):
    name: str
    operator: str
    values: list[Value]  # A document passes "=" with any of them. A comparison has one.
    parts: tuple[str, ...] = ()  # A written value split at its commas, for when no document has it whole.


def parse(where: Where) -> list[Condition]:
    """Takes `{"year": [2019, 2020], "price": {"<": 10}}`, or conditions as `--where` takes them."""
    if not isinstance(where, Mapping):
        return [_parse_written(text) for text in ([where] if isinstance(where, str) else where)]
    conditions = []
    for name, wanted in where.items():
        if isinstance(wanted, Mapping):
            if not wanted or not set(wanted) <= set(_COMPARISONS):
                raise UserError(f"The range of {name!r} is {wanted!r}. Its keys must be >=, <=, > or <.")
            conditions += [Condition(name, operator, [_plain(limit)]) for operator, limit in wanted.items()]
        else:
            is_list = isinstance(wanted, Iterable) and not isinstance(wanted, str)
            conditions.append(
                Condition(name, "=", [_plain(value) for value in (wanted if is_list else [wanted])])
            )
    return conditions


def _parse_written(text: str) -> Condition:
    match = _WRITTEN.fullmatch(str(text).strip())
    if not match:
        raise UserError(f"--where={text} is no condition. Write year=2020, year=2019,2020 or 'year>=2018'.")
    name, operator, value = (part.strip() for part in match.groups())
    parts = next(csv.reader([value.replace("\n", " ")], skipinitialspace=True))
    return Condition(name, operator, [_plain(value)], tuple(parts))


def _plain(value: Any) -> Value:
    """A value as the table `field_values` holds it."""
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value) if abs(int(value)) < 2**63 else str(value)
    if isinstance(value, numbers.Real) and not math.isnan(value):
        return float(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    raise UserError(f"A filter cannot look for {value!r}. Give a text, a number, a date, True or False.")


def values_of(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Value]]:
    """The names and values that a document is found by. A list gives each item, and a dict gives `outer.inner`."""
    for name, cell in fields.items():
        for value in cell if isinstance(cell, list) else [cell]:
            if isinstance(value, Mapping):
                yield from values_of(value, f"{prefix}{name}.")
            elif isinstance(value, str | int) or (isinstance(value, float) and not math.isnan(value)):
                yield prefix + name, _plain(value)


def passing(snapshot: Snapshot, conditions: list[Condition]) -> np.ndarray:
    """The numbers of the documents that pass all the conditions, in order."""
    found = []
    for condition in conditions:
        if not snapshot.column("SELECT 1 FROM field_values WHERE name = ? LIMIT 1", condition.name):
            names = snapshot.column("SELECT DISTINCT name FROM field_values")
            known = f"The fields are {', '.join(names)}." if names else "Add fields with --update_index."
            raise UserError(f"No document has the field {condition.name!r}. {known}")
        if condition.operator == "=":
            name = condition.name
            passed = _equal(snapshot, name, condition.values) or _equal(snapshot, name, condition.parts)
        else:
            passed = _in_range(snapshot, condition)
        found.append(np.unique(np.array(passed, np.int64)))
    return functools.reduce(np.intersect1d, found)


def _equal(snapshot: Snapshot, name: str, values: Iterable[Value]) -> list[int]:
    """2020 and "2020" find each other, because a command line and a CSV file cannot tell them apart."""
    passed = []
    for value in values:
        other = _typed(value) if isinstance(value, str) else str(value)
        query = "SELECT number FROM field_values WHERE name = ? AND value IN (?, ?)"
        passed += snapshot.column(query, name, _plain(value), other)
    return passed


def _typed(text: str) -> Value:
    if _NUMBER.fullmatch(text):
        return _plain(int(text)) if text.lstrip("+-").isdigit() else float(text)
    return {"true": 1, "false": 0}.get(text.lower(), _plain(text))


def _in_range(snapshot: Snapshot, condition: Condition) -> list[int]:
    """Only numbers and ISO dates have ranges. In the order of texts, 9 would follow 10, and 31/01 follow 01/02."""
    name, operator, (limit,), _ = condition
    limit = _typed(limit) if isinstance(limit, str) else limit
    if not isinstance(limit, str):
        kind, compared, unfit = "number", "value", "value >= ''"  # In SQLite, all texts follow all numbers.
    elif _DATE.fullmatch(limit):
        # The value is cut to the limit's length, so that a day or a month includes all of its hours.
        kind, compared = "date such as 2020-01-31", f"replace(substr(value, 1, {len(limit)}), ' ', 'T')"
        unfit = "value NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]*'"
        limit = limit.replace(" ", "T")
    else:
        raise UserError(f"The limit of {name!r} is {limit!r}. Give a number, or a date such as 2020-01-31.")
    odd = snapshot.column(f"SELECT value FROM field_values WHERE name = ? AND {unfit} LIMIT 1", name)
    if odd:
        raise UserError(
            f"The field {name!r} holds {odd[0]!r}, which is not a {kind} to compare with {limit}."
        )
    query = f"SELECT number FROM field_values WHERE name = ? AND {compared} {operator} ?"
    return snapshot.column(query, name, limit)
