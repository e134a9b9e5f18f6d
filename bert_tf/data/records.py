"""A task's inputs by name, from tables, plain lines or standard input."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf import textfiles
from bert_tf.data import columns, swag
from bert_tf.data.cells import as_text, count_known, is_blank, key
from bert_tf.data.tables import Table, extension, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions

SEPARATOR = " ||| "


def read_records(path: str, options: TableOptions, fields: Sequence[str]) -> Iterator[dict[str, Any]]:
    """For each input, its `fields`. `choices` is a list of texts."""
    if is_plain_text(path, options):
        located = read_plain(path, options, fields)
    else:
        table = open_table(path, options, [*columns.expected_names(options), *fields, *swag.COLUMNS])
        located = read_table_records(table, options, fields)
    return (record for _, record in located)


def is_plain_text(path: str | Table, options: TableOptions) -> bool:
    """Excel's tab-separated files end in .txt too, so there the first line decides."""
    if isinstance(path, Table) or path == textfiles.STDIN or extension(path) not in (".txt", ""):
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
    table: Table, options: TableOptions, fields: Sequence[str], labels: Sequence[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's place, and its `fields` as texts and `labels` as they stand."""
    options = columns.as_in_training(table, options)
    if "choices" in fields:
        for row in swag.read_choices(table, labelled=False):
            yield row.where, {"context": row.context, "choices": list(row.choices)}
        return
    if set(fields) <= {"text", "text_b"}:
        positions = dict(zip(fields, columns.find_texts(table, options, "text_b" in fields), strict=False))
    else:
        flagged = zip(fields, (options.text_column, options.text_b_column), strict=False)
        remedy = f"Name the columns {' and '.join(fields)}, or give --text_column and --text_b_column."
        positions = {field: table.require(name or field, remedy) for field, name in flagged}
    labels_at = {name: table.require(name, "The task needs it for its labels.") for name in labels}
    for where, cells in table.rows():
        for name in (name for name, i in labels_at.items() if is_blank(cells[i])):
            raise UserError(f"{where} has no {name!r}. Fill it in or delete the row.")
        texts = {field: as_text(cells[i], table.columns[i], where) for field, i in positions.items()}
        yield where, texts | {name: cells[i] for name, i in labels_at.items()}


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
