"""Process-wide settings that a binary may make and a library may not."""

import contextlib
import ctypes
import logging
import os
import sys
from collections.abc import Iterator

from bert_tf.errors import UserError


class _Handler(logging.Handler):
    """Writes to standard error without tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


def prepare() -> None:
    """Call before importing TensorFlow. Settings in the user's environment win."""
    debug = bool(os.environ.get("BERT_TF_DEBUG"))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0" if debug else "3")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    _keep_freed_memory()

    logger = logging.getLogger("bert_tf")
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.handlers = [_Handler()]
    logger.propagate = False
    if not debug:
        for name in ("tensorflow", "absl", "matplotlib"):
            logging.getLogger(name).addFilter(_is_error)
        from absl import logging as absl_logging

        absl_logging.set_verbosity(absl_logging.ERROR)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, and faulting it in again next step."""
    trim_threshold, mmap_threshold, arena_max = -1, -3, -8
    with contextlib.suppress(OSError, AttributeError):  # Not glibc.
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, (1 << 31) - 1)
        if (os.cpu_count() or 1) <= 8:  # One pool wastes least, but many threads would queue for it.
            mallopt(arena_max, 1)


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, MemoryError) and type(error).__name__ != "ResourceExhaustedError":
            raise
        raise UserError(
            "Out of memory. Lower the batch size or --max_seq_length. In training, "
            "--gradient_accumulation_steps and --recompute_activations save memory and keep the result."
        ) from error
