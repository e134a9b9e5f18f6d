"""The original's Adam with weight decay, and LAMB.

Keras's optimizers always correct for bias, and under `tf.distribute` they clip each replica's gradient
before the sum. This one takes gradients that are already summed, and updates each replica's own copy.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-6
_SLOTS = ("adam_m", "adam_v")
_NOT_DECAYED = ("bias", "gamma", "beta")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything, beside the model and the data, that decides the weights that training ends with."""

    num_train_steps: int
    num_warmup_steps: int = 0
    train_batch_size: int = 32
    learning_rate: float = 5e-5
    optimizer: str = "adamw"
    bias_correction: bool = False
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    random_seed: int = 12345

    def rate_at(self, step: int) -> float:
        """Warm-up cuts into a linear decay that starts at step 0."""
        if step < self.num_warmup_steps:
            return self.learning_rate * step / self.num_warmup_steps
        return self.learning_rate * max(1 - step / self.num_train_steps, 0)


class Optimizer:
    """Make it in the scope of the strategy that made `variables`."""

    def __init__(self, variables: Mapping[str, tf.Variable], recipe: Recipe) -> None:
        self.variables, self._recipe = dict(variables), recipe
        self.slots = {
            f"{name}/{slot}": tf.Variable(tf.zeros(variable.shape), trainable=False)
            for name, variable in variables.items()
            for slot in _SLOTS
        }

    def schedule(self, step: int) -> tf.Tensor:
        """What `apply` needs to know of the step: the learning rate and the two bias corrections."""
        corrections = [
            1 - beta ** (step + 1) if self._recipe.bias_correction else 1.0 for beta in (BETA_1, BETA_2)
        ]
        return tf.constant([self._recipe.rate_at(step), *corrections])

    def apply(self, gradients: Sequence[Gradient], norm: tf.Tensor, schedule: tf.Tensor) -> None:
        """Clips by `norm`, which is the gradients' global norm, and takes one step."""
        limit = self._recipe.clip_norm
        clip = limit / tf.maximum(norm, limit) if limit else tf.constant(1.0)
        rate, correction_1, correction_2 = tf.unstack(schedule)
        # Both bias corrections fold into the step size and epsilon.
        gain, epsilon = tf.sqrt(correction_2) / correction_1, EPSILON * tf.sqrt(correction_2)
        step_size, shrinkage = rate * gain, 1 - rate * self._recipe.weight_decay
        for (name, variable), unclipped in zip(self.variables.items(), gradients, strict=True):
            gradient = tf.convert_to_tensor(tf.math.scalar_mul(clip, unclipped))
            weight, m, v = variable.handle, *(self.slots[f"{name}/{slot}"].handle for slot in _SLOTS)
            decayed = not name.endswith(_NOT_DECAYED)
            if decayed and self._recipe.optimizer == "lamb":
                new_m = BETA_1 * _read(m) + (1 - BETA_1) * gradient
                new_v = BETA_2 * _read(v) + (1 - BETA_2) * tf.square(gradient)
                value = _read(weight)
                update = gain * new_m / (tf.sqrt(new_v) + epsilon) + self._recipe.weight_decay * value
                _write(weight, value - rate * _trust_ratio(value, update) * update)
                _write(m, new_m)
                _write(v, new_v)
                continue
            if decayed:
                with tf.control_dependencies([gradient]):  # Or all the shrunk copies would be made at once.
                    _write(weight, _read(weight) * shrinkage)
            # One fused pass. With both powers at 0, it makes no bias correction of its own.
            tf.raw_ops.ResourceApplyAdam(
                var=weight, m=m, v=v, beta1_power=0.0, beta2_power=0.0, lr=step_size,
                beta1=BETA_1, beta2=BETA_2, epsilon=epsilon, grad=gradient,
            )  # fmt: skip


def merge_rows(gradient: Gradient) -> Gradient:
    """Adds up an embedding's gradients for the same row, which leaves it sparse and gives it the right norm."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, index = tf.unique(gradient.indices)
    return tf.IndexedSlices(
        tf.math.unsorted_segment_sum(gradient.values, index, tf.size(rows)), rows, gradient.dense_shape
    )


def _trust_ratio(weight: tf.Tensor, update: tf.Tensor) -> tf.Tensor:
    weight_norm, update_norm = tf.norm(weight), tf.norm(update)
    return tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1.0)


def _read(handle: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)


def _write(handle: tf.Tensor, value: tf.Tensor) -> None:
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
