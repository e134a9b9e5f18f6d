"""Telling the user what to do when memory runs out."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

from bert_tf.errors import UserError

log = logging.getLogger(__name__)

_REMEDY = (
    "Lower the batch size or --max_seq_length. In training, --gradient_accumulation_steps "
    "and --recompute_activations save memory and keep the result."
)
_ALARM = 0.9  # Of what this process could have at most.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """A failed allocation becomes a message. Linux kills a process instead, so a warning comes before that."""
    done = threading.Event()
    threading.Thread(target=_watch, args=(done,), daemon=True).start()
    try:
        yield
    except Exception as error:
        if not isinstance(error, MemoryError) and type(error).__name__ != "ResourceExhaustedError":
            raise
        raise UserError(f"Out of memory. {_REMEDY}") from error
    finally:
        done.set()


def _watch(done: threading.Event) -> None:
    process, limit = psutil.Process(), _container_limit()
    while not done.wait(0.1):
        used = process.memory_info().rss
        if used > _ALARM * min(limit, used + psutil.virtual_memory().available):
            log.warning(
                "Memory is nearly full (%.1f GB in use), and the system may kill this run. %s",
                used / 1e9,
                _REMEDY,
            )
            return


def _container_limit() -> float:
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # No such file, or the word "max".
            return int(Path(path).read_text())
    return float("inf")
