"""Writes any checkpoint in the Hugging Face, TF1 or KerasHub format.

    bert-tf convert_checkpoint --init_checkpoint=out --output_dir=out_tf1 --format=tf1

Other binaries read every format as it is: convert only to hand a model to other code.
"""

import logging

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.fields import fill
from bert_tf.options.model import ModelOptions

logger = logging.getLogger(__name__)


def define_flags(define: Define) -> None:
    define.options(ModelOptions, required=["init_checkpoint"])
    define.string("output_dir", None, "A new or empty folder for the result.", required=True)
    define.choice("format", "huggingface", ("huggingface", "tf1", "keras_hub"), "The format to write.")


def main(flags: Flags) -> None:
    from bert_tf import files
    from bert_tf.checkpoints import conversion
    from bert_tf.checkpoints.loading import load_named

    conversion.check_vacant(flags.output_dir)
    files.check_writable(flags.output_dir)
    report = conversion.convert(load_named(fill(ModelOptions, given(flags))), flags.format, flags.output_dir)
    width = max(map(len, report.variable_map))
    for name, outcome in sorted(report.variable_map.items()):
        print(f"{name:{width}} -> {outcome}")
    for warning in report.warnings:
        logger.warning(warning)
    print(f"Wrote {flags.output_dir}. Read back, its config, vocabulary and weights are the source's.")
