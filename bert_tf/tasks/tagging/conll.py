"""Tagged words in CoNLL's format: a word and its tag on each line, and a blank line after each sentence."""

import collections
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence

from bert_tf import textfiles
from bert_tf.data.cells import as_whole_number
from bert_tf.errors import UserError
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging.tags import DOCUMENT_START, Sentence, TagReader, standard

log = logging.getLogger(__name__)

_Line = tuple[int, list[str]]  # Its number and its columns.
_PHRASES = {"NP", "VP", "PP", "ADVP", "ADJP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}


class ConllFile:
    """A first pass finds the columns of words and tags. `lines` are a table's rows, in place of the file's."""

    def __init__(
        self, path: str, options: TagOptions, lines: Callable[[], Iterator[_Line]] | None = None
    ) -> None:
        self._path, self._options, self._lines = path, options, lines or self._split_lines
        widths = collections.Counter(
            len(cells)
            for _, cells in self._lines()
            if cells and not cells[0].startswith(("#", DOCUMENT_START))
        )
        self._width = width = max(widths, key=lambda width: (widths[width], width), default=1)
        self._has_documents = False
        tags, numbered = self._survey()
        is_tagged = [2 * column[None] < column.total() for column in tags]
        # Some corpora, such as GermEval, number the words in a first column.
        numbered &= width > 2 or (width == 2 and not (is_tagged[1] or options.label_names))
        # Others, such as MIT's, have the tag before the word.
        is_reversed = width == 2 and is_tagged[0] and not is_tagged[1]
        self._word_at = self._flagged("text_column", int(numbered or is_reversed))
        found = [at for at in range(int(not is_reversed), width) if is_tagged[at] and at != self._word_at]
        # Tags that are numbers, and mistakes, are looked for in the last column.
        last = width - 1 if width > self._word_at + 1 else -1
        self._tag_at = self._flagged(
            "tag_column", found[-1] if found and not (options.label_names and last > 0) else last
        )
        self.is_untyped = self._tag_at >= 0 and all(len(tag or "") < 2 for tag in tags[self._tag_at])
        if not options.tag_column and (others := [at for at in found if at != self._tag_at]):
            self._say_which(others, tags)

    def sentences(self) -> Iterator[Sentence]:
        document, reader = 0, TagReader(self._options.label_names)
        for block in self._blocks():
            if block is None:
                document += 1
            elif block := [line for line in block if not self._is_comment(line[1])]:
                places = [textfiles.where(self._path, number) for number, _ in block]
                for where, (_, cells) in zip(places, block, strict=True):
                    if len(cells) != self._width:
                        raise UserError(
                            f"{where} has {len(cells)} column(s), but most lines have {self._width}. "
                            "Write one word on each line, with one tag."
                        )
                words, tags = ([cells[at] for _, cells in block] for at in (self._word_at, self._tag_at))
                known = reader.read(tags, places) if self._tag_at >= 0 else None
                yield Sentence(tuple(words), known, places[0], document if self._has_documents else None)

    def _survey(self) -> tuple[list[collections.Counter[str | None]], bool]:
        """Each column's counts of tags, with None for other cells, and whether the first counts the words."""
        tags, numbered = [collections.Counter[str | None]() for _ in range(self._width)], True
        for block in self._blocks():
            self._has_documents |= block is None
            rows = (
                cells
                for _, cells in block or ()
                if len(cells) == self._width and not cells[0].startswith("#")
            )
            for position, cells in enumerate(rows, 1):
                numbered &= cells[0] == str(position)
                for column, cell in zip(tags, cells, strict=True):
                    column[cell if standard(cell[:200]) else None] += 1
        return tags, numbered

    def _split_lines(self) -> Iterator[_Line]:
        for number, line in enumerate(textfiles.read_lines(self._path, self._options.encoding), 1):
            yield number, split_line(line)

    def _blocks(self) -> Iterator[list[_Line] | None]:
        """The lines of each sentence, less comments of another width, and None where a document starts."""
        block: list[_Line] = []
        for number, cells in itertools.chain(self._lines(), [(0, [])]):
            if cells and not cells[0].startswith(DOCUMENT_START):
                if len(cells) == self._width or not cells[0].startswith("#"):
                    block.append((number, cells))
                continue
            if block:
                yield block
            if cells:
                yield None
            block = []

    def _is_comment(self, cells: list[str]) -> bool:
        """`#` and hashtags are words too, so a comment is a line that begins with # and has no tag."""
        if not cells[0].startswith("#") or self._tag_at < 0:
            return False
        tag = cells[self._tag_at]
        if as_whole_number(tag) is not None:
            return not self._options.label_names
        return not (standard(tag[:200]) and (tag == "O" or tag[1:] or self.is_untyped))

    def _flagged(self, option: str, otherwise: int) -> int:
        # The flags are for the run's other files too, so a file of words alone has no use for them.
        if not (value := getattr(self._options, option)) or self._width == 1:
            return otherwise
        if value not in map(str, range(1, self._width + 1)):
            raise UserError(
                f"{self._path} is a CoNLL file with {self._width} columns and no header. "
                f"Give --{option} a number from 1 to {self._width}."
            )
        return int(value) - 1

    def _say_which(self, others: Sequence[int], tags: Sequence[collections.Counter[str | None]]) -> None:
        def types(at: int) -> list[str]:
            return sorted({tag[2:] or tag for tag in tags[at] if tag and tag != "O"})

        # CoNLL-2003 has phrases beside its entities, and nobody means those.
        level = logging.INFO if all(set(types(at)) <= _PHRASES for at in others) else logging.WARNING
        described = [
            f"column {at + 1} ({', '.join(types(at)[:5]) or 'only O'})" for at in (self._tag_at, *others)
        ]
        log.log(
            level, "%s: taking the tags of %s, and not of %s. --tag_column=N chooses.",
            self._path, described[0], " or ".join(described[1:]),
        )  # fmt: skip


def split_line(line: str) -> list[str]:
    """Where tabs divide the columns, a word may hold a space. Other white space can be a word itself."""
    line = line.strip(" \t")
    if not line.strip():
        return []
    return re.split(r" *\t[ \t]*" if "\t" in line else " +", line.removeprefix("\ufeff") or line)
