"""Telling whether a column that a task has no use for could change what its rows mean."""

import re
from typing import Any

from bert_tf.data import columns
from bert_tf.data.cells import is_blank
from bert_tf.data.table import Table
from bert_tf.text.wordpiece import words_of

_ID = re.compile(r"(?i:|(.*[\W_]|[qp]|doc|uu|gu)?ids?|idx|index|row|unnamed.*|__index.*)|.*[a-z]I[dD]s?")
_VERDICTS = {
    "yes", "no", "y", "n", "true", "false", "pos", "neg", "positive", "negative", "relevant", "irrelevant", "good",
    "bad", "right", "wrong", "correct", "incorrect", "same", "different", "entailment", "contradiction",
}  # fmt: skip
_SMALL_NUMBER = re.compile(r"-?[0-9]{0,3}([.,][0-9]*)?(e-[0-9]+)?")  # Unlike a year.
_NO_TEXT = re.compile(r"https?://|[\d\W_TZ]+$")  # An address, a date, or numbers.


def filled_cells(table: Table, at: int) -> list[Any]:
    """The cells of a column that are not empty. Ids mean nothing, so a column of them counts as empty."""
    if _ID.fullmatch(table.columns[at].strip()):
        return []
    return [cells[at] for _, cells in table.rows() if not is_blank(cells[at]) and cells[at] != []]


def holds_texts(table: Table, at: int) -> bool:
    cells = [str(cell)[:200] for cell in filled_cells(table, at)[:1000]]
    texts = [cell for cell in cells if len(words_of(cell)) > 3 and not _NO_TEXT.match(cell)]
    return 2 * len(texts) > len(cells)


def could_be_score(table: Table, at: int) -> bool:
    """Whether a column may say how right each row is: by its name, or as it has small numbers, or yes and no."""
    cells = [str(cell).strip().lower() for cell in filled_cells(table, at)]
    values, name = set(cells), table.columns[at]
    if values <= {"1", "1.0", "true", "yes"}:
        # A tick in every row says nothing. In some rows, it tells them from the others.
        return 0 < len(cells) < sum(1 for _ in table.rows())
    if columns.looks_like_score(name) or "label" in name.lower():
        return True
    if 2 * sum(cell in _VERDICTS for cell in cells) >= len(cells):
        return True
    counts_rows = len(values) == len(cells) > 2 and all(map(str.isdecimal, values))
    return len(values) > 1 and not counts_rows and all(map(_SMALL_NUMBER.fullmatch, values))
