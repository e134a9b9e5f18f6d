"""What the labelling tools have in common: items that were annotated several times, or not at all."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bert_tf.data.table import Table
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

Row = tuple[str, dict[str, Any]]  # Its place, such as "FILE, line N", and its cells by their columns' names.


def with_rows(table: Table, rows: Sequence[Row]) -> Table:
    """A table of `rows` that stands for the same file as `table`."""
    converted = Table.of_objects(table.path, lambda: rows, table.format)
    return dataclasses.replace(table, columns=converted.columns, rows=converted.rows)


def agreed(items: Iterable[Sequence[Row]], answer: Callable[[dict[str, Any]], Any], remedy: str) -> list[Row]:
    """One row for each item, which comes as a row for each of its annotations. Their answers must be equal."""
    kept, disputed = [], []
    for first, *others in items:
        kept.append(first)
        if any(answer(cells) != answer(first[1]) for _, cells in others):
            disputed.append(first[0])
    if disputed:
        raise UserError(
            f"{disputed[0]} has annotations that differ ({len(disputed)} of {len(kept)} texts do). {remedy}"
        )
    return kept


def report_left_out(places: Sequence[str], kept: int) -> None:
    if places and not kept:
        raise UserError(f"From {places[0]} on, every row was rejected, skipped or never annotated.")
    if places:
        message = "Leaving out %d row(s) that were rejected, skipped or never annotated, first %s."
        log.warning(message, len(places), places[0])
