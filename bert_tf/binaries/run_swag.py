"""Fine-tunes, scores and runs multiple choice, on SWAG or your own files.

  bert-tf run_swag --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --train_file=train_run.csv --eval_file=val.csv --output_dir=out
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.tasks import ChoiceFiles, TruncationOptions
from bert_tf.options.training import FINE_TUNING


def define_flags(define: Define) -> None:
    define.options(ChoiceFiles, TruncationOptions, *FINE_TUNING, required=["output_dir"])


def check_flags(flags: Flags) -> None:
    ChoiceFiles.check_all(given(flags))


def main(flags: Flags) -> None:
    from bert_tf import train_run

    train_run.run("multiple_choice", given(flags))
