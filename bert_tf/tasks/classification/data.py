"""A user's own tables as a classifier's training, eval and test data."""

import collections
import dataclasses
import logging
import random
from collections.abc import Iterator
from typing import Any, cast

from bert_tf import textfiles
from bert_tf.data import columns, records
from bert_tf.data.hold_out import ONE_IN
from bert_tf.data.labelled_table import read_labelled
from bert_tf.data.rows import SINGLE_LABEL, Row, Schema, Splits, StreamedRows
from bert_tf.data.tables import Table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions

_log = logging.getLogger(__name__)


def load_own_files(
    *,
    train_file: str | Table | None,
    eval_file: str | Table | None,
    predict_file: str | Table | None,
    options: TableOptions,
    known: Schema | None,
    hold_out: bool,
    seed: int,
) -> Splits:
    """Reads and checks all the files. Without a training file, `known` is the trained model's schema."""
    train: list[Row] = []
    chosen: dict[str, str] = {}
    if train_file:
        schema, train, chosen = read_labelled(_open(train_file, options, {})[0], options, None)
    else:
        assert known is not None
        schema = known
        if options.problem_type not in (None, known.problem_type):
            raise UserError(f"The model was trained for {known.problem_type}. Leave out --problem_type.")
    evaluation: dict[str, list[Row]] = {}
    if eval_file:
        evaluation[""] = read_labelled(*_open(eval_file, options, chosen), schema)[1]
    elif hold_out and train:
        train, evaluation[""] = _hold_out(train, schema, seed)
    test = {"": _stream(predict_file, options, chosen, schema)} if predict_file else {}
    return Splits(schema, train, evaluation, dict(test))


def _open(path: str | Table, options: TableOptions, chosen: dict[str, str]) -> tuple[Table, TableOptions]:
    """The table, and options that name the training file's `chosen` columns if this file has them too."""
    table = open_table(path, options, [*columns.expected_names(options), *chosen.values()])
    shared: dict[str, Any] = {option: name for option, name in chosen.items() if table.find(name) is not None}
    return table, columns.as_in_training(table, dataclasses.replace(options, **shared))


def _hold_out(rows: list[Row], schema: Schema, seed: int) -> tuple[list[Row], list[Row]]:
    """Takes every tenth row in the order of the labels, which stratifies classes, sets and numbers alike."""
    counts = collections.Counter(row.label for row in rows)
    # The only example of a class is needed for training.
    order = [i for i, row in enumerate(rows) if schema.problem_type != SINGLE_LABEL or counts[row.label] > 1]
    if len(order) < 2:
        raise UserError(
            "There are too few training rows to hold some out, as a label's only row stays. Give --eval_file."
        )
    generator = random.Random(seed)
    generator.shuffle(order)
    order.sort(key=lambda i: cast(Any, rows[i].label))
    start = generator.randrange(min(len(order), ONE_IN))
    held = set(order[start::ONE_IN])
    _log.info(
        "No --eval_file: holding out %d of %d rows, stratified, with seed %d.", len(held), len(rows), seed
    )
    return [row for i, row in enumerate(rows) if i not in held], [rows[i] for i in sorted(held)]


def _stream(path: str | Table, options: TableOptions, chosen: dict[str, str], schema: Schema) -> StreamedRows:
    if path == textfiles.STDIN:
        raise UserError("--predict_file is read twice, so it must be a file. `predict` reads standard input.")
    fields = ("text", "text_b") if schema.pair else ("text",)
    opened = None if records.is_plain_text(path, options) else _open(path, options, chosen)

    def read() -> Iterator[Row]:
        for where, record in (
            records.read_table_records(*opened, fields, keeps_others=True)
            if opened
            else records.read_plain(str(path), options, fields)
        ):
            second = record["text_b"].strip() if schema.pair else None
            yield Row(record["text"].strip(), second, None, where, others=record.get(records.OTHERS))

    rows = StreamedRows(read)
    if not len(rows):
        raise UserError(f"{path} has no rows. Check the file.")
    _log.info("%s: %d rows to predict.", path, len(rows))
    return rows
