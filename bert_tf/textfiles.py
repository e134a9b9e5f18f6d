"""The one way to open text."""

import io
import json
from collections.abc import Iterator
from typing import Any

from bert_tf import files


def read_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a file, without their line ends."""
    with io.TextIOWrapper(files.open_bytes(path), encoding or "utf-8-sig") as file:
        for line in file:
            yield line.rstrip("\n")


def read_json(path: str, encoding: str | None = None) -> Any:
    return json.loads("\n".join(read_lines(path, encoding)))


def read_json_lines(path: str, encoding: str | None = None) -> Iterator[tuple[int, Any]]:
    """(line number, value) for each line that is not blank."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield number, json.loads(line)
