"""A whole fine-tuning run. Every task's binary, and `bert_tf.train`, ends up in `fine_tune`."""

import contextlib
import dataclasses
import functools
import logging

from bert_tf import files, outputs
from bert_tf.checkpoints.model_folder import is_model_folder
from bert_tf.data import batching
from bert_tf.data.output_tables import write_records
from bert_tf.errors import UserError
from bert_tf.options.fields import as_flags
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks.base import Diagnostics
from bert_tf.tasks.calibration import Calibration
from bert_tf.tasks.task import Task
from bert_tf.training import model_card, preparation, report_page, selection, start, start_choice, teacher
from bert_tf.training.clock import Clock
from bert_tf.training.job import Job
from bert_tf.training.planning import FineTuningPlan, make_plan, resumed_plan
from bert_tf.training.preparation import Prepared
from bert_tf.training.resume import TRIAL

log = logging.getLogger(__name__)

_FEW_STEPS = 100  # Until then, Adam without bias correction steps over three times as far as its rate says.


def fine_tune(task_type: type[Task], options: FineTuningOptions) -> None:
    """Trains or resumes, scores and predicts, as far as the options ask for each."""
    run = options.run
    _name_unread_files(options)
    with Job.open(options, options.inputs, **_writes(options)) as job:
        if run.do_train:
            prepared, plan = _plan_or_resume(job, task_type, options)
            task = _train(job, prepared, plan)
        else:
            checkpoint = start.for_task(task_type, options, options.model)
            prepared = preparation.for_trained_model(task_type, checkpoint, options, job.devices)
            task = prepared.task
            job.load(task, checkpoint)

        metrics: dict[str, float] = {}
        diagnostics = Diagnostics()
        if run.do_eval or (run.do_predict and prepared.data.test_is_eval):
            metrics, diagnostics = _report(job, task, prepared)
        is_scored_again = metrics and "recipe" in job.notes and is_model_folder(job.output_dir)
        if job.devices.is_chief and (run.do_train or is_scored_again):
            model_card.write(job.output_dir, job.task, job.notes, metrics, diagnostics)
        if job.devices.is_chief and metrics:
            report_page.write(job.output_dir, job.notes, metrics, diagnostics)
        if run.do_predict and not prepared.data.test_is_eval:
            folder = job.output_dir if job.devices.is_chief else None
            task.write_predictions(prepared.data, job.infer(prepared.options.run.predict_batch_size), folder)


def _plan_or_resume(
    job: Job, task_type: type[Task], options: FineTuningOptions
) -> tuple[Prepared, FineTuningPlan]:
    """A run that has begun keeps the start and the settings that it began with. A new run chooses them."""
    clock = Clock(options.run.time_limit, job.devices)
    teachers_model = teacher.load(options.student.teacher, task_type) if options.student.teacher else None
    data = task_type.read(options, teachers_model)
    prepare = functools.partial(
        preparation.for_training,
        task_type,
        data,
        clock=clock,
        teaching=(job, teachers_model) if teachers_model else None,
    )
    begun, may_replace = job.begun_run(options.seed), options.run.overwrite_output_dir
    if begun:
        # The settings of a run that is about to be replaced may not suit these files at all.
        with contextlib.suppress(UserError) if may_replace else contextlib.nullcontext():
            model = start_choice.as_before(task_type, options, job.devices, begun.recipe)
            prepared = prepare(model, options.resuming(begun.recipe))
            plan = resumed_plan(prepared, begun.recipe)
            if not may_replace or job.would_resume(begun.folder, plan):
                return prepared, plan
    elif not may_replace:
        outputs.make_room(job.output_dir, overwrite=False)  # It refuses now, and not after the trials.
    prepared = prepare(start_choice.choose(task_type, data, options, job.devices, clock), options)
    return prepared, make_plan(prepared)


