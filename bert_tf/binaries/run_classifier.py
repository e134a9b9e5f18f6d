"""Fine-tunes, scores and runs a classifier or regressor, on GLUE, XNLI or your own files.

bert-tf run_classifier --train_file=reviews.csv --do_train --do_eval --output_dir=out
"""

from bert_tf.binaries import fine_tuning_flags
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.options.files import ClassificationFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.tasks import ClassifierOptions

COMMON_FLAGS = (
    *fine_tuning_flags.COMMON,
    "text_column",
    "text_b_column",
    "label_column",
    "label_names",
    "feature_columns",
    "unlabelled_file",
    "candidates",
    "truncation",
    "min_confidence",
    "teacher",
    "task_name",
    "data_dir",
)


def define_flags(define: Define) -> None:
    fine_tuning_flags.define_flags(define, ClassificationFiles, ClassifierOptions)


def check_flags(flags: Flags) -> FineTuningOptions:
    return fine_tuning_flags.parse(flags, ClassificationFiles, ClassifierOptions)


def main(flags: Flags) -> None:
    from bert_tf.tasks.classification.task import Classification
    from bert_tf.training.fine_tune import fine_tune

    fine_tune(Classification, check_flags(flags))
