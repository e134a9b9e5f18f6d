"""Unlabelled inputs for prediction, from tables, plain lines or standard input."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf import textfiles
from bert_tf.data import columns, swag
from bert_tf.data.cells import as_text, count_known, key
from bert_tf.data.tables import Table, TableOptions, extension, open_table
from bert_tf.errors import UserError

SEPARATOR = " ||| "


def read_records(
    path: str, options: TableOptions, fields: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[dict[str, Any]]:
    """For each input, its `fields` and those of `optional` that it has. `choices` is a list of texts."""
    if is_plain_text(path, options):
        located = read_plain(path, options, fields, optional)
    else:
        table = open_table(path, options, [*columns.expected_names(options), *fields, *swag.COLUMNS])
        located = read_table_records(table, options, fields, optional)
    return (record for _, record in located)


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
    table: Table, options: TableOptions, fields: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    if "choices" in fields:
        for row in swag.read_choices(table, labelled=False):
            yield row.where, {"context": row.context, "choices": list(row.choices)}
        return
    if "text" in fields:
        pair = None if "text_b" in optional else "text_b" in fields
        positions = dict(zip(("text", "text_b"), columns.find_texts(table, options, pair), strict=False))
    else:
        flagged = zip(fields, (options.text_column, options.text_b_column), strict=False)
        remedy = f"Name the columns {' and '.join(fields)}, or give --text_column and --text_b_column."
        positions = {field: table.require(name or field, remedy) for field, name in flagged}
    extras = {name: i for name in optional if name not in positions and (i := table.find(name)) is not None}
    needed = {field: i for field, i in positions.items() if field in fields}
    extras |= {field: i for field, i in positions.items() if field not in fields}
    for where, cells in table.rows():
        present = needed | {name: i for name, i in extras.items() if cells[i] not in (None, "")}
        yield where, {field: as_text(cells[i], table.columns[i], where) for field, i in present.items()}


def read_plain(
    path: str, options: TableOptions, fields: Sequence[str], optional: Sequence[str] = ()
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
            yield from read_table_records(table, options, fields, optional)
        else:
            yield where, _split(line, where, fields, optional)


def _split(line: str, where: str, fields: Sequence[str], optional: Sequence[str]) -> dict[str, Any]:
    if not line.strip():
        return {field: ["", ""] if field == "choices" else "" for field in fields}
    names = [*fields, *(name for name in optional if name == "text_b")]
    if len(names) == 1:
        return {names[0]: line}
    parts = [part.strip() for part in f" {line} ".split(SEPARATOR)]
    if "choices" in fields and len(parts) > 2:
        return {"context": parts[0], "choices": parts[1:]}
    if "choices" in fields or not len(fields) <= len(parts) <= len(names):
        form = SEPARATOR.join(names).replace("choices", f"choice{SEPARATOR}choice")
        raise UserError(f"{where} has {len(parts)} part(s). Write each line as: {form}")
    return dict(zip(names, parts, strict=False))
