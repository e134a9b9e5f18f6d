"""Rows that a labelling tool marks as rejected, skipped or disputed."""

import logging
from collections.abc import Collection, Iterator
from typing import Any

from bert_tf.data.cells import is_blank
from bert_tf.data.tables import Table
from bert_tf.errors import UserError

log = logging.getLogger(__name__)


def accepted_rows(table: Table, used: Collection[int | None]) -> Iterator[tuple[str, list[Any]]]:
    """The rows to learn from or score on. `used` are the positions of the columns that the task reads."""
    # Prodigy has its verdict in `answer`. `annotation_status` is made when Label Studio's tasks are read.
    at = table.find_any(("annotation_status", "answer"))
    annotation_at = table.find("annotation_id") if table.find("annotator") is not None else None
    view_at, left_out = table.find("_view_id"), []
    for where, cells in table.rows():
        verdict = None if at is None or at in used else cells[at]
        if annotation_at is not None and is_blank(cells[annotation_at]):  # In Label Studio's flat exports.
            verdict = "ignore"
        if verdict == "reject" and view_at is not None and cells[view_at] == "classification":
            raise UserError(
                f"{where} is Prodigy's yes or no to one label. If all rows ask about the same label, give "
                "--label_column=answer --missing_labels=ignore. Otherwise merge each text's answers into a list."
            )
        if verdict == "conflict":
            raise UserError(
                f"{where} has annotations that differ. Keep one, or make one the ground truth in Label Studio."
            )
        if verdict in ("reject", "ignore"):
            left_out.append(where)
        else:
            yield where, cells
    if left_out:
        log.warning(
            "Leaving out %d row(s) that were rejected, skipped or never annotated, first %s.",
            len(left_out),
            left_out[0],
        )
