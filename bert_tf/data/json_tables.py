"""JSON Lines and JSON documents as tables."""

from collections.abc import Iterable, Iterator
from typing import Any

from bert_tf import textfiles
from bert_tf.data.table import Format, Table
from bert_tf.errors import UserError

_WRAPPERS = ("data", "rows", "records", "examples", "annotations")  # Keys under which a document lists rows.


def read_table(path: str, encoding: str | None, format: Format) -> Table:
    """JSON Lines stream from disk. A document is read once and held, so it may be standard input."""
    if format is Format.JSON_LINES:
        return Table.of_objects(path, lambda: objects(path, encoding, in_lines=True), format)
    held = list(objects(path, encoding, in_lines=False))
    return Table.of_objects(textfiles.name_of(path), lambda: held, format)


def objects(path: str, encoding: str | None, in_lines: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's place and its object."""
    located: Iterable[tuple[str, Any]]
    if in_lines:
        located = ((textfiles.where(path, n), item) for n, item in textfiles.read_json_lines(path, encoding))
    else:
        located = _rows_of(textfiles.read_json(path, encoding), path)
    for where, item in located:
        match item:
            case dict():
                yield where, item
            case [str(text), dict(annotations)]:
                yield where, {"text": text, **annotations}
            case _:
                raise UserError(f'{where} is not a JSON object. Write each row as {{"text": ...}}.')


def _rows_of(document: Any, path: str) -> Iterable[tuple[str, Any]]:
    match document:
        case {"columns": [*names], "data": [*rows]} if all(_is_list(row, len(names)) for row in rows):
            # This is how pandas writes a table with orient="split".
            document = [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case dict() if "text" not in document and not isinstance(document.get("data"), dict):
            for name in _WRAPPERS:
                match document.get(name):
                    case [dict() | list(), *_] as rows:
                        return ((f"{path}, {name}[{index}]", row) for index, row in enumerate(rows))
    if _is_by_column(document):
        indices = next(iter(document.values()))
        document = [{name: cells[index] for name, cells in document.items()} for index in indices]
    if isinstance(document, list) and list(map(type, document)) != [str, dict]:
        return ((f"{path}, item {number}", item) for number, item in enumerate(document, 1))
    return [(textfiles.where(path, 1), document)]


def _is_list(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length


def _is_by_column(document: Any) -> bool:
    """As pandas writes a table by default: for each column, its cells by the rows' numbers."""
    columns = list(document.values()) if isinstance(document, dict) else []
    are_alike = all(isinstance(cells, dict) and cells.keys() == columns[0].keys() for cells in columns)
    return bool(columns) and are_alike and "".join(columns[0]).isdigit()
