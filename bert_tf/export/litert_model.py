"""Writing and running a LiteRT model."""

import re
import threading

import tensorflow as tf

from bert_tf import files, internals
from bert_tf.data.batching import Examples
from bert_tf.export import portable
from bert_tf.export.engine import Engine, threads
from bert_tf.modeling.model import Bert
from bert_tf.modeling.weights import named_weights
from bert_tf.tasks.task import Task


def write(task: Task, model: Bert, precision: str, path: str) -> None:
    root = tf.train.Checkpoint(weights=[weight.value for weight in named_weights(model).values()])
    function, _ = portable.traced(task, model, tf.int32, precision == "int8")
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], root)
    # A scale for each column of a matrix, and on each call one for each token. The converter also moves each
    # LayerNorm's gains, which make BERT's largest activations, into the matrix that follows.
    if precision == "int8":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    try:
        with internals.without_standard_error():
            content = converter.convert()
    except Exception as error:  # Its class is private, and its message holds the whole graph.
        if missing := re.findall(r"'tf\.(\w+)' op is neither", str(error)):
            raise portable.lacks_ops("litert", ", ".join(sorted(set(missing)))) from None
        raise
    files.write(path, content)


class LiteRtEngine(Engine):
    """XNNPACK packs the weights once, as they load. A new shape only moves the buffers."""

    def __init__(self, path: str) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with internals.without_standard_error():
            self._interpreter = Interpreter(path, num_threads=threads())
            self._interpreter.allocate_tensors()
        self._runner, self._lock = self._interpreter.get_signature_runner(), threading.Lock()
        inputs = self._runner.get_input_details()
        self.inputs = {name: (portable.INPUT_NAMES[name], inputs[name]["dtype"]) for name in inputs}
        outputs = self._runner.get_output_details()
        self.shapes = {
            name: [n if n > 0 else None for n in outputs[name]["shape_signature"]] for name in outputs
        }

    def run(self, inputs: Examples) -> Examples:
        with self._lock:  # An interpreter has one set of buffers.
            return self._runner(**inputs)
