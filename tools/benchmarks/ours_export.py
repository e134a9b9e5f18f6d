"""An export of any format, through `bert_tf.Predictor`."""

import numpy as np

from bert_tf.binaries import process

from . import worker
from .worker import Entry, Job


def load(job: Job) -> dict[str, Entry]:
    process.prepare()
    import bert_tf

    predictor = bert_tf.Predictor(job.model)

    def answer(texts: list[str]) -> np.ndarray:
        return np.array([list(each["probabilities"].values()) for each in predictor.predict(texts)])

    return {job.row: worker.answering(answer, job)}


if __name__ == "__main__":
    worker.serve(load)
