"""brat's standoff format: each text is in NAME.txt, and its annotations are the lines of NAME.ann."""

import logging
import os
import re
from typing import Any

from bert_tf import files, textfiles
from bert_tf.data.converters.annotations import Row
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

# An id, the type, and the start and end of each fragment, as in "T1<tab>Place 0 4;9 15<tab>Port Alder".
_ENTITY = re.compile(r"T\S*\t(?P<type>\S+) (?P<fragments>\d+ \d+(;\d+ \d+)*)(\t.*)?")


def is_folder(folder: str) -> bool:
    return any(name.endswith(".ann") for name in files.gfile.listdir(folder))


def read(path: str, encoding: str | None) -> list[Row]:
    """The `id`, `text` and `spans` of each document in a folder, or of the one whose .ann file is `path`."""
    paths = [path]
    if files.gfile.isdir(path):
        paths = [
            os.path.join(path, name) for name in sorted(files.gfile.listdir(path)) if not name.startswith(".")
        ]
        if any(map(files.gfile.isdir, paths)):
            raise UserError(
                f"{path} has brat's files and also folders. Name the files, as in '{path}/*.ann'."
            )
    stems = dict.fromkeys(each[:-4] for each in paths if each.endswith((".ann", ".txt")))
    rows, unread = [], 0
    for stem in stems:
        if not (files.gfile.exists(f"{stem}.txt") and files.gfile.exists(f"{stem}.ann")):
            raise UserError(
                f"brat keeps a text in {stem}.txt and its entities in {stem}.ann. One is missing."
            )
        text, spans = _stored_text(f"{stem}.txt", encoding), []
        for number, line in enumerate(textfiles.read_lines(f"{stem}.ann", encoding), 1):
            if line.startswith("T"):
                spans += _spans(line, text, textfiles.where(f"{stem}.ann", number))
            elif line.strip():
                unread += 1
        rows.append((f"{stem}.ann", {"id": os.path.basename(stem), "text": text, "spans": spans}))
    if unread:
        log.info("Not read: %d relations, events, attributes and notes of brat.", unread)
    return rows


def _stored_text(path: str, encoding: str | None) -> str:
    """The offsets count both characters of a CRLF, so the line ends must stay as they are."""
    with files.open_bytes(path) as file:
        try:
            return file.read().decode(encoding or "utf-8")
        except UnicodeError:
            raise UserError(f"{path} is not valid {encoding or 'UTF-8'}. Give its --encoding.") from None


def _spans(line: str, text: str, where: str) -> list[list[Any]]:
    """A tag cannot bridge a gap, so fragments are entities of their own, unless only white space divides them."""
    match = _ENTITY.fullmatch(line.rstrip())
    if not match:
        raise UserError(f"{where} is not of the form: ID<tab>TYPE START END<tab>TEXT")
    spans: list[list[Any]] = []
    for start, end in sorted(tuple(map(int, each.split())) for each in match["fragments"].split(";")):
        if spans and not text[spans[-1][1] : start].strip():
            spans[-1][1] = end
        else:
            spans.append([start, end, match["type"]])
    return spans
