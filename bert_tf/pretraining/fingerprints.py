"""Digests that tell one corpus from another. Resume checkpoints store them, so they must never change."""

import hashlib
import os
from typing import IO

_SAMPLES, _SAMPLE_BYTES = 8, 1 << 17


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def sample_file(file: IO[bytes]) -> str:
    """A digest of a file's size and of samples from it, which cover all of a file of up to 1 MB."""
    size = file.seek(0, os.SEEK_END)
    hashed = hashlib.sha256(str(size).encode())
    for offset in sorted({max(size - _SAMPLE_BYTES, 0) * i // (_SAMPLES - 1) for i in range(_SAMPLES)}):
        file.seek(offset)
        hashed.update(file.read(_SAMPLE_BYTES))
    return hashed.hexdigest()
