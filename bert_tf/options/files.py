"""Which files each task reads in a run, and how. None of this is stored with the model."""

import dataclasses
from collections.abc import Container
from typing import Any, ClassVar, NamedTuple

from bert_tf.errors import UserError
from bert_tf.options.data import EncodingOptions, FormatOptions, TableOptions, TextColumnOptions, TfdsOptions
from bert_tf.options.fields import option, options_of, refuse
from bert_tf.options.task_data import PairOptions, TagOptions
from bert_tf.options.tasks import RoleOptions

GLUE_NAMES = ("CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI", "QNLI", "RTE", "WNLI", "XNLI")


class Splits(NamedTuple):
    """Whether a run reads data to train on, to score on, and to predict."""

    train: bool
    eval: bool
    test: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Files(EncodingOptions):
    """Each file is a path or, from Python, a `Table`."""

    title: ClassVar[str] = "Data"

    train_file: Any = option(
        None, "A labelled CSV, TSV, JSON, xlsx, Parquet or Arrow file. Several can be a glob, or a,b."
    )
    eval_file: Any = option(None, "The same, to score on. Without it, a tenth of --train_file is held out.")
    predict_file: Any = option(None, "The same, to answer. It needs no labels.")

    @property
    def scores_predictions(self) -> bool:
        """Whether `predict_file` is also scored."""
        return False

    def default_recipe(self, explicit: Container[str]) -> str:
        return "auto"

    def sources(self, splits: Splits) -> tuple[Any, Any, Any]:
        """The three files, with None for each that is not among `splits`."""
        return (
            self.train_file if splits.train else None,
            self.eval_file if splits.eval else None,
            self.predict_file if splits.test else None,
        )

    def check(self, splits: Splits, explicit: Container[str], may_lack_labels: bool) -> None:
        """Stops if a file is missing. With `may_lack_labels`, a teacher can stand in for the training file."""
        if splits.train and not (self.train_file or may_lack_labels):
            raise UserError("--do_train needs --train_file.")
        if splits.eval and not (self.eval_file or (splits.train and self.train_file)):
            lacking = "--train_file" if splits.train else "--do_train"
            raise UserError(f"Without {lacking}, --do_eval needs --eval_file.")
        if splits.test and not self.predict_file:
            raise UserError("--do_predict needs --predict_file.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableFiles(TextColumnOptions, Files):
    """Those of a user's own task."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierColumns(TableOptions):
    title: ClassVar[str] = "Reading the files"

    label_names: tuple[str, ...] = option(
        None,
        "With no --train_file, the labels to make a classifier from, each as NAME or 'NAME: description'. "
        "Otherwise the names of a file's labels 0, 1 and so on. It also makes N/A a class.",
    )
    feature_columns: tuple[str, ...] = option(
        None, "Other columns for the model to read, as a,b, or all: numbers, categories, dates and texts."
    )
    off_topic_labels: tuple[str, ...] = option(
        None, "Marks for the eval rows that no label fits. oos, out_of_scope and off_topic are known already."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationFiles(TfdsOptions, ClassifierColumns, Files):
    title: ClassVar[str] = "GLUE"

    task_name: str | None = option(None, f"One of {', '.join(GLUE_NAMES)}, in any letter case.")
    data_dir: str | None = option(None, "The folder of that task's official files. Without it, TFDS is used.")
    xnli_language: str = option("zh", "XNLI's language.")

    def default_recipe(self, explicit: Container[str]) -> str:
        return "original" if self.task_name else "auto"

    def check(self, splits: Splits, explicit: Container[str], may_lack_labels: bool) -> None:
        if not self.task_name:
            refuse(explicit, ["data_dir", "tfds_data_dir", "xnli_language"], "without --task_name")
            super().check(splits, explicit, may_lack_labels)
            return
        if _letters(self.task_name) not in map(_letters, GLUE_NAMES):
            raise UserError(
                f"--task_name={self.task_name} is not one of {', '.join(GLUE_NAMES)}. "
                "For your own data, give --train_file."
            )
        for_own_files = [name for name in options_of(Files, ClassifierColumns) if name != "encoding"]
        refuse(explicit, for_own_files, "with --task_name")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbeddingFiles(RoleOptions, PairOptions, Files):
    title: ClassVar[str] = "Data"

    train_file: Any = option(
        None, "A table of pairs, which may have negatives or a score, or of labelled texts; or a BEIR folder."
    )
    eval_file: Any = option(
        None,
        "The same, to score on. The default is a BEIR folder's test queries, or a tenth of --train_file.",
    )
    predict_file: Any = option(None, "A table of texts to embed.")
    mine_negatives: int = option(
        0, "Add this many hard negatives to each pair, found with the starting model.", minimum=0, maximum=100
    )

    def check(self, splits: Splits, explicit: Container[str], may_lack_labels: bool) -> None:
        super().check(splits, explicit, may_lack_labels)
        refuse(explicit, ["bilstm"], "on sentence vectors")
        if not splits.train:
            refuse(explicit, ["mine_negatives"], "without --do_train")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChoiceFiles(Files):
    train_file: Any = option(None, "SWAG's CSV, or a table of context, choice0, choice1, ... and label.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggingFiles(TfdsOptions, TagOptions, Files):
    title: ClassVar[str] = "Data"

    train_file: Any = option(
        None, "A CoNLL file, a table of words and tags or of texts and spans, or tfds:conll2003:train."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuestionFiles(TfdsOptions, FormatOptions, Files):
    """As in the original, `predict_file` is also scored, unless there is an `eval_file`."""

    title: ClassVar[str] = "Data"

    train_file: Any = option(
        None, "SQuAD's JSON, a table of question, context and answer, or tfds:squad/v1.1:train."
    )
    eval_file: Any = option(
        None, "The same, to score on. The default is --predict_file, or else a tenth of --train_file."
    )
    predict_file: Any = option(None, "The questions to answer. If they have answers, they are scored too.")
    n_best_size: int = option(20, "Answers for each question in nbest_predictions.json.")
    store_best_threshold: bool = option(
        False, "Keep the best null threshold on the scored questions in the model."
    )
    verbose_logging: bool = option(False, "Log every question's answer.")

    @property
    def scores_predictions(self) -> bool:
        return not self.eval_file

    def default_recipe(self, explicit: Container[str]) -> str:
        return "original" if "bert_config_file" in explicit else "auto"

    def sources(self, splits: Splits) -> tuple[Any, Any, Any]:
        return super().sources(splits._replace(test=splits.test or (splits.eval and self.scores_predictions)))

    def check(self, splits: Splits, explicit: Container[str], may_lack_labels: bool) -> None:
        needs_eval_file = splits.eval and not self.predict_file
        if needs_eval_file and not (splits.train or self.eval_file):
            raise UserError("Prediction or evaluation needs --predict_file.")
        super().check(splits._replace(eval=needs_eval_file), explicit, may_lack_labels)
        if self.store_best_threshold and not (splits.eval or splits.test):
            raise UserError("--store_best_threshold needs --do_predict.")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
