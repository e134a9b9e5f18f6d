"""The original's Adam with weight decay, and LAMB.

Keras's optimizers always correct for bias, and under `tf.distribute` they clip each replica's gradient
before the sum. This one takes gradients that are already summed, and updates each replica's own copy.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import tensorflow as tf

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-6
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
        return self.learning_rate * (1 - step / self.num_train_steps)


class Optimizer:
    """Make it in the scope of the strategy that made `variables`."""

    def __init__(self, variables: Mapping[str, tf.Variable], recipe: Recipe) -> None:
        self.variables, self._recipe = dict(variables), recipe
        self.slots = {
            f"{name}/{slot}": tf.Variable(tf.zeros(variable.shape), trainable=False)
            for name, variable in variables.items()
            for slot in ("adam_m", "adam_v")
        }

    def schedule(self, step: int) -> tf.Tensor:
        """What `apply` needs to know of the step: the learning rate and the two bias corrections."""
        corrections = [
            1 - beta ** (step + 1) if self._recipe.bias_correction else 1.0 for beta in (BETA_1, BETA_2)
        ]
        return tf.constant([self._recipe.rate_at(step), *corrections])

    def apply(self, gradients: Sequence[tf.Tensor], norm: tf.Tensor, schedule: tf.Tensor) -> None:
        """Clips by `norm`, which is the gradients' global norm, and takes one step."""
        limit = self._recipe.clip_norm
        clip = limit / tf.maximum(norm, limit) if limit else tf.constant(1.0)
        for (name, variable), gradient in zip(self.variables.items(), gradients, strict=True):
            decayed = not name.endswith(_NOT_DECAYED)
            _update(
                (variable.handle, self.slots[f"{name}/adam_m"].handle, self.slots[f"{name}/adam_v"].handle),
                gradient,
                clip,
                schedule,
                decay=self._recipe.weight_decay if decayed else 0.0,
                layerwise=decayed and self._recipe.optimizer == "lamb",
            )


def global_norm(gradients: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients]))


@tf.function(jit_compile=True, autograph=False)
def _update(
    handles: tuple[tf.Tensor, ...],
    gradient: tf.Tensor,
    clip: tf.Tensor,
    schedule: tf.Tensor,
    decay: float,
    layerwise: bool,
) -> None:
    weight, m, v = (tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32) for handle in handles)
    rate, correction_1, correction_2 = tf.unstack(schedule)
    gradient *= clip
    m = BETA_1 * m + (1 - BETA_1) * gradient
    v = BETA_2 * v + (1 - BETA_2) * tf.square(gradient)
    update = m * (1 / correction_1) / (tf.sqrt(v * (1 / correction_2)) + EPSILON) + decay * weight
    if layerwise:
        weight_norm, update_norm = tf.norm(weight), tf.norm(update)
        rate *= tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1.0)
    for handle, value in zip(handles, (weight - rate * update, m, v), strict=True):
        tf.raw_ops.AssignVariableOp(resource=handle, value=value)
