"""README.md in a fine-tuned model's folder: what the model is, how it was trained and how good it is."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from bert_tf import files
from bert_tf.options.fields import as_flags
from bert_tf.tasks.base import BaseTask, Diagnostics
from bert_tf.training import reports

log = logging.getLogger(__name__)

_MARK = "<!-- Written by bert-tf. Delete this line to keep your changes from being overwritten. -->"
_PIPELINES = {
    "classification": "text-classification",
    "tagging": "token-classification",
    "squad": "question-answering",
    "multiple_choice": "multiple-choice",
    "embedding": "sentence-similarity",
}
_TABLE_TITLES = {
    "distillation.json": "Beside its teacher",
    "per_label.csv": "Labels",
    "confusions.csv": "Confusions",
    "coverage.csv": "Abstaining",
}
_MOST_ROWS = 50


def write(
    folder: str,
    task: BaseTask,
    notes: Mapping[str, Any],
    metrics: Mapping[str, float],
    diagnostics: Diagnostics,
) -> None:
    """The card quotes labels, but no text and no local path, so that it can be published with the model."""
    path = os.path.join(folder, "README.md")
    if files.gfile.exists(path):
        with files.open_bytes(path) as file:
            if _MARK.encode() not in file.read():
                log.info("%s is your own, and stays as it is.", path)
                return
    name, base = os.path.basename(os.path.abspath(folder)), task.base_model
    origin = f" from {base['name']}, commit {base['commit']}" if base else ""
    parts = [
        f"---\n{_hub_metadata(name, task, metrics).to_yaml()}\n---",
        _MARK,
        f"# {_text(name)}",
        f"A model for {task.name}, trained with bert-tf{origin}.",
    ]
    if metrics:
        parts += ["## Scores", reports.headline(metrics, diagnostics.baselines)]
        for warning in diagnostics.warnings:
            without_path = warning.partition(" The first is ")[0]
            parts.append(f"**Warning.** {_text(without_path)}")
        parts.append(_table(["metric", "value"], [(key, f"{value:.4g}") for key, value in metrics.items()]))
    for file_name, title in _TABLE_TITLES.items():
        header, rows = diagnostics.tables.get(file_name, ((), ()))
        if rows:
            parts += [f"## {title}", _table(header, rows)]
        if len(rows) > _MOST_ROWS:
            parts.append(f"The rest is in {file_name}.")

    recipe = notes.get("recipe", {})
    if recipe.get("starts"):
        starts = recipe["starts"]
        parts += ["## The starts that were tried", _table(list(starts[0]), [row.values() for row in starts])]
    flags = {"recipe": recipe.get("name")} | recipe.get("chosen", {}) | recipe.get("given", {})
    parts += ["## Settings", _table(["flag"], [[flag] for flag in as_flags(flags)])]
    for picture in ("curves", "confusion_matrix") if metrics else ("curves",):
        if files.gfile.exists(os.path.join(folder, f"{picture}.png")):
            parts.append(f"![{picture}]({picture}.png)")
    files.write(path, "\n\n".join(parts) + "\n")


def _hub_metadata(name: str, task: BaseTask, metrics: Mapping[str, float]) -> ModelCardData:
    pipeline = _PIPELINES.get(task.name)
    results = [
        EvalResult(pipeline or task.name, "custom", "The eval data", metric, value)
        for metric, value in metrics.items()
        if not metric.endswith(("_low", "_high"))
    ]
    return ModelCardData(
        base_model=task.base_model.get("name"),
        pipeline_tag=pipeline,
        tags=["bert-tf"],
        model_name=name,
        eval_results=results[:_MOST_ROWS] or None,
    )


def _table(header: Sequence[str], rows: Sequence[Iterable[Any]]) -> str:
    lines = [header, ["---"] * len(header), *(map(_text, row) for row in rows[:_MOST_ROWS])]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(value: Any) -> str:
    """Escapes what Markdown or HTML would act on. An underscore inside a word is harmless."""
    text = " ".join(str(value).split())
    return re.sub(r"[][<>&|*`\\$~]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"&#{ord(found[0])};", text)
