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
from bert_tf.data import converters, formats
from bert_tf.data.cells import as_text, count_known, key
from bert_tf.data.converters import fasttext
from bert_tf.data.table import Format, Table, line_of
from bert_tf.data.tables import is_table, open_table
from bert_tf.data.tfds import is_tfds, read_tfds
from bert_tf.errors import UserError
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging import tag_columns
from bert_tf.tasks.tagging.conll import ConllFile, Line, split_lines
from bert_tf.tasks.tagging.tag_tables import SpanRows
from bert_tf.tasks.tagging.tags import DOCUMENT_START, Sentence, standard, to_iob2
from bert_tf.text.wordpiece import words_of

log = logging.getLogger(__name__)

_TOP_LINES = 50


class TaggedFile(Protocol):
    def sentences(self) -> Iterator[Sentence]: ...


def read_tagged(
    source: str | Table, options: TagOptions | None = None, tfds_data_dir: str | None = None
) -> list[list[Sentence]]:
    """The documents of files, of a table or of `tfds:NAME:SPLIT`. Where none is marked, each sentence is its own."""
    opened = open_tagged(source, options or TagOptions(), tfds_data_dir, labelled=True)
    documents = _with_words(source, [each for file in opened for each in in_documents(file.sentences())])
    _describe(source, [sentence for document in documents for sentence in document])
    return documents


def read_untagged(
    source: str | Table, options: TagOptions, tfds_data_dir: str | None = None
) -> list[list[Sentence]]:
    """Like `read_tagged`, but tags are not needed, and a text file may have a running text on each line."""
    documents: list[list[Sentence]] = []
    for each in [source] if isinstance(source, Table) or is_tfds(source) else formats.expand(source):
        if isinstance(each, str) and _has_running_text(each, options):
            for number, line in enumerate(textfiles.read_lines(each, options.encoding), 1):
                if line.strip():
                    documents.append([Sentence(tuple(words_of(line)), None, textfiles.where(each, number))])
            continue
        [file] = open_tagged(each, options, tfds_data_dir, labelled=False)
        if isinstance(file, SpanRows):
            documents += ([Sentence(tuple(words_of(row.text)), None, row.where)] for row in file.texts())
        else:
            documents += in_documents(file.sentences())
    return _with_words(source, documents)


