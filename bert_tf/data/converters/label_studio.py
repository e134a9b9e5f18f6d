"""Label Studio's exports.

The full export (JSON) has an object for each task, with its `data` and a list of `annotations`. Each result of an
annotation answers one control of the project, such as Choices or Labels. The flat exports (JSON-MIN, CSV, TSV) have
a row for each annotation, in which the data's columns and the controls' columns look alike.
"""

import collections
import logging
from typing import Any

from bert_tf.data import columns, literals
from bert_tf.data.cells import is_blank, key
from bert_tf.data.converters.annotations import Row, agreed, report_left_out, with_rows
from bert_tf.data.table import Table
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

_BOOKKEEPING = {
    key(name)
    for name in ("", "id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
}
_LONGEST_LABEL = 200  # Characters. A column with longer cells holds texts.


def is_task(item: dict[str, Any]) -> bool:
    return isinstance(item.get("data"), dict) and item.get("text") is None


def is_full_export(table: Table) -> bool:
    return "data" in table.columns and is_task(next(table.objects(), ("", {}))[1])


def is_flat_export(table: Table) -> bool:
    return table.find("annotation_id") is not None and table.find("annotator") is not None


def all_tasks(table: Table) -> Table:
    """A row for each task of a full export, with the answers of its first annotation if it has one."""
    rows = []
    for where, task in table.objects():
        answers = _annotations(task, where)
        rows.append((where, _row(task, answers[0] if answers else {})))
    return with_rows(table, rows)


def annotated_tasks(table: Table, label_column: str | None, needs_label: bool) -> Table:
    """A row for each annotated task of a full export. A project's only question is also called `label`."""
    tasks = [(where, task, _annotations(task, where)) for where, task in table.objects()]
    controls = dict.fromkeys(
        name for _, _, annotations in tasks for answers in annotations for name in answers
    )
    questions = [name for name in controls if name != "spans"]
    if needs_label and not label_column and len(questions) > 1:
        raise UserError(f"{table} has answers to {str(questions)[1:-1]}. Choose one with --label_column.")
    results = [result for _, task, _ in tasks for each in _counted(task) for result in each["result"]]
    unread = {str(each.get("from_name", each.get("type"))) for each in results if not _answers([each])}
    if unread:
        log.info("%s: not reading the results of %s.", table, ", ".join(sorted(unread)))
    items = []
    for where, task, annotations in tasks:
        # A control without an answer must not show the value of a column of the same name in the data.
        annotations = [dict.fromkeys(questions) | answers for answers in annotations]
        if len(questions) == 1:
            annotations = [answers | {"label": answers[questions[0]]} for answers in annotations]
        if annotations:
            items.append([(where, _row(task, answers)) for answers in annotations])
    report_left_out([where for where, _, annotations in tasks if not annotations], len(items))
    return _agreed(table, items, questions if needs_label else ["spans"], label_column)


def annotated_rows(table: Table, label_column: str | None, needs_label: bool) -> Table:
    """A row for each annotated task of a flat export."""
    annotation_at, task_at = table.find("annotation_id"), table.find("id")
    assert annotation_at is not None
    names = [name for name in table.columns if key(name) not in _BOOKKEEPING]
    tasks, left_out = collections.defaultdict(list), []
    for (where, cells), (_, row) in zip(table.rows(), table.objects(), strict=True):
        if is_blank(cells[annotation_at]) or str(row.get("was_cancelled")).lower() == "true":
            left_out.append(where)
        else:
            plain = row | {name: _flat_answer(row[name]) for name in names}
            tasks[where if task_at is None else str((cells[task_at], row.get("text")))].append((where, plain))
    report_left_out(left_out, len(tasks))
    if needs_label and not label_column:
        rows = [row for annotations in tasks.values() for _, row in annotations]
        candidates = [name for name in names if _could_be_labels(name, [row[name] for row in rows])]
        if len(candidates) > 1:
            raise UserError(
                f"{table} is a flat export of Label Studio, which doesn't show which of {str(candidates)[1:-1]} "
                "holds the annotations and which came with the data. Choose one with --label_column."
            )
    return _agreed(table, list(tasks.values()), names, label_column)


def with_prediction(task: dict[str, Any], spans: list[dict[str, Any]]) -> dict[str, Any]:
    """The task with `spans` as a prediction that Label Studio imports, for the control that it has used."""
    used = (result for annotation in task.get("annotations") or () for result in annotation["result"])
    example: dict[str, Any] = next((result for result in used if result.get("type") == "labels"), {})
    names = {"from_name": example.get("from_name", "label"), "to_name": example.get("to_name", "text")}
    results = [names | {"type": "labels", "value": span} for span in spans]
    return task | {"predictions": [{"model_version": "bert-tf", "result": results}]}


def _agreed(table: Table, items: list[list[Row]], names: list[str], label_column: str | None) -> Table:
    """Where the user has chosen a column, annotators may differ in the others."""
    compared = [name for name in names if key(name) in map(key, (label_column or "").split(","))] or names
    remedy = "Delete the wrong ones in Label Studio, or mark one as the ground truth and export as JSON."
    return with_rows(table, agreed(items, lambda row: [row.get(name) for name in compared], remedy))


def _row(task: dict[str, Any], answers: dict[str, Any]) -> dict[str, Any]:
    """A column of the data that has the name of an answer becomes `data.NAME`."""
    taken = set(map(key, answers))
    data = {f"data.{name}" if key(name) in taken else name: value for name, value in task["data"].items()}
    return ({} if task.get("id") is None else {"id": task["id"]}) | data | answers


def _annotations(task: dict[str, Any], where: str) -> list[dict[str, Any]]:
    """The answers of each annotation that counts, by their controls' names. All spans are under `spans`."""
    if not is_task(task):
        raise UserError(f"{where} has no object `data`, as the Label Studio tasks before it have.")
    try:
        return [_answers(each["result"]) for each in _counted(task)]
    except (AttributeError, KeyError, TypeError):
        raise UserError(
            f"{where} is a Label Studio task with annotations of a kind that is not read. "
            "Export a project of Choices, Taxonomy, Rating or Labels on text."
        ) from None


def _counted(task: dict[str, Any]) -> list[dict[str, Any]]:
    """The annotations that were not skipped or, if some are marked as the ground truth, only those."""
    annotations = task.get("annotations") or task.get("completions") or ()
    annotations = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    return [each for each in annotations if each.get("ground_truth")] or annotations


def _answers(results: list[dict[str, Any]]) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for result in results:
        name, value = str(result.get("from_name", "label")), result.get("value", {})
        if "labels" in value:
            answers.setdefault("spans", []).append(value)
        elif _answer(value) is not None:
            answers[name] = _answer(value)
    if "spans" in answers:
        answers["spans"].sort(key=lambda span: (span["start"], span["end"]))
    return answers


def _answer(value: dict[str, Any]) -> Any:
    """What a control says of the whole text. With `start`, it speaks of one region alone."""
    if "start" in value:
        return None
    match value:
        case {"choices": [*choices]}:
            return sorted(choices, key=str)
        case {"taxonomy": [*paths]} if all(isinstance(path, list) for path in paths):
            return sorted(" > ".join(map(str, path)) for path in paths)
    return value.get("rating", value.get("number"))


def _flat_answer(cell: Any) -> Any:
    """A flat export has one choice as it is, several as an object, and other controls as lists of objects."""
    value = literals.parse(cell)
    values = value if isinstance(value, list) else [value]
    if not (values and all(isinstance(each, dict) for each in values)):
        return cell
    if all("start" in each and "end" in each for each in values):
        return sorted(values, key=lambda span: (str(span["start"]).zfill(9), str(span["end"]).zfill(9)))
    answer = _answer(values[0])
    return cell if answer is None else answer


def _could_be_labels(name: str, cells: list[Any]) -> bool:
    """Labels are short and repeat, and are not the same in every row."""
    filled = [str(cell) for cell in cells if not is_blank(cell)]
    if name == "text" or columns.looks_like_label(name):
        return name != "text"
    return 1 < len(set(filled)) <= 0.75 * len(filled) and max(map(len, filled)) <= _LONGEST_LABEL
