"""Local stand-ins for remote paths, for libraries that open only local files."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from bert_tf import files


@contextlib.contextmanager
def to_read(path: str) -> Iterator[str]:
    if files.is_local(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        local = os.path.join(folder, os.path.basename(path))
        files.gfile.copy(path, local)
        yield local


@contextlib.contextmanager
def to_write(path: str) -> Iterator[str]:
    """Yields the name for a new file or folder, which ends up at `path`."""
    if files.is_local(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        local = os.path.join(folder, "copy")
        yield local
        for file in files.expand([local]):
            target = path + file.removeprefix(local)
            files.gfile.makedirs(os.path.dirname(target))
            files.gfile.copy(file, target, overwrite=True)
