"""What a student can learn from a teacher, for each kind of task.

The two may have different tokenizers. So the teacher's outputs are first put on what both share: a text, a
word or a span of characters. They reach the batch as `teacher`, in the shape of the student's outputs.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import linalg, special

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.records import is_plain_text, read_plain
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, Row
from bert_tf.data.tables import Table
from bert_tf.modeling.model import Tensors
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.tasks.base import Infer, Record
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.pairs import Kind, Pair
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.question_answering import answer_spans
from bert_tf.tasks.question_answering.data import Question, read_squad
from bert_tf.tasks.question_answering.task import Squad
from bert_tf.tasks.tagging import data
from bert_tf.tasks.tagging.tags import Sentence
from bert_tf.tasks.tagging.task import Documents, Tagging
from bert_tf.tasks.task import Task, read_inputs

# Softens both models' probabilities, so that the unlikely answers count too (Hinton et al., 2015).
_TEMPERATURE = 2.0
_QUESTIONS_AT_ONCE = 512
_VECTORS_TO_ALIGN = 2000


@dataclasses.dataclass
class Lesson(abc.ABC):
    """`teacher` is the same kind of task as `student`, and `ask` runs the teacher's model."""

    student: Any
    teacher: Any
    ask: Infer
    # Loads the student as it starts. None if it is made of the teacher's own layers.
    untrained: Callable[[], Infer] | None = None

    def labelled(self, records: Sequence[Any]) -> Sequence[Any]:
        """Those of a training file's records of which the task has made examples."""
        return records

    @abc.abstractmethod
    def read(self, source: str | Table, files: Any) -> Sequence[Any]:
        """The records of a file whose labels, if it has any, are not used."""

    def inputs(self, records: Sequence[Any]) -> list[Record]:
        """Such records by the names of the task's inputs."""
        return list(map(self.student.as_input, records))

    def examples(self, records: Sequence[Any]) -> Examples:
        """The student's examples of such records."""
        return self.student.examples(records)

    @abc.abstractmethod
    def targets(self, records: Sequence[Any], examples: Examples) -> np.ndarray:
        """The teacher's outputs, with a row for each of the student's examples of these records."""

    def weights(self, examples: Examples) -> np.ndarray:
        return np.ones(batching.count(examples), np.float32)

    @staticmethod
    @abc.abstractmethod
    def loss(task: Any, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        """In the shape of `weights`."""


class Labels(Lesson):
    """A text's logits, or its amounts."""

    def read(self, source: str | Table, files: Any) -> list[Row]:
        task = self.student
        blanks = {REGRESSION: (0.0,) * len(task.labels) or 0.0, MULTI_LABEL: ()}
        blank = blanks[task.problem_type] if task.problem_type in blanks else task.labels[0]
        inputs = read_inputs(source, files, list(task.input_specs))
        return [Row(each["text"], each.get("text_b"), blank, "") for each in inputs]

    def targets(self, records: Sequence[Row], examples: Examples) -> np.ndarray:
        logits = self.ask(self.teacher.examples(records))["logits"]
        return special.expit(logits) if self.teacher.sigmoid else logits

    @staticmethod
    def loss(task: Classification, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        theirs, ours = batch["teacher"], outputs["logits"]
        if task.problem_type == REGRESSION:
            return tf.reduce_mean(tf.square((ours - theirs) / (task.target_scales or 1.0)), axis=1)
        if task.problem_type == MULTI_LABEL:
            return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tf.sigmoid(theirs), ours), axis=1)
        return _divergence(tf.nn.softmax(theirs / _TEMPERATURE), ours)


