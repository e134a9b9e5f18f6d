"""Extractive question answering: the answer is a span of the context, or there is none."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.hold_out import scoring_split
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode, dropout
from bert_tf.options.files import QuestionFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.starts import FOR_QUESTIONS
from bert_tf.options.tasks import QuestionOptions
from bert_tf.tasks import answering, predictions, recipe
from bert_tf.tasks.base import ABSENT, Evaluation, Infer, cross_entropy
from bert_tf.tasks.question_answering import answer_spans, metrics, spans
from bert_tf.tasks.question_answering.data import Question, read_squad
from bert_tf.tasks.recipe import Facts
from bert_tf.tasks.task import Task, TaskData
from bert_tf.text import sequences
from bert_tf.text.strings import Pieces

log = logging.getLogger(__name__)

QUESTIONS_AT_ONCE = 512
_SPANS_PER_ANSWER = 3  # Several spans may have the same text, and an n-best list has each text once.


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuestionData(TaskData):
    files: QuestionFiles  # They also say what the report holds.


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuestionAnswering(QuestionOptions, Task):
    """A head gives each token two logits, as the answer's start and as its end.

    A record is a `Question`. An example is one window on its context.
    """

    name = "squad"  # As model folders store it.
    input_names = ("question", "context")
    uses_pooler = False
    file_options = QuestionFiles
    metric_prefix = ""
    starts = FOR_QUESTIONS
    fits_length = False
    uses_makers_length = False  # Windows read all of a context, and published models were trained on 384.

    def __post_init__(self) -> None:
        if self.max_seq_length <= self.max_query_length + sequences.markers(self.tokenizer, 2):
            raise UserError(
                f"A length of {self.max_seq_length} leaves no room for the context after a question of "
                f"{self.max_query_length}. Raise --max_seq_length or lower --max_query_length."
            )

    @classmethod
    def _defaults(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        values = super()._defaults(checkpoint)
        return values | {"max_query_length": min(cls.max_query_length, values["max_seq_length"] // 2)}

    # From files to examples

    @classmethod
    def read(cls, options: FineTuningOptions, trained: Checkpoint | None) -> QuestionData:
        files, (train_file, eval_file, predict_file) = options.files, options.sources
        assert isinstance(files, QuestionFiles)
        train = read_squad(train_file, files, files.tfds_data_dir, True) if train_file else []
        evaluation = read_squad(eval_file, files, files.tfds_data_dir, True) if eval_file else []
        test = read_squad(predict_file, files, files.tfds_data_dir, False) if predict_file else []
        fields = cls.options_from_data(train) if options.is_auto else {}
        if options.holds_out and not test:
            contexts = [question.context for question in train]
            train, evaluation = scoring_split(contexts, None, options.seed).of(train)
        has_answers = any(question.answers or question.is_impossible for question in evaluation or test)
        if (options.splits.eval or files.store_best_threshold) and not has_answers:
            raise UserError(
                f"{eval_file or predict_file} has no answers to score against. "
                "Use it only as --predict_file, with --do_predict."
            )
        return QuestionData(
            train=train,
            eval=evaluation or test,
            test=test,
            fields=fields,
            test_is_eval=not evaluation,
            files=files,
        )

    @classmethod
    def options_from_data(cls, records: Sequence[Question]) -> dict[str, Any]:
        return {"version_2_with_negative": True} if any(each.is_impossible for each in records) else {}

    def prepare(
        self, data: QuestionData, start: Checkpoint, options: FineTuningOptions, devices: Devices
    ) -> tuple[Self, TaskData]:
        if not self.version_2_with_negative:
            for question in (*data.train, *data.eval, *data.test):
                if question.is_impossible:
                    raise UserError(
                        f"{question.where} has no answer, as in SQuAD 2.0. Add --version_2_with_negative."
                    )
            if data.files.store_best_threshold:
                raise UserError("--store_best_threshold needs --version_2_with_negative.")
        return super().prepare(data, start, options, devices)

    def examples(self, records: Sequence[Question]) -> Examples:
        """A window that lacks the answer, or part of it, is taught to point at `[CLS]`."""
        parts = []
        for chunk in batching.in_chunks(answer_spans.locate(records), QUESTIONS_AT_ONCE):
            texts = answering.as_tensors(self, [vars(question) for question, _ in chunk])
            windows, pieces = spans.windows(self.tokenizer, self, texts)
            first, last = _pieces_within(pieces, [span for _, span in chunk])
            first, last = first[windows.text], last[windows.text]  # For each window.
            is_first = (windows.piece == first[:, None]) & windows.inside
            is_last = (windows.piece == last[:, None]) & windows.inside
            has_answer = np.any(is_first, axis=1) & np.any(is_last, axis=1) & (first <= last)
            targets = {
                "start_position": np.where(has_answer, np.argmax(is_first, axis=1), 0),
                "end_position": np.where(has_answer, np.argmax(is_last, axis=1), 0),
                "span_weights": np.ones(len(has_answer), np.float32),
            }
            parts.append(batching.compact(windows.inputs | targets))
        return batching.concatenate(parts)

    # The model

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        return [dense(config, config.hidden_size, 2, name="span")]

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        layout = model.lay_out(batch, mode)
        states = model(batch, layout=layout, mode=mode)
        if rate := model.config.other_fields.get("qa_dropout"):  # DistilBERT's.
            states = dropout(states, rate, mode.branch(2))
        logits = tf.cast(model.heads["span"](states), tf.float32)
        # Back to one example a row, so that a softmax covers that example's tokens and no others.
        logits = tf.where(tf.expand_dims(layout.mask, 2), layout.unflatten(logits), ABSENT)
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        start = cross_entropy(batch["start_position"], outputs["start_logits"])
        end = cross_entropy(batch["end_position"], outputs["end_logits"])
        return {"span": (start + end) / 2}

    # Training and scoring

    def recipe(self, options: FineTuningOptions, facts: Facts, examples: Examples) -> FineTuningOptions:
        # With a choice among all its tokens, there is more to learn from each example.
        return recipe.auto(options, dataclasses.replace(facts, richness=2.0))

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        """The share of the windows' start and end positions that are found."""
        is_right = [
            outputs[f"{end}_logits"].argmax(axis=1) == examples[f"{end}_position"] for end in ("start", "end")
        ]
        return {"position_accuracy": float(np.mean(is_right))}

    def evaluate(self, data: QuestionData, infer: Infer) -> Evaluation:
        """The original's three files, and the official scores if the questions have answers."""
        evaluation = self._answer_all(data.eval, data, infer)
        if data.files.verbose_logging:
            log.info("%s", evaluation.files["predictions.json"])
        if data.files.store_best_threshold:
            evaluation.settings["null_score_diff_threshold"] = evaluation.metrics["best_threshold"]
        return evaluation

    def _answer_all(self, questions: Sequence[Question], data: QuestionData, infer: Infer) -> Evaluation:
        n_best_size, results = data.files.n_best_size, []
        for chunk in batching.in_chunks(map(vars, questions), QUESTIONS_AT_ONCE):
            texts = answering.as_tensors(self, chunk)
            features = self.encode(texts)
            outputs = infer(batching.compact(features))
            results += answering.to_rows(
                spans.best(self, texts, features, outputs, _SPANS_PER_ANSWER * n_best_size)
            )
        threshold = self.null_score_diff_threshold if self.version_2_with_negative else None
        return metrics.evaluate(questions, results, n_best_size, threshold, data.train)

    # Answering

    def encode(self, texts: Tensors) -> Tensors:
        windows, pieces = spans.windows(self.tokenizer, self, texts)
        return windows.inputs | {
            "text": windows.text,
            "may_start": windows.max_context,
            "may_end": windows.inside,
            "starts": sequences.take(pieces.starts.values, windows.piece, windows.inside),
            "ends": sequences.take(pieces.ends.values, windows.piece, windows.inside),
        }

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        best = spans.best(self, texts, features, outputs, 1)
        score = (best["start_logit"] + best["end_logit"])[:, 0]
        no_answer_score = tf.reduce_sum(best["null_logits"], axis=1)
        answered = best["found"][:, 0]
        if self.version_2_with_negative:
            answered &= no_answer_score - score <= self.null_score_diff_threshold
        return {
            "answer": tf.where(answered, best["text"][:, 0], ""),
            "score": score,
            "start": tf.where(answered, best["start"][:, 0], 0),
            "end": tf.where(answered, best["end"][:, 0], 0),
            "no_answer_score": no_answer_score,
        }

    def write_predictions(self, data: QuestionData, infer: Infer, folder: str | None) -> None:
        predictions.write_files(folder, self._answer_all(data.test, data, infer).files)


def _pieces_within(pieces: Pieces, answers: Sequence[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """For each context, the first and last piece that overlap its answer's characters, counted over all contexts."""
    start, end = np.array(answers, np.int32).T
    before = tf.reduce_sum(tf.cast(pieces.ends <= start[:, None], tf.int64), axis=1)
    through = tf.reduce_sum(tf.cast(pieces.starts < end[:, None], tf.int64), axis=1)
    return (pieces.ids.row_starts() + before).numpy(), (pieces.ids.row_starts() + through - 1).numpy()
