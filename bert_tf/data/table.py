"""One view of every kind of data file: column names, and rows that stream from disk."""

import dataclasses
import enum
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_tf.data.cells import key
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

# Signs, in its columns' names, that a table is meant for another program than the one that is reading it.
_OTHER_FORMATS = {
    r"^(paragraphs|qas)$": "It is in SQuAD's format, which run_squad reads.",
    r"^answer_start$": "It has questions with answers, which run_squad reads.",
    r"^(tokens|ner_tags|spans|Sentence #|POS)$": "It has words with tags or spans, which run_ner reads.",
    r"^-DOCSTART-|(^|\s)[BI]-\S+$|\sO$": "It looks like a CoNLL file, which run_ner reads.",
    r"^[A-Z]+:[a-z]+ ": "It is in TREC's format. Put a tab in place of the space after each label.",
    r"^<[?!a-z]": "It is XML or HTML, which is not read.",
}


class Format(enum.Enum):
    TEXT = "text"  # Delimited, or anything else in lines.
    JSON = "JSON"
    JSON_LINES = "JSON Lines"
    CONVERTED = "another program's format"
    WORKBOOK = "a workbook"
    PARQUET = "Parquet"
    ARROW = "Arrow"
    FOLDER = "a folder of texts"
    OBJECTS = "Python objects"


@dataclasses.dataclass(frozen=True)
class Table:
    """Each call of `rows` reads from the start, and yields ("FILE, line N", a cell for each column)."""

    path: str
    columns: list[str]  # 1, 2 and so on where there is no header.
    header_at: str  # "FILE, line N"
    rows: Callable[[], Iterator[tuple[str, list[Any]]]]
    format: Format
    delimiter: str | None = None
    # Where there is no header, the positions of the "text" and the "label", if their content shows them.
    roles: Mapping[str, int] | None = None

    @classmethod
    def of_objects(
        cls, path: str, read: Callable[[], Iterable[tuple[str, Mapping[str, Any]]]], format: Format
    ) -> "Table":
        """A table of the dicts that `read` yields. Any key is a column, which has None where a dict lacks it."""
        names = dict.fromkeys(name for _, item in read() for name in item)
        columns = {key(name): name for name in names}

        def rows() -> Iterator[tuple[str, list[Any]]]:
            for where, item in read():
                cells = {key(name): value for name, value in item.items()}
                if len(cells) < len(item):
                    raise UserError(f"{where} has keys that differ only in case or spaces. Rename one.")
                yield where, [cells.get(name) for name in columns]

        return cls(path, list(columns.values()), path, rows, format)

    def __str__(self) -> str:
        return self.path

    def objects(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """`rows`, each as a dict by the columns' names."""
        for where, cells in self.rows():
            yield where, dict(zip(self.columns, cells, strict=True))

    def rows_and_gaps(self) -> Iterator[tuple[str, list[Any], bool]]:
        """`rows`, each with whether a blank row stands between it and the one before."""
        has_lines = self.format in (Format.TEXT, Format.WORKBOOK, Format.JSON_LINES)
        next_line = None
        for where, cells in self.rows():
            line = line_of(where) if has_lines else 0
            yield where, cells, next_line is not None and line > next_line
            next_line = line + 1
            if self.format is Format.TEXT:  # A quoted cell may take several lines.
                next_line += sum(str(cell).count("\n") for cell in cells)

    def find(self, name: str) -> int | None:
        """The position of a column, whatever its letter case and spaces."""
        found = [at for at, column in enumerate(self.columns) if key(column) == key(name)]
        if len(found) > 1:
            raise UserError(f"{self.header_at} has two columns named {name!r}. Rename one.")
        return found[0] if found else (self.roles or {}).get(name)

    def find_any(self, names: Iterable[str]) -> int | None:
        """The position of the first of `names` that is a column."""
        return next((position for position in map(self.find, names) if position is not None), None)

    def require(self, name: str, remedy: str) -> int:
        position = self.find(name)
        if position is None:
            raise self.error(f"has no column {name!r}", remedy)
        return position

    def log_roles(self, roles: Mapping[str, int | Sequence[int] | None]) -> list[int]:
        """Logs the columns that are read for each role, as in {"text": 0}, and returns those that are not."""
        unread, parts = list(range(len(self.columns))), []
        for role, taken in roles.items():
            positions = [taken] if isinstance(taken, int) else taken
            if positions:
                parts.append(f"{role} from {self._names(positions)}")
                unread = [at for at in unread if at not in positions]
        log.info("%s: %s.%s", self, ", ".join(parts), f" Not read: {self._names(unread)}." if unread else "")
        return unread

    def error(self, problem: str, remedy: str) -> UserError:
        """An error about the table's columns, which lists them."""
        for sign, format in _OTHER_FORMATS.items():
            if any(re.search(sign, column[:200]) for column in self.columns):
                remedy = f"{remedy} {format}"
        names = self._names(range(len(self.columns))[:20])
        return UserError(f"{self.header_at} {problem}; its columns are {names}. {remedy}")

    def _names(self, positions: Iterable[int]) -> str:
        return ", ".join(repr(self.columns[at][:40]) for at in positions)


def line_of(where: str) -> int:
    return int(where.rpartition(" ")[2])
