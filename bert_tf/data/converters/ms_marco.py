"""Files of an id and a text on each line, with no header, as MS MARCO's collection and queries are."""

import itertools
import re

from bert_tf import textfiles
from bert_tf.data.table import Table

_ID = re.compile(r"(?=\S*[0-9])[\w.:#/-]{1,100}")
_TOP_ROWS = 200


def is_file(path: str, encoding: str | None, delimiters: str) -> bool:
    """Whether each line begins with an id of its own and one of `delimiters`, the first line too."""
    lines = itertools.islice(filter(str.strip, textfiles.read_lines(path, encoding)), _TOP_ROWS)
    rows = [re.split(f"[{delimiters}]", line, maxsplit=1) for line in lines]
    # pandas calls columns without names 0, 1 and so on.
    if not rows or any(len(row) < 2 for row in rows) or rows[0][1].isdecimal():
        return False
    # A row that lacks its id is told from pandas's header, such as ",text", by its length.
    return _are_ids([id.strip('" ') for id, text in rows if id or len(text.split()) < 4])


def begins_with_ids(table: Table) -> bool:
    """Whether the first column of a table without a header holds the ids of the texts beside it."""
    cells = [str(cells[0]).strip() for _, cells in itertools.islice(table.rows(), _TOP_ROWS)]
    return table.roles is not None and len(table.columns) > 1 and _are_ids(list(filter(None, cells)))


def _are_ids(cells: list[str]) -> bool:
    return 0 < len(set(cells)) == len(cells) and all(map(_ID.fullmatch, cells))