def _train(job: Job, prepared: Prepared, plan: FineTuningPlan) -> Task:
    """Trains, calibrates and writes the model folder. Returns the task as the folder has it."""
    _describe(prepared.options, plan)
    restarts = prepared.options.run.num_restarts
    refits = bool(plan.validation) and plan.run.refit and restarts == 1
    # The linear head answers now, so that its encoder and the one in training are never in memory together.
    compares = plan.validation and plan.run.fine_tune == "if_better"
    frozen = plan.linear_head(plan.validation) if compares and plan.linear_head else None
    if refits:
        job.try_out(plan)
    else:
        job.train(plan, restarts)

    if frozen and not selection.beats_linear_head(plan, job.infer(plan.run.eval_batch_size), frozen):
        prepared.start.restore_weights()
        plan = make_plan(prepared, has_lost=True)
        job.replace(plan)
    elif refits:  # The trial gives the calibration. The real run learns from the validation rows too.
        prepared.start.restore_weights()
        plan = make_plan(prepared, trial=_calibrate(job, plan))
        steps = plan.hyperparameters.num_train_steps
        log.info(f"Training again on all {plan.num_examples:,} examples, for {steps:,} steps.")
        job.train(plan)

    task = _calibrate(job, plan).apply(plan.task, job.model)
    job.publish(task)
    if job.devices.is_chief:
        files.remove(job.path(TRIAL))
        if prepared.start.trials:
            write_records(job.path("starts.csv"), prepared.start.trials)
    return task


def _calibrate(job: Job, plan: FineTuningPlan) -> Calibration:
    known = plan.rescaling or plan.trial
    if known:
        return known
    if plan.linear_head and not plan.hyperparameters.num_train_steps:
        examples, held_out = plan.linear_head.cross_validated()
        return plan.task.calibrate(examples, lambda _: held_out, plan.examples)
    return plan.task.calibrate(plan.validation, job.infer(plan.run.eval_batch_size), plan.examples)


def _report(job: Job, task: Task, prepared: Prepared) -> tuple[dict[str, float], Diagnostics]:
    """Scores the model, and writes the report's files."""
    run = prepared.options.run
    evaluation = task.evaluate(
        prepared.data, job.infer(run.eval_batch_size if run.do_eval else run.predict_batch_size)
    )
    if evaluation.settings:  # The user asked for a threshold to be tuned and stored.
        job.publish(dataclasses.replace(task, **evaluation.settings))
    diagnostics = job.report(evaluation)
    if prepared.distillation and evaluation.metrics:
        diagnostics.tables.update(prepared.distillation.compare(task, evaluation.metrics))
    return evaluation.metrics, diagnostics


def _writes(options: FineTuningOptions) -> dict[str, bool]:
    """Which kinds of file the run may write."""
    run, stores_threshold = options.run, bool(options.value("store_best_threshold"))
    return {
        "trains": run.do_train or stores_threshold,
        "evaluates": run.do_eval or (run.do_predict and options.files.scores_predictions),
        "predicts": run.do_predict,
    }


def _name_unread_files(options: FineTuningOptions) -> None:
    """The original's command lines name every file whatever they do, so such a file is no error."""
    for action, source in zip(("train", "eval", "predict"), options.sources, strict=True):
        if source is None and getattr(options.files, f"{action}_file"):
            log.warning("--%s_file is not read without --do_%s.", action, action)


def _describe(options: FineTuningOptions, plan: FineTuningPlan) -> None:
    if options.chosen:
        log.info("--recipe=%s chose: %s", options.run.recipe, " ".join(as_flags(options.chosen)))
    steps = plan.hyperparameters.num_train_steps
    if options.has_only_names:
        log.info("No row has a label, so the probabilities are not calibrated. They only rank the labels.")
        return
    if not steps:
        hint = " --fine_tune=if_better tries that too." if options.chosen.get("fine_tune") == "never" else ""
        log.info(f"Fitting only a head to {plan.num_examples:,} examples, with no fine-tuning.{hint}")
        return
    counts = [f"Training examples: {plan.num_examples:,}."]
    if plan.num_unlabelled:
        counts.append(f"Of those, without labels: {plan.num_unlabelled:,}.")
    if plan.validation:
        counts.append(f"Validation examples: {batching.count(plan.validation):,}.")
    log.info(" ".join([*counts, f"Steps: {steps:,}."]))
    if options.run.validation_fraction and not (plan.validation or plan.trial):
        log.info(
            "Under 16 examples can be spared to validate on, so the last step is kept, and not calibrated."
        )
    if steps < _FEW_STEPS and not options.is_set("bias_correction"):
        log.info("In so short a run, --bias_correction often gives a better model.")
