"""One run's work in its output folder: loading or training a model, running it, and writing results."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bert_tf import files, internals, outputs
from bert_tf.checkpoints.checkpoint import RUN_NOTES, Checkpoint
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.model import Bert
from bert_tf.options.training import TrainingOptions
from bert_tf.tasks.base import METRICS_BEFORE, BaseTask, Diagnostics, Evaluation, signed_score
from bert_tf.tasks.weights import load_model, seeded, snapshot
from bert_tf.training import freezing, identity, plots, reports
from bert_tf.training.plan import Plan
from bert_tf.training.resume import TRIAL, Checkpoints, RunState
from bert_tf.training.trainer import Trainer

log = logging.getLogger(__name__)


class BegunRun(NamedTuple):
    folder: str
    recipe: dict[str, Any]  # As its checkpoints note it: the `name`, and the values that were `chosen`.


class Job:
    """`load` or `train` sets the model that `infer` runs and `publish` writes. Of several workers, the chief writes.

    Both empty the weights of the checkpoint that they start from, so that a model is in memory only once.
    """

    task: BaseTask
    model: Bert
    global_step: int

    def __init__(self, output_dir: str, devices: Devices) -> None:
        self.output_dir, self.devices = output_dir, devices
        self.notes: dict[str, Any] = {}  # As in `Plan`.
        self._kept_weights: dict[str, np.ndarray] = {}

    @classmethod
    @contextlib.contextmanager
    def open(cls, options: TrainingOptions, inputs: Iterable[Any], **writes: bool) -> Iterator["Job"]:
        """Connects the devices, and claims the output folder. The arguments are those of `outputs.claim`."""
        folder, devices = options.run.output_dir, Devices(options.devices)
        claim = outputs.claim(folder, inputs, **writes) if devices.is_chief else contextlib.nullcontext()
        with devices.explaining_lost_workers(), claim:
            yield cls(folder, devices)
            devices.from_chief(0)  # No worker leaves while another still needs it.

    def path(self, name: str) -> str:
        return os.path.join(self.output_dir, name)

    def load(self, task: BaseTask, checkpoint: Checkpoint) -> None:
        """Loads a trained model."""
        with self.devices.scope():
            self.model = load_model(task, checkpoint)
        checkpoint.weights.clear()
        self.task, self.global_step = task, checkpoint.global_step
        self.notes = {name: checkpoint.settings[name] for name in RUN_NOTES if name in checkpoint.settings}

    def infer(self, batch_size: int) -> Inference:
        forward = functools.partial(self.task.forward, self.model)
        return Inference(self.devices, forward, self.task.forward_inputs, batch_size)

    def begun_run(self, seed: int) -> BegunRun | None:
        """The run that has checkpoints in the output folder, in its trial or in its first restart."""
        for folder in (self.output_dir, self.path(TRIAL), self._restart_folder(seed)):
            notes = self.devices.from_chief(Checkpoints(folder).notes())
            if notes is not None:
                return BegunRun(folder, notes.get("recipe", {"name": "original"}))
        return None

    def would_resume(self, folder: str, plan: Plan) -> bool:
        state = Checkpoints(folder).latest()
        is_same = state is not None and not identity.differences(state.identity, identity.identity_of(plan))
        return self.devices.from_chief(is_same)

    def train(self, plan: Plan, restarts: int = 1) -> None:
        """Trains or resumes. `publish` then writes the model."""
        if restarts == 1:
            self._train_in(self.output_dir, plan)
        else:
            self._train_restarts(plan, restarts)
        self.notes, self._kept_weights = plan.notes, plan.kept_weights

    def replace(self, plan: Plan) -> None:
        """Trains in place of the run that this job has just ended, but keeps the picture of that run's curves."""
        if self.devices.is_chief:
            files.remove(self.path("restarts"))
            Checkpoints(self.output_dir).prune(newest=0, keep=0)
        self._train_in(self.output_dir, plan, has_room=True)
        self.notes, self._kept_weights = plan.notes, plan.kept_weights

    def try_out(self, plan: Plan) -> None:
        """Trains or resumes in a subfolder, ahead of the real run."""
        self._make_room_unless_begun(self.path(TRIAL), plan)
        self._train_in(self.path(TRIAL), plan)

    def publish(self, task: BaseTask) -> None:
        """Makes the output folder a model folder, of the job's model and of `task`."""
        self.task = task
        if self.devices.is_chief:
            checkpoint = snapshot(task, self.model, self.global_step, self._kept_weights, self.notes)
            with outputs.replacing_model(self.output_dir) as folder:
                write_model_folder(checkpoint, folder)
            log.info("Wrote the model to %s.", self.output_dir)

    def report(self, evaluation: Evaluation) -> Diagnostics:
        # Explaining may run the model, which needs every worker.
        diagnostics = evaluation.explain() if evaluation.metrics else Diagnostics()
        if self.devices.is_chief:
            reports.write_evaluation(
                self.output_dir, evaluation, diagnostics, self.global_step, self.task.metric_prefix
            )
        return diagnostics

    def _train_in(
        self, folder: str, plan: Plan, needs_start_again: bool = False, has_room: bool = False
    ) -> None:
        state = RunState(identity.identity_of(plan)) if has_room else self._state_in(folder, plan)
        seed = plan.hyperparameters.random_seed
        vars(self).pop("model", None)  # An earlier run's, which need not be in memory beside the new one.
        internals.release_memory()
        first = (
            load_checkpoint(Checkpoints(folder).path(state.step)) if state.step else _first_checkpoint(plan)
        )
        with self.devices.scope():
            self.task, self.model = plan.task, load_model(plan.task, first, for_training=True, seed=seed)
            if plan.hyperparameters.num_train_steps:
                with seeded(seed):
                    freezing.freeze(self.model, plan.hyperparameters)
        del first
        if not needs_start_again:
            plan.start.weights.clear()
            internals.release_memory()

        if not plan.hyperparameters.num_train_steps:
            self._end_at_once(folder, plan, state)
            return
        if plan.evaluate_start and not state.step:
            metrics = plan.evaluate_start(self.infer(plan.run.eval_batch_size)).metrics
            log.info("Before training, the eval loss is %.4f.", metrics["loss"])
            if self.devices.is_chief:
                files.write_json(os.path.join(folder, METRICS_BEFORE), metrics)
        # A finished run is not drawn again, as the curves of its trial are gone.
        is_drawn = files.gfile.exists(os.path.join(folder, "curves.png"))
        is_drawn &= state.step == plan.hyperparameters.num_train_steps
        self.global_step = Trainer(plan, self.model, self.devices, folder, state).run()
        internals.release_memory()  # That of the optimizer's slots.
        if self.devices.is_chief and folder != self.path(TRIAL) and not is_drawn:
            self._plot(folder, state, plan)

    def _end_at_once(self, folder: str, plan: Plan, state: RunState) -> None:
        """A run of no steps still leaves a checkpoint, by which the same command knows the folder for its own."""
        self.global_step = 0
        if self.devices.is_chief:
            Checkpoints(folder).save(
                state, snapshot(plan.task, self.model, 0, plan.kept_weights, plan.notes), {}
            )
            trial = Checkpoints(self.path(TRIAL)).latest()
            if trial and plan.notes["recipe"].get("has_lost"):
                self._plot(folder, state, dataclasses.replace(plan, follows_trial=True))

    def _plot(self, folder: str, state: RunState, plan: Plan) -> None:
        """After a trial, the picture also has the trial's curves, since only that run has validation rows."""
        trial = Checkpoints(self.path(TRIAL)).latest() if plan.follows_trial else None
        if trial:
            losses = {
                "training": trial.losses,
                "validation": trial.eval_losses,
                "training on all rows": state.losses,
            }
            scores = {f"validation {trial.metric}": trial.evaluations}
        else:
            losses = {"training": state.losses, plan.eval_name: state.eval_losses}
            scores = {f"{plan.eval_name} {state.metric}": state.evaluations}
        plots.plot_training(os.path.join(folder, "curves.png"), losses=losses, scores=scores)

    def _state_in(self, folder: str, plan: Plan) -> RunState:
        """The state to resume from, or a new one. The chief decides for all workers."""
        ours, checkpoints, step = identity.identity_of(plan), Checkpoints(folder), 0
        if self.devices.is_chief:
            step = identity.step_to_resume(folder, ours, plan.run.overwrite_output_dir, plan.may_grow)
        step = self.devices.from_chief(step)
        if not step:
            return RunState(ours)
        if step not in checkpoints.steps():
            raise UserError(
                f"This worker cannot see {checkpoints.path(step)}. All workers must share --output_dir."
            )
        return dataclasses.replace(checkpoints.state(step), identity=ours)

    def _make_room_unless_begun(self, subfolder: str, plan: Plan) -> None:
        """For a run that begins in a subfolder. Once it has begun there, its identity decides."""
        if self.devices.is_chief and not Checkpoints(subfolder).steps():
            occupant = "a model" if Checkpoints(self.output_dir).steps() else None
            outputs.make_room(self.output_dir, plan.run.overwrite_output_dir, occupant)

    def _restart_folder(self, seed: int) -> str:
        return self.path(f"restarts/seed-{seed}")

    def _train_restarts(self, plan: Plan, restarts: int) -> None:
        """Trains with consecutive seeds, and loads the model that scores best."""
        seeds = range(plan.hyperparameters.random_seed, plan.hyperparameters.random_seed + restarts)
        self._make_room_unless_begun(self._restart_folder(seeds[0]), plan)
        runs: list[dict[str, float]] = []
        for seed in seeds:
            log.info("Restart %d of %d, with seed %d.", len(runs) + 1, restarts, seed)
            hyperparameters = dataclasses.replace(plan.hyperparameters, random_seed=seed)
            reseeded = dataclasses.replace(plan, hyperparameters=hyperparameters)
            self._train_in(self._restart_folder(seed), reseeded, needs_start_again=seed != seeds[-1])
            evaluation = plan.evaluate(self.infer(plan.run.eval_batch_size))
            runs.append({"seed": seed, "global_step": self.global_step, **evaluation.metrics})
        metric = plan.deciding_metric(evaluation)
        best = max(runs, key=lambda run: signed_score(metric, run[metric]))
        seed, step = int(best["seed"]), int(best["global_step"])
        log.info("Keeping seed %d, which had the best %s.", seed, metric)
        self.load(plan.task, load_checkpoint(Checkpoints(self._restart_folder(seed)).path(step)))
        if self.devices.is_chief:
            files.write_json(self.path("restarts.json"), {"metric": metric, "best_seed": seed, "runs": runs})


def _first_checkpoint(plan: Plan) -> Checkpoint:
    if not plan.first_weights:
        return plan.start
    return dataclasses.replace(
        plan.start, weights=plan.first_weights(), task=plan.task.name, labels=plan.task.labels
    )
