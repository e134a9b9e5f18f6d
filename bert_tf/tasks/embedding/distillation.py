"""A sentence encoder learns the direction of each text's vector from its teacher."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import linalg

from bert_tf.data.batching import Examples
from bert_tf.data.tables import Table
from bert_tf.modeling.model import Tensors
from bert_tf.tasks import answering, tables
from bert_tf.tasks.base import Record
from bert_tf.tasks.distillation import Distiller
from bert_tf.tasks.embedding.encoder import embed
from bert_tf.tasks.embedding.pairs import Pairs
from bert_tf.tasks.embedding.task import Embedding, embed_in_role

_VECTORS_TO_ALIGN = 2000


class VectorDistiller(Distiller[Embedding]):
    """Its targets are unit vectors, `[examples, texts, width]`, with zeros where an example has fewer texts."""

    needs_head = False
    _rotation: np.ndarray | None = None  # From the teacher's space to the student's.

    def read(self, source: str | Table, files: Any) -> list[Record]:
        return tables.read_unlabelled(source, files, ["text"])

    def examples(self, records: Sequence[Record]) -> Examples:
        encoded = answering.encode_all(self.student.in_role("document"), records)
        return {name: values[:, None] for name, values in encoded.items()}

    def targets(self, records: Pairs | Sequence[Record], examples: Examples) -> np.ndarray:
        present = examples["input_mask"][..., 0] > 0
        texts = np.full(present.shape, "", object)
        if isinstance(records, Pairs):
            for row, pair in zip(texts, records.rows, strict=True):
                row[: 2 + len(pair.negatives)] = (pair.anchor, pair.positive, *pair.negatives)
            roles = records.kind.roles
        else:
            texts[:, 0], roles = [record["text"] for record in records], ("document", "document")
        is_anchor = np.arange(present.shape[1]) == 0
        parts = zip((present & is_anchor, present & ~is_anchor), roles, strict=True)
        found = [(slots, self._vectors(texts[slots].tolist(), role)) for slots, role in parts if slots.any()]
        targets = np.zeros((*present.shape, found[0][1].shape[1]), np.float16)
        for slots, vectors in found:
            targets[slots] = vectors
        return targets

    def _vectors(self, texts: list[str], role: str | None) -> np.ndarray:
        theirs = _unit(embed_in_role(self.teacher, self.run_teacher, texts, role))
        if self.load_student is None:  # The two share a space already.
            return theirs
        if self._rotation is None:
            sample = slice(None, None, -(-len(texts) // _VECTORS_TO_ALIGN))
            ours = _unit(embed(self.student.in_role(role), texts[sample], self.load_student())[0])
            # The teacher's main directions, as many as the student has, turned to lie nearest the student's own.
            main = linalg.eigh(theirs.T @ theirs)[1][:, -ours.shape[1] :]
            left, _, right = linalg.svd((theirs[sample] @ main).T @ ours, full_matrices=False)
            self._rotation = main @ left @ right
        return _unit(theirs @ self._rotation)

    @staticmethod
    def loss(task: Embedding, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        theirs, ours = batch["teacher"], tf.math.l2_normalize(outputs["embedding"], axis=2)
        present = tf.cast(tf.reduce_any(theirs != 0, axis=2), tf.float32)
        distances = tf.reduce_sum(tf.square(ours - theirs), axis=2) * present
        return tf.reduce_sum(distances, axis=1) / tf.maximum(tf.reduce_sum(present, axis=1), 1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
