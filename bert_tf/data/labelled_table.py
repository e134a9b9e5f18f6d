"""A user's own table as rows with texts and labels."""

import collections
import dataclasses
import itertools
import logging
import re
from typing import Any

from bert_tf.data import columns, records
from bert_tf.data.cells import FLAGS, as_text, is_blank, key
from bert_tf.data.labels.column import LabelColumn
from bert_tf.data.labels.spelling import canonical
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, LabelledRows, Row, Schema
from bert_tf.data.table import Table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.runtime.features import cell_text

log = logging.getLogger(__name__)

_ROWS_WITH_OTHERS = 5000  # So many show whether the columns that are not read would help.
_MOST_UNREAD = 50
_TOTAL = re.compile(r"(grand )?total:?|totals|sum|summe|gesamt|合计|总计|合計", re.IGNORECASE)


def read_labelled(table: Table, options: TableOptions, schema: Schema | None) -> LabelledRows:
    """The rows that have a label. `schema` is that of a trained model, or None to find it from the labels."""
    text_at, label_at, other_at = _find_columns(table, options, schema)
    names = [table.columns[at] for at in label_at]
    problem_type = schema.problem_type if schema else options.problem_type
    if len(label_at) > 1:
        problem_type = problem_type or (REGRESSION if _are_amounts(table, label_at) else MULTI_LABEL)
    are_ticks = len(label_at) > 1 and problem_type != REGRESSION
    semicolons = options.decimal_mark == "comma" or (table.delimiter == ";" and not options.decimal_mark)
    label_columns = [
        LabelColumn(name, options, schema, semicolons) for name in names[: 1 if are_ticks else None]
    ]

    rows: list[Any] = []
    id_at, pair = columns.find_id(table), len(text_at) == 2
    for where, cells in table.rows():
        texts = [as_text(cells[at], table.columns[at], where).strip() for at in text_at]
        id = None if id_at is None else records.kept(cells[id_at])
        others = None
        if other_at and (options.feature_columns or len(rows) < _ROWS_WITH_OTHERS):
            others = {name: cell_text(records.kept(cells[at])) for name, at in other_at.items()}
        rows.append((texts[0], texts[1] if pair else None, where, id, others))
        for column, at in zip(label_columns, label_at, strict=False):
            column.add(_ticks(table, cells, label_at, where) if are_ticks else cells[at], where)
    if not rows:
        raise UserError(f"{table} has a header but no rows. Check the file.")
    if _TOTAL.fullmatch(str(next((cell for cell in cells if not is_blank(cell)), ""))):
        raise UserError(f"{where} looks like a row of totals. Delete it, or move it up if it is an example.")

    labels: list[Any]
    if len(label_columns) == 1:
        schema, labels = label_columns[0].parse(problem_type, pair)
    else:
        schema = schema or Schema(REGRESSION, tuple(names), pair)
        amounts = zip(*(column.parse(REGRESSION, pair)[1] for column in label_columns), strict=True)
        labels = [None if None in each else each for each in amounts]
    for at, (text, text_b, where, id, others) in enumerate(rows):  # In place, as there may be millions.
        rows[at] = Row(text, text_b, labels[at], where, id, others, at + 1)
    chosen = dict(zip(("text_column", "text_b_column"), (table.columns[at] for at in text_at), strict=False))
    chosen["label_column"] = ",".join(names)
    result = LabelledRows(schema, [row for row in rows if row.label is not None], chosen)
    _report(table, result, [row.where for row in rows if row.label is None])
    return result


