"""Several labels in one cell: lists, objects, rows of zeros and ones, and labels joined by a mark."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from bert_tf.data import literals
from bert_tf.data.cells import FLAGS, as_text, is_nan
from bert_tf.data.labels.spelling import canonical, to_number
from bert_tf.data.rows import MULTI_LABEL, SINGLE_LABEL, Label
from bert_tf.errors import UserError

Items = tuple[str, ...]

SEPARATOR = re.compile("[|;,，；、]")
# These also stand inside single labels, so they divide only where the other labels bear that out.
_LINE_BREAK, _SPACE = re.compile(r"\s*\n\s*"), re.compile(r"\s+")
_HASH, *_SIGNS = (re.compile(rf"(?<=[\w)]){sign}(?=\w)| {sign} ") for sign in ("#", "/", r"\+", "&", "::?"))
_RARE_SEPARATORS = (_LINE_BREAK, _HASH, *_SIGNS, _SPACE)
_SIMPLE_LIST = re.compile(r"""\[\s*((['"\d])[^\\\[{]*)?\]""")


def unpack(
    cells: Mapping[Label, str], column: str, problem_type: str | None, classes: Collection[str] | None
) -> tuple[dict[Label, Items], int]:
    """The labels in those of a column's distinct cells that list some. `classes` are a trained model's.

    Where each list has a 0 or a 1 for every label, the labels are named by their positions. The second result
    is then their number, and otherwise 0.
    """
    texts = [cell for cell in cells if isinstance(cell, str) and cell and cell not in (classes or ())]
    lists: dict[Label, Items] = {cell: cell for cell in cells if isinstance(cell, tuple)}
    lists.update(_in_bare_brackets(texts).items())
    for text in texts:
        items = _printed(text, column, cells[text], problem_type)
        if items is not None:
            lists[text] = items
    if problem_type == SINGLE_LABEL:  # The flag says that a whole text is one label.
        lists = {cell: items for cell, items in lists.items() if len(items) == 1 or isinstance(cell, tuple)}
    elif problem_type == MULTI_LABEL or (not problem_type and any(items[1:] for items in lists.values())):
        # Beside real lists, a plain cell is one label, unless a usual separator divides it.
        known = () if lists and classes is None else classes
        lists.update(_split([text for text in texts if text not in lists], known).items())
    width = _multi_hot_width(lists.values(), classes)
    if width and classes and width != len(classes):
        raise UserError(
            f"From {next(iter(cells.values()))} on, the labels are {width} zeros and ones, "
            f"but the model has {len(classes)} labels. Check the file."
        )
    for cell, items in lists.items():
        if width:
            lists[cell] = tuple(str(at) for at, item in enumerate(items) if FLAGS[canonical(item).lower()])
        elif _are_weights(items):
            raise UserError(
                f"{cells[cell]} has the labels [{', '.join(items)[:60]}], which look like a number for each "
                "label. Write equally long lists of 0 and 1, or lists of the labels that apply."
            )
    return lists, width


def of_value(value: list[Any] | dict[str, Any], column: str, where: str) -> Items:
    """The labels in a list, or those that apply in `{"a": 1, "b": 0}`."""
    if isinstance(value, dict):
        flags = {name: canonical(str(flag)[:40]).lower() for name, flag in value.items() if flag is not None}
        if not set(flags.values()) <= set(FLAGS):
            raise UserError(
                f"{where}: {column!r} holds a JSON object whose values are not all 0 or 1. "
                "Write a list of the labels that apply."
            )
        return tuple(name for name, flag in flags.items() if FLAGS[flag])
    if any(isinstance(item, list | dict) for item in value):
        raise UserError(f"{where}: {column!r} holds spans or nested lists. To learn spans, use run_ner.")
    return tuple("NaN" if item is None or is_nan(item) else as_text(item, column, where) for item in value)


def _printed(text: str, column: str, where: str, problem_type: str | None) -> Items | None:
    """The labels of a list or object that was printed into a cell, as in `['a', 'b']`."""
    text = text.strip()
    if _SIMPLE_LIST.fullmatch(text):  # Read as texts, so that 007 and 1.10 keep their spelling.
        return tuple(a or b or c for a, b, c in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""", text))
    value = literals.parse(text)
    try:
        return None if isinstance(value, str) else of_value(value, column, where)
    except UserError:
        if problem_type == SINGLE_LABEL:
            return None
        raise


def _in_bare_brackets(texts: Collection[str]) -> dict[str, Items]:
    """For a column of lists without quotes, such as `{a,b}`, the labels of each cell."""
    brackets = {text[0] + text[-1] for text in texts}
    if brackets not in ({"[]"}, {"{}"}) or not any("," in text for text in texts):
        return {}
    return {text: tuple(filter(None, (item.strip(' "') for item in text[1:-1].split(",")))) for text in texts}


def separator_in(labels: Collection[str]) -> tuple[re.Pattern[str], str] | None:
    """A rare separator that joins some of these distinct labels, and the first such label."""
    for separator in _RARE_SEPARATORS:
        split = {label: separator.split(label.strip()) for label in labels}
        joined = {label: parts for label, parts in split.items() if parts[1:]}
        firsts = {parts[0] for parts in joined.values()}
        later = {part for parts in joined.values() for part in parts[1:]}
        # A part that also stands alone, or in any place, is a label. In "very good", only one part is.
        free = {label.strip() for label in labels} | (firsts & later)
        # After a hash, one such part is enough, unless every label has a hash, as FOOD#PRICE does.
        enough = any if separator is _HASH and len(joined) < len(split) else all
        # Few parts make many cells of different lengths only by being combined.
        combines = len(split) > 2 * len(firsts | later) and len(set(map(len, split.values()))) > 1
        for label, parts in joined.items():
            if combines or enough(part in free for part in parts):
                return separator, label
    return None


def _split(texts: Collection[str], known: Collection[str] | None) -> dict[str, Items]:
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
        usual = _SPACE if all(map(is_row_of_flags, texts)) else _HASH
        separator = found[0] if found else usual
        parts = {text: tuple(separator.split(text.strip())) for text in texts}
    return {text: tuple(filter(str.strip, each)) for text, each in parts.items()}


def is_row_of_flags(text: str) -> bool:
    return bool(re.fullmatch(r"\s*([01](\.0?)?(\s+[01](\.0?)?)+\s*)?", text))


def _multi_hot_width(lists: Collection[Items], known: Collection[str] | None) -> int:
    """The length of these lists if each has a 0 or a 1 for every label, and else 0."""
    flags = {canonical(item).lower() for items in lists for item in items}
    widths = {len(items) for items in lists}
    if len(widths) != 1 or (width := min(widths)) < 2 or not flags <= {"0", "1", "true", "false"}:
        return 0
    # Among a model's many labels, [0, 1] names the first two.
    return 0 if known and width == 2 < len(known) and all(len(set(items)) == 2 for items in lists) else width


def _are_weights(items: Items) -> bool:
    """Whether these are numbers that cannot be a set of labels, as they repeat or are fractions."""
    numbers = [to_number(item) for item in items]
    if len(items) < 2 or None in numbers:
        return False
    return len(set(map(canonical, items))) < len(items) or any(0 < abs(number or 0) < 1 for number in numbers)
