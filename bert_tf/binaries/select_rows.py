"""Chooses the rows that are most worth labelling next.

bert-tf select_rows --train_file=tickets.csv --unlabelled_file=inbox.csv --top_k=100 --output_file=next.csv
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options import labelling
from bert_tf.options.fine_tuning import FineTuningOptions

COMMON_FLAGS = (
    "train_file",
    "unlabelled_file",
    "top_k",
    "output_file",
    "label_names",
    "init_checkpoint",
    "candidates",
    "text_column",
    "text_b_column",
    "label_column",
    "encoding",
)


def define_flags(define: Define) -> None:
    define.options(
        *labelling.SHARED_GROUPS, labelling.NextRowOptions, required=["unlabelled_file", "output_file"]
    )
    define.chosen_from_data.add("init_checkpoint")


def check_flags(flags: Flags) -> FineTuningOptions:
    return labelling.for_head(given(flags))


def main(flags: Flags) -> None:
    from bert_tf.labelling import next_rows, output

    with output.rows_for(given(flags)) as rows:
        rows += next_rows.select(check_flags(flags), flags.unlabelled_file, flags.top_k)
