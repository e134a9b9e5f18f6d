"""Texts with labels but no columns: fastText's lines, and a folder for each class."""

import logging
import os
import re
from collections.abc import Iterator
from typing import Any

from bert_tf import files, textfiles
from bert_tf.data.cells import Contents
from bert_tf.data.formats import FASTTEXT_PREFIX, extension
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

_FASTTEXT_LABEL = re.compile(rf"(?<!\S){FASTTEXT_PREFIX}(\S*)\s*(?:, )?")
_LITTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE)  # What file managers leave.
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".arrow")


def read_fasttext(path: str, encoding: str | None) -> Contents:
    def rows() -> Iterator[tuple[str, list[Any]]]:
        for number, line in enumerate(textfiles.read_lines(path, encoding), 1):
            if line := line.strip().lstrip("\ufeff"):
                labels = _FASTTEXT_LABEL.findall(line)
                yield textfiles.where(path, number), [_FASTTEXT_LABEL.sub("", line).strip(), labels or None]

    return ["text", "label"], rows


def read_folder(folder: str, encoding: str | None) -> Contents:
    """Each file is a text, and its subfolder's name is its label. With no subfolders, there are no labels."""
    classes, loose = _listing(folder)
    if classes and loose:
        log.warning(
            "%s: not reading %d file(s) outside the classes' folders, first %s.", folder, len(loose), loose[0]
        )
    texts = [("", name) for name in loose if not classes]
    for label in classes:
        inner, names = _listing(path := os.path.join(folder, label))
        if inner:
            raise UserError(
                f"{path} has folders of its own, such as {inner[0]}. Name the folder whose subfolders are the classes."
            )
        if not names:
            log.warning("%s has no files, so it is no class.", path)
        texts += [(label, name) for name in names]
    for label, name in texts:
        if extension(name) in _TABLES:
            raise UserError(
                f"{folder} is a folder of tables, such as {os.path.join(label, name)}. "
                f"Name one, or several with a glob such as '{os.path.join(folder, label, '*' + extension(name))}'."
            )
    if not texts:
        raise UserError(f"{folder} has no files. Check the path.")

    def rows() -> Iterator[tuple[str, list[Any]]]:
        for label, name in texts:
            path = os.path.join(folder, label, name)
            text = "\n".join(textfiles.read_lines(path, encoding)).strip()
            yield path, [os.path.join(label, name), text, *[label] * bool(classes)]

    return ["id", "text", *["label"] * bool(classes)], rows


def _listing(folder: str) -> tuple[list[str], list[str]]:
    """The names of its subfolders and of its files, with 2.txt before 10.txt."""
    names = (name.rstrip("/") for name in files.gfile.listdir(folder))
    ordered = sorted(
        (name for name in names if not _LITTER.fullmatch(name)),
        key=lambda name: (re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name),
    )
    folders = {name: None for name in ordered if files.gfile.isdir(os.path.join(folder, name))}
    return list(folders), [name for name in ordered if name not in folders]
