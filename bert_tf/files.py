"""Bytes in and out of any path that `tf.io.gfile` knows, local or `gs://`."""

import contextlib
import errno
import functools
import io
import json
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import filelock
import psutil
import tensorflow as tf

from bert_tf.errors import UserError

gfile = tf.io.gfile

# The hidden name of a file or folder that is being written. The first release's names have no writer in them.
PARTIAL = re.compile(r"\.(?P<name>[^/]+)\.(?:(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{8}\.partial")
LOCK = ".lock"
_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_SECONDS_UNTIL_ABANDONED = 24 * 3600


def is_local(path: str) -> bool:
    return "://" not in path


def without_local_scheme(path: str) -> str:
    return path.removeprefix("file://")


class _Reader(io.RawIOBase):
    """A `GFile` as a standard seekable stream, which gzip, zipfile and codecs accept."""

    def __init__(self, path: str) -> None:
        self._file = gfile.GFile(path, "rb")
        self._size = self._file.size()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._file.tell(), self._size)[whence]
        if position < 0:
            raise OSError("Cannot seek before the start of a file.")
        self._file.seek(position)
        return position


def open_bytes(path: str) -> io.BufferedReader:
    if not gfile.exists(path):
        raise UserError(f"{path} does not exist. Check the path.")
    if gfile.isdir(path):
        raise UserError(f"{path} is a folder. Name a file in it.")
    try:
        reader: io.BufferedReader = io.BufferedReader(_Reader(path), buffer_size=1 << 18)
        reader.peek(1)
    except tf.errors.OpError as error:
        raise UserError(f"Cannot read {path}: {error.message}") from None
    return reader


def expand(patterns: Iterable[str]) -> list[str]:
    """The files that paths, globs and folders name, sorted within each pattern."""
    paths: list[str] = []
    for pattern in patterns:
        found = sorted(path for match in glob(pattern) for path in files_under(match))
        if not found:
            raise UserError(f"{pattern} matches no file. Check the path.")
        paths += found
    return paths


def glob(pattern: str) -> list[str]:
    """What a pattern matches. A name that exists is no pattern, whatever brackets or stars it has."""
    try:
        return [pattern] if gfile.exists(pattern) else gfile.glob(pattern)
    except tf.errors.NotFoundError:
        return []


def list_folder(folder: str) -> list[str]:
    """The names in a folder, and none if there is no such folder."""
    return [name.rstrip("/") for name in gfile.listdir(folder)] if gfile.isdir(folder) else []


def names_under(folder: str) -> list[str]:
    """The paths from `folder` to all the files beneath it that are not hidden."""
    return [os.path.relpath(path, folder) for path in files_under(folder)] if gfile.isdir(folder) else []


def files_under(path: str) -> Iterator[str]:
    if not gfile.isdir(path):
        yield path
        return
    for name in gfile.listdir(path):
        if not name.startswith("."):
            yield from files_under(os.path.join(path, name))


def remove(path: str) -> None:
    """Deletes a file or a folder, if it is there. It never follows a link, as TensorFlow's `rmtree` would."""
    path = without_local_scheme(path)
    if os.path.islink(path):
        os.remove(path)
    elif os.path.isdir(path):
        shutil.rmtree(path)
    elif gfile.isdir(path):
        gfile.rmtree(path)
    elif gfile.exists(path):
        gfile.remove(path)


def remove_abandoned(folder: str) -> None:
    """Deletes what killed writers left in `folder`. A writer on another machine is given a day."""
    for name in list_folder(folder):
        if match := PARTIAL.fullmatch(name):
            path = os.path.join(folder, match[0])
            # Its writer may have just finished, or it may not be ours to delete.
            with contextlib.suppress(tf.errors.OpError, OSError):
                if match["host"] == _HOST:
                    is_abandoned = not psutil.pid_exists(int(match["pid"]))
                else:
                    age = time.time() - gfile.stat(path).mtime_nsec / 1e9
                    is_abandoned = not match["host"] or age > _SECONDS_UNTIL_ABANDONED
                if is_abandoned:
                    remove(path)


_remove_abandoned_once = functools.cache(remove_abandoned)  # A folder may get thousands of shards.


def _cause(error: Exception) -> str:
    """The system's own words, without the paths and op names that libraries put around them."""
    message = getattr(error, "message", str(error))
    known = [words for words in map(os.strerror, errno.errorcode) if words in message]
    return max(known, key=len) if known else re.sub(r"{{.*?}} *| *\[Op:.*", "", message)


@contextlib.contextmanager
def explaining_failure(path: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, OSError) as error:
        message = f"Cannot write {path} ({_cause(error)}). Free some space or choose another place."
        raise UserError(PARTIAL.sub(r"\g<name>", message)) from error


