"""Tagged sentences, and the ways in which tags are spelled."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from bert_tf.data.cells import as_whole_number
from bert_tf.errors import UserError

DOCUMENT_START = "-DOCSTART-"
UNTYPED = "ENTITY"  # The type of entities that are tagged with a plain B and I.
# L, U and M are BILOU's and BMES's names for E, S and I.
_TAG = re.compile(r"([BIESLUM])(?:[-_](\S.*))?", re.IGNORECASE)
_TWO_TAGS = re.compile(r"(O|[BIESLUM](-.*)?)([,;|]\s*\S|[\s/+#]+([BIESLUM]-\S|O$)).*")
_PHRASES = {"NP", "VP", "PP", "ADVP", "ADJP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP", "NC", "PC", "VC"}


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: tuple[str, ...]
    tags: tuple[str, ...] | None  # In IOB2. None if the file has only words.
    where: str
    document: int | None = None  # Its document's number in the file. None if the sentence stands alone.

    @property
    def text(self) -> str:
        return " ".join(self.words)


@functools.lru_cache(maxsize=4096)
def standard(tag: str) -> str | None:
    """`tag` as O or as PREFIX-TYPE, or None if it is no tag."""
    if tag in ("O", "o"):
        return "O"
    match = _TAG.fullmatch(tag[:200])
    return f"{match[1].upper()}-{match[2] or UNTYPED}" if match else None


def entity_types(cells: Iterable[str]) -> list[str]:
    """The types that the tags among `cells` name. The phrases of CoNLL-2003's third column don't count."""
    types = {tag[2:] for tag in map(standard, cells) if tag and tag != "O"}
    return [] if types <= _PHRASES else sorted(types)


class TagReader:
    """Reads one file's tags, which are names, or positions in `names`."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self._names = names or ()
        self._first_typed: str | None = None  # The place of the first tag such as B-PER.
        self._first_untyped: str | None = None  # The place of the first tag such as B.

    def read(self, cells: Sequence[Any], places: Sequence[str]) -> tuple[str, ...]:
        """One sentence's tags, in IOB2."""
        return to_iob2(list(map(self._read, cells, places)))

    def _read(self, cell: Any, where: str) -> str:
        written = str(cell).strip()[:200]
        if written == "O":
            return written
        number = as_whole_number(cell)
        if number is not None:
            if not 0 <= number < len(self._names):
                raise UserError(
                    f"{where} has the tag {number}, a number that has no name. "
                    "Name all the tags in order from 0, as in --label_names=O,B-PER,I-PER."
                )
            written = self._names[number]
        if _TWO_TAGS.fullmatch(written):
            raise UserError(f"{where} has two tags for one word: {written[:60]!r}. Keep one.")
        tag = standard(written)
        if not tag:
            raise UserError(
                f"{where} has {written[:40]!r}, which is not a tag such as O, B-PER or I-PER. "
                "Correct it, or name the column of tags in --tag_column."
            )
        if len(written) > 1:
            self._first_typed = self._first_typed or where
        elif tag != "O":
            self._first_untyped = self._first_untyped or where
        if self._first_typed and self._first_untyped:
            raise UserError(
                f"{self._first_untyped} has a tag without a type, but {self._first_typed} has one with. "
                "Give all a type."
            )
        return tag


def to_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    """IOB1, IOB2 or BIOES tags, rewritten so that B- begins every entity."""
    result, open_type = [], None
    for tag in tags:
        prefix, _, kind = tag.partition("-")
        continues = prefix in "IMEL" and kind == open_type
        result.append("O" if tag == "O" else f"{'I' if continues else 'B'}-{kind}")
        open_type = kind if prefix in "BIM" else None
    return tuple(result)
