"""What lies behind a chooser's accuracy: its surest mistakes, and the accuracy of guessing."""

from collections.abc import Sequence

import numpy as np

from bert_tf.data.swag import Choice
from bert_tf.tasks import diagnostics
from bert_tf.tasks.base import Diagnostics


def explain(rows: Sequence[Choice], truth: np.ndarray, probabilities: np.ndarray) -> Diagnostics:
    guess, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong = [index for index in np.argsort(-confidence) if guess[index] != truth[index]]
    mistakes = []
    for index in wrong[: diagnostics.MOST_MISTAKES]:
        row, sureness = rows[index], round(float(confidence[index]), 4)
        mistakes.append(
            [row.context, row.choices[truth[index]], row.choices[guess[index]], sureness, row.where]
        )
    return Diagnostics(
        tables={"mistakes.csv": (["context", "label", "predicted", "confidence", "where"], mistakes)},
        baselines={"chance": {"accuracy": float(np.mean([1 / len(row.choices) for row in rows]))}},
        warnings=diagnostics.few_rows(len(rows)),
    )
