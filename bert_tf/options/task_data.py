"""What users say about files of tagged words, and files of pairs."""

import dataclasses

from bert_tf.options.data import FormatOptions, LabelNameOptions, TextColumnOptions
from bert_tf.options.fields import option


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagOptions(LabelNameOptions, FormatOptions):
    text_column: str | None = option(None, "The column of words or texts: its name, or its number from 1.")
    tag_column: str | None = option(None, "The column of tags or spans: its name, or its number from 1.")
    keep_longest_spans: bool = option(
        False, "Where many spans overlap, learn and score only the longest, as a word can have just one tag."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairOptions(LabelNameOptions, TextColumnOptions):
    label_column: str | None = option(None, "The column of a pair's score, or of a single text's label.")
    negative_column: str | None = option(None, "The column of hard negatives, or a,b for several.")
    missing_labels: tuple[str, ...] = option(None, "Marks for no score or label, whose rows are left out.")
    decimal_mark: str | None = option(
        None, "Settles what a score such as 1,234 means.", choices=("point", "comma")
    )
