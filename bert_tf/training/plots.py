"""A run's pictures: its curves and its confusions."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf import files

log = logging.getLogger(__name__)

Curve = Sequence[tuple[int, float]]  # Pairs of a step and a value.

MAX_DRAWN_LABELS = 40
_DRAWN_CONFUSIONS = 25
_MOST_MARKERS = 30


def plot_training(path: str, losses: Mapping[str, Curve], scores: Mapping[str, Curve]) -> None:
    """Draws the losses on one pair of axes and the scores on another. Empty curves are left out.

    >>> plot_training("curves.png", {"training": [(1, 0.7)], "validation": [(1, 0.8)]}, {"accuracy": [(1, 0.5)]})
    """
    panels = {"loss": losses, "score": scores} if any(scores.values()) else {"loss": losses}
    figure = new_figure(5.5 * len(panels), 3.6)
    for number, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number, title=title, xlabel="step")
        for name, points in curves.items():
            if points:
                steps, values = zip(*points, strict=True)
                axes.plot(steps, values, label=name, marker="o" if len(points) <= _MOST_MARKERS else None)
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    save(figure, path)


def plot_confusion(path: str, labels: Sequence[str], counts: np.ndarray) -> None:
    """`counts` is `[true label, predicted label]`. A cell's shade is its share of its row."""
    names = _drawable(labels, "label", width=30)
    side = 3 + 0.45 * len(labels)
    figure = new_figure(side, side)
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=color)
    save(figure, path)


def plot_commonest_confusions(path: str, rows: Sequence[Sequence[Any]]) -> None:
    """`rows` have the true label, the predicted one and a count, commonest first."""
    rows = rows[:_DRAWN_CONFUSIONS]
    names = _drawable([f"{true[:30]} → {predicted[:30]}" for true, predicted, _ in rows], "row", width=70)
    figure = new_figure(8, 1.5 + 0.28 * len(rows))
    axes = figure.add_subplot(title="commonest confusions: true → predicted", xlabel="rows")
    axes.barh(range(len(rows)), [count for _, _, count in rows])
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.invert_yaxis()
    save(figure, path)


def new_figure(width: float, height: float) -> Any:
    """A Matplotlib figure, in inches. It needs no display, and leaves the user's own plots alone."""
    from matplotlib.figure import Figure  # Slow to import.

    return Figure(figsize=(width, height), layout="constrained")


def save(figure: Any, path: str) -> None:
    with files.replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=110)
    log.info("Drew %s.", path)


def _drawable(texts: Sequence[str], kind: str, width: int) -> list[str]:
    """The font lacks some scripts, so a text in one of them becomes its number in the CSV beside the picture."""
    from matplotlib import font_manager

    known = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    return [
        text[:width] if all(ord(character) in known for character in text) else f"{kind} {number} of the CSV"
        for number, text in enumerate(texts, 1)
    ]
