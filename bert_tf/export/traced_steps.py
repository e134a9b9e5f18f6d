"""A task's `encode` and `decode` as graphs, since op by op they would take longer than a small model."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import internals
from bert_tf.modeling.model import Tensors
from bert_tf.tasks import catalog
from bert_tf.tasks.task import Task


class TracedSteps:
    """For a built-in task they give NumPy arrays. A user's may need tensors, or resources such as lookup tables."""

    def __init__(self, task: Task) -> None:
        self.encode, self.decode = (_Graph(step, is_built_in(task)) for step in (task.encode, task.decode))


def is_built_in(task: Task) -> bool:
    return type(task) in catalog.TASKS.values()


class _Graph:
    """A function of dicts of tensors, for any number of rows. It is traced on its second call, if one comes."""

    def __init__(self, function: Callable[..., Tensors], in_session: bool) -> None:
        self._function, self._in_session = function, in_session
        self._traced: dict[Any, Any] = {}

    def __call__(self, *groups: Any) -> Tensors:
        arrays = [
            each.numpy() if isinstance(each, tf.Tensor) else each
            for group in groups
            for each in group.values()
        ]
        key = (*map(tuple, groups), *(each.shape[1:] for each in arrays))
        if key not in self._traced:
            self._traced[key] = None
            return self._function(*tf.nest.map_structure(tf.convert_to_tensor, groups))
        self._traced[key] = self._traced[key] or self._trace(list(map(list, groups)), arrays)
        return self._traced[key](*arrays)

    def _trace(self, names: list[list[str]], arrays: list[np.ndarray]) -> Callable[..., Tensors]:
        def call(*flat: tf.Tensor) -> Tensors:
            each = iter(flat)
            return dict(self._function(*({name: next(each) for name in group} for group in names)))

        specs = [tf.TensorSpec([None, *each.shape[1:]], tf.as_dtype(each.dtype)) for each in arrays]
        with tf.device("CPU:0"):
            # Through `partial`, or TensorFlow would count all tasks' traces as one function's, and warn.
            function = tf.function(functools.partial(call), autograph=False).get_concrete_function(*specs)
        return _in_session(function) if self._in_session else function


def _in_session(function: Any) -> Callable[..., Tensors]:
    """On the caller's thread and without eager tensors, a short text takes a quarter of the time."""
    with tf.Graph().as_default() as graph:
        own = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
        inputs = [tf.compat.v1.placeholder(each.dtype, each.shape) for each in own]
        values = [*inputs, *(tf.constant(each.numpy()) for each in function.captured_inputs)]
        outputs = tf.import_graph_def(
            function.graph.as_graph_def(),
            {each.name: value for each, value in zip(function.inputs, values, strict=True)},
            [each.name for each in function.outputs],
        )
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
    run = internals.session_callable(tf.compat.v1.Session(graph=graph, config=config), inputs, outputs)
    order = sorted(function.structured_outputs)  # That of `function.outputs`.
    names = list(function.structured_outputs)

    def call(*arrays: np.ndarray) -> Tensors:
        found = dict(zip(order, run(*arrays), strict=True))
        return {name: found[name] for name in names}

    return call
