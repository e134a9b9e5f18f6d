"""All that reaches into other libraries where they offer no public route.

tests/test_internals.py fails when a library changes under one of these. The libraries are imported late,
as the first two functions run before TensorFlow is.
"""

import contextlib
import ctypes
import gc
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def quieten_abseil() -> bool:
    """Hides XLA's and gRPC's chatter, which no environment variable reaches. False on another build of TensorFlow."""
    spec, error = importlib.util.find_spec("tensorflow"), 2
    try:
        library = ctypes.CDLL(str(Path(spec.origin).with_name("libtensorflow_framework.so.2")))  # type: ignore
        library._ZN4absl12lts_2025012714SetMinLogLevelENS0_18LogSeverityAtLeastE(error)
    except (OSError, AttributeError):
        return False
    return True


@contextlib.contextmanager
def without_modules(*names: str) -> Iterator[None]:
    """Makes them seem absent. Keras imports its optional dependencies at once if it can, which takes seconds."""
    unloaded = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(unloaded))  # type: ignore[arg-type]  # None makes an import fail.
    try:
        yield
    finally:
        for name in unloaded:
            del sys.modules[name]


@contextlib.contextmanager
def without_standard_error() -> Iterator[None]:
    """LiteRT's converter and interpreter log from C++, and no setting reaches them. Their errors are exceptions."""
    sys.stderr.flush()
    with open(os.dup(2), "wb") as saved, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


def forget_custom_gradients() -> None:
    """Call it at the end of tracing a graph of which no further gradient will be taken.

    `tf.custom_gradient` registers each gradient for good, which would keep the graph and its weights alive.
    """
    from tensorflow.python.framework import ops

    for op in ops.get_default_graph().get_operations():
        if "_gradient_op_type" in op.node_def.attr:
            ops._gradient_registry._registry.pop(op.get_attr("_gradient_op_type").decode(), None)


def keep_tfds_off_its_bucket() -> None:
    """TFDS asks Google's bucket about each data set and for community ones, which can stall for minutes."""
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])


def slim_saved_model(folder: str) -> None:
    """Drops from a local SavedModel what only training and debugging read, which is half of its graph."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    path = Path(folder, "saved_model.pb")
    saved = SavedModel.FromString(path.read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        _shorten_names(function)
        for node in function.node_def:
            # The second names Python gradients, which are not saved: `tf.saved_model.load` would warn of each.
            for name in {"_output_shapes", "_gradient_op_type", "_class"} & set(node.attr):
                del node.attr[name]
    path.write_bytes(saved.SerializeToString(deterministic=True))
    Path(folder, "fingerprint.pb").unlink(missing_ok=True)  # Optional, and of the graph as it was.


def _shorten_names(function: Any) -> None:
    short = {node.name: f"N{number}" for number, node in enumerate(function.node_def)}

    def rename(reference: str) -> str:
        """`node:output:index`, or `^node` for a control edge. A bare name is an argument's."""
        return re.sub(r"^[^:^]+(?=:)|(?<=\^).+", lambda match: short.get(match[0], match[0]), reference)

    for node in function.node_def:
        node.name = short[node.name]
        node.input[:] = map(rename, list(node.input))
    function.ret.update({key: rename(value) for key, value in function.ret.items()})
    function.control_ret.update({key: short[value] for key, value in function.control_ret.items()})


def release_memory() -> None:
    """Frees traced functions, which refer to themselves, and has glibc hand what is free back to the system."""
    gc.collect()
    with contextlib.suppress(OSError, AttributeError):  # Not glibc.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
