"""A reader learns from its teacher how likely the answer is to start and to end at each character."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.records import is_plain_text, read_plain
from bert_tf.data.tables import Table
from bert_tf.modeling.model import Tensors
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.tasks import answering
from bert_tf.tasks.distillation import TEMPERATURE, Distiller, divergence
from bert_tf.tasks.question_answering import answer_spans, spans
from bert_tf.tasks.question_answering.data import Question, read_squad
from bert_tf.tasks.question_answering.task import QUESTIONS_AT_ONCE, QuestionAnswering


class SpanDistiller(Distiller[QuestionAnswering]):
    """Its targets are the probabilities of each token as the start and as the end: `[windows, 2, length]`."""

    @staticmethod
    def teacher_options(student: QuestionAnswering, teacher: Checkpoint) -> dict[str, Any]:
        return {"version_2_with_negative": True} if student.version_2_with_negative else {}

    def read(self, source: str | Table, files: Any) -> list[Question]:
        options = fill(TableOptions, vars(files))
        if not is_plain_text(source, options):
            return read_squad(source, files, files.tfds_data_dir)
        lines = read_plain(str(source), options, QuestionAnswering.input_names)
        return [
            Question(where, each["question"], each["context"], (), False, where)
            for where, each in lines
            if each["question"]
        ]

    def examples(self, records: Sequence[Question]) -> Examples:
        student = self.student
        parts = [
            spans.windows(student.tokenizer, student, texts)[0].inputs for texts in self._chunks(records)
        ]
        return batching.concatenate(list(map(batching.compact, parts)))

    def targets(self, records: Sequence[Question], examples: Examples) -> np.ndarray:
        # The task made no example of a question whose answer it cannot find.
        if "start_position" in examples:
            records = [question for question, _ in answer_spans.locate(records)]
        return np.concatenate([self._on_students_windows(texts) for texts in self._chunks(records)])

    def _chunks(self, questions: Sequence[Question]) -> Iterator[Tensors]:
        for chunk in batching.in_chunks(map(vars, questions), QUESTIONS_AT_ONCE):
            yield answering.as_tensors(self.student, chunk)

    def _on_students_windows(self, texts: Tensors) -> np.ndarray:
        windows, pieces = spans.windows(self.student.tokenizer, self.student, texts)
        on_pieces = []  # For each context, `[2, the student's pieces]`.
        for starts, ends, (places, probabilities) in zip(
            pieces.starts.numpy(), pieces.ends.numpy(), self._on_teachers_pieces(texts), strict=True
        ):
            sums = np.zeros((2, len(starts)))
            if len(starts):
                # A start goes to our first piece that ends after it, and an end to our last that starts before it.
                first = np.searchsorted(ends, places[0], side="right")
                last = np.searchsorted(starts, places[1], side="left") - 1
                np.add.at(sums[0], first.clip(0, len(starts) - 1), probabilities[0])
                np.add.at(sums[1], last.clip(0, len(starts) - 1), probabilities[1])
            on_pieces.append(sums)
        # A last column of zeros serves the positions of a window that are outside its context.
        flat = np.concatenate([*on_pieces, np.zeros((2, 1))], axis=1)
        targets = flat[:, np.where(windows.inside.numpy(), windows.piece, -1)].transpose(1, 0, 2)
        targets[..., 0] = np.maximum(1 - targets.sum(axis=2), 0)  # What a window does not show goes to [CLS].
        return targets.astype(np.float32)

    def _on_teachers_pieces(self, texts: Tensors) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each question, where the teacher's pieces start and end, and their probabilities: `[2, pieces]`."""
        features = batching.compact(self.teacher.encode(texts))
        outputs = self.run_teacher(features)
        logits = np.stack([outputs["start_logits"], outputs["end_logits"]])
        places = np.stack([features["starts"], features["ends"]])
        first_windows = np.flatnonzero(np.diff(features["text"])) + 1
        for windows in np.split(np.arange(len(features["text"])), first_windows):
            counts = features["may_start"][windows]  # Each piece counts in one window.
            nulls = logits[:, windows, 0]
            null = nulls[:, nulls.sum(axis=0).argmin(), None]  # The lowest, as when it answers.
            if counts.any() and not self.teacher.version_2_with_negative:
                null = null - np.inf
            softened = special.softmax(np.hstack([null, logits[:, windows][:, counts]]) / TEMPERATURE, axis=1)
            yield places[:, windows][:, counts], softened[:, 1:]

    @staticmethod
    def loss(task: QuestionAnswering, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        logits = tf.stack([outputs["start_logits"], outputs["end_logits"]], axis=1)
        return tf.reduce_mean(divergence(batch["teacher"], logits), axis=1)
