"""Traces every task's loop as a TPU and as a GPU would run it, and prints what the graphs hold, as JSON.

It is a script because it needs eight logical CPUs. TPUStrategy takes them for its cores, and no resolver is made.
"""

import contextlib
import functools
import json
import sys
import types
from pathlib import Path
from unittest import mock

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 8
)

from bert_tf.devices import tpu  # noqa: E402
from bert_tf.devices.inference import Inference  # noqa: E402
from tests import samples  # noqa: E402
from tests.modeling.test_architectures import SUCCESSORS  # noqa: E402
from tests.training.steps import set_up  # noqa: E402

FROM_THE_HOST = ("Const", "Placeholder", "IteratorGetNext")


class CoreName(str):
    """A CPU's name, which passes TPUStrategy's test for a core's."""

    def __contains__(self, part):
        return part == "device:TPU:" or super().__contains__(part)


def tpu_strategy(*_):
    cores = [
        types.SimpleNamespace(name=CoreName(f"/job:localhost/replica:0/task:0{cpu.name}"))
        for cpu in tf.config.list_logical_devices()
    ]
    metadata = types.SimpleNamespace(devices=cores, num_cores=8, num_hosts=1, num_of_cores_per_host=8)
    return tf.distribute.TPUStrategy(types.SimpleNamespace(get_tpu_system_metadata=lambda: metadata))


def nodes_within(nodes, functions):
    """The nodes, and those of the functions that they call."""
    for node in nodes:
        yield node
        for value in node.attr.values():
            for function in (value.func, *value.list.func):
                if function.name:
                    yield from nodes_within(functions[function.name].node_def, functions)


def has_kernel(node, devices):
    return kernel_of(node, devices) is not None


def kernel_of(node, devices):
    fitting = (
        kernel
        for device in devices
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
        if kernel.device_type == device
        and all(
            node.attr[limit.name].type in limit.allowed_values.list.type
            for limit in kernel.constraint
            if node.attr[limit.name].WhichOneof("value") == "type"
        )
    )
    return next(fitting, None)


def argument_names(node, arguments):
    """The name of the argument that each of a node's inputs, or outputs, belongs to."""
    for each in arguments:
        count = node.attr[each.number_attr].i if each.number_attr else 1
        yield from [each.name] * (
            len(node.attr[each.type_list_attr].list.type) if each.type_list_attr else count
        )


def copies_to_host(nodes):
    """The edges among one graph's nodes from a GPU kernel's output to an input that a kernel reads on the host.

    GPU kernels keep shapes, seeds and most int32 tensors on the host, and the host waits for each such copy.
    """
    by_name, found = {node.name: node for node in nodes}, []
    for node in nodes:
        kernel = kernel_of(node, ["GPU", "DEFAULT"])
        names = argument_names(node, op_def_registry.get(node.op).input_arg)
        for argument, source in zip(names, node.input, strict=False):
            name, *place = source.split(":")
            if name not in by_name or not kernel or argument not in kernel.host_memory_arg:
                continue
            producer = by_name[name]
            its_kernel = kernel_of(producer, ["GPU", "DEFAULT"])
            outputs = list(argument_names(producer, op_def_registry.get(producer.op).output_arg))
            output = place[0] if len(place) == 2 else outputs[int(place[0]) if place else 0]
            is_on_gpu = its_kernel and its_kernel.device_type == "GPU"
            if is_on_gpu and producer.op not in FROM_THE_HOST and output not in its_kernel.host_memory_arg:
                found.append(f"{producer.name} ({producer.op}) to {node.op}")
    return found


def loop_nodes(setup):
    """The nodes of the loop's body, and the graph's functions."""
    graph = setup.step.trace(setup.batches.take(range(2)).replicas).graph.as_graph_def(add_shapes=True)
    functions = {function.signature.name: function for function in graph.library.function}
    (loop,) = [node for node in graph.node if node.op == "While"]
    return functions[loop.attr["body"].func.name].node_def, functions


def on_tpu(name, folder, **options):
    with mock.patch.object(tpu, "connect", tpu_strategy):
        setup = set_up(name, folder, use_tpu=True, batch_size=128, parts=2, dropout=0.1, **options)
    body, functions = loop_nodes(setup)
    # Only tensorflow-tpu lists the TPU compiler's kernels. The stock wheel has the same compiler's for CPUs.
    listed = {kernel.device_type for kernel in kernels.get_registered_kernels_for_op("MatMul").kernel}
    compiler = "XLA_TPU_JIT" if "XLA_TPU_JIT" in listed else "XLA_CPU_JIT"
    compiled = [node for node in body if "_tpu_replicate" in node.attr]
    inputs = [node for node in body if node.op == "TPUReplicatedInput" and node.attr["T"].type != tf.resource]
    return {
        "replicas": [node.attr["num_replicas"].i for node in body if node.op == "TPUReplicateMetadata"],
        "compiler": compiler,
        "packed": setup.batches.capacity is not None,
        "fixed": [
            tf.TensorShape(node.attr["_output_shapes"].list.shape[0]).is_fully_defined() for node in inputs
        ],
        "ops": sorted({node.op for node in nodes_within(compiled, functions)}),
        "lacking": sorted(
            {node.op for node in nodes_within(compiled, functions) if not has_kernel(node, [compiler])}
        ),
    }


def on_gpu(name, folder, **options):
    setup = set_up(name, folder, num_gpus=0, dropout=0.1, **options)
    task, setup.devices.keeps_gradients_sparse = setup.task, False
    infer = Inference(setup.devices, functools.partial(task.forward, setup.model), task.forward_inputs, 64)
    infer(setup.examples)
    [batch] = (function.graph.as_graph_def() for function in infer.traced.values())
    batch_functions = {function.signature.name: function for function in batch.library.function}
    with mock.patch.object(tf.config, "get_visible_devices", lambda kind: [object()]):  # As the BiLSTM asks.
        step = loop_nodes(setup)
    found = {}
    for part, (nodes, functions) in {"step": step, "batch": (batch.node, batch_functions)}.items():
        everything = list(nodes_within(nodes, functions))
        found[part] = {
            "ops": sorted({node.op for node in everything}),
            "lacking": sorted({node.op for node in everything if not has_kernel(node, ["GPU", "DEFAULT"])}),
            "copies": sorted(set(copies_to_host(nodes))),
        }
    return found


if __name__ == "__main__":
    with contextlib.suppress(tf.errors.NotFoundError):  # tensorflow-tpu cannot go on to run it on a CPU.
        tf.function(lambda: tf.ones(1), jit_compile=True)()  # XLA registers its kernels on first use.
    found = {}
    for task in samples.TASK_NAMES:
        options = {"optimizer": "muon"} if task == "pretraining" else {}
        found[task] = {
            "tpu": on_tpu(task, Path(sys.argv[1]), **options),
            "gpu": on_gpu(task, Path(sys.argv[1]), **options),
        }
    for family in SUCCESSORS:
        found[family] = {"gpu": on_gpu("classification", Path(sys.argv[1]), family=family)}
    faulty = tf.function(lambda ids: tf.reshape(tf.gather(ids, ids), [-1, 1])).get_concrete_function(
        tf.range(2)
    )
    found["an int32 gather that is reshaped"] = copies_to_host(faulty.graph.as_graph_def().node)
    print(json.dumps(found))
