"""TensorFlow's start-up settings, the same for the binaries and for `import bert_tf`.

TensorFlow reads them once, as it loads. A program that has loaded it already keeps the settings that it had.
"""

import os
import platform
import sys

from bert_tf import internals

_SILENT = "3"


def is_debugging() -> bool:
    return bool(os.environ.get("BERT_TF_DEBUG"))


def set_defaults() -> None:
    """Turns oneDNN on and the start-up messages off, unless the user's environment says otherwise."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0" if is_debugging() else _SILENT)
    if platform.machine() in ("x86_64", "AMD64"):
        # TensorFlow leaves it off on many AMD processors, where it helps too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def quieten_libraries() -> None:
    """Hides XLA's and gRPC's messages too. This loads a part of TensorFlow, so call it only when that is needed."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == _SILENT:
        internals.quieten_abseil()
