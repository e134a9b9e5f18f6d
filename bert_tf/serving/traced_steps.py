"""A task's `encode` and `decode` as graphs, since op by op they would take longer than a small model."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.modeling.bert import Tensors
from bert_tf.tasks.task import Task

_SMALL_REQUEST = 64  # Inputs for which waking TensorFlow's threads would take longer than the work.


class TracedSteps:
    def __init__(self, task: Task) -> None:
        self.encode, self.decode = _Graph(task.encode), _Graph(task.decode)


class _Graph:
    """A function of dicts of tensors, for any number of rows. It is traced on its second call, if one comes."""

    def __init__(self, function: Callable[..., Tensors]) -> None:
        self._function = function
        self._traced: dict[Any, Any] = {}

    def __call__(self, *groups: Any) -> Tensors:
        key = tuple((name, tuple(values.shape)[1:]) for group in groups for name, values in group.items())
        if key not in self._traced:
            self._traced[key] = None
            return self._function(*groups)
        values = [tf.convert_to_tensor(each) for group in groups for each in group.values()]
        self._traced[key] = self._traced[key] or self._trace(list(map(list, groups)), values)
        executor = "SINGLE_THREADED_EXECUTOR" if len(values[0]) <= _SMALL_REQUEST else ""
        with tf.experimental.function_executor_type(executor):
            return self._traced[key](*values)

    def _trace(self, names: list[list[str]], values: list[tf.Tensor]) -> Any:
        def call(*flat: tf.Tensor) -> Tensors:
            each = iter(flat)
            return dict(self._function(*({name: next(each) for name in group} for group in names)))

        specs = [tf.TensorSpec([None, *each.shape[1:]], each.dtype) for each in values]
        with tf.device("CPU:0"):
            return tf.function(call, autograph=False).get_concrete_function(*specs)
