"""Writing an ONNX model."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.export import portable, precision
from bert_tf.modeling.model import Bert
from bert_tf.runtime.engines import ROUNDS_EACH_TOKEN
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

    # The converter needs over thirty times the memory of its graph, so the matrices are put in afterwards.
    matrices: dict[str, np.ndarray] = {}
    function = portable.traced(task, model, tf.int64, form, matrices)
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "false")  # Or it copies the model for each of its passes.
    # The model's heads may have TensorFlow's GELU.
    converted, _ = tf2onnx.convert.from_function(
        function, function.input_signature, opset=_OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
    )
    missing = sorted({node.op_type for node in converted.graph.node if not onnx.defs.has(node.op_type)})
    if missing:
        raise portable.lacks_ops("onnx", ", ".join(missing))
    for each in list(converted.graph.input):
        if each.name in matrices:
            converted.graph.initializer.append(
                onnx.numpy_helper.from_array(matrices.pop(each.name), each.name)
            )
            converted.graph.input.remove(each)
            continue
        dimensions = each.type.tensor_type.shape.dim
        for dimension, name in zip(dimensions, _AXES[len(dimensions)], strict=True):
            dimension.dim_param = name
    _restore_gelu(converted.graph)
    return converted.SerializeToString()


def write(converted: bytes, int8_products: Collection[str], path: str) -> None:
    import onnx

    model, marks = onnx.load_from_string(converted), [precision.input_name(name) for name in int8_products]
    graph, nodes = model.graph, []
    for node in list(graph.node):
        is_rounded = node.op_type == "MatMul" and any(mark in node.input[0] for mark in marks)
        nodes += _int8_product(graph, node) if is_rounded else [node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    _drop_unused_constants(graph)
    onnx.helper.set_model_props(model, {ROUNDS_EACH_TOKEN: "true"})
    files.write(path, model.SerializeToString())


def _int8_product(graph: Any, product: Any) -> list[Any]:
    """The nodes that replace a MatMul of `[tokens, inputs]` with a constant.

    ONNX Runtime's own quantizer gives all of a call's tokens one scale, so an answer would depend on the other
    texts in its batch. Here each token has its own.
    """
    from onnx import TensorProto, helper, numpy_helper

    inputs, kernel_name = product.input
    [kernel] = [numpy_helper.to_array(each) for each in graph.initializer if each.name == kernel_name]
    # With all 8 bits in the weights, the sums would overflow on processors without VNNI.
    scales = np.maximum(np.abs(kernel).max(axis=0), 1e-30) / np.float32(63)
    constants = {
        "kernel": np.round(kernel / scales).astype(np.int8),
        "scales": scales / np.float32(127),
        "step": np.float32(1 / 127),
        "zero": np.uint8(128),
        "least": np.float32(1e-12),
    }
    steps: list[tuple[str, list[str], str, dict[str, Any]]] = [
        ("Abs", [inputs], "sizes", {}),
        ("ReduceMax", ["sizes"], "largest", {"axes": [1]}),
        ("Max", ["largest", "least"], "range", {}),
        ("Div", [inputs, "range"], "shares", {}),
        ("QuantizeLinear", ["shares", "step", "zero"], "bytes", {}),
        ("MatMulInteger", ["bytes", "kernel", "zero"], "sums", {}),
        ("Cast", ["sums"], "floats", {"to": TensorProto.FLOAT}),
        ("Mul", ["floats", "scales"], "scaled", {}),
        ("Mul", ["scaled", "range"], product.output[0], {}),
    ]

    def own(name: str) -> str:
        return name if name in (inputs, product.output[0]) else f"{product.name}/{name}"

    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(each), own(name)) for name, each in constants.items()
    )
    return [
        helper.make_node(op, list(map(own, names)), [own(output)], **settings)
        for op, names, output, settings in steps
    ]


def _drop_unused_constants(graph: Any) -> None:
    used = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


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


def _erfc(graph: Any, node: Any, name: str, args: Any) -> None:
    """ONNX has no erfc, which is 1 - erf."""
    one = graph.make_const(f"{name}/one", np.float32(1).reshape(()))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
