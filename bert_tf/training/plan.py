"""All that is decided about a training run before it starts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching import TrainingData
from bert_tf.errors import UserError
from bert_tf.modeling.model import Bert
from bert_tf.options.training import Recipe, TrainOptions
from bert_tf.tasks.base import BaseTask, Evaluate, Evaluation
from bert_tf.tasks.weights import snapshot


@dataclasses.dataclass(frozen=True)
class Plan:
    task: BaseTask
    start: Checkpoint
    data: TrainingData
    recipe: Recipe
    options: TrainOptions
    evaluate: Evaluate  # Called only if the options ask for it.
    _: dataclasses.KW_ONLY
    objective: Any = None  # Stands in for `task` in the training step, with other losses.
    scores_start: bool = False  # Whether to evaluate before the first step.
    may_grow: bool = True  # Whether more steps than a stored run has mean that it is to go on.
    eval_name: str = "eval"  # What the log calls the data of `evaluate`.
    # A later step, whose rate is lower, counts as the best unless an earlier one scored more than this above it.
    tolerance: float | None = None
    # Makes the weights to start from, in place of `start`'s. A resumed run never calls it.
    initial_weights: Callable[[], dict[str, np.ndarray]] | None = None
    # Stored with the model: weights that the task does not use, and JSON values.
    kept_weights: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)

    def snapshot(self, model: Bert, step: int) -> Checkpoint:
        taken = snapshot(self.task, model, step)
        return dataclasses.replace(
            taken, weights=taken.weights | self.kept_weights, settings=taken.settings | self.notes
        )

    def deciding_metric(self, evaluation: Evaluation) -> str:
        metric = self.options.best_metric or next(iter(evaluation.metrics))
        if metric not in evaluation.metrics:
            raise UserError(f"--best_metric={metric} is not one of {', '.join(evaluation.metrics)}.")
        return metric
