"""Tagged sentences from any source: CoNLL files, tables and TFDS."""

import collections
import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Protocol

from bert_tf import textfiles
from bert_tf.data import formats
from bert_tf.data.cells import HEADER_SEARCH_ROWS, as_text, count_known, key
from bert_tf.data.formats import Format
from bert_tf.data.records import is_plain_text
from bert_tf.data.tables import Table, line_of, open_table
from bert_tf.data.tfds import is_tfds, read_tfds
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging import tag_tables
from bert_tf.tasks.tagging.conll import ConllFile, split_line
from bert_tf.tasks.tagging.tags import DOCUMENT_START, Sentence, standard, to_iob2
from bert_tf.text.wordpiece import words_of

log = logging.getLogger(__name__)

_NAMES = (*tag_tables.WORDS, *tag_tables.TEXTS, *tag_tables.TAGS, *tag_tables.SPANS, *tag_tables.SENTENCES)


class TaggedFile(Protocol):
    def sentences(self) -> Iterator[Sentence]: ...


def read_tagged(
    source: str | Table, options: TagOptions | None = None, tfds_data_dir: str | None = None
) -> list[list[Sentence]]:
    """The documents of files, of a table or of `tfds:NAME:SPLIT`. Where none is marked, each sentence is its own."""
    documents, empty = [], []
    for file in open_tagged(source, options or TagOptions(), tfds_data_dir, labelled=True):
        for document in in_documents(file.sentences()):
            empty += [sentence.where for sentence in document if not sentence.words]
            if kept := [sentence for sentence in document if sentence.words not in ((), (DOCUMENT_START,))]:
                documents.append(kept)
    if not documents:
        raise UserError(f"{source} has no sentences. Check the file.")
    if empty:
        log.warning("Leaving out %d row(s) that have no words, first %s.", len(empty), empty[0])
    _describe(source, [sentence for document in documents for sentence in document])
    return documents


def read_untagged(
    source: str | Table, options: TagOptions, tfds_data_dir: str | None = None
) -> list[list[Sentence]]:
    """Like `read_tagged`, but tags are not needed, and a text file may have a running text on each line."""
    documents: list[list[Sentence]] = []
    for each in [source] if isinstance(source, Table) or is_tfds(source) else formats.expand(source):
        if isinstance(each, str) and _has_running_text(each, options):
            lines = enumerate(textfiles.read_lines(each, options.encoding), 1)
            texts = [(line, textfiles.where(each, number)) for number, line in lines]
        elif isinstance(file := open_tagged(each, options, tfds_data_dir, False)[0], tag_tables.SpanRows):
            texts = [(row.text, row.where) for row in file.texts(labelled=False)]
        else:
            texts, documents = [], [*documents, *in_documents(file.sentences())]
        documents += [[Sentence(tuple(words_of(text)), None, where)] for text, where in texts]
    kept = (
        [each for each in document if each.words not in ((), (DOCUMENT_START,))] for document in documents
    )
    if not (documents := list(filter(None, kept))):
        raise UserError(f"{source} has no sentences. Check the file.")
    return documents


def _has_running_text(path: str, options: TagOptions) -> bool:
    """Most lines of a CoNLL file have one word, or a tag beside it."""
    if (
        is_tfds(path)
        or path == textfiles.STDIN
        or not is_plain_text(path, TableOptions(encoding=options.encoding))
    ):
        return False
    top = list(itertools.islice(filter(str.strip, textfiles.read_lines(path, options.encoding)), 200))
    is_tagged = (
        any(standard(cell) or cell.isdecimal() for cell in (line.split()[0], line.split()[-1]))
        for line in top
    )
    running = [len(words_of(line)) > 1 and not tagged for line, tagged in zip(top, is_tagged, strict=True)]
    return 3 * sum(running) > len(top)


def _describe(source: str | Table, sentences: list[Sentence]) -> None:
    tags = (tag for sentence in sentences for tag in sentence.tags or ())
    counts = collections.Counter(tag[2:] for tag in tags if tag.startswith("B-"))
    listed = ", ".join(f"{name} {count}" for name, count in counts.most_common(20))
    log.info("%s: %d sentences, with entities: %s", source, len(sentences), listed or "none")
    types = {tag[2:]: sentence.where for sentence in sentences for tag in sentence.tags or () if tag != "O"}
    spellings: dict[str, str] = {}
    for name, where in types.items():
        if (other := spellings.setdefault(key(name).rstrip("."), name)) != name:
            log.warning(
                "%s has the type %r, and %s has %r. They count as two.", where, name, types[other], other
            )


