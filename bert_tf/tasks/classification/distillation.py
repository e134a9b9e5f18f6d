"""A classifier learns each text's logits from its teacher, and a regressor its numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching import Examples
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row
from bert_tf.data.tables import Table
from bert_tf.errors import UserError
from bert_tf.modeling.model import Tensors
from bert_tf.tasks import tables
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.distillation import TEMPERATURE, Distiller, divergence


class LabelDistiller(Distiller[Classification]):
    @staticmethod
    def teacher_options(student: Classification, teacher: Checkpoint) -> dict[str, Any]:
        if teacher.settings.get("features"):
            raise UserError("--teacher reads feature columns, which no student does. Choose another teacher.")
        problem_type = teacher.settings.get("problem_type", SINGLE_LABEL)
        # A published reranker is a regressor of one logit, which is what our one label `relevant` has too.
        is_reranker = student.problem_type == MULTI_LABEL and len(teacher.weights["classifier/bias"]) == 1
        if problem_type != student.problem_type and not is_reranker:
            raise UserError(
                f"--teacher was trained for {problem_type}, but the data is for {student.problem_type}."
            )
        if teacher.settings.get("pair", student.pair) != student.pair:
            reads, has = ("single texts", "pairs") if student.pair else ("pairs", "single texts")
            raise UserError(f"--teacher reads {reads}, but the data has {has}. Check the columns.")
        options = {name: getattr(student, name) for name in ("pair", "problem_type", "positive_label")}
        options |= {"top_k": None, "min_confidence": None}
        if is_reranker:
            return options | {"sigmoid": False, "thresholds": ()}
        thresholds = dict(zip(teacher.labels, teacher.settings.get("thresholds", ()), strict=False))
        if thresholds and set(thresholds) == set(student.labels):
            options["thresholds"] = tuple(thresholds[label] for label in student.labels)
        return options

    def inherited_settings(self) -> dict[str, Any]:
        return {"thresholds": self.teacher.thresholds}

    def read(self, source: str | Table, files: Any) -> list[Row]:
        """Each row gets a stand-in for its label, which weighs nothing in training."""
        task = self.student
        stand_in: Any
        if task.problem_type == SINGLE_LABEL:
            stand_in = task.labels[0]
        elif task.problem_type == MULTI_LABEL:
            stand_in = ()
        else:
            stand_in = (0.0,) * len(task.labels) if task.labels else 0.0
        inputs = tables.read_unlabelled(source, files, list(task.input_specs))
        return [Row(each["text"], each.get("text_b"), stand_in, "") for each in inputs]

    def targets(self, records: Sequence[Row], examples: Examples) -> np.ndarray:
        logits = self.run_teacher(self.teacher.examples(records))["logits"]
        return special.expit(logits) if self.teacher.sigmoid else logits

    @staticmethod
    def loss(task: Classification, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        theirs, ours = batch["teacher"], outputs["logits"]
        if task.problem_type == REGRESSION:
            return tf.reduce_mean(tf.square((ours - theirs) / (task.target_scales or 1.0)), axis=1)
        if task.problem_type == MULTI_LABEL:
            return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tf.sigmoid(theirs), ours), axis=1)
        return divergence(tf.nn.softmax(theirs / TEMPERATURE), ours)
