"""Label Studio's full export, whose tasks nest their data and annotations, as flat rows and back."""

from typing import Any

from bert_tf.errors import UserError


def is_task(item: dict[str, Any]) -> bool:
    return isinstance(item.get("data"), dict) and "text" not in item


def flatten(task: dict[str, Any], where: str) -> dict[str, Any]:
    """The task's data, with its spans in `spans` and each question's choices under its name. One alone is also `label`.

    `annotation_status` is "ignore" where nobody has annotated it, and "conflict" where its annotations differ.
    """
    row = ({"id": task["id"]} if "id" in task else {}) | task["data"]
    try:
        annotations = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
        annotations = [each for each in annotations if each.get("ground_truth")] or annotations
        readings = [_read(each["result"]) for each in annotations]
    except (AttributeError, KeyError, TypeError):
        raise UserError(
            f"{where} is a Label Studio task with annotations of a kind that is not read. "
            "Export a project of Choices, Taxonomy or Labels on text."
        ) from None
    if not readings:
        return row | {"annotation_status": "ignore"}
    status = "accept" if readings.count(readings[0]) == len(readings) else "conflict"
    return row | readings[0] | {"annotation_status": status}


def _read(results: list[dict[str, Any]]) -> dict[str, Any]:
    values = [(str(result.get("from_name", "label")), result.get("value", {})) for result in results]
    answers = {
        name: sorted([*value.get("choices", ()), *map(" > ".join, value.get("taxonomy", ()))])
        for name, value in values
        if "choices" in value or "taxonomy" in value
    }
    if len(answers) == 1:
        [answers["label"]] = answers.values()
    spans = sorted((value for _, value in values if "labels" in value), key=lambda span: span["start"])
    answers.pop("text", None)  # That is the data's.
    return answers | ({"spans": spans} if spans else {})


def with_prediction(task: dict[str, Any], spans: list[dict[str, Any]]) -> dict[str, Any]:
    """The task with `spans` as a prediction that Label Studio imports, for the controls that it has used."""
    used = (result for each in task.get("annotations") or () for result in each["result"])
    example: dict[str, Any] = next((result for result in used if result.get("type") == "labels"), {})
    names = {"from_name": example.get("from_name", "label"), "to_name": example.get("to_name", "text")}
    result = [names | {"type": "labels", "value": span} for span in spans]
    return task | {"predictions": [{"model_version": "bert-tf", "result": result}]}
