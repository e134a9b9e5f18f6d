"""From the layouts of labelling tools and other programs to plain rows."""

from collections.abc import Iterator
from typing import Any

from bert_tf.data import formats, json_tables, label_studio, labelled_texts
from bert_tf.data.table import Format, Table
from bert_tf.options.data import FormatOptions


def read(path: str, options: FormatOptions) -> Table | None:
    """The table in a file or folder that is no table by itself, or None for any other."""
    format = formats.format_of(path, options.encoding)
    readers = {Format.FASTTEXT: labelled_texts.read_fasttext, Format.FOLDER: labelled_texts.read_folder}
    if format not in readers:
        return None
    columns, rows = readers[format](path, options.encoding)
    return Table(path, columns, path, rows, format)


def convert(table: Table, options: FormatOptions, labelled: bool) -> Table:
    """The table with plain rows. `labelled` says that they are to be learnt or scored."""
    if table.format not in (Format.JSON, Format.JSON_LINES) or "data" not in table.columns:
        return table

    def flat() -> Iterator[tuple[str, dict[str, Any]]]:
        for where, item in json_tables.objects(
            table.path, options.encoding, table.format is Format.JSON_LINES
        ):
            yield where, label_studio.flatten(item, where) if label_studio.is_task(item) else item

    return Table.of_objects(table.path, flat, table.format)
