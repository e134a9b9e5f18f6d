"""The one way to open text: any encoding and line end, gzip or not, from a path or standard input."""

import codecs
import contextlib
import functools
import gzip
import io
import itertools
import json
import logging
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from bert_tf import files
from bert_tf.errors import UserError

STDIN = "-"
MAX_LINE_LENGTH = 1 << 28  # Characters. SQuAD's training file is one line of 42 million.
MAX_JSON_DEPTH = 100

_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file",
    b"PAR1\x15": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow stream",
    b"SQLite format 3\0": "an SQLite database",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
    b"\x93NUMPY": "a NumPy array",
    b"Obj\x01": "an Avro file",
    b"%PDF-": "a PDF file",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"version https://git-lfs.": "a Git LFS pointer",
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# No decoded text holds a lone surrogate, so one can mark a bad byte until its line is known.
codecs.register_error("bert_tf_mark", lambda error: ("\ud800", error.end))


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def where(path: str, line: int) -> str:
    return f"{name_of(path)}, line {line}"


def read_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a file, without their line ends, which are LF, CRLF and CR and no others."""
    with _open_unzipped(path) as stream:
        codec = _codec(path, stream, encoding)
        text = io.TextIOWrapper(stream, codec, "bert_tf_mark")
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
                if len(line := line.removesuffix("\n")) > MAX_LINE_LENGTH:
                    raise UserError(
                        f"{where(path, number)} has over {MAX_LINE_LENGTH:,} characters. Split it up."
                    )
                if "\ud800" in line:
                    raise UserError(
                        f"{where(path, number)} is not valid {codec.removesuffix('-sig').upper()}. "
                        "Save the file as UTF-8 or, if it is a data file, name its encoding, "
                        "as in --encoding=cp1252 or --encoding=gb18030."
                    )
                yield line.lstrip("\ufeff") if number == 1 else line
        finally:
            if not text.closed:
                text.detach()  # Or it would close standard input.


def read_json(path: str, encoding: str | None = None) -> Any:
    text = "\n".join(read_lines(path, encoding))
    if not text.strip():
        raise UserError(f"{name_of(path)} is empty. It should hold JSON.")
    return parse_json(text, path)


def read_json_lines(path: str, encoding: str | None = None) -> Iterator[tuple[int, Any]]:
    """(line number, value) for each line that is not blank."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield number, parse_json(line.lstrip("\ufeff"), path, number)  # Joined files keep their marks.


def parse_json(text: str, path: str, line: int | None = None) -> Any:
    """The value of `text`, which is the whole file or the given line of it."""
    place = where(path, line) if line else name_of(path)
    try:
        value = _DECODER.decode(text)
        if text.count("[") + text.count("{") > MAX_JSON_DEPTH and _depth(value) > MAX_JSON_DEPTH:
            raise RecursionError
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and text[error.pos] in "{[":
            raise UserError(
                f"{place} holds several JSON values in a row, as JSON Lines does. "
                f"Write {'one on each line' if line else 'one list of them, or one on each line if they are rows'}."
            ) from None
        raise UserError(
            f"{where(path, line or error.lineno)}, column {error.colno} is not valid JSON "
            f"({error.msg.removesuffix(' at')}): {text[error.pos : error.pos + 30]!r}. Correct it."
        ) from None
    except RecursionError:
        raise UserError(f"{place} nests JSON over {MAX_JSON_DEPTH} levels deep. Flatten it.") from None
    except UserError as error:
        raise UserError(f"{place} {error}") from None
    except ValueError:
        raise UserError(f"{place} has a number with thousands of digits. Put it in quotes.") from None
    return without_surrogates(value) if _ESCAPED_SURROGATE.search(text) else value


def without_surrogates(value: Any) -> Any:
    """A JSON value with U+FFFD for half an emoji, which cut-off posts have and which cannot be encoded again."""
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


@contextlib.contextmanager
def _open_unzipped(path: str) -> Iterator[Any]:
    stream: Any
    with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else files.open_bytes(path) as stream:
        is_zipped = stream.peek(2).startswith(b"\x1f\x8b")
        try:
            yield io.BufferedReader(gzip.GzipFile(fileobj=stream), 1 << 18) if is_zipped else stream
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise UserError(f"{name_of(path)} is a damaged or cut-off gzip file. Fetch it again.") from None


def _codec(path: str, stream: Any, encoding: str | None) -> str:
    head = stream.peek(4)
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UserError(f"{name_of(path)} is {kind}, not text. Give its content as a plain text file.")
    unicode = json.detect_encoding(head)  # The standard library's reading of byte-order marks and zero bytes.
    if not encoding:
        return unicode
    try:
        "".encode(encoding)  # Refuses base64 and the like, which `lookup` accepts.
    except (LookupError, ValueError):
        raise UserError(f"--encoding={encoding} is unknown. Try a name such as cp1252 or gb18030.") from None
    # One flag covers all of a command's files, which need not all have been saved alike.
    named = codecs.lookup(encoding).name
    if unicode != "utf-8":
        return named if named.endswith(("-le", "-be")) and unicode.endswith(("-le", "-be")) else unicode
    if not named.startswith("utf") and _is_plainly_utf8(path, head, named):
        _warn_once(f"{name_of(path)} is UTF-8, so --encoding={encoding} is not applied to it.")
        return "utf-8"
    return f"{named}-le" if named in ("utf-16", "utf-32") else named


def _is_plainly_utf8(path: str, head: bytes, codec: str) -> bool:
    """By the first bytes that are not ASCII. Standard input can show only its `head`."""
    if head.isascii() and path != STDIN:
        with _open_unzipped(path) as stream:
            head = next(itertools.dropwhile(bytes.isascii, iter(lambda: stream.read(1 << 18), b"")), b"")
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    # In East Asian encodings, a few characters can be valid UTF-8 by chance.
    needed = 4 if "中".encode(codec, "ignore") or "한".encode(codec, "ignore") else 1
    return len(text) - len(text.encode("ascii", "ignore")) >= needed


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, (list, dict))]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth


def _unambiguous_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        for key, value in pairs:
            if result[key] != value:
                raise UserError(f"gives the key {key!r} two different values. Keep one.")
    return result


# Not strict, so that a tab typed inside a string is a tab.
_DECODER = json.JSONDecoder(object_pairs_hook=_unambiguous_object, strict=False)
