"""Writing a LiteRT model."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import files, internals
from bert_tf.export import portable, precision
from bert_tf.modeling.model import Bert
from bert_tf.modeling.weights import named_weights
from bert_tf.tasks.task import Task

_INT8_PRODUCT_VERSION = 12  # Of the op FULLY_CONNECTED, from which it takes a scale for each output.


def convert(task: Task, model: Bert, form: portable.Form) -> bytes:
    """The model with its products in float32. It uses `model` up."""
    root = tf.train.Checkpoint(weights=[weight.value for weight in named_weights(model).values()])
    function = portable.traced(task, model, tf.int32, form)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], root)
    try:
        with internals.without_standard_error():
            return converter.convert()
    except Exception as error:  # Its class is private, and its message holds the whole graph.
        missing = re.findall(r"'tf\.(\w+)' op is neither", str(error))
        if missing:
            raise portable.lacks_ops("litert", ", ".join(sorted(set(missing)))) from None
        raise


def write(converted: bytes, int8_products: Collection[str], path: str) -> None:
    """The converter can round all matrices or none, so the chosen ones are rounded here."""
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    model: Any = flatbuffer_utils.convert_bytearray_to_object(converted)
    graph = model.subgraphs[0]
    marks = [precision.input_name(name).encode() for name in int8_products]
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        if code.builtinCode != schema.BuiltinOperator.FULLY_CONNECTED:
            continue
        inputs, kernel = (graph.tensors[index] for index in operator.inputs[:2])
        if any(mark in inputs.name for mark in marks):
            # An int8 kernel makes the op round its inputs too, with a scale for each token on each call.
            buffer = model.buffers[kernel.buffer]
            numbers, scales = precision.quantized(buffer.data.view(np.float32).reshape(kernel.shape), axis=1)
            buffer.data, kernel.type = numbers.view(np.uint8).ravel(), schema.TensorType.INT8
            kernel.quantization = schema.QuantizationParametersT()
            kernel.quantization.scale, kernel.quantization.zeroPoint = (
                scales.ravel(),
                np.zeros(len(scales), np.int64),
            )
            operator.builtinOptions.asymmetricQuantizeInputs = True
            code.version = _INT8_PRODUCT_VERSION
    _name_ports(graph, model.signatureDefs[0])
    files.write(path, bytes(flatbuffer_utils.convert_object_to_bytearray(model)))


def _name_ports(graph: Any, signature: Any) -> None:
    """On phones, inputs and outputs are often taken by position, and the converter's order is arbitrary."""
    signature.inputs.sort(key=lambda port: list(portable.INPUT_NAMES).index(port.name.decode()))
    signature.outputs.sort(key=lambda port: port.name)
    graph.inputs = [port.tensorIndex for port in signature.inputs]
    graph.outputs = [port.tensorIndex for port in signature.outputs]
    for port in (*signature.inputs, *signature.outputs):
        graph.tensors[port.tensorIndex].name = port.name
