"""All that is decided about a training run before its first step."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching import TrainingData
from bert_tf.errors import UserError
from bert_tf.options.training import Hyperparameters, RunOptions
from bert_tf.tasks.base import BaseTask, Evaluation, Infer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """What the trainer needs, for fine-tuning and pretraining alike.

    Attributes:
        evaluate: scores the model during training, if `run` asks for that.
        objective: stands in for `task` in the training step, with further losses.
        evaluate_start: scores the model before the first step, if that is wanted.
        may_grow: whether more steps than a stored run has mean that it is to go on.
        chooses_precision: whether the steps may be taken in bfloat16 where that is quicker.
        follows_trial: whether a run without the validation rows came first.
        eval_name: what the log calls the data of `evaluate`.
        tolerance: a later step, whose rate is lower, counts as the best unless an earlier one beat it by more.
        deadline: the value of `time.monotonic()` at which training ends, however far it has come.
        later_steps: those of a run that is to follow this one, for the estimate of the time left.
        first_weights: makes the weights to begin with, in place of `start`'s. A resumed run never calls it.
        kept_weights: weights that the task does not use, and that the model folder keeps.
        notes: JSON values that the model folder stores.
    """

    task: BaseTask
    start: Checkpoint
    data: TrainingData
    hyperparameters: Hyperparameters
    run: RunOptions
    evaluate: Callable[[Infer], Evaluation]
    objective: Any = None
    evaluate_start: Callable[[Infer], Evaluation] | None = None
    may_grow: bool = True
    chooses_precision: bool = False
    follows_trial: bool = False
    eval_name: str = "eval"
    tolerance: float | None = None
    deadline: float = math.inf
    later_steps: int = 0
    first_weights: Callable[[], dict[str, np.ndarray]] | None = None
    kept_weights: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)

    def deciding_metric(self, evaluation: Evaluation) -> str:
        metric = self.run.best_metric or next(iter(evaluation.metrics))
        if metric not in evaluation.metrics:
            raise UserError(f"--best_metric={metric} is not one of {', '.join(evaluation.metrics)}.")
        return metric
