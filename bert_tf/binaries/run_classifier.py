"""Fine-tunes, scores and runs a classifier or regressor, on GLUE, XNLI or your own files.

bert-tf run_classifier --train_file=reviews.csv --do_train --do_eval --output_dir=out
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.tasks import ClassificationFiles, ClassifierOptions
from bert_tf.options.training import FINE_TUNING


def define_flags(define: Define) -> None:
    define.options(ClassificationFiles, ClassifierOptions, *FINE_TUNING, required=["output_dir"])


def check_flags(flags: Flags) -> None:
    ClassificationFiles.check_all(given(flags))


def main(flags: Flags) -> None:
    from bert_tf import train_run

    train_run.run("classification", given(flags))
