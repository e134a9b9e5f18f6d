"""Writing and running an ONNX model."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.data.batching import Examples
from bert_tf.export import portable
from bert_tf.export.engine import Engine, threads
from bert_tf.modeling.model import Bert
from bert_tf.tasks.task import Task

_OPSET = 17
_AXES = {
    1: ["batch_size"],
    2: ["batch_size", "sequence_length"],
    3: ["batch_size", "num_choices", "sequence_length"],
}


def write(task: Task, model: Bert, precision: str, path: str) -> None:
    import onnx
    import tf2onnx
    from onnxruntime import quantization

    is_int8 = precision == "int8"
    function, specs = portable.traced(task, model, tf.int64, is_int8, smooths=is_int8)
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "false")  # Or it copies the model for each of its passes.
    # The model's heads may have TensorFlow's GELU.
    converted, _ = tf2onnx.convert.from_function(
        function, specs, opset=_OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
    )
    if missing := sorted({node.op_type for node in converted.graph.node if not onnx.defs.has(node.op_type)}):
        raise portable.lacks_ops("onnx", ", ".join(missing))
    for each in converted.graph.input:
        dimensions = each.type.tensor_type.shape.dim
        for dimension, name in zip(dimensions, _AXES[len(dimensions)], strict=True):
            dimension.dim_param = name
    _restore_gelu(converted.graph)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not is_int8:
        onnx.save(converted, path)
        return
    # Or the quantizer would ask for a step that fuses ops into ones that only ONNX Runtime has.
    onnx.helper.set_model_props(converted, {"onnx.quant.pre_process": "onnxruntime.quant"})
    # With all 8 bits in the weights, the sums would overflow on processors without VNNI.
    quantization.quantize_dynamic(
        converted, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
    )


def _restore_gelu(graph: Any) -> None:
    """TensorFlow turns the division before each Erf into a product, which ONNX Runtime does not fuse."""
    from onnx import numpy_helper

    constants = {each.name: each for each in graph.initializer if not each.dims}
    arguments = {node.input[0] for node in graph.node if node.op_type == "Erf"}
    for node in (node for node in graph.node if node.op_type == "Mul" and node.output[0] in arguments):
        for value, factor in (list(node.input), list(node.input)[::-1]):
            if factor in constants:
                divisor = np.reciprocal(numpy_helper.to_array(constants[factor]))
                graph.initializer.append(numpy_helper.from_array(np.asarray(divisor), f"{node.name}/divisor"))
                node.op_type, node.input[:] = "Div", [value, graph.initializer[-1].name]
    used = {name for node in graph.node for name in node.input}
    for name in set(constants) - used:
        graph.initializer.remove(constants[name])


def _erfc(graph: Any, node: Any, name: str, args: Any) -> None:
    one = graph.make_const(f"{name}/one", np.float32(1).reshape(()))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


class OnnxEngine(Engine):
    """ONNX Runtime packs the weights once, as they load."""

    def __init__(self, path: str, precision: str) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads()
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = {
            each.name: (portable.INPUT_NAMES[each.name], np.int64) for each in self._session.get_inputs()
        }
        self.shapes = {
            each.name: [n if isinstance(n, int) else None for n in each.shape]
            for each in self._session.get_outputs()
        }
        # A call's activations share one scale, so an answer would depend on its neighbours.
        if precision == "int8":
            self.most_rows = 1

    def run(self, inputs: Examples) -> Examples:
        return dict(zip(self.shapes, self._session.run(None, inputs), strict=True))
