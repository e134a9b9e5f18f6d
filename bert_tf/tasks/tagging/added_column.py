"""Writing a copy of a table, in its own format, with one more column."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from bert_tf import files
from bert_tf.data import json_tables
from bert_tf.data.cells import Unusable, key
from bert_tf.data.converters import label_studio
from bert_tf.data.output_tables import write_table, write_workbook
from bert_tf.data.table import Format, Table


def write_with_column(
    table: Table, encoding: str | None, stem: str, name: str, values: Iterable[Any], example: Any
) -> str:
    """Writes `stem` with the format's extension, and returns that path. A column of the same name is replaced.

    `example` is a value that shows the column's type.
    """
    if table.format in (Format.PARQUET, Format.ARROW):
        from bert_tf.data import arrow  # Slow to import.

        path = f"{stem}.parquet" if table.format is Format.PARQUET else f"{stem}.arrow"
        arrow.write_with_column(table.path, path, name, iter(values), example)
        return path
    if table.format not in (Format.TEXT, Format.WORKBOOK):
        return _write_json(table, encoding, stem, name, values)
    kept = [at for at, column in enumerate(table.columns) if key(column) != key(name)]
    header, rows = [*(table.columns[at] for at in kept), name], _grid(table, kept, values)
    if table.format is Format.WORKBOOK:
        path = f"{stem}.xlsx"
        write_workbook(path, header, rows)
    else:
        path = f"{stem}.tsv" if table.delimiter == "\t" else f"{stem}.csv"
        write_table(path, header, rows, table.delimiter or ",")
    return path


def original_objects(table: Table, encoding: str | None) -> Iterator[dict[str, Any]]:
    """The rows as they stand in a JSON file, where a table's rows have every key and are converted."""
    if table.format in (Format.JSON, Format.JSON_LINES):
        return (
            item for _, item in json_tables.objects(table.path, encoding, table.format is Format.JSON_LINES)
        )
    return (item for _, item in table.objects())


def _write_json(table: Table, encoding: str | None, stem: str, name: str, values: Iterable[Any]) -> str:
    is_list = table.format is Format.JSON
    path = f"{stem}.json" if is_list else f"{stem}.jsonl"
    with files.writing(path) as file:
        separator = "[\n" if is_list else ""
        rows = zip(original_objects(table, encoding), table.rows_and_gaps(), values, strict=True)
        for item, (_, _, follows_gap), value in rows:
            item = (
                label_studio.with_prediction(item, value)
                if label_studio.is_task(item)
                else item | {name: value}
            )
            file.write(
                separator + ("\n" if follows_gap else "") + json.dumps(item, ensure_ascii=False, default=str)
            )
            separator = ",\n" if is_list else "\n"
        file.write("\n]\n" if is_list else "\n")
    return path


def _grid(table: Table, kept: list[int], values: Iterable[Any]) -> Iterator[list[Any]]:
    """Blank rows stay, as they may be what divides the sentences."""
    for (_, cells, follows_gap), value in zip(table.rows_and_gaps(), values, strict=True):
        if follows_gap:
            yield []
        row = [cells[at].shown if isinstance(cells[at], Unusable) else cells[at] for at in kept]
        yield [*row, files.to_json(value) if isinstance(value, list) else value]
