"""Several labels in one cell: lists, objects, rows of zeros and ones, and labels joined by a mark."""

import collections
import re
from collections.abc import Collection
from typing import Any

from bert_tf.data import literals
from bert_tf.data.cells import as_text, is_blank
from bert_tf.data.label_spelling import canonical, to_number
from bert_tf.errors import UserError

Items = tuple[str, ...]

FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
SEPARATOR = re.compile("[|;,，；、]")
# These also stand inside single labels, so they divide only where the other labels bear that out.
_RARE_SEPARATORS = [
    re.compile(pattern)
    for pattern in (
        r"\s*\n\s*",
        *(rf"(?<=[\w)]){mark}(?=\w)| {mark} " for mark in ("#", "/", r"\+", "&", "::?")),
        r"\s+",
    )
]
_SIMPLE_LIST = re.compile(r"""\[\s*((['"\d])[^\\\[{]*)?\]""")


def of_value(value: list[Any] | dict[str, Any], column: str, where: str) -> Items:
    """The labels in a list, in `{"a": 1, "b": 0}`, or in `{"choices": ["a"]}`."""
    if isinstance(value, dict):
        flags = {
            name: FLAGS.get(canonical(str(flag)[:40]).lower())
            for name, flag in value.items()
            if flag is not None
        }
        if None not in flags.values():
            return tuple(name for name, is_set in flags.items() if is_set)
        if len(value) > 1 or not isinstance(inner := next(iter(value.values())), list | str):
            raise UserError(
                f"{where}: {column!r} holds a JSON object whose values are not all 0 or 1. "
                "Write a list of the labels that apply."
            )
        value = inner if isinstance(inner, list) else [inner]
    if any(
        isinstance(item, list) or (isinstance(item, dict) and {"start", "start_offset"} & set(item))
        for item in value
    ):
        raise UserError(f"{where}: {column!r} holds spans or nested lists. To learn spans, use run_ner.")
    items = (item.get("label", item.get("name", item)) if isinstance(item, dict) else item for item in value)
    return tuple(
        "NaN" if is_blank(item) and not isinstance(item, str) else as_text(item, column, where)
        for item in items
    )


def of_text(text: str, column: str, where: str) -> Items | None:
    """The labels of a list or object that was printed into a cell, as in `['a', 'b']`."""
    text = text.strip()
    if _SIMPLE_LIST.fullmatch(text):  # Read as texts, so that 007 and 1.10 keep their spelling.
        return tuple(a or b or c for a, b, c in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""", text))
    value = literals.parse(text)
    return None if isinstance(value, str) else of_value(value, column, where)


def in_bare_brackets(texts: Collection[str]) -> dict[str, Items]:
    """For a column of lists without quotes, such as `{a,b}`, the labels of each cell."""
    filled = [text for text in texts if text.strip()]
    if {text[0] + text[-1] for text in filled} not in ({"[]"}, {"{}"}) or not any(
        "," in text for text in filled
    ):
        return {}
    return {
        text: tuple(filter(None, (item.strip(' "') for item in text[1:-1].split(",")))) for text in filled
    }


def separator_in(labels: Collection[str]) -> tuple[re.Pattern[str], str] | None:
    """A rare separator that joins some of these distinct labels, and the first such label."""
    for separator in _RARE_SEPARATORS:
        split = {label: separator.split(label.strip()) for label in labels}
        joined = {label: parts for label, parts in split.items() if parts[1:]}
        firsts, later = (
            {part for parts in joined.values() for part in parts[at]} for at in (slice(1), slice(1, None))
        )
        # A part that stands alone, or in any place, is a label. In "very good" and "FOOD#PRICE", not both are.
        free = {label.strip() for label in labels} | (firsts & later)
        is_plain = separator.pattern.count("#") and len(joined) < len(split)
        combines = len(split) > 2 * len(firsts | later) and len(set(map(len, split.values()))) > 1
        for label, parts in joined.items():
            if combines or (any if is_plain else all)(map(free.__contains__, parts)):
                return separator, label
    return None


def split(texts: Collection[str], known: Collection[str] | None) -> dict[str, Items]:
    """The labels in each of a multi-label column's distinct texts. `known` are a trained model's labels."""
    parts = {text: tuple(SEPARATOR.split(text)) for text in texts}
    if known is not None:
        names = {canonical(label).casefold() for label in known} | {*FLAGS}
        for text in texts:
            tries = [parts[text], *(tuple(separator.split(text.strip())) for separator in _RARE_SEPARATORS)]
            fits = (each for each in tries if all(canonical(part).casefold() in names for part in each))
            parts[text] = next(fits, parts[text])
    elif not any(each[1:] for each in parts.values()):
        found = separator_in(texts)
        separator = found[0] if found else _RARE_SEPARATORS[-1 if all(map(is_row_of_flags, texts)) else 1]
        parts = {text: tuple(separator.split(text.strip())) for text in texts}
    return {text: tuple(filter(str.strip, each)) for text, each in parts.items()}


def is_row_of_flags(text: str) -> bool:
    return bool(re.fullmatch(r"\s*([01](\.0?)?(\s+[01](\.0?)?)+\s*)?", text))


def multi_hot_width(lists: Collection[Items], known: Collection[str] | None) -> int:
    """The length of these lists if each has a 0 or a 1 for every label, and else 0."""
    flags = {canonical(item).lower() for items in lists for item in items}
    widths = {len(items) for items in lists}
    if len(widths) != 1 or (width := min(widths)) < 2 or not flags <= {"0", "1", "true", "false"}:
        return 0
    # Among a model's many labels, [0, 1] names the first two.
    return 0 if known and width == 2 < len(known) and all(len(set(items)) == 2 for items in lists) else width


def check_numbers(items: Items, where: str) -> None:
    """Refuses a list of numbers that cannot be a set of labels."""
    numbers = [to_number(item) for item in items]
    if len(items) < 2 or None in numbers:
        return
    repeats = max(collections.Counter(map(canonical, items)).values()) > 1
    if repeats or any(0 < abs(number or 0) < 1 for number in numbers):
        raise UserError(
            f"{where} has the labels [{', '.join(items)[:60]}], which look like a number for each label. "
            "Write equally long lists of 0 and 1, or lists of the labels that apply."
        )
