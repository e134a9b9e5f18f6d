"""TREC's judgements (qrels): on each line a query's id, a round that is mostly 0, a document's id and a grade."""

import re
from collections.abc import Iterator

from bert_tf import textfiles
from bert_tf.errors import UserError

# Where tabs divide the columns, the round may be missing.
_LINE = re.compile(r"\s*(\S+)(?:\s+Q?[\d.]+\s+|\t)(\S+)\s+(-?\d{1,9})\s*")


def is_qrels(path: str, encoding: str | None) -> bool:
    return bool(_LINE.fullmatch(next(filter(str.strip, textfiles.read_lines(path, encoding)), "")))


def judgements(path: str, encoding: str | None) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each line's place, and its query, document and grade."""
    for number, line in enumerate(textfiles.read_lines(path, encoding), 1):
        match = _LINE.fullmatch(line)
        if match:
            yield textfiles.where(path, number), match.groups()
        elif line.strip():
            raise UserError(f"{textfiles.where(path, number)} is not of the form: QUERY 0 DOCUMENT GRADE")
