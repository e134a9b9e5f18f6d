"""Reading a table's rows as dicts, for the tasks that have no reader of their own."""

import dataclasses
import logging
from collections.abc import Sequence

from bert_tf.data.columns import expected_names
from bert_tf.data.records import read_records, read_table_records
from bert_tf.data.tables import Table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.options.files import Files
from bert_tf.tasks.base import Record

log = logging.getLogger(__name__)


def read_rows(
    source: str | Table | None, files: Files, inputs: Sequence[str], labels: Sequence[str] = ()
) -> list[Record]:
    """Each row's `inputs` as texts, and its `labels` as they stand. No source has no rows."""
    if not source:
        return []
    options = fill(TableOptions, vars(files))
    # The converters of labelling tools need to know which columns hold the labels.
    with_labels = dataclasses.replace(options, label_column=",".join(labels) or None)
    table = open_table(
        source, with_labels, [*expected_names(options), *inputs, *labels], labelled=bool(labels)
    )
    records: list[Record] = [record for _, record in read_table_records(table, options, inputs, labels)]
    if not records:
        raise UserError(f"{table} has a header but no rows. Check the file.")
    return records


def read_unlabelled(source: str | Table, files: Files, inputs: Sequence[str]) -> list[Record]:
    """The inputs that have any text, from a table or from plain lines."""
    records = list(read_records(source, fill(TableOptions, vars(files)), inputs))
    kept: list[Record] = [record for record in records if any(record[name].strip() for name in inputs)]
    if not kept:
        raise UserError(f"{source} has no texts. Check the file.")
    if len(kept) < len(records):
        log.info("%s: leaving out %d empty row(s).", source, len(records) - len(kept))
    return kept
