"""Fine-tunes, scores and runs a named-entity tagger, on CoNLL files.

  bert-tf run_ner --init_checkpoint=google-bert/bert-base-cased --do_train --do_eval \\
      --train_file=eng.train --eval_file=eng.testa --output_dir=out
"""

from bert_tf.binaries import fine_tuning_flags
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.options.files import TaggingFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.tasks import TaggingOptions

COMMON_FLAGS = (
    *fine_tuning_flags.COMMON,
    "text_column",
    "tag_column",
    "document_context",
    "candidates",
    "teacher",
)


def define_flags(define: Define) -> None:
    fine_tuning_flags.define_flags(define, TaggingFiles, TaggingOptions)


def check_flags(flags: Flags) -> FineTuningOptions:
    return fine_tuning_flags.parse(flags, TaggingFiles, TaggingOptions)


def main(flags: Flags) -> None:
    from bert_tf.tasks.tagging.task import Tagging
    from bert_tf.training.fine_tune import fine_tune

    fine_tune(Tagging, check_flags(flags))
