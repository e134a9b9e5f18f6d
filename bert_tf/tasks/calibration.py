"""Correcting a trained head's probabilities, by examples that it has not seen."""

import dataclasses
from typing import Any, TypeVar

import numpy as np

from bert_tf.modeling.model import Bert
from bert_tf.tasks.base import BaseTask

TaskType = TypeVar("TaskType", bound=BaseTask)

SCALES = (0.1, 10.0)  # The range of 1 / temperature.


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The head `classifier` is to give `outputs * scale + shift`. A stopped run stores this as JSON."""

    scale: float | list[float] | None = None
    shift: float | list[float] = 0.0
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # New values of the task's fields.

    def apply(self, task: TaskType, model: Bert) -> TaskType:
        """Folds the scale and the shift into the model's head, and returns the task with the new settings."""
        if self.scale is not None:
            head = model.heads["classifier"]
            scale, shift = np.asarray(self.scale, np.float32), np.asarray(self.shift, np.float32)
            head.kernel.assign(head.kernel.numpy() * scale)
            head.bias.assign(head.bias.numpy() * scale + shift)
            if "columns" in model.heads:  # It adds to the same outputs.
                table = model.heads["columns"].embeddings
                table.assign(table.numpy() * scale)
        return self.with_settings(task)

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        """What the head would give after `apply`."""
        return logits if self.scale is None else (logits * self.scale + self.shift).astype(np.float32)

    def with_settings(self, task: TaskType) -> TaskType:
        settings: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in self.settings.items()
        }
        return dataclasses.replace(task, **settings)


def softmax_scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """The inverse of the temperature (Guo et al., 2017), for logits `[n, classes]`."""
    from scipy import optimize, special

    # With no mistake among the examples, the best scale would be infinite. So one is imagined: half a row
    # whose label is the runner-up.
    true, second = logits[np.arange(len(labels)), labels], np.partition(logits, -2, axis=1)[:, -2]
    second = np.maximum(second, true - 100)  # A row may have only one real choice.
    target = np.mean(true + (second - true) / (2 * len(labels) + 2))

    def loss(scale: float) -> float:
        return special.logsumexp(logits * np.float32(scale), axis=1).mean() - scale * target

    return round(float(optimize.minimize_scalar(loss, bounds=SCALES, options={"xatol": 1e-3}).x), 3)


def sigmoid_scale(logits: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """One scale and one shift for all labels, fitted to Platt's (1999) softened targets."""
    from scipy import optimize

    positives, negatives = truth.sum(), truth.size - truth.sum()
    targets = np.where(truth, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss(values: np.ndarray) -> float:
        scaled = logits.astype(float) * values[0] + values[1]
        return np.sum(np.logaddexp(0, scaled) - targets * scaled) / len(truth)

    scale, shift = optimize.minimize(loss, [1.0, 0.0], bounds=[SCALES, (-10, 10)]).x
    return round(float(scale), 3), round(float(shift), 3)
