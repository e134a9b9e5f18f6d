"""The cells of retrieval sets, which may list several texts, or passages as DPR's and Tevatron's objects."""

from typing import Any

from bert_tf.data import literals
from bert_tf.data.cells import as_text, is_blank
from bert_tf.errors import UserError


def texts_in(cell: Any, column: str, where: str) -> list[str]:
    """The texts of a cell. As in a corpus, a passage's `title` goes before its `text`."""
    value = literals.parse(cell)
    items = value if isinstance(value, list) else [value]
    # A text may look like a list or an object, as "[1]" and some programs do.
    if isinstance(cell, str) and not all(isinstance(item, str) or _is_passage(item) for item in items):
        items = [cell]
    texts = []
    for item in items:
        if isinstance(item, dict) and not _is_passage(item):
            raise UserError(f"{where}: {column!r} has a passage without `text`. Write its text into the row.")
        parts = [item.get("title"), item["text"]] if isinstance(item, dict) else [item]
        texts.append(" ".join(as_text(part, column, where).strip() for part in parts if not is_blank(part)))
    return [text for text in texts if text]


def _is_passage(item: Any) -> bool:
    return isinstance(item, dict) and "text" in item