class Tags(Lesson):
    """A word's logits."""

    def read(self, source: str | Table, files: Any) -> Documents:
        return data.read_untagged(source, files, files.tfds_data_dir)

    def inputs(self, records: Documents) -> list[Record]:
        return super().inputs([sentence for document in records for sentence in document])

    def examples(self, records: Documents) -> Examples:
        return self.student.examples(records, labelled=False)

    def targets(self, records: Sequence[Sequence[Sentence]], examples: Examples) -> np.ndarray:
        theirs = self.teacher.examples(records, labelled=False)
        logits = np.zeros((*examples["word_mask"].shape, len(self.student.labels)), np.float16)
        # Each word belongs to one window, so both masks list the same words in the same order.
        logits[examples["word_mask"] > 0] = self.ask(theirs)["logits"][theirs["word_mask"] > 0]
        return logits

    def weights(self, examples: Examples) -> np.ndarray:
        return examples["word_mask"].astype(np.float32)

    @staticmethod
    def loss(task: Tagging, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        return _divergence(tf.nn.softmax(batch["teacher"] / _TEMPERATURE), outputs["logits"])


class Spans(Lesson):
    """The probabilities that the answer starts and ends at each token: `[windows, 2, length]`."""

    def labelled(self, records: Sequence[Question]) -> list[Question]:
        return [question for question, _ in answer_spans.locate(records)]

    def read(self, source: str | Table, files: Any) -> list[Question]:
        options = fill(TableOptions, vars(files))
        if not is_plain_text(source, options):
            return read_squad(source, files, files.tfds_data_dir)
        lines = read_plain(str(source), options, Squad.input_names)
        return [
            Question(where, each["question"], each["context"], (), False, where)
            for where, each in lines
            if each["question"]
        ]

    def examples(self, records: Sequence[Question]) -> Examples:
        parts = [self.student.windows(texts)[0].inputs for texts in self._in_chunks(records)]
        return batching.concatenate(list(map(batching.compact, parts)))

    def targets(self, records: Sequence[Question], examples: Examples) -> np.ndarray:
        return np.concatenate(list(map(self._targets, self._in_chunks(records))))

    def _in_chunks(self, questions: Sequence[Question]) -> list[Tensors]:
        chunks = batching.in_chunks(map(vars, questions), _QUESTIONS_AT_ONCE)
        return list(map(self.student.tensors, chunks))

    def _targets(self, texts: Tensors) -> np.ndarray:
        windows, pieces = self.student.windows(texts)
        starts, ends = (each.numpy() for each in (pieces.starts, pieces.ends))
        on_pieces = []
        for own_starts, own_ends, (places, probabilities) in zip(
            starts, ends, self._asked(texts), strict=True
        ):
            # A start goes to our first piece that ends after it, and an end to our last that starts before it.
            first = np.searchsorted(own_ends, places[0], side="right")
            last = np.searchsorted(own_starts, places[1], side="left") - 1
            sums = np.zeros((2, len(own_starts)))
            for side, piece in enumerate((first, last) if len(own_starts) else ()):
                np.add.at(sums[side], piece.clip(0, len(own_starts) - 1), probabilities[side])
            on_pieces.append(sums)
        flat, inside = np.concatenate([*on_pieces, np.zeros((2, 1))], axis=1), windows.inside.numpy()
        targets = flat[:, np.where(inside, windows.piece, -1)].transpose(1, 0, 2)
        targets[..., 0] = np.maximum(1 - targets.sum(axis=2), 0)  # What a window does not show goes to [CLS].
        return targets.astype(np.float32)

    def _asked(self, texts: Tensors) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each question, where the teacher's pieces start and end, and their probabilities: `[2, pieces]`."""
        features = batching.compact(self.teacher.encode(texts))
        outputs = self.ask(features)
        logits = np.stack([outputs["start_logits"], outputs["end_logits"]])
        places = np.stack([features["starts"], features["ends"]])
        found = []
        for rows in np.split(np.arange(len(features["text"])), np.flatnonzero(np.diff(features["text"])) + 1):
            own, nulls = features["may_start"][rows], logits[:, rows, 0]
            null = nulls[:, nulls.sum(axis=0).argmin(), None]  # As when it answers.
            is_open = self.teacher.version_2_with_negative or not own.any()
            each = np.hstack([null if is_open else null - np.inf, logits[:, rows][:, own]])
            found.append((places[:, rows][:, own], special.softmax(each / _TEMPERATURE, axis=1)[:, 1:]))
        return found

    @staticmethod
    def loss(task: Squad, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        logits = tf.stack([outputs["start_logits"], outputs["end_logits"]], axis=1)
        return tf.reduce_mean(_divergence(batch["teacher"], logits), axis=1)


class Vectors(Lesson):
    """The direction of each text's vector: `[examples, texts, width]`, with zeros where there is no text."""

    _kind, _mapping = Kind.MATCHED, None

    def labelled(self, records: Any) -> list[Pair]:
        self._kind = records.kind
        return records.rows

    def read(self, source: str | Table, files: Any) -> list[Record]:
        return read_inputs(source, files, ["text"])

    def examples(self, records: Sequence[Record]) -> Examples:
        encoded = self.student.in_role("document").encode_all(records)
        return {name: values[:, None] for name, values in encoded.items()}

    def targets(self, records: Sequence[Any], examples: Examples) -> np.ndarray:
        present = examples["input_mask"][..., 0] > 0
        if isinstance(records[0], Pair):
            texts = np.full(present.shape, "", object)
            for row, pair in zip(texts, records, strict=True):
                row[: 2 + len(pair.negatives)] = (*pair[:2], *pair.negatives)
            roles = self.teacher.roles(self._kind)
        else:
            texts, roles = np.array([[record["text"]] for record in records], object), ("document",) * 2
        is_first = np.arange(present.shape[1]) == 0
        parts = [(present & is_first, roles[0]), (present & ~is_first, roles[1])]
        found = [(at, self._vectors(texts[at].tolist(), role)) for at, role in parts if at.any()]
        targets = np.zeros((*present.shape, found[0][1].shape[1]), np.float16)
        for at, vectors in found:
            targets[at] = vectors
        return targets

    def _vectors(self, texts: list[str], role: str | None) -> np.ndarray:
        theirs = _unit(self.teacher.embedder(self.ask)(texts, role))
        if self.untrained is None:
            return theirs
        if self._mapping is None:
            sample = slice(None, None, -(-len(texts) // _VECTORS_TO_ALIGN))
            ours = _unit(self.student.in_role(role).vectors(texts[sample], self.untrained())[0])
            # The teacher's main directions, as many as the student has, turned to lie nearest the student's own.
            main = linalg.eigh(theirs.T @ theirs)[1][:, -ours.shape[1] :]
            left, _, right = linalg.svd((theirs[sample] @ main).T @ ours, full_matrices=False)
            self._mapping = main @ left @ right
        return _unit(theirs @ self._mapping)

    @staticmethod
    def loss(task: Embedding, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        theirs, ours = batch["teacher"], tf.math.l2_normalize(outputs["embedding"], axis=2)
        present = tf.cast(tf.reduce_any(theirs != 0, axis=2), tf.float32)
        distances = tf.reduce_sum(tf.square(ours - theirs), axis=2) * present
        return tf.reduce_sum(distances, axis=1) / tf.maximum(tf.reduce_sum(present, axis=1), 1)


LESSONS: dict[type[Task], type[Lesson]] = {
    Classification: Labels,
    Tagging: Tags,
    Squad: Spans,
    Embedding: Vectors,
}


def _divergence(probabilities: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Kullback and Leibler's, over the last axis. The square keeps the gradient's size at any temperature."""
    own = tf.nn.log_softmax(logits / _TEMPERATURE)
    each = tf.math.xlogy(probabilities, probabilities) - probabilities * own
    return _TEMPERATURE**2 * tf.reduce_sum(each, axis=-1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
