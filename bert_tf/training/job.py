"""One binary's run in one output folder: which model to start from, training it, and what is left behind."""

import contextlib
import dataclasses
import functools
import gc
import hashlib
import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import filelock
import keras

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import is_model_folder, write_model_folder
from bert_tf.data import batching
from bert_tf.data.batching import TrainingData
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import DeviceOptions, Devices
from bert_tf.errors import UserError
from bert_tf.modeling.bert import Bert
from bert_tf.tasks.task import Evaluation, Task
from bert_tf.tasks.weights import load_model, snapshot
from bert_tf.training import reports
from bert_tf.training.optimizer import Recipe
from bert_tf.training.resume import Checkpoints, RunState
from bert_tf.training.trainer import Evaluate, Trainer, TrainOptions, deciding_metric, merit

log = logging.getLogger(__name__)

_RESULTS = ("metrics.json", "eval_results.txt", "restarts.json", "curves.png")


def holds_model(folder: str) -> bool:
    """Whether `folder` has a model of ours, of Transformers' or of the original's."""
    return is_model_folder(folder) or files.gfile.exists(os.path.join(folder, "checkpoint"))


@contextlib.contextmanager
def open_job(output_dir: str, device_options: DeviceOptions) -> Iterator["Job"]:
    devices = Devices(device_options)
    with contextlib.ExitStack() as stack:
        stack.enter_context(devices.explaining_lost_workers())
        if devices.is_chief:
            files.check_writable(output_dir)
        if devices.is_chief and files.is_local(output_dir):
            try:
                stack.enter_context(filelock.FileLock(os.path.join(output_dir, ".lock"), blocking=False))
            except filelock.Timeout:
                raise UserError(
                    f"Another run is using {output_dir}. Wait for it, or choose another --output_dir."
                ) from None
        yield Job(output_dir, devices)
        devices.from_chief(0)  # No worker leaves while another still needs it.


