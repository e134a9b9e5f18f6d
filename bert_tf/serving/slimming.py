"""Dropping from a saved graph what only training and debugging read, which is half of its code."""

import os
import re

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from bert_tf import files

# The second names Python gradients, which are not saved: `tf.saved_model.load` would warn of each.
_UNUSED_ATTRIBUTES = ("_output_shapes", "_gradient_op_type", "_class")


def slim(folder: str) -> None:
    path = os.path.join(folder, "saved_model.pb")
    with files.open_bytes(path) as file:
        saved = SavedModel.FromString(file.read())
    for function in saved.meta_graphs[0].graph_def.library.function:
        _shorten_names(function)
        for node in function.node_def:
            for name in set(_UNUSED_ATTRIBUTES) & set(node.attr):
                del node.attr[name]
    files.write(path, saved.SerializeToString(deterministic=True))
    files.remove(os.path.join(folder, "fingerprint.pb"))  # Optional, and of the graph as it was.


def _shorten_names(function: FunctionDef) -> None:
    short = {node.name: f"N{number}" for number, node in enumerate(function.node_def)}

    def rename(reference: str) -> str:
        """`node:output:index`, or `^node` for a control edge. A bare name is an argument's."""
        return re.sub(r"^[^:^]+(?=:)|(?<=\^).+", lambda match: short.get(match[0], match[0]), reference)

    for node in function.node_def:
        node.name = short[node.name]
        node.input[:] = map(rename, list(node.input))
    function.ret.update({key: rename(value) for key, value in function.ret.items()})
    function.control_ret.update({key: short[value] for key, value in function.control_ret.items()})
