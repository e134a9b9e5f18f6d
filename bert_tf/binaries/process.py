"""Process-wide settings that a binary may make and a library may not."""

import contextlib
import ctypes
import gc
import importlib
import logging
import os
import platform
import sys

from bert_tf import internals


class _Handler(logging.Handler):
    """Writes to standard error without tearing a progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        # A file that is checked first and read afterwards would say everything twice.
        message = self.format(record)
        if record.name.startswith(("bert_tf.data.", "bert_tf.tasks.", "bert_tf.pretraining.")):
            if message in self._said:
                return
            self._said.add(message)
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + message, file=sys.stderr)


def prepare() -> None:
    """Call before importing TensorFlow. Settings in the user's environment win."""
    debug = bool(os.environ.get("BERT_TF_DEBUG"))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0" if debug else "3")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if platform.machine() in ("x86_64", "AMD64"):
        # TensorFlow leaves it off on AMD, where it helps too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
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
        if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
            internals.quieten_abseil()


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
    trim_threshold, mmap_threshold, arena_max = -1, -3, -8
    with contextlib.suppress(OSError, AttributeError):  # Not glibc.
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, (1 << 31) - 1)
        if (os.cpu_count() or 1) <= 8:  # One pool wastes least, but many threads would queue for it.
            mallopt(arena_max, 1)
