"""Multiple-choice data: SWAG's CSV, or any table with a context and choices."""

import dataclasses
import re
from typing import Any

from bert_tf.data.cells import as_text, as_whole_number, is_blank, key
from bert_tf.data.table import Table
from bert_tf.data.tables import open_table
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


@dataclasses.dataclass(frozen=True)
class ChoiceColumns:
    """The positions of the "context", the "start" that all choices share, the "choices" and the "label"."""

    roles: dict[str, Any]

    def read(self, cells: list[Any], where: str) -> Choice:
        at = self.roles
        items = cells[at["choices"]] if isinstance(at["choices"], int) else [cells[i] for i in at["choices"]]
        if not isinstance(items, list):
            raise UserError(f"{where}: 'choices' is not a JSON list. Write one, or use choice0, choice1, ...")
        count = sum(not is_blank(item) for item in items)
        if count < 2 or any(map(is_blank, items[:count])):
            raise UserError(
                f"{where} has an empty choice. A row needs two or more, with empty cells only last."
            )
        start = "" if at["start"] is None else as_text(cells[at["start"]], "sent2", where).strip()
        choices = (f"{start} {as_text(item, 'choices', where).strip()}".lstrip() for item in items[:count])
        label = None
        if at["label"] is not None:
            written = as_text(cells[at["label"]], "label", where)
            label = as_whole_number(written)
            if label not in range(count):
                raise UserError(
                    f"{where} has the label {written[:40]!r}. Give the right choice as 0 to {count - 1}."
                )
        return Choice(as_text(cells[at["context"]], "context", where).strip(), tuple(choices), label, where)


def read_swag(path: str | Table, encoding: str | None = None, with_labels: bool = True) -> list[Choice]:
    table = open_table(path, TableOptions(encoding=encoding), COLUMNS)
    columns = find_columns(table, labelled=with_labels and table.find("label") is not None)
    table.log_roles(columns.roles)
    rows = [columns.read(cells, where) for where, cells in table.rows()]
    if not rows:
        raise UserError(f"{path} has a header but no rows. Check the file.")
    return rows


def find_columns(table: Table, labelled: bool) -> ChoiceColumns:
    is_official = table.find("sent1") is not None
    listed = table.find("choices")
    return ChoiceColumns(
        {
            "context": table.require("sent1" if is_official else "context", _REMEDY),
            "start": table.require("sent2", _REMEDY) if is_official else None,
            "choices": _numbered_columns(table, labelled) if listed is None else listed,
            "label": table.find("label") if labelled else None,
        }
    )


def _numbered_columns(table: Table, labelled: bool) -> list[int]:
    matches = (re.fullmatch(r"(?:ending|choice)(\d{1,4})", key(name)) for name in table.columns)
    found = sorted((int(match[1]), position) for position, match in enumerate(matches) if match)
    numbers = [number for number, _ in found]
    if len(numbers) < 2:
        raise table.error("has fewer than two choices", _REMEDY)
    if numbers != list(range(len(numbers))) and (labelled or numbers != list(range(1, len(numbers) + 1))):
        raise table.error("has choices that are not numbered 0, 1, ...", "Number them and the labels from 0.")
    return [position for _, position in found]
