"""Reading and writing bytes at any path that `tf.io.gfile` knows, local or `gs://`.

Whatever is written here appears under its name only once it is whole. `outputs.py` decides what may be written.
"""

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
from typing import IO, Any

import filelock
import psutil
import tensorflow as tf

from bert_tf.errors import UserError

gfile = tf.io.gfile

LOCK = ".lock"
# The hidden name of a file or folder that is being written. It names the writer's machine and process, so
# that what a killed writer left can be told from work in progress. The earliest such names had no writer.
_PARTIAL = re.compile(r"\.(?P<name>[^/]+)\.(?:(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{8}\.partial")
_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_SECONDS_UNTIL_ABANDONED = 24 * 3600
_DISK_ERRORS = (tf.errors.OpError, OSError)


def is_local(path: str) -> bool:
    return "://" not in path


def without_local_scheme(path: str) -> str:
    return path.removeprefix("file://")


def glob(pattern: str) -> list[str]:
    """What a pattern matches. A name that exists is no pattern, whatever brackets or stars it has."""
    try:
        return [pattern] if gfile.exists(pattern) else gfile.glob(pattern)
    except tf.errors.NotFoundError:
        return []


def list_folder(folder: str) -> list[str]:
    """The names in a folder, and none if there is no such folder."""
    return [name.rstrip("/") for name in gfile.listdir(folder)] if gfile.isdir(folder) else []


def files_under(path: str) -> Iterator[str]:
    """`path` itself if it is a file, or else all the files beneath it that are not hidden."""
    if not gfile.isdir(path):
        yield path
        return
    for name in list_folder(path):
        if not name.startswith("."):
            yield from files_under(os.path.join(path, name))


def names_under(folder: str) -> list[str]:
    """The paths from `folder` to the files beneath it, and none if there is no such folder."""
    return [os.path.relpath(path, folder) for path in files_under(folder)] if gfile.isdir(folder) else []


def expand(patterns: Iterable[str]) -> list[str]:
    """The files that paths, globs and folders name, sorted within each pattern."""
    paths: list[str] = []
    for pattern in patterns:
        found = sorted(path for match in glob(pattern) for path in files_under(match))
        if not found:
            raise UserError(f"{pattern} matches no file. Check the path.")
        paths += found
    return paths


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
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._file.tell(), os.SEEK_END: self._size}
        position = origins[whence] + offset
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
        reader.peek(1)  # GFile opens on the first read.
    except tf.errors.OpError as error:
        raise UserError(f"Cannot read {path}: {error.message}") from None
    return reader


