"""Trains and scores sentence vectors, on pairs, labelled texts or a BEIR folder.

bert-tf run_embedding --train_file=pairs.csv --do_train --do_eval --output_dir=out
"""

from bert_tf.binaries import fine_tuning_flags
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.options.files import EmbeddingFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.tasks import EmbeddingTrainingOptions

COMMON_FLAGS = (
    *fine_tuning_flags.COMMON,
    "text_column",
    "text_b_column",
    "label_column",
    "negative_column",
    "mine_negatives",
    "dimensions",
    "teacher",
)


def define_flags(define: Define) -> None:
    fine_tuning_flags.define_flags(
        define,
        EmbeddingFiles,
        EmbeddingTrainingOptions,
        without=["bilstm", *fine_tuning_flags.FOR_LINEAR_HEADS],
    )


def check_flags(flags: Flags) -> FineTuningOptions:
    return fine_tuning_flags.parse(flags, EmbeddingFiles, EmbeddingTrainingOptions)


def main(flags: Flags) -> None:
    from bert_tf.tasks.embedding.task import Embedding
    from bert_tf.training.fine_tune import fine_tune

    fine_tune(Embedding, check_flags(flags))
