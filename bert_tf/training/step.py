"""The training step, and the loop that takes many of them without returning to the host."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from orbit.utils import loop_fns

from bert_tf import internals
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.packing import Packing
from bert_tf.modeling.weights import named_weights
from bert_tf.options.training import Hyperparameters
from bert_tf.tasks.base import BaseTask
from bert_tf.training import precision
from bert_tf.training.batches import LoopInputs, ReplicaInputs, weight_names
from bert_tf.training.optimizer import Gradient, Optimizer, merge_rows

STEPS_TO_DOUBLE_SCALE = 2000
_FIRST_LOSS_SCALE, _LEAST_LOSS_SCALE = 2.0**15, 2.0**-8


class StepResult(NamedTuple):
    loss: float
    gradient_norm: float


class TrainStep:
    """Takes steps on the inputs that `Batches.take` makes, and returns each one's loss and gradient norm.

    >>> results = TrainStep(task, model, devices, hyperparameters)(batches.take(range(10)))

    The update depends on the batch alone, not on how it is split over replicas and microbatches.
    With `recompute`, each layer runs again in the backward pass, which saves memory.
    With `in_bfloat16`, a float32 model takes its steps in that precision.
    """

    def __init__(
        self,
        task: BaseTask,
        model: Bert,
        devices: Devices,
        hyperparameters: Hyperparameters,
        recompute: bool = False,
        in_bfloat16: bool = False,
    ) -> None:
        self._task, self._model, self._devices, self._in_bfloat16 = task, model, devices, in_bfloat16
        self._mode = dataclasses.replace(
            devices.mode, recompute=recompute, dropout_rate=hyperparameters.dropout
        )
        self.scales_loss = devices.options.precision == "float16"
        self.loss_scale = _FIRST_LOSS_SCALE if self.scales_loss else 1.0
        trainable = {name: weight.value for name, weight in named_weights(model).items() if weight.trainable}
        by_rows = hyperparameters.sparse_embeddings and devices.keeps_gradients_sparse
        model.encoder.embeddings.word.is_updated_by_rows = by_rows and model.encoder.embeddings.trainable
        with devices.strategy.scope():
            self.optimizer = Optimizer(trainable, hyperparameters)
            # Turns NaN when float16 overflows, which makes the rest of that loop leave the weights alone.
            self._overflow = tf.Variable(0.0, trainable=False)

        # One replica compiles the whole step. On some devices XLA cannot sum over replicas, so with several
        # the gradients and the update are compiled apart, and the sum stands between them.
        whole = devices.replicas == 1
        self._step = devices.compiled(self._replica_step) if whole else self._replica_step
        self._gradients = self._batch_gradients if whole else devices.compiled(self._batch_gradients)
        self._outputs = self._all_outputs if whole else devices.compiled(self._all_outputs)
        self._update = self._apply if whole else devices.compiled(self._apply)
        self.loop: Any = None  # Traced on the first inputs.

    def _replica_step(self, inputs: ReplicaInputs, schedule: tf.Tensor, loss_scale: tf.Tensor) -> tf.Tensor:
        """One update. Each loss is divided by its weights' sum over the whole batch, on all replicas."""
        (weight_sums,) = self._sum_over_replicas([inputs.weight_sums])
        weight_sums = tf.where(weight_sums > 0, weight_sums, 1)
        whole_loss, slopes = self._whole_batch_loss(inputs, weight_sums)
        loss, *gradients = self._sum_over_replicas(self._gradients(inputs, weight_sums, slopes, loss_scale))
        return tf.stack([whole_loss if slopes else loss, self._update(gradients, schedule, loss_scale)])

    def _whole_batch_loss(self, inputs: ReplicaInputs, weight_sums: tf.Tensor) -> tuple[Any, Tensors]:
        """Where the loss compares examples that are in different parts: its value, and its slope by our outputs.

        A first pass keeps only the outputs. The second, with gradients, follows the slopes (Gao et al., 2021).
        """
        name, parts = self._task.compared_output, inputs.seeds.shape[0]
        if name is None or parts == self._devices.replicas == 1:
            return None, {}
        context = tf.distribute.get_replica_context()
        mine = {n: values for n, values in inputs.features.items() if n not in self._task.forward_inputs}
        mine[name] = self._outputs(inputs, name)  # [parts, examples, ...]
        whole = context.all_gather(mine, axis=0) if self._devices.replicas > 1 else mine
        with tf.GradientTape() as tape:
            tape.watch(whole[name])
            batch = {n: tf.reshape(values, [-1, *shape_of(values)[2:]]) for n, values in whole.items()}
            loss = self._loss(batch, {name: batch[name]}, weight_sums)
        first = tf.cast(context.replica_id_in_sync_group, tf.int32) * parts
        return loss, {name: tf.gather(tape.gradient(loss, whole[name]), first + tf.range(parts))}

    def _all_outputs(self, inputs: ReplicaInputs, name: str) -> tf.Tensor:
        """One output of each microbatch, with zeros for those that are empty."""

        def forward(number: tf.Tensor) -> tf.Tensor:
            return self._task.forward(self._model, *self._microbatch(inputs, number))[name]

        traced = tf.function(forward, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
        return tf.while_loop(
            lambda n, _: n < inputs.num_microbatches,
            lambda n, outputs: (n + 1, tf.tensor_scatter_nd_update(outputs, [[n]], traced(n)[None])),
            (0, tf.zeros([inputs.seeds.shape[0], *traced.output_shapes])),
            parallel_iterations=1,
        )[1]

    def _batch_gradients(
        self, inputs: ReplicaInputs, weight_sums: tf.Tensor, slopes: Tensors, scale: tf.Tensor
    ) -> list[Gradient]:
        """This replica's part of the loss, and then its gradients, added up over its microbatches."""
        gradients = functools.partial(self._microbatch_gradients, inputs, weight_sums, slopes, scale)
        if inputs.seeds.shape[0] == 1:
            return list(
                map(
                    merge_rows if self._devices.keeps_gradients_sparse else tf.convert_to_tensor, gradients(0)
                )
            )

        def add(number: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            return number + 1, list(map(_add, sums, gradients(number)))

        zeros = [tf.zeros([]), *(tf.zeros(weight.shape) for weight in self.optimizer.variables.values())]
        return tf.while_loop(
            lambda n, _: n < inputs.num_microbatches, add, (0, zeros), parallel_iterations=1
        )[1]

    def _microbatch_gradients(
        self, inputs: ReplicaInputs, weight_sums: tf.Tensor, slopes: Tensors, scale: tf.Tensor, number: Any
    ) -> list[Gradient]:
        batch, mode = self._microbatch(inputs, number)
        with tf.GradientTape() as tape:
            outputs = self._task.forward(self._model, batch, mode)
            if slopes:
                loss = sum(tf.reduce_sum(outputs[name] * each[number]) for name, each in slopes.items())
            else:
                loss = self._loss(batch, outputs, weight_sums)
            scaled = loss * scale
        gradients = tape.gradient(
            scaled, list(self.optimizer.variables.values()), unconnected_gradients="zero"
        )
        internals.forget_custom_gradients()
        return [loss, *gradients]

    def _microbatch(self, inputs: ReplicaInputs, number: Any) -> tuple[Tensors, Mode]:
        batch = {name: values[number] for name, values in (inputs.features | inputs.indices).items()}
        for name, shapes in inputs.index_shapes.items():
            batch[name] = tf.slice(batch[name], [0] * shapes.shape[1], shapes[number])
        packing = Packing(*map(batch.pop, Packing._fields)) if inputs.indices else None
        return batch, dataclasses.replace(self._mode, seed=inputs.seeds[number], packing=packing)

    def _loss(self, batch: Tensors, outputs: Tensors, weight_sums: tf.Tensor) -> tf.Tensor:
        divisors = dict(zip(weight_names(batch), tf.unstack(weight_sums), strict=True))
        losses = self._task.losses(batch, outputs)
        _check_losses(losses, batch)
        return sum(
            tf.reduce_sum(tf.cast(values, tf.float32) * batch[f"{name}_weights"])
            / divisors[f"{name}_weights"]
            for name, values in losses.items()
        )

    def _apply(self, gradients: list[Gradient], schedule: tf.Tensor, loss_scale: tf.Tensor) -> tf.Tensor:
        """Updates the weights, and returns the gradients' norm."""
        if not self.scales_loss:
            norm = tf.linalg.global_norm(gradients)
            self.optimizer.apply(gradients, norm, schedule)
            return norm
        gradients = [tf.math.scalar_mul(1 / loss_scale, gradient) for gradient in gradients]
        norm = tf.linalg.global_norm(gradients) + self._overflow
        tf.raw_ops.AssignVariableOp(resource=self._overflow.handle, value=norm - norm)
        tf.cond(
            tf.math.is_finite(norm), lambda: self.optimizer.apply(gradients, norm, schedule), lambda: None
        )
        return norm

    def _sum_over_replicas(self, values: list[Any]) -> list[Any]:
        if self._devices.replicas == 1:
            return values
        return tf.distribute.get_replica_context().all_reduce("SUM", values)

    def __call__(self, inputs: LoopInputs) -> list[StepResult]:
        """Takes the steps, and reads their results from the devices once."""
        results = self._run(inputs.steps, inputs.replicas)
        # In float16, an overflow leaves the weights as they were before it, and the same batch is tried again.
        while self.scales_loss and self.loss_scale > _LEAST_LOSS_SCALE and not np.isfinite(results[-1, 1]):
            done = int(np.isfinite(results[:, 1]).sum())
            self.loss_scale /= 2
            self._overflow.assign(0.0)
            rest = tf.nest.map_structure(lambda values, done=done: values[done:], inputs.replicas)
            results[done:] = self._run(inputs.steps[done:], rest)
        if self.scales_loss and inputs.steps.stop % STEPS_TO_DOUBLE_SCALE == 0:
            self.loss_scale *= 2
        return list(map(StepResult._make, results.tolist()))

    def resume_loss_scale(self, stored: float | None) -> None:
        if self.scales_loss and stored not in (None, 1.0):
            self.loss_scale = stored

    def _run(self, steps: range, replicas: dict[int, ReplicaInputs]) -> np.ndarray:
        with tf.device(self._devices.input_device):
            arguments = (
                replicas,
                tf.constant(list(map(self.optimizer.schedule, steps))),
                tf.constant(self.loss_scale),
            )
        with tf.device(self._devices.loop_device):
            self.loop = self.loop or self.trace(replicas)
            return self.loop(*arguments).numpy()

    def trace(self, replicas: dict[int, ReplicaInputs]) -> tf.types.experimental.ConcreteFunction:
        """Orbit's loop, for any number of steps. It gives each step's loss and gradient norm: `[steps, 2]`."""
        strategy = self._devices.strategy

        def loop(
            replicas: dict[int, ReplicaInputs], schedules: tf.Tensor, loss_scale: tf.Tensor
        ) -> tf.Tensor:
            @tf.autograph.experimental.do_not_convert
            def step(iterator: Iterator[Any]) -> tf.Tensor:
                with tf.device(self._devices.input_device):
                    each, schedule = next(iterator)
                inputs = strategy.experimental_distribute_values_from_function(
                    lambda context: each[context.replica_id_in_sync_group]
                )
                results = strategy.run(self._step, (inputs, schedule, loss_scale))
                return strategy.experimental_local_results(results)[0]

            # The autotuner has nothing to tune, and the loop's end can wait for its thread, which sleeps for seconds.
            options = tf.data.Options()
            options.autotune.enabled = False
            with tf.device(self._devices.input_device):
                dataset = tf.data.Dataset.from_tensor_slices((replicas, schedules))
                iterator = iter(dataset.with_options(options))
            run_steps = tf.autograph.to_graph(
                loop_fns.create_tf_while_loop_fn_with_state(step), recursive=False
            )
            return run_steps(iterator, tf.shape(schedules)[0], tf.zeros([0, 2]), _append)

        specs = {number: _specs(inputs) for number, inputs in replicas.items()}
        with precision.in_bfloat16(self._model) if self._in_bfloat16 else contextlib.nullcontext():
            return tf.function(loop, autograph=False).get_concrete_function(
                specs, tf.TensorSpec([None, 3]), tf.TensorSpec([])
            )


def _check_losses(losses: Tensors, batch: Tensors) -> None:
    """A user's loss of another shape than its weights would be broadcast, and train on nonsense."""
    if not losses:
        raise UserError("The task has no losses to train on. Give it a `losses` method.")
    for name, values in losses.items():
        if (weights := batch.get(f"{name}_weights")) is None:
            raise UserError(f"The task's loss {name!r} has no target of that name. Rename one of them.")
        if not values.shape.is_compatible_with(weights.shape):
            raise UserError(
                f"The task's loss {name!r} has the shape {values.shape}. "
                f"Return one value for each example, {weights.shape}, and leave the mean to the trainer."
            )


def _add(total: tf.Tensor, gradient: Gradient) -> tf.Tensor:
    if isinstance(gradient, tf.IndexedSlices):  # An embedding's: only the rows in use.
        return tf.tensor_scatter_nd_add(total, gradient.indices[:, None], gradient.values)
    return total + gradient


def _append(results: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    return tf.concat([results, result[None]], axis=0)


def _specs(inputs: ReplicaInputs) -> ReplicaInputs:
    """Any number of steps, and any size of the indices whose shapes are not fixed."""
    specs = tf.nest.map_structure(
        lambda values: tf.TensorSpec([None, *values.shape[1:]], values.dtype), inputs
    )
    for name, shapes in inputs.index_shapes.items():
        specs.indices[name] = tf.TensorSpec([None, shapes.shape[1], *[None] * shapes.shape[2]], tf.int32)
    return specs
