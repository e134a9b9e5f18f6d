"""bert-tf's SavedModel, in a process that has only TensorFlow and tensorflow-text."""

import tensorflow as tf
import tensorflow_text  # noqa: F401  (Registers the tokenizer's operations.)

from . import worker
from .worker import Entry, Job


def load(job: Job) -> dict[str, Entry]:
    model = tf.saved_model.load(job.model)

    def answer(texts: list[str]) -> tf.Tensor:
        return model.signatures["serving_default"](text=tf.constant(texts))["probabilities"].numpy()

    return {job.row: worker.answering(answer, job)}


if __name__ == "__main__":
    worker.serve(load)