def in_documents(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    def document(numbered: tuple[int, Sentence]) -> int:
        return numbered[1].document if numbered[1].document is not None else -1 - numbered[0]

    for _, group in itertools.groupby(enumerate(sentences), document):
        yield [sentence for _, sentence in group]


def open_tagged(
    source: str | Table, options: TagOptions, tfds_data_dir: str | None, labelled: bool
) -> list[TaggedFile]:
    if isinstance(source, Table):
        return [tag_tables.open_tag_table(source, options, labelled)]
    if is_tfds(source):
        return [_TfdsSplit(source, tfds_data_dir)]
    if source == textfiles.STDIN:  # It can be read only once.
        lines = list(textfiles.read_lines(source, options.encoding))
        return [ConllFile(source, options, lambda: enumerate(map(split_line, lines), 1))]
    return [_open_file(path, options, labelled) for path in formats.expand(source)]


def _open_file(path: str, options: TagOptions, labelled: bool) -> TaggedFile:
    names = [*_NAMES, *filter(None, (options.text_column, options.tag_column))]
    format = formats.format_of(path, options.encoding)
    if format is Format.FASTTEXT:
        raise UserError(
            f"{path} is in fastText's format, with labels on whole texts. run_classifier reads it."
        )
    has_header, has_commas = options.header, False
    if format is Format.TEXT:
        lines = filter(str.strip, textfiles.read_lines(path, options.encoding))
        top = [line[:1000].replace('"', "") for line in itertools.islice(lines, HEADER_SEARCH_ROWS)]
        is_csv = formats.extension(path) == ".csv"
        has_commas = bool(options.delimiter) or 2 * sum(map(_has_tag_after_comma, top)) > len(top)
        if has_header is None:
            has_header = any(
                _is_header(line, names, alone=is_csv and not number) for number, line in enumerate(top)
            )
        if not (has_header or has_commas):
            return ConllFile(path, options)
    if has_header is None and format is Format.WORKBOOK:
        first_row = open_table(path, dataclasses.replace(options, header=True), names).columns
        has_header = count_known(first_row, set(map(key, names))) > 0
    table = open_table(path, dataclasses.replace(options, header=has_header), names)
    if table.roles is None:
        return tag_tables.open_tag_table(table, options, labelled)
    return ConllFile(path, options, functools.partial(_as_lines, table))


def _has_tag_after_comma(line: str) -> bool:
    """Whether a CoNLL file's line was saved by a spreadsheet."""
    cells = re.split("[,;] ?", line.strip())
    return (
        not re.search(r"\s", "".join(cells))
        and len(cells) > 1
        and (not any(cells) or any(map(standard, cells)))
    )


def _is_header(line: str, names: Iterable[str], alone: bool) -> bool:
    """`alone` lets one familiar name make a header. In a CoNLL file it would be a word."""
    cells = [cell.strip() for cell in re.split("[,;|\t]", line)]
    known = count_known(cells, {key(name) for name in ("id", *names) if not name.isdigit()})
    return not any(map(standard, cells)) and known >= (1 if alone else 2)


def _as_lines(table: Table) -> Iterator[tuple[int, list[str]]]:
    """The rows of a table that has no header, as a CoNLL file's lines."""
    for where, cells, follows_gap in table.rows_and_gaps():
        if follows_gap:
            yield 0, []
        texts = [as_text(cell, str(column), where) for column, cell in enumerate(cells, 1)]
        yield line_of(where), texts[: max(i for i, text in enumerate(texts, 1) if text or i == 1)]


@dataclasses.dataclass(frozen=True)
class _TfdsSplit:
    source: str
    data_dir: str | None

    def sentences(self) -> Iterator[Sentence]:
        """TFDS shuffles the sentences as it prepares them, so there are no documents."""
        examples, features = read_tfds(self.source, self.data_dir)
        column = next((name for name in tag_tables.TAGS if name in features), None)
        if column is None or "tokens" not in features:
            raise UserError(
                f"{self.source} has no tokens and entity tags. Use a set such as tfds:conll2003:train."
            )
        names = features[column].feature.names
        for number, example in enumerate(examples, 1):
            words = tuple(token.decode() for token in example["tokens"])
            if words and words != (DOCUMENT_START,):
                yield Sentence(
                    words, to_iob2([names[i] for i in example[column]]), f"{self.source}, example {number}"
                )
