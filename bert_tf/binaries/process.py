"""Process-wide settings that a binary may make and a library may not: logging, and the allocator."""

import contextlib
import ctypes
import gc
import importlib
import logging
import os
import sys

from bert_tf import internals, startup

# A file that is checked first and read afterwards would make these loggers say everything twice.
_READERS = ("bert_tf.data.", "bert_tf.tasks.", "bert_tf.pretraining.")
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Tracing a graph makes millions, and next to no garbage.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


class _Handler(logging.Handler):
    """Writes to standard error without tearing a progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = self.format(record)
        if record.name.startswith(_READERS):
            if message in self._said:
                return
            self._said.add(message)
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + message, file=sys.stderr)


def prepare() -> None:
    """Call before importing TensorFlow. Settings in the user's environment win."""
    startup.set_defaults()
    startup.quieten_libraries()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    _keep_freed_memory()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    logger = logging.getLogger("bert_tf")
    logger.setLevel(logging.DEBUG if startup.is_debugging() else logging.INFO)
    logger.handlers = [_Handler()]
    logger.propagate = False
    if not startup.is_debugging():
        # Libraries set their loggers' levels as they load, but leave a filter in place.
        from absl import logging as absl_logging

        absl_logging.set_verbosity(absl_logging.ERROR)
        for name in ("tensorflow", "absl", "matplotlib"):
            logging.getLogger(name).addFilter(_is_error)


def import_tensorflow() -> None:
    """Faster than a plain import. Keras's scikit-learn wrappers and plots are then absent from this process."""
    if "tensorflow" in sys.modules:
        return
    gc.disable()  # What an import makes is never garbage, so no collection needs to look at it, now or later.
    try:
        with internals.without_modules("sklearn", "matplotlib"):
            importlib.import_module("tensorflow")
            importlib.import_module("keras")
    finally:
        gc.freeze()
        gc.enable()


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, and faulting it in again next step."""
    with contextlib.suppress(OSError, AttributeError):  # Not glibc.
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 28)  # Anything larger is a table of embeddings, which few steps make.
        mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)
        if (os.cpu_count() or 1) <= 8:  # One pool wastes least, but many threads would queue for it.
            mallopt(_M_ARENA_MAX, 1)
