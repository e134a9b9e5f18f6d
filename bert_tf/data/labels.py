"""What a label column means: classes, sets of classes or numbers."""

import collections
import contextlib
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from bert_tf.data import label_lists, missing_labels
from bert_tf.data.label_lists import SEPARATOR
from bert_tf.data.label_spelling import canonical, parse_numbers, plain, to_number
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Label, Schema
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

# A label as the file has it, a tuple where its cell lists labels, and its place.
Written = tuple[Label, str]

MAX_WHOLE_NUMBER_CLASSES = 20
_CODE = re.compile(r"[0-9]{1,3}[.,](0|[1-9][0-9]?)")  # Such as 1.10, the tenth point of chapter 1.
_Key = TypeVar("_Key")


def make_schema(
    written: Sequence[Written], problem_type: str, pair: bool, others: Sequence[str], strict: bool
) -> Schema:
    """The schema of training data. `others` are classes even if no row has them. `strict` refuses misspellings."""
    if not written:
        raise UserError("No row has a label. Check --label_column and --missing_labels.")
    if problem_type == REGRESSION:
        return Schema(REGRESSION, (), pair)
    several = problem_type == MULTI_LABEL
    names = first_places(
        (name, at) for label, at in first_places(written).items() for name in _names(label, at, several)
    )
    if len(names) < (1 if several else 2):
        raise UserError(
            f"From {written[0][1]} on, the labels are only {list(names)}. A classifier needs at least two."
        )
    if strict:
        _refuse_misspellings(names)
    order = sorted(
        {*names, *map(canonical, others)},
        key=lambda name: (to_number(name) is None, to_number(name) or 0, name),
    )
    return Schema(problem_type, tuple(order), pair)


def parse_labels(
    written: Sequence[Written], schema: Schema, decimal_mark: str | None = None, semicolons: bool = False
) -> list[Label]:
    """The labels in the schema's terms."""
    if schema.problem_type == REGRESSION:
        numbers = [(label if isinstance(label, float) else _single(label, at), at) for label, at in written]
        return list(parse_numbers(numbers, decimal_mark, semicolons))
    look_up = _class_finder(schema.labels)
    position = {label: number for number, label in enumerate(schema.labels)}
    parsed: dict[Label, Label] = {}
    for label, where in written:
        if label not in parsed:
            several = schema.problem_type == MULTI_LABEL
            names = [look_up(name, where) for name in _names(label, where, several)]
            parsed[label] = tuple(sorted(set(names), key=position.__getitem__)) if several else names[0]
    return [parsed[label] for label, _ in written]


def first_places(labels: Iterable[tuple[_Key, str]]) -> dict[_Key, str]:
    places: dict[_Key, str] = {}
    for label, where in labels:
        places.setdefault(label, where)
    return places


def _names(label: Label, where: str, several: bool) -> list[str]:
    if several:
        return list(filter(None, map(canonical, label if isinstance(label, tuple) else [str(label)])))
    return [canonical(_single(label, where))]


def _single(label: Label, where: str) -> str:
    if isinstance(label, tuple):
        if label[1:]:
            raise UserError(f"{where} has {len(label)} labels where one is needed. Check --problem_type.")
        label = "".join(label)
    if not canonical(str(label)):
        raise UserError(f"{where} has an empty label, or a mark for one such as NaN. {missing_labels.REMEDY}")
    return str(label)


