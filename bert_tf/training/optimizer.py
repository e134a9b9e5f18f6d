"""The original's Adam with weight decay, LAMB and Muon.

Keras's optimizers always correct for bias, and under `tf.distribute` they clip each replica's gradient
before the sum. This one takes gradients that are already summed, and updates each replica's own copy.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from bert_tf.options.training import Hyperparameters

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices

BETA_1, EPSILON = 0.9, 1e-6
_WORDS = "embeddings/word/embeddings"
_NOT_DECAYED = ("bias", "gamma", "beta")


class Optimizer:
    """Make it in the scope of the strategy that made `variables`."""

    def __init__(self, variables: Mapping[str, tf.Variable], hyperparameters: Hyperparameters) -> None:
        self.variables, self._hyperparameters = dict(variables), hyperparameters
        self.slots = {
            f"{name}/{slot}": tf.Variable(tf.zeros(variable.shape), trainable=False)
            for name, variable in variables.items()
            for slot in self._slots_of(name)
        }

    def _slots_of(self, name: str) -> tuple[str, ...]:
        if name == _WORDS and self._hyperparameters.sparse_embeddings:
            return ("adam_v",)
        return ("adam_m",) if self._uses_muon(name) else ("adam_m", "adam_v")

    def schedule(self, step: int) -> list[float]:
        """What `apply` needs to know of the step: the learning rate and the two bias corrections."""
        corrections = [
            1 - beta ** (step + 1) if self._hyperparameters.bias_correction else 1.0
            for beta in (BETA_1, self._hyperparameters.adam_beta_2)
        ]
        return [float(self._hyperparameters.rate_at(step)), *corrections]

    def apply(self, gradients: Sequence[Gradient], norm: tf.Tensor, schedule: tf.Tensor) -> None:
        """Clips by `norm`, which is the gradients' global norm, and takes one step."""
        limit = self._hyperparameters.clip_norm
        clip = limit / tf.maximum(norm, limit) if limit else tf.constant(1.0)
        rate, correction_1, correction_2 = tf.unstack(tf.convert_to_tensor(schedule))
        # Both bias corrections fold into the step size and epsilon.
        gain, epsilon = tf.sqrt(correction_2) / correction_1, EPSILON * tf.sqrt(correction_2)
        step_size, shrinkage = rate * gain, 1 - rate * self._hyperparameters.weight_decay
        for (name, variable), unclipped in zip(self.variables.items(), gradients, strict=True):
            if name == _WORDS and self._hyperparameters.sparse_embeddings:
                self._update_rows(tf.math.scalar_mul(clip, unclipped), rate * tf.sqrt(correction_2), epsilon)
                continue
            gradient = tf.convert_to_tensor(tf.math.scalar_mul(clip, unclipped))
            weight, m = variable.handle, self.slots[f"{name}/adam_m"].handle
            if self._uses_muon(name):
                momentum = BETA_1 * _read(m) + gradient
                # At this scale its steps are as large as Adam's, so the two can share a rate.
                size = 0.2 * math.sqrt(max(variable.shape))
                update = _orthogonalize(BETA_1 * momentum + gradient)
                _write(weight, _read(weight) * shrinkage - rate * size * update)
                _write(m, momentum)
                continue
            v, beta_2 = self.slots[f"{name}/adam_v"].handle, self._hyperparameters.adam_beta_2
            decayed = not name.endswith(_NOT_DECAYED)
            if decayed and self._hyperparameters.optimizer == "lamb":
                new_m = BETA_1 * _read(m) + (1 - BETA_1) * gradient
                new_v = beta_2 * _read(v) + (1 - beta_2) * tf.square(gradient)
                value = _read(weight)
                update = (
                    gain * new_m / (tf.sqrt(new_v) + epsilon) + self._hyperparameters.weight_decay * value
                )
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
                beta1=BETA_1, beta2=beta_2, epsilon=epsilon, grad=gradient,
            )  # fmt: skip

    def _update_rows(self, gradient: Gradient, step_size: tf.Tensor, epsilon: tf.Tensor) -> None:
        """Moves the rows in use at once as far as Adam's momentum would in time, and leaves the others alone."""
        weight, v = self.variables[_WORDS].handle, self.slots[f"{_WORDS}/adam_v"].handle
        is_sparse, beta_2 = isinstance(gradient, tf.IndexedSlices), self._hyperparameters.adam_beta_2
        values = gradient.values if is_sparse else gradient
        old = (
            tf.raw_ops.ResourceGather(resource=v, indices=gradient.indices, dtype=tf.float32)
            if is_sparse
            else _read(v)
        )
        in_use = tf.reduce_any(values != 0, axis=1, keepdims=True)
        new = tf.where(in_use, beta_2 * old + (1 - beta_2) * tf.square(values), old)
        update = step_size * values / (tf.sqrt(new) + epsilon)
        if is_sparse:
            tf.raw_ops.ResourceScatterUpdate(resource=v, indices=gradient.indices, updates=new)
            tf.raw_ops.ResourceScatterSub(resource=weight, indices=gradient.indices, updates=update)
        else:
            _write(v, new)
            _write(weight, _read(weight) - update)

    def _uses_muon(self, name: str) -> bool:
        """Muon is for the matrices between hidden states. Embeddings, heads and vectors take Adam's steps."""
        is_hidden = name.startswith(("layer_", "masked_lm/transform/")) and name.endswith("/kernel")
        return is_hidden and self._hyperparameters.optimizer == "muon"


def merge_rows(gradient: Gradient) -> Gradient:
    """Adds up an embedding's gradients for the same row, which leaves it sparse and gives it the right norm."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, index = tf.unique(gradient.indices)
    return tf.IndexedSlices(
        tf.math.unsorted_segment_sum(gradient.values, index, tf.size(rows)), rows, gradient.dense_shape
    )


def _orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Brings every singular value near 1, by the Newton-Schulz iteration of Muon (Jordan et al., 2024)."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    matrix /= tf.norm(matrix) + 1e-7
    identity = tf.eye(min(matrix.shape))
    for _ in range(5):
        gram = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall)
        factor = 3.4445 * identity + gram @ (2.0315 * gram - 4.775 * identity)
        matrix = matrix @ factor if is_tall else factor @ matrix
    return matrix


def _trust_ratio(weight: tf.Tensor, update: tf.Tensor) -> tf.Tensor:
    weight_norm, update_norm = tf.norm(weight), tf.norm(update)
    return tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1.0)


def _read(handle: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)


def _write(handle: tf.Tensor, value: tf.Tensor) -> None:
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
