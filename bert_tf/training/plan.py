"""All that a binary decides about a training run."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching import TrainingData
from bert_tf.errors import UserError
from bert_tf.modeling.bert import Bert
from bert_tf.tasks.task import Evaluation, Infer, Task
from bert_tf.tasks.weights import snapshot
from bert_tf.training.optimizer import Recipe

Evaluate = Callable[[Infer], Evaluation]


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    gradient_accumulation_steps: int = 1
    recompute_activations: bool = False
    save_checkpoints_steps: int = 1000
    keep_checkpoint_max: int = 2
    iterations_per_loop: int = 1000
    eval_every_steps: int | None = None
    eval_batch_size: int = 8
    keep_best_model: bool = False
    early_stopping_patience: int | None = None
    best_metric: str | None = None
    num_restarts: int = 1
    overwrite_output_dir: bool = False


@dataclasses.dataclass(frozen=True)
class Plan:
    task: Task
    start: Checkpoint
    data: TrainingData
    recipe: Recipe
    options: TrainOptions
    evaluate: Evaluate  # Called only if the options ask for it.
    scores_start: bool = False  # Whether to evaluate before the first step.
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


def merit(metric: str, value: float) -> float:
    """Higher is better."""
    return -value if metric.endswith("loss") else value
