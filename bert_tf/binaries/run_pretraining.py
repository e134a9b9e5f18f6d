"""Pretrains on raw text or on records, from nothing or from any checkpoint.

  bert-tf run_pretraining --input_file='corpus/*' --bert_config_file=configs/tiny.json \\
      --vocab_file=vocab.txt --do_train --output_dir=out

The defaults below are those of --recipe=original. --recipe=auto chooses its own, and logs them.
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.fields import fill
from bert_tf.options.pretraining import PRETRAINING, PretrainingOptions


def define_flags(define: Define) -> None:
    define.options(*PRETRAINING, required=["input_file", "output_dir"])


def check_flags(flags: Flags) -> None:
    fill(PretrainingOptions, given(flags)).check(given(flags))


def main(flags: Flags) -> None:
    from bert_tf import train_run

    train_run.run("pretraining", given(flags))
