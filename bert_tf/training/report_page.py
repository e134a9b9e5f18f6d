"""report.html: a run's whole report on one page, which needs no other file and no network."""

import base64
import html
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bert_tf import files
from bert_tf.tasks.base import Diagnostics, Record
from bert_tf.training import reports

log = logging.getLogger(__name__)

_MOST_ROWS, _MOST_CHARACTERS = 30, 300
_TEXTS_AND_WORDS = (("text", "words"), ("text_b", "words_b"))
# The policy lets nothing run and nothing load, whatever a text may hold.
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Model report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse }
th, td { border-bottom: 1px solid #ddd; padding: .3rem .8rem; text-align: left; vertical-align: top }
img { max-width: 100%; max-height: 40rem }
.verdict { font-size: 1.2rem }
.warning { background: #fff3cd; padding: .5rem 1rem }
.note { color: #666 }
</style>"""


def write(
    folder: str, notes: Mapping[str, Any], metrics: Mapping[str, float], diagnostics: Diagnostics
) -> None:
    """Call it once the report's pictures are in `folder`. The page quotes eval texts, as mistakes.csv does."""
    name = next(iter(metrics))
    scores = [["This model", f"{metrics[name]:.4g}"]]
    scores += [
        [reports.BASELINE_NAMES[key], f"{each[name]:.4g}"] for key, each in diagnostics.baselines.items()
    ]
    parts = [_HEAD, _tag("h1", os.path.basename(os.path.abspath(folder)))]
    parts.append(_tag("p", reports.headline(metrics, diagnostics.baselines), "verdict"))
    parts += [_tag("p", warning, "warning") for warning in diagnostics.warnings]
    parts.append(_table(["", name], scores))

    starts = notes.get("recipe", {}).get("starts")
    sections = {
        "What to do next": [f"<ul>{''.join(_tag('li', step) for step in _next_steps(diagnostics))}</ul>"],
        "The starts that were tried": [_table(list(starts[0]), [row.values() for row in starts])]
        if starts
        else [],
        "Curves": _picture(folder, "curves.png"),
        "Labels, the weakest first": _labels(diagnostics),
        "Confusions": _picture(folder, "confusion_matrix.png") or _listed(diagnostics, "confusions.csv"),
        "The surest mistakes": _explained(diagnostics.explained) or _listed(diagnostics, "mistakes.csv"),
        "Abstaining": _listed(diagnostics, "coverage.csv"),
        "All scores": [
            _table(["metric", "value"], [[key, f"{value:.4g}"] for key, value in metrics.items()])
        ],
    }
    for title, contents in sections.items():
        if contents:
            parts += [_tag("h2", title), *contents]
    path = os.path.join(folder, "report.html")
    files.write(path, "\n".join(parts).encode(errors="replace") + b"\n")
    log.info("The whole report is in %s.", path)


def _next_steps(diagnostics: Diagnostics) -> list[str]:
    steps = list(diagnostics.advice)
    if diagnostics.explained:
        steps.append(
            "Read the mistakes below. If some are wrong labels, check_labels finds those in the training file."
        )
        steps.append("If you have more texts, select_rows picks those that are most worth labelling.")
    return [
        *steps,
        "When the score will do, export_saved_model writes a quick copy of the model, and serve serves it.",
    ]


def _labels(diagnostics: Diagnostics) -> list[str]:
    header, rows = diagnostics.tables.get("per_label.csv", ((), ()))
    if not rows:
        return []
    weakest_first = sorted(rows, key=lambda row: row[list(header).index("f1")])
    return [_table(header, weakest_first), *_more(len(rows), "per_label.csv")]


def _listed(diagnostics: Diagnostics, file_name: str) -> list[str]:
    header, rows = diagnostics.tables.get(file_name, ((), ()))
    return [_table(header, rows), *_more(len(rows), file_name)] if rows else []


def _more(count: int, file_name: str) -> list[str]:
    return [_tag("p", f"All {count:,} rows are in {file_name}.", "note")] if count > _MOST_ROWS else []


def _explained(mistakes: Sequence[Record]) -> list[str]:
    if not mistakes:
        return []
    rows = ["<tr><th>text<th>label<th>predicted"]
    for mistake in mistakes:
        pairs = [(mistake[text], mistake[words]) for text, words in _TEXTS_AND_WORDS if words in mistake]
        largest = max((abs(word["weight"]) for _, words in pairs for word in words), default=0) or 1
        marked = "<hr>".join(_marked(text, words, largest) for text, words in pairs)
        rows.append(
            f'<tr><td dir="auto">{marked}{_tag("td", mistake["label"])}{_tag("td", mistake["predicted"])}'
        )
    legend = (
        "Red words led to the wrong answer, and blue words spoke against it. The rest is in mistakes.csv."
    )
    return [_tag("p", legend, "note"), f"<table>{''.join(rows)}</table>"]


def _marked(text: str, words: Sequence[Record], largest: float) -> str:
    parts, done = [], 0
    for word in words:
        colour = "255, 90, 70" if word["weight"] > 0 else "70, 140, 255"
        style = f"background: rgba({colour}, {0.6 * abs(word['weight']) / largest:.2f})"
        parts += [
            html.escape(text[done : word["start"]]),
            f'<span style="{style}">{html.escape(word["text"])}</span>',
        ]
        done = word["end"]
    return "".join([*parts, html.escape(text[done:])])


def _picture(folder: str, name: str) -> list[str]:
    if not files.gfile.exists(os.path.join(folder, name)):
        return []
    with files.open_bytes(os.path.join(folder, name)) as file:
        return [f'<img alt="{name}" src="data:image/png;base64,{base64.b64encode(file.read()).decode()}">']


def _table(header: Iterable[str], rows: Sequence[Iterable[Any]]) -> str:
    lines = ["".join(_tag("th", name) for name in header)]
    for row in rows[:_MOST_ROWS]:
        lines.append(
            "".join(_tag("td", str("" if cell is None else cell)[:_MOST_CHARACTERS]) for cell in row)
        )
    return f"<table><tr>{'<tr>'.join(lines)}</table>"


def _tag(name: str, text: Any, css_class: str = "") -> str:
    """An element that holds only text."""
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<{name}{attribute}>{html.escape(str(text))}</{name}>"
