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

_CHUNK_SIZE = 1 << 18
_BYTE_ORDER_MARKS = {  # UTF-32's come first, because one of them begins with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF file",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"version https://git-lfs.": "a Git LFS pointer",
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def where(path: str, line: int) -> str:
    return f"{name_of(path)}, line {line}"


def read_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a file, without their line ends, which are LF, CRLF and CR and no others."""
    number, pieces, length = 1, [], 0  # The line that is still incomplete.
    for text in _read_text(path, encoding):
        lines = text.split("\n")
        pieces.append(lines[0])
        length += len(lines[0])
        if length > MAX_LINE_LENGTH:
            raise UserError(f"{where(path, number)} has over {MAX_LINE_LENGTH:,} characters. Split it up.")
        if len(lines) > 1:
            lines[0], pieces = "".join(pieces), [lines.pop()]
            number, length = number + len(lines), len(pieces[0])
            yield from lines
    if length:
        yield "".join(pieces)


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
    if _ESCAPED_SURROGATE.search(text):  # Half an emoji, as cut-off posts have, cannot be encoded again.
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    return value


def _read_text(path: str, encoding: str | None) -> Iterator[str]:
    """The file's text in pieces, with LF for every line end."""
    chunks = _read_chunks(path)
    head = next(chunks, b"")
    codec = _choose_codec(path, head, encoding)
    decoder = codecs.getincrementaldecoder(codec)()
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    line, doubtful = 1, not codec.startswith("utf")
    for position, chunk in enumerate(itertools.chain([head], chunks, [b""])):
        if doubtful and not chunk.isascii():
            # One flag covers all of a command's files, and they need not all have been saved alike.
            if _is_plainly_utf8(chunk, codec):
                _warn_once(f"{name_of(path)} is UTF-8, so --encoding={encoding} is not applied to it.")
                codec, decoder = "utf-8", codecs.getincrementaldecoder("utf-8")()
            doubtful = False
        try:
            text = line_ends.decode(decoder.decode(chunk, final=not chunk), final=not chunk)
        except UnicodeDecodeError as error:
            line += line_ends.decode(error.object[: error.start].decode(codec, "ignore"), True).count("\n")
            raise UserError(
                f"{where(path, line)} is not valid {codec.upper()}. Save the file as UTF-8 or, if it is a "
                "data file, name its encoding, as in --encoding=cp1252 or --encoding=gb18030."
            ) from None
        line += text.count("\n")
        yield text if position else text.lstrip("\ufeff")


def _read_chunks(path: str) -> Iterator[bytes]:
    """The file's bytes, unzipped, as soon as they arrive."""
    with contextlib.ExitStack() as stack:
        stream: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(files.open_bytes(path))
        if hasattr(stream, "peek") and stream.peek(2).startswith(b"\x1f\x8b"):
            stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
        try:
            while chunk := stream.read1(_CHUNK_SIZE):
                yield chunk
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise UserError(f"{name_of(path)} is a damaged or cut-off gzip file. Fetch it again.") from None


def _choose_codec(path: str, head: bytes, encoding: str | None) -> str:
    named = _look_up(encoding or "utf-8")
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UserError(f"{name_of(path)} is {kind}, not text. Give its content as a plain text file.")
    for mark, codec in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return codec
    if named.startswith(("utf-16-", "utf-32-")):
        return named
    if b"\0" in head[:2] and head.count(0) > len(head) // 4:  # UTF-16 or UTF-32 without a mark.
        return json.detect_encoding(head)
    return f"{named}-le" if named in ("utf-16", "utf-32") else named


def _look_up(encoding: str) -> str:
    try:
        "".encode(encoding)  # Refuses base64 and the like, which `lookup` accepts.
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise UserError(f"--encoding={encoding} is unknown. Try a name such as cp1252 or gb18030.") from None


def _is_plainly_utf8(chunk: bytes, codec: str) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(chunk)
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
