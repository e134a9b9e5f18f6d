"""The report on a classifier's eval data: its scores, and the labels, mistakes and baselines behind them."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.data import batching
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row
from bert_tf.runtime import explain as explaining
from bert_tf.tasks import answering, diagnostics
from bert_tf.tasks.base import Diagnostics, Evaluation, Infer, Record, Rows, mean_losses
from bert_tf.tasks.classification import baselines, column_advice, metrics, windows
from bert_tf.tasks.classification.classifier_files import ClassifierData
from bert_tf.tasks.classification.coverage import Coverage
from bert_tf.tasks.classification.settings import ClassifierSettings, decide

_MOST_LABELS_FOR_MATRIX = 1000
_LOGITS_AT_ONCE = 1 << 22
_COMMONEST_CONFUSIONS = 100
_GLUE_METRICS = ("accuracy", "f1", "matthews", "pearson", "spearman")
_MOST_EXPLAINED, _WORDS_TO_EXPLAIN = 10, 3000  # The second counts every word of every shortened text.


class _Answers(NamedTuple):
    """`truth` and `guess` are as in `metrics`. For a regressor, `confidence` holds the size of each error."""

    truth: np.ndarray
    guess: np.ndarray
    confidence: np.ndarray


def evaluate(task: ClassifierSettings, data: ClassifierData, infer: Infer) -> Evaluation:
    """A GLUE task gets its official metrics first, and no intervals or baselines."""
    answers, loss = _answer(task, data.eval, infer)
    (truth, guess, confidence), glue = answers, data.glue
    scores = metrics.scores(task, truth, guess)
    if glue:
        scores = {name: scores[name] for name in (*glue.metrics, *scores) if name in _GLUE_METRICS}
    scores["loss"] = loss
    if not glue:
        scores |= metrics.interval(task, truth, guess)
    coverage = None
    if task.problem_type == SINGLE_LABEL:
        stand_ins = [row._replace(label=task.labels[0]) for row in data.off_topic]
        off_topic = _answer(task, stand_ins, infer)[0].confidence if stand_ins else np.zeros(0)
        coverage = Coverage(confidence, truth == guess, off_topic)
    if coverage and not glue:
        scores["calibration_error"] = metrics.calibration_error(confidence, truth == guess)
        scores |= coverage.scores(task.min_confidence)

    explain = functools.partial(_explain, task, data, answers, coverage, infer)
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
    task: ClassifierSettings, data: ClassifierData, answers: _Answers, coverage: Coverage | None, infer: Infer
) -> Diagnostics:
    (truth, guess, _), rows = answers, data.eval
    train = data.train if data.has_labels and not data.glue else ()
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
    if coverage:
        tables["coverage.csv"] = coverage.table()
        tables["confusions.csv"] = _confusions(task.labels, answers)
    warnings += diagnostics.leaks(
        [(row.text, row.text_b) for row in train],
        [((row.text, row.text_b), row.where) for row in rows],
        lambda indices: metrics.scores(task, truth[indices], guess[indices]),
    )
    simple_guesses = baselines.guesses(task.schema, train, rows) if train else {}
    simple_scores = {name: metrics.scores(task, truth, each) for name, each in simple_guesses.items()}
    advice = coverage.advice() if coverage else []
    if train:
        own_score = next(iter(metrics.scores(task, truth, guess).values()))
        verdict = column_advice.judge(task, train, rows, own_score)
        warnings, advice = warnings + verdict.warnings, advice + verdict.advice
    explained = [] if data.glue else _explained_mistakes(task, rows, answers, infer)
    return Diagnostics(tables, simple_scores, warnings, advice, explained)


def _explained_mistakes(
    task: ClassifierSettings, rows: Sequence[Row], answers: _Answers, infer: Infer
) -> list[Record]:
    """As many of the surest mistakes as can be explained in a few seconds."""
    explained: list[Record] = []
    words_left = _WORDS_TO_EXPLAIN
    for index in _surest_mistakes(answers)[:_MOST_EXPLAINED]:
        [record] = answering.inputs_of(task, [rows[index]])
        words = max(sum(len(record[name].encode(errors="replace")) for name in task.text_names) // 5, 1)
        cost = min(words, task.max_seq_length) if task.truncation != "windows" else words
        deletions = min(words, 20)
        words_left -= cost * deletions
        if words_left < 0 and explained:
            break
        [answer] = explaining.explained([record], lambda some: answering.answer(task, some, infer), deletions)
        labels = {
            "label": _as_cell(task, answers.truth[index]),
            "predicted": _as_cell(task, answers.guess[index]),
        }
        explained.append({**record, **answer, **labels, "where": rows[index].where})
    return explained


def _confusions(labels: Sequence[str], answers: _Answers) -> Rows:
    wrong = answers.truth != answers.guess
    pairs = collections.Counter(zip(answers.truth[wrong], answers.guess[wrong], strict=True))
    commonest = pairs.most_common(_COMMONEST_CONFUSIONS)
    rows = [[labels[true], labels[guessed], count] for (true, guessed), count in commonest]
    return ["label", "predicted", "count"], rows


def _surest_mistakes(answers: _Answers) -> np.ndarray:
    """Their indices. The surest come first, because many of those are wrong labels."""
    wrong = np.flatnonzero((answers.truth != answers.guess).reshape(len(answers.truth), -1).any(axis=1))
    return wrong[np.argsort(-answers.confidence[wrong], kind="stable")]


def _mistakes(task: ClassifierSettings, rows: Sequence[Row], answers: _Answers) -> Rows:
    (truth, guess, confidence), table = answers, []
    for index in _surest_mistakes(answers)[: diagnostics.MOST_MISTAKES]:
        row = rows[index]
        texts = [getattr(row, name) for name in task.text_names]
        labels = _as_cell(task, truth[index]), _as_cell(task, guess[index])
        table.append([row.id, *texts, *labels, float(f"{confidence[index]:.4g}"), row.where])
    measure = "error" if task.problem_type == REGRESSION else "confidence"
    return ["id", *task.text_names, "label", "predicted", measure, "where"], table


def _as_cell(task: ClassifierSettings, value: Any) -> str | float:
    if task.problem_type == SINGLE_LABEL:
        return task.labels[value]
    if task.problem_type == MULTI_LABEL:
        return "|".join(np.array(task.labels)[value])
    return "|".join(f"{number:.7g}" for number in value) if task.labels else float(f"{value:.7g}")
