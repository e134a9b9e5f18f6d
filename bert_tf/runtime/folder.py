"""What an export's JSON files say about its model."""

import dataclasses
import json
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1  # Of `bert_tf.export` in config.json.
# The ONNX files are where Optimum and Transformers.js look.
MODEL_FILES = {
    ("litert", "float32"): "model.tflite",
    ("litert", "int8"): "model.tflite",
    ("onnx", "float32"): "onnx/model.onnx",
    ("onnx", "int8"): "onnx/model_quantized.onnx",
}
# These models' first two positions are unused.
_POSITIONS_FROM_TWO = ("roberta", "xlm-roberta", "camembert", "mpnet")


class InputError(ValueError):
    """A mistake in an input, an option or the export's files. The message names the remedy."""


@dataclasses.dataclass(frozen=True)
class Export:
    folder: Path
    format: str
    precision: str
    task: str
    labels: list[str]
    settings: dict[str, Any]  # The task's options, such as `max_seq_length`.
    tokenizer: dict[str, Any]  # What tokenizer.json cannot state.
    positions: int  # The longest sequence that the model can read.

    @property
    def model_file(self) -> Path:
        return self.folder / MODEL_FILES[self.format, self.precision]

    def optional_json(self, name: str) -> dict[str, Any]:
        return read_json(self.folder / name) if (self.folder / name).exists() else {}


def read_export(folder: Path) -> Export:
    path = folder / "config.json"
    config = read_json(path)
    try:
        settings = dict(config["bert_tf"])
        stated = settings.pop("export")
        check_version(stated["format_version"], str(path))
        unused = 2 if config["model_type"] in _POSITIONS_FROM_TWO else 0
        export = Export(
            folder,
            stated["format"],
            stated["precision"],
            settings["task"],
            stated["labels"],
            settings,
            stated["tokenizer"],
            config["max_position_embeddings"] - unused,
        )
        is_whole = export.model_file.exists()
    except (KeyError, TypeError) as error:
        raise damaged(path, repr(error)) from None
    if not is_whole:
        raise InputError(f"{folder} lacks {export.model_file.relative_to(folder)}. Copy the whole folder.")
    return export


def check_version(version: int, path: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this bert-tf reads up to {FORMAT_VERSION}. Upgrade bert-tf."
        )


def read_json(path: Path) -> Any:
    if not path.exists():
        raise InputError(f"{path.parent} lacks {path.name}. Copy the whole folder.")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from None


def damaged(path: Path, cause: object) -> InputError:
    detail = str(cause).strip().partition("\n")[0]
    return InputError(f"{path} is truncated or damaged ({detail}). Download or copy it again.")
