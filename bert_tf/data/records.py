"""A task's inputs by name, from tables, plain lines or standard input."""

import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bert_tf import textfiles
from bert_tf.data import columns, formats, swag
from bert_tf.data.cells import HEADER_SEARCH_ROWS, Unusable, as_text, count_known, is_blank, key
from bert_tf.data.formats import Format, extension
from bert_tf.data.review import accepted_rows
from bert_tf.data.tables import Table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions

log = logging.getLogger(__name__)

SEPARATOR = " ||| "
OTHERS = "other columns"  # A record's key for the cells that are no input, by their columns' names.


def read_records(path: str | Table, options: TableOptions, fields: Sequence[str]) -> Iterator[dict[str, Any]]:
    """For each input, its `fields`. `choices` is a list of texts. A table's rows have `OTHERS` too."""
    if is_plain_text(path, options):
        located = read_plain(str(path), options, fields)
    else:
        table = open_table(path, options, [*columns.expected_names(options), *fields, *swag.COLUMNS])
        located = read_table_records(table, options, fields, keeps_others=True)
    return (record for _, record in located)


def read_texts(path: str, options: TableOptions) -> Iterator[dict[str, Any]]:
    """`text`, and `text_b` where there is one: from a table, or from the lines of a file with any name."""
    fields = ("text", "text_b")
    for each in formats.expand(path):
        if each != textfiles.STDIN and is_table(each, options):
            table = open_table(each, options, columns.expected_names(options))
            positions = dict(zip(fields, columns.find_texts(table, options, None), strict=False))
            log.info(
                "%s: reading %s.",
                each,
                " paired with ".join(repr(table.columns[i]) for i in positions.values()),
            )
            for where, cells in table.rows():
                yield {field: as_text(cells[i], table.columns[i], where) for field, i in positions.items()}
            continue
        for number, line in enumerate(textfiles.read_lines(each, options.encoding), 1):
            first, bars, second = line.strip().rpartition(SEPARATOR)
            if each == textfiles.STDIN and _is_json(line):
                table = _one_row(each, number, line)
                pair = len(columns.find_texts(table, options, None)) == 2
                yield from (record for _, record in read_table_records(table, options, fields[: 1 + pair]))
            else:
                yield {"text": first, "text_b": second} if bars else {"text": second}


def is_table(path: str, options: TableOptions) -> bool:
    """By the flags, by the content or, for delimited text, by a header with familiar names."""
    if _has_table_flags(options):
        return True
    if formats.format_of(path, options.encoding) is not Format.TEXT:
        return True
    if extension(path) not in (".csv", ".tsv", ".tab"):
        return _begins_with_header(path, options)
    top = list(itertools.islice(textfiles.read_lines(path, options.encoding), HEADER_SEARCH_ROWS))
    names = set(map(key, columns.expected_names(options)))
    cells = [
        re.split("[,;\t|]", line.replace(SEPARATOR, " ").replace('"', "")) for line in top if line.strip()
    ]
    return any(count_known(row, names) for row in cells) or (len(cells) > 1 and all(row[1:] for row in cells))


def is_plain_text(source: str | Table, options: TableOptions) -> bool:
    """Excel's tab-separated files end in .txt too, so there the first line decides."""
    if isinstance(source, Table) or source == textfiles.STDIN:
        return source == textfiles.STDIN
    path = formats.expand(source)[0]
    if extension(path) not in (".txt", "") or _has_table_flags(options):
        return False
    format = formats.format_of(path, options.encoding)
    if format is Format.JSON_LINES and not extension(path):  # As on standard input, plain lines may follow.
        return True
    return format is Format.TEXT and not _begins_with_header(path, options)


def _has_table_flags(options: TableOptions) -> bool:
    return bool(options.text_column or options.delimiter) or options.header is not None


def _begins_with_header(path: str, options: TableOptions) -> bool:
    first = next(textfiles.read_lines(path, options.encoding), "").replace('"', "")
    names = {key(name) for name in (*columns.expected_names(options), *swag.COLUMNS)}
    # A sentence can hold a comma and a familiar word, but hardly a tab, or two such words alone.
    return bool("\t" in first and count_known(first.split("\t"), names)) or (
        count_known(re.split("[,;]", first), names) >= 2
    )


def read_table_records(
    table: Table,
    options: TableOptions,
    fields: Sequence[str],
    labels: Sequence[str] = (),
    keeps_others: bool = False,
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's place, and its `fields` as texts and `labels` as they stand."""
    options = columns.as_in_training(table, options)
    if "choices" in fields:
        others = _others(table, [at for at, name in enumerate(table.columns) if swag.is_input(name)])
        for row, (_, cells) in zip(swag.read_choices(table, labelled=False), table.rows(), strict=True):
            yield (
                row.where,
                {"context": row.context, "choices": list(row.choices)}
                | (others(cells) if keeps_others else {}),
            )
        return
    if set(fields) <= {"text", "text_b"}:
        positions = dict(zip(fields, columns.find_texts(table, options, "text_b" in fields), strict=False))
    else:
        flagged = zip(fields, (options.text_column, options.text_b_column), strict=False)
        remedy = f"Name the columns {' and '.join(fields)}, or give --text_column and --text_b_column."
        positions = {field: table.require(name or field, remedy) for field, name in flagged}
    labels_at = {name: table.require(name, "The task needs it for its labels.") for name in labels}
    used = [*positions.values(), *labels_at.values()]
    others = _others(table, used)
    for where, cells in accepted_rows(table, used) if labels else table.rows():
        for name in (name for name, i in labels_at.items() if is_blank(cells[i])):
            raise UserError(f"{where} has no {name!r}. Fill it in or delete the row.")
        texts = {field: as_text(cells[i], table.columns[i], where) for field, i in positions.items()}
        yield (
            where,
            texts
            | {name: cells[i] for name, i in labels_at.items()}
            | (others(cells) if keeps_others else {}),
        )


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


def _others(table: Table, used: Sequence[int]) -> Callable[[list[Any]], dict[str, Any]]:
    names: dict[str, int] = {}
    for at, name in enumerate(table.columns):
        if at not in used:
            names[name if name and name not in names else f"{name or 'column'}_{at + 1}"] = at
    return lambda cells: {OTHERS: {name: kept(cells[at]) for name, at in names.items()}} if names else {}


def read_plain(
    source: str, options: TableOptions, fields: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for path in formats.expand(source):
        if path != source and not is_plain_text(path, options):
            raise UserError(
                f"{source} names both plain text and tables, such as {path}. Give one kind at a time."
            )
        for number, line in enumerate(textfiles.read_lines(path, options.encoding), 1):
            if extension(path) != ".txt" and _is_json(line):
                yield from read_table_records(
                    _one_row(path, number, line), options, fields, keeps_others=True
                )
            else:
                yield (where := textfiles.where(path, number)), _split(line, where, fields)


def _is_json(line: str) -> bool:
    return line.lstrip().startswith("{") and line.lstrip("{ \t").startswith('"')


def _one_row(path: str, number: int, line: str) -> Table:
    item, where = textfiles.parse_json(line, path, number), textfiles.where(path, number)
    return Table(path, list(item), where, [(where, list(item.values()))].__iter__, Format.JSON_LINES)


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
