"""Tagged sentences, and the ways in which tags are spelled."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

from bert_tf.data.cells import as_whole_number
from bert_tf.errors import UserError

DOCUMENT_START = "-DOCSTART-"
UNTYPED = "ENTITY"  # The type of entities that are tagged with a plain B and I.
# L, U and M are BILOU's and BMES's names for E, S and I.
_TAG = re.compile(r"([BIESLUM])(?:[-_](\S.*))?", re.IGNORECASE)
_TWO_TAGS = re.compile(r"(O|[BIESLUM](-.*)?)([,;|]\s*\S|[\s/+#]+([BIESLUM]-\S|O$)).*")


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: tuple[str, ...]
    tags: tuple[str, ...] | None  # IOB2. None if the file has only words.
    where: str
    document: int | None = None  # Its number in the file. None if the sentence stands alone.

    @property
    def text(self) -> str:
        return " ".join(self.words)


@functools.lru_cache(maxsize=4096)
def standard(tag: str) -> str | None:
    """`tag` as O or as PREFIX-TYPE. None if it is no tag."""
    match = _TAG.fullmatch(tag)
    return "O" if tag in ("O", "o") else f"{match[1].upper()}-{match[2] or UNTYPED}" if match else None


class TagReader:
    """Reads one file's tags, which are names, or positions in `names`."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self._names = names or ()
        self._first: dict[bool, str] = {}  # The place of the first tag with a type, and of the first without.

    def read(self, cells: Sequence[Any], places: Sequence[str]) -> tuple[str, ...]:
        """One sentence's tags, in IOB2."""
        return to_iob2(list(map(self._read, cells, places)))

    def _read(self, cell: Any, where: str) -> str:
        tag = str(cell).strip()[:200]
        if tag != "O" and (number := as_whole_number(cell)) is not None:
            if not 0 <= number < len(self._names):
                raise UserError(
                    f"{where} has the tag {number}, a number that has no name. "
                    "Name all the tags in order from 0, as in --label_names=O,B-PER,I-PER."
                )
            tag = self._names[number]
        if _TWO_TAGS.fullmatch(tag):
            raise UserError(
                f"{where} has two tags for one word: {tag[:60]!r}. Keep one, as entities cannot overlap."
            )
        if not (result := standard(tag)):
            raise UserError(
                f"{where} has {tag[:40]!r}, which is not a tag such as O, B-PER or I-PER. "
                "Correct it, or name the column of tags in --tag_column."
            )
        if result != "O":
            self._first.setdefault(len(tag) > 1, where)
        if len(self._first) > 1:
            raise UserError(
                f"{self._first[False]} has a tag without a type, but {self._first[True]} has one with. Give all a type."
            )
        return result


def to_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    """IOB1, IOB2 or BIOES tags, rewritten so that B- begins every entity."""
    result, open_type = [], None
    for tag in tags:
        prefix, _, kind = tag.partition("-")
        continues = prefix in "IMEL" and kind == open_type
        result.append("O" if tag == "O" else f"{'I' if continues else 'B'}-{kind}")
        open_type = kind if prefix in "BIM" else None
    return tuple(result)
