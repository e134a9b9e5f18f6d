"""Fine-tunes, scores and runs question answering, on SQuAD 1.1 or 2.0 or data in their format.

  bert-tf run_squad --init_checkpoint=google-bert/bert-base-uncased --do_train --do_predict \\
      --train_file=train-v1.1.json --predict_file=dev-v1.1.json --output_dir=out
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.tasks import SquadFiles, SquadOptions
from bert_tf.options.training import FINE_TUNING


def define_flags(define: Define) -> None:
    define.options(SquadFiles, SquadOptions, *FINE_TUNING, required=["output_dir"])


def check_flags(flags: Flags) -> None:
    SquadFiles.check_all(given(flags))


def main(flags: Flags) -> None:
    from bert_tf import train_run

    train_run.run("question_answering", given(flags))
