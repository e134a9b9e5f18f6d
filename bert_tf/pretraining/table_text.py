"""A table as a corpus: each row is a document."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from bert_tf import files
from bert_tf.data import columns
from bert_tf.data.cells import as_text, is_blank
from bert_tf.data.in_memory import are_paths, as_texts
from bert_tf.data.table import Table
from bert_tf.data.tables import open_table
from bert_tf.errors import UserError
from bert_tf.options.data import CorpusOptions, TableOptions

logger = logging.getLogger(__name__)


def read_documents(path: str | Table, options: TableOptions) -> Iterator[str]:
    """Each row's text. Several columns are its paragraphs."""
    table = open_table(path, options, columns.expected_names(options))
    positions, empty = _text_columns(table, options), []
    table.log_roles({"text": positions})
    for where, cells in table.rows():
        texts = [as_text(cells[i], table.columns[i], where) for i in positions if not is_blank(cells[i])]
        if not texts:
            empty.append(where)
        yield "\n".join(texts)
    if empty:
        logger.warning("%d rows have no text. The first: %s.", len(empty), empty[0])


def _text_columns(table: Table, options: TableOptions) -> list[int]:
    if options.text_column:
        return columns.find_named(table, options.text_column, "--text_column")
    try:
        return columns.find_texts(table, options, pair=None)
    except UserError as error:
        raise UserError(f"{error} If it is plain text, add --input_format=documents.") from None


@contextlib.contextmanager
def as_corpus(data: Any, name: str, options: CorpusOptions) -> Iterator[list[str]]:
    """The files of a corpus. A table's rows, or a list's texts, are documents in a temporary file."""
    items = [data] if isinstance(data, str | os.PathLike) else data
    if items is not data or are_paths(data):
        yield [os.path.expanduser(item) for item in items]
        return
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, f"{name}.jsonl")
        with files.writing(path) as file:
            for text in read_documents(as_texts(data, name), options.table):
                file.write(files.to_json({options.text_column or options.text_field: text}) + "\n")
        yield [path]
