"""Reads a corpus, in whatever format, as a stream of sentences."""

import collections
import contextlib
import copy
import hashlib
import itertools
import json
import logging
import os
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from bert_tf import files, textfiles
from bert_tf.data import columns, formats
from bert_tf.data.hosts import Hosts
from bert_tf.data.table import Format
from bert_tf.data.tables import is_table
from bert_tf.data.tfds import is_tfds, read_tfds
from bert_tf.errors import UserError
from bert_tf.options.data import CorpusOptions
from bert_tf.pretraining import records, shard_names, table_text
from bert_tf.pretraining.fingerprints import digest, sample_file
from bert_tf.pretraining.sentences import break_sentences, ends_sentence, has_several_sentences
from bert_tf.pretraining.wikipedia import running_text

logger = logging.getLogger(__name__)

END = ""  # Stands between documents, as the blank line does in the original's format.
BATCH_CHARACTERS = 1 << 19  # Tokenized at once. It takes about twenty bytes for each.
_WIKITEXT_TITLE = re.compile(r"\s*= [^=].* =\s*")


class CorpusFile(NamedTuple):
    """A file or a TFDS split."""

    name: str
    format: str
    size: int
    fingerprint: str


class Continuation(str):
    """More of a sentence that is too long to tokenize at once."""


def expand(patterns: Sequence[str]) -> list[str]:
    """The files and TFDS splits that `--input_file` names."""
    names = []
    for pattern in filter(None, patterns):
        names += [pattern] if is_tfds(pattern) else formats.files_under(pattern)
    if not names:
        raise UserError("--input_file names no finished file. Name a file, a folder or a glob.")
    return names


class Corpus:
    """Files and TFDS splits, each with its format. No document runs from one into the next."""

    def __init__(self, names: Sequence[str], options: CorpusOptions, hosts: Hosts | None = None) -> None:
        self.options = options
        self.files = [CorpusFile(*file) for file in (hosts or Hosts()).map(self._inspect, names)]
        shard_names.check_sets({name: {} for name in names})  # People often fetch only a few shards of text.
        for format, count in collections.Counter(file.format for file in self.files).items():
            first = next(file.name for file in self.files if file.format == format)
            others = f" and {count - 1} more" if count > 1 else ""
            guessed = options.input_format == "auto" and format != "tfds"
            advice = " --input_format overrides that." if guessed else ""
            logger.info("Reading %s%s as %r.%s", first, others, format, advice)

    def __str__(self) -> str:
        return self.files[0].name + (f" and {len(self.files) - 1} more" if len(self.files) > 1 else "")

    @property
    def fingerprint(self) -> str:
        return digest(self.options.text_field, *(file.fingerprint for file in self.files))

    def content_digest(self) -> str:
        """Covers how the files are read and, unlike `fingerprint`, every byte of them."""
        contents = []
        for file in self.files:
            if file.format != "tfds":  # Its name has the version of a set that never changes.
                with files.open_bytes(file.name) as stream:
                    contents.append(hashlib.file_digest(stream, "sha256").hexdigest())
        return digest(self.fingerprint, self.options, *contents)

    def only(self, numbers: Iterable[int]) -> Self:
        other = copy.copy(self)
        other.files = [self.files[number] for number in numbers]
        return other

    def batches(self, characters: int = BATCH_CHARACTERS) -> Iterator[list[str]]:
        """`sentences` in lists of about so many characters."""
        batch, size = [], 0
        for sentence in self.sentences():
            batch.append(sentence)
            size += len(sentence) + 1
            if size >= characters:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def sentences(self) -> Iterator[str]:
        """Every sentence in order, with at least one `END` after each document."""
        for name, format, *_ in self.files:
            for text in self.texts(name, format):
                for sentence in (text,) if text == END or format == "sentences" else break_sentences(text):
                    yield from _in_pieces(sentence) if len(sentence) > BATCH_CHARACTERS else (sentence,)
            yield END

    def texts(self, name: str, format: str) -> Iterator[str]:
        """The paragraphs of one file, with `END` between its documents."""
        if format == "tfds":
            examples = enumerate(read_tfds(name, self.options.tfds_data_dir)[0], 1)
            return self._from_rows(examples, f"{name}, example", name.startswith("tfds:wikipedia"))
        if format == "table":
            documents = table_text.read_documents(name, self.options.table)
            return (text for document in documents for text in (*_paragraphs(document), END))
        if format in ("jsonl", "wikiextractor_json"):
            rows = textfiles.read_json_lines(name, self.options.encoding)
            return self._from_rows(rows, f"{name}, line", is_wikipedia=format != "jsonl")
        lines = map(str.strip, textfiles.read_lines(name, self.options.encoding))
        return _LINE_READERS[format](lines)

    def _from_rows(self, rows: Iterable[tuple[int, Any]], place: str, is_wikipedia: bool) -> Iterator[str]:
        field = self.options.text_column or self.options.text_field
        for number, row in rows:
            text = row.get(field) if isinstance(row, dict) else row
            if isinstance(text, bytes):
                text = text.decode(errors="replace")
            if not isinstance(text, str):
                fields = f" Its fields are {', '.join(row)}." if isinstance(row, dict) else ""
                raise UserError(
                    f"{place} {number} has no text in a field {field!r}.{fields} "
                    "Mend it, or name the field with --text_field."
                )
            lines = _paragraphs(text)
            if is_wikipedia:
                has_title = isinstance(row, dict) and lines[:1] == [row.get("title")]
                lines = [running_text(line) for line in lines[has_title:]]
            yield from filter(None, lines)
            yield END

    def _inspect(self, name: str) -> CorpusFile:
        if is_tfds(name):
            return CorpusFile(
                name, "tfds", 0, digest(name, *itertools.islice(self.texts(name, "tfds"), 1000))
            )
        with files.open_bytes(name) as file:
            head, sample, size = file.peek(), sample_file(file), file.seek(0, os.SEEK_END)
        if records.starts_as_records(head):
            raise UserError(f"{name} holds records, not text. Leave it out of --input_file.")
        format = self._format_of(name)
        return CorpusFile(name, format, size, digest(format, sample))

    def _format_of(self, name: str) -> str:
        if self.options.input_format != "auto":
            return self.options.input_format
        options = self.options.table
        if is_table(name, options, columns.expected_names(options)):
            is_json = formats.format_of(name, options.encoding) in (Format.JSON, Format.JSON_LINES)
            if options.text_column or not is_json:  # JSON may also be WikiExtractor's.
                return "table"
        sample, size = [], 0
        for line in textfiles.read_lines(name, self.options.encoding):
            if line.strip():
                sample.append(line.strip())
                size += len(sample[-1])
            if size > 30_000:
                break
        return _detect_format(sample)


