"""Zip files, as Google's releases come."""

import contextlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator

from bert_tf import files
from bert_tf.checkpoints.stored import damaged
from bert_tf.errors import UserError

MAX_MEMBERS = 1_000
MAX_BYTES = 64 << 30
# Weights hardly compress. Below the allowance, any ratio is harmless.
MAX_RATIO, RATIO_ALLOWANCE = 20, 64 << 20


@contextlib.contextmanager
def unpacked(path: str) -> Iterator[str]:
    """Yields the model's folder. Errors about its files name the zip, which is what the user knows."""
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as folder:
        _extract(path, folder)
        try:
            yield _innermost(folder)
        except UserError as error:
            raise UserError(str(error).replace(folder, path)) from error


def _extract(path: str, folder: str) -> None:
    try:
        with files.open_bytes(path) as file, zipfile.ZipFile(file) as archive:
            _check_contents(path, archive.infolist(), folder)
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise damaged(path, error) from None
    except (OSError, RuntimeError) as error:  # The latter for a password or an unknown compression.
        raise UserError(f"Cannot unpack {path} ({error}). Unpack it yourself and name the folder.") from None


def _innermost(folder: str) -> str:
    while True:
        names = [name for name in os.listdir(folder) if not name.startswith((".", "__MACOSX"))]
        if len(names) != 1 or not os.path.isdir(os.path.join(folder, names[0])):
            return folder
        folder = os.path.join(folder, names[0])


def _check_contents(path: str, members: list[zipfile.ZipInfo], folder: str) -> None:
    for member in members:
        parts = member.filename.replace("\\", "/").split("/")
        if not parts[0] or ":" in parts[0] or ".." in parts:
            raise UserError(f"{path} holds {member.filename!r}, a path outside its folder. Do not trust it.")
    size = sum(member.file_size for member in members)  # zipfile unpacks no more than a member declares.
    limit = min(MAX_BYTES, max(RATIO_ALLOWANCE, MAX_RATIO * files.gfile.stat(path).length))
    remedy = "If you trust it, unpack it yourself and name the folder."
    if len(members) > MAX_MEMBERS:
        raise UserError(f"{path} holds {len(members):,} files, and the limit is {MAX_MEMBERS:,}. {remedy}")
    if size > limit:
        raise UserError(f"{path} unpacks to {size:,} bytes, and its limit is {limit:,}. {remedy}")
    if size > shutil.disk_usage(folder).free:
        raise UserError(
            f"{path} unpacks to {size:,} bytes, too many for {folder}. Set TMPDIR to a larger disk."
        )
