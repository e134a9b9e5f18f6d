"""What a student learns from a teacher. Each task that can be taught has a `Distiller` in its own folder.

The two models may have different tokenizers. So the teacher's outputs are first put on what both share: a text,
a word or a span of characters. They reach the batch as `teacher`, in the shape of the student's outputs.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.tables import Table
from bert_tf.modeling.model import Tensors
from bert_tf.tasks.base import Infer
from bert_tf.tasks.task import Task

# Softens both models' probabilities, so that the unlikely answers count too (Hinton et al., 2015).
TEMPERATURE = 2.0

Student = TypeVar("Student", bound=Task)


@dataclasses.dataclass
class Distiller(abc.ABC, Generic[Student]):
    """Turns a teacher's outputs into a student's targets.

    Attributes:
        student, teacher: the same task, each with its own tokenizer.
        run_teacher: runs the teacher's model.
        load_student: loads the student as it starts. None if it is made of the teacher's own layers.
    """

    needs_head: ClassVar[bool] = True  # Whether the teacher must have been trained for the task.

    student: Student
    teacher: Student
    run_teacher: Infer
    load_student: Callable[[], Infer] | None = None

    @staticmethod
    def teacher_options(student: Student, teacher: Checkpoint) -> dict[str, Any]:
        """The options under which the teacher's outputs line up with the student's. Stops if none can."""
        return {}

    def inherited_settings(self) -> dict[str, Any]:
        """The teacher's fields that the student needs too, to turn the same outputs into the same answers."""
        return {}

    @abc.abstractmethod
    def read(self, source: str | Table, files: Any) -> Any:
        """The records of a file whose labels, if it has any, are not used."""

    def examples(self, records: Sequence[Any]) -> Examples:
        """The student's examples of such records."""
        return self.student.examples(records)

    @abc.abstractmethod
    def targets(self, records: Any, examples: Examples) -> np.ndarray:
        """The teacher's outputs, with a row for each of the student's examples of these records."""

    def weights(self, examples: Examples) -> np.ndarray:
        return np.ones(batching.count(examples), np.float32)

    @staticmethod
    @abc.abstractmethod
    def loss(task: Student, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        """How far the student's outputs are from `batch["teacher"]`, in the shape of `weights`."""


def divergence(probabilities: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Kullback and Leibler's, over the last axis. The square keeps the gradient's size at any temperature."""
    own = tf.nn.log_softmax(logits / TEMPERATURE)
    each = tf.math.xlogy(probabilities, probabilities) - probabilities * own
    return TEMPERATURE**2 * tf.reduce_sum(each, axis=-1)
