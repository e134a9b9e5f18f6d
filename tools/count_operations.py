"""Counts the floating-point operations that pretraining spends on a token, in the graph of a step.

python tools/count_operations.py --bert_config_file=configs/base.json --max_seq_length=128 --max_predictions_per_seq=20
"""

import sys
from typing import TYPE_CHECKING

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags

if TYPE_CHECKING:
    from bert_tf.modeling.config import BertConfig


def define_flags(define: Define) -> None:
    define.string("bert_config_file", None, "The model's shape.", required=True)
    define.integer("max_seq_length", 128, "Tokens in a sequence.")
    define.integer("max_predictions_per_seq", 20, "Masked tokens in a sequence.")


def main(flags: Flags) -> None:
    from bert_tf.checkpoints.config_files import read_config

    config = read_config(flags.bert_config_file)
    count = operations_per_token(config, flags.max_seq_length, flags.max_predictions_per_seq)
    print(f"{count / 1e9:.4g} GFLOP a token")


def operations_per_token(config: "BertConfig", length: int, predictions: int) -> float:
    """Both passes over a full sequence, by TensorFlow's profiler. The update is left out: it is paid by the batch."""
    import tensorflow as tf

    from bert_tf.checkpoints.checkpoint import Checkpoint
    from bert_tf.modeling.model import Tensors
    from bert_tf.modeling.ops import Mode
    from bert_tf.pretraining.task import Pretraining
    from bert_tf.tasks.base import TOKEN_INPUTS
    from bert_tf.text.vocabulary import SPECIAL_TOKENS

    task = Pretraining.for_checkpoint(Checkpoint(config, {}, [*SPECIAL_TOKENS], True), max_seq_length=length)
    model = task.build_model(config)

    @tf.function(autograph=False)
    def gradients(batch: Tensors) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            losses = task.losses(batch, task.forward(model, batch, Mode(fixed_shapes=True)))
        return tape.gradient(losses, [weight.value for weight in model.trainable_weights])

    shapes = {
        **dict.fromkeys(TOKEN_INPUTS, (1, length)),
        **dict.fromkeys(("masked_lm_positions", "masked_lm_ids"), (1, predictions)),
        "next_sentence_labels": (1,),
    }
    specs = {name: tf.TensorSpec(shape, tf.int32) for name, shape in shapes.items()}
    profiler = tf.compat.v1.profiler
    options = profiler.ProfileOptionBuilder.float_operation() | {"output": "none"}
    return (
        profiler.profile(gradients.get_concrete_function(specs).graph, options=options).total_float_ops
        / length
    )


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