def _missing_folders(folder: str) -> list[str]:
    """A local `folder` and those above it, as far as they do not exist."""
    missing = []
    while folder and is_local(folder) and not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder.rstrip("/"))
    return missing


@contextlib.contextmanager
def making(folder: str) -> Iterator[None]:
    """Makes a folder and its parents. Those that are new and still empty at the end are removed again."""
    made = _missing_folders(folder)
    with explaining_failure(folder):
        if gfile.exists(folder) and not gfile.isdir(folder):
            raise NotADirectoryError(f"{folder} is a file")
        gfile.makedirs(folder or ".")
    try:
        yield
    finally:
        for path in made:
            with contextlib.suppress(OSError):
                os.rmdir(path)


@contextlib.contextmanager
def _renaming(path: str) -> Iterator[str]:
    folder, name = os.path.split(path.rstrip("/"))
    temporary = os.path.join(folder, f".{name}.{_HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}.partial")
    with making(folder):
        _remove_abandoned_once(folder or ".")
        try:
            yield temporary
            with explaining_failure(path):
                gfile.rename(temporary, path, overwrite=True)
        finally:
            with contextlib.suppress(tf.errors.OpError, OSError):
                remove(temporary)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a hidden name to write a file to, and renames it to `path` on success."""
    with _renaming(path) as temporary, explaining_failure(path):
        yield temporary


@contextlib.contextmanager
def new_folder(path: str, *markers: str) -> Iterator[str]:
    """Yields a local name for a folder that ends up at `path`. It is whole if it has one of the `markers`.

    An object store cannot rename a folder in one step, so there the files are uploaded, and those last.
    """
    if is_local(path):
        with replacing(path) as temporary:
            yield temporary
        return
    with tempfile.TemporaryDirectory() as local:
        yield local
        try:
            for name in sorted(names_under(local), key=markers.__contains__):
                gfile.makedirs(os.path.dirname(os.path.join(path, name)))
                gfile.copy(os.path.join(local, name), os.path.join(path, name), overwrite=True)
        except tf.errors.OpError as error:
            with contextlib.suppress(tf.errors.OpError, OSError):
                remove(path)
            raise UserError(
                f"Cannot write {path} ({_cause(error)}). Check the bucket and its permissions."
            ) from error


class Writer:
    """Only its own errors are the disk's fault. A model that fails between two writes keeps its error."""

    def __init__(self, file: Any, path: str) -> None:
        self._file, self._path = file, path

    def write(self, content: str | bytes) -> None:
        with explaining_failure(self._path):
            self._file.write(content)


@contextlib.contextmanager
def writing(path: str) -> Iterator[Writer]:
    """A file that takes bytes, or text as UTF-8, and appears under `path` only when it is whole."""
    with _renaming(path) as temporary:
        writer = Writer(file := gfile.GFile(temporary, "wb"), path)
        writer.write(b"")  # GFile opens on the first write.
        try:
            yield writer
        finally:
            with explaining_failure(path):
                file.close()


def write(path: str, content: str | bytes) -> None:
    with writing(path) as file:
        file.write(content)


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON that keeps every script readable. Lone surrogates, which UTF-8 cannot hold, stay escaped."""
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace").decode()


def write_json(path: str, value: Any) -> None:
    write(path, to_json(value, indent=2) + "\n")


def check_writable(folder: str) -> None:
    """Fails now, instead of after the work, if `folder` could take no files. It leaves nothing behind."""
    missing = _missing_folders(folder)
    nearest = os.path.dirname(missing[-1].rstrip("/")) if missing else folder
    probe = os.path.join(nearest, f".{uuid.uuid4().hex[:8]}.probe")
    with explaining_failure(f"to the folder {folder or '.'}"):
        with gfile.GFile(probe, "wb") as file:
            file.write(b"\n")
        gfile.remove(probe)


@contextlib.contextmanager
def locked(folder: str, flag: str) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. Remote folders have no lock."""
    check_writable(folder)
    with making(folder), contextlib.ExitStack() as stack:
        try:
            if is_local(folder):
                stack.enter_context(filelock.FileLock(os.path.join(folder, LOCK), blocking=False))
        except filelock.Timeout:
            raise UserError(
                f"Another run is using {folder}. Wait for it, or choose another {flag}."
            ) from None
        remove_abandoned(folder)
        yield


def check_outputs(outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuses an output that would replace an input or a folder."""
    read = set(map(os.path.realpath, inputs))
    for path in outputs:
        if os.path.realpath(path) in read:
            raise UserError(f"{path} is both an input and the output. Choose another --output_file.")
        if not os.path.basename(path) or gfile.isdir(path):
            raise UserError(f"--output_file={path} is a folder. Name a file in it.")
