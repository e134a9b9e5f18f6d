"""Sentences that come as lists of tokens, as in Hugging Face's sets for tagging, for a model of raw texts."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from bert_tf.data import columns, literals
from bert_tf.data.cells import as_text
from bert_tf.data.table import Table


def joined(tokens: Any, where: str) -> str:
    """The text of a list of tokens, with a space between each two. An entity's offsets count in that text."""
    tokens = literals.parse(tokens)
    return " ".join(
        as_text(each, "tokens", where) for each in (tokens if isinstance(tokens, list) else [tokens])
    )


def with_text(table: Table) -> Table:
    """Adds the column `text` to a table that has `tokens` or `words` in its place."""
    tokens_at = table.find_any(("tokens", "words"))
    if tokens_at is None or table.find_any(columns.TEXT_NAMES) is not None:
        return table
    if not any(
        isinstance(literals.parse(cells[tokens_at]), list) for _, cells in itertools.islice(table.rows(), 1)
    ):
        return table

    def rows() -> Iterator[tuple[str, list[Any]]]:
        for where, cells in table.rows():
            yield where, [*cells, joined(cells[tokens_at], where)]

    return dataclasses.replace(table, columns=[*table.columns, "text"], rows=rows)
