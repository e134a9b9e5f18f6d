"""TF Serving's JSON: a `:predict` request as inputs, and answers as the outputs that our SavedModels give."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from .folder import InputError
from .task import Answer

SIGNATURE = "serving_default"
_TYPES = {"U": "DT_STRING", "i": "DT_INT32", "f": "DT_FLOAT"}
# For each output of a tagger, the key of an entity that it holds, and what pads its rows.
_ENTITY_OUTPUTS = {
    "entities": ("text", ""),
    "types": ("type", ""),
    "starts": ("start", 0),
    "ends": ("end", 0),
    "scores": ("score", 0.0),
}

Columns = dict[str, list[Any]]  # Tensors by name, each with a row for each input.


def read_inputs(request: dict[str, Any], names: Sequence[str]) -> list[Any]:
    """The inputs of a request in row form (`instances`) or in column form (`inputs`)."""
    if (request.get("signature_name") or SIGNATURE) != SIGNATURE:
        raise InputError(f'Serving signature name: "{request["signature_name"]}" not found in signature def')
    if ("instances" in request) == ("inputs" in request):
        raise InputError("The request must have either 'instances' or 'inputs', and not both.")
    if "instances" in request:
        rows = request["instances"]
    elif isinstance(request["inputs"], dict):
        columns = list(request["inputs"].values())
        if not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
            raise InputError("Each of 'inputs' must be a list, and all must have the same length.")
        rows = [dict(zip(request["inputs"], row, strict=True)) for row in zip(*columns, strict=True)]
    else:
        rows = request["inputs"]
    if not (isinstance(rows, list) and rows):
        raise InputError("The request must have a list of one or more inputs.")
    if any(isinstance(row, dict) and row.keys() != set(names) for row in rows):
        raise InputError(f"Each input must have exactly these keys: {', '.join(names)}.")
    return rows


def decode_base64(value: dict[str, Any]) -> Any:
    """For `json.loads`. TF Serving takes any string as `{"b64": ...}` too."""
    if list(value) == ["b64"] and isinstance(value["b64"], str):
        return base64.b64decode(value["b64"], validate=True).decode(errors="replace")
    return value


def response(request: dict[str, Any], outputs: Columns) -> dict[str, Any]:
    """In the form that the request has. An only output goes without its name."""
    columns = list(outputs.values())
    if "inputs" in request:
        return {"outputs": outputs if len(columns) > 1 else columns[0]}
    rows = [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
    return {"predictions": rows if len(columns) > 1 else columns[0]}


def as_outputs(answers: list[Answer], top_k: int | None) -> Columns:
    """Tensors are rectangular and have no names inside, so lists are padded and labels stand apart."""
    if "entities" in answers[0]:
        found = [answer["entities"] for answer in answers]
        outputs = {
            name: _padded([[entity[key] for entity in row] for row in found], filler)
            for name, (key, filler) in _ENTITY_OUTPUTS.items()
        }
        return outputs | {"count": [len(row) for row in found]}
    if "masks" in answers[0]:
        found = [answer["masks"] for answer in answers]
        outputs = {
            name: _padded(
                [[[guess[key] for guess in mask] for mask in row] for row in found], [filler] * (top_k or 1)
            )
            for name, key, filler in (("tokens", "token", ""), ("probabilities", "probability", 0.0))
        }
        return outputs | {"count": [len(row) for row in found]}
    rows = [_as_row(answer, top_k) for answer in answers]
    return {name: [row[name] for row in rows] for name in rows[0]}


def _as_row(answer: Answer, top_k: int | None) -> Answer:
    row = {name: list(value.values()) if isinstance(value, dict) else value for name, value in answer.items()}
    if isinstance(answer.get("label"), list):
        row["label"] = [label if label in answer["label"] else "" for label in answer["probabilities"]]
    elif "label" in answer:
        row["label"] = answer["label"] or ""
    if top_k:
        row["top_labels"] = list(answer["probabilities"])
    return row


def _padded(rows: list[list[Any]], filler: Any) -> list[list[Any]]:
    width = max(1, *map(len, rows))
    return [row + [filler] * (width - len(row)) for row in rows]


def status(version: int) -> dict[str, Any]:
    state = {
        "version": str(version),
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    return {"model_version_status": [state]}


def metadata(name: str, version: int, inputs: Columns, outputs: Columns) -> dict[str, Any]:
    """`inputs` and `outputs` are examples, which show each tensor's type and rank."""
    signature = {
        "inputs": {key: _tensor_info(key, values) for key, values in inputs.items()},
        "outputs": {key: _tensor_info(key, values) for key, values in outputs.items()},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }


def _tensor_info(name: str, values: list[Any]) -> dict[str, Any]:
    array = np.array(values)
    shape = {"dim": [{"size": "-1", "name": ""}] * array.ndim, "unknown_rank": False}
    return {"dtype": _TYPES[array.dtype.kind], "tensor_shape": shape, "name": f"{name}:0"}
