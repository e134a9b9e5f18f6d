"""A run's pictures: its curves and its confusions."""

import io
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf import files
from bert_tf.training.resume import RunState

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

MAX_DRAWN_LABELS = 40
_DRAWN_CONFUSIONS = 25


def plot_curves(path: str, state: RunState, eval_name: str = "eval") -> None:
    curves = {"training loss": state.losses} | (
        {f"{eval_name} {state.metric}": state.evaluations} if state.evaluations else {}
    )
    figure = _figure(5.5 * len(curves), 3.6)
    for axes, (title, points) in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True
    ):
        axes.plot(*zip(*points, strict=True), marker="o" if len(points) <= 30 else None)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    _save(figure, path)


def plot_confusion(path: str, labels: Sequence[str], counts: np.ndarray) -> None:
    names = _drawable(labels)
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


def plot_commonest_confusions(path: str, rows: Sequence[Sequence[Any]]) -> None:
    """`rows` have the true label, the predicted one and a count, commonest first."""
    rows = rows[:_DRAWN_CONFUSIONS]
    figure = _figure(8, 1.5 + 0.28 * len(rows))
    axes = figure.subplots()
    axes.barh(range(len(rows)), [count for *_, count in rows])
    names = _drawable([f"{true[:30]} → {predicted[:30]}" for true, predicted, _ in rows], "row", 70)
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.invert_yaxis()
    axes.set(title="commonest confusions: true → predicted", xlabel="rows")
    _save(figure, path)


def _drawable(texts: Sequence[str], kind: str = "label", width: int = 30) -> list[str]:
    """The font lacks some scripts. The CSV beside the picture has those texts."""
    from matplotlib import font_manager

    known = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    return [
        text[:width] if all(ord(c) in known for c in text) else f"{kind} {n} of the CSV"
        for n, text in enumerate(texts, 1)
    ]


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _save(figure: "Figure", path: str) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    files.write(path, picture.getvalue())
    log.info("Drew %s.", path)
