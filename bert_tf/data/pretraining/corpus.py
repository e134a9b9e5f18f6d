"""Reads a corpus, in whatever format, as a stream of sentences."""

import collections
import contextlib
import dataclasses
import itertools
import json
import logging
import os
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bert_tf import files, textfiles
from bert_tf.data.pretraining.records import holds_records
from bert_tf.data.pretraining.sentences import break_sentences, ends_sentence
from bert_tf.data.pretraining.wikipedia import running_text
from bert_tf.data.tfds import is_tfds, read_tfds
from bert_tf.errors import UserError

logger = logging.getLogger(__name__)

END = ""  # Stands between documents, as the blank line does in the original's format.
_UNFINISHED = re.compile(r"\..*\.partial")  # What a killed writer leaves. TensorFlow's globs match it.
_WIKITEXT_TITLE = re.compile(r"\s*= [^=].* =\s*")


@dataclasses.dataclass(frozen=True)
class CorpusOptions:
    input_format: str = "auto"
    text_field: str = "text"
    encoding: str | None = None
    tfds_data_dir: str | None = None


def expand(patterns: Sequence[str]) -> list[str]:
    """The files and TFDS splits that `--input_file` names."""
    names = [
        name
        for pattern in filter(None, patterns)
        for name in ([pattern] if is_tfds(pattern) else files.expand([pattern]))
        if not _UNFINISHED.fullmatch(os.path.basename(name))
    ]
    if not names:
        raise UserError("--input_file names no finished file. Name a file, a folder or a glob.")
    return names


class Corpus:
    """Files and TFDS splits, each with its format. No document runs from one into the next."""

    def __init__(self, names: Sequence[str], options: CorpusOptions) -> None:
        self.options = options
        self.parts = [(name, self._format_of(name)) for name in names]
        for format, count in collections.Counter(format for _, format in self.parts).items():
            first = next(name for name, its_format in self.parts if its_format == format)
            others = f" and {count - 1} more" if count > 1 else ""
            guessed = options.input_format == "auto" and format != "tfds"
            advice = " --input_format overrides that." if guessed else ""
            logger.info("Reading %s%s as %r.%s", first, others, format, advice)

    def __str__(self) -> str:
        return self.parts[0][0] + (f" and {len(self.parts) - 1} more" if len(self.parts) > 1 else "")

    def batches(self, characters: int = 1 << 19) -> Iterator[list[str]]:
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
        for name, format in self.parts:
            for text in self.texts(name, format):
                if text == END or format == "sentences":
                    yield text
                else:
                    yield from break_sentences(text)
            yield END

    def texts(self, name: str, format: str) -> Iterator[str]:
        """The paragraphs of one part, with `END` between its documents."""
        if format == "tfds":
            examples = enumerate(read_tfds(name, self.options.tfds_data_dir)[0], 1)
            return self._from_rows(examples, f"{name}, example", name.startswith("tfds:wikipedia"))
        if format in ("jsonl", "wikiextractor_json"):
            rows = textfiles.read_json_lines(name, self.options.encoding)
            return self._from_rows(rows, f"{name}, line", is_wikipedia=format != "jsonl")
        lines = map(str.strip, textfiles.read_lines(name, self.options.encoding))
        return _LINE_READERS[format](lines)

    def _from_rows(self, rows: Iterable[tuple[int, Any]], place: str, is_wikipedia: bool) -> Iterator[str]:
        field = self.options.text_field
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
            lines = [line for line in map(str.strip, text.split("\n")) if line]
            if is_wikipedia:
                has_title = isinstance(row, dict) and lines[:1] == [row.get("title")]
                lines = [running_text(line) for line in lines[has_title:]]
            yield from filter(None, lines)
            yield END

    def _format_of(self, name: str) -> str:
        if is_tfds(name):
            return "tfds"
        if holds_records(name):
            raise UserError(f"{name} holds records, not text. Leave it out of --input_file.")
        if self.options.input_format != "auto":
            return self.options.input_format
        sample, size = [], 0
        for line in textfiles.read_lines(name, self.options.encoding):
            if line := line.strip():
                sample.append(line)
                size += len(line)
            if size > 30_000:
                break
        return _detect_format(name, sample)


def _detect_format(name: str, lines: Sequence[str]) -> str:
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
        raise UserError(f"{name} is a JSON array. Save it as JSON Lines, with one document on each line.")
    if _WIKITEXT_TITLE.fullmatch(lines[0]):
        return "wikitext"
    if len(lines) >= 10:  # Wrapped lines are nearly all of one width, and mostly end inside a sentence.
        width = statistics.quantiles(map(len, lines), n=10)[-1]
        cut = sum(0.8 * width <= len(line) <= 130 and not ends_sentence(line) for line in lines)
        if cut > len(lines) / 2 and any(len(break_sentences(line)) > 1 for line in lines):
            return "prose"
    in_paragraphs = sum(len(line) for line in lines if len(break_sentences(line)) > 1)
    return "paragraphs" if in_paragraphs > sum(map(len, lines)) / 3 else "sentences"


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
