"""The built-in tasks' options. They stand apart from the tasks so that `--help` need not import TensorFlow.

A task inherits its `...Options`, which are stored with the model. Its `...Files` say what one run reads.
"""

import dataclasses
import math
import os
from typing import Any, ClassVar

from bert_tf.errors import UserError
from bert_tf.options.data import (
    EncodingOptions,
    FormatOptions,
    TableOptions,
    TextColumnOptions,
    TfdsOptions,
    check_all_exist,
)
from bert_tf.options.fields import Given, fill, option, options_of, refuse, require
from bert_tf.options.model import ModelOptions
from bert_tf.options.task_data import PairOptions, TagOptions
from bert_tf.options.training import FineTuningOptions

GLUE_NAMES = ("CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI", "QNLI", "RTE", "WNLI", "XNLI")
_LENGTH_HELP = "Tokens in a sequence. A trained model remembers its own."


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequenceOptions:
    max_seq_length: int = option(128, _LENGTH_HELP, minimum=5)
    bilstm: bool = option(False, "Put a BiLSTM on the encoder, as one of the paper's ablations does.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TruncationOptions(SequenceOptions):
    truncation: str = option(
        "head",
        "The part of a long text to keep. A model remembers its own.",
        choices=("head", "tail", "head_and_tail"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierAnswerOptions(SequenceOptions):
    truncation: str = option(
        "head",
        "The part of a long text to keep, or windows for a classifier to read all of it. A model remembers its own.",
        choices=("head", "tail", "head_and_tail", "windows"),
    )
    top_k: int | None = option(
        None, "Give only a classifier's likeliest labels, or this many guesses for each [MASK] (5)."
    )
    min_confidence: float | None = option(
        None, "Give no label where the likeliest has a lower probability. See coverage.csv.", maximum=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierOptions(ClassifierAnswerOptions):
    positive_label: str | None = option(
        None, "The label whose F1 is `f1`. Of two, the default is the second."
    )
    class_weights: str = option(
        "none",
        "none, balanced, rare (lift only the labels with under a third of the mean count), or as in lost:5,late:2.",
    )
    label_smoothing: float = option(
        0.0, "The share of each target that is spread over all labels.", maximum=0.9
    )
    scale_targets: bool = option(
        False, "Train a regressor on standardised targets. It answers in their own units."
    )
    mean_pooling: bool = option(
        False, "Classify the mean of the tokens' states, by adding a layer that takes it."
    )
    linear_start: bool = option(False, "Start the head as a linear model of the untrained encoder's vectors.")
    learn_label_names: bool = option(False, "Train on each label's name too, as one more of its texts.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggingOptions(SequenceOptions):
    document_context: bool = option(False, "Let each sentence see its document. A model remembers its own.")
    feature_layers: str | None = option(
        None,
        "Freeze the encoder, and train a BiLSTM on these layers.",
        choices=("embeddings", "last", "second_to_last", "sum_last_four", "concat_last_four", "sum_all"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SquadOptions(SequenceOptions):
    max_seq_length: int = option(384, _LENGTH_HELP, minimum=5)
    doc_stride: int = option(128, "Tokens between the starts of two windows on a long context.")
    max_query_length: int = option(64, "A longer question is cut to this many tokens.")
    max_answer_length: int = option(30, "The most tokens in an answer.")
    version_2_with_negative: bool = option(False, "Some questions have no answer, as in SQuAD 2.0.")
    null_score_diff_threshold: float = option(
        0.0, "Give no answer if that outscores the best span by more.", minimum=-math.inf
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbeddingOptions(SequenceOptions):
    pooling: str | None = option(
        None,
        "How the tokens' states become one embedding. The default is the model's own way, or else mean.",
        choices=("mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"),
    )
    normalize: bool = option(
        False, "Scale each embedding to length 1. A sentence encoder's files may ask for it."
    )
    prompt: str | None = option(None, "A text to put before each one, such as 'query: ' for E5.")
    prompt_name: str | None = option(
        None, "One of the prompts in the model's files, in place of its default."
    )
    truncate_dim: int | None = option(None, "Keep only this many of each embedding's first dimensions.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbeddingTrainingOptions(EmbeddingOptions):
    max_seq_length: int = option(
        128, "Tokens in a sequence. The default is as far as the model's makers read.", minimum=5
    )
    normalize: bool = option(
        False, "Scale each embedding to length 1. Training turns it on, unless it is given."
    )
    dimensions: tuple[str, ...] | None = option(
        None,
        "Also train and score the vectors cut to these sizes, as in 384,128,64, for use with --truncate_dim.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RoleOptions:
    query_prompt: str | None = option(
        None, "A text to put before each query. The default is the model's own."
    )
    document_prompt: str | None = option(None, "The same for each document, such as 'passage: ' for E5.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillMaskOptions(SequenceOptions):
    top_k: int = option(5, "Guesses for each [MASK].")


ANSWERING = (
    SquadOptions,
    EmbeddingOptions,
    FillMaskOptions,
    ClassifierAnswerOptions,
)  # Of `predict` and the export.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeacherOptions:
    teacher: str | None = option(
        None, "A model that is trained for this task. The model in training learns to give its outputs."
    )
    unlabelled_file: Any = option(None, "Further texts for --teacher to answer. They need no labels.")

    def check_teacher(self, given: Given) -> None:
        require(given, "teacher", self.unlabelled_file is not None, "--unlabelled_file")
        check_all_exist(self.unlabelled_file)
        if self.teacher:
            ModelOptions(init_checkpoint=os.path.expanduser(self.teacher)).check_paths()
            refuse(given, ["feature_layers"], "with --teacher")
            if os.path.realpath(os.path.expanduser(self.teacher)) == os.path.realpath(given["output_dir"]):
                raise UserError("The student would replace its --teacher. Choose another --output_dir.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Files(EncodingOptions):
    """Each file is a path or, from Python, a `Table`."""

    sign_of_original: ClassVar[str] = "task_name"  # A flag that the original's command lines have.

    train_file: Any = option(
        None, "A labelled CSV, TSV, JSON, xlsx, Parquet or Arrow file. Several can be a glob, or a,b."
    )
    eval_file: Any = option(None, "The same, to score on. Without it, a tenth of --train_file is held out.")
    predict_file: Any = option(None, "The same, to answer. It needs no labels.")

    @classmethod
    def recipe(cls, given: Given) -> str:
        """The one that is given, or else `original` for the original's command lines."""
        return given.get("recipe") or ("original" if given.get(cls.sign_of_original) else "auto")

    def needs(self, run: FineTuningOptions) -> dict[str, bool]:
        """Whether `run` reads each file."""
        return {"train_file": run.do_train, "eval_file": run.evaluates, "predict_file": run.do_predict}

    def check(self, run: FineTuningOptions, given: Given) -> None:
        self.require_train_file(run, given, "--do_train")
        require(given, "eval_file", run.do_eval and not run.do_train, "Without --do_train, --do_eval")
        require(given, "predict_file", run.do_predict, "--do_predict")

    def require_train_file(self, run: FineTuningOptions, given: Given, purpose: str) -> None:
        """A teacher's answers to unlabelled texts can stand in for it."""
        if self.train_file or given.get("unlabelled_file") is None:
            require(given, "train_file", run.do_train, purpose)
            return
        require(given, "eval_file", run.evaluates, "Without --train_file, evaluation")
        needs_labels = ["validation_fraction", "refit", "linear_start", "scale_targets", "class_weights"]
        refuse(
            given,
            [*needs_labels, "learn_label_names", "label_smoothing", "mine_negatives"],
            "without --train_file",
        )

    @classmethod
    def check_all(cls, given: Given) -> None:
        """Finds the mistakes of a fine-tuning run that show without reading anything."""
        run, files = fill(FineTuningOptions, given), fill(cls, given)
        run.check(given)
        if isinstance(files, TeacherOptions):
            files.check_teacher(given)
        files.check(run, given)
        for name, needed in files.needs(run).items():
            check_all_exist(needed and getattr(files, name))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableFiles(TextColumnOptions, Files):
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationFiles(TeacherOptions, TfdsOptions, TableOptions, Files):
    task_name: str | None = option(None, f"One of {', '.join(GLUE_NAMES)}, in any letter case.")
    data_dir: str | None = option(None, "The folder of that task's official files. Without it, TFDS is used.")
    xnli_language: str = option("zh", "XNLI's language.")

    def check(self, run: FineTuningOptions, given: Given) -> None:
        if self.task_name:
            if _letters(self.task_name) not in map(_letters, GLUE_NAMES):
                raise UserError(
                    f"--task_name={self.task_name} is not one of {', '.join(GLUE_NAMES)}. "
                    "For your own data, give --train_file."
                )
            own = [name for name in options_of(Files, TableOptions) if name != "encoding"]
            refuse(given, own, "with --task_name")
            return
        refuse(given, ["data_dir", "tfds_data_dir", "xnli_language"], "without --task_name")
        self.require_train_file(run, given, "Without --task_name, --do_train")
        require(given, "eval_file", run.do_eval and not run.do_train, "Without --do_train, --do_eval")
        require(given, "predict_file", run.do_predict, "--do_predict")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbeddingFiles(TeacherOptions, RoleOptions, PairOptions, Files):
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

    def check(self, run: FineTuningOptions, given: Given) -> None:
        super().check(run, given)
        refuse(given, ["bilstm"], "on sentence vectors")
        refuse(given, ["mine_negatives"] * (not run.do_train), "without --do_train")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChoiceFiles(Files):
    train_file: Any = option(None, "SWAG's CSV, or a table of context, choice0, choice1, ... and label.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggingFiles(TeacherOptions, TfdsOptions, TagOptions, Files):
    train_file: Any = option(
        None, "A CoNLL file, a table of words and tags or of texts and spans, or tfds:conll2003:train."
    )

    def check(self, run: FineTuningOptions, given: Given) -> None:
        super().check(run, given)
        if given.get("feature_layers"):
            require(given, "init_checkpoint", run.do_train, "--feature_layers freezes the encoder, so it")
            refuse(given, ["bilstm"], "with --feature_layers, which has its own")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SquadFiles(TeacherOptions, TfdsOptions, FormatOptions, Files):
    sign_of_original = "bert_config_file"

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

    def needs(self, run: FineTuningOptions) -> dict[str, bool]:
        scores_predictions = run.evaluates and not self.eval_file
        return super().needs(run) | {"predict_file": run.do_predict or scores_predictions}

    def check(self, run: FineTuningOptions, given: Given) -> None:
        self.require_train_file(run, given, "--do_train")
        lacks_questions = run.do_eval and not (run.do_train or self.eval_file)
        require(given, "predict_file", run.do_predict or lacks_questions, "Prediction or evaluation")
        if self.store_best_threshold and not (run.do_predict or run.do_eval):
            raise UserError("--store_best_threshold needs --do_predict.")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
