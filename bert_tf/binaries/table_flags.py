"""The flags that describe a user's tables: one for each field of `TableOptions`."""

from bert_tf.binaries.flagset import Define

TABLE_FLAGS = (
    "text_column",
    "text_b_column",
    "label_column",
    "problem_type",
    "delimiter",
    "quoting",
    "decimal_mark",
    "sheet",
)


def define_table_flags(define: Define) -> None:
    define.string("text_column", None, "The column of texts, where the header doesn't make it plain.")
    define.string("text_b_column", None, "The column of second texts, for pairs.")
    define.string("label_column", None, "The column of labels, or a,b,c for one column of 0 and 1 per label.")
    define.choice(
        "problem_type",
        None,
        ["single_label_classification", "multi_label_classification", "regression"],
        "What the labels are, where they don't make it plain.",
    )
    define.choice("decimal_mark", None, ["point", "comma"], "Settles what a label such as 1,234 means.")
    define_format_flags(define)


def define_format_flags(define: Define) -> None:
    define.encoding()
    define.choice("delimiter", None, ["comma", "semicolon", "tab", "pipe"], "Found from the header if unset.")
    define.choice(
        "quoting", None, ["csv", "none"], "Whether quotes enclose cells or are ordinary characters."
    )
    define.string("sheet", None, "The sheet to read from an xlsx workbook that has several.")
