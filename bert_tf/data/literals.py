"""Lists and objects that JSON, Python, NumPy or R printed into a cell. Nothing in them is run."""

import ast
import json
import re
import warnings
from typing import Any

from bert_tf import textfiles

MAX_LENGTH = 1 << 20
_START = re.compile(r"\s*([\[({]|(array|list|set|frozenset|c)\()")
_STRING = "|".join(rf"{quote}(?:[^{quote}\\]|\\.)*+{quote}?" for quote in "'\"")
# A value, and the spaces before another. NumPy prints no commas, and Python would read 'a' 'b' as 'ab'.
_VALUE = re.compile(rf"""({_STRING}|[\w.]++|[\])}}])(\s++(?=[-\w'"\[({{]))?""", re.DOTALL)
_NAMES = {"nan": None, "null": None, "true": True, "false": False}


def parse(cell: Any) -> Any:
    """The list or dict that a text spells, with tuples and sets as lists. Any other cell comes back as it is."""
    if not (isinstance(cell, str) and _START.match(cell) and len(cell) <= MAX_LENGTH):
        return cell
    try:
        try:
            value = json.loads(cell)
        except ValueError:
            source = _VALUE.sub(lambda match: f"{match[1]}, " if match[2] else match[1], cell.strip())
            with warnings.catch_warnings(action="ignore"):  # About escapes that Python doesn't know.
                value = _value(ast.parse(source, mode="eval").body)
        value = textfiles.without_surrogates(value)
    # Python's parser raises MemoryError at its limit of nesting.
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return cell
    return value if isinstance(value, list | dict) else cell


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Call(ast.Name("c"), items):
            return list(map(_value, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Call(
            ast.Name("array" | "list" | "set" | "frozenset") | ast.Attribute(ast.Name("np")), arguments
        ):
            return _value(arguments[0]) if arguments else []
        case ast.Name(name) if name in _NAMES:
            return _NAMES[name]
    return ast.literal_eval(node or "")
