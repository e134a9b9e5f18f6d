"""An index's folder: building it a block at a time, and reading it without loading it.

index.json       the format's version, the model and the corpus's checksum; written last
documents.jsonl  a line for each document, with its id and text
offsets.npy      where each of those lines begins, in bytes, and where the last ends
vectors.npy      float32, with a row for each document, or for each window
owners.npy       only with windows: for each vector, the number of its document
bm25/            bm25s's files, made by the first hybrid search
"""

import array
import contextlib
import hashlib
import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.checkpoints.stored import read_object
from bert_tf.data import batching
from bert_tf.errors import UserError
from bert_tf.search.models import Encoder, is_same_model
from bert_tf.tasks.embedding.documents import Document, repeated_id
from bert_tf.tasks.embedding.ranking import Bm25

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
BLOCK = 1024  # Documents in memory at once, and the most work that a killed run loses.
DESCRIPTION, METRICS, RUN = "index.json", "metrics.json", "run.trec"
_DOCUMENTS, _OFFSETS, _VECTORS, _OWNERS = "documents.jsonl", "offsets.npy", "vectors.npy", "owners.npy"
_BM25, _BUILDING = "bm25", ".building"
OWN_FILES = (DESCRIPTION, _DOCUMENTS, _OFFSETS, _VECTORS, _OWNERS, _BM25, METRICS, RUN)
_SECONDS_BETWEEN_LINES = 30


