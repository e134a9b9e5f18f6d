"""A tagger learns each word's logits from its teacher."""

from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.data.batching import Examples
from bert_tf.data.tables import Table
from bert_tf.modeling.model import Tensors
from bert_tf.tasks.distillation import TEMPERATURE, Distiller, divergence
from bert_tf.tasks.tagging.data import read_untagged
from bert_tf.tasks.tagging.task import Documents, Tagging


class TagDistiller(Distiller[Tagging]):
    def read(self, source: str | Table, files: Any) -> Documents:
        return read_untagged(source, files, files.tfds_data_dir)

    def examples(self, records: Documents) -> Examples:
        return self.student.examples(records, labelled=False)

    def targets(self, records: Documents, examples: Examples) -> np.ndarray:
        theirs = self.teacher.examples(records, labelled=False)
        logits = np.zeros((*examples["word_mask"].shape, len(self.student.labels)), np.float16)
        # Each word belongs to one window, so both masks list the same words in the same order.
        logits[examples["word_mask"] > 0] = self.run_teacher(theirs)["logits"][theirs["word_mask"] > 0]
        return logits

    def weights(self, examples: Examples) -> np.ndarray:
        return examples["word_mask"].astype(np.float32)

    @staticmethod
    def loss(task: Tagging, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        return divergence(tf.nn.softmax(batch["teacher"] / TEMPERATURE), outputs["logits"])
