"""Ranks a training file's rows by how likely their labels are wrong.

bert-tf check_labels --train_file=tickets.csv --output_file=suspects.csv
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options import labelling
from bert_tf.options.fine_tuning import FineTuningOptions

COMMON_FLAGS = (
    "train_file",
    "output_file",
    "init_checkpoint",
    "candidates",
    "text_column",
    "text_b_column",
    "label_column",
    "encoding",
)


def define_flags(define: Define) -> None:
    define.options(
        *labelling.SHARED_GROUPS, labelling.LabellingOptions, required=["train_file", "output_file"]
    )
    define.chosen_from_data.add("init_checkpoint")


def check_flags(flags: Flags) -> FineTuningOptions:
    return labelling.for_head(given(flags))


def main(flags: Flags) -> None:
    from bert_tf.labelling import output, wrong_labels

    with output.rows_for(given(flags)) as rows:
        rows += wrong_labels.rank(check_flags(flags))