@contextlib.contextmanager
def downloaded(path: str) -> Iterator[str]:
    """Yields a local name for a file or a folder, for libraries that cannot open a remote one."""
    if is_local(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        local = os.path.join(folder, os.path.basename(path.rstrip("/")))
        _copy(path.rstrip("/"), local)
        yield local


def _copy(source: str, target: str, last: tuple[str, ...] = ()) -> None:
    """Copies a file, or a folder with the files named `last` at the end."""
    for file in sorted(files_under(source), key=lambda file: os.path.relpath(file, source) in last):
        copy = target + file.removeprefix(source)
        gfile.makedirs(os.path.dirname(copy))
        gfile.copy(file, copy, overwrite=True)


def write(path: str, content: str | bytes) -> None:
    with writing(path) as file:
        file.write(content)


def write_json(path: str, value: Any) -> None:
    write(path, to_json(value, indent=2) + "\n")


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON that keeps every script readable. Lone surrogates, which UTF-8 cannot hold, stay escaped."""
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace").decode()


class Writer:
    """An open file that takes bytes, or text as UTF-8."""

    def __init__(self, file: IO[bytes], path: str) -> None:
        self._file, self._path = file, path

    def write(self, content: str | bytes) -> None:
        with explaining_failure(self._path):
            self._file.write(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def writing(path: str) -> Iterator[Writer]:
    """Opens a file to write a piece at a time. An error between two writes is not blamed on the disk."""
    with _staged(path) as temporary:
        with explaining_failure(path):
            file = open(temporary, "wb")  # noqa: SIM115
        try:
            yield Writer(file, path)
        finally:
            with explaining_failure(path):
                file.close()


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a local name for a library to write a file to. On success, the file moves to `path`."""
    with _staged(path) as temporary, explaining_failure(path):
        yield temporary


@contextlib.contextmanager
def new_folder(path: str, *markers: str) -> Iterator[str]:
    """Yields a local name for a folder. On success it moves to `path`, which must be absent or empty.

    A bucket cannot rename a folder in one step, so there the files named `markers` arrive last.
    """
    if is_local(path):
        with replacing(path) as temporary:
            yield temporary
        return
    with tempfile.TemporaryDirectory() as local, explaining_failure(path):
        yield local
        try:
            _copy(local, path.rstrip("/"), last=markers)
        except tf.errors.OpError:
            remove(path)  # Half a folder would stand in the way of the next attempt.
            raise


@contextlib.contextmanager
def _staged(path: str) -> Iterator[str]:
    """Yields a local name to write to, and then puts what was written at `path` with one rename."""
    folder, name = os.path.split(path.rstrip("/"))
    hidden = os.path.join(folder, f".{name}.{_HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}.partial")
    with _making(folder):
        _remove_abandoned(folder or ".")
        try:
            if is_local(path):
                yield hidden
            else:
                with tempfile.TemporaryDirectory() as local:
                    yield os.path.join(local, name)
                    with explaining_failure(path):
                        gfile.copy(os.path.join(local, name), hidden)
            with explaining_failure(path):
                gfile.rename(hidden, path, overwrite=True)
        finally:
            with contextlib.suppress(*_DISK_ERRORS):
                remove(hidden)


@contextlib.contextmanager
def explaining_failure(path: str) -> Iterator[None]:
    """Turns a failed write into a message with the user's own path, and the system's words for the cause."""
    try:
        yield
    except _DISK_ERRORS as error:
        # Libraries put hidden paths and the names of operations around the system's words.
        said = getattr(error, "message", str(error))
        system_words = [words for words in map(os.strerror, errno.errorcode) if words in said]
        cause = max(system_words, key=len, default=said)
        message = f"Cannot write {path} ({cause}). Free some space or choose another place."
        raise UserError(_PARTIAL.sub(r"\g<name>", message)) from error


def check_writable(folder: str) -> None:
    """Fails now, instead of after the work, if `folder` could take no files. It leaves nothing behind."""
    folder = without_local_scheme(folder)
    missing = _missing_folders(folder)
    # TensorFlow takes "a/.." for ".". The system does not, if `a` is a link or is missing.
    is_ambiguous = is_local(folder) and os.path.realpath(folder) != os.path.realpath(os.path.normpath(folder))
    if is_ambiguous or os.pardir in map(os.path.basename, missing):
        raise UserError(f"{folder} has .. after a link or a missing folder. Name the place directly.")
    nearest = os.path.dirname(missing[-1]) if missing else folder
    probe = os.path.join(nearest, f".{uuid.uuid4().hex[:8]}.probe")
    with explaining_failure(f"to the folder {folder or '.'}"):
        with gfile.GFile(probe, "wb") as file:
            file.write(b"\n")
        gfile.remove(probe)


def _missing_folders(folder: str) -> list[str]:
    """A local `folder` and those above it, as far as they do not exist."""
    missing = []
    folder = folder.rstrip("/")
    while folder and is_local(folder) and not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    return missing


@contextlib.contextmanager
def _making(folder: str) -> Iterator[None]:
    """Makes a folder and its parents. Those that are new and still empty at the end are removed again."""
    made = _missing_folders(folder)
    with explaining_failure(folder):
        gfile.makedirs(folder or ".")
    try:
        yield
    finally:
        for path in made:
            with contextlib.suppress(OSError):
                os.rmdir(path)


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Keeps other runs out of a local folder. The system drops the lock however this process ends."""
    folder = without_local_scheme(folder)
    check_writable(folder)
    with _making(folder), contextlib.ExitStack() as stack:
        try:
            if is_local(folder):
                stack.enter_context(filelock.FileLock(os.path.join(folder, LOCK), blocking=False))
        except filelock.Timeout:
            raise UserError(
                f"Another run is using {folder}. Wait for it, or choose another --output_dir."
            ) from None
        yield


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


@functools.cache  # Once for each folder, which may get thousands of shards.
def _remove_abandoned(folder: str) -> None:
    """Deletes what killed writers left in `folder`. A writer on another machine is given a day."""
    for name in list_folder(folder):
        writer = _PARTIAL.fullmatch(name)
        if not writer:
            continue
        path = os.path.join(folder, name)
        with contextlib.suppress(*_DISK_ERRORS):  # Its writer may have just finished, or be another user.
            if writer["host"] == _HOST:
                is_abandoned = not psutil.pid_exists(int(writer["pid"]))
            else:
                age = time.time() - gfile.stat(path).mtime_nsec / 1e9
                is_abandoned = not writer["host"] or age > _SECONDS_UNTIL_ABANDONED
            if is_abandoned:
                remove(path)
