"""Accuracy against latency, for the rows of the `students` workload."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from .report import OURS, Summary


def accuracy_and_latency(summaries: dict[str, Summary], title: str) -> bytes:
    """A PNG, with a colour for each model and a marker for each way to run it."""
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes = figure.subplots()
    colours: dict[str, str] = {}
    markers: dict[str, str] = {}
    for row, summary in summaries.items():
        way, model, *rest = row.split(", ") if row.startswith(OURS) else (row, "teacher")
        way = ", ".join([way, *rest])
        colour = colours.setdefault(model, f"C{len(colours)}")
        marker = markers.setdefault(way, "*osxPDv^<>"[len(markers)])
        axes.scatter(1000 * (summary.latency or 0), 100 * (summary.accuracy or 0), 60, colour, marker=marker)
    for model, colour in colours.items():
        axes.plot([], [], color=colour, linewidth=6, label=model)
    for way, marker in markers.items():
        axes.scatter([], [], 60, "gray", marker=marker, label=way)
    axes.set(xscale="log", xlabel="milliseconds for one sentence, raw text to answer", ylabel="accuracy, %")
    axes.set_xticks([tick for tick in (0.5, 1, 2, 5, 10, 20, 50) if tick < axes.get_xlim()[1]])
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.set_title(title, fontsize="small")
    axes.grid(alpha=0.3)
    figure.legend(fontsize="small", loc="outside right upper")
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    return picture.getvalue()
