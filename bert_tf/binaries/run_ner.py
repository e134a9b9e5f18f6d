"""Fine-tunes, scores and runs a named-entity tagger, on CoNLL files.

  bert-tf run_ner --init_checkpoint=google-bert/bert-base-cased --do_train --do_eval \\
      --train_file=eng.train --eval_file=eng.testa --output_dir=out
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.tasks import TaggingFiles, TaggingOptions
from bert_tf.options.training import FINE_TUNING


def define_flags(define: Define) -> None:
    define.options(TaggingFiles, TaggingOptions, *FINE_TUNING, required=["output_dir"])


def check_flags(flags: Flags) -> None:
    TaggingFiles.check_all(given(flags))


def main(flags: Flags) -> None:
    from bert_tf import train_run

    train_run.run("tagging", given(flags))
