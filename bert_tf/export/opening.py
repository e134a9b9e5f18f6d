"""Opening an export with the runtime. Nothing here imports TensorFlow."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from bert_tf import internals
from bert_tf.errors import UserError
from bert_tf.runtime.folder import InputError


def portable_task(source: str) -> str | None:
    """The name of the task, if `source` is the local folder of a LiteRT or ONNX export."""
    try:
        notes = json.loads(Path(source, "config.json").read_bytes())["bert_tf"]
        return notes["task"] if notes["export"]["format"] in ("litert", "onnx") else None
    except (OSError, ValueError, KeyError, TypeError):
        # The loader of checkpoints says what is wrong with it.
        return None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hides what an engine says as it loads, and raises the runtime's errors as `UserError`."""
    try:
        with internals.without_standard_error():
            yield
    except InputError as error:
        raise UserError(str(error)) from None
