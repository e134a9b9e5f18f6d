"""The options of check_labels and select_rows, which fit a classifier's head and train nothing."""

import dataclasses
from typing import Any, ClassVar

from bert_tf.options.data import TableOptions, check_all_exist, check_output_format
from bert_tf.options.fields import Given, fill, option, options_of, refuse
from bert_tf.options.files import ClassificationFiles
from bert_tf.options.fine_tuning import (
    CandidateOptions,
    FineTuningHyperparameters,
    FineTuningOptions,
    FineTuningRun,
)
from bert_tf.options.model import ModelOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabellingOptions:
    title: ClassVar[str] = "Data"

    train_file: Any = option(None, "The rows that have labels.")
    output_file: str | None = option(None, "A .csv, .tsv, .xlsx or .parquet file. Any other gets JSON Lines.")
    random_seed: int = option(12345, "Decides the folds and the samples.", minimum=0, maximum=2**30)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NextRowOptions(LabellingOptions):
    train_file: Any = option(None, "The rows that have labels, if there are any yet.")
    unlabelled_file: Any = option(None, "A table, or a text on each line, to choose from.")
    top_k: int = option(100, "How many rows to choose.", maximum=10_000)
    label_names: tuple[str, ...] = option(
        None, "With no --train_file, the labels to suggest, each as NAME or 'NAME: description'."
    )


SHARED_GROUPS = (ModelOptions, CandidateOptions, TableOptions)


def for_head(given: Given) -> FineTuningOptions:
    """The options of a classifier's run that would fit the same head."""
    for name in ("train_file", "unlabelled_file"):
        check_all_exist(given.get(name))
    check_output_format(given.get("output_file"))
    if "candidates" in given:
        refuse(given, options_of(ModelOptions), "with --candidates")
    if not given.get("train_file"):
        refuse(given, ["candidates"], "without --train_file")
    return FineTuningOptions(
        files=fill(ClassificationFiles, given),
        model=fill(ModelOptions, given),
        run=FineTuningRun(
            do_train=True, recipe="auto", fine_tune="never", candidates=given.get("candidates", ())
        ),
        hyperparameters=fill(FineTuningHyperparameters, given),
        explicit=("fine_tune",),
    )
