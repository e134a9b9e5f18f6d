"""Fine-tunes, scores and runs multiple choice, on SWAG or your own files.

  bert-tf run_swag --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --train_file=train_run.csv --eval_file=val.csv --output_dir=out
"""

from bert_tf.binaries import fine_tuning_flags
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.options.files import ChoiceFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.tasks import TruncationOptions

COMMON_FLAGS = (*fine_tuning_flags.COMMON, "truncation")


def define_flags(define: Define) -> None:
    fine_tuning_flags.define_flags(
        define,
        ChoiceFiles,
        TruncationOptions,
        without=["teacher", "unlabelled_file", *fine_tuning_flags.FOR_LINEAR_HEADS],
    )


def check_flags(flags: Flags) -> FineTuningOptions:
    return fine_tuning_flags.parse(flags, ChoiceFiles, TruncationOptions)


def main(flags: Flags) -> None:
    from bert_tf.tasks.multiple_choice.task import MultipleChoice
    from bert_tf.training.fine_tune import fine_tune

    fine_tune(MultipleChoice, check_flags(flags))