class Store:
    """A finished index. Its arrays are mapped, so the system reads only what a search touches."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        if not (description := read_description(folder)):
            remedy = "run the command that began it again" if _is_begun(folder) else "build one from a corpus"
            raise UserError(f"{folder} holds no finished index. Check the path, or {remedy}.")
        self.description = description
        try:
            self.vectors, self._offsets = self._array(_VECTORS), self._array(_OFFSETS)
            self.owners = self._array(_OWNERS) if description["model"]["in_windows"] else None
            self._lines = np.memmap(os.path.join(folder, _DOCUMENTS), mode="r")
            if (len(self.vectors), len(self._lines)) != (description["vectors"], self._offsets[-1]):
                raise ValueError("its files do not belong together")
        except (OSError, ValueError, EOFError, KeyError) as error:
            raise UserError(
                f"The index in {folder} is damaged ({error}). Build it again, with --overwrite_index."
            ) from None

    def _array(self, name: str) -> np.ndarray:
        return np.load(os.path.join(self.folder, name), mmap_mode="r")

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, number: int) -> dict[str, str]:
        return json.loads(self._lines[self._offsets[number] : self._offsets[number + 1]].tobytes())

    def __iter__(self) -> Iterator[dict[str, str]]:
        return map(self.__getitem__, range(len(self)))

    def bm25(self) -> Bm25:
        path = os.path.join(self.folder, _BM25)
        if os.path.isdir(path):
            return Bm25.load(path)
        log.info("Counting the corpus's words for BM25.")
        words = Bm25.of(document["text"] for document in self)
        try:
            with files.replacing(path) as temporary:
                words.save(temporary)
        except UserError as error:  # A folder that is only for reading can still be searched.
            log.warning("%s The words will be counted again next time.", error)
        return words


def read_description(folder: str) -> dict[str, Any] | None:
    if not files.is_local(folder):
        raise UserError(f"An index is read from a local disk. Copy {folder} to one.")
    if not os.path.exists(path := os.path.join(folder, DESCRIPTION)):
        return None
    description = read_object(path)
    version = description.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"{folder} has index format {version}, from a newer bert-tf. Upgrade bert-tf.")
    if version != FORMAT_VERSION or not {"model", "corpus_sha256", "vectors"} <= description.keys():
        raise UserError(f"{path} does not describe an index of bert-tf's. Choose another --index_dir.")
    return description


def _is_begun(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, _BUILDING))


def build(folder: str, documents: Iterable[Document], encoder: Encoder, overwrite: bool) -> None:
    """Does only what is left to do. An index that is being replaced stays whole until the new one is ready."""
    existing = read_description(folder)
    for name in OWN_FILES if not (existing or _is_begun(folder)) else ():
        if os.path.exists(os.path.join(folder, name)):
            raise UserError(
                f"{folder} is no index, and its {name} would be replaced. Choose another --index_dir."
            )
    work = os.path.join(folder, _BUILDING)
    with files.locked(folder, "--index_dir"), _staged(work, documents) as (checksum, count):
        if existing and not overwrite:
            if existing["corpus_sha256"] != checksum:
                raise UserError(
                    f"The index in {folder} holds other documents. Give --overwrite_index, or another --index_dir."
                )
            log.info("%s already holds this corpus.", folder)
            return
        if not encoder.is_sentence_encoder:
            log.warning(
                "%s was not trained to make sentence vectors, and will search badly. Train it with "
                "run_embedding, or give a sentence encoder.",
                encoder.source,
            )
        description = {"format_version": FORMAT_VERSION, "documents": count, "corpus_sha256": checksum}
        description["model"] = encoder.describe()
        blocks = _embed(work, description, encoder)
        description["vectors"] = _join(work, blocks, encoder)
        for name in OWN_FILES:
            files.remove(os.path.join(folder, name))
        for name in (_DOCUMENTS, _OFFSETS, _VECTORS, *[_OWNERS] * encoder.in_windows):
            os.replace(os.path.join(work, name), os.path.join(folder, name))
        files.write_json(os.path.join(folder, DESCRIPTION), description)
        files.remove(work)
    log.info("Indexed %s documents in %s.", f"{count:,}", folder)


@contextlib.contextmanager
def _staged(work: str, documents: Iterable[Document]) -> Iterator[tuple[str, int]]:
    """Copies the corpus into `work`, so that a bad row shows before the long part. Yields its checksum and size."""
    digest, offsets, ids = hashlib.sha256(), array.array("q", [0]), set[bytes]()
    try:
        with files.writing(os.path.join(work, _DOCUMENTS)) as file:
            for block in batching.in_chunks(documents, BLOCK):
                lines = [f"{files.to_json({'id': id, 'text': text})}\n".encode() for id, text, _ in block]
                for document, line in zip(block, lines, strict=True):
                    short = hashlib.blake2b(document.id.encode(errors="replace"), digest_size=12).digest()
                    if short in ids:
                        raise repeated_id(document)
                    ids.add(short)
                    offsets.append(offsets[-1] + len(line))
                digest.update(content := b"".join(lines))
                file.write(content)
        if not ids:
            raise UserError("The corpus has no documents. Check the file.")
        ids.clear()
        _save(os.path.join(work, _OFFSETS), np.frombuffer(offsets, np.int64))
        yield digest.hexdigest(), len(offsets) - 1
    finally:
        if not os.path.exists(os.path.join(work, DESCRIPTION)):  # No embedding has begun.
            files.remove(work)


def _embed(work: str, description: dict[str, Any], encoder: Encoder) -> list[str]:
    """The files of all blocks. Those that a stopped run of the same corpus and model has left are kept."""
    begun, folder = read_description(work), os.path.join(work, "blocks")
    if not (
        begun
        and begun["corpus_sha256"] == description["corpus_sha256"]
        and is_same_model(begun["model"], description["model"])
    ):
        files.remove(folder)
        files.write_json(os.path.join(work, DESCRIPTION), description | {"vectors": None})
    total, last_line = description["documents"], time.monotonic()
    paths = [os.path.join(folder, f"{first}-{BLOCK}.npz") for first in range(0, total, BLOCK)]
    done = min(sum(map(os.path.exists, paths)) * BLOCK, total)
    log.info("Embedding %s documents%s.", f"{total:,}", f", of which {done:,} are done" if done else "")
    with open(os.path.join(work, _DOCUMENTS), "rb") as lines:
        for number, (path, block) in enumerate(zip(paths, batching.in_chunks(lines, BLOCK), strict=True)):
            if os.path.exists(path):
                continue
            vectors, owners, truncated = encoder.documents([json.loads(line)["text"] for line in block])
            with files.replacing(path) as temporary, open(temporary, "wb") as file:
                np.savez(file, vectors=vectors, owners=owners + number * BLOCK, truncated=truncated)
            if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                log.info("Embedded %s of %s.", f"{number * BLOCK + len(block):,}", f"{total:,}")
                last_line = time.monotonic()
    return paths


def _join(work: str, blocks: list[str], encoder: Encoder) -> int:
    """Writes the blocks as one array, and returns its rows."""

    def read(name: str) -> Iterator[np.ndarray]:
        for path in blocks:
            with np.load(path) as block:
                yield block[name]

    owners = np.concatenate(list(read("owners")))
    _save(os.path.join(work, _OWNERS), owners)
    with files.replacing(os.path.join(work, _VECTORS)) as temporary, open(temporary, "wb") as file:
        shape = (len(owners), next(read("vectors")).shape[1])
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.writelines(vectors.tobytes() for vectors in read("vectors"))
    if (truncated := sum(map(int, read("truncated")))) and not encoder.in_windows:
        log.warning(
            "%s of %s documents were cut to %d tokens. --truncation=windows reads all of each.",
            f"{truncated:,}",
            f"{len(owners):,}",
            encoder.task.max_seq_length,
        )
    return len(owners)


def _save(path: str, values: np.ndarray) -> None:
    with files.replacing(path) as temporary, open(temporary, "wb") as file:
        np.save(file, values)
