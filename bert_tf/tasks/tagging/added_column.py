"""Writing a copy of a table, in its own format, with one more column."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bert_tf import files
from bert_tf.data import json_tables
from bert_tf.data.cells import Unusable, key
from bert_tf.data.formats import Format
from bert_tf.data.output_tables import write_table, write_workbook
from bert_tf.data.tables import Table

_EXTENSIONS = {
    Format.JSON: ".json",
    Format.WORKBOOK: ".xlsx",
    Format.PARQUET: ".parquet",
    Format.ARROW: ".arrow",
}
Merge = Callable[[dict[str, Any], Any], dict[str, Any]]


def write_with_column(
    table: Table,
    encoding: str | None,
    stem: str,
    name: str,
    values: Iterable[Any],
    example: Any,
    merge: Merge | None = None,
) -> str:
    """Writes `stem` with the format's extension, and returns that path. A column of the same name is replaced.

    `example` is a value that shows the column's type. `merge` may put a value into a JSON object in its own way.
    """
    delimiter = table.delimiter if table.delimiter in (";", "\t", "|") else ","
    text = ".tsv" if delimiter == "\t" else ".csv"
    path = stem + (text if table.format is Format.TEXT else _EXTENSIONS.get(table.format, ".jsonl"))
    kept = [at for at, column in enumerate(table.columns) if key(column) != key(name)]
    header = [*(table.columns[at] for at in kept), name]
    if table.format in (Format.PARQUET, Format.ARROW):
        from bert_tf.data import arrow  # Slow to import.

        arrow.write_with_column(table.path, path, name, iter(values), example)
    elif table.format is Format.TEXT:
        write_table(path, header, _grid(table, kept, values), delimiter)
    elif table.format is Format.WORKBOOK:
        write_workbook(path, header, _grid(table, kept, values))
    else:
        objects = (
            json_tables.objects(table.path, encoding, table.format is Format.JSON_LINES)
            if table.format in (Format.JSON, Format.JSON_LINES)
            else ((where, dict(zip(table.columns, cells, strict=True))) for where, cells in table.rows())
        )
        start, between, end = ("[\n", ",\n", "\n]\n") if table.format is Format.JSON else ("", "\n", "\n")
        with files.writing(path) as file:
            rows = zip(objects, table.rows_and_gaps(), values, strict=True)
            for number, ((_, item), (*_, follows_gap), value) in enumerate(rows):
                file.write(between + "\n" * follows_gap if number else start)
                file.write(
                    json.dumps(
                        merge(item, value) if merge else item | {name: value}, ensure_ascii=False, default=str
                    )
                )
            file.write(end)
    return path


def _grid(table: Table, kept: list[int], values: Iterable[Any]) -> Iterator[list[Any]]:
    """Blank rows stay, as they may be what divides the sentences."""
    for (_, cells, follows_gap), value in zip(table.rows_and_gaps(), values, strict=True):
        if follows_gap:
            yield []
        row = [cell.shown if isinstance(cell, Unusable) else cell for cell in (cells[at] for at in kept)]
        yield [*row, files.to_json(value) if isinstance(value, list) else value]
