"""Unlabelled inputs for prediction, from tables, plain lines, standard input or Python objects."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bert_tf import textfiles
from bert_tf.data import columns, swag
from bert_tf.data.cells import as_text, count_known, key
from bert_tf.data.tables import Table, TableOptions, extension, open_table
from bert_tf.errors import UserError

SEPARATOR = " ||| "


def read_records(path: str, options: TableOptions, fields: Sequence[str]) -> Iterator[dict[str, Any]]:
    """For each input, its `fields`. `choices` is a list of texts."""
    if is_plain_text(path, options):
        located = read_plain(path, options, fields)
    else:
        table = open_table(path, options, [*columns.expected_names(options), *fields, *swag.COLUMNS])
        located = read_table_records(table, options, fields)
    return (record for _, record in located)


def read_in_memory(data: Any, options: TableOptions, fields: Sequence[str]) -> Iterable[Any]:
    """The items of a list, Series or array as they are, or each row of a table as its `fields`."""
    import pandas as pd  # Slow to import, and no binary needs it.

    if hasattr(data, "to_pandas"):  # Arrow, Polars and Hugging Face's datasets.
        data = data.to_pandas()
    elif isinstance(data, np.ndarray):
        data = pd.DataFrame(data) if data.dtype.names else data.tolist()
    is_flagged = options.text_column or options.text_b_column
    if not isinstance(data, pd.DataFrame):
        if is_flagged:
            raise UserError("text_column and text_b_column are for tables. Leave them out.")
        return data

    names = list(map(str, data.columns))
    if not is_flagged and len(names) == len(fields) and (len(names) == 1 or all(map(str.isdigit, names))):
        names = list(fields)  # Nothing else could be meant.
    cells = data.astype(object).where(data.notna(), None).itertuples(index=False, name=None)
    rows = ([cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in row] for row in cells)
    if not is_flagged and all(names.count(field) == 1 for field in fields):
        return (dict(zip(names, row, strict=True)) for row in rows)
    table = Table(
        "The table", names, "The table", lambda: ((f"Input {n}", row) for n, row in enumerate(rows))
    )
    return (record for _, record in read_table_records(table, options, fields))


def is_plain_text(path: str, options: TableOptions) -> bool:
    """Excel's tab-separated files end in .txt too, so there the first line decides."""
    if path == textfiles.STDIN or extension(path) not in (".txt", ""):
        return path == textfiles.STDIN
    if options.text_column or options.delimiter:
        return False
    first = next(textfiles.read_lines(path, options.encoding), "").replace('"', "")
    names = {key(name) for name in (*columns.expected_names(options), *swag.COLUMNS)}
    # A sentence can hold a comma and a familiar word, but hardly a tab, or two such words alone.
    return not ("\t" in first and count_known(first.split("\t"), names)) and (
        count_known(re.split("[,;]", first), names) < 2
    )


def read_table_records(
    table: Table, options: TableOptions, fields: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    if "choices" in fields:
        for row in swag.read_choices(table, labelled=False):
            yield row.where, {"context": row.context, "choices": list(row.choices)}
        return
    if "text" in fields:
        positions = dict(zip(fields, columns.find_texts(table, options, "text_b" in fields), strict=False))
    else:
        flagged = zip(fields, (options.text_column, options.text_b_column), strict=False)
        remedy = f"Name the columns {' and '.join(fields)}, or give --text_column and --text_b_column."
        positions = {field: table.require(name or field, remedy) for field, name in flagged}
    for where, cells in table.rows():
        yield where, {field: as_text(cells[i], table.columns[i], where) for field, i in positions.items()}


def read_plain(
    path: str, options: TableOptions, fields: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(textfiles.read_lines(path, options.encoding), 1):
        where = textfiles.where(path, number)
        if (
            extension(path) != ".txt"
            and line.lstrip().startswith("{")
            and line.lstrip("{ \t").startswith('"')
        ):
            item = textfiles.parse_json(line, path, number)
            table = Table(path, list(item), where, iter([(where, list(item.values()))]).__iter__)
            yield from read_table_records(table, options, fields)
        else:
            yield where, _split(line, where, fields)


def _split(line: str, where: str, fields: Sequence[str]) -> dict[str, Any]:
    if not line.strip():
        return {field: ["", ""] if field == "choices" else "" for field in fields}
    if len(fields) == 1:
        return {fields[0]: line}
    parts = [part.strip() for part in f" {line} ".split(SEPARATOR)]
    if "choices" in fields and len(parts) > 2:
        return {"context": parts[0], "choices": parts[1:]}
    if "choices" in fields or len(parts) != len(fields):
        form = SEPARATOR.join(fields).replace("choices", f"choice{SEPARATOR}choice")
        raise UserError(f"{where} has {len(parts)} part(s). Write each line as: {form}")
    return dict(zip(fields, parts, strict=True))
