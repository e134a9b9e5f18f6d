"""The encoder alone, as a SavedModel that follows TF Hub's conventions for text encoders."""

from typing import Any

import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.export import guards
from bert_tf.export.saved_model import Servable
from bert_tf.export.signatures import Forward, Signature
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.model import Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.tasks.weights import load_encoder

_SPECS = {
    name: tf.TensorSpec([None, None], tf.int32, name)
    for name in ("input_word_ids", "input_mask", "input_type_ids")
}


def reusable_encoder(checkpoint: Checkpoint) -> Servable:
    encoder = load_encoder(lambda: Encoder(checkpoint.config, name="encoder"), checkpoint)
    cls_id, sep_id = checkpoint.tokenizer().marker_ids

    def encode(inputs: Tensors, training: bool = False) -> dict[str, Any]:
        seed = tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32) if training else None
        ids, mask, segments = (inputs[name] for name in _SPECS)
        encoded = encoder.hidden_states(ids, mask, segments, Mode(fixed_shapes=True, seed=seed))
        layers = [encoded.sequence(layer) for layer in range(1, len(encoded.layers))]
        pooled = encoder.pool(encoded)
        return {
            "default": pooled,
            "pooled_output": pooled,
            "sequence_output": layers[-1],
            "encoder_outputs": layers,
        }

    call = tf.function(encode, autograph=False)
    for training in (False, True):
        call.get_concrete_function(_SPECS, training=training)

    def forward(inputs: Tensors) -> Tensors:
        """A signature cannot return a list."""
        return {name: values for name, values in encode(inputs).items() if name != "encoder_outputs"}

    def answer(forward: Forward, inputs: Tensors) -> Tensors:
        return forward(guards.checked_tokens(checkpoint.config, cls_id, inputs))

    variables = [weight.value for weight in encoder.weights]
    root = tf.train.Checkpoint()
    root.__call__, root.regularization_losses = call, []
    root.variables, root.trainable_variables = variables, variables

    ids = tf.constant([[cls_id, len(checkpoint.vocab) - 1, sep_id], [cls_id, sep_id, 0]])
    sample = dict(
        zip(_SPECS, (ids, tf.sequence_mask([3, 2], dtype=tf.int32), tf.zeros_like(ids)), strict=True)
    )
    return Servable(
        root,
        {"serving_default": Signature(_SPECS, answer, forward, sample)},
        {"task": "reusable_encoder"},
        reusable=True,
    )
