"""A folder with a subfolder for each class, in which each file is one text."""

import logging
import os
import re
from collections.abc import Iterator
from typing import Any

from bert_tf import files, textfiles
from bert_tf.data import formats
from bert_tf.data.table import Format, Table
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

_LITTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE)  # What file managers leave.
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".arrow", ".ann")


def read(folder: str, encoding: str | None) -> Table:
    """A table of each file's `id`, `text` and `label`."""
    classes, loose = _listing(folder)
    if loose:
        log.warning(
            "%s: not reading %d file(s) outside the classes' folders, first %s.", folder, len(loose), loose[0]
        )
    texts = []
    for label in classes:
        path = os.path.join(folder, label)
        inner, names = _listing(path)
        tables = [name for name in names if formats.extension(name) in _TABLES]
        if inner:
            raise UserError(
                f"{path} has folders of its own, such as {inner[0]}. Name the folder whose subfolders are the classes."
            )
        if tables:
            raise UserError(
                f"{path} is a folder of tables, such as {tables[0]}. Name it, or one of its files."
            )
        if not names:
            log.warning("%s has no files, so it is no class.", path)
        texts += [(label, os.path.join(label, name)) for name in names]
    if not texts:
        raise UserError(f"{folder} has no files in its subfolders. Check the path.")

    def rows() -> Iterator[tuple[str, list[Any]]]:
        for label, name in texts:
            path = os.path.join(folder, name)
            yield path, [name, "\n".join(textfiles.read_lines(path, encoding)).strip(), label]

    return Table(folder, ["id", "text", "label"], folder, rows, Format.FOLDER)


def _listing(folder: str) -> tuple[list[str], list[str]]:
    """The names of its subfolders and of its files, with 2.txt before 10.txt."""
    names = [name.rstrip("/") for name in files.gfile.listdir(folder)]
    names = [name for name in names if not _LITTER.fullmatch(name)]
    names.sort(key=lambda name: (re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name))
    folders = {name for name in names if files.gfile.isdir(os.path.join(folder, name))}
    return [name for name in names if name in folders], [name for name in names if name not in folders]
