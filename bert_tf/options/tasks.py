"""The built-in tasks' options. Each task inherits its group, whose values are stored with the model.

They stand apart from the tasks so that `--help` and a mistake in a flag need not wait for TensorFlow.
"""

import dataclasses
import math
from typing import ClassVar

from bert_tf.options.fields import option

_LENGTH_HELP = "Tokens in a sequence. A trained model remembers its own."


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequenceOptions:
    title: ClassVar[str] = "The task"

    max_seq_length: int = option(128, _LENGTH_HELP, minimum=5)
    bilstm: bool = option(False, "Put a BiLSTM on the encoder, as one of the paper's ablations does.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TruncationOptions(SequenceOptions):
    max_seq_length: int = option(128, _LENGTH_HELP, minimum=5, auto=True)
    truncation: str = option(
        "head",
        "The part of a long text to keep. A model remembers its own.",
        choices=("head", "tail", "head_and_tail"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierAnswerOptions(TruncationOptions):
    truncation: str = option(
        "head",
        "The part of a long text to keep, or windows for a classifier to read all of it. A model remembers its own.",
        choices=("head", "tail", "head_and_tail", "windows"),
        auto=True,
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
        None, "The label whose F1 is `f1`. Of two, the default is the second.", auto=True
    )
    class_weights: str = option(
        "none",
        "none, balanced, rare (lift only the labels with under a third of the mean count), or as in lost:5,late:2.",
        auto=True,
    )
    label_smoothing: float = option(
        0.0, "The share of each target that is spread over all labels.", maximum=0.9
    )
    scale_targets: bool = option(
        False, "Train a regressor on standardised targets. It answers in their own units.", auto=True
    )
    mean_pooling: bool = option(
        False, "Classify the mean of the tokens' states, by adding a layer that takes it.", auto=True
    )
    linear_start: bool = option(
        False, "Start the head as a linear model of the untrained encoder's vectors.", auto=True
    )
    learn_label_names: bool = option(
        False, "Train on each label's name too, as one more of its texts.", auto=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggingOptions(SequenceOptions):
    document_context: bool = option(False, "Let each sentence see its document. A model remembers its own.")
    viterbi: bool = option(
        False, "Give the likeliest sequence of tags in which each I-X continues an X.", auto=True
    )
    feature_layers: str | None = option(
        None,
        "Freeze the encoder, and train a BiLSTM on these layers.",
        choices=("embeddings", "last", "second_to_last", "sum_last_four", "concat_last_four", "sum_all"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuestionOptions(SequenceOptions):
    max_seq_length: int = option(384, _LENGTH_HELP, minimum=5)
    doc_stride: int = option(128, "Tokens between the starts of two windows on a long context.")
    max_query_length: int = option(64, "A longer question is cut to this many tokens.")
    max_answer_length: int = option(30, "The most tokens in an answer.")
    version_2_with_negative: bool = option(
        False, "Some questions have no answer, as in SQuAD 2.0.", auto=True
    )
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
    title: ClassVar[str] = "Prompts"

    query_prompt: str | None = option(
        None, "A text to put before each query. The default is the model's own."
    )
    document_prompt: str | None = option(None, "The same for each document, such as 'passage: ' for E5.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillMaskOptions(SequenceOptions):
    max_seq_length: int = option(512, _LENGTH_HELP, minimum=5)
    top_k: int = option(5, "Guesses for each [MASK].")


# The groups that `predict` and the export take.
ANSWERING = (QuestionOptions, EmbeddingOptions, FillMaskOptions, ClassifierAnswerOptions)
