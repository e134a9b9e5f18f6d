"""The training loop of every task: steps, evaluation, checkpoints and stopping."""

import concurrent.futures
import contextlib
import functools
import json
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.data.batching import DataPosition
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import Devices
from bert_tf.errors import Stopped, UserError
from bert_tf.modeling.model import Bert
from bert_tf.modeling.weights import assign_weights
from bert_tf.tasks.base import Evaluation, signed_score
from bert_tf.tasks.weights import snapshot
from bert_tf.training import freezing, precision
from bert_tf.training.batches import Batches, LoopInputs
from bert_tf.training.plan import Plan
from bert_tf.training.progress import Progress
from bert_tf.training.resume import Checkpoints, RunState
from bert_tf.training.step import STEPS_TO_DOUBLE_SCALE, TrainStep

log = logging.getLogger(__name__)

_POINTS_ON_CURVE = 200
# Signals and the progress bar wait for a loop to end, and two loops' inputs are in memory at once.
SECONDS_PER_LOOP = 2.0
_BYTES_PER_LOOP = 1 << 27


class Trainer:
    """Runs loops of steps on the devices. Between two loops it logs, evaluates, saves or stops.

    Args:
        plan: the task, its data and the settings.
        model: made in the scope of `devices`, with the weights of `state.step`.
        output_dir: gets `checkpoints/` and `logs/`.
        state: a new `RunState`, or a checkpoint's. It is updated in place.
    """

    def __init__(self, plan: Plan, model: Bert, devices: Devices, output_dir: str, state: RunState) -> None:
        task, options = plan.task, plan.run
        self._plan, self._options, self._last_step = plan, options, plan.hyperparameters.num_train_steps
        self._model, self._devices = model, devices
        self._output_dir, self._state = output_dir, state
        self._checkpoints = Checkpoints(output_dir, options.keep_checkpoint_max)
        in_bfloat16 = plan.chooses_precision and precision.is_bfloat16_quicker(model.config, devices)
        if in_bfloat16:
            log.info(
                "Training in bfloat16, which is quicker on this CPU. --precision=float32 turns that off."
            )
        self._step = TrainStep(
            plan.objective or task,
            model,
            devices,
            plan.hyperparameters,
            options.recompute_activations,
            in_bfloat16,
        )
        # What a checkpoint holds beside the model: the optimizer's state, and LoRA's unmerged weights.
        lora = {name: weight.value for name, weight in freezing.lora_parts(model).items()}
        self._slots = self._step.optimizer.slots | lora
        self._infer = Inference(
            devices, functools.partial(task.forward, model), task.forward_inputs, options.eval_batch_size
        )
        self._signal: int | None = None
        self._stopping = False
        self._is_late = False
        self._longest_loop = 1  # Until one has been timed.
        self._losses: list[float] = []  # Since the last point on the curve.

    def run(self) -> int:
        """Trains on from the state, whose weights the model has. Returns the step of the weights that it leaves."""
        state = self._state
        # Only an evaluation shows whether there is such a metric.
        if self._options.best_metric and not state.step:
            self._plan.deciding_metric(self._plan.evaluate(self._infer))
        self._check_patience()  # It may have been raised since the run stopped.
        if state.step < self._last_step and not state.stopped_early:
            if state.step:
                self._checkpoints.restore_slots(state.step, self._slots)
                self._step.resume_loss_scale(state.loss_scale)
            self._loop()
        self._devices.from_chief(0)  # The others wait here while the chief saves.
        if state.best_step in (None, state.step):
            return state.step
        log.info("Keeping the model of step %d, which had the best %s.", state.best_step, state.metric)
        best = load_checkpoint(self._checkpoints.path(state.best_step))
        assign_weights(self._model, best.weights | (best.sentence.weights() if best.sentence else {}))
        return state.best_step

    def _loop(self) -> None:
        """While the devices take one loop of steps, a thread makes the inputs of the next."""
        plan, state = self._plan, self._state
        parts, place = self._options.gradient_accumulation_steps, DataPosition(*state.place)
        batches = Batches(plan.task, plan.data, plan.hyperparameters, self._devices, parts, place)
        progress = Progress(
            state.step, self._last_step, plan.hyperparameters.train_batch_size, plan.later_steps
        )
        writer = tf.summary.create_noop_writer()
        if self._devices.is_chief:
            writer = tf.summary.create_file_writer(os.path.join(self._output_dir, "logs"))
        with (
            contextlib.closing(writer),
            writer.as_default(),
            contextlib.closing(progress),
            concurrent.futures.ThreadPoolExecutor(1) as prefetcher,
            self._catching_signals(),
        ):
            coming = prefetcher.submit(batches.take, self._next_loop(state.step))
            while state.step < self._last_step and not (self._stopping or state.stopped_early):
                inputs = coming.result()
                if inputs.steps.stop < self._last_step:
                    coming = prefetcher.submit(batches.take, self._next_loop(inputs.steps.stop))
                losses = self._train(inputs)
                progress.update(state.step, losses)
                self._evaluate_and_save()
        if state.step < self._last_step and not state.stopped_early:
            message = f"Saved step {state.step}. The same command resumes."
            raise Stopped(self._signal or signal.SIGTERM, message)

    def _next_loop(self, step: int) -> range:
        """The steps from `step` until something other than training is due."""
        options = self._options
        periods = [options.save_checkpoints_steps, options.eval_every_steps, self._last_step]
        if self._step.scales_loss:
            periods.append(STEPS_TO_DOUBLE_SCALE)
        due = min(period - step % period for period in periods if period)
        return range(step, step + min(due, options.iterations_per_loop, self._longest_loop))

    def _is_due(self, period: int | None) -> bool:
        step = self._state.step
        return bool(period and (step % period == 0 or step == self._last_step))

    def _train(self, inputs: LoopInputs) -> list[float]:
        """One loop. Returns its losses."""
        state, start = self._state, time.monotonic()
        results = self._step(inputs)
        seconds_a_step = (time.monotonic() - start) / len(results)
        self._agree_with_workers(inputs, seconds_a_step)

        log_every = min(self._options.iterations_per_loop, math.ceil(self._last_step / _POINTS_ON_CURVE))
        for loss, gradient_norm in results:
            if not math.isfinite(loss + gradient_norm):
                raise UserError(
                    f"The loss or its gradient is not finite at step {state.step + 1}. Checkpoints from before "
                    "are intact. Start again with a lower --learning_rate or a longer warm-up."
                )
            state.step += 1
            self._losses.append(loss)
            if self._is_due(log_every):
                state.losses.append((state.step, sum(self._losses) / len(self._losses)))
                self._losses.clear()
                rate = self._plan.hyperparameters.rate_at(state.step - 1)
                self._summarize(
                    loss=state.losses[-1][1],
                    gradient_norm=gradient_norm,
                    learning_rate=rate,
                    steps_per_second=1 / seconds_a_step,
                )
        state.place, state.loss_scale = inputs.place, self._step.loss_scale
        return [result.loss for result in results]

    def _agree_with_workers(self, inputs: LoopInputs, seconds_a_step: float) -> None:
        """All workers must stop together, and take loops of one length."""
        numbers = sum(values.shape.num_elements() for values in tf.nest.flatten(inputs.replicas))
        bytes_a_step = 4 * numbers / len(inputs.steps)
        longest = max(int(min(SECONDS_PER_LOOP / seconds_a_step, _BYTES_PER_LOOP / bytes_a_step)), 1)
        is_late = time.monotonic() + SECONDS_PER_LOOP > self._plan.deadline
        mine = {"stops": self._signal is not None, "is_late": is_late, "longest": longest}
        wishes = [json.loads(text) for text in self._devices.hosts.exchange(json.dumps(mine))]
        self._stopping = any(wish["stops"] for wish in wishes)
        self._is_late = any(wish["is_late"] for wish in wishes) and inputs.steps.stop < self._last_step
        self._longest_loop = min(wish["longest"] for wish in wishes)

    def _summarize(self, **values: float) -> None:
        for name, value in values.items():
            tf.summary.scalar(name, value, self._state.step)

    def _evaluate_and_save(self) -> None:
        state, options = self._state, self._options
        if self._is_due(options.eval_every_steps) or (self._is_late and options.keep_best_model):
            evaluation = self._plan.evaluate(self._infer)
            self._summarize(**{f"eval/{name}": value for name, value in evaluation.metrics.items()})
            self._judge(evaluation)
        if self._is_late:
            log.info("Stopping at step %d for --time_limit. The same command goes on from there.", state.step)
            state.stopped_early = True
        is_wanted = self._stopping or state.stopped_early or state.step == state.best_step
        if self._devices.is_chief and (is_wanted or self._is_due(options.save_checkpoints_steps)):
            plan = self._plan
            model = snapshot(plan.task, self._model, state.step, plan.kept_weights, plan.notes)
            self._checkpoints.save(state, model, self._slots)

    def _judge(self, evaluation: Evaluation) -> None:
        state, options = self._state, self._options
        state.metric = metric = self._plan.deciding_metric(evaluation)
        state.evaluations.append((state.step, evaluation.metrics[metric]))
        if "loss" in evaluation.metrics:
            state.eval_losses.append((state.step, evaluation.metrics["loss"]))
        log.info("Step %d, %s %s %.4f", state.step, self._plan.eval_name, metric, evaluation.metrics[metric])
        if options.keep_best_model:
            state.best_step = self._best_step(self._plan.tolerance)
        self._check_patience()

    def _best_step(self, tolerance: float | None = None) -> int:
        """The first step with the best score, or the last within `tolerance` of it. 0 before any evaluation."""
        metric = str(self._state.metric)
        scores = {step: signed_score(metric, value) for step, value in self._state.evaluations}
        best = max(scores, key=scores.__getitem__, default=0)
        if tolerance is None:
            return best
        return max(step for step, score in scores.items() if score >= scores[best] - tolerance)

    def _check_patience(self) -> None:
        state, patience, best = self._state, self._options.early_stopping_patience, self._best_step()
        since_best = sum(step > best for step, _ in state.evaluations)
        state.stopped_early = patience is not None and since_best >= patience
        if state.stopped_early:
            log.info("Stopping early: %s has not improved since step %d.", state.metric, best)

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """The first SIGTERM or Ctrl-C ends training after a checkpoint. A second Ctrl-C ends it at once."""

        def note(number: int, frame: Any) -> None:
            if self._signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number

        is_main = threading.current_thread() is threading.main_thread()  # No other may handle signals.
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
