"""Writing an ONNX model."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.export import portable, precision
from bert_tf.modeling.model import Bert
from bert_tf.tasks.task import Task

_OPSET = 17
_AXES = {
    1: ["batch_size"],
    2: ["batch_size", "sequence_length"],
    3: ["batch_size", "num_choices", "sequence_length"],
}


def convert(task: Task, model: Bert, form: portable.Form) -> bytes:
    """The model with its products in float32. It uses `model` up."""
    import onnx
    import tf2onnx

    function = portable.traced(task, model, tf.int64, form)
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "false")  # Or it copies the model for each of its passes.
    # The model's heads may have TensorFlow's GELU.
    converted, _ = tf2onnx.convert.from_function(
        function, function.input_signature, opset=_OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
    )
    missing = sorted({node.op_type for node in converted.graph.node if not onnx.defs.has(node.op_type)})
    if missing:
        raise portable.lacks_ops("onnx", ", ".join(missing))
    for each in converted.graph.input:
        dimensions = each.type.tensor_type.shape.dim
        for dimension, name in zip(dimensions, _AXES[len(dimensions)], strict=True):
            dimension.dim_param = name
    _restore_gelu(converted.graph)
    return converted.SerializeToString()


def write(converted: bytes, int8_products: Collection[str], path: str) -> None:
    import onnx
    from onnxruntime import quantization

    model, marks = onnx.load_from_string(converted), [precision.input_name(name) for name in int8_products]
    nodes = [node for node in model.graph.node if node.op_type == "MatMul"]
    chosen = [node.name for node in nodes if any(mark in node.input[0] for mark in marks)]
    if not chosen:
        files.write(path, converted)
        return
    # Or the quantizer would ask for a step that fuses ops into ones that only ONNX Runtime has.
    onnx.helper.set_model_props(model, {"onnx.quant.pre_process": "onnxruntime.quant"})
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # With all 8 bits in the weights, the sums would overflow on processors without VNNI.
    quantization.quantize_dynamic(
        model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=chosen
    )


def _restore_gelu(graph: Any) -> None:
    """TensorFlow turns the division before each Erf into a product, which ONNX Runtime does not fuse."""
    from onnx import numpy_helper

    constants = {each.name: each for each in graph.initializer if not each.dims}
    arguments = {node.input[0] for node in graph.node if node.op_type == "Erf"}
    products = [node for node in graph.node if node.op_type == "Mul" and node.output[0] in arguments]
    for node in products:
        for value, factor in (list(node.input), list(node.input)[::-1]):
            if factor in constants:
                divisor = np.reciprocal(numpy_helper.to_array(constants[factor]))
                graph.initializer.append(numpy_helper.from_array(np.asarray(divisor), f"{node.name}/divisor"))
                node.op_type, node.input[:] = "Div", [value, graph.initializer[-1].name]
    used = {name for node in graph.node for name in node.input}
    for name in set(constants) - used:
        graph.initializer.remove(constants[name])


def _erfc(graph: Any, node: Any, name: str, args: Any) -> None:
    """ONNX has no erfc, which is 1 - erf."""
    one = graph.make_const(f"{name}/one", np.float32(1).reshape(()))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
