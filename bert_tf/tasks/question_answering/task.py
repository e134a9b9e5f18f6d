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
from bert_tf.data.hold_out import hold_out
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode, dropout
from bert_tf.options.tasks import SquadFiles, SquadOptions
from bert_tf.tasks import predictions, samples
from bert_tf.tasks.base import ABSENT, Evaluation, Infer, Record, cross_entropy
from bert_tf.tasks.question_answering import answer_spans, metrics
from bert_tf.tasks.question_answering.data import Question, read_squad
from bert_tf.tasks.task import Prepared, Request, Task, to_rows
from bert_tf.text import sequences
from bert_tf.text.strings import Pieces, cut

log = logging.getLogger(__name__)

_QUESTIONS_AT_ONCE = 512
_USUAL_OVERLAP = 4  # Windows that show one token.
_SPANS_PER_ANSWER = 3  # Several spans may have the same text, and an n-best list has each text once.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Squad(SquadOptions, Task):
    """A head gives each token two logits, as the answer's start and as its end. Long contexts are read in windows."""

    name = "squad"
    input_names = ("question", "context")
    uses_pooler = False
    file_options = SquadFiles
    metric_prefix = ""
    default_model = "distilbert/distilbert-base-cased-distilled-squad"

    def __post_init__(self) -> None:
        if self.max_seq_length <= self.max_query_length + sequences.markers(self.tokenizer, 2):
            raise UserError(
                f"A length of {self.max_seq_length} leaves no room for the context after a question of "
                f"{self.max_query_length}. Raise --max_seq_length or lower --max_query_length."
            )

    @classmethod
    def defaults(cls, config: BertConfig) -> dict[str, Any]:
        values = super().defaults(config)
        return values | {"max_query_length": min(cls.max_query_length, values["max_seq_length"] // 2)}

    @classmethod
    def makers_length(cls, checkpoint: Checkpoint) -> int:
        """Windows read all of a context, and published models were trained on windows of 384."""
        trained = checkpoint.settings.get("max_seq_length") if checkpoint.task == cls.name else None
        return trained or cls.defaults(checkpoint.config)["max_seq_length"]

    @classmethod
    def prepare(cls, request: Request) -> Prepared:
        files, options = request.files, request.options
        train, dev, test = (
            read_squad(source, files, files.tfds_data_dir, labelled) if source else []
            for source, labelled in (
                (files.train_file, True),
                (files.eval_file, False),
                (files.predict_file, False),
            )
        )
        if request.choose_reading and any(question.is_impossible for question in train):
            options = {"version_2_with_negative": True} | options
        task = cls.for_checkpoint(request.start, **options)
        if request.holds_out and not test:
            train, dev = hold_out(train, request.seed, lambda question: question.context, "contexts")
        scored = dev or test
        task.check([*dev, *test])
        scores = request.run.evaluates or files.store_best_threshold
        if scores and not any(question.answers or question.is_impossible for question in scored):
            raise UserError(
                f"{files.eval_file or files.predict_file} has no answers to score against. "
                "Use it only as --predict_file, with --do_predict."
            )
        if files.store_best_threshold and not task.version_2_with_negative:
            raise UserError("--store_best_threshold needs --version_2_with_negative.")

        def evaluate(task: Self, infer: Infer) -> Evaluation:
            evaluation = task.evaluate_questions(scored, infer, files.n_best_size, train)
            if files.verbose_logging:
                log.info("%s", evaluation.files["predictions.json"])
            if files.store_best_threshold:
                evaluation.settings["null_score_diff_threshold"] = evaluation.metrics["best_threshold"]
            return evaluation

        def predict(task: Self, infer: Infer, folder: str | None) -> None:
            predictions.write_files(folder, task.evaluate_questions(test, infer, files.n_best_size).files)

        examples = task.examples(train) if train else {}
        return Prepared(task, examples, evaluate, predict if dev else None, train, scored)

    def as_input(self, record: Question) -> Record:
        return vars(record)

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        return [dense(config, config.hidden_size, 2, name="span")]

    def windows(self, texts: Tensors) -> tuple[sequences.Windows, Pieces]:
        question = self.tokenizer.tokenize(texts["question"])
        question = sequences.truncate(
            question, tf.minimum(sequences.lengths_of(question), self.max_query_length)
        )
        pieces = self.tokenizer.tokenize_with_offsets(texts["context"])
        return sequences.slide(
            self.tokenizer, pieces.ids, self.max_seq_length, self.doc_stride, question
        ), pieces

    def encode(self, texts: Tensors) -> Tensors:
        windows, pieces = self.windows(texts)
        return windows.inputs | {
            "text": windows.text,
            "may_start": windows.max_context,
            "may_end": windows.inside,
            "starts": sequences.take(pieces.starts.values, windows.piece, windows.inside),
            "ends": sequences.take(pieces.ends.values, windows.piece, windows.inside),
        }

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
        return {"span": (start + cross_entropy(batch["end_position"], outputs["end_logits"])) / 2}

    def best_spans(self, texts: Tensors, features: Tensors, outputs: Tensors, count: int) -> Tensors:
        """Each question's `count` best spans over all its windows, `[questions, count]`, and its null logits."""
        length, reach = self.max_seq_length, min(self.max_answer_length, self.max_seq_length)
        start_logits = tf.where(features["may_start"], outputs["start_logits"], ABSENT)
        end_logits = tf.pad(
            tf.where(features["may_end"], outputs["end_logits"], ABSENT),
            [[0, 0], [0, reach]],
            constant_values=ABSENT,
        )
        band = start_logits[..., None] + tf.gather(
            end_logits, tf.range(length)[:, None] + tf.range(reach), axis=1
        )
        count = min(count, length * reach)
        scores, spans = tf.math.top_k(tf.reshape(band, [-1, length * reach]), count)  # [windows, count]

        questions = tf.size(texts["context"])
        window, present = sequences.rows_by_text(features["text"], questions)  # [questions, most windows]
        scores = tf.where(present[..., None], tf.gather(scores, window), 2 * ABSENT)
        scores, best = tf.math.top_k(tf.reshape(scores, [questions, tf.shape(window)[1] * count]), count)
        best_window = tf.gather(window, best // count, batch_dims=1)
        span = tf.gather(tf.reshape(spans, [-1]), best_window * count + best % count)
        found = scores > ABSENT / 2

        def at(values: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
            return sequences.take(tf.reshape(values, [-1]), best_window * length + position, found)

        # The null answer points at [CLS]. It counts in the window that believes in it least.
        nulls = tf.stack([outputs["start_logits"][:, 0], outputs["end_logits"][:, 0]], axis=1)
        least = tf.argmin(tf.where(present, tf.gather(tf.reduce_sum(nulls, 1), window), -ABSENT), axis=1)
        first, last = span // reach, span // reach + span % reach
        start, end = at(features["starts"], first), at(features["ends"], last)
        return {
            "found": found,
            "text": cut(texts["context"], start, end),
            "start": start,
            "end": end,
            "start_logit": at(outputs["start_logits"], first),
            "end_logit": at(outputs["end_logits"], last),
            "null_logits": tf.gather(nulls, tf.gather(window, least, batch_dims=1)),
        }

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        best = self.best_spans(texts, features, outputs, 1)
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

    def examples(self, questions: Sequence[Question]) -> Examples:
        """A window that lacks the answer, or part of it, is taught to point at `[CLS]`."""
        self.check(questions)
        parts = []
        for chunk in batching.in_chunks(answer_spans.locate(questions), _QUESTIONS_AT_ONCE):
            windows, pieces = self.windows(self.tensors([vars(question) for question, _ in chunk]))
            first, last = (
                index[windows.text] for index in pieces_within(pieces, [span for _, span in chunk])
            )
            is_first, is_last = (
                (windows.piece == index[:, None]) & windows.inside for index in (first, last)
            )
            whole = np.any(is_first, axis=1) & np.any(is_last, axis=1) & (first <= last)
            labels = {
                "start_position": whole * np.argmax(is_first, axis=1),
                "end_position": whole * np.argmax(is_last, axis=1),
                "span_weights": np.ones(len(whole), np.float32),
            }
            parts.append(batching.compact(windows.inputs | labels))
        return batching.concatenate(parts)

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        """The share of the windows' start and end positions that are found."""
        found = [
            outputs[f"{end}_logits"].argmax(axis=1) == examples[f"{end}_position"] for end in ("start", "end")
        ]
        return {"position_accuracy": float(np.mean(found))}

    def evaluate_questions(
        self,
        questions: Sequence[Question],
        infer: Infer,
        n_best_size: int = 20,
        train: Sequence[Question] = (),
    ) -> Evaluation:
        """The original's three files, and the official scores if the questions have answers."""
        results = []
        for chunk in batching.in_chunks(questions, _QUESTIONS_AT_ONCE):
            texts = self.tensors([vars(question) for question in chunk])
            features = self.encode(texts)
            outputs = infer(batching.compact(features))
            results += to_rows(self.best_spans(texts, features, outputs, _SPANS_PER_ANSWER * n_best_size))
        threshold = self.null_score_diff_threshold if self.version_2_with_negative else None
        return metrics.evaluate(questions, results, n_best_size, threshold, train)

    def sample_inputs(self) -> Tensors:
        questions = ["Where were the notes published?", "Who rang?", ""]
        return {"question": tf.constant(questions), "context": tf.constant(samples.CONTEXTS)}

    def sample_records(self) -> list[Record]:
        return [{"question": question, "context": text} for text, question in samples.SENTENCES.items()]

    @property
    def max_request_bytes(self) -> int:
        """Windows are made before they can be counted, so a short stride must come with less text."""
        stride = min(
            self.doc_stride,
            self.max_seq_length - self.max_query_length - sequences.markers(self.tokenizer, 2),
        )
        usual = super().max_request_bytes
        return min(usual, usual * _USUAL_OVERLAP * stride // self.max_seq_length)

    def check(self, questions: Sequence[Question]) -> None:
        for question in questions:
            if question.is_impossible and not self.version_2_with_negative:
                raise UserError(
                    f"{question.where} has no answer, as in SQuAD 2.0. Add --version_2_with_negative."
                )


def pieces_within(pieces: Pieces, spans: Sequence[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """For each text, the first and last piece that overlap its span of characters, counted over all texts."""
    start, end = np.array(spans, np.int32).T
    before = tf.reduce_sum(tf.cast(pieces.ends <= start[:, None], tf.int64), axis=1)
    through = tf.reduce_sum(tf.cast(pieces.starts < end[:, None], tf.int64), axis=1)
    return (pieces.ids.row_starts() + before).numpy(), (pieces.ids.row_starts() + through - 1).numpy()