def _detect_format(lines: Sequence[str]) -> str:
    """The format of a file, from its first lines that are not blank."""
    if not lines:
        return "sentences"
    if lines[0].startswith("<doc "):
        return "wikiextractor"
    if re.match(r'\{\s*("|$)', lines[0]):
        with contextlib.suppress(ValueError, RecursionError):  # Reading it will report the line.
            row = json.loads(lines[0])
            if {"id", "url", "title", "text"} <= row.keys() and "wiki" in str(row["url"]):
                return "wikiextractor_json"
        return "jsonl"
    if re.match(r'\[\s*\{\s*"', "".join(line[:20] for line in lines[:3])):
        return "table"
    if _WIKITEXT_TITLE.fullmatch(lines[0]):
        return "wikitext"
    if len(lines) >= 10:  # Wrapped lines are nearly all of one width, and mostly end inside a sentence.
        width = statistics.quantiles(map(len, lines), n=10)[-1]
        cut = sum(0.8 * width <= len(line) <= 130 and not ends_sentence(line) for line in lines)
        if cut > len(lines) / 2 and any(map(has_several_sentences, lines)):
            return "prose"
    in_paragraphs = sum(len(line) for line in lines if has_several_sentences(line))
    return "paragraphs" if in_paragraphs > sum(map(len, lines)) / 3 else "sentences"


def _paragraphs(document: str) -> list[str]:
    return [line for line in map(str.strip, document.split("\n")) if line]


def _in_pieces(sentence: str) -> Iterator[str]:
    """Cuts at spaces, where there are any, which changes no token."""
    start = 0
    while start < len(sentence):
        end = start + BATCH_CHARACTERS
        if end < len(sentence):
            end = sentence.rfind(" ", end - 1000, end) + 1 or end
        yield Continuation(sentence[start:end]) if start else sentence[:end]
        start = end


def _documents(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        yield line
        yield END


def _prose(lines: Iterator[str]) -> Iterator[str]:
    for has_text, group in itertools.groupby(lines, bool):
        while has_text and (paragraph := " ".join(itertools.islice(group, 10_000))):
            yield paragraph


def _wikiextractor(lines: Iterator[str]) -> Iterator[str]:
    title = None
    for line in filter(None, lines):
        if line.startswith("<doc ") or line == "</doc>":
            title = line.partition(' title="')[2].removesuffix('">')
            yield END
        elif line != title and (text := running_text(line)):
            yield text


def _wikitext(lines: Iterator[str]) -> Iterator[str]:
    for line in filter(None, lines):
        if _WIKITEXT_TITLE.fullmatch(line):
            yield END
        elif not line.startswith("= ="):
            yield re.sub(" @([-,.])@ ", r"\1", line)


_LINE_READERS: dict[str, Callable[[Iterator[str]], Iterator[str]]] = {
    "sentences": iter,
    "paragraphs": iter,
    "documents": _documents,
    "prose": _prose,
    "wikiextractor": _wikiextractor,
    "wikitext": _wikitext,
}
