"""Telling that a table's first row is data, and what its unnamed columns hold."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from bert_tf.data.cells import count_known

SAMPLE_ROWS = 10_000
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")


def is_data(rows: Sequence[Sequence[Any]], names: Collection[str]) -> bool:
    """Whether the first of `rows` has a label, and not a name, in some column. `names` are those to expect."""
    columns = _columns(rows)
    first = [column[0] for column in columns]
    numbers = [cell for cell in first if cell]
    # pandas calls unnamed columns 0, 1 and so on.
    if len(columns) < 2 or len(rows) < 2 or numbers == list(map(str, range(len(numbers)))):
        return False
    has_sentence = any(len(cell.split()) > 2 or len(cell.encode()) > 30 for cell in first)
    is_label = [
        bool(column[0] and column[0] in column[1:] and _repeats(column))
        or (has_sentence and _is_numeric(column))
        for column in columns
    ]
    others = [cell for cell, label in zip(first, is_label, strict=True) if not label]
    return any(is_label) and not count_known(others or first, names)


def roles(rows: Sequence[Sequence[Any]]) -> dict[str, int]:
    """The positions of the text and the label, if only these stand beside the rows' ids."""
    columns = dict(enumerate(_columns(rows)))
    if len(columns) > 2:
        columns = {i: column for i, column in columns.items() if any(column) and not _is_id(column)}
    by_length = sorted(columns, key=lambda i: (_is_numeric(columns[i]), -sum(map(len, columns[i]))))
    if len(by_length) == 2:
        text, label = (columns[i] for i in by_length)
        if _is_id(label):
            return {"text": by_length[0]}
        if len(set(label)) > len(set(text)) and not _is_numeric(label):  # Short texts with long labels.
            by_length.reverse()
        elif not (_is_numeric(label) or len(set(label)) < len(set(text)) or " " not in "".join(label)):
            return {}
    return dict(zip(("text", "label"), by_length, strict=False)) if len(by_length) <= 2 else {}


def _columns(rows: Sequence[Sequence[Any]]) -> list[list[str]]:
    full = [row for row in rows if len(row) >= len(rows[0])]
    return [[str(row[i]) for row in full] for i in range(len(rows[0]))]


def _repeats(column: Sequence[str]) -> bool:
    return len(set(column)) <= (len(column) + 1) // 2


def _is_numeric(column: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, column))


def _is_id(column: Sequence[str]) -> bool:
    return 4 < len(column) == len(set(column)) and all(
        re.fullmatch(r"[\w-]*+", cell) and re.search("[0-9]", cell) for cell in column
    )
