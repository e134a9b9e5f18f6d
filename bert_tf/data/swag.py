"""Multiple-choice data: SWAG's CSV, or any table with a context and choices."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from bert_tf.data.cells import as_text, is_blank, key
from bert_tf.data.label_spelling import canonical
from bert_tf.data.tables import Table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions

COLUMNS = ("sent1", "sent2", "ending0", "ending1", "context", "choices", "choice0", "choice1", "label")
_REMEDY = "Use SWAG's columns (sent1, sent2, ending0, ...), or context and choice0, choice1, ..."


@dataclasses.dataclass(frozen=True)
class Choice:
    context: str
    choices: tuple[str, ...]
    label: int | None  # A position in `choices`.
    where: str


def read_swag(path: str | Table, encoding: str | None = None, with_labels: bool = True) -> list[Choice]:
    table = open_table(path, TableOptions(encoding=encoding), COLUMNS)
    rows = list(read_choices(table, labelled=with_labels and table.find("label") is not None))
    if not rows:
        raise UserError(f"{path} has a header but no rows. Check the file.")
    return rows


def read_choices(table: Table, labelled: bool) -> Iterator[Choice]:
    official = table.find("sent1") is not None
    context_at = table.require("sent1" if official else "context", _REMEDY)
    start_at = table.require("sent2", _REMEDY) if official else None
    label_at = table.find("label") if labelled else None
    list_at = table.find("choices")
    choices_at = _numbered_columns(table, labelled) if list_at is None else []
    for where, cells in table.rows():
        items = [cells[i] for i in choices_at] if list_at is None else cells[list_at]
        choices = _choices(items, where)
        if start_at is not None:
            start = as_text(cells[start_at], "sent2", where).strip()
            choices = [f"{start} {choice}".lstrip() for choice in choices]
        label = None if label_at is None else _label(cells[label_at], len(choices), where)
        context = as_text(cells[context_at], table.columns[context_at], where).strip()
        yield Choice(context, tuple(choices), label, where)


def is_input(column: str) -> bool:
    return bool(re.fullmatch(r"sent[12]|context|choices|(ending|choice)\d+", key(column)))


def _numbered_columns(table: Table, labelled: bool) -> list[int]:
    matches = (re.fullmatch(r"(?:ending|choice)(\d{1,4})", key(name)) for name in table.columns)
    found = sorted((int(match[1]), position) for position, match in enumerate(matches) if match)
    numbers = [number for number, _ in found]
    if len(numbers) < 2:
        raise table.error("has fewer than two choices", _REMEDY)
    if numbers != list(range(len(numbers))) and (labelled or numbers != list(range(1, len(numbers) + 1))):
        raise table.error("has choices that are not numbered 0, 1, ...", "Number them and the labels from 0.")
    return [position for _, position in found]


def _choices(items: Any, where: str) -> list[str]:
    if not isinstance(items, list):
        raise UserError(f"{where}: 'choices' is not a JSON list. Write one, or use choice0, choice1, ...")
    count = max((i + 1 for i, item in enumerate(items) if not is_blank(item)), default=0)
    if count < 2 or any(map(is_blank, items[:count])):
        raise UserError(f"{where} has an empty choice. A row needs two or more, with empty cells only last.")
    return [as_text(item, "choices", where).strip() for item in items[:count]]


def _label(cell: Any, count: int, where: str) -> int:
    label = canonical(as_text(cell, "label", where))
    if label not in map(str, range(count)):
        raise UserError(f"{where} has the label {label[:40]!r}. Give the right choice as 0 to {count - 1}.")
    return int(label)
