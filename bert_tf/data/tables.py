"""The one way from any data file to a `Table`, and the one rule for whether a file is a table."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from bert_tf import textfiles
from bert_tf.data import columns, converters, formats, json_tables
from bert_tf.data.cells import count_known, key
from bert_tf.data.delimited import read_delimited
from bert_tf.data.table import Format, Table
from bert_tf.data.workbook import read_workbook
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions

log = logging.getLogger(__name__)


def open_table(
    source: str | Table, options: FormatOptions, names: Iterable[str], labelled: bool = False
) -> Table:
    """The table in a file, or in several.

    Args:
        source: A path, a glob, a folder, or several with commas between them. A `Table` is only converted.
        options: What the user said about the format. The content decides the rest.
        names: Column names to expect, by which a header is told from a title or from data.
        labelled: Whether the rows are to be learnt or scored, which leaves out those that annotators rejected.

    Example:
        table = open_table("reviews.csv", FormatOptions(), ["text", "label"])
        texts = [cells[table.find("text")] for where, cells in table.rows()]
    """
    if isinstance(source, Table):
        return converters.convert(source, options, labelled)
    if source == textfiles.STDIN:
        raise UserError("A table is read more than once, so it cannot be standard input. Name a file.")
    keys = set() if options.header is False else set(map(key, names))
    tables = [
        converters.convert(_read(path, options, keys), options, labelled) for path in formats.expand(source)
    ]
    return tables[0] if len(tables) == 1 else _joined(source, tables)


def is_table(path: str, options: FormatOptions, names: Iterable[str] = ()) -> bool:
    """Whether a file is a table, and not plain lines of text. `names` are more column names to expect."""
    if path == textfiles.STDIN:
        return False
    flags = (getattr(options, "text_column", None), options.delimiter, options.quoting, options.sheet)
    if any(flags) or options.header is not None or formats.extension(path) in (".csv", ".tsv", ".tab"):
        return True
    if formats.format_of(path, options.encoding) is not Format.TEXT or converters.read(path, options):
        return True
    # Excel's tab-separated files end in .txt too, so a header decides. It may stand under a short title.
    keys = set(map(key, [*columns.FAMILIAR_NAMES, *names]))
    lines = filter(str.strip, textfiles.read_lines(path, options.encoding))
    for number, line in enumerate(itertools.islice(lines, 5)):
        known = count_known(re.split("[,;\t|]", line[:1000].replace('"', "").replace(" ||| ", " ")), keys)
        # A sentence can hold a comma and a familiar word, but hardly a tab, or two such words alone.
        if known > 1 or (known and number == 0 and "\t" in line):
            return True
    return False


def _read(path: str, options: FormatOptions, keys: Collection[str]) -> Table:
    foreign = converters.read(path, options)
    if foreign:
        return foreign
    format = formats.format_of(path, options.encoding)
    if format in (Format.JSON, Format.JSON_LINES):
        return json_tables.read_table(path, options.encoding, format)
    if format in (Format.PARQUET, Format.ARROW):
        from bert_tf.data import arrow  # Slow to import.

        return arrow.read_arrow(path, format)
    if format is Format.WORKBOOK:
        return read_workbook(path, options, keys)
    return read_delimited(path, options, keys)


def _joined(source: str, tables: Sequence[Table]) -> Table:
    """The rows of all, in order. A column that one of them lacks has None there."""
    first = tables[0]
    for table in tables:
        if table.roles != first.roles:
            raise UserError(f"{table} and {first} differ in their columns. Give each the same header.")
    names = list({key(name): name for table in tables for name in table.columns}.values())

    def rows() -> Iterator[tuple[str, list[Any]]]:
        for table in tables:
            positions = list(map(table.find, names))
            for where, cells in table.rows():
                yield where, [None if at is None else cells[at] for at in positions]

    log.info("%s: reading %d files, from %s to %s.", source, len(tables), first, tables[-1])
    return dataclasses.replace(first, path=source, columns=names, rows=rows)
