"""All that a binary decides about a training run."""

import dataclasses
from collections.abc import Callable

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching import TrainingData
from bert_tf.errors import UserError
from bert_tf.tasks.task import Evaluation, Infer, Task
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

    def deciding_metric(self, evaluation: Evaluation) -> str:
        metric = self.options.best_metric or next(iter(evaluation.metrics))
        if metric not in evaluation.metrics:
            raise UserError(f"--best_metric={metric} is not one of {', '.join(evaluation.metrics)}.")
        return metric


def merit(metric: str, value: float) -> float:
    """Higher is better."""
    return -value if metric.endswith("loss") else value
