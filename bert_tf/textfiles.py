"""The one way to open text: any encoding and line end, gzip or not, from a path or standard input."""

import codecs
import contextlib
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from bert_tf import files
from bert_tf.errors import UserError

STDIN = "-"
MAX_LINE_LENGTH = 1 << 28  # Characters. SQuAD's training file is one line of 42 million.

# No decoded text holds a lone surrogate, so one can stand for a bad byte until its line is known.
_BAD_BYTE = "\ud800"
codecs.register_error("bert_tf_mark", lambda error: (_BAD_BYTE, error.end))
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def where(path: str, line: int) -> str:
    return f"{name_of(path)}, line {line}"


def read_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a file, without their line ends, which are LF, CRLF and CR and no others."""
    with _open_text(path, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
            line = line.removesuffix("\n")
            if len(line) > MAX_LINE_LENGTH:
                raise UserError(
                    f"{where(path, number)} has over {MAX_LINE_LENGTH:,} characters. Split it up."
                )
            if _BAD_BYTE in line:
                raise UserError(
                    f"{where(path, number)} is not valid {text.encoding.removesuffix('-sig').upper()}. "
                    "If this is a text file, save it as UTF-8. For a data file you can also name its "
                    "encoding, as in --encoding=cp1252 or --encoding=gb18030."
                )
            yield line.lstrip("\ufeff") if number == 1 else line


@contextlib.contextmanager
def _open_text(path: str, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    stream: Any
    with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else files.open_bytes(path) as stream:
        try:
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=stream)
            # The standard library tells UTF-8, UTF-16 and UTF-32 apart by their first bytes.
            text = io.TextIOWrapper(stream, encoding or json.detect_encoding(stream.peek(4)), "bert_tf_mark")
            try:
                yield text
            finally:
                if not text.closed:
                    text.detach()  # Otherwise it would close standard input.
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise UserError(f"{name_of(path)} is a damaged or cut-off gzip file. Fetch it again.") from None
        except (LookupError, UnicodeError) as error:
            raise UserError(
                f"Cannot read {name_of(path)} with --encoding={encoding} ({error}). "
                "Try a name such as cp1252, gb18030 or utf-16-le."
            ) from None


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
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        remedy = "Correct it."
        if error.msg == "Extra data":
            remedy = "Write several JSON values as one list, or each on a single line."
        raise UserError(
            f"{where(path, line or error.lineno)}, column {error.colno} is not valid JSON "
            f"({error.msg.removesuffix(' at')}): {text[error.pos : error.pos + 30]!r}. {remedy}"
        ) from None
    except (ValueError, RecursionError) as error:
        place = where(path, line) if line else name_of(path)
        raise UserError(f"{place} has JSON that cannot be read: {error}.") from None
    return without_surrogates(value) if _ESCAPED_SURROGATE.search(text) else value


def without_surrogates(value: Any) -> Any:
    """A JSON value with U+FFFD for half an emoji, which cut-off posts have and which cannot be encoded again."""
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def _unambiguous_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        for key, value in pairs:
            if result[key] != value:
                raise ValueError(f"it gives the key {key!r} two different values")
    return result


# Not strict, so that a tab typed inside a string is a tab.
_DECODER = json.JSONDecoder(object_pairs_hook=_unambiguous_object, strict=False)
