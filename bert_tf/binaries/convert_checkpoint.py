"""Writes any checkpoint in the Hugging Face, TF1 or KerasHub format.

    bert-tf convert_checkpoint --init_checkpoint=out --output_dir=out_tf1 --format=tf1

Other binaries read every format as it is: convert only to hand a model to other code.
"""

import logging

from bert_tf.binaries.flagset import Define, Flags
from bert_tf.binaries.model_flags import define_model_flags, load_from_flags

logger = logging.getLogger(__name__)


def define_flags(define: Define) -> None:
    define_model_flags(define)
    define.string("output_dir", None, "A new or empty folder for the result.", required=True)
    define.choice("format", "huggingface", ("huggingface", "tf1", "keras_hub"), "The format to write.")


def main(flags: Flags) -> None:
    from bert_tf.checkpoints import conversion

    conversion.check_vacant(flags.output_dir)
    report = conversion.convert(load_from_flags(flags), flags.format, flags.output_dir)
    width = max(map(len, report.fates))
    for name, fate in sorted(report.fates.items()):
        print(f"{name:{width}} -> {fate}")
    for warning in report.warnings:
        logger.warning(warning)
    print(
        f"Wrote {flags.output_dir}. Read back, its weights are the source's, "
        f"and a forward pass differs by at most {report.difference:.1g}."
    )
