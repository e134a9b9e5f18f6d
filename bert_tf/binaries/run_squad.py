"""Fine-tunes, scores and runs question answering, on SQuAD 1.1 or 2.0 or data in their format.

  bert-tf run_squad --init_checkpoint=google-bert/bert-base-uncased --do_train --do_predict \\
      --train_file=train-v1.1.json --predict_file=dev-v1.1.json --output_dir=out
"""

from bert_tf.binaries import fine_tuning_flags
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.options.files import QuestionFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.tasks import QuestionOptions

COMMON_FLAGS = (
    *fine_tuning_flags.COMMON,
    "doc_stride",
    "max_answer_length",
    "version_2_with_negative",
    "teacher",
)


def define_flags(define: Define) -> None:
    fine_tuning_flags.define_flags(
        define, QuestionFiles, QuestionOptions, without=fine_tuning_flags.FOR_LINEAR_HEADS
    )


def check_flags(flags: Flags) -> FineTuningOptions:
    return fine_tuning_flags.parse(flags, QuestionFiles, QuestionOptions)


def main(flags: Flags) -> None:
    from bert_tf.tasks.question_answering.task import QuestionAnswering
    from bert_tf.training.fine_tune import fine_tune

    fine_tune(QuestionAnswering, check_flags(flags))
