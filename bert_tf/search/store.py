"""An index's folder, and reading the SQLite database in it that holds the documents, vectors and words."""

import contextlib
import dataclasses
import json
import logging
import os
import pathlib
from collections.abc import Iterable, Iterator
from typing import Any

import apsw  # TensorFlow brings an SQLite without FTS5, which the sqlite3 module binds to if it loads later.
import filelock

from bert_tf import files
from bert_tf.checkpoints.stored import read_object
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
HEADER, DATABASE, GRAPH = "index.json", "index.sqlite", "graph.bin"
METRICS, RUN, WORK = "metrics.json", "run.trec", ".building"
RUN_TAG = "bert-tf"  # The last word of each line of run.trec.
OWN_FILES = (HEADER, DATABASE, GRAPH, METRICS, RUN)

# With the write-ahead log, a reader keeps the state that it began with, and never waits for an update.
# A document's number is never used again, and a new text gets a new number, so a number names its vectors.
SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE IF NOT EXISTS description (json TEXT);
CREATE TABLE IF NOT EXISTS documents (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, digest BLOB, fields TEXT, text TEXT);
CREATE INDEX IF NOT EXISTS documents_by_digest ON documents (digest);
CREATE TABLE IF NOT EXISTS vectors (number INTEGER PRIMARY KEY, vectors BLOB);
CREATE TABLE IF NOT EXISTS field_values (
    name TEXT, value, number INTEGER, PRIMARY KEY (name, value, number)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS field_values_by_number ON field_values (number);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(length UNINDEXED, terms, tokenize=ascii, columnsize=0);
CREATE VIRTUAL TABLE IF NOT EXISTS occurrences USING fts5vocab(words, instance);
COMMIT;
"""


class DamagedIndexError(UserError):
    def __init__(self, folder: str, cause: object) -> None:
        super().__init__(
            f"The index in {folder} is damaged ({cause}). Build it again, with --overwrite_index."
        )


@dataclasses.dataclass(frozen=True)
class Description:
    """What an index records about itself."""

    model: dict[str, Any]  # From `Encoder.description`.
    corpus_file: str | None = None
    corpus_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    documents: int = 0
    language: str = ""  # That of the stems in `words`.
    build: str = ""  # A random name that lasts until the index is overwritten.
    revision: str = ""  # A random name that lasts until the next update.

    @property
    def width(self) -> int:
        return len(self.model["probe"]) // 2  # The probe is a query's vector followed by a document's.


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """One state of an index, which no update changes."""

    folder: str
    db: apsw.Connection
    description: Description

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.db.execute(query, parameters)]

    def ids(self, numbers: Iterable[int]) -> list[str]:
        query = "SELECT documents.id FROM json_each(?) JOIN documents ON number = value ORDER BY key"
        return self.column(query, json.dumps(list(numbers)))

    def result(self, id: str, score: float) -> dict[str, Any]:
        text, fields = self.db.execute("SELECT text, fields FROM documents WHERE id = ?", [id]).get
        return {"id": id, "score": score, "text": text, "fields": json.loads(fields)}


@contextlib.contextmanager
def connected(folder: str, create: bool = False) -> Iterator[apsw.Connection]:
    """A connection lasts for one operation. So threads share none, and a rebuilt folder is noticed."""
    mode = "mode=rwc" if create else "mode=rw"
    path = pathlib.Path(folder, DATABASE).absolute()
    if not os.access(folder, os.W_OK) and not os.path.exists(f"{path}-wal"):
        mode = "immutable=1"  # Otherwise SQLite would try to make its log in a read-only folder.
    try:
        flags = apsw.SQLITE_OPEN_URI | apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        with contextlib.closing(apsw.Connection(f"{path.as_uri()}?{mode}", flags)) as db:
            db.set_busy_timeout(600_000)  # Milliseconds.
            yield db
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise DamagedIndexError(folder, error) from None
    except (apsw.CantOpenError, apsw.FullError, apsw.IOError, apsw.ReadOnlyError, apsw.BusyError) as error:
        raise UserError(f"Cannot use {path} ({error}). Check the disk's space and permissions.") from error


@contextlib.contextmanager
def reading(folder: str) -> Iterator[Snapshot]:
    if os.path.exists(os.path.join(folder, DATABASE)):
        with connected(folder) as db:
            db.execute("BEGIN")
            description = description_in(db)
            if description:
                yield Snapshot(folder, db, description)
                return
    is_begun = os.path.isdir(os.path.join(folder, WORK))
    remedy = "run the command that began it again" if is_begun else "build one from a corpus"
    raise UserError(f"{folder} holds no finished index. Check the path, or {remedy}.")


def description_in(db: apsw.Connection) -> Description | None:
    """None until the first build is finished."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'description'").fetchone():
        return None
    text = db.execute("SELECT json FROM description").get
    return Description(**json.loads(text)) if text else None


def read_description(folder: str) -> Description | None:
    if not os.path.exists(os.path.join(folder, DATABASE)):
        return None
    with connected(folder) as db:
        return description_in(db)


def read_header(folder: str) -> dict[str, Any]:
    """index.json, which has the format's version and a copy of part of the description. It may be missing."""
    if not files.is_local(folder):
        raise UserError(f"An index is read from a local disk. Copy {folder} to one.")
    path = os.path.join(folder, HEADER)
    if not os.path.exists(path):
        return {}
    header = read_object(path)
    version = header.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"{folder} has index format {version}, from a newer bert-tf. Upgrade bert-tf.")
    if version not in (1, FORMAT_VERSION) or "model" not in header:
        raise UserError(f"{path} does not describe an index of bert-tf's. Choose another --index_dir.")
    return header


def write_header(folder: str, description: Description) -> None:
    header = {name: getattr(description, name) for name in ("documents", "corpus_file", "model")}
    files.write_json(os.path.join(folder, HEADER), {"format_version": FORMAT_VERSION} | header)


def discard_if_damaged(folder: str) -> None:
    try:
        if read_description(folder):
            with connected(folder) as db:
                if db.execute("PRAGMA quick_check(1)").get != "ok":
                    raise DamagedIndexError(folder, "it fails SQLite's check")
    except DamagedIndexError:
        for ending in ("-wal", "-shm", ""):
            files.remove(os.path.join(folder, DATABASE + ending))


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Makes a second writer wait, and refuses a folder in which other people's files have our names."""
    if not (read_header(folder) or os.path.isdir(os.path.join(folder, WORK))):
        taken = [name for name in OWN_FILES if os.path.lexists(os.path.join(folder, name))]
        if taken:
            raise UserError(
                f"{folder} is no index, and its {taken[0]} would be replaced. Choose another --index_dir."
            )
    files.check_writable(folder)
    is_new = not os.path.exists(folder)
    lock = filelock.FileLock(os.path.join(folder, files.LOCK))
    try:
        held = lock.acquire(timeout=1)
    except filelock.Timeout:
        log.info("Waiting for another run that is writing to %s.", folder)
        held = lock.acquire()
    try:
        with held:
            yield
    finally:
        if is_new and set(os.listdir(folder)) <= {files.LOCK}:  # The run was refused.
            files.remove(folder)


def has_scores(folder: str) -> bool:
    """Whether run.trec, and so the metrics.json beside it, come from scoring this index."""
    if not os.path.isfile(os.path.join(folder, RUN)):
        return False
    with open(os.path.join(folder, RUN), "rb") as file:
        line = file.readline()
    return not line or line.split()[-1:] == [RUN_TAG.encode()]
