"""Flags of the binaries that read a corpus."""

from bert_tf.binaries import table_flags
from bert_tf.binaries.flagset import Define

INPUT_FORMATS = (
    "auto",
    "sentences",
    "paragraphs",
    "documents",
    "prose",
    "jsonl",
    "wikiextractor",
    "wikiextractor_json",
    "wikitext",
    "table",
)
INPUT_HELP = "Files, folders, globs or tfds:NAME:SPLIT, separated by commas. Files may be gzipped."

# Records are already paired and masked.
TEXT_ONLY_FLAGS = (
    "input_format",
    "text_field",
    "text_column",
    "delimiter",
    "quoting",
    "sheet",
    "encoding",
    "tfds_data_dir",
    "masked_lm_prob",
    "short_seq_prob",
    "do_whole_word_mask",
    "mask_token_prob",
    "same_token_prob",
    "random_token_prob",
)


def define_reading_flags(define: Define) -> None:
    """The fields of `CorpusOptions`."""
    define.choice(
        "input_format",
        "auto",
        INPUT_FORMATS,
        "How the text is laid out. sentences, paragraphs: one on each line, and a blank line between "
        "documents. documents: one on each line. prose: one document in each file, in wrapped lines.",
    )
    define.string("text_field", "text", "The field that holds the text, in JSON Lines and TFDS.")
    define.string(
        "text_column", None, "The column of a table that holds a document in each row, or a,b for several."
    )
    table_flags.define_format_flags(define)
    define.string("tfds_data_dir", None, "The folder of TFDS's prepared data sets.")


def define_corpus_flags(define: Define) -> None:
    """The fields of `CorpusOptions`, and those of `InstanceOptions` but `next_sentence` and `masked`."""
    define_reading_flags(define)
    define.integer("max_seq_length", 128, "Tokens in a sequence, with [CLS] and [SEP].", minimum=5)
    define.integer("max_predictions_per_seq", 20, "The most tokens to predict in one sequence.")
    define.real("masked_lm_prob", 0.15, "The share of tokens that are chosen for prediction.", maximum=1)
    define.real("short_seq_prob", 0.1, "The share of sequences that aim at a shorter length.", maximum=1)
    define.boolean("do_whole_word_mask", False, "Choose all the pieces of a word together.")
    define.real("mask_token_prob", 0.8, "The share of chosen tokens that become [MASK].", maximum=1)
    define.real("same_token_prob", 0.1, "The share of chosen tokens that stay as they are.", maximum=1)
    define.real("random_token_prob", 0.1, "The share of chosen tokens that become a random one.", maximum=1)
