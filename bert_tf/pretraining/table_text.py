"""A table as a corpus: each row is a document."""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from bert_tf import files, textfiles
from bert_tf.data import columns
from bert_tf.data.cells import as_text, count_known, is_blank, key
from bert_tf.data.formats import extension
from bert_tf.data.in_memory import are_paths, as_texts
from bert_tf.data.tables import Table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import CorpusOptions, TableOptions

logger = logging.getLogger(__name__)


def is_table(path: str, options: TableOptions) -> bool:
    """By the flags, by the file's name or, as Excel's tab-separated files end in .txt, by its first line."""
    if (
        options.text_column
        or options.delimiter
        or options.quoting
        or options.sheet
        or options.header is not None
    ):
        return True
    if extension(path) in (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".parquet", ".arrow"):
        return True
    first = next(filter(str.strip, textfiles.read_lines(path, options.encoding)), "")[:1000].replace('"', "")
    names = {key(name) for name in columns.expected_names(options)}
    # A sentence can hold a comma and a familiar word, but hardly a tab, or two such words alone.
    return not first.startswith("{") and count_known(re.split("[,;\t]", first), names) > ("\t" not in first)


def read_documents(path: str | Table, options: TableOptions) -> Iterator[str]:
    """Each row's text. Several columns are its paragraphs."""
    names = [*columns.expected_names(options), *(options.text_column or "").split(",")]
    table = open_table(path, options, filter(None, names))
    positions, empty = _text_columns(table, options), []
    for where, cells in table.rows():
        texts = [as_text(cells[i], table.columns[i], where) for i in positions if not is_blank(cells[i])]
        if not texts:
            empty.append(where)
        yield "\n".join(texts)
    if empty:
        logger.warning("%d rows have no text. The first: %s.", len(empty), empty[0])


def _text_columns(table: Table, options: TableOptions) -> list[int]:
    if named := options.text_column:
        names = [named] if table.find(named) is not None else named.split(",")
        return [table.require(name, "Correct --text_column.") for name in names]
    try:
        positions = columns.find_texts(table, options, pair=None)
    except UserError as error:
        raise UserError(f"{error} If it is plain text, add --input_format=documents.") from None
    chosen = " and ".join(repr(table.columns[position]) for position in positions)
    logger.info("The text of %s is in %s. --text_column overrides that.", table.path, chosen)
    return positions


@contextlib.contextmanager
def as_corpus(data: Any, name: str, options: CorpusOptions) -> Iterator[list[str]]:
    """The files of a corpus. A table's rows, or a list's texts, are documents in a temporary file."""
    items = [data] if isinstance(data, str | os.PathLike) else data
    if items is not data or are_paths(data):
        yield [os.path.expanduser(item) for item in items]
        return
    with tempfile.TemporaryDirectory() as folder:
        with files.writing(path := os.path.join(folder, f"{name}.jsonl")) as file:
            for text in read_documents(as_texts(data, name), options.table):
                file.write(files.to_json({options.text_column or options.text_field: text}) + "\n")
        yield [path]