class Job:
    """`load` or `train` sets the model that `infer` runs and `report` describes. Only the chief writes."""

    task: Task
    model: Bert
    global_step: int

    def __init__(self, output_dir: str, devices: Devices) -> None:
        self.output_dir, self.devices = output_dir, devices

    def path(self, name: str) -> str:
        return os.path.join(self.output_dir, name)

    def load(self, task: Task, checkpoint: Checkpoint, for_training: bool = False) -> None:
        with self.devices.scope():
            self.model = load_model(task, checkpoint, for_training)
        self.task, self.global_step = task, checkpoint.global_step

    def infer(self, batch_size: int, forward: Any = None) -> Inference:
        """Runs `forward`, or else the task's own."""
        bound = functools.partial(forward or self.task.forward, self.model)
        return Inference(self.devices, bound, self.task.forward_inputs, batch_size)

    def train(
        self,
        task: Task,
        start: Checkpoint,
        data: TrainingData,
        recipe: Recipe,
        options: TrainOptions,
        evaluate: Evaluate | None,
    ) -> None:
        """Trains or resumes, and makes the output folder a model folder. Empties `start`, to free its memory."""
        seeds = range(recipe.random_seed, recipe.random_seed + options.num_restarts)
        identity = _identity(task, start, data, recipe, options)
        if len(seeds) == 1:
            self._train_once(
                self.output_dir, identity, task, start, data, recipe, options, evaluate, last=True
            )
            return self.publish()

        assert evaluate is not None
        folders = {seed: self.path(f"restarts/seed-{seed}") for seed in seeds}
        if self.devices.is_chief and not Checkpoints(folders[seeds[0]]).steps():
            self._make_room(self.output_dir, options, "a model" if _holds_work(self.output_dir) else None)
        scores = {}
        for seed, folder in folders.items():
            log.info("Restart %d of %d, with seed %d.", len(scores) + 1, len(seeds), seed)
            seeded = dataclasses.replace(recipe, random_seed=seed)
            self._train_once(
                folder, identity, task, start, data, seeded, options, evaluate, last=seed == seeds[-1]
            )
            evaluation = evaluate(self.infer(options.eval_batch_size))
            metric, scores[seed] = (
                deciding_metric(evaluation, options),
                (evaluation.metrics, self.global_step),
            )
        best = max(seeds, key=lambda seed: merit(metric, scores[seed][0][metric]))
        log.info("Keeping seed %d, which had the best %s.", best, metric)
        self.load(task, load_checkpoint(Checkpoints(folders[best]).path(scores[best][1])))
        if self.devices.is_chief:
            runs = [{"seed": seed, **metrics} for seed, (metrics, _) in scores.items()]
            files.write_json(self.path("restarts.json"), {"metric": metric, "best_seed": best, "runs": runs})
        return self.publish()

    def publish(self) -> None:
        if self.devices.is_chief:
            write_model_folder(snapshot(self.task, self.model, self.global_step), self.output_dir)
            log.info("Wrote the model to %s.", self.output_dir)

    def report(self, evaluation: Evaluation, prefix: str = "") -> None:
        """Writes the evaluation's files. In eval_results.txt, `prefix` stands before each metric."""
        if self.devices.is_chief:
            reports.write_evaluation(self.output_dir, evaluation, self.global_step, prefix)

    def _train_once(
        self,
        folder: str,
        identity: dict[str, Any],
        task: Task,
        start: Checkpoint,
        data: TrainingData,
        recipe: Recipe,
        options: TrainOptions,
        evaluate: Evaluate | None,
        last: bool,
    ) -> None:
        keras.utils.set_random_seed(recipe.random_seed)
        self.load(task, start, for_training=True)
        if last:
            start.weights.clear()
        checkpoints = Checkpoints(folder)
        identity = identity | {"--random_seed": recipe.random_seed}
        step = self.devices.from_chief(
            self._resume_step(folder, identity, options) if self.devices.is_chief else 0
        )
        if step not in (0, *checkpoints.steps()):
            raise UserError(
                f"This worker cannot see {checkpoints.path(step)}. All workers must share --output_dir."
            )
        state = (
            dataclasses.replace(checkpoints.state(step), identity=identity) if step else RunState(identity)
        )
        self.global_step = Trainer(task, self.model, self.devices, recipe, options, folder, state).run(
            data, evaluate
        )
        gc.collect()  # Traced functions refer to themselves, and would keep the optimizer's slots alive.
        if self.devices.is_chief:
            reports.plot_curves(os.path.join(folder, "curves.png"), state)

    def _resume_step(self, folder: str, identity: dict[str, Any], options: TrainOptions) -> int:
        """The step to resume from, or 0 once it is safe to start afresh."""
        state = Checkpoints(folder).latest()
        if state is None:
            self._make_room(
                folder, options, "a model" if holds_model(folder) or _has_restarts(folder) else None
            )
            return 0
        changed = [name for name in identity if identity[name] != state.identity.get(name)]
        if (
            changed == [_STEPS]
            and identity[_STEPS] > state.identity[_STEPS]
            and not options.overwrite_output_dir
        ):
            log.warning(
                "The run grows from %d steps to %d, which stretches its decay.",
                state.identity[_STEPS],
                identity[_STEPS],
            )
        elif changed:
            self._make_room(folder, options, f"another run, which differs in {', '.join(changed)}")
            return 0
        log.info("Resuming from step %d of %d.", state.step, identity[_STEPS])
        return state.step

    def _make_room(self, folder: str, options: TrainOptions, occupant: str | None) -> None:
        """An older model stays until the new one is ready to replace it."""
        if occupant is None:
            return
        if not options.overwrite_output_dir:
            raise UserError(
                f"{folder} holds {occupant}. Choose another --output_dir, or add --overwrite_output_dir."
            )
        Checkpoints(folder).prune(newest=0, keep=0)
        for name in _RESULTS:
            files.remove(os.path.join(folder, name))


_STEPS = "the number of steps"


def _has_restarts(folder: str) -> bool:
    return files.gfile.isdir(os.path.join(folder, "restarts"))


def _holds_work(folder: str) -> bool:
    return holds_model(folder) or bool(Checkpoints(folder).steps())


def _identity(
    task: Task, start: Checkpoint, data: TrainingData, recipe: Recipe, options: TrainOptions
) -> dict[str, Any]:
    """Keys are worded for the message that refuses another run's folder. Devices and precision may change."""
    vocab = hashlib.sha256("\n".join(start.vocab).encode()).hexdigest()[:16]
    choices = {name: getattr(options, name) for name in ("keep_best_model", "best_metric")}
    flags = {
        f"--{name}": value for name, value in (task.settings() | dataclasses.asdict(recipe) | choices).items()
    }
    identity = {
        "the task": [task.name, task.labels],
        "the initial model": [
            start.config.to_dict(),
            batching.digest(start.weights),
            vocab,
            start.do_lower_case,
        ],
        "the training data": data.fingerprint,
        _STEPS: flags.pop("--num_train_steps"),
        "the warm-up": flags.pop("--num_warmup_steps"),
    }
    return json.loads(json.dumps(identity | flags))
