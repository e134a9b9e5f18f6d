"""What a label column means: classes, sets of classes or numbers."""

import collections
import contextlib
import decimal
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Label, Schema
from bert_tf.errors import UserError

# A label as the file has it, and where.
Written = tuple[Label, str]

MAX_WHOLE_NUMBER_CLASSES = 20
# A leading zero marks a code such as 007, which is a name and not a number.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,30})([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SEPARATOR = re.compile("[|;,，；、]")
_Key = TypeVar("_Key")


def infer_schema(
    written: Sequence[Written], problem_type: str | None, pair: bool, semicolons: bool
) -> Schema:
    """The schema of training data. `semicolons` is a sign that commas are decimal marks."""
    first_seen = _first_places(written)
    chosen = problem_type or _infer_problem_type(first_seen, len(written), semicolons)
    if chosen == REGRESSION:
        return Schema(REGRESSION, (), pair)
    several = chosen == MULTI_LABEL
    names = _first_places(
        (name, at) for label, at in first_seen.items() for name in _names(label, at, several)
    )
    if len(names) < (2 if chosen == SINGLE_LABEL else 1):
        raise UserError(
            f"From {written[0][1]} on, the labels are only {list(names)}. A classifier needs at least two."
        )
    if not problem_type:
        _refuse_misspellings(names)
    order = sorted(names, key=lambda name: (_to_number(name) is None, _to_number(name) or 0, name))
    return Schema(chosen, tuple(order), pair)


def parse_labels(
    written: Sequence[Written], schema: Schema, decimal_mark: str | None = None, semicolons: bool = False
) -> list[Label]:
    """The labels in the schema's terms."""
    if schema.problem_type == REGRESSION:
        return list(_parse_numbers(written, decimal_mark, semicolons))
    look_up = _class_finder(schema.labels)
    parsed: dict[Label, Label] = {}
    for label, where in written:
        if label not in parsed:
            several = schema.problem_type == MULTI_LABEL
            names = [look_up(name, where) for name in _names(label, where, several)]
            parsed[label] = tuple(sorted(set(names), key=schema.labels.index)) if several else names[0]
    return [parsed[label] for label, _ in written]


@functools.lru_cache(maxsize=4096)
def canonical(label: str) -> str:
    """One spelling for what a person would call the same label: `1`, `1.0` and ` 1 ` are all `1`."""
    label = " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", label)).split())
    plain = _plain(label)
    if not _NUMBER.fullmatch(plain) or ("," in plain and _MAYBE_THOUSANDS.fullmatch(plain)):
        return label
    number = decimal.Decimal(plain.replace(",", "."))
    return str(int(number)) if number == int(number) else label


