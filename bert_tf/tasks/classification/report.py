"""The report on a classifier's eval data: its scores, and the labels, mistakes and baselines behind them."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.data import batching
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row
from bert_tf.tasks import answering, diagnostics
from bert_tf.tasks.base import Diagnostics, Evaluation, Infer, Rows, mean_losses
from bert_tf.tasks.classification import baselines, metrics, windows
from bert_tf.tasks.classification.glue import GlueTask
from bert_tf.tasks.classification.settings import ClassifierSettings, decide

_MOST_LABELS_FOR_MATRIX = 1000
_LOGITS_AT_ONCE = 1 << 22
_COMMONEST_CONFUSIONS = 100
_GLUE_METRICS = ("accuracy", "f1", "matthews", "pearson", "spearman")
# The values of --min_confidence that coverage.csv tries.
_CONFIDENCES = (*np.arange(5) / 10, *np.arange(10, 19) / 20, 0.925, 0.95, 0.975, 0.99, 0.999)


class _Answers(NamedTuple):
    """`truth` and `guess` are as in `metrics`. For a regressor, `confidence` holds the size of each error."""

    truth: np.ndarray
    guess: np.ndarray
    confidence: np.ndarray


def evaluate(
    task: ClassifierSettings, rows: Sequence[Row], infer: Infer, train: Sequence[Row], glue: GlueTask | None
) -> Evaluation:
    """A GLUE task gets its official metrics first, and no intervals or baselines."""
    answers, loss = _answer(task, rows, infer)
    truth, guess, confidence = answers
    scores = metrics.scores(task, truth, guess)
    if glue:
        scores = {name: scores[name] for name in (*glue.metrics, *scores) if name in _GLUE_METRICS}
    scores["loss"] = loss
    if not glue:
        scores |= metrics.interval(task, truth, guess)
    if not glue and task.problem_type == SINGLE_LABEL:
        scores["calibration_error"] = metrics.calibration_error(confidence, truth == guess)
        if task.min_confidence:
            scores["coverage"], scores["answered_accuracy"] = _coverage(answers, task.min_confidence)

    explain = functools.partial(_explain, task, rows, () if glue else train, answers)
    size = len(task.labels)
    if task.problem_type != SINGLE_LABEL or size > _MOST_LABELS_FOR_MATRIX:
        return Evaluation(scores, explain=explain)
    confusion = np.bincount(truth * size + guess, minlength=size**2).reshape(size, size)
    return Evaluation(scores, task.labels, confusion, explain=explain)


def _logits(task: ClassifierSettings, rows: Sequence[Row], infer: Infer) -> Iterator[np.ndarray]:
    """For some rows at a time. With many labels, the logits of all rows would not fit in memory."""
    inputs = answering.inputs_of(task, rows)
    if task.truncation == "windows":
        yield from windows.text_logits(task, inputs, infer)
        return
    features, step = answering.encode_all(task, inputs), max(_LOGITS_AT_ONCE // (len(task.labels) or 1), 1)
    for start in range(0, len(rows), step):
        yield infer(batching.select(features, slice(start, start + step)))["logits"]


def _answer(task: ClassifierSettings, rows: Sequence[Row], infer: Infer) -> tuple[_Answers, float]:
    """The answers and the mean loss."""
    from scipy import special

    labels = task.targets(rows)["label"]
    guesses, confidences, loss, done = [], [], 0.0, 0
    for logits in _logits(task, rows, infer):
        truth = labels[done : done + len(logits)]
        done += len(truth)
        targets = {"label": truth, "label_weights": np.ones(len(truth))}
        loss += mean_losses(task, targets, {"logits": logits})["label"] * (len(truth) / len(rows))
        guess = decide(task, logits).numpy().reshape(truth.shape)
        if task.problem_type == SINGLE_LABEL:
            confidence = special.softmax(logits, axis=1)[np.arange(len(guess)), guess]
        elif task.problem_type == MULTI_LABEL:  # How sure the model is of its worst mistake.
            sureness = special.expit(np.where(guess, logits, -logits))
            confidence = np.where(guess != truth, sureness, 0).max(axis=1)
        else:
            confidence = np.abs(guess - truth).reshape(len(truth), -1).mean(axis=1)
        guesses.append(guess)
        confidences.append(confidence)
    return _Answers(labels, np.concatenate(guesses), np.concatenate(confidences)), loss


def _explain(
    task: ClassifierSettings, rows: Sequence[Row], train: Sequence[Row], answers: _Answers
) -> Diagnostics:
    truth, guess, _ = answers
    tables, warnings = {"mistakes.csv": _mistakes(task, rows, answers)}, diagnostics.few_rows(len(rows))
    if task.problem_type != REGRESSION:
        counts = metrics.label_counts(task, truth, guess)
        tables["per_label.csv"] = diagnostics.per_label(task.labels, *counts)
        absent = [task.labels[index] for index in np.flatnonzero(counts.true == 0)]
        if absent:
            warnings.append(
                f"The eval data has no row of {len(absent)} label(s), such as {absent[0]!r}, "
                "so their F1 means nothing."
            )
        remedy = "Add examples of it, or train with --class_weights=balanced."
        warnings += diagnostics.never_predicted(task.labels, counts.predicted, counts.true, remedy)
    if task.problem_type == SINGLE_LABEL:
        tables["coverage.csv"] = _coverage_table(answers)
        tables["confusions.csv"] = _confusions(task.labels, answers)
    warnings += diagnostics.leaks(
        [(row.text, row.text_b) for row in train],
        [((row.text, row.text_b), row.where) for row in rows],
        lambda indices: metrics.scores(task, truth[indices], guess[indices]),
    )
    simple_guesses = baselines.guesses(task.schema, train, rows) if train else {}
    simple_scores = {name: metrics.scores(task, truth, each) for name, each in simple_guesses.items()}
    return Diagnostics(tables, simple_scores, warnings)


def _coverage(answers: _Answers, min_confidence: float) -> tuple[float, float]:
    """The share of rows that get a label, and the accuracy among those."""
    answered = answers.confidence >= min_confidence
    right = answered & (answers.truth == answers.guess)
    return float(answered.mean()), float(right.sum() / max(answered.sum(), 1))


def _coverage_table(answers: _Answers) -> Rows:
    rows = []
    for min_confidence in _CONFIDENCES:
        coverage, accuracy = _coverage(answers, min_confidence)
        if coverage:
            rows.append(np.round([min_confidence, coverage, accuracy, coverage * accuracy], 4).tolist())
    return ["min_confidence", "coverage", "accuracy", "right_of_all"], rows


def _confusions(labels: Sequence[str], answers: _Answers) -> Rows:
    wrong = answers.truth != answers.guess
    pairs = collections.Counter(zip(answers.truth[wrong], answers.guess[wrong], strict=True))
    commonest = pairs.most_common(_COMMONEST_CONFUSIONS)
    rows = [[labels[true], labels[guessed], count] for (true, guessed), count in commonest]
    return ["label", "predicted", "count"], rows


def _mistakes(task: ClassifierSettings, rows: Sequence[Row], answers: _Answers) -> Rows:
    """The surest mistakes come first, because many of those are wrong labels."""
    truth, guess, confidence = answers
    wrong = np.flatnonzero((truth != guess).reshape(len(truth), -1).any(axis=1))
    surest_first = wrong[np.argsort(-confidence[wrong], kind="stable")]
    table = []
    for index in surest_first[: diagnostics.MOST_MISTAKES]:
        row = rows[index]
        texts = [getattr(row, name) for name in task.input_specs]
        labels = _as_cell(task, truth[index]), _as_cell(task, guess[index])
        table.append([row.id, *texts, *labels, float(f"{confidence[index]:.4g}"), row.where])
    measure = "error" if task.problem_type == REGRESSION else "confidence"
    return ["id", *task.input_specs, "label", "predicted", measure, "where"], table


def _as_cell(task: ClassifierSettings, value: Any) -> str | float:
    if task.problem_type == SINGLE_LABEL:
        return task.labels[value]
    if task.problem_type == MULTI_LABEL:
        return "|".join(np.array(task.labels)[value])
    return "|".join(f"{number:.7g}" for number in value) if task.labels else float(f"{value:.7g}")
