"""A classifier's or regressor's scores, and what lies behind them: labels, mistakes, coverage and baselines."""

import collections
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row
from bert_tf.tasks import diagnostics
from bert_tf.tasks.base import Diagnostics, Evaluation, Infer, Rows, mean_losses
from bert_tf.tasks.calibration import calibration_error
from bert_tf.tasks.classification import baselines
from bert_tf.tasks.classification.glue import GlueTask
from bert_tf.tasks.classification.settings import ClassifierSettings

_MAX_CONFUSION_LABELS = 1000
_LOGITS_AT_ONCE = 1 << 22
_COMMONEST_CONFUSIONS = 100
_CONFIDENCES = (
    0,
    0.1,
    0.2,
    0.3,
    0.4,
    0.5,
    0.55,
    0.6,
    0.65,
    0.7,
    0.75,
    0.8,
    0.85,
    0.9,
    0.925,
    0.95,
    0.975,
    0.99,
    0.999,
)
_GLUE_METRICS = ("accuracy", "f1", "matthews", "pearson", "spearman")


def evaluate(
    task: ClassifierSettings,
    examples: Examples,
    infer: Infer,
    rows: Sequence[Row] = (),
    train: Sequence[Row] = (),
    glue: GlueTask | None = None,
) -> Evaluation:
    """`rows` are those of the examples, if the report is to show them. GLUE gets its official metrics first."""
    truth = examples["label"]
    guess, confidence, loss = _verdicts(task, examples, infer)
    scores = _scores(task, truth, guess)
    if glue:
        scores = {name: scores[name] for name in (*glue.metrics, *scores) if name in _GLUE_METRICS}
    metrics = scores | {"loss": loss}
    if rows and not glue:
        metrics |= _certainty(task, truth, guess, confidence)
    explain = functools.partial(_explain, task, rows, () if glue else train, truth, guess, confidence)
    classes = len(task.labels)
    if task.problem_type != SINGLE_LABEL or classes > _MAX_CONFUSION_LABELS:
        return Evaluation(metrics, explain=explain)
    confusion = np.bincount(truth * classes + guess, minlength=classes**2).reshape(classes, classes)
    return Evaluation(metrics, task.labels, confusion, explain=explain)


