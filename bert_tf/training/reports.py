"""What a run leaves for people to read: metrics, curves and the confusion matrix."""

import io
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bert_tf import files
from bert_tf.data.output_tables import write_table
from bert_tf.tasks.base import Evaluation
from bert_tf.training.resume import RunState

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

METRICS_BEFORE = "metrics_before.json"
_MAX_DRAWN_LABELS = 40


def write_evaluation(folder: str, evaluation: Evaluation, global_step: int, prefix: str) -> None:
    for name, content in evaluation.files.items():
        files.write(os.path.join(folder, name), content)
        log.info("Wrote %s.", os.path.join(folder, name))
    if not evaluation.metrics:
        return
    files.write_json(os.path.join(folder, "metrics.json"), evaluation.metrics | {"global_step": global_step})
    results = {prefix + name: f"{value:.8g}" for name, value in evaluation.metrics.items()}
    results["global_step"] = str(global_step)
    if f"{prefix}loss" in results:
        results["loss"] = results[f"{prefix}loss"]
    text = "".join(f"{name} = {results[name]}\n" for name in sorted(results))
    files.write(os.path.join(folder, "eval_results.txt"), text)
    print(text, end="")
    if evaluation.confusion is not None:
        rows = (
            [label, *counts]
            for label, counts in zip(evaluation.labels, evaluation.confusion.tolist(), strict=True)
        )
        write_table(
            os.path.join(folder, "confusion_matrix.csv"), ["true \\ predicted", *evaluation.labels], rows
        )
        if len(evaluation.labels) <= _MAX_DRAWN_LABELS:
            _plot_confusion(
                os.path.join(folder, "confusion_matrix.png"), evaluation.labels, evaluation.confusion
            )


def plot_curves(path: str, state: RunState) -> None:
    curves = {"training loss": state.losses} | (
        {f"eval {state.metric}": state.evaluations} if state.evaluations else {}
    )
    figure = _figure(5.5 * len(curves), 3.6)
    for axes, (title, points) in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True
    ):
        axes.plot(*zip(*points, strict=True), marker="o" if len(points) <= 30 else None)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    _save(figure, path)


def _plot_confusion(path: str, labels: Sequence[str], counts: np.ndarray) -> None:
    from matplotlib import font_manager

    # The font lacks some scripts. The CSV beside the picture has those labels.
    drawable = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    names = [
        label[:30] if all(ord(c) in drawable for c in label) else f"label {n} of the CSV"
        for n, label in enumerate(labels, 1)
    ]
    side = 3 + 0.45 * len(labels)
    figure = _figure(side, side)
    axes = figure.subplots()
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true")
    for (row, column), count in np.ndenumerate(counts):
        axes.text(
            column,
            row,
            str(count),
            ha="center",
            va="center",
            color="white" if fractions[row, column] > 0.5 else "black",
        )
    _save(figure, path)


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _save(figure: "Figure", path: str) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    files.write(path, picture.getvalue())
    log.info("Drew %s.", path)
