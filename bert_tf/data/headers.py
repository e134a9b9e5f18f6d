"""From the rows of a CSV file or a sheet to a table: which row is the header, if any, and what follows it."""

import itertools
import logging
import re
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from bert_tf.data.cells import NumberedRow, count_known, is_blank, key
from bert_tf.data.table import Format, Table
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 10_000  # Enough for a label to recur, where there are thousands of them.
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
_NO_NAME = re.compile(r"[-\d.,]+|.{60,}|.+[.!。]")  # A number or a sentence.


def find_header(top: Sequence[NumberedRow], names: Collection[str]) -> NumberedRow:
    """The row that names the columns, among a table's first rows. `names` are the keys to expect in it.

    That is the first row as wide as the data, unless a row with more familiar names shows it to be a title.
    """
    widths = [sum(not is_blank(cell) for cell in cells) for _, cells in top]
    usual_width = max(statistics.multimode(widths[-10:]))
    first_wide = next(at for at, width in enumerate(widths) if width >= usual_width)
    known = [count_known(cells, names) for _, cells in top]
    for at in range(first_wide + 1, len(top)):
        if known[at] and _could_be_data(top[at][1], [cells for _, cells in top]):
            known[at] = 0
    best = max(range(len(top)), key=lambda at: (known[at], min(widths[at], 2), -at))
    # One familiar word may just be a text or a label, unless its row is set apart from those above.
    is_set_apart = best > 0 and (
        top[best][0] > top[best - 1][0] + 1
        or all(str(cells[0]).startswith(("#", "sep=")) for _, cells in top[:best])
    )
    # pandas leaves the name of its index empty, so a header may be one cell short of its data.
    lacks_index_name = is_blank(top[best][1][0]) and widths[best] == usual_width - 1
    is_above_data = best < first_wide and (widths[best] > 1 or lacks_index_name)
    return (
        top[best] if known[best] > 1 or (known[best] and (is_set_apart or is_above_data)) else top[first_wide]
    )


def _could_be_data(row: list[Any], rows: Sequence[list[Any]]) -> bool:
    """Whether the row has a number, a sentence, or a value that another row has in the same column."""
    cells_beside = (pair for other in rows if other != row for pair in zip(row, other, strict=False))
    recurs = any(cell == other != "" for cell, other in cells_beside)
    return recurs or any(_NO_NAME.fullmatch(str(cell).strip()) for cell in row)


def table_of_rows(
    path: str,
    format: Format,
    read: Callable[[], Iterator[NumberedRow]],
    names: Collection[str],
    has_header: bool | None,
    has_title: bool,
) -> Table:
    """`read` begins with the header if there is one. Where `has_header` is None, the content decides."""
    place = f"{path}, {'line' if format is Format.TEXT else 'row'}"
    line, first = next(read())
    if has_title:
        log.info("%s %d begins the table. What stands above it is not read.", place, line)
    columns, roles = list(map(str, first)), None
    if has_header is False or (has_header is None and count_known(first, names) < 2):
        rows = (cells for _, cells in itertools.islice(read(), _SAMPLE_ROWS) if len(cells) >= len(first))
        sample = [list(map(str, column)) for column in zip(*rows, strict=False)]
        if has_header is False or _begins_with_data(sample, names):
            log.info("%s %d is no header, so the columns are numbered from 1. See --header.", place, line)
            columns, roles = [str(at + 1) for at in range(len(first))], _roles(sample)
    skipped = 1 if roles is None else 0

    def checked() -> Iterator[tuple[str, list[Any]]]:
        return _checked_rows(place, columns, itertools.islice(read(), skipped, None), roles is None)

    return Table(path, columns, f"{place} {line}", checked, format, roles=roles)


def _checked_rows(
    place: str, columns: list[str], rows: Iterator[NumberedRow], has_header: bool
) -> Iterator[tuple[str, list[Any]]]:
    width, usual = len(columns), 0
    named = max((number for number, name in enumerate(columns, 1) if name), default=width)
    rest_of_header = columns[1:named] if has_header and named > 1 else None
    for line, cells in rows:
        # Empty cells at the end are harmless if every row has them. In a single row, a cell has slipped.
        usual = usual or len(cells)
        if len(cells) != usual or usual < named or any(cells[width:]):
            expected = f"the first row has {usual}" if len(cells) == width else f"there are {width} columns"
            raise UserError(
                f"{place} {line} has {len(cells)} cell(s), but {expected}. It begins {cells[0][:30]!r}. "
                "Complete the row, put quotes around a text that holds the delimiter or a line break, "
                "or give --delimiter."
            )
        if cells[1:named] == rest_of_header and key(str(cells[0])) == key(columns[0]):
            raise UserError(f"{place} {line} repeats the header. Delete it.")
        yield f"{place} {line}", cells if usual == width else (cells + [""] * width)[:width]


def _begins_with_data(columns: list[list[str]], names: Collection[str]) -> bool:
    """Whether some column begins with a label, and none of the others with a familiar name."""
    first = [column[0] for column in columns]
    filled = list(filter(None, first))
    if len(columns) < 2 or filled == list(map(str, range(len(filled)))):  # pandas names columns 0, 1, ...
        return False
    has_sentence = any(len(cell.split()) > 2 or len(cell.encode()) > 30 for cell in first)

    def begins_with_label(column: list[str]) -> bool:
        has_few_values = len(set(column)) <= (len(column) + 1) // 2
        recurs = column[0] != "" and column[0] in column[1:]
        return (recurs and has_few_values) or (has_sentence and _is_numeric(column))

    others = [column[0] for column in columns if not begins_with_label(column)]
    return len(others) < len(columns) and not count_known(others or first, names)


def _roles(sample: list[list[str]]) -> dict[str, int]:
    """The positions of the text and the label in a table without a header, if it has only these and ids."""
    kept = [
        at for at, column in enumerate(sample) if len(sample) <= 2 or (any(column) and not _is_id(column))
    ]
    kept.sort(key=lambda at: (_is_numeric(sample[at]), -sum(map(len, sample[at]))))  # The longest first.
    if not 1 <= len(kept) <= 2:
        return {}
    if len(kept) == 1 or _is_id(sample[kept[1]]):
        return {"text": kept[0]}
    text, label = sample[kept[0]], sample[kept[1]]
    # Texts that are shorter than their labels still differ more often.
    if len(set(label)) > len(set(text)) and not _is_numeric(label):
        return {"text": kept[1], "label": kept[0]}
    if _is_numeric(label) or len(set(label)) < len(set(text)) or " " not in "".join(label):
        return {"text": kept[0], "label": kept[1]}
    return {}


def _is_numeric(column: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, column))


def _is_id(column: Sequence[str]) -> bool:
    are_distinct = 4 < len(column) == len(set(column))
    return are_distinct and all(re.fullmatch(r"(?=.*[0-9])[\w-]+", cell) for cell in column)
