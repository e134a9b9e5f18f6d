"""Marks that stand where a label is missing."""

import collections
import logging
from collections.abc import Collection, Sequence

from bert_tf.data.label_spelling import canonical, to_number
from bert_tf.data.rows import Label

log = logging.getLogger(__name__)

REMEDY = "Fill it in, delete the row, or leave all such rows out with --missing_labels=NaN."
# What pandas, spreadsheets and databases write for no value, and no person chooses as a name.
_SURE = {
    "nan", "-nan", "<na>", "#n/a", "#na", "#n/a n/a", "#nv", "\\n",
    "#null!", "#value!", "#ref!", "#name?", "#num!", "#div/0!",
}  # fmt: skip
_LIKELY = {
    "na", "n/a", "n.a.", "null", "none", "nil", "undefined", "-", "--", "–", "—", "?", "??", "???",
    "missing", "unlabeled", "unlabelled", "unsup", "tbd", "todo", "ignore",
}  # fmt: skip
_NUMBERS = (-1, -9, -99, -100, -999, -9999)


def is_sure(label: str) -> bool:
    name = canonical(label)
    return name.casefold() in _SURE or name == "NaT"  # NAT and Nat are names.


def warn_of_likely(labels: Sequence[Label], places: Sequence[str]) -> None:
    """Names each label that may be a mark, and may be real."""
    names = [label if isinstance(label, tuple) else (label,) for label in labels]
    counts = collections.Counter(name for each in names for name in each)
    for name in _likely(counts):
        first = next(where for each, where in zip(names, places, strict=True) if name in each)
        shown = canonical(str(name))
        log.warning(
            "Keeping %d row(s) with the label %r, first %s. If it marks a missing label, add --missing_labels=%r.",
            counts[name], shown, first, shown,
        )  # fmt: skip


def _likely(names: Collection[str | float]) -> list[str | float]:
    marks = _SURE | _LIKELY
    words = [name for name in names if isinstance(name, str) and name.casefold() in marks]
    numbers = {name: to_number(name) if isinstance(name, str) else name for name in names}
    negative = [name for name, number in numbers.items() if number is not None and number < 0]
    # Beside 1 alone, -1 is the usual name of the other class.
    is_mark = len(negative) == 1 and numbers[negative[0]] in _NUMBERS and len(names) > 2
    return [*words, *negative * is_mark]
