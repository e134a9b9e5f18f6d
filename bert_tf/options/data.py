"""What users say about their tables and corpora. Whatever is None is found from the content."""

import dataclasses
import glob
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from bert_tf.errors import UserError
from bert_tf.options.fields import fill, option

CORPUS_HELP = "Files, folders, globs or tfds:NAME:SPLIT, separated by commas. Files may be gzipped."
INPUT_FORMATS = (
    "auto", "sentences", "paragraphs", "documents", "prose", "jsonl", "wikiextractor", "wikiextractor_json",
    "wikitext", "table",
)  # fmt: skip


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncodingOptions:
    title: ClassVar[str] = "Reading the files"

    encoding: str | None = option(
        None, "Encoding of the data files, such as cp1252 or gb18030, if not Unicode."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TfdsOptions:
    title: ClassVar[str] = "Reading the files"

    tfds_data_dir: str | None = option(None, "The folder of TFDS's prepared data sets.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormatOptions(EncodingOptions):
    delimiter: str | None = option(
        None, "Found from the header if unset.", choices=("comma", "semicolon", "tab", "pipe")
    )
    quoting: str | None = option(
        None, "Whether quotes enclose cells or are ordinary characters.", choices=("csv", "none")
    )
    sheet: str | None = option(None, "The sheet to read from a workbook that has several.")
    ignore_columns: tuple[str, ...] = option(
        None, "Columns to leave out, as a,b, where a run stops because one could change what the rows mean."
    )
    header: bool | None = option(
        None,
        "Whether the first row names the columns. If not, they are numbered from 1. Found from the rows if unset.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelNameOptions:
    title: ClassVar[str] = "Reading the files"

    label_names: tuple[str, ...] = option(
        None, "The names of the labels 0, 1 and so on, where a file has numbers. It also makes N/A a class."
    )
    unopened_rows: str | None = option(
        None,
        "What to do with a long stretch of rows without labels in an export of Doccano or brat.",
        choices=("keep", "drop"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextColumnOptions(FormatOptions):
    text_column: str | None = option(None, "The column of texts, where the header doesn't make it plain.")
    text_b_column: str | None = option(None, "The column of second texts, for pairs.")
    # The column options that the model was trained with. They hold in any table that has those columns.
    trained_columns: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions(LabelNameOptions, TextColumnOptions):
    label_column: str | None = option(
        None, "The column of labels, or a,b,c for a column of 0 and 1 for each label, or for several amounts."
    )
    problem_type: str | None = option(
        None,
        "What the labels are, where they don't make it plain.",
        choices=("single_label_classification", "multi_label_classification", "regression"),
    )
    decimal_mark: str | None = option(
        None, "Settles what a label such as 1,234 means.", choices=("point", "comma")
    )
    missing_labels: tuple[str, ...] = option(
        None, "Marks for no label, such as -1 or NaN. Rows that have one, or an empty label, are left out."
    )
    # Only a classifier has flags for these two. See `ClassifierColumns`.
    feature_columns: Sequence[str] | None = None
    off_topic_labels: tuple[str, ...] | None = None
    # Those of a trained model, which the rows to answer must suit.
    features: Sequence[Mapping[str, Any]] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusOptions(TfdsOptions, FormatOptions):
    input_format: str = option(
        "auto",
        "How the text is laid out. sentences, paragraphs: one on each line, and a blank line between "
        "documents. documents: one on each line. prose: one document in each file, in wrapped lines.",
        choices=INPUT_FORMATS,
    )
    text_field: str = option("text", "The field that holds the text, in JSON Lines and TFDS.")
    text_column: str | None = option(
        None, "The column of a table that holds a document in each row, or a,b for several."
    )

    @property
    def table(self) -> TableOptions:
        return fill(TableOptions, vars(self))


@dataclasses.dataclass(frozen=True)
class InstanceOptions:
    """How text becomes pretraining examples. A resume checkpoint stores these values, in this order."""

    title: ClassVar[str] = "Pretraining examples"

    max_seq_length: int = option(128, "Tokens in a sequence, with [CLS] and [SEP].", minimum=5)
    max_predictions_per_seq: int = option(20, "The most tokens to predict in one sequence.")
    masked_lm_prob: float = option(0.15, "The share of tokens that are chosen for prediction.", maximum=1)
    short_seq_prob: float = option(0.1, "The share of sequences that aim at a shorter length.", maximum=1)
    do_whole_word_mask: bool = option(False, "Choose all the pieces of a word together.")
    mask_token_prob: float = option(0.8, "The share of chosen tokens that become [MASK].", maximum=1)
    same_token_prob: float = option(0.1, "The share of chosen tokens that stay as they are.", maximum=1)
    random_token_prob: float = option(0.1, "The share of chosen tokens that become a random one.", maximum=1)
    next_sentence: bool = True  # If false, the second segment always continues the first.
    masked: bool = True  # If false, no token is chosen: for the left-to-right language model.

    def __post_init__(self) -> None:
        if self.max_seq_length < 5:
            raise UserError("--max_seq_length must be at least 5, to hold [CLS] A [SEP] B [SEP].")
        total = self.mask_token_prob + self.same_token_prob + self.random_token_prob
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise UserError(
                f"--mask_token_prob, --same_token_prob and --random_token_prob add up to {total:g}. "
                "Set all three so that they add up to 1."
            )


def check_exists(source: object, may_be_glob: bool = False) -> None:
    """Reports a wrong local path. Remote ones, and tables in memory, are left to their readers."""
    if not isinstance(source, str) or source in ("", "-") or "://" in source or source.startswith("tfds:"):
        return
    if not (os.path.exists(source) or (may_be_glob and glob.glob(source, include_hidden=True))):
        raise UserError(f"{source} {'matches no file' if may_be_glob else 'does not exist'}. Check the path.")


def check_all_exist(source: object) -> None:
    """`check_exists` for a flag that takes a glob, or several paths with commas between them."""
    if isinstance(source, str) and not os.path.exists(source):
        for path in map(str.strip, source.split(",")):
            check_exists(os.path.expanduser(path), may_be_glob=glob.escape(path) != path)


def check_output_format(path: str | None) -> None:
    """Refuses a table format that is only read. A file of that name would otherwise get JSON Lines."""
    if (path or "").lower().endswith((".xls", ".ods", ".arrow", ".feather")):
        raise UserError("--output_file may be .jsonl, .csv, .tsv, .xlsx or .parquet. Name one of those.")
