"""TensorFlow's checkpoint files, which hold both the original's and Model Garden's models."""

import contextlib
import os
import re
import tempfile

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

from bert_tf import files, textfiles
from bert_tf.checkpoints.name_table import StoredTensors
from bert_tf.checkpoints.stored import damaged, find
from bert_tf.errors import UserError

# The reader turns its C++ errors into any of these.
_READ_ERRORS = (tf.errors.OpError, IndexError, RuntimeError, ValueError)


def prefix_of(path: str) -> str | None:
    """The checkpoint's prefix, if `path` is that or one of its files."""
    prefix = re.sub(r"\.(index|meta|data-\d{5}-of-\d{5})$", "", path)
    return prefix if files.gfile.exists(f"{prefix}.index") else None


def newest_prefix(folder: str) -> str | None:
    """The checkpoint that the folder's `checkpoint` file names, or else its only one."""
    names = sorted(
        name.removesuffix(".index") for name in files.gfile.listdir(folder) if name.endswith(".index")
    )
    names = [name for name in names if not name.startswith(".")]
    newest = _named_in_state_file(folder)
    if newest in names:
        return os.path.join(folder, newest)
    if len(names) > 1:
        raise UserError(f"{folder} holds the checkpoints {', '.join(names)}. Add one of these to the path.")
    if names and newest:
        raise UserError(
            f"{folder} lacks {newest}, its newest checkpoint. To read {names[0]}, add that to the path."
        )
    return os.path.join(folder, names[0]) if names else None


def _named_in_state_file(folder: str) -> str:
    path = find(folder, "checkpoint")
    if not path or files.gfile.isdir(path):
        return ""
    state = CheckpointState()
    try:
        text_format.Merge("\n".join(textfiles.read_lines(path)), state)
    except text_format.ParseError as error:
        raise damaged(path, error) from None
    # Only the last part counts: the rest is where the folder stood in training, perhaps on Windows.
    return re.split(r"[/\\]", state.model_checkpoint_path)[-1]


def _without_wildcards(prefix: str, stack: contextlib.ExitStack) -> str:
    """TensorFlow's reader takes the prefix for a pattern, and finds nothing in a folder like `run[1]`."""
    folder, name = os.path.split(prefix)
    if not files.is_local(prefix) or not re.search(r"[\[*?\\]", folder):
        return prefix
    link = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "folder")
    os.symlink(os.path.abspath(folder), link)
    return os.path.join(link, name)


def open_tensors(prefix: str, stack: contextlib.ExitStack) -> StoredTensors:
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(_without_wildcards(prefix, stack))
        shapes = {name: tuple(shape) for name, shape in reader.get_variable_to_shape_map().items()}
    except _READ_ERRORS as error:
        raise damaged(f"{prefix}.index", error) from None
    folder, name = os.path.split(prefix)
    shards = sorted(file for file in files.gfile.listdir(folder or ".") if file.startswith(f"{name}.data-"))
    if not shards:
        raise UserError(f"{prefix}.data-00000-of-00001 is missing. Copy it beside the .index file.")

    def read(name: str) -> np.ndarray:
        try:
            return np.asarray(reader.get_tensor(name))
        except _READ_ERRORS as error:
            path = os.path.join(folder, shards[0]) if len(shards) == 1 else f"{prefix}.data-*"
            raise damaged(path, f"{name} cannot be read") from error

    return StoredTensors(prefix, shapes, read)
