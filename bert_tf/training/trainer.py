"""The training loop of every task: steps, evaluation, checkpoints and stopping."""

import contextlib
import functools
import io
import logging
import math
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

import orbit
import tensorflow as tf

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.data.batching import Place, Stream
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import Devices
from bert_tf.errors import Stopped, UserError
from bert_tf.modeling.bert import Bert
from bert_tf.modeling.weights import assign_weights
from bert_tf.tasks.task import Evaluation
from bert_tf.tasks.weights import snapshot
from bert_tf.training.plan import Plan, merit
from bert_tf.training.progress import Progress
from bert_tf.training.resume import Checkpoints, RunState
from bert_tf.training.step import TrainStep

log = logging.getLogger(__name__)

_POINTS_ON_CURVE = 200


class _Halt(Exception):
    """Leaves Orbit's loop, which has no way to end early."""


class Trainer(orbit.AbstractTrainer):
    """Orbit calls `train` for each stretch of steps and logs its result; `_between_stretches` does the rest."""

    def __init__(self, plan: Plan, model: Bert, devices: Devices, output_dir: str, state: RunState) -> None:
        super().__init__()
        task, recipe, options = plan.task, plan.recipe, plan.options
        self._plan, self._recipe, self._options = plan, recipe, options
        self._model, self._devices = model, devices
        self._output_dir, self._state = output_dir, state
        self._checkpoints = Checkpoints(output_dir, options.keep_checkpoint_max)
        self._step = TrainStep(
            task, model, devices, recipe, options.gradient_accumulation_steps, options.recompute_activations
        )
        self._infer = Inference(
            devices, functools.partial(task.forward, model), task.forward_inputs, options.eval_batch_size
        )
        self._global_step = tf.Variable(state.step, dtype=tf.int64, trainable=False)
        self._signal: int | None = None
        self._stopping = False

    def run(self) -> int:
        """Trains on from the state, whose weights the model has. Returns the step of the weights that it leaves."""
        state = self._state
        # Only an evaluation shows whether there is such a metric.
        if self._options.best_metric and not state.step:
            self._plan.deciding_metric(self._plan.evaluate(self._infer))
        self._check_patience()  # It may have been raised since the run stopped.
        if state.step < self._recipe.num_train_steps and not state.stopped_early:
            if state.step:
                self._checkpoints.restore_slots(state.step, self._step.optimizer.slots)
                self._step.resume_loss_scale(state.loss_scale)
            self._loop()
        self._devices.from_chief(0)  # The others wait here while the chief saves.
        if state.best_step in (None, state.step):
            return state.step
        log.info("Keeping the model of step %d, which had the best %s.", state.best_step, state.metric)
        assign_weights(self._model, load_checkpoint(self._checkpoints.path(state.best_step)).weights)
        return state.best_step

    def _loop(self) -> None:
        state, recipe = self._state, self._recipe
        self._stream = Stream(self._plan.data, recipe.random_seed, Place(*state.place))
        self._progress = Progress(state.step, recipe.num_train_steps, recipe.train_batch_size)
        controller = orbit.Controller(
            global_step=self._global_step,
            trainer=self,
            strategy=self._devices.strategy,
            steps_per_loop=self._stretch,
            train_actions=[self._between_stretches],
            summary_dir=os.path.join(self._output_dir, "logs") if self._devices.is_chief else None,
        )
        # Orbit prints a line for every stretch, which the progress bar replaces.
        with (
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.closing(self._progress),
            self._catching_signals(),
        ):
            try:
                controller.train(recipe.num_train_steps)
            except _Halt as halt:
                controller.summary_manager.write_summaries(halt.args[0])
                controller.summary_manager.flush()
        if state.step < recipe.num_train_steps and not state.stopped_early:
            raise Stopped(
                self._signal or signal.SIGTERM, f"Saved step {state.step}. The same command resumes."
            )

    def _stretch(self, step: int) -> int:
        """The steps until something other than training is due."""
        options = self._options
        log_every = min(options.iterations_per_loop, -(-self._recipe.num_train_steps // _POINTS_ON_CURVE))
        periods = (log_every, options.save_checkpoints_steps, options.eval_every_steps)
        return min(period - int(step) % period for period in periods if period)

    def train(self, num_steps: tf.Tensor) -> dict[str, float]:
        state, losses = self._state, list[float]()
        while len(losses) < int(num_steps) and not self._stopping:
            result = self._step(
                self._stream.take(self._recipe.train_batch_size), state.step, self._signal is not None
            )
            if not math.isfinite(result.loss + result.gradient_norm):
                raise UserError(
                    f"The loss or its gradient is not finite at step {state.step + 1}. Checkpoints from before "
                    "are intact. Start again with a lower --learning_rate or a longer warm-up."
                )
            state.step += 1
            self._stopping = result.stop
            losses.append(result.loss)
            self._progress.update(state.step, result.loss)
        self._global_step.assign(state.step)
        state.losses.append((state.step, sum(losses) / len(losses)))
        return {
            "loss": state.losses[-1][1],
            "gradient_norm": result.gradient_norm,
            "learning_rate": self._recipe.rate_at(state.step - 1),
        }

    def _between_stretches(self, logs: dict[str, Any]) -> None:
        state, options = self._state, self._options
        is_last = state.step == self._recipe.num_train_steps
        if options.eval_every_steps and (is_last or state.step % options.eval_every_steps == 0):
            evaluation = self._plan.evaluate(self._infer)
            logs |= {f"eval/{name}": value for name, value in evaluation.metrics.items()}
            self._judge(evaluation)
        halting = self._stopping or state.stopped_early
        if (
            is_last
            or halting
            or state.step == state.best_step
            or state.step % options.save_checkpoints_steps == 0
        ):
            state.place, state.loss_scale = self._stream.place, self._step.loss_scale
            if self._devices.is_chief:
                self._checkpoints.save(
                    state, snapshot(self._plan.task, self._model, state.step), self._step.optimizer.slots
                )
        if halting:
            raise _Halt(logs)

    def _judge(self, evaluation: Evaluation) -> None:
        state, options = self._state, self._options
        state.metric = metric = self._plan.deciding_metric(evaluation)
        state.evaluations.append((state.step, evaluation.metrics[metric]))
        log.info("Step %d, eval %s %.4f", state.step, metric, evaluation.metrics[metric])
        if options.keep_best_model:
            state.best_step = self._best_step()
        self._check_patience()

    def _best_step(self) -> int:
        return max(self._state.evaluations, key=lambda point: merit(str(self._state.metric), point[1]))[0]

    def _check_patience(self) -> None:
        state, patience = self._state, self._options.early_stopping_patience
        best = self._best_step() if state.evaluations else 0
        state.stopped_early = patience is not None and sum(s > best for s, _ in state.evaluations) >= patience
        if state.stopped_early:
            log.info("Stopping early: %s has not improved since step %d.", state.metric, best)

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """The first SIGTERM or Ctrl-C ends training after a checkpoint. A second Ctrl-C ends it at once."""

        def note(number: int, frame: Any) -> None:
            if self._signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number

        numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
