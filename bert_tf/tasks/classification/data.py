"""A user's own files as a classifier's rows."""

import logging
from collections.abc import Iterator

from bert_tf import textfiles
from bert_tf.data import columns, records
from bert_tf.data.labelled_table import read_labelled
from bert_tf.data.rows import LabelledRows, Row, Schema, StreamedRows
from bert_tf.data.table import Table
from bert_tf.data.tables import open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.runtime.features import names_of

log = logging.getLogger(__name__)


def read_labelled_rows(
    source: str | Table, options: TableOptions, schema: Schema | None = None
) -> LabelledRows:
    """Reads and checks rows to train or score on.

    Args:
        source: Files, or a table in memory.
        options: What the user said about them. Its `trained_columns` are read where the table has them.
        schema: The labels of a trained model, which the rows must have. None finds them from the rows.

    Example:
        train = read_labelled_rows("train.csv", options)
        options = dataclasses.replace(options, trained_columns=train.columns)
        dev = read_labelled_rows("dev.csv", options, train.schema)
    """
    if schema and options.problem_type not in (None, schema.problem_type):
        raise UserError(f"The model was trained for {schema.problem_type}. Leave out --problem_type.")
    table = open_table(source, options, columns.expected_names(options), labelled=True)
    if len(table.columns) == 1:
        raise table.error(
            "has only one column, but a text and a label are needed",
            "If each line begins with its label, put a tab after that.",
        )
    return read_labelled(table, columns.as_in_training(table, options), schema)


def read_unlabelled_rows(source: str | Table, options: TableOptions, schema: Schema) -> StreamedRows:
    """Checks the rows to predict. They are never held, so each iteration reads them from disk again."""
    if source == textfiles.STDIN:
        raise UserError("--predict_file is read twice, so it must be a file. `predict` reads standard input.")

    def read() -> Iterator[Row]:
        texts, features = ["text", "text_b"] if schema.pair else ["text"], names_of(options.features)
        for where, record in records.read_located(source, options, [*texts, *features]):
            second = record["text_b"].strip() if schema.pair else None
            others = {name: record[name] for name in features} | record.get(records.OTHERS, {})
            yield Row(record["text"].strip(), second, None, where, others=others)

    rows = StreamedRows(read)
    if not len(rows):
        raise UserError(f"{source} has no rows. Check the file.")
    log.info("%s: %d rows to predict.", source, len(rows))
    return rows