def scores(task: ClassifierSettings, truth: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    if task.problem_type == SINGLE_LABEL:
        return _scores(task, truth, logits.argmax(axis=1))
    if task.problem_type == MULTI_LABEL:
        return _scores(task, truth, applies(task, logits))
    return _scores(task, truth, logits.reshape(truth.shape).astype(np.float64))


def applies(task: ClassifierSettings, logits: Any) -> Any:
    """Which of several labels each row has."""
    thresholds = np.array(task.thresholds or 0.5)
    return logits > np.log(thresholds / (1 - thresholds)).astype(np.float32)


def _verdicts(
    task: ClassifierSettings, examples: Examples, infer: Infer
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each row's answer and how sure it is, and the mean loss. All rows' logits are never held at once."""
    from scipy import special

    total, size = batching.count(examples), max(_LOGITS_AT_ONCE // (len(task.labels) or 1), 1)
    guesses, confidences, loss = [], [], 0.0
    for start in range(0, total, size):
        part = batching.select(examples, slice(start, start + size))
        outputs = infer(part)
        logits = outputs["logits"]
        loss += mean_losses(task, part, outputs)["label"] * (len(logits) / total)
        if task.problem_type == SINGLE_LABEL:
            guess, confidence = logits.argmax(axis=1), special.softmax(logits, axis=1).max(axis=1)
        elif task.problem_type == MULTI_LABEL:  # How sure it is of its worst mistake.
            guess = applies(task, logits)
            confidence = (special.expit(np.where(guess, logits, -logits)) * (guess != part["label"])).max(
                axis=1
            )
        else:
            guess = logits.reshape(part["label"].shape).astype(np.float64)
            confidence = np.abs(guess - part["label"]).reshape(len(guess), -1).mean(axis=1)  # Its error.
        guesses.append(guess)
        confidences.append(confidence)
    return np.concatenate(guesses), np.concatenate(confidences), loss


def _scores(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):  # A model that gives one answer to all scores 0.
        scores = _SCORERS[task.problem_type](task, truth, guess)
    return {name: float(np.nan_to_num(value)) for name, value in scores.items()}


def _counts(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> list[np.ndarray]:
    """For each label: the rows in which it is rightly predicted, predicted, and true."""
    if task.problem_type == MULTI_LABEL:
        return [each.sum(axis=0) for each in (truth & guess, guess, truth)]
    return [np.bincount(each, minlength=len(task.labels)) for each in (truth[truth == guess], guess, truth)]


def _score_single_label(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    right, predicted, true = _counts(task, truth, guess)
    each, total = diagnostics.f1_of(right, predicted, true), float(len(truth))
    macro = each[predicted + true > 0].mean()
    positive = task.positive_label or (task.labels[1] if len(task.labels) == 2 else None)
    # From the counts: scikit-learn would fill a matrix of labels by labels.
    spread = (total**2 - predicted @ predicted) * (total**2 - true @ true)
    return {
        "accuracy": right.sum() / total,
        "f1": macro if positive is None else each[task.labels.index(positive)],
        "matthews": (right.sum() * total - predicted @ true) / np.sqrt(spread) if spread else 0,
        "macro_f1": macro,
    }


def _score_multi_label(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    counts = _counts(task, truth, guess)
    return {
        "f1": diagnostics.f1_of(*map(np.sum, counts)),
        "macro_f1": diagnostics.f1_of(*counts).mean(),
        "accuracy": (truth == guess).all(axis=1).mean(),
    }


def _score_regression(task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    from scipy import stats

    each = [
        {
            "pearson": np.nan_to_num(np.corrcoef(true, answer)[0, 1]),
            "spearman": np.nan_to_num(stats.spearmanr(true, answer).statistic),
            "mean_absolute_error": np.abs(answer - true).mean(),
        }
        for true, answer in zip(truth.reshape(len(truth), -1).T, guess.reshape(len(truth), -1).T, strict=True)
    ]
    means = {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}
    by_output = zip(task.labels, each, strict=False)
    return means | {f"{name}_{label}": value for label, scores in by_output for name, value in scores.items()}


_SCORERS = {SINGLE_LABEL: _score_single_label, MULTI_LABEL: _score_multi_label, REGRESSION: _score_regression}


def _certainty(
    task: ClassifierSettings, truth: np.ndarray, guess: np.ndarray, confidence: np.ndarray
) -> dict[str, float]:
    """The interval of the first metric, and how far the probabilities can be trusted."""
    if task.problem_type == MULTI_LABEL:
        counts = [each.sum(axis=1) for each in (truth & guess, guess, truth)]
        return diagnostics.bootstrap_interval("f1", counts, diagnostics.f1_of)
    if task.problem_type == REGRESSION:
        x, y = (each.reshape(len(truth), -1).T.astype(float) for each in (truth, guess))
        x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)

        def pearson(*means: np.ndarray) -> np.ndarray:
            a, b, aa, bb, ab = np.split(np.array(means), 5)
            return np.nan_to_num((ab - a * b) / np.sqrt((aa - a * a) * (bb - b * b))).clip(-1, 1).mean(axis=0)

        return diagnostics.bootstrap_interval("pearson", [*x, *y, *x * x, *y * y, *x * y], pearson)
    right = truth == guess
    metrics = diagnostics.proportion_interval("accuracy", right) | {
        "calibration_error": calibration_error(confidence, right)
    }
    if task.min_confidence:
        _, metrics["coverage"], metrics["answered_accuracy"], _ = _coverage(
            task.min_confidence, confidence, right
        )
    return metrics


def _coverage(threshold: float, confidence: np.ndarray, right: np.ndarray) -> list[float]:
    answered = confidence >= threshold
    kept = (answered & right).sum()
    return [threshold, float(answered.mean()), float(kept / max(answered.sum(), 1)), float(kept / len(right))]


def _explain(
    task: ClassifierSettings,
    rows: Sequence[Row],
    train: Sequence[Row],
    truth: np.ndarray,
    guess: np.ndarray,
    confidence: np.ndarray,
) -> Diagnostics:
    found = Diagnostics(
        {"mistakes.csv": _mistakes(task, rows, truth, guess, confidence)},
        warnings=diagnostics.few_rows(len(rows)),
    )
    if task.problem_type != REGRESSION:
        right, predicted, true = _counts(task, truth, guess)
        found.tables["per_label.csv"] = diagnostics.per_label(task.labels, right, predicted, true)
        remedy = "Add examples of it, or train with --class_weights=balanced."
        if absent := [label for label, count in zip(task.labels, true, strict=True) if not count]:
            found.warnings.append(
                f"The eval data has no row of {len(absent)} label(s), such as {absent[0]!r}, so their F1 means nothing."
            )
        found.warnings.extend(diagnostics.never_predicted(task.labels, predicted, true, remedy))
    if task.problem_type == SINGLE_LABEL:
        steps = (_coverage(threshold, confidence, truth == guess) for threshold in _CONFIDENCES)
        header = ["min_confidence", "coverage", "accuracy", "right_of_all"]
        found.tables["coverage.csv"] = header, [np.round(step, 4).tolist() for step in steps if step[1]]
        pairs = collections.Counter(zip(truth[truth != guess], guess[truth != guess], strict=True))
        commonest = pairs.most_common(_COMMONEST_CONFUSIONS)
        found.tables["confusions.csv"] = (
            ["label", "predicted", "count"],
            [[task.labels[true], task.labels[answer], count] for (true, answer), count in commonest],
        )
    if train:
        found.warnings.extend(
            diagnostics.leaks([row[:2] for row in train], [(row[:2], row.where) for row in rows])
        )
        for name, answers in baselines.guesses(task.schema, train, rows).items():
            found.baselines[name] = _scores(task, truth, answers)
    return found


def _mistakes(
    task: ClassifierSettings,
    rows: Sequence[Row],
    truth: np.ndarray,
    guess: np.ndarray,
    confidence: np.ndarray,
) -> Rows:
    """The surest first. Many of those are wrong labels."""

    def shown(value: Any) -> Any:
        if task.problem_type == REGRESSION:
            return "|".join(f"{amount:.7g}" for amount in value) if task.labels else float(f"{value:.7g}")
        return task.labels[value] if np.ndim(value) == 0 else "|".join(np.array(task.labels)[value])

    wrong = np.flatnonzero((truth != guess).reshape(len(truth), -1).any(axis=1))
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")][: diagnostics.MOST_MISTAKES]
    measure = "error" if task.problem_type == REGRESSION else "confidence"
    return ["id", *task.input_specs, "label", "predicted", measure, "where"], [
        [
            rows[at].id,
            *rows[at][: len(task.input_specs)],
            shown(truth[at]),
            shown(guess[at]),
            float(f"{confidence[at]:.4g}"),
            rows[at].where,
        ]
        for at in worst
    ]
