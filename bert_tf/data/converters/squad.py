"""SQuAD's JSON, of version 1.1 or 2.0: articles of paragraphs, each with a `context` and its questions in `qas`."""

from collections.abc import Iterator
from typing import Any

from bert_tf.data.converters.annotations import Row
from bert_tf.data.table import Table
from bert_tf.errors import UserError

_KINDS = {str: "a text", list: "a list", bool: "true or false"}


def is_nested(table: Table) -> bool:
    return "paragraphs" in table.columns or "qas" in table.columns


def questions(table: Table) -> Iterator[Row]:
    """A row for each question. The file is a single line, so a place is given by its path in the JSON."""
    table.log_roles({"questions": table.find_any(("paragraphs", "qas")), "context": table.find("context")})
    for place, row in table.objects():
        paragraphs = {place: row}
        if "paragraphs" in row:
            listed = enumerate(_field(row, "paragraphs", list, place))
            paragraphs = {f"{place}.paragraphs[{number}]": paragraph for number, paragraph in listed}
        for where, paragraph in paragraphs.items():
            context = _field(paragraph, "context", str, where)
            for number, item in enumerate(_field(paragraph, "qas", list, where)):
                yield _question(item, context, f"{where}.qas[{number}]")


def _question(item: Any, context: str, where: str) -> Row:
    return where, {
        "question": _field(item, "question", str, where),
        "context": context,
        "id": item["id"] if isinstance(item.get("id"), int) else _field(item, "id", str, where),
        "answers": _field(item, "answers", list, where, default=[]),
        "is_impossible": _field(item, "is_impossible", bool, where, default=False),
    }


def _field(parent: Any, name: str, kind: type, where: str, default: Any = None) -> Any:
    value = parent.get(name) if isinstance(parent, dict) else None
    if value is None and default is None:
        raise UserError(f"{where} has no {name!r}. Use SQuAD's format.")
    if value is not None and not isinstance(value, kind):
        raise UserError(f"{where}: {name!r} is {str(value)[:40]!r}. It should be {_KINDS[kind]}.")
    return default if value is None else value