def in_documents(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    for number, group in itertools.groupby(sentences, lambda sentence: sentence.document):
        if number is None:
            yield from ([sentence] for sentence in group)
        else:
            yield list(group)


def open_tagged(
    source: str | Table, options: TagOptions, tfds_data_dir: str | None, labelled: bool
) -> list[TaggedFile]:
    """One object for each file of `source`, which reads its sentences from disk each time that it is asked."""
    if isinstance(source, Table):
        return [tag_columns.open_tag_table(open_table(source, options, (), labelled), options, labelled)]
    if is_tfds(source):
        return [_TfdsSplit(source, tfds_data_dir)]
    if source == textfiles.STDIN:  # It can be read only once.
        lines = list(split_lines(textfiles.read_lines(source, options.encoding)))
        return [ConllFile(source, lambda: lines, options, labelled)]
    return [_open_file(path, options, labelled) for path in formats.expand(source)]


def _open_file(path: str, options: TagOptions, labelled: bool) -> TaggedFile:
    """A file without a header is read as CoNLL, also where a spreadsheet has saved it."""
    names = [*tag_columns.NAMES, *filter(None, (options.text_column, options.tag_column))]
    keys = {key(name) for name in ("id", *names) if not name.isdecimal()}
    format, has_header = formats.format_of(path, options.encoding), options.header
    if format is Format.TEXT and fasttext.is_file(path, options.encoding):
        raise UserError(
            f"{path} is in fastText's format, with labels on whole texts. run_classifier reads it."
        )
    if format is Format.TEXT and not converters.read(path, options):
        top = _top_lines(path, options)
        if has_header is None:
            has_header = _has_header(top, keys, is_csv=formats.extension(path) == ".csv")
        if not (has_header or options.delimiter or _is_from_a_spreadsheet(top)):
            read_lines = functools.partial(textfiles.read_lines, path, options.encoding)
            return ConllFile(path, lambda: split_lines(read_lines()), options, labelled)
    elif format is Format.WORKBOOK and has_header is None:
        first_row = open_table(path, dataclasses.replace(options, header=True), names).columns
        has_header = count_known(first_row, keys) > 0
    table = open_table(path, dataclasses.replace(options, header=has_header), names, labelled)
    if table.roles is None:
        return tag_columns.open_tag_table(table, options, labelled)
    return ConllFile(path, lambda: _as_lines(table), options, labelled)


def _top_lines(path: str, options: TagOptions) -> list[str]:
    lines = filter(str.strip, textfiles.read_lines(path, options.encoding))
    return [line.strip()[:1000] for line in itertools.islice(lines, _TOP_LINES)]


def _has_header(top: list[str], keys: set[str], is_csv: bool) -> bool:
    """One familiar name would be a word in a CoNLL file, but is a header at the top of a CSV file."""
    for number, line in enumerate(top):
        cells = [cell.strip(' "') for cell in re.split("[,;|\t]", line)]
        if not any(map(standard, cells)) and count_known(cells, keys) >= (1 if is_csv and number == 0 else 2):
            return True
    return False


def _is_from_a_spreadsheet(top: list[str]) -> bool:
    """Whether most lines have their tag after a comma or a semicolon, or in quotes."""
    count = 0
    for line in top:
        cells = [cell.strip('"') for cell in re.split('[,;] ?|(?<=")\t(?=")', line)]
        if len(cells) > 1 and not re.search(r"\s", "".join(cells)):
            count += any(map(standard, cells)) or not any(cells)
    return 2 * count > len(top)


def _has_running_text(path: str, options: TagOptions) -> bool:
    """Most lines of a CoNLL file have one word, or a tag or a number beside it."""
    if is_tfds(path) or path == textfiles.STDIN or is_table(path, options, tag_columns.NAMES):
        return False
    top = _top_lines(path, options)
    running = 0
    for line in top:
        is_tagged = any(standard(cell) or cell.isdecimal() for cell in (line.split()[0], line.split()[-1]))
        running += len(words_of(line)) > 1 and not is_tagged
    return 3 * running > len(top)


def _as_lines(table: Table) -> Iterator[Line]:
    """The rows of a table that has no header, as a CoNLL file's lines."""
    for where, cells, follows_gap in table.rows_and_gaps():
        if follows_gap:
            yield 0, []
        texts = [as_text(cell, str(column), where) for column, cell in enumerate(cells, 1)]
        while len(texts) > 1 and not texts[-1]:
            texts.pop()
        yield line_of(where), texts


def _with_words(source: str | Table, documents: list[list[Sentence]]) -> list[list[Sentence]]:
    empty = [sentence.where for document in documents for sentence in document if not sentence.words]
    kept = [
        [each for each in document if each.words not in ((), (DOCUMENT_START,))] for document in documents
    ]
    if not any(kept):
        raise UserError(f"{source} has no sentences. Check the file.")
    if empty:
        log.warning("Leaving out %d row(s) that have no words, first %s.", len(empty), empty[0])
    return [document for document in kept if document]


def _describe(source: str | Table, sentences: list[Sentence]) -> None:
    """Logs the counts of entities, and refuses one type that is spelled in two ways."""
    counts = collections.Counter[str]()
    spellings: dict[str, tuple[str, str]] = {}  # The first spelling of each type, and its place.
    for sentence in sentences:
        for name in (tag[2:] for tag in sentence.tags or () if tag.startswith("B-")):
            counts[name] += 1
            other, where = spellings.setdefault(key(name).rstrip("."), (name, sentence.where))
            if other != name:
                raise UserError(
                    f"{sentence.where} has the type {name!r}, and {where} has {other!r}. Spell it one way."
                )
    listed = ", ".join(f"{name} {count}" for name, count in counts.most_common(20))
    log.info("%s: %d sentences, with entities: %s", source, len(sentences), listed or "none")


@dataclasses.dataclass(frozen=True)
class _TfdsSplit:
    source: str
    data_dir: str | None

    def sentences(self) -> Iterator[Sentence]:
        """TFDS shuffles the sentences as it prepares them, so there are no documents."""
        examples, features = read_tfds(self.source, self.data_dir)
        column = next((name for name in tag_columns.TAGS if name in features), None)
        if column is None or "tokens" not in features:
            raise UserError(
                f"{self.source} has no tokens and entity tags. Use a set such as tfds:conll2003:train."
            )
        names = features[column].feature.names
        for number, example in enumerate(examples, 1):
            words = tuple(token.decode() for token in example["tokens"])
            if words and words != (DOCUMENT_START,):
                tags = to_iob2([names[index] for index in example[column]])
                yield Sentence(words, tags, f"{self.source}, example {number}")
