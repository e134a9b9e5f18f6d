"""From a prepared fine-tuning run to its plan: the validation rows, the number of steps and what is stored."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bert_tf.checkpoints.name_table import top_layer
from bert_tf.data import batching
from bert_tf.data.batching import Examples, TrainingData
from bert_tf.data.hold_out import validation_split
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import options_of
from bert_tf.options.fine_tuning import FineTuningHyperparameters, FineTuningOptions, FineTuningRun
from bert_tf.options.training import LENGTHS
from bert_tf.tasks import answering, mean_layer, recipe
from bert_tf.tasks.base import Evaluation, Infer
from bert_tf.tasks.calibration import Calibration
from bert_tf.tasks.task import LinearHead, Task, score_examples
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
    "fine_tune",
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
    linear_head: LinearHead | None  # As in `TrainingSetup`, as is the next.
    rescaling: Calibration | None


def make_plan(prepared: Prepared, trial: Calibration | None = None, has_lost: bool = False) -> FineTuningPlan:
    """A plan that follows an earlier run has no rows to validate on, and learns from all.

    Args:
        prepared: the run.
        trial: what the earlier run found, if it is to be repeated on all the rows.
        has_lost: whether the earlier run did no better than its linear head, which is then all that is fitted.
    """
    options, distillation, examples = prepared.options, prepared.distillation, prepared.data.examples
    is_held = np.zeros(batching.count(examples), bool)
    if examples and not (trial or has_lost):
        is_held[_validation_rows(prepared)] = True
    cannot_compare = options.run.fine_tune == "if_better" and not (trial or is_held.any())
    if has_lost or cannot_compare:
        options = options.with_run(fine_tune="never")
    validation = batching.select(examples, is_held) if is_held.any() else {}
    kept = batching.select(examples, ~is_held) if validation else examples

    unlabelled = distillation.unlabelled if distillation else {}
    setup = prepared.task.for_training(kept or unlabelled, prepared.start.encoder, options)
    task, kept = setup.task, setup.examples if kept else {}
    if distillation:
        data, objective = distillation.training_data(task, kept, is_held)
    else:
        data, objective = TrainingData.in_memory(kept), None

    num_examples = batching.count(kept) + batching.count(unlabelled)
    steps_an_epoch = num_examples / options.hyperparameters.train_batch_size
    hyperparameters = _with_steps(options, steps_an_epoch)
    freezing.check(hyperparameters, mean_layer.removed(prepared.start.checkpoint).config)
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
            options,
            validates,
            steps_an_epoch,
            hyperparameters.num_train_steps,
            is_refit=bool(trial or has_lost),
        ),
        evaluate=evaluate,
        objective=objective,
        follows_trial=trial is not None,
        eval_name="validation" if validates else "eval",
        may_grow=bool(LENGTHS.intersection(options.explicit)),
        chooses_precision=options.is_auto and "precision" not in options.explicit,
        tolerance=_tolerance(options, validation) if validates else None,
        first_weights=setup.first_weights,
        kept_weights={
            name: value for name, value in setup.start.weights.items() if top_layer(name) in task.kept_layers
        },
        notes=_notes(prepared, task, trial, has_lost),
        deadline=prepared.deadline,
        later_steps=round(hyperparameters.num_train_steps / (1 - is_held.mean()))
        if validates and options.run.refit
        else 0,
        linear_head=setup.linear_head,
        examples=setup.examples,
        num_examples=num_examples,
        validation=validation,
        num_unlabelled=batching.count(unlabelled),
        trial=trial,
        rescaling=setup.rescaling,
    )


def resumed_plan(prepared: Prepared, stored: Mapping[str, Any]) -> FineTuningPlan:
    """The plan of a run that has begun. What it `stored` of an earlier trial spares it that trial."""
    options = prepared.options
    if stored["name"] != options.run.recipe:
        return make_plan(prepared)
    trial = Calibration(**stored["calibration"]) if "calibration" in stored else None
    # Fine-tuning that has lost gets another chance under other flags.
    plan = make_plan(prepared, trial, stored.get("has_lost", False))
    is_same = json.loads(json.dumps(plan.notes["recipe"]["given"])) == stored.get("given")
    return plan if is_same or not stored.get("has_lost") else make_plan(prepared)


def _validation_rows(prepared: Prepared) -> list[int]:
    options, data = prepared.options, prepared.data
    if not options.run.validation_fraction or options.run.fine_tune == "never":
        return []
    texts = answering.spelled(prepared.task.tokenizer, data.examples["input_ids"])
    classes = data.examples[data.stratify_by] if data.stratify_by else None
    fewest = 1 if _user_selects(options) and not options.watches_eval_data else recipe.ENOUGH_TO_CHOOSE
    return validation_split(texts, classes, options.run.validation_fraction, options.seed, fewest).held


def _user_selects(options: FineTuningOptions) -> bool:
    return options.run.selects_model and "early_stopping_patience" not in options.chosen


def _tolerance(options: FineTuningOptions, validation: Examples) -> float | None:
    """The recipe prefers a later step within the standard error of an accuracy near 0.9. A user's flag does not."""
    return None if "keep_best_model" in options.explicit else (0.1 / batching.count(validation)) ** 0.5


def _with_steps(options: FineTuningOptions, steps_an_epoch: float) -> FineTuningHyperparameters:
    steps = options.hyperparameters.num_train_steps or max(
        int(steps_an_epoch * options.run.num_train_epochs), 1
    )
    steps = 0 if options.run.fine_tune == "never" else steps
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


def _notes(prepared: Prepared, task: Task, trial: Calibration | None, has_lost: bool) -> dict[str, Any]:
    """What the model folder stores of the run: enough to resume it, and to repeat it."""
    options, noted = prepared.options, {*options_of(FineTuningHyperparameters, type(task)), *_NOTED}
    stored: dict[str, Any] = {
        "name": options.run.recipe,
        "given": {name: options.value(name) for name in sorted(options.explicit) if name in noted},
        "chosen": dict(options.chosen),
        "start": start.source_digest(prepared.start.source),
        "watches_eval_data": options.watches_eval_data,
    }
    if prepared.start.trials:
        stored["starts"] = list(prepared.start.trials)
    if trial:
        stored["calibration"] = dataclasses.asdict(trial)
    if has_lost:
        stored["has_lost"] = True
    column_flags = [name for name in options_of(TableOptions) if name.endswith("_column")]
    columns = {name: options.value(name) for name in column_flags if options.value(name)}
    return {"recipe": stored, "columns": columns} if columns else {"recipe": stored}
