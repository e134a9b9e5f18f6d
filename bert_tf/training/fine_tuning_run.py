"""A fine-tuning run: its files, its recipe and validation rows, then training, calibration and the report."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import top_layer
from bert_tf.data import batching
from bert_tf.data.batching import Examples, TrainingData
from bert_tf.data.hold_out import validation_rows
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import Given, as_flags, fill, options_of, pick
from bert_tf.options.training import FineTuningOptions, FineTuningRecipe, Recipe
from bert_tf.tasks import catalog
from bert_tf.tasks.base import Findings
from bert_tf.tasks.calibration import Calibration
from bert_tf.tasks.task import Prepared, Request, Task
from bert_tf.tasks.weights import keeps_head
from bert_tf.training import fine_tuning_recipes, freezing, model_card, ownership, teacher
from bert_tf.training.distillation import REPORT, Distillation, with_teachers_labels
from bert_tf.training.job import Job
from bert_tf.training.plan import Plan
from bert_tf.training.resume import TRIAL, Checkpoints

log = logging.getLogger(__name__)

_FEW_STEPS = 100  # Until then, Adam without bias correction steps over three times as far as its rate says.
_LENGTHS = {"num_train_steps", "num_train_epochs"}
_RUN_SETTINGS = (
    "num_train_epochs",
    "warmup_proportion",
    "validation_fraction",
    "refit",
    "keep_best_model",
    "mine_negatives",
    "keep_layers",
)


def run(job: Job, cls: type[Task], start: Checkpoint, given: Given) -> None:
    options, distillation = fill(FineTuningOptions, given), None
    if options.do_train:
        training = _begin(job, cls, start, given)
        training.train()
        prepared, options, distillation = training.prepared, training.options, training.distillation
    else:
        prepared = _prepare(job, cls, start, given)
        job.load(prepared.task, start)
    metrics, findings = {}, Findings()
    if options.do_eval or (options.do_predict and not prepared.predict):
        size = options.eval_batch_size if options.do_eval else options.predict_batch_size
        evaluation = prepared.evaluate(job.task, job.infer(size))
        metrics, findings = evaluation.metrics, job.report(evaluation)
        if distillation and metrics:
            findings.tables[REPORT] = distillation.compare(metrics)
    is_rescored = metrics and "recipe" in job.notes and ownership.holds_model(job.output_dir)
    if job.devices.is_chief and (options.do_train or is_rescored):
        model_card.write(job.output_dir, job.task, job.notes, metrics, findings)
    if options.do_predict and prepared.predict:
        folder = job.output_dir if job.devices.is_chief else None
        prepared.predict(job.task, job.infer(options.predict_batch_size), folder)


def _prepare(
    job: Job, cls: type[Task], start: Checkpoint, given: Given, choose_reading: Any = None
) -> Prepared:
    options, columns = fill(FineTuningOptions, given), cls.trained_columns(start)
    named = fill(cls.file_options, {**given, "trained_columns": {} if options.do_train else columns})
    unread: dict[str, Any] = {name: None for name, needed in named.needs(options).items() if not needed}
    for name in filter(given.get, unread):
        # The original's command lines name every file whatever they do, so this is no error.
        log.warning("--%s is not read without --do_%s.", name, name.removesuffix("_file"))
    own = {name: value for name, value in pick(cls, given).items() if name not in vars(named)}
    if not options.do_train and named.recipe(given) == "auto":
        own = {"max_seq_length": cls.makers_length(start)} | own
    request = Request(
        start,
        dataclasses.replace(named, **unread),
        own,
        options,
        given.get("random_seed", Recipe.random_seed),
        functools.partial(job.encoder_inference, start, options.eval_batch_size),
        choose_reading,
        functools.partial(job.inference_of, given.get("eval_batch_size", 32)),
    )
    return catalog.variant(cls, start, own).prepare(request)


def _begin(job: Job, cls: type[Task], start: Checkpoint, given: Given) -> "Training":
    """A run that has begun keeps its recipe and what that chose, even if the rules have changed since."""
    first_restart = f"restarts/seed-{given.get('random_seed', Recipe.random_seed)}"
    for folder in (job.output_dir, job.path(TRIAL), job.path(first_restart)):
        if (notes := job.devices.from_chief(Checkpoints(folder).notes())) is not None:
            training = Training(job, cls, start, given, notes.get("recipe", {"name": "original"}))
            resumes = job.devices.from_chief(ownership.would_resume(folder, training.plan))
            if resumes or not given.get("overwrite_output_dir"):
                return training
            break
    return Training(job, cls, start, given, {})


class Training:
    """Reads the files and makes the plan. `earlier` is what a run that has begun stored of its recipe."""

    def __init__(
        self, job: Job, cls: type[Task], start: Checkpoint, given: Given, earlier: dict[str, Any]
    ) -> None:
        self._job, self._start, self._given = job, start, dict(given)
        self._name = given.get("recipe") or earlier.get("name") or cls.file_options.recipe(given)
        earlier = earlier if earlier.get("name") == self._name else {}
        replaced = set(given) | (_LENGTHS if _LENGTHS & set(given) else set())
        self._chosen = {
            name: value for name, value in earlier.get("chosen", {}).items() if name not in replaced
        }
        self._trial_outcome: dict[str, Any] | None = earlier.get("calibration")
        self._by_eval_data = fill(
            FineTuningOptions, given
        ).chooses_by_eval_data  # Only the user's flags do that.
        is_auto = self._name == "auto"
        source = teacher.load(given["teacher"], cls) if given.get("teacher") else None
        has_labels = given.get("train_file") or given.get("task_name")
        described = with_teachers_labels(start, source) if source and not has_labels else start
        self.prepared = _prepare(job, cls, described, given, self._choose_reading if is_auto else None)
        catalog.check_storable(self.prepared.task, start.config)
        self.distillation = Distillation(job, source, start, self.prepared, given) if source else None
        self._unlabelled = self.distillation.unlabelled if self.distillation else {}
        if is_auto:
            self._chosen |= fine_tuning_recipes.auto(self._chosen | self._given, self._facts())
        self._make_plan()

    def _choose_reading(self, task: Task, lengths: np.ndarray) -> dict[str, Any]:
        may_slide = "windows" in getattr(options_of(type(task)).get("truncation"), "choices", ())
        positions, stated = self._start.config.max_position_embeddings, self._chosen | self._given
        self._chosen |= fine_tuning_recipes.reading(
            stated, lengths, task.max_seq_length, positions, may_slide
        )
        return {name: self._chosen[name] for name in ("max_seq_length", "truncation") if name in self._chosen}

    def _facts(self) -> fine_tuning_recipes.Facts:
        task, labelled = self.prepared.task, self.prepared.examples
        masks = [part["input_mask"] for part in (labelled, self._unlabelled) if part]
        tokens = np.concatenate([mask.reshape(len(mask), -1).sum(axis=1) for mask in masks])
        facts = task.facts(labelled or self._unlabelled)
        facts |= (
            {} if labelled else {"num_labels": len(task.labels), "rare_labels": (), "has_negatives": False}
        )
        return fine_tuning_recipes.Facts(
            config=self._start.config,
            task=task.name,
            is_pretrained=bool(self._start.weights),
            keeps_head=keeps_head(task, self._start),
            is_sentence_encoder=self._start.sentence is not None,
            user_selects=self._by_eval_data,
            num_examples=len(tokens),
            mean_tokens=float(tokens.mean()),
            has_teacher=self.distillation is not None,
            num_unlabelled=batching.count(self._unlabelled),
            **facts,
        )

    def _make_plan(self) -> None:
        values, task = self._chosen | self._given, self.prepared.task
        asked = {
            name: values[name] for name in {"mean_pooling"} & set(values)
        }  # Only training can change it.
        task = dataclasses.replace(task, **pick(type(task), self._chosen | asked))
        options = fill(FineTuningOptions, values)
        seed = values.get("random_seed", Recipe.random_seed)
        fraction = options.validation_fraction if self._trial_outcome is None else 0
        examples, held = self.prepared.examples, np.zeros(0, bool)
        self._validation: Examples = {}
        if examples:
            held = validation_rows(examples, task.strata(examples), fraction, seed)
            self._validation = batching.select(examples, held) if held.any() else {}
            task, examples = task.for_training(batching.select(examples, ~held) if held.any() else examples)
        data, objective = (
            self.distillation.data(task, examples, held)
            if self.distillation
            else (TrainingData.in_memory(examples), None)
        )
        self._count = batching.count(examples) + batching.count(self._unlabelled)
        examples = examples or self._unlabelled

        epoch = self._count / values.get("train_batch_size", Recipe.train_batch_size)
        steps = values.get("num_train_steps") or max(int(epoch * options.num_train_epochs), 1)
        recipe = fill(
            FineTuningRecipe,
            values,
            num_train_steps=steps,
            num_warmup_steps=int(steps * options.warmup_proportion),
        )
        validates = bool(self._validation) and not self._by_eval_data
        if not (validates or self._by_eval_data):
            if options.num_restarts > 1:
                raise UserError(
                    "There are too few distinct examples to validate on. Leave out --validation_fraction."
                )
            options = dataclasses.replace(
                options,
                keep_best_model=False,
                early_stopping_patience=None,
                eval_every_steps=None,
                best_metric=None,
            )
        self.options = options = options.evaluating_every(max(round(epoch), 1))

        start, first_weights = task.starting_point(
            self._start,
            examples,
            lambda body: functools.partial(self._job.encoder_inference, body, options.eval_batch_size),
        )
        freezing.check(recipe, task.body_of(self._start).config)
        self._examples = examples
        self.plan = Plan(
            task,
            start,
            data,
            recipe,
            options,
            functools.partial(task.evaluate, self._validation)
            if validates
            else functools.partial(self.prepared.evaluate, task),
            objective=objective,
            eval_name="validation" if validates else "eval",
            may_grow=bool(_LENGTHS & set(self._given)),
            # The standard error of an accuracy near 0.9.
            tolerance=(0.1 / held.sum()) ** 0.5 if validates else None,
            initial_weights=first_weights,
            kept_weights={n: w for n, w in start.weights.items() if top_layer(n) in task.kept_layers},
            notes=self._notes(task),
        )

    def _notes(self, task: Task) -> dict[str, Any]:
        given, known = self._given, (*options_of(FineTuningRecipe, type(task)), *_RUN_SETTINGS)
        recipe = {
            "name": self._name,
            "given": {k: v for k, v in given.items() if k in known},
            "chosen": self._chosen,
        }
        if self._trial_outcome is not None:
            recipe["calibration"] = self._trial_outcome
        columns = {
            name: given[name]
            for name in options_of(TableOptions)
            if name.endswith("_column") and given.get(name)
        }
        notes = {"recipe": recipe, "columns": columns}
        return {name: value for name, value in notes.items() if value}

    def train(self) -> None:
        job = self._job
        self._describe()
        if self._validation and self.options.refit and self.options.num_restarts == 1:
            self._try_out()
        job.train(self.plan)
        # A regressor's head is finished by the scales of the targets that it was trained on.
        is_tried = self._trial_outcome and not getattr(job.task, "target_scales", None)
        job.calibrate(Calibration(**self._trial_outcome or {}) if is_tried else self._calibration())
        job.publish()
        if job.devices.is_chief:
            files.remove(job.path(TRIAL))

    def _try_out(self) -> None:
        """Learns from a trial how to calibrate, and plans the run on all the rows."""
        self._job.try_out(self.plan)
        self._trial_outcome = dataclasses.asdict(self._calibration())
        self._make_plan()
        log.info(
            "Training again on all %s examples, for %s steps.",
            f"{self._count:,}",
            f"{self.plan.recipe.num_train_steps:,}",
        )

    def _calibration(self) -> Calibration:
        task: Any = self.plan.task
        return task.calibration(
            self._validation, self._job.infer(self.options.eval_batch_size), self._examples
        )

    def _describe(self) -> None:
        steps = self.plan.recipe.num_train_steps
        if self._chosen:
            log.info("--recipe=auto chose: %s", " ".join(as_flags(self._chosen)))
        held = f" Validation examples: {batching.count(self._validation):,}." if self._validation else ""
        if self._unlabelled:
            held = f" Of those, without labels: {batching.count(self._unlabelled):,}.{held}"
        log.info("Training examples: %s.%s Steps: %s.", f"{self._count:,}", held, f"{steps:,}")
        if self.options.validation_fraction and not self._validation and self._trial_outcome is None:
            log.info(
                "Under 16 examples can be spared to validate on, so the last step is kept, and not calibrated."
            )
        if self._by_eval_data and (self.options.selects_model or self.options.num_restarts > 1):
            log.info(
                "The eval data chooses the model, so its score will flatter it. --validation_fraction avoids that."
            )
        if steps < _FEW_STEPS and "bias_correction" not in self._chosen | self._given:
            log.info("In so short a run, --bias_correction often gives a better model.")
