"""One training step: losses, gradients, their sum over replicas, clipping and the update."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import tensorflow as tf

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.devices.strategy import Devices
from bert_tf.modeling.bert import Bert, Tensors
from bert_tf.modeling.weights import named_weights
from bert_tf.tasks.task import Task
from bert_tf.training.optimizer import Optimizer, Recipe, merge_rows

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_TO_DOUBLE_SCALE = 2000
_REPLICA_SEED_STRIDE = 1_000_003  # So that one run's second replica is not the next seed's first.


class StepResult(NamedTuple):
    loss: float
    gradient_norm: float
    stop: bool  # Whether any worker asked to stop.


class _Context(NamedTuple):
    """What is the same for every replica and every part of a batch."""

    totals: dict[str, tf.Tensor]  # Each loss's weight, summed over the whole batch.
    seed: tf.Tensor
    loss_scale: tf.Tensor


class TrainStep:
    """The update depends on the batch alone, not on how it is split over replicas and `parts`."""

    def __init__(
        self,
        task: Task,
        model: Bert,
        devices: Devices,
        recipe: Recipe,
        parts: int = 1,
        recompute: bool = False,
    ) -> None:
        self._task, self._model, self._devices = task, model, devices
        self._recipe, self._parts = recipe, parts
        self._mode = dataclasses.replace(devices.mode, recompute=recompute)
        self._scales_loss = devices.options.precision == "float16"
        self._keeps_sparse = devices.mode.packed and devices.replicas == parts == 1  # Nothing to add them to.
        self.loss_scale = _FIRST_LOSS_SCALE if self._scales_loss else 1.0
        trainable = {name: weight.value for name, weight in named_weights(model).items() if weight.trainable}
        with devices.strategy.scope():
            self.optimizer = Optimizer(trainable, recipe)

        # Replicas talk between the gradients and the update, so only a lone one compiles the step whole.
        self._gradients = devices.compiled(self._replica_gradients)
        finish = devices.compiled(self._replica_finish) if devices.replicas == 1 else self._replica_finish
        self._accumulate = tf.function(
            functools.partial(self._run, self._replica_accumulate), autograph=False
        )
        self.finish = tf.function(functools.partial(self._run, finish), autograph=False)

    def __call__(self, examples: Examples, step: int, stop: bool = False) -> StepResult:
        result = self._attempt(examples, step, stop)
        # In float16 an overflow leaves the weights as they were, and the same batch is tried again.
        while self._scales_loss and not math.isfinite(result.gradient_norm) and self.loss_scale > 2**-8:
            self.loss_scale /= 2
            result = self._attempt(examples, step, stop)
        if self._scales_loss and (step + 1) % _STEPS_TO_DOUBLE_SCALE == 0:
            self.loss_scale *= 2
        return result

    def resume_loss_scale(self, stored: float | None) -> None:
        if self._scales_loss and stored not in (None, 1.0):
            self.loss_scale = stored

    def _attempt(self, examples: Examples, step: int, stop: bool) -> StepResult:
        weights = {name: values for name, values in examples.items() if name.endswith("_weights")}
        totals = {name: tf.constant(max(float(values.sum()), 1.0)) for name, values in weights.items()}
        sums = None
        for part in range(self._parts):
            batch = self._devices.share(examples, batching.count(examples), part, self._parts)
            seed = tf.constant([self._recipe.random_seed, (step * self._parts + part) % 2**31])
            context = _Context(totals, seed, tf.constant(self.loss_scale))
            if part < self._parts - 1:
                sums = self._accumulate(batch, context, sums)
        results = self.finish(batch, context, sums, self.optimizer.schedule(step), tf.constant(float(stop)))
        loss, norm, stops = self._devices.first(results)
        return StepResult(float(loss), float(norm), bool(stops))

    def _run(self, replica_function: Any, *arguments: Any) -> Any:
        return self._devices.strategy.run(replica_function, args=arguments)

    def _replica_gradients(self, batch: Tensors, context: _Context, replica: tf.Tensor) -> list[tf.Tensor]:
        """This replica's share of the loss, followed by its gradients."""
        mode = dataclasses.replace(
            self._mode, seed=context.seed + tf.stack([replica * _REPLICA_SEED_STRIDE, 0])
        )
        with tf.GradientTape() as tape:
            losses = self._task.losses(batch, self._task.forward(self._model, batch, mode))
            loss = sum(
                tf.reduce_sum(values * batch[f"{name}_weights"]) / context.totals[f"{name}_weights"]
                for name, values in losses.items()
            )
            scaled = loss * context.loss_scale
        gradients = tape.gradient(scaled, list(self.optimizer.variables.values()))
        return [loss, *map(merge_rows if self._keeps_sparse else tf.convert_to_tensor, gradients)]

    def _replica_accumulate(
        self, batch: Tensors, context: _Context, sums: list[tf.Tensor] | None
    ) -> list[tf.Tensor]:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        values = self._gradients(batch, context, replica)
        return values if sums is None else [total + value for total, value in zip(sums, values, strict=True)]

    def _replica_finish(
        self,
        batch: Tensors,
        context: _Context,
        sums: list[tf.Tensor] | None,
        schedule: tf.Tensor,
        stop: tf.Tensor,
    ) -> tuple[tf.Tensor, ...]:
        values = [tf.identity(stop), *self._replica_accumulate(batch, context, sums)]
        if self._devices.replicas > 1:
            values = tf.distribute.get_replica_context().all_reduce("SUM", values)
        stop, loss, *gradients = values
        if self._scales_loss:
            gradients = [tf.math.scalar_mul(1 / context.loss_scale, gradient) for gradient in gradients]
        norm = tf.linalg.global_norm(gradients)
        update = functools.partial(self.optimizer.apply, gradients, norm, schedule)
        if self._scales_loss:
            tf.cond(tf.math.is_finite(norm), update, lambda: None)
        else:
            update()
        return loss, norm, stop
