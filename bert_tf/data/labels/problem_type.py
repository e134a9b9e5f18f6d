"""Telling from training labels whether they are classes, sets of classes or amounts."""

import collections
import re
from collections.abc import Collection, Mapping

from bert_tf.data.labels import lists
from bert_tf.data.labels.spelling import canonical, to_number
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Label
from bert_tf.errors import UserError

MAX_WHOLE_NUMBER_CLASSES = 20
_CODE = re.compile(r"[0-9]{1,3}([.,](0|[1-9][0-9]?))?")  # Such as 1.10, the tenth point of chapter 1.


def infer_problem_type(written: Mapping[Label, str], rows: int, has_semicolons: bool) -> str:
    """Stops to ask where the labels leave a doubt. `written` has each distinct label with its first place."""
    lengths = {len(label) for label in written if isinstance(label, tuple)}
    if max(lengths, default=0) > 1:
        return MULTI_LABEL
    if () in written:
        raise UserError(
            f"{written[()]} has no label, and no row has two. Give --missing_labels=NaN if such rows were "
            f"never labelled, or --problem_type={MULTI_LABEL} if none of the labels applies to them."
        )
    labels: dict[str, str] = {}
    for label, where in written.items():
        labels.setdefault(canonical(str(label[0] if isinstance(label, tuple) else label)), where)
    labels.pop("", None)
    numbers = {label: to_number(label) or 0.0 for label in labels if to_number(label) is not None}
    words = [label for label in labels if label not in numbers]
    has_fractions = not words and any(not number.is_integer() for number in numbers.values())
    if lengths:  # Each list has one item, so nothing is joined.
        return REGRESSION if has_fractions else SINGLE_LABEL

    def unclear(label: str, question: str, *choices: str) -> UserError:
        flags = " or ".join(f"--problem_type={choice}" for choice in choices)
        return UserError(
            f"{labels[label]} has the label {label[:60]!r}. {question} If the file is right, give {flags}."
        )

    with_comma = [label for label in numbers if "," in label]
    if with_comma and not has_semicolons:
        raise unclear(with_comma[0], "Is it a decimal number or two labels?", REGRESSION, MULTI_LABEL)
    joined = _first_joined(words, labels, [label for label in written if isinstance(label, str) and label])
    are_mostly_numbers = 0 < len(words) < len(numbers)
    if joined and not (are_mostly_numbers and re.search("[a-z]", joined)):
        raise unclear(joined, "Is it one label or several?", SINGLE_LABEL, MULTI_LABEL)
    tags = [word for word in words if re.fullmatch("[BI](-.+)?", word)]
    if "O" in labels and tags and (len(tags[0]) > 1 or len(labels) == 3):
        raise unclear(tags[0], "That is a word's tag, as in a CoNLL file, which run_ner reads.", SINGLE_LABEL)
    if are_mostly_numbers and not any(re.fullmatch(r"\d+(\.\d+)*", word) for word in words):
        question = "Most others are numbers. If it marks a missing label, name it in --missing_labels."
        raise unclear(words[0], question, SINGLE_LABEL, REGRESSION)
    if has_fractions:
        # Points are counted from 1, as in 1.1, 1.2 and 2.1, and no program prints an amount as 1.10.
        points = _points(labels, rows) if all(isinstance(label, str) for label in written) else set()
        if "1" in points and any(point.endswith("0") for point in points):
            return SINGLE_LABEL
        if len(labels) > len(points) > 1 and points == {str(number + 1) for number in range(len(points))}:
            raise unclear(next(iter(labels)), "Is it a code or an amount?", SINGLE_LABEL, REGRESSION)
        return REGRESSION
    if not words and len(numbers) > MAX_WHOLE_NUMBER_CLASSES:
        question = f"Are these {len(numbers)} whole numbers classes or amounts?"
        raise unclear(next(iter(labels)), question, SINGLE_LABEL, REGRESSION)
    if len(labels) > max(MAX_WHOLE_NUMBER_CLASSES, 0.8 * rows):
        question = "Most rows have a label of their own. Is --label_column the right one?"
        raise unclear(next(iter(labels)), question, SINGLE_LABEL, MULTI_LABEL)
    return SINGLE_LABEL


def _first_joined(words: list[str], labels: Collection[str], texts: list[str]) -> str | None:
    """A label that seems to be several, as "a,b" does where "a" also stands elsewhere."""
    if not words:
        return None
    parts = {label: list(map(canonical, lists.SEPARATOR.split(label))) for label in labels}
    counts = collections.Counter(part for each in parts.values() for part in each)
    for word in words:
        recurs = len(parts[word]) > 1 and any(counts[part] > 1 for part in parts[word])
        if "|" in word or recurs or lists.is_row_of_flags(word):
            return word
    rare = lists.separator_in(texts)
    return canonical(rare[1]) if rare else None


def _points(labels: Collection[str], rows: int) -> set[str]:
    """What follows the decimal marks, if the labels could be a few codes such as 2.1."""
    if len(labels) > max(rows // 2, 3) or not all(map(_CODE.fullmatch, labels)):
        return set()
    return {label.replace(",", ".").partition(".")[2] for label in labels}
