"""Changing an index. A first build, an update and an overwrite all take the same three steps.

The documents are first copied to a work file, so that a bad row shows before the long part. Their new texts
are then embedded into that file, where a stopped run finds them again. One transaction then changes the index.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apsw
import numpy as np

from bert_tf import files
from bert_tf.data import batching
from bert_tf.errors import UserError
from bert_tf.search import filters, store
from bert_tf.search.models import Encoder, is_same_model
from bert_tf.tasks.embedding import words
from bert_tf.tasks.embedding.documents import Document, repeated_id
from bert_tf.text.language import SAMPLE_SIZE, language_of

log = logging.getLogger(__name__)

BLOCK = 1024  # Documents in memory at once, and the most work that a killed run loses.
_SECONDS_BETWEEN_LINES = 30
# The queries below write CROSS JOIN to make SQLite start from the left table, so that a small update stays quick.
_WORK_SCHEMA = """
PRAGMA work.page_size = 16384;
BEGIN;
DROP TABLE IF EXISTS work.incoming;
CREATE TABLE work.incoming (id TEXT UNIQUE, digest BLOB, fields TEXT, text TEXT);
CREATE TEMPORARY TABLE outgoing (number INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS work.embedded (digest BLOB UNIQUE, vectors BLOB);
CREATE TABLE IF NOT EXISTS work.embedded_by (model TEXT);
COMMIT;
"""


class Changes(NamedTuple):
    """The numbers of documents that an update added, changed and removed."""

    added: int
    changed: int
    removed: int


@contextlib.contextmanager
def begin(folder: str) -> Iterator["Update"]:
    """Yields an update, which has no effect until its `commit`. The caller holds `store.locked`."""
    work = os.path.join(folder, store.WORK)
    has_progress = os.path.isdir(work)
    os.makedirs(work, exist_ok=True)
    update = None
    try:
        with store.connected(folder, create=True) as db:
            if not store.description_in(db):
                db.execute(store.SCHEMA).fetchall()
            db.execute("ATTACH ? AS work", [os.path.join(work, "work.sqlite")])
            db.execute(_WORK_SCHEMA)
            update = Update(db)
            yield update
    except BaseException:
        if not (has_progress or (update and update.has_progress)):  # A refused corpus leaves nothing behind.
            if not store.read_description(folder):
                files.remove(os.path.join(folder, store.DATABASE))
            files.remove(work)
        raise
    files.remove(work)


class Update:
    """The documents in `incoming` are to be added or to replace others, and those in `outgoing` to be removed.

    Each `with` block on the connection is one transaction.
    """

    def __init__(self, db: apsw.Connection) -> None:
        self._db = db
        self._before = store.description_in(db)
        self.has_progress = False

    def add(self, documents: Iterable[Document]) -> None:
        with self._db:
            for document in documents:
                text = _valid(document.text)
                row = _valid(document.id), _digest(text), files.to_json(document.fields), text
                try:
                    self._db.execute("INSERT INTO incoming VALUES (?, ?, ?, ?)", row)
                except apsw.ConstraintError:
                    raise repeated_id(document) from None
        if not self._count("incoming"):
            raise UserError("The corpus has no documents. Check the file.")

    def remove(self, ids: Iterable[str]) -> None:
        for id in ids:
            number = self._db.execute("SELECT number FROM documents WHERE id = ?", [_valid(id)]).fetchone()
            if not number:
                raise UserError(f"The index has no document with the id {id!r}, so nothing was removed.")
            self._db.execute("INSERT OR IGNORE INTO outgoing VALUES (?)", number)

    def remove_others(self) -> None:
        self._db.execute(
            "INSERT INTO outgoing SELECT number FROM documents WHERE id NOT IN (SELECT id FROM incoming)"
        )

    def start_afresh(self) -> None:
        """Removes all documents, and reuses none of their vectors."""
        self._db.execute("INSERT INTO outgoing SELECT number FROM documents")
        self._before = None

    def changes(self, count_fields: bool = True) -> Changes:
        if not self._before:
            return Changes(self._count("incoming"), 0, self._count("outgoing"))
        changed = "documents.digest != incoming.digest OR (? AND documents.fields != incoming.fields)"
        return Changes(
            self._count("incoming WHERE id NOT IN (SELECT id FROM documents)"),
            self._count(f"incoming CROSS JOIN documents USING (id) WHERE {changed}", count_fields),
            self._count("outgoing"),
        )

    def sample(self, table: str = "incoming") -> list[str]:
        """Enough texts to tell their language. They are random, and do not depend on the history of updates."""
        rows = self._db.execute(f"SELECT rowid FROM {table} ORDER BY digest LIMIT ?", [SAMPLE_SIZE])
        return self._texts(table, rows.fetchall())

    def embed(self, encoder: Encoder) -> None:
        """Embeds each text for which neither the index nor a stopped run has the vectors."""
        db = self._db
        with db:
            earlier = db.execute("SELECT model FROM embedded_by").get
            if not (earlier and is_same_model(json.loads(earlier), encoder.description)):
                db.execute("DELETE FROM embedded")
                db.execute(
                    "REPLACE INTO embedded_by (rowid, model) VALUES (1, ?)", [json.dumps(encoder.description)]
                )
        missing = "digest NOT IN (SELECT digest FROM embedded)"
        if self._before:
            missing += " AND digest NOT IN (SELECT digest FROM documents)"
        rows = db.execute(
            f"SELECT min(rowid) FROM incoming WHERE {missing} GROUP BY digest ORDER BY 1"
        ).fetchall()
        if rows:
            log.info("Embedding %s new texts.", f"{len(rows):,}")
        done, truncated, last_line = 0, 0, time.monotonic()
        for block in batching.in_chunks(rows, BLOCK):
            texts = self._texts("incoming", block)
            vectors, cut = encoder.documents(texts)
            self.keep_vectors(zip(texts, vectors, strict=True))
            done, truncated = done + len(texts), truncated + cut
            if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                log.info("Embedded %s of %s.", f"{done:,}", f"{len(rows):,}")
                last_line = time.monotonic()
        if truncated:
            log.warning(
                "%s of %s documents were cut to %d tokens. --truncation=windows reads all of each.",
                f"{truncated:,}",
                f"{done:,}",
                encoder.task.max_seq_length,
            )

    def keep_vectors(self, embedded: Iterable[tuple[str, np.ndarray]]) -> None:
        rows = ((_digest(_valid(text)), vectors.astype("<f4").tobytes()) for text, vectors in embedded)
        with self._db:
            self._db.executemany("REPLACE INTO embedded VALUES (?, ?)", rows)
        self.has_progress = True

    def commit(self, description: store.Description) -> store.Description:
        """Changes the index, and returns `description` with what follows from its new documents."""
        db, before = self._db, self._before
        if before:
            self._keep_moved_vectors()
        with db:
            # A document whose text changed is removed, and comes back under a new number.
            db.execute(
                "INSERT OR IGNORE INTO outgoing SELECT number FROM incoming CROSS JOIN documents USING (id) "
                "WHERE documents.digest != incoming.digest"
            )
            db.execute("DELETE FROM words WHERE rowid IN outgoing")
            for table in ("documents", "vectors", "field_values"):
                db.execute(f"DELETE FROM {table} WHERE number IN outgoing")
            self._replace_fields()
            last_kept = db.execute("SELECT coalesce(max(number), 0) FROM documents").get
            self._insert_documents(last_kept)
            language = description.corpus_options.get("language") or language_of(self.sample("documents"))
            self._index_words(language, after=last_kept if before and before.language == language else 0)
            description = dataclasses.replace(
                description,
                documents=self._count("documents"),
                language=language,
                build=before.build if before else uuid.uuid4().hex,
                revision=uuid.uuid4().hex,
            )
            db.execute(
                "REPLACE INTO description (rowid, json) VALUES (1, ?)", [json.dumps(vars(description))]
            )
        return description

    def _keep_moved_vectors(self) -> None:
        """A text that the index has under another id keeps its vectors, as when a file's lines move down."""
        self._db.execute(
            "INSERT OR IGNORE INTO embedded SELECT digest, (SELECT vectors FROM documents JOIN vectors "
            "USING (number) WHERE documents.digest = incoming.digest) FROM incoming "
            "WHERE digest IN (SELECT digest FROM documents) AND NOT EXISTS "
            "(SELECT 1 FROM documents WHERE documents.id = incoming.id AND documents.digest = incoming.digest)"
        )

    def _replace_fields(self) -> None:
        """For the documents that keep their text."""
        changed = self._db.execute(
            "SELECT number, incoming.fields FROM incoming CROSS JOIN documents USING (id) "
            "WHERE documents.fields != incoming.fields"
        )
        for number, fields in list(changed):
            self._db.execute("UPDATE documents SET fields = ? WHERE number = ?", [fields, number])
            self._db.execute("DELETE FROM field_values WHERE number = ?", [number])
            self._index_fields(number, fields)

    def _insert_documents(self, last_kept: int) -> None:
        self._db.execute(
            "INSERT INTO documents (id, digest, fields, text) "
            "SELECT * FROM incoming WHERE id NOT IN (SELECT id FROM documents) ORDER BY rowid"
        )
        self._db.execute(
            "INSERT INTO vectors SELECT number, vectors FROM documents CROSS JOIN embedded USING (digest) "
            "WHERE number > ?",
            [last_kept],
        )
        with_fields = "SELECT number, fields FROM documents WHERE number > ? AND fields != '{}'"
        for number, fields in self._db.execute(with_fields, [last_kept]):
            self._index_fields(number, fields)

    def _index_fields(self, number: int, fields: str) -> None:
        rows = ((_valid(name), value, number) for name, value in filters.values_of(json.loads(fields)))
        self._db.executemany("INSERT OR IGNORE INTO field_values VALUES (?, ?, ?)", rows)

    def _index_words(self, language: str, after: int) -> None:
        """Indexes the words of the documents whose numbers are above `after`."""
        self._db.execute("DELETE FROM words WHERE rowid > ?", [after])
        analyzer = words.Analyzer(language)
        for number, text in self._db.execute("SELECT number, text FROM documents WHERE number > ?", [after]):
            terms = analyzer.terms(text)
            row = number, len(terms), " ".join(terms)
            self._db.execute("INSERT INTO words (rowid, length, terms) VALUES (?, ?, ?)", row)

    def _texts(self, table: str, rows: Iterable[Any]) -> list[str]:
        return [self._db.execute(f"SELECT text FROM {table} WHERE rowid = ?", row).get for row in rows]

    def _count(self, rows: str, *parameters: bool) -> int:
        return self._db.execute(f"SELECT count(*) FROM {rows}", parameters).get


def _valid(text: str) -> str:
    """SQLite holds UTF-8, which has no lone surrogates."""
    return text.encode(errors="replace").decode()


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
