"""What an evaluation leaves for people to read: the scores, the tables behind them, and warnings."""

import logging
import os
from collections.abc import Mapping

import numpy as np

from bert_tf import files
from bert_tf.data.output_tables import write_table
from bert_tf.tasks import predictions
from bert_tf.tasks.base import Evaluation, Findings
from bert_tf.training import plots

log = logging.getLogger(__name__)

DETAILS = (
    "confusion_matrix.csv", "confusion_matrix.png", "confusions.csv", "per_label.csv", "mistakes.csv",
    "coverage.csv", "baselines.json",
)  # fmt: skip
BASELINE_NAMES = {
    "majority": "the commonest label",
    "lookup": "each word's commonest tag",
    "mean": "the mean",
    "tfidf": "TF-IDF with a linear model",
    "chance": "chance",
    "no_answer": "never answering",
    "start": "the starting model",
    "bm25": "BM25",
}
_LEARNT = ("tfidf", "lookup", "start", "bm25")
_OWN_REMEDIES = {
    "start": "Use that model, or add pairs, or give --mine_negatives.",
    "bm25": "Search with --hybrid, which uses both, or start from a larger sentence encoder in the texts' language.",
}
_REMEDY = (
    "Check the labels in mistakes.csv, add examples, or start from a larger --init_checkpoint in the texts' "
    "language. If you set the rate or the steps, leave them to --recipe=auto."
)


def write_evaluation(folder: str, evaluation: Evaluation, global_step: int, prefix: str) -> Findings:
    predictions.write_files(folder, evaluation.files)
    if not evaluation.metrics:
        return Findings()
    files.write_json(os.path.join(folder, "metrics.json"), evaluation.metrics | {"global_step": global_step})
    results = {prefix + name: f"{value:.8g}" for name, value in evaluation.metrics.items()}
    results["global_step"] = str(global_step)
    if f"{prefix}loss" in results:
        results["loss"] = results[f"{prefix}loss"]
    text = "".join(f"{name} = {results[name]}\n" for name in sorted(results))
    files.write(os.path.join(folder, "eval_results.txt"), text)
    print(text, end="", flush=True)

    findings = evaluation.explain()
    findings.warnings[:0] = _not_better(evaluation.metrics, findings.baselines)
    _write_details(folder, evaluation, findings)
    if findings.tables:
        log.info("%s", headline(evaluation.metrics, findings.baselines))
    for warning in findings.warnings:
        log.warning("%s", warning)
    return findings


def headline(metrics: Mapping[str, float], baselines: Mapping[str, Mapping[str, float]]) -> str:
    name, value = next(iter(metrics.items()))
    text = f"The model's {name} is {value:.4g}"
    if f"{name}_low" in metrics:
        text += f" (95% interval {metrics[f'{name}_low']:.4g} to {metrics[f'{name}_high']:.4g})"
    others = [f"{scores[name]:.4g} for {BASELINE_NAMES[baseline]}" for baseline, scores in baselines.items()]
    return f"{text}, beside {' and '.join(others)}." if others else f"{text}."


def _not_better(metrics: Mapping[str, float], baselines: Mapping[str, Mapping[str, float]]) -> list[str]:
    """One warning, about the simplest baseline that is as good."""
    name, error = next(iter(metrics)), "mean_absolute_error"
    for baseline, scores in baselines.items():
        # A constant answer is beaten only by more than luck.
        value = metrics[name] if baseline in _LEARNT else metrics.get(f"{name}_low", metrics[name])
        finds_rare_labels = metrics.get("macro_f1", 0) > scores.get("macro_f1", np.inf) + 0.1
        is_perfect = baseline in _LEARNT and metrics[name] >= 1 - 1e-3
        if baseline == "mean" and metrics[error] >= scores[error]:
            name = error
        elif value > scores[name] or finds_rare_labels or is_perfect:
            continue
        compared = f"{name} {metrics[name]:.4g} beside {scores[name]:.4g}"
        clearly = "not clearly" if name != error and metrics[name] > scores[name] else "no"
        remedy = _OWN_REMEDIES.get(baseline, _REMEDY)
        return [
            f"The model is {clearly} better than the baseline of {BASELINE_NAMES[baseline]} ({compared}). {remedy}"
        ]
    return []


def _write_details(folder: str, evaluation: Evaluation, findings: Findings) -> None:
    tables, picture = dict(findings.tables), os.path.join(folder, "confusion_matrix.png")
    if evaluation.confusion is not None:
        counts = zip(evaluation.labels, evaluation.confusion.tolist(), strict=True)
        tables["confusion_matrix.csv"] = (
            ["true \\ predicted", *evaluation.labels],
            [[a, *b] for a, b in counts],
        )
    for name, (header, rows) in tables.items():
        write_table(os.path.join(folder, name), header, rows)
    if findings.baselines:
        files.write_json(os.path.join(folder, "baselines.json"), findings.baselines)
    else:  # They were scored on other rows.
        files.remove(os.path.join(folder, "baselines.json"))
    if tables:
        log.info("Wrote %s in %s.", ", ".join(tables), folder)
    if evaluation.confusion is not None and len(evaluation.labels) <= plots.MAX_DRAWN_LABELS:
        plots.plot_confusion(picture, evaluation.labels, evaluation.confusion)
    elif "confusions.csv" in tables:
        plots.plot_commonest_confusions(picture, tables["confusions.csv"][1])
