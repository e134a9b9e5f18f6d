"""A user's own tables as training, eval and test data."""

import collections
import dataclasses
import itertools
import logging
import re
from typing import Any

import numpy as np

from bert_tf.data import columns, records
from bert_tf.data.cells import as_text, is_blank
from bert_tf.data.label_column import LabelColumn
from bert_tf.data.label_lists import FLAGS
from bert_tf.data.label_spelling import canonical
from bert_tf.data.review import accepted_rows
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, Row, Schema
from bert_tf.data.tables import Table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions

_TOTAL = re.compile(r"(grand )?total:?|totals|sum|summe|gesamt|合计|总计|合計", re.IGNORECASE)
_log = logging.getLogger(__name__)


def read_labelled(
    table: Table, options: TableOptions, schema: Schema | None
) -> tuple[Schema, list[Row], dict[str, str]]:
    text_at = columns.find_texts(table, options, schema.pair if schema else None)
    if schema and schema.problem_type == REGRESSION and schema.labels and not options.label_column:
        options = dataclasses.replace(options, label_column=",".join(schema.labels))
    label_at = columns.find_labels(table, options, text_at)
    if schema and schema.problem_type == REGRESSION and len(label_at) != (outputs := len(schema.labels) or 1):
        raise table.error(f"is read for a model of {outputs} amount(s)", "Name as many in --label_column.")
    chosen = dict(zip(("text_column", "text_b_column"), (table.columns[i] for i in text_at), strict=False))
    chosen["label_column"] = ",".join(table.columns[i] for i in label_at)
    semicolons = options.decimal_mark == "comma" or (table.delimiter == ";" and not options.decimal_mark)
    problem_type = options.problem_type or (schema.problem_type if schema else None)
    are_amounts = bool(label_at[1:]) and (
        problem_type == REGRESSION if problem_type else _are_amounts(table, label_at)
    )
    if are_amounts:
        label_at = _in_order_of(schema, table, label_at)
        each = [LabelColumn(table.columns[i], options, None, semicolons) for i in label_at]
    else:
        each = [LabelColumn(chosen["label_column"], options, schema, semicolons)]
    texts, id_at = [], columns.find_id(table)
    for where, cells in accepted_rows(table, [*text_at, *label_at]):
        id = None if id_at is None else records.kept(cells[id_at])
        texts.append(([as_text(cells[i], table.columns[i], where).strip() for i in text_at], where, id))
        for column, i in zip(each, label_at, strict=False):
            column.add(
                _ticked(table, cells, label_at, where) if len(label_at) > len(each) else cells[i], where
            )
    if not texts:
        raise UserError(f"{table.path} has a header but no rows. Check the file.")
    if _TOTAL.fullmatch(str(next((cell for cell in cells if not is_blank(cell)), ""))):
        raise UserError(f"{where} looks like a row of totals. Delete it, or move it up if it is an example.")
    pair = len(text_at) == 2
    parsed: list[Any]
    if are_amounts:
        schema = schema or Schema(REGRESSION, tuple(table.columns[i] for i in label_at), pair)
        amounts = zip(*(column.parse(pair, REGRESSION)[1] for column in each), strict=True)
        parsed = [None if None in row else row for row in amounts]
    else:
        schema, parsed = each[0].parse(pair, options.problem_type or (MULTI_LABEL if label_at[1:] else None))
    rows = [
        Row(text[0], text[1] if schema.pair else None, label, where, id)
        for (text, where, id), label in zip(texts, parsed, strict=True)
        if label is not None
    ]
    _report(table, rows, schema, chosen)
    return schema, rows, chosen


def _are_amounts(table: Table, positions: list[int]) -> bool:
    """Whether each of several label columns has numbers that are more than a slip among zeros and ones."""
    top = [cells for _, cells in itertools.islice(table.rows(), 1000)]
    return all(len({canonical(str(cells[i])).lower() for cells in top} - set(FLAGS)) > 1 for i in positions)


def _in_order_of(schema: Schema | None, table: Table, positions: list[int]) -> list[int]:
    named: list[Any] = [table.find(name) for name in schema.labels] if schema else []
    return named if set(named) == set(positions) else positions


def _ticked(table: Table, cells: list[Any], positions: list[int], where: str) -> dict[str, Any]:
    """For labels that have a column each, whether each applies."""
    values = {table.columns[i]: as_text(cells[i], table.columns[i], where) for i in positions}
    for column, value in values.items():
        if canonical(value[:40]).lower() not in FLAGS:
            raise UserError(
                f"{where}: {column!r} is {value[:40]!r}. With several label columns, write 0 or 1, "
                "or for amounts give --problem_type=regression."
            )
    return values


def _report(table: Table, rows: list[Row], schema: Schema, chosen: dict[str, str]) -> None:
    empty = [row.where for row in rows if not row.text or row.text_b == ""]
    if not rows:
        raise table.error("has no row with a label", "Check --label_column and --missing_labels.")
    if len(empty) == len(rows):
        raise table.error("has a text column that is empty in every row", "Check --text_column.")
    flags = " ".join(f"--{option}={name}" for option, name in chosen.items())
    _log.info("%s: %d rows, read as %s --problem_type=%s", table.path, len(rows), flags, schema.problem_type)
    if empty:
        _log.warning("Keeping %d row(s) with an empty text, first %s.", len(empty), empty[0])
    if schema.problem_type == REGRESSION:
        values = np.array([row.label for row in rows])
        _log.info("%s: labels from %g to %g", table.path, values.min(), values.max())
    else:
        each = (row.label if isinstance(row.label, tuple) else [row.label] for row in rows)
        counts = collections.Counter(label for labels in each for label in labels).most_common()
        shown = counts if len(counts) <= 12 else counts[:6] + counts[-6:]
        listed = ", ".join(f"{label!r} {count}" for label, count in shown)
        _log.info("%s: %d labels, with rows: %s", table.path, len(counts), listed)