def infer_problem_type(written: Sequence[Written], semicolons: bool) -> str:
    """`semicolons` is a sign that commas are decimal marks."""
    first_seen, rows = first_places(written), len(written)
    lists = [label for label in first_seen if isinstance(label, tuple)]
    if any(len(label) != 1 for label in lists):
        return MULTI_LABEL
    if lists:
        are_amounts = all(to_number(label) is not None for (label,) in lists)
        return (
            REGRESSION if are_amounts and any("." in canonical(label) for (label,) in lists) else SINGLE_LABEL
        )
    labels = first_places((canonical(str(label)), where) for label, where in first_seen.items())
    labels.pop("", None)
    numbers = {label: number for label in labels if (number := to_number(label)) is not None}
    words = [label for label in labels if label not in numbers]

    def unclear(label: str, question: str, *choices: str) -> UserError:
        flags = " or ".join(f"--problem_type={choice}" for choice in choices)
        return UserError(
            f"{labels[label]} has the label {label[:60]!r}. {question} If the file is right, give {flags}."
        )

    parts = collections.Counter(canonical(part) for label in labels for part in SEPARATOR.split(label))
    for label in labels:
        if label in numbers and "," in label and not semicolons:
            raise unclear(label, "Is it a decimal number or two labels?", REGRESSION, MULTI_LABEL)
        items = [canonical(part) for part in SEPARATOR.split(label)]
        if label not in numbers and len(items) > 1 and ("|" in label or any(parts[i] > 1 for i in items)):
            raise unclear(label, "Is it one label or several?", SINGLE_LABEL, MULTI_LABEL)
    joined = label_lists.separator_in(
        [label for label in first_seen if isinstance(label, str) and label.strip()]
    )
    if several := joined[1] if joined else next(filter(label_lists.is_row_of_flags, words), None):
        raise unclear(canonical(several), "Is it one label or several?", SINGLE_LABEL, MULTI_LABEL)
    tags = [word for word in words if re.fullmatch("[BI]-.+", word) or set(labels) == {"B", "I", "O"}]
    if "O" in labels and tags:
        raise unclear(tags[0], "That is a word's tag, as in a CoNLL file, which run_ner reads.", SINGLE_LABEL)
    if words and len(numbers) > len(words) and not any(re.fullmatch(r"\d+(\.\d+)*", word) for word in words):
        question = "Most others are numbers. If it marks a missing label, name it in --missing_labels."
        raise unclear(words[0], question, SINGLE_LABEL, REGRESSION)
    if not words and any(not number.is_integer() for number in numbers.values()):
        is_typed = not any(isinstance(label, float) for label in first_seen)
        return SINGLE_LABEL if is_typed and _are_codes(labels, rows) else REGRESSION
    if not words and len(numbers) > MAX_WHOLE_NUMBER_CLASSES:
        question = f"Are these {len(numbers)} whole numbers classes or amounts?"
        raise unclear(next(iter(labels)), question, SINGLE_LABEL, REGRESSION)
    if len(labels) > max(MAX_WHOLE_NUMBER_CLASSES, rows / 2):
        question = "Most rows have a label of their own. Is --label_column the right one?"
        raise unclear(next(iter(labels)), question, SINGLE_LABEL, MULTI_LABEL)
    return SINGLE_LABEL


def _are_codes(labels: dict[str, str], rows: int) -> bool:
    """Whether numbers with fractions name classes. 1.10 beside 1.1 or 1.2 shows it, as no program prints amounts so."""
    dotted = [label for label in labels if not label.isdigit()]
    tenth = (
        next((label for label in dotted if label.endswith("0")), None)
        if all(map(_CODE.fullmatch, dotted))
        else None
    )
    are_few = len(labels) <= max(rows // 2, 3)
    # Points are counted in order, so amounts such as 2.5 and 2.50 are told by the lack of 2.1.
    if tenth and are_few and any(label[-2:] in (".1", ",1") for label in dotted):
        log.warning(
            "%s has the label %r, so the labels are read as codes, not amounts. If they are amounts, "
            "give --problem_type=%s.", labels[tenth], tenth, REGRESSION,
        )  # fmt: skip
        return True
    if tenth or (are_few and len(labels) <= MAX_WHOLE_NUMBER_CLASSES):
        log.warning(
            "Labels such as %r are read as amounts. If they are codes, give --problem_type=%s.",
            tenth or dotted[0], SINGLE_LABEL,
        )  # fmt: skip
    return False


def _refuse_misspellings(names: dict[str, str]) -> None:
    spellings: dict[str, str] = {}
    for name, where in names.items():
        spelling = plain(name).casefold().rstrip(".。")
        if (other := spellings.setdefault({"true": "1", "false": "0"}.get(spelling, spelling), name)) != name:
            raise UserError(
                f"{where} has the label {name!r}, and {names[other]} has {other!r}. "
                "Spell them alike, or give --problem_type to keep both."
            )


def _class_finder(labels: Sequence[str]) -> Callable[[str, str], str]:
    # Transformers calls the classes of a model without names LABEL_0, LABEL_1 and so on.
    classes = {label.removeprefix("LABEL_"): label for label in labels}
    classes |= {canonical(label): label for label in labels}

    def look_up(name: str, where: str) -> str:
        with contextlib.suppress(KeyError):
            return classes[name]
        alike = {label for spelling, label in classes.items() if spelling.casefold() == name.casefold()}
        if len(alike) == 1:
            return alike.pop()
        shown = ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")
        raise UserError(f"{where} has the unknown label {name[:60]!r}. Change it to one of {shown}.")

    return look_up
