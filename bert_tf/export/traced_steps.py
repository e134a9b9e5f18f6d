"""A task's `encode` and `decode` as graphs, since op by op they would take longer than a small model."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.modeling.model import Tensors
from bert_tf.tasks.task import Task


class TracedSteps:
    def __init__(self, task: Task) -> None:
        self.encode, self.decode = _Graph(task.encode), _Graph(task.decode)


class _Graph:
    """A function of dicts of arrays. It is traced on its second call, since tracing costs more than one call."""

    def __init__(self, function: Callable[..., Tensors]) -> None:
        self._function = function
        # By the names, types and shapes of the arguments, but for their rows.
        self._traced: dict[str, Any] = {}

    def __call__(self, *arguments: Any) -> Tensors:
        tensors = tf.nest.map_structure(tf.convert_to_tensor, arguments)
        key = str([(name, each.dtype, each.shape[1:]) for group in tensors for name, each in group.items()])
        if key not in self._traced:
            self._traced[key] = None
            return self._function(*tensors)
        if self._traced[key] is None:
            specs = tf.nest.map_structure(
                lambda each: tf.TensorSpec([None, *each.shape[1:]], each.dtype), tensors
            )
            # Through `partial`, or TensorFlow would count all tasks' traces as one function's, and warn.
            function = tf.function(functools.partial(self._function), autograph=False)
            self._traced[key] = function.get_concrete_function(*specs)
        return self._traced[key](*tensors)
