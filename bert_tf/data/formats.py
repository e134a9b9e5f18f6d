"""Which files a data flag names, and which format each has. The content decides, not the name."""

import enum
import itertools
import os
import re

from bert_tf import files, textfiles
from bert_tf.errors import UserError

FASTTEXT_PREFIX = "__label__"
_JSON_START = re.compile(r'\{\s*"[^"]*"\s*:|\[\s*\{\s*(["}]|$)')
JSON_EXTENSIONS = (".json", ".jsonl", ".ndjson")


class Format(enum.Enum):
    TEXT = "text"  # Delimited, or anything else in lines.
    JSON = "JSON"
    JSON_LINES = "JSON Lines"
    FASTTEXT = "fastText"
    WORKBOOK = "xlsx"
    PARQUET = "Parquet"
    ARROW = "Arrow"
    FOLDER = "a folder of texts"
    OBJECTS = "Python objects"


_MAGIC = {
    b"PK\x03\x04": Format.WORKBOOK,
    b"PAR1\x15": Format.PARQUET,
    b"ARROW1\0": Format.ARROW,
    b"\xff\xff\xff\xff": Format.ARROW,  # A stream.
}


def extension(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def expand(source: str) -> list[str]:
    """The files of a path, a glob or several of these with commas between. A folder of texts stays one path."""
    if source == textfiles.STDIN:
        return [source]
    paths: list[str] = []
    for pattern in [source] if files.gfile.exists(source) else _parts(source):
        if files.gfile.isdir(pattern):
            paths += _shards(pattern) or [pattern]
        elif files.gfile.exists(pattern) or not re.search(r"[*?\[]", pattern):
            paths.append(pattern)
        else:
            paths += [path for path in files.expand([pattern]) if not os.path.basename(path).startswith(".")]
    if not paths:
        raise UserError(f"{source} matches no file. Check the path.")
    if len(set(map(os.path.normpath, paths))) < len(paths):
        raise UserError(f"{source} names a file twice. Name each once.")
    return paths


def _parts(source: str) -> list[str]:
    return [os.path.expanduser(part.strip()) for part in source.split(",") if part.strip()]


def _shards(folder: str) -> list[str]:
    """The files of a table that Hugging Face's `save_to_disk` or Spark wrote as a folder."""
    names = sorted(name.rstrip("/") for name in files.gfile.listdir(folder))
    if "dataset_dict.json" in names:
        splits = [os.path.join(folder, name) for name in names if "." not in name]
        raise UserError(f"{folder} is a Hugging Face dataset with splits. Name one of {', '.join(splits)}.")
    return [
        os.path.join(folder, name) for name in names if re.fullmatch(r"data-\d.*\.arrow|part[-.]\d.*", name)
    ]


def format_of(path: str, encoding: str | None) -> Format:
    if path == textfiles.STDIN:
        return Format.TEXT
    if files.gfile.isdir(path):
        return Format.FOLDER
    with files.open_bytes(path) as file:
        for magic, format in _MAGIC.items():
            if file.peek(len(magic)).startswith(magic):
                return format
    lines = filter(None, map(str.strip, textfiles.read_lines(path, encoding)))
    first, second = [*itertools.islice(lines, 2), "", ""][:2]
    start = f"{first[:1000]} {second[:1000]}"
    if _JSON_START.match(start) or (first.startswith(("{", "[")) and extension(path) in JSON_EXTENSIONS):
        # A document that goes on has a comma or an open bracket at the end of its first line.
        is_whole = first[-1] not in ",:[{" and not second.startswith((",", "]", "}"))
        return Format.JSON_LINES if second and is_whole else Format.JSON
    if re.search(rf"(^|\s){FASTTEXT_PREFIX}[^\s,]+(\s|$)", first):
        return Format.FASTTEXT
    return Format.TEXT
