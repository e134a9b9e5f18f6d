"""What a table's other columns say about its labels: enough to be worth reading, or suspiciously much."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.data.rows import REGRESSION, Row
from bert_tf.errors import UserError
from bert_tf.runtime import features as cells
from bert_tf.runtime.features import Feature
from bert_tf.runtime.folder import InputError
from bert_tf.tasks import linear_model
from bert_tf.tasks.classification import feature_columns, metrics
from bert_tf.tasks.classification.settings import ClassifierSettings, decide

_MOST_ROWS = 5000
_FEWEST_ROWS = 30
_GIVES_AWAY = 0.95  # The share of the way from a constant answer's score to a perfect one.


class Verdict(NamedTuple):
    warnings: list[str]
    advice: list[str]


def judge(
    task: ClassifierSettings, train: Sequence[Row], rows: Sequence[Row], models_score: float
) -> Verdict:
    """Fits linear models of the columns alone to `train`, and sets their scores on `rows` beside the model's."""
    train, rows = ([row for row in each[:_MOST_ROWS] if row.others] for each in (train, rows))
    if len(train) < _FEWEST_ROWS or not rows:
        return Verdict([], [])
    by_column = {name: _features(name, train, rows) for name in train[0].others or ()}
    by_column = {name: features for name, features in by_column.items() if features}
    constant, warnings, useful = _score(task, [], train, rows), [], []
    for name, features in by_column.items():
        score = _score(task, features, train, rows)
        if score - constant > _GIVES_AWAY * (1 - constant) > 0:
            warnings.append(
                f"The column {name!r} alone gives the label away, with a score of {score:.3g}. If it is filled in "
                "only after the label is known, it must stay out of --feature_columns."
            )
        else:
            useful.append(name)
    if task.features or not useful:
        return Verdict(warnings, [])

    score = _score(task, [feature for name in useful for feature in by_column[name]], train, rows)
    noise = 2 * np.sqrt(0.25 / len(rows))  # Two standard errors of an accuracy, at the most.
    if score - constant < max(noise, (models_score - constant) / 2):
        return Verdict(warnings, [])
    flag = "all" if not warnings else ",".join(useful)
    return Verdict(
        warnings,
        [
            f"The columns that were not read would probably help: without the text, they score {score:.3g}, beside "
            f"the model's {models_score:.3g}. If they are known when you predict, add --feature_columns={flag}."
        ],
    )


def _features(name: str, train: Sequence[Row], rows: Sequence[Row]) -> list[Feature]:
    """None for a column that --feature_columns would refuse or read as a text, or that the eval file lacks."""
    try:
        features = feature_columns.describe(train, [name], most_categories=100)
        _ids(features, rows)
    except (UserError, InputError, KeyError):
        return []
    return [feature for feature in features if cells.num_ids(feature)]


def _ids(features: Sequence[Feature], rows: Sequence[Row]) -> np.ndarray:
    return np.array([cells.ids(features, row.others or {}) for row in rows], int)


def _score(
    task: ClassifierSettings, features: Sequence[Feature], train: Sequence[Row], rows: Sequence[Row]
) -> float:
    """The task's first score. With no features, it is that of a constant answer."""
    known, new = (
        feature_columns.encoded(features, _ids(features, each)) if features else np.zeros((len(each), 1))
        for each in (train, rows)
    )
    labels, truth = (task.targets(each)["label"] for each in (train, rows))
    labels = labels.reshape(len(labels), -1) if task.problem_type == REGRESSION else labels
    model = linear_model.fit(
        task.problem_type, known, labels, len(task.labels) or 1, np.arange(len(train)) % 2
    ).model
    guess = decide(task, model(new)).numpy().reshape(truth.shape)
    return next(iter(metrics.scores(task, truth, guess).values()))
