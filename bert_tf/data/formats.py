"""Which files a data flag names, and which format each has. The content decides, not the name."""

import itertools
import os
import re

from bert_tf import files, textfiles
from bert_tf.data.table import Format
from bert_tf.errors import UserError

_JSON_START = re.compile(r'\{\s*"[^"]*"\s*:|\[\s*\{\s*(["}]|$)')
_FIRST_BYTES = {
    b"PK\x03\x04": Format.WORKBOOK,
    b"\xd0\xcf\x11\xe0": Format.WORKBOOK,  # Excel's older xls.
    b"PAR1\x15": Format.PARQUET,
    b"ARROW1\0": Format.ARROW,
    b"\xff\xff\xff\xff": Format.ARROW,  # A stream.
}
_SHARD = re.compile(r"data-\d.*\.arrow|part[-.]\d.*")  # As Hugging Face's `save_to_disk` and Spark name them.
# Files that other programs leave in a folder.
_LITTER = re.compile(r"\..*|~\$.*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE)


def extension(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def expand(source: str) -> list[str]:
    """The files that a path, a glob or a folder names, or several of these with commas between them.

    A folder gives the same files as `folder/*`. It stays one path only where its layout has a meaning: a
    subfolder for each class, or brat's annotations beside their texts.
    """
    if source == textfiles.STDIN:
        return [source]
    patterns = [source] if files.gfile.exists(source) else filter(None, map(str.strip, source.split(",")))
    paths: list[str] = []
    for pattern in map(os.path.expanduser, patterns):
        if files.gfile.isdir(pattern):
            paths += _in_folder(pattern)
        elif files.gfile.exists(pattern) or not re.search(r"[*?\[]", pattern):
            paths.append(pattern)
        else:
            paths += files_under(pattern)
    if not paths:
        raise UserError(f"{source} matches no file. Check the path.")
    if len(set(map(os.path.normpath, paths))) < len(paths):
        raise UserError(f"{source} names a file twice. Name each once.")
    return paths


def files_under(pattern: str) -> list[str]:
    """The files that a path or a glob names, and all those in the folders that it names, at any depth."""
    found = files.expand([pattern])
    return [path for path in found if path == pattern or not _LITTER.fullmatch(os.path.basename(path))]


def _in_folder(folder: str) -> list[str]:
    names = sorted(files.list_folder(folder))
    paths = {name: os.path.join(folder, name) for name in names if not _LITTER.fullmatch(name)}
    splits = {
        name: re.search(r"(?<![a-z])(train|dev|val|valid|validation|eval|test)(?![a-z])", name)
        for name in paths
    }
    kinds = {split[0] for split in splits.values() if split}
    if "dataset_dict.json" in paths or ("train" in kinds and len(kinds) > 1):
        choices = ", ".join(paths[name] for name in paths if splits[name]) or "its subfolders"
        raise UserError(f"{folder} is a dataset with splits, which must not be mixed. Name one of {choices}.")
    shards = [path for name, path in paths.items() if _SHARD.fullmatch(name)]
    has_layout = any(files.gfile.isdir(path) or path.endswith(".ann") for path in paths.values())
    return shards or ([folder] if has_layout else list(paths.values()))


def format_of(path: str, encoding: str | None) -> Format:
    if path == textfiles.STDIN:
        return Format.TEXT
    if files.gfile.isdir(path):
        return Format.FOLDER
    with files.open_bytes(path) as file:
        for first_bytes, format in _FIRST_BYTES.items():
            if file.peek(len(first_bytes)).startswith(first_bytes):
                return format
    lines = filter(None, map(str.strip, textfiles.read_lines(path, encoding)))
    first, second = [*itertools.islice(lines, 2), "", ""][:2]
    is_named_json = extension(path) in (".json", ".jsonl", ".ndjson") and first.startswith(("{", "["))
    if is_named_json or _JSON_START.match(f"{first[:1000]} {second[:1000]}"):
        # A document that goes on has a comma or an open bracket at the end of its first line.
        goes_on = first.endswith((",", ":", "[", "{")) or second.startswith((",", "]", "}"))
        return Format.JSON if goes_on or not second else Format.JSON_LINES
    return Format.TEXT