def _find_columns(
    table: Table, options: TableOptions, schema: Schema | None
) -> tuple[list[int], list[int], dict[str, int]]:
    """The positions of the texts, of the labels, and by name of the features or else of the unread columns.

    It stops at an unread column that could be a text or the label.
    """
    text_at = columns.find_texts(table, options, schema.pair if schema else None)
    outputs = schema.labels if schema and schema.problem_type == REGRESSION else None
    if outputs and not options.label_column:
        options = dataclasses.replace(options, label_column=",".join(outputs))
    label_at = columns.find_labels(table, options, text_at)
    if outputs is not None:
        if len(label_at) != (len(outputs) or 1):
            raise table.error(
                f"is read for a model of {len(outputs) or 1} amount(s)", "Name as many in --label_column."
            )
        in_models_order: list[Any] = list(map(table.find, outputs))
        label_at = in_models_order if set(in_models_order) == set(label_at) else label_at
    features = columns.find_features(table, options.feature_columns, [*text_at, *label_at])
    roles = {
        "text": text_at,
        "label": label_at,
        "id": columns.find_id(table),
        "features": list(features.values()),
    }
    unread = table.log_roles(roles)
    for at in unread:
        name = table.columns[at]
        if columns.looks_like_second_text(name) and not options.text_column:
            raise table.error(
                f"has a second text in {name!r}, which would not be read",
                "Give --text_column and --text_b_column for pairs, or --text_column alone for single texts.",
            )
        if not options.label_column and _is_another_label(table, label_at[0], at):
            raise table.error(
                f"could have its label in {table.columns[label_at[0]]!r} or {name!r}",
                "Choose with --label_column.",
            )
    return text_at, label_at, features or {table.columns[at]: at for at in unread[:_MOST_UNREAD]}


def _is_another_label(table: Table, label_at: int, other_at: int) -> bool:
    """Whether a column is named like a label, and does more than spell the same classes in another way."""
    label, other = key(table.columns[label_at]), table.columns[other_at]
    # Beside a column that is called the label, a score is a detail such as a confidence.
    is_rival = columns.looks_like_label(other) or (columns.looks_like_score(other) and "label" not in label)
    if not is_rival or label == "goldlabel":
        return False
    pairs = {(str(cells[label_at]), str(cells[other_at])) for _, cells in table.rows()}
    labels, others = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    return len(others) > 1 and not len(pairs) == len(labels) == len(others)


def _are_amounts(table: Table, positions: list[int]) -> bool:
    """Whether each of several label columns has numbers that are more than a slip among zeros and ones."""
    top = [cells for _, cells in itertools.islice(table.rows(), 1000)]
    return all(len({canonical(str(cells[at])).lower() for cells in top} - set(FLAGS)) > 1 for at in positions)


def _ticks(table: Table, cells: list[Any], positions: list[int], where: str) -> dict[str, str]:
    """For labels that have a column each, whether each applies."""
    values = {table.columns[at]: as_text(cells[at], table.columns[at], where) for at in positions}
    for column, value in values.items():
        if canonical(value[:40]).lower() not in FLAGS:
            raise UserError(
                f"{where}: {column!r} is {value[:40]!r}. With several label columns, write 0 or 1, "
                "or for amounts give --problem_type=regression."
            )
    return values


def _report(table: Table, result: LabelledRows, left_out: list[str]) -> None:
    schema, rows, chosen = result
    empty = [row.where for row in rows if not row.text or row.text_b == ""]
    if len(empty) == len(rows):
        raise table.error(
            "has no row with both a text and a label", "Check --text_column and --label_column."
        )
    flags = " ".join(f"--{option}={name}" for option, name in chosen.items())
    log.info("%s: %d rows, read as %s --problem_type=%s", table, len(rows), flags, schema.problem_type)
    if left_out:
        total = len(rows) + len(left_out)
        log.info(
            "Leaving out %d of %d rows, which have no label, first %s.", len(left_out), total, left_out[0]
        )
    if empty:
        log.warning("Keeping %d row(s) with an empty text, first %s.", len(empty), empty[0])
    if schema.problem_type != REGRESSION:
        labels = ((row.label or ["(none)"]) if isinstance(row.label, tuple) else [row.label] for row in rows)
        counts = collections.Counter(itertools.chain.from_iterable(labels)).most_common()
        shown = counts if len(counts) <= 12 else counts[:6] + counts[-6:]
        log.info("%s: rows by label: %s", table, ", ".join(f"{label!r} {count}" for label, count in shown))
