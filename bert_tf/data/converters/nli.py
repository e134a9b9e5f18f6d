"""Sets for natural language inference, such as SNLI, as pairs that belong together.

A premise belongs with the hypotheses that it entails, and those that contradict it are its negatives.
"""

import collections
import logging
from collections.abc import Sequence

from bert_tf.data.cells import as_text, as_whole_number, is_blank, key
from bert_tf.data.converters.annotations import with_rows
from bert_tf.data.table import Table
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

_ENTAILED = {"entailment", "entails", "entailed"}
_CONTRADICTED = {"contradiction", "contradictory", "contradicts", "notentailment"}
_NEITHER = {"neutral", ""}  # SNLI has a hyphen, which `key` removes, where its annotators disagreed.


def as_pairs(table: Table, texts: Sequence[int], label_at: int, names: Sequence[str] | None) -> Table | None:
    """A table of `anchor`, `positive` and `negative`, or None if the labels are not those of inference."""
    labels = [_name(cells[label_at], names or ()) for _, cells in table.rows()]
    if _ENTAILED.isdisjoint(labels):
        return None
    table.log_roles({"premise": texts[0], "hypothesis": texts[1], "label": label_at})
    rows, negatives = [], collections.defaultdict(list)
    for (where, cells), label in zip(table.rows(), labels, strict=True):
        premise, hypothesis = (as_text(cells[at], table.columns[at], where).strip() for at in texts)
        if label not in _ENTAILED | _CONTRADICTED | _NEITHER:
            raise UserError(
                f"{where} has the label {label[:40]!r}. Write entailment, neutral or contradiction."
            )
        if label in _CONTRADICTED:
            negatives[premise].append(hypothesis)
        elif label in _ENTAILED:
            # The list is shared, so it also gets the contradictions of later rows.
            rows.append(
                (where, {"anchor": [premise], "positive": [hypothesis], "negative": negatives[premise]})
            )
    premises = {row["anchor"][0] for _, row in rows}
    unused = len(labels) - len(rows) - sum(len(negatives[premise]) for premise in premises)
    log.info("%s: leaving out %d row(s) that are neutral, or whose premise entails nothing.", table, unused)
    return with_rows(table, rows)


def check_numbers(table: Table, texts: Sequence[int], label_at: int, is_chosen: bool) -> None:
    """Refuses to take numbered classes for scores: in most sets, 0 is the closest relation and 2 the farthest.

    `is_chosen` says that the user named the column as the score.
    """
    name = table.columns[label_at]
    numbers = {as_whole_number(cells[label_at]) for _, cells in table.rows()} - {-1}
    if key(name) in ("score", "similarity") or not numbers or not numbers <= {0, 1, 2}:
        return
    has_premises = "premise" in key(table.columns[texts[0]])
    if has_premises or (2 in numbers and "label" in key(name) and not is_chosen):
        as_score = "rename it to score" if has_premises else f"give --label_column={name}"
        raise table.error(
            f"has numbers in {name!r} that seem to be classes of inference",
            "Name them in order from 0, as in --label_names=entailment,neutral,contradiction. "
            f"If a higher number means more alike, {as_score}.",
        )


def _name(cell: object, names: Sequence[str]) -> str:
    number = as_whole_number(cell)
    if is_blank(cell) or number == -1:  # Hugging Face's mark for no label.
        return ""
    return key(names[number] if number is not None and 0 <= number < len(names) else str(cell))
