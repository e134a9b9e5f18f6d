"""Trains and scores sentence vectors, on pairs, labelled texts or a BEIR folder.

bert-tf run_embedding --train_file=pairs.csv --do_train --do_eval --output_dir=out
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.fields import options_of
from bert_tf.options.tasks import EmbeddingFiles, EmbeddingTrainingOptions
from bert_tf.options.training import FINE_TUNING


def define_flags(define: Define) -> None:
    groups = (EmbeddingFiles, EmbeddingTrainingOptions, *FINE_TUNING)
    define.options(*groups, only=options_of(*groups).keys() - {"bilstm"}, required=["output_dir"])


def check_flags(flags: Flags) -> None:
    EmbeddingFiles.check_all(given(flags))


def main(flags: Flags) -> None:
    from bert_tf import train_run

    train_run.run("embedding", given(flags))
