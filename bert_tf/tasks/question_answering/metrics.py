"""From each question's best spans to the original's output files and the official scores."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.tasks import diagnostics
from bert_tf.tasks.base import Diagnostics, Evaluation
from bert_tf.tasks.question_answering.data import Question

log = logging.getLogger(__name__)

Spans = Mapping[str, Any]  # One question's row of `Squad.best_spans`.


def evaluate(
    questions: Sequence[Question],
    results: Sequence[Spans],
    n_best_size: int,
    null_threshold: float | None,
    train: Sequence[Question] = (),
) -> Evaluation:
    """`null_threshold` is None where every question has an answer."""
    n_best, best_texts, null_odds, predictions = {}, {}, {}, {}
    for question, spans in zip(questions, results, strict=True):
        id = question.id
        n_best[id] = _n_best(spans, n_best_size, with_null=null_threshold is not None)
        best_texts[id] = spans["text"][0]
        null_odds[id] = sum(spans["null_logits"]) - spans["start_logit"][0] - spans["end_logit"][0]
        abstains = null_threshold is not None and null_odds[id] > null_threshold
        predictions[id] = "" if abstains else best_texts[id]

    contents: dict[str, Any] = {"predictions.json": predictions, "nbest_predictions.json": n_best}
    labelled = [question for question in questions if question.answers or question.is_impossible]
    if 0 < len(labelled) < len(questions):
        log.warning("Scoring only the %d of %d questions that have answers.", len(labelled), len(questions))
    if null_threshold is None:
        metrics = _score_1(labelled, predictions) if labelled else {}
    else:
        contents["null_odds.json"] = null_odds
        metrics = _score_2(labelled, predictions, best_texts, null_odds) if labelled else {}
    written = {name: files.to_json(value, indent=4) + "\n" for name, value in contents.items()}
    if not labelled:
        return Evaluation(metrics, files=written)
    each = [_f1(question, predictions[question.id], null_threshold is not None) for question in labelled]
    metrics |= diagnostics.bootstrap_interval("f1", [each], lambda mean: mean)

    def explain() -> Diagnostics:
        mistakes: list[list[Any]] = []
        for question, f1 in zip(labelled, each, strict=True):
            if f1 < 100:
                answer, truth = (
                    predictions[question.id],
                    "|".join(dict.fromkeys(a.text for a in question.answers)),
                )
                sure = next(
                    (span["probability"] for span in n_best[question.id] if span["text"] == answer), 0
                )
                mistakes.append(
                    [
                        question.id,
                        question.question,
                        truth,
                        answer,
                        round(sure, 4),
                        round(f1, 1),
                        question.context,
                    ]
                )
        mistakes.sort(key=lambda row: (row[5] > 0, -row[4]))
        header = ["id", "question", "label", "predicted", "confidence", "f1", "context"]
        silent = 100 * float(np.mean([not question.answers for question in labelled]))
        leaks = diagnostics.leaks(
            [(question.question, question.context) for question in train],
            [((question.question, question.context), question.where) for question in labelled],
            lambda rows: {"f1": np.take(each, rows).mean()},
        )
        return Diagnostics(
            {"mistakes.csv": (header, mistakes[: diagnostics.MOST_MISTAKES])},
            {"no_answer": {"f1": silent}} if silent else {},
            leaks + diagnostics.few_rows(len(labelled)),
        )

    return Evaluation(metrics, files=written, explain=explain)


def _f1(question: Question, answer: str, with_null: bool) -> float:
    """One question's official score."""
    from official.nlp.tools import squad_evaluate_v2_0

    if with_null:
        return squad_evaluate_v2_0.evaluate(_dataset([question]), {question.id: answer})["f1"]
    return _score_1([question], {question.id: answer})["f1"]


def _n_best(spans: Spans, size: int, with_null: bool) -> list[dict[str, Any]]:
    logits: dict[str, Sequence[float]] = {}
    for found, text, *pair in zip(
        spans["found"], spans["text"], spans["start_logit"], spans["end_logit"], strict=True
    ):
        if found and len(logits) < size:
            logits.setdefault(text, pair)
    if with_null or not logits:
        logits[""] = spans["null_logits"]
    ranked = sorted(logits.items(), key=lambda item: -sum(item[1]))
    odds = np.exp([sum(pair) - sum(ranked[0][1]) for _, pair in ranked])
    return [
        {"text": text, "probability": float(probability), "start_logit": start, "end_logit": end}
        for (text, (start, end)), probability in zip(ranked, odds / odds.sum(), strict=True)
    ]


def _dataset(questions: Sequence[Question]) -> list[dict[str, Any]]:
    qas = [
        {"id": question.id, "answers": [vars(answer) for answer in question.answers]}
        for question in questions
    ]
    return [{"paragraphs": [{"qas": qas}]}]


def _score_1(questions: Sequence[Question], predictions: dict[str, str]) -> dict[str, float]:
    from official.nlp.tools import squad_evaluate_v1_1

    scores = squad_evaluate_v1_1.evaluate(_dataset(questions), predictions)
    return {"f1": 100 * scores["final_f1"], "exact_match": 100 * scores["exact_match"]}


def _score_2(
    questions: Sequence[Question],
    predictions: dict[str, str],
    best_texts: dict[str, str],
    null_odds: dict[str, float],
) -> dict[str, float]:
    from official.nlp.tools import squad_evaluate_v2_0

    dataset, ids = _dataset(questions), [question.id for question in questions]
    scores = squad_evaluate_v2_0.evaluate(dataset, {id: predictions[id] for id in ids})
    metrics: dict[str, float] = {}
    for ours, theirs in (("", ""), ("has_answer_", "HasAns_"), ("no_answer_", "NoAns_")):
        if f"{theirs}f1" in scores:
            metrics |= {f"{ours}f1": scores[f"{theirs}f1"], f"{ours}exact_match": scores[f"{theirs}exact"]}
    # These are tuned on the questions that they score, so they stand apart from the headline.
    tuned = squad_evaluate_v2_0.evaluate(dataset, best_texts, {id: null_odds[id] for id in ids})
    odds = sorted(null_odds[id] for id in ids)
    threshold = tuned["final_f1_thresh"]
    if threshold not in odds:  # The scorer says 0 when it is best to answer nothing.
        threshold = odds[0] - 1
    else:  # Half way to the next question, where rounding cannot flip this one.
        threshold = (threshold + next((value for value in odds if value > threshold), threshold + 2)) / 2
    return metrics | {"best_threshold": threshold, "f1_at_best_threshold": tuned["final_f1"]}
