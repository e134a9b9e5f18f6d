"""The linear head that both labelling tools judge by. It is the one that run_classifier would start with."""

import dataclasses
from typing import NamedTuple

import numpy as np

from bert_tf.data.rows import MULTI_LABEL, REGRESSION
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks.classification.classifier_files import ClassifierData
from bert_tf.tasks.classification.linear_head import TextHead
from bert_tf.tasks.classification.task import Classification
from bert_tf.training import preparation, start_choice
from bert_tf.training.clock import Clock


class Fitted(NamedTuple):
    task: Classification
    head: TextHead

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        from scipy import special

        return (
            special.expit(logits)
            if self.task.problem_type == MULTI_LABEL
            else special.softmax(logits, axis=1)
        )

    def answers(self, probabilities: np.ndarray) -> list[str]:
        """Each row's likeliest label, or all its likely ones with | between them, as a training file has them."""
        labels = np.array(self.task.labels, object)
        if self.task.problem_type == MULTI_LABEL:
            return ["|".join(labels[row > 0.5]) for row in probabilities]
        return labels[probabilities.argmax(axis=1)].tolist()


def fit(data: ClassifierData, options: FineTuningOptions) -> Fitted:
    """Chooses a start for `data.train`, and fits a head to it."""
    if data.fields["problem_type"] == REGRESSION:
        raise UserError(
            "The labels are amounts. If they are classes, add --problem_type=single_label_classification."
        )
    # Weights on rare labels, and the labels' names as further rows, would bias the probabilities.
    plain = {"class_weights": "none", "learn_label_names": False}
    options = dataclasses.replace(options, task=plain, explicit=(*options.explicit, *plain))
    devices = Devices(options.devices)
    clock = Clock(None, devices)
    start = start_choice.choose(Classification, data, options, devices, clock)
    prepared = preparation.for_training(Classification, data, start, options, clock)
    setup = prepared.task.for_training(prepared.data.examples, start.encoder, prepared.options)
    assert isinstance(setup.task, Classification) and isinstance(setup.linear_head, TextHead)
    return Fitted(setup.task, setup.linear_head)