def _first_places(labels: Iterable[tuple[_Key, str]]) -> dict[_Key, str]:
    places: dict[_Key, str] = {}
    for label, where in labels:
        places.setdefault(label, where)
    return places


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def _to_number(text: str) -> float | None:
    plain = _plain(text)
    return float(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else None


def _as_list(label: Label) -> tuple[str, ...] | None:
    """The items of a JSON list, or of one that pandas wrote into a cell, as in `['a', 'b']`."""
    if isinstance(label, tuple):
        return label
    if isinstance(label, str) and re.fullmatch(r"""\[\s*((['"\d]).*)?\]""", label):
        return tuple(a or b or c for a, b, c in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""", label))
    return None


def _names(label: Label, where: str, several: bool) -> list[str]:
    if several:
        items = _as_list(label)
        return [
            name for name in map(canonical, _SEPARATOR.split(str(label)) if items is None else items) if name
        ]
    return [canonical(_single(label, where))]


def _single(label: Label, where: str) -> str:
    if isinstance(label, tuple):
        if len(label) != 1:
            raise UserError(f"{where} has {len(label)} labels where one is needed. Check --problem_type.")
        label = label[0]
    if not canonical(str(label)):
        raise UserError(f"{where} has an empty label. Fill it in or delete the row.")
    return str(label)


def _infer_problem_type(first_seen: dict[Label, str], rows: int, semicolons: bool) -> str:
    if any(_as_list(label) is not None for label in first_seen):
        return MULTI_LABEL
    labels = _first_places((canonical(str(label)), where) for label, where in first_seen.items())
    labels.pop("", None)
    numbers = {label: number for label in labels if (number := _to_number(label)) is not None}
    words = [label for label in labels if label not in numbers]

    def unclear(label: str, question: str, *choices: str) -> UserError:
        flags = " or ".join(f"--problem_type={choice}" for choice in choices)
        return UserError(
            f"{labels[label]} has the label {label[:60]!r}. {question} If the file is right, give {flags}."
        )

    parts = collections.Counter(canonical(part) for label in labels for part in _SEPARATOR.split(label))
    for label in labels:
        if label in numbers and "," in label and not semicolons:
            raise unclear(label, "Is it a decimal number or two labels?", REGRESSION, MULTI_LABEL)
        items = [canonical(part) for part in _SEPARATOR.split(label)]
        if label not in numbers and len(items) > 1 and ("|" in label or any(parts[i] > 1 for i in items)):
            raise unclear(label, "Is it one label or several?", SINGLE_LABEL, MULTI_LABEL)
    if words and len(numbers) > len(words) and not any(word.isdigit() for word in words):
        raise unclear(words[0], "Most others are numbers. Is it a slip?", SINGLE_LABEL, REGRESSION)
    if not words and any(not number.is_integer() for number in numbers.values()):
        return REGRESSION
    if not words and len(numbers) > MAX_WHOLE_NUMBER_CLASSES:
        question = f"Are these {len(numbers)} whole numbers classes or amounts?"
        raise unclear(next(iter(labels)), question, SINGLE_LABEL, REGRESSION)
    if len(labels) > max(MAX_WHOLE_NUMBER_CLASSES, rows / 2):
        question = "Most rows have a label of their own. Is --label_column the right one?"
        raise unclear(next(iter(labels)), question, SINGLE_LABEL)
    return SINGLE_LABEL


def _refuse_misspellings(names: dict[str, str]) -> None:
    spellings: dict[str, str] = {}
    for name, where in names.items():
        if (other := spellings.setdefault(_plain(name).casefold().rstrip(".。"), name)) != name:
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


def _parse_numbers(written: Sequence[Written], decimal_mark: str | None, semicolons: bool) -> list[float]:
    texts = [(_plain(_single(label, where)), where) for label, where in written]
    # The numbers of JSON and workbooks are not in doubt. Only those written as text are.
    typed = [text for text, (label, _) in zip(texts, written, strict=True) if not isinstance(label, float)]
    point = {"point": ".", "comma": ","}[decimal_mark] if decimal_mark else _find_point(typed, semicolons)
    group = "," if point == "." else "."
    form = re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([ {group}]\d{{3}})+)([{point}]\d*)?([eE][-+]?\d+)?")
    numbers = []
    for (text, where), (label, _) in zip(texts, written, strict=True):
        number = label if isinstance(label, float) else math.nan
        if not isinstance(label, float) and form.fullmatch(text):
            with contextlib.suppress(ValueError):
                number = float(text.replace(group, "").replace(" ", "").replace(",", "."))
        if not abs(number) < 1e38:  # The range of float32.
            raise UserError(
                f"{where} has the label {text[:60]!r}, but regression needs a number such as 3{point}5. "
                "Correct it or delete the row."
            )
        numbers.append(number)
    return numbers


def _find_point(texts: Sequence[tuple[str, str]], semicolons: bool) -> str:
    """The decimal mark, from the first number that shows it. `1,234` doesn't, nor `1.234` after a `;`."""
    marked = [(text, where) for text, where in texts if "," in text or "." in text]
    for text, _ in marked:
        if not _MAYBE_THOUSANDS.fullmatch(text):
            last = max(",.", key=text.rfind)
            return last if text.count(last) == 1 else ",.".replace(last, "")
    for text, where in marked:
        if semicolons or "," in text:
            raise UserError(
                f"{where} has the label {text!r}, which may mark decimals or thousands. "
                "Give --decimal_mark=point or --decimal_mark=comma."
            )
    return "."
