"""Converting an index of format 1, which was a folder of NumPy arrays and could not be updated."""

import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.search import store, updates
from bert_tf.tasks.embedding.documents import Document

log = logging.getLogger(__name__)

OLD_FILES = ("documents.jsonl", "offsets.npy", "vectors.npy", "owners.npy", "bm25")


def is_old(folder: str) -> bool:
    return store.read_header(folder).get("format_version") == 1


def own_files(folder: str) -> list[str]:
    """The names that writing to this index may replace or delete."""
    return [*store.OWN_FILES, *OLD_FILES] if is_old(folder) else list(store.OWN_FILES)


def in_place(folder: str) -> None:
    """The old files go only once the database is whole, and index.json changes last, so a kill does no harm."""
    if is_old(folder):
        finish(folder, store.read_description(folder) or convert(folder, folder))


def finish(folder: str, description: store.Description) -> None:
    """Deletes any files of format 1 beside a finished database, and writes index.json."""
    if is_old(folder):
        for name in OLD_FILES:
            files.remove(os.path.join(folder, name))
    store.write_header(folder, description)


def convert(folder: str, target: str) -> store.Description:
    """Writes the database for the old index in `folder` into the folder `target`. Nothing is embedded again."""
    log.info("Converting the index in %s to format %d.", folder, store.FORMAT_VERSION)
    header = store.read_header(folder)
    with updates.begin(target) as update:
        try:
            vectors = np.load(os.path.join(folder, "vectors.npy"), mmap_mode="r")
            if len(vectors) != header["vectors"]:
                raise ValueError("its files do not belong together")
            each = vectors[:, None]
            if header["model"]["in_windows"]:
                owners = np.load(os.path.join(folder, "owners.npy"))
                each = np.split(vectors, np.flatnonzero(np.diff(owners)) + 1)
            update.add(_documents(folder))
            update.keep_vectors(zip((document.text for document in _documents(folder)), each, strict=True))
        except (OSError, ValueError, EOFError, KeyError) as error:
            raise store.DamagedIndexError(folder, error) from None
        return update.commit(store.Description(recorded_model(header)))


def recorded_model(header: dict[str, Any]) -> dict[str, Any]:
    """The header's model. Format 1 could record a `truncate_dim` above the width, which had no effect."""
    model = header["model"]
    if (model["options"].get("truncate_dim") or 0) > store.Description(model).width:
        del model["options"]["truncate_dim"]
    return model


def _documents(folder: str) -> Iterator[Document]:
    path = os.path.join(folder, "documents.jsonl")
    with open(path, "rb") as lines:
        for row in map(json.loads, lines):
            yield Document(row["id"], row["text"], path, {})
