"""JSON Lines and JSON documents as tables."""

from collections.abc import Iterator
from typing import Any

from bert_tf import textfiles
from bert_tf.data import label_studio
from bert_tf.data.cells import Contents, key
from bert_tf.errors import UserError

# The keys under which a document lists its rows.
_WRAPPERS = ("data", "rows", "records", "examples", "annotations")


def read_json(path: str, encoding: str | None, in_lines: bool) -> Contents:
    """A key of any object is a column. Where an object lacks it, the cell is None."""
    held = None if in_lines else list(objects(path, encoding, in_lines))

    def flat() -> Iterator[tuple[str, dict[str, Any]]]:
        for where, item in objects(path, encoding, in_lines) if held is None else held:
            yield where, label_studio.flatten(item, where) if label_studio.is_task(item) else item

    columns = {key(name): name for _, item in flat() for name in item}

    def rows() -> Iterator[tuple[str, list[Any]]]:
        for where, item in flat():
            cells = {key(name): value for name, value in item.items()}
            if len(cells) < len(item):
                raise UserError(f"{where} has keys that differ only in letter case or spaces. Rename one.")
            yield where, [cells.get(name) for name in columns]

    return list(columns.values()), rows


def objects(path: str, encoding: str | None, in_lines: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's place and its object."""
    if in_lines:
        located = ((textfiles.where(path, n), item) for n, item in textfiles.read_json_lines(path, encoding))
    else:
        located = _rows_of(textfiles.read_json(path, encoding), path)
    for where, item in located:
        if isinstance(item, list) and list(map(type, item)) == [str, dict]:  # spaCy's (text, annotations).
            item = {"text": item[0], **item[1]}
        if not isinstance(item, dict):
            kind = "list" if isinstance(item, list) else "value"
            raise UserError(
                f'{where} is not a JSON object but a JSON {kind}. Write each row as {{"text": ...}}.'
            )
        yield where, item


def _rows_of(document: Any, path: str) -> Any:
    if isinstance(document, dict):
        values = list(document.values())
        if _is_split(names := document.get("columns"), document.get("data")):
            document["data"] = [
                dict(zip(map(str, names or ()), row, strict=True)) for row in document["data"]
            ]
        wrapper = next((name for name in _WRAPPERS if _are_rows(document.get(name))), None)
        if wrapper and "text" not in document and not label_studio.is_task(document):
            return ((f"{path}, {wrapper}[{index}]", item) for index, item in enumerate(document[wrapper]))
        if values and all(_is_column(value) and value.keys() == values[0].keys() for value in values):
            document = [{name: document[name][index] for name in document} for index in values[0]]
    if isinstance(document, list) and list(map(type, document)) != [str, dict]:
        return ((f"{path}, item {number}", item) for number, item in enumerate(document, 1))
    return [(textfiles.where(path, 1), document)]


def _are_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _is_split(names: Any, rows: Any) -> bool:
    """As pandas writes a table with `orient="split"`."""
    are_lists = isinstance(names, list) and isinstance(rows, list)
    return are_lists and all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _is_column(value: Any) -> bool:
    """As pandas writes one by default: its cells by the rows' numbers."""
    return isinstance(value, dict) and bool(value) and all(map(str.isdigit, value))
