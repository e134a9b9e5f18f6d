"""One run's work in its output folder: loading or training a model, running it, and writing results."""

import contextlib
import dataclasses
import functools
import gc
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.checkpoints.checkpoint import RUN_NOTES, Checkpoint
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.model import DeviceOptions
from bert_tf.tasks.base import METRICS_BEFORE, BaseTask, Evaluation, Findings, signed_score
from bert_tf.tasks.calibration import Calibration
from bert_tf.tasks.weights import build_with_weights, load_model, seeded, snapshot
from bert_tf.training import freezing, ownership, plots, reports
from bert_tf.training.plan import Plan
from bert_tf.training.resume import TRIAL, Checkpoints, RunState
from bert_tf.training.trainer import Trainer

log = logging.getLogger(__name__)


class Job:
    """`load` or `train` sets the model that `infer` runs and `report` describes. Only the chief writes.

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
    def open(cls, output_dir: str, options: DeviceOptions) -> Iterator["Job"]:
        devices = Devices(options)
        with (
            devices.explaining_lost_workers(),
            files.locked(output_dir, "--output_dir") if devices.is_chief else contextlib.nullcontext(),
        ):
            yield cls(output_dir, devices)
            devices.from_chief(0)  # No worker leaves while another still needs it.

    def path(self, name: str) -> str:
        return os.path.join(self.output_dir, name)

    def load(
        self, task: BaseTask, checkpoint: Checkpoint, for_training: bool = False, seed: int | None = None
    ) -> None:
        with self.devices.scope():
            self.model = load_model(task, checkpoint, for_training, seed)
        if not for_training:
            checkpoint.weights.clear()
            self.notes = self.notes or {
                name: checkpoint.settings[name] for name in RUN_NOTES if name in checkpoint.settings
            }
        self.task, self.global_step = task, checkpoint.global_step

    def infer(self, batch_size: int) -> Inference:
        forward = functools.partial(self.task.forward, self.model)
        return Inference(self.devices, forward, self.task.forward_inputs, batch_size)

    def encoder_inference(
        self,
        start: Checkpoint,
        batch_size: int,
        forward: Callable[[Bert, Tensors, Mode], Tensors],
        inputs: Sequence[str],
    ) -> Inference:
        """Runs `forward` on the encoder of `start`, with no head."""
        with self.devices.scope(), seeded():
            model, _ = build_with_weights(lambda: Bert(start.config, [], pooler=False), start.weights)
        return Inference(self.devices, functools.partial(forward, model), inputs, batch_size)

    def inference_of(
        self, batch_size: int, task: BaseTask, checkpoint: Checkpoint, is_trained: bool = True
    ) -> Inference:
        """Runs another model than the job's own."""
        with self.devices.scope():
            model = load_model(task, checkpoint, for_training=not is_trained, seed=0)
        return Inference(
            self.devices, functools.partial(task.forward, model), task.forward_inputs, batch_size
        )

    def train(self, plan: Plan) -> None:
        """Trains or resumes. `publish` then writes the model."""
        self.notes, self._kept_weights = plan.notes, plan.kept_weights
        if plan.options.num_restarts == 1:
            self._train_once(plan, self.output_dir, needs_start_again=False)
        else:
            self._train_restarts(plan)

    def try_out(self, plan: Plan) -> None:
        """Trains or resumes in a subfolder, ahead of the real run."""
        if self.devices.is_chief:
            ownership.claim_for_restarts(self.output_dir, self.path(TRIAL), plan.options.overwrite_output_dir)
        self._train_once(plan, self.path(TRIAL), needs_start_again=True)

    def calibrate(self, calibration: Calibration) -> None:
        if calibration.scale is not None:
            head = self.model.heads["classifier"]
            scale, shift = (
                np.asarray(values, np.float32) for values in (calibration.scale, calibration.shift)
            )
            head.kernel.assign(head.kernel.numpy() * scale)
            head.bias.assign(head.bias.numpy() * scale + shift)
        settings: Any = {
            name: tuple(v) if isinstance(v, list) else v for name, v in calibration.settings.items()
        }
        self.task = dataclasses.replace(self.task, **settings)

    def publish(self) -> None:
        """Makes the output folder a model folder."""
        if self.devices.is_chief:
            taken = snapshot(self.task, self.model, self.global_step)
            taken = dataclasses.replace(
                taken, weights=taken.weights | self._kept_weights, settings=taken.settings | self.notes
            )
            write_model_folder(taken, self.output_dir)
            log.info("Wrote the model to %s.", self.output_dir)

    def report(self, evaluation: Evaluation) -> Findings:
        """Writes the evaluation's files, and stores any settings that it chose with the model."""
        if evaluation.settings:
            self.task = dataclasses.replace(self.task, **evaluation.settings)
            self.publish()
        if not self.devices.is_chief:
            return Findings()
        return reports.write_evaluation(
            self.output_dir, evaluation, self.global_step, self.task.metric_prefix
        )

    def _train_once(self, plan: Plan, folder: str, needs_start_again: bool) -> None:
        identity, checkpoints = ownership.identity_of(plan), Checkpoints(folder)
        step = (
            ownership.claim(folder, identity, plan.options.overwrite_output_dir, plan.may_grow)
            if self.devices.is_chief
            else 0
        )
        step = self.devices.from_chief(step)
        if step not in (0, *checkpoints.steps()):
            raise UserError(
                f"This worker cannot see {checkpoints.path(step)}. All workers must share --output_dir."
            )
        state = (
            dataclasses.replace(checkpoints.state(step), identity=identity) if step else RunState(identity)
        )

        first = load_checkpoint(checkpoints.path(step)) if step else _first(plan)
        self.load(plan.task, first, for_training=True, seed=plan.recipe.random_seed)
        del first
        with self.devices.scope(), seeded(plan.recipe.random_seed):
            freezing.freeze(self.model, plan.recipe)
        if not needs_start_again:
            plan.start.weights.clear()
        if plan.scores_start and not step:
            metrics = plan.evaluate(self.infer(plan.options.eval_batch_size)).metrics
            log.info("Before training, the eval loss is %.4f.", metrics["loss"])
            if self.devices.is_chief:
                files.write_json(os.path.join(folder, METRICS_BEFORE), metrics)
        self.global_step = Trainer(plan, self.model, self.devices, folder, state).run()
        gc.collect()  # Traced functions refer to themselves, and would keep the optimizer's slots alive.
        if self.devices.is_chief and folder != self.path(TRIAL):
            plots.plot_curves(os.path.join(folder, "curves.png"), state, plan.eval_name)

    def _train_restarts(self, plan: Plan) -> None:
        """Trains with several seeds, and loads the model that evaluates best."""
        seeds = range(plan.recipe.random_seed, plan.recipe.random_seed + plan.options.num_restarts)
        folders = {seed: self.path(f"restarts/seed-{seed}") for seed in seeds}
        if self.devices.is_chief:
            ownership.claim_for_restarts(
                self.output_dir, folders[seeds[0]], plan.options.overwrite_output_dir
            )
        runs: list[dict[str, float]] = []
        for seed in seeds:
            log.info("Restart %d of %d, with seed %d.", len(runs) + 1, len(seeds), seed)
            reseeded = dataclasses.replace(plan, recipe=dataclasses.replace(plan.recipe, random_seed=seed))
            self._train_once(reseeded, folders[seed], needs_start_again=seed != seeds[-1])
            evaluation = plan.evaluate(self.infer(plan.options.eval_batch_size))
            runs.append({"seed": seed, "global_step": self.global_step, **evaluation.metrics})
        metric = plan.deciding_metric(evaluation)
        best = max(runs, key=lambda run: signed_score(metric, run[metric]))
        seed, step = int(best["seed"]), int(best["global_step"])
        log.info("Keeping seed %d, which had the best %s.", seed, metric)
        self.load(plan.task, load_checkpoint(Checkpoints(folders[seed]).path(step)))
        if self.devices.is_chief:
            files.write_json(self.path("restarts.json"), {"metric": metric, "best_seed": seed, "runs": runs})


def _first(plan: Plan) -> Checkpoint:
    if not plan.initial_weights:
        return plan.start
    weights = plan.initial_weights()
    return dataclasses.replace(plan.start, weights=weights, task=plan.task.name, labels=plan.task.labels)
