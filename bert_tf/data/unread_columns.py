"""Telling whether a column that a task has no use for could change what its rows mean."""

import re
from typing import Any

from bert_tf.data.cells import is_blank
from bert_tf.data.table import Table

_ID = re.compile(r"(?i:^|id|.*[\W_]id|[qp]id|docid|idx|index|row|unnamed.*|__index.*)|.*[a-z]I[dD]")
_VERDICT_NAME = re.compile(
    r"label|score|relevan|similar|match|duplicate|correct|answerable|impossible|grade|judg", re.IGNORECASE
)
_VERDICTS = {
    "yes", "no", "y", "n", "true", "false", "pos", "neg", "positive", "negative", "relevant", "irrelevant", "good",
    "bad", "right", "wrong", "correct", "incorrect", "same", "different", "entailment", "contradiction",
}  # fmt: skip
_NUMBER = re.compile(r"-?[0-9]{0,3}([.,][0-9]*)?(e-[0-9]+)?")  # A score is small, unlike a year.


def filled_cells(table: Table, at: int) -> list[Any]:
    return [cells[at] for _, cells in table.rows() if not is_blank(cells[at]) and cells[at] != []]


def could_be_score(table: Table, at: int) -> bool:
    """Whether a column may say how right each row is: by its name, or as it has small numbers, or yes and no."""
    if _ID.fullmatch(table.columns[at].strip()):
        return False
    cells = [str(cell).strip().lower() for cell in filled_cells(table, at)]
    values = set(cells)
    if not values or values <= {"1", "1.0", "true", "yes"}:
        # A tick in every row says nothing. In some rows, it tells them from the others.
        return 0 < len(cells) < sum(1 for _ in table.rows())
    if _VERDICT_NAME.search(table.columns[at]) or values & _VERDICTS:
        return True
    counts_rows = len(values) == len(cells) > 2 and all(map(str.isdecimal, values))
    return len(values) > 1 and not counts_rows and all(map(_NUMBER.fullmatch, values))
