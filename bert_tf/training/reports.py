"""What an evaluation leaves for people to read: the scores, the tables behind them, and warnings."""

import contextlib
import json
import logging
import math
import os
from collections.abc import Mapping

from bert_tf import files, outputs
from bert_tf.data.output_tables import write_table
from bert_tf.tasks import predictions
from bert_tf.tasks.base import Diagnostics, Evaluation
from bert_tf.training import plots

log = logging.getLogger(__name__)

Scores = Mapping[str, float]  # The first is the deciding metric.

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
_CONSTANT_BASELINES = ("majority", "mean", "chance", "no_answer")  # These ignore the text.
_OWN_REMEDIES = {
    "start": "Use that model, or add pairs, or give --mine_negatives.",
    "bm25": "Search with --hybrid, which uses both, or start from a larger sentence encoder in the texts' language.",
}
_REMEDY = (
    "Look for wrong labels with check_labels, add examples, or try larger models with --candidates. "
    "If you set the rate or the steps, leave them to --recipe=auto."
)


def write_evaluation(
    folder: str, evaluation: Evaluation, diagnostics: Diagnostics, global_step: int, prefix: str
) -> None:
    """Writes the report in `folder` and prints the scores. `prefix` is what the original puts before their names."""
    outputs.reserve(folder, list(evaluation.files))  # A user's task may bring names of its own.
    predictions.write_files(folder, evaluation.files)
    if not evaluation.metrics:
        return
    files.write_json(os.path.join(folder, "metrics.json"), evaluation.metrics | {"global_step": global_step})
    results = {prefix + name: f"{value:.8g}" for name, value in evaluation.metrics.items()}
    results["global_step"] = str(global_step)
    if f"{prefix}loss" in results:
        results["loss"] = results[f"{prefix}loss"]
    text = "".join(f"{name} = {results[name]}\n" for name in sorted(results))
    files.write(os.path.join(folder, "eval_results.txt"), text)
    print(text, end="", flush=True)

    diagnostics.warnings[:0] = _not_better(evaluation.metrics, diagnostics.baselines)
    _write_baselines(os.path.join(folder, "baselines.json"), diagnostics.baselines)
    _write_tables(folder, evaluation, diagnostics)
    if diagnostics.tables:
        log.info("%s", headline(evaluation.metrics, diagnostics.baselines))
    for warning in diagnostics.warnings:
        log.warning("%s", warning)
    for advice in diagnostics.advice:
        log.info("%s", advice)


def headline(metrics: Scores, baselines: Mapping[str, Scores]) -> str:
    """One sentence with the deciding metric, its interval and the baselines' scores."""
    name, value = next(iter(metrics.items()))
    text = f"The model's {name} is {value:.4g}"
    if f"{name}_low" in metrics:
        text += f" (95% interval {metrics[f'{name}_low']:.4g} to {metrics[f'{name}_high']:.4g})"
    others = [f"{scores[name]:.4g} for {BASELINE_NAMES[baseline]}" for baseline, scores in baselines.items()]
    return f"{text}, beside {' and '.join(others)}." if others else f"{text}."


def _not_better(metrics: Scores, baselines: Mapping[str, Scores]) -> list[str]:
    """At most one warning, about the simplest baseline that is as good as the model."""
    for baseline, scores in baselines.items():
        name = next(iter(metrics))
        if baseline == "mean" and metrics["mean_absolute_error"] >= scores["mean_absolute_error"]:
            name, verdict = "mean_absolute_error", "no better"
        elif _beats(metrics, baseline, scores):
            continue
        else:
            verdict = "not clearly better" if metrics[name] > scores[name] else "no better"
        return [
            f"The model is {verdict} than the baseline of {BASELINE_NAMES[baseline]} "
            f"({name} {metrics[name]:.4g} beside {scores[name]:.4g}). {_OWN_REMEDIES.get(baseline, _REMEDY)}"
        ]
    return []


def _beats(metrics: Scores, baseline: str, scores: Scores) -> bool:
    name = next(iter(metrics))
    if metrics.get("macro_f1", 0) > scores.get("macro_f1", math.inf) + 0.1:  # It finds the rare labels.
        return True
    if baseline in _CONSTANT_BASELINES:  # To beat these by luck is not enough, so the whole interval must.
        return metrics.get(f"{name}_low", metrics[name]) > scores[name]
    return metrics[name] > scores[name] or metrics[name] >= 0.999  # Nothing could beat a perfect baseline.


def _write_baselines(path: str, baselines: Mapping[str, Scores]) -> None:
    """Most baselines need the training file. A later evaluation cannot make those again, so it keeps them."""
    if files.gfile.exists(path):
        with contextlib.suppress(ValueError), files.open_bytes(path) as file:
            earlier = json.load(file)
            if all(earlier.get(name) == scores for name, scores in baselines.items()):
                if earlier != baselines:
                    log.info("%s still has the scores on the training run's eval rows.", path)
                return
    if baselines:
        files.write_json(path, baselines)


def _write_tables(folder: str, evaluation: Evaluation, diagnostics: Diagnostics) -> None:
    tables = dict(diagnostics.tables)
    if evaluation.confusion is not None:
        counts = zip(evaluation.labels, evaluation.confusion.tolist(), strict=True)
        header = ["true \\ predicted", *evaluation.labels]
        tables["confusion_matrix.csv"] = (header, [[label, *row] for label, row in counts])
    outputs.reserve(folder, list(tables))
    for name, table in tables.items():
        write_table(os.path.join(folder, name), *table)
    if tables:
        log.info("Wrote %s in %s.", ", ".join(tables), folder)

    picture = os.path.join(folder, "confusion_matrix.png")
    if evaluation.confusion is not None and len(evaluation.labels) <= plots.MAX_DRAWN_LABELS:
        plots.plot_confusion(picture, evaluation.labels, evaluation.confusion)
    elif "confusions.csv" in tables:
        _, rows = tables["confusions.csv"]
        plots.plot_commonest_confusions(picture, rows)
