"""Tries a SavedModel as TF Serving would, and prints what is wrong with it: `export_check.py FOLDER`.

It imports nothing of bert_tf, so whatever works here lives in the SavedModel. It uses the Session
loader, as the server does, and replays the warm-up records, which hold the source model's answers.
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  Registers its ops.
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

TOLERANCE = 1e-4

# The server links all of TensorFlow's core kernels (tensorflow/core:tensorflow, in `server_lib` of
# tensorflow_serving/model_servers/BUILD), but it has no Python and no XLA.
_CORE_OPS = {
    name for name in dir(tf.raw_ops) if name[0].isupper() and "PyFunc" not in name and "Xla" not in name
}
# That file's SUPPORTED_TENSORFLOW_OPS adds tensorflow_text:ops_lib, in which these two are
# `fast_wordpiece_tokenizer_cc` and `normalize_ops_cc`.
ALLOWED_OPS = frozenset({*_CORE_OPS, "FastWordpieceTokenizeWithOffsets", "NormalizeUTF8"})
_JSON_TYPES = (tf.string, tf.int32, tf.float32)


def graph_faults(graph: tf.compat.v1.GraphDef) -> Iterator[str]:
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    unknown = {node.op for node in nodes} - ALLOWED_OPS - {function.signature.name for function in functions}
    if unknown:
        yield f"It uses ops that stock TF Serving is not known to run: {', '.join(sorted(unknown))}."
    if any(
        "_XlaMustCompile" in part.attr and part.attr["_XlaMustCompile"].b for part in (*nodes, *functions)
    ):
        yield "It has a function that must be compiled by XLA, which stock TF Serving refuses."


def signature_faults(name: str, signature: Any) -> Iterator[str]:
    for key, info in (*signature.inputs.items(), *signature.outputs.items()):
        dimensions = info.tensor_shape.dim
        if not info.name or not dimensions or dimensions[0].size != -1:
            yield f"{name}: {key} is not a dense tensor with the batch first."
        if info.dtype not in _JSON_TYPES:
            yield f"{name}: {key} is {tf.as_dtype(info.dtype).name}, and not string, int32 or float32."


def answer_faults(
    session: tf.compat.v1.Session, signature: Any, record: Any, is_exact: bool
) -> Iterator[str]:
    name = record.request.model_spec.signature_name
    feeds = {
        signature.inputs[key].name: tf.make_ndarray(proto) for key, proto in record.request.inputs.items()
    }
    rows = len(next(iter(feeds.values())))
    answers = session.run({key: info.name for key, info in signature.outputs.items()}, feeds)
    if set(answers) != set(record.response.outputs):
        yield f"{name} gives {sorted(answers)}, but the model gives {sorted(record.response.outputs)}."
        return
    for key, answer in answers.items():
        if np.shape(answer)[:1] != (rows,):
            yield f"{name}: {key} has the shape {np.shape(answer)} for a batch of {rows}."
        elif is_exact and not _agree(answer, tf.make_ndarray(record.response.outputs[key])):
            yield f"{name}: {key} differs from what the model gives."


def _agree(answer: np.ndarray, expected: np.ndarray) -> bool:
    if answer.dtype.kind == "f" and answer.shape == expected.shape:
        return np.allclose(answer, expected, rtol=TOLERANCE, atol=TOLERANCE)
    return np.array_equal(answer, expected)


def faults(folder: str) -> Iterator[str]:
    path = os.path.join(folder, "assets.extra", "tf_serving_warmup_requests")
    records = [
        PredictionLog.FromString(data).predict_log for data in tf.compat.v1.io.tf_record_iterator(path)
    ]
    with open(os.path.join(folder, "assets.extra", "bert_tf.json"), "rb") as file:
        # In bfloat16, the rounding differs with the order of the sums.
        is_exact = json.load(file).get("precision") != "bfloat16"
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], folder)
        yield from graph_faults(meta_graph.graph_def)
        for record in records:
            name = record.request.model_spec.signature_name
            yield from signature_faults(name, meta_graph.signature_def[name])
            yield from answer_faults(session, meta_graph.signature_def[name], record, is_exact)


if __name__ == "__main__":
    try:
        found = list(faults(sys.argv[1]))
    except tf.errors.OpError as error:
        found = [f"It does not load and run: {error.message[:1000]}"]
    print("\n".join(found))
    sys.exit(bool(found))
