"""A task's inputs by name, from tables, plain lines or standard input."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf import textfiles
from bert_tf.data import columns, formats, swag
from bert_tf.data.cells import Unusable, as_text, is_blank
from bert_tf.data.table import Format, Table
from bert_tf.data.tables import is_table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.runtime.features import cell_text, names_of
from bert_tf.runtime.features import ids as feature_ids
from bert_tf.runtime.folder import InputError

log = logging.getLogger(__name__)

SEPARATOR = " ||| "
OTHERS = "other columns"  # A record's key for the cells that are no input, by their columns' names.

Record = dict[str, Any]


def read_records(source: str | Table, options: TableOptions, fields: Sequence[str]) -> Iterator[Record]:
    """For each input, its `fields`. `choices` is a list of texts. A table's rows have `OTHERS` too."""
    return (record for _, record in read_located(source, options, fields))


def read_located(
    source: str | Table, options: TableOptions, fields: Sequence[str]
) -> Iterator[tuple[str, Record]]:
    """`read_records`, each after its place in the file."""
    if is_plain_text(source, options):
        return read_plain(str(source), options, fields)
    table = open_table(source, options, [*columns.expected_names(options), *fields, *swag.COLUMNS])
    return read_table_records(table, options, fields, keeps_others=True)


def read_texts(source: str, options: TableOptions) -> Iterator[Record]:
    """`text`, and `text_b` where a row or a line has a second text."""
    for path in formats.expand(source):
        if not is_plain_text(path, options):
            yield from _texts_of(open_table(path, options, columns.expected_names(options)), options)
            continue
        for number, line in enumerate(textfiles.read_lines(path, options.encoding), 1):
            first, bars, second = line.strip().rpartition(SEPARATOR)
            if _is_piped_json(path, line):
                yield from _texts_of(_one_row(path, number, line, options), options)
            else:
                yield {"text": first, "text_b": second} if bars else {"text": second}


def _texts_of(table: Table, options: TableOptions) -> Iterator[Record]:
    fields = ("text", "text_b")[: len(columns.find_texts(table, options, None))]
    return (record for _, record in read_table_records(table, options, fields))


def is_plain_text(source: str | Table, options: TableOptions) -> bool:
    """Whether the files of `source` hold an input on each line, and are no tables."""
    if isinstance(source, Table):
        return False
    names = [*columns.expected_names(options), *swag.COLUMNS]
    kinds = {is_table(path, options, names): path for path in formats.expand(source)}
    if len(kinds) > 1:
        raise UserError(f"{kinds[True]} is a table, and {kinds[False]} plain text. Give one kind at a time.")
    return False in kinds


def read_table_records(
    table: Table,
    options: TableOptions,
    fields: Sequence[str],
    labels: Sequence[str] = (),
    keeps_others: bool = False,
) -> Iterator[tuple[str, Record]]:
    """Each row's place, and its `fields` as texts and `labels` as they stand."""
    options = dataclasses.replace(
        columns.as_in_training(table, options), feature_columns=names_of(options.features)
    )
    choices = swag.find_columns(table, labelled=False) if "choices" in fields else None
    features_at = columns.find_features(table, options.feature_columns, ())
    texts_at = (
        {} if choices else _find_fields(table, options, [name for name in fields if name not in features_at])
    )
    labels_at = {name: table.require(name, "The task needs it for its labels.") for name in labels}
    others: dict[str, int] = {}
    for at in table.log_roles(choices.roles if choices else texts_at | labels_at | features_at):
        name = table.columns[at]
        others[name if name and name not in others else f"{name or 'column'}_{at + 1}"] = at
    for where, cells in table.rows():
        record: Record = {
            field: as_text(cells[at], table.columns[at], where) for field, at in texts_at.items()
        }
        record |= {name: cell_text(kept(cells[at])) for name, at in features_at.items()}
        if choices:
            row = choices.read(cells, where)
            record = {"context": row.context, "choices": list(row.choices)}
        for name, at in labels_at.items():
            if is_blank(cells[at]):
                raise UserError(f"{where} has no {name!r}. Fill it in or delete the row.")
            record[name] = cells[at]
        if options.features:
            try:
                feature_ids(options.features, record)
            except InputError as error:
                raise UserError(f"{where}: {error}") from None
        if keeps_others and others:
            record[OTHERS] = {name: kept(cells[at]) for name, at in others.items()}
        yield where, record


def _find_fields(table: Table, options: TableOptions, fields: Sequence[str]) -> dict[str, int]:
    if set(fields) <= {"text", "text_b"}:
        return dict(zip(fields, columns.find_texts(table, options, "text_b" in fields), strict=False))
    flagged = dict(zip(fields, (options.text_column, options.text_b_column), strict=False))
    remedy = f"Name the columns {' and '.join(fields)}, or give --text_column and --text_b_column."
    return {field: table.require(flagged.get(field) or field, remedy) for field in fields}


def kept(cell: Any) -> Any:
    """A cell that is only passed on, as a value that JSON holds."""
    if isinstance(cell, dict):
        return {str(name): kept(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(kept, cell))
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    if isinstance(cell, Unusable):
        return cell.shown
    return cell if isinstance(cell, str | int | float | None) else str(cell)


def read_plain(source: str, options: TableOptions, fields: Sequence[str]) -> Iterator[tuple[str, Record]]:
    """An input from each line, with ||| between its fields. Standard input may also have JSON objects."""
    if source != textfiles.STDIN:
        log.info("%s: reading each line as one input. If it is a table, give --text_column.", source)
    for path in formats.expand(source):
        for number, line in enumerate(textfiles.read_lines(path, options.encoding), 1):
            if _is_piped_json(path, line):
                yield from read_table_records(
                    _one_row(path, number, line, options), options, fields, keeps_others=True
                )
            else:
                where = textfiles.where(path, number)
                if options.features:
                    raise UserError(
                        f"{where} is plain text, but the model reads {', '.join(fields)}. Give a table."
                    )
                yield where, _split(line, where, fields)


def _is_piped_json(path: str, line: str) -> bool:
    return path == textfiles.STDIN and line.lstrip().startswith("{") and line.lstrip("{ \t").startswith('"')


def _one_row(path: str, number: int, line: str, options: TableOptions) -> Table:
    item, where = textfiles.parse_json(line, path, number), textfiles.where(path, number)
    rows = [(where, list(item.values()))]
    table = Table(textfiles.name_of(path), list(item), where, lambda: iter(rows), Format.OBJECTS)
    return open_table(table, options, ())


def _split(line: str, where: str, fields: Sequence[str]) -> Record:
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
