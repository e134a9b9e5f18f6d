"""Tagged words in CoNLL's format: a word and its tag on each line, and a blank line after each sentence."""

import collections
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator

from bert_tf import textfiles
from bert_tf.data.cells import as_whole_number
from bert_tf.errors import UserError
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging.tags import DOCUMENT_START, Sentence, TagReader, entity_types, standard

log = logging.getLogger(__name__)

Line = tuple[int, list[str]]  # Its number and its cells. A blank line has none.
_TABS, _SPACES = re.compile(r" *\t[ \t]*"), re.compile(" +")


def split_lines(lines: Iterable[str]) -> Iterator[Line]:
    """Where tabs divide the columns, a word may hold a space. Other white space can be a word itself."""
    for number, line in enumerate(lines, 1):
        line = line.strip(" \t")
        separator = _TABS if "\t" in line else _SPACES
        yield number, separator.split(line.removeprefix("\ufeff") or line) if line.strip() else []


class ConllFile:
    """The format has no header, so a first pass over `lines` finds the columns of the words and the tags."""

    def __init__(
        self, path: str, lines: Callable[[], Iterable[Line]], options: TagOptions, labelled: bool
    ) -> None:
        self._path, self._lines, self._options = path, lines, options
        widths = collections.Counter(
            len(cells) for _, cells in lines() if cells and not cells[0].startswith(("#", DOCUMENT_START))
        )
        self._width = max(widths, key=lambda width: (widths[width], width), default=1)
        self._has_documents = False
        self._tag_counts, is_numbered = self._survey()
        tagged = [at for at, counts in enumerate(self._tag_counts) if 2 * counts[""] < counts.total()]

        if self._width == 2 and tagged == [0]:  # Some corpora, such as MIT's, have the tag before the word.
            word_at = 1
        elif self._width == 2 and (1 in tagged or options.label_names):
            word_at = 0
        else:  # Others, such as GermEval, number the words in a first column.
            word_at = 1 if is_numbered and self._width > 1 else 0
        flagged = self._flagged("text_column")
        self._word_at = word_at if flagged is None else flagged
        self._tag_at = self._flagged("tag_column")
        if self._tag_at is None:
            self._tag_at = self._choose_tags([at for at in tagged if at != self._word_at], labelled)
        self.is_untyped = self._tag_at is not None and all(
            len(tag) < 2 for tag in self._tag_counts[self._tag_at]
        )

        tags = "" if self._tag_at is None else f", tags from column {self._tag_at + 1}"
        unread = [str(at + 1) for at in range(self._width) if at not in (self._word_at, self._tag_at)]
        others = f" Not read: column {', '.join(unread)}." if unread else ""
        log.info("%s: words from column %d%s.%s", path, self._word_at + 1, tags, others)

    def sentences(self) -> Iterator[Sentence]:
        reader = TagReader(self._options.label_names)
        for document, block in self._blocks():
            lines = [(number, cells) for number, cells in block if not self._is_comment(cells)]
            places = [textfiles.where(self._path, number) for number, _ in lines]
            for where, (_, cells) in zip(places, lines, strict=True):
                if len(cells) != self._width:
                    raise UserError(
                        f"{where} has {len(cells)} column(s), but most lines have {self._width}. "
                        "Write one word on each line, with one tag."
                    )
            if lines:
                words, tags = tuple(cells[self._word_at] for _, cells in lines), None
                if self._tag_at is not None:
                    tags = reader.read([cells[self._tag_at] for _, cells in lines], places)
                yield Sentence(words, tags, places[0], document if self._has_documents else None)

    def _blocks(self) -> Iterator[tuple[int, list[Line]]]:
        """The lines of each sentence, with the number of its document."""
        document, block = 0, []
        for number, cells in itertools.chain(self._lines(), [(0, [])]):
            if cells and not cells[0].startswith(DOCUMENT_START):
                block.append((number, cells))
                continue
            yield document, block
            block = []
            if cells:
                document += 1

    def _survey(self) -> tuple[list[collections.Counter[str]], bool]:
        """Each column's counts of its tags, with "" for other cells, and whether the first counts the words."""
        counts, is_numbered = [collections.Counter[str]() for _ in range(self._width)], True
        for document, block in self._blocks():
            self._has_documents = document > 0
            rows = [cells for _, cells in block if len(cells) == self._width and not cells[0].startswith("#")]
            is_numbered = is_numbered and all(cells[0] == str(n) for n, cells in enumerate(rows, 1))
            for column, cells in zip(counts, zip(*rows, strict=True), strict=False):
                column.update([cell if standard(cell) else "" for cell in cells])
        return counts, is_numbered

    def _choose_tags(self, tagged: list[int], labelled: bool) -> int | None:
        types = {at: entity_types(self._tag_counts[at]) for at in tagged}
        with_entities = [at for at in tagged if types[at]]
        if labelled and len(with_entities) > 1:
            listed = " and ".join(f"column {at + 1} ({', '.join(types[at][:5])})" for at in with_entities)
            raise UserError(f"{self._path} has tags in {listed}. Choose one with --tag_column=N.")
        if with_entities:
            return with_entities[0]
        if tagged and not self._options.label_names:
            return tagged[-1]
        # Tags that are numbers, and mistakes, are looked for in the last column.
        return self._width - 1 if self._width - 1 > self._word_at else None

    def _is_comment(self, cells: list[str]) -> bool:
        """`#` and hashtags are words too, so a comment is a line that begins with # and has no tag."""
        if not cells[0].startswith("#"):
            return False
        if len(cells) != self._width or self._tag_at is None:
            return len(cells) != self._width
        tag = cells[self._tag_at]
        if as_whole_number(tag) is not None:
            return not self._options.label_names
        # Among typed tags, the I of "# part I" is none.
        return not (standard(tag) and (tag == "O" or len(tag) > 1 or self.is_untyped))

    def _flagged(self, option: str) -> int | None:
        value = getattr(self._options, option)
        # The flags are for the run's other files too, so a file of words alone has no use for them.
        if not value or self._width == 1:
            return None
        if value not in map(str, range(1, self._width + 1)):
            raise UserError(
                f"{self._path} is a CoNLL file with {self._width} columns and no header. "
                f"Give --{option} a number from 1 to {self._width}."
            )
        return int(value) - 1
