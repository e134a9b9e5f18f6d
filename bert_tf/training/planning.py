"""From a prepared fine-tuning run to its plan: the validation rows, the number of steps and what is stored."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from bert_tf.checkpoints.name_table import top_layer
from bert_tf.data import batching
from bert_tf.data.batching import Examples, TrainingData
from bert_tf.data.hold_out import validation_split
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import options_of
from bert_tf.options.fine_tuning import FineTuningHyperparameters, FineTuningOptions, FineTuningRun
from bert_tf.options.training import LENGTHS
from bert_tf.tasks import mean_layer, recipe
from bert_tf.tasks.base import Evaluation, Infer
from bert_tf.tasks.calibration import Calibration
from bert_tf.tasks.task import Task, score_examples
from bert_tf.text.tokenizer import TextTokenizer
from bert_tf.training import freezing, start
from bert_tf.training.plan import Plan
from bert_tf.training.preparation import Prepared

_POINTS_ON_CURVE = 5
# Beside the hyperparameters and the task's fields, the model folder notes these if the user gave them.
_NOTED = (
    "num_train_epochs",
    "warmup_proportion",
    "validation_fraction",
    "refit",
    "keep_best_model",
    "mine_negatives",
    "keep_layers",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuningPlan(Plan):
    task: Task
    run: FineTuningRun
    examples: Examples  # The labelled ones to train on or, if there are none, the unlabelled ones.
    validation: Examples
    num_examples: int  # Labelled or not.
    num_unlabelled: int
    trial: Calibration | None  # What an earlier run without the validation rows found.
    rescaling: Calibration | None  # As in `TrainingSetup`.


def make_plan(prepared: Prepared, devices: Devices, trial: Calibration | None = None) -> FineTuningPlan:
    """After a `trial`, the plan trains on all the rows, and has none to validate on."""
    options, distillation, examples = prepared.options, prepared.distillation, prepared.data.examples
    is_held = np.zeros(batching.count(examples), bool)
    if examples and not trial:
        is_held[_validation_rows(prepared)] = True
    validation = batching.select(examples, is_held) if is_held.any() else {}
    kept = batching.select(examples, ~is_held) if validation else examples

    unlabelled = distillation.unlabelled if distillation else {}
    setup = prepared.task.for_training(kept or unlabelled, prepared.start, options, devices)
    task, kept = setup.task, setup.examples if kept else {}
    if distillation:
        data, objective = distillation.training_data(task, kept, is_held)
    else:
        data, objective = TrainingData.in_memory(kept), None

    num_examples = batching.count(kept) + batching.count(unlabelled)
    steps_an_epoch = num_examples / options.hyperparameters.train_batch_size
    hyperparameters = _with_steps(options, steps_an_epoch)
    freezing.check(hyperparameters, mean_layer.removed(prepared.start).config)
    validates = bool(validation) and not options.watches_eval_data
    evaluate: Callable[[Infer], Evaluation] = functools.partial(task.evaluate, prepared.data)
    if validates:
        evaluate = functools.partial(score_examples, task, validation)
    return FineTuningPlan(
        task=task,
        start=setup.start,
        data=data,
        hyperparameters=hyperparameters,
        run=_with_evaluations(
            options, validates, steps_an_epoch, hyperparameters.num_train_steps, is_refit=trial is not None
        ),
        evaluate=evaluate,
        objective=objective,
        follows_trial=trial is not None,
        eval_name="validation" if validates else "eval",
        may_grow=bool(LENGTHS.intersection(options.explicit)),
        tolerance=_tolerance(options, validation) if validates else None,
        first_weights=setup.first_weights,
        kept_weights={
            name: value for name, value in setup.start.weights.items() if top_layer(name) in task.kept_layers
        },
        notes=_notes(options, task, trial),
        examples=setup.examples,
        num_examples=num_examples,
        validation=validation,
        num_unlabelled=batching.count(unlabelled),
        trial=trial,
        rescaling=setup.rescaling,
    )


def _validation_rows(prepared: Prepared) -> list[int]:
    options, data = prepared.options, prepared.data
    if not options.run.validation_fraction:
        return []
    texts = _spelled(prepared.task.tokenizer, data.examples["input_ids"])
    classes = data.examples[data.stratify_by] if data.stratify_by else None
    fewest = 1 if _user_selects(options) and not options.watches_eval_data else recipe.ENOUGH_TO_CHOOSE
    return validation_split(texts, classes, options.run.validation_fraction, options.seed, fewest).held


def _spelled(tokenizer: TextTokenizer, ids: np.ndarray) -> list[str]:
    """Each example's text, from its tokens. An example may be one window of a record, or several texts."""
    pieces = [re.sub(r"^(##|Ġ|▁)", "", piece) for piece in tokenizer.vocab]
    rows = ids.reshape(len(ids), -1)
    return ["".join([pieces[id] for id in row[row > 0].tolist()]) for row in rows]


def _user_selects(options: FineTuningOptions) -> bool:
    return options.run.selects_model and "early_stopping_patience" not in options.chosen


def _tolerance(options: FineTuningOptions, validation: Examples) -> float | None:
    """The recipe prefers a later step within the standard error of an accuracy near 0.9. A user's flag does not."""
    return None if "keep_best_model" in options.explicit else (0.1 / batching.count(validation)) ** 0.5


def _with_steps(options: FineTuningOptions, steps_an_epoch: float) -> FineTuningHyperparameters:
    steps = options.hyperparameters.num_train_steps or max(
        int(steps_an_epoch * options.run.num_train_epochs), 1
    )
    return dataclasses.replace(
        options.hyperparameters,
        num_train_steps=steps,
        num_warmup_steps=int(steps * options.run.warmup_proportion),
    )


def _with_evaluations(
    options: FineTuningOptions, validates: bool, steps_an_epoch: float, total_steps: int, is_refit: bool
) -> FineTuningRun:
    """The run's options, with when to evaluate during training."""
    run = options.run
    if validates or options.watches_eval_data:
        # Once an epoch to choose a step by. Where validation only draws a curve, a few points will do.
        steps = steps_an_epoch if run.selects_step else max(steps_an_epoch, total_steps / _POINTS_ON_CURVE)
        return dataclasses.replace(run, eval_every_steps=run.eval_every_steps or max(round(steps), 1))
    if _user_selects(options) and not is_refit:
        raise UserError(
            "There are too few distinct labelled examples to choose a model by. Add rows, or leave out "
            "--keep_best_model, --early_stopping_patience and --num_restarts."
        )
    return dataclasses.replace(
        run, keep_best_model=False, early_stopping_patience=None, eval_every_steps=None, best_metric=None
    )


def _notes(options: FineTuningOptions, task: Task, trial: Calibration | None) -> dict[str, Any]:
    """What the model folder stores of the run: enough to resume it, and to repeat it."""
    noted = {*options_of(FineTuningHyperparameters, type(task)), *_NOTED}
    stored: dict[str, Any] = {
        "name": options.run.recipe,
        "given": {name: options.value(name) for name in sorted(options.explicit) if name in noted},
        "chosen": dict(options.chosen),
        "start": start.source_digest(options.model.init_checkpoint or task.default_model),
        "watches_eval_data": options.watches_eval_data,
    }
    if trial:
        stored["calibration"] = dataclasses.asdict(trial)
    column_flags = [name for name in options_of(TableOptions) if name.endswith("_column")]
    columns = {name: options.value(name) for name in column_flags if options.value(name)}
    return {"recipe": stored, "columns": columns} if columns else {"recipe": stored}
