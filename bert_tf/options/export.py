"""What to export a model as, and how much worse the export may be."""

import dataclasses
import importlib.util
from typing import Any

from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions, check_all_exist
from bert_tf.options.fields import Given, option, options_of, refuse
from bert_tf.options.task_data import TagOptions

# For each format but the SavedModel, the modules that run it and the others that write it.
_TO_RUN = {"litert": ("ai_edge_litert",), "onnx": ("onnxruntime",)}
_TO_WRITE = {"onnx": ("onnx", "tf2onnx")}
READING = (TagOptions, TableOptions)  # How to read `eval_file`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions:
    format: str = option(
        "saved_model",
        "A SavedModel takes raw text in TF Serving. LiteRT (once TFLite) and ONNX come with their tokenizer.",
        choices=("saved_model", "litert", "onnx"),
    )
    precision: str = option(
        "float32",
        "Of the encoder's matrices. int8 takes a quarter of the room, and in LiteRT and ONNX is quicker too.",
        choices=("float32", "bfloat16", "int8"),
    )
    eval_file: Any = option(None, "A labelled file on which to score the export beside its source.")
    max_loss: float = option(1.0, "Refuse an export that scores more than this many points, of 100, lower.")

    def check(self, given: Given) -> None:
        if self.precision == "bfloat16" and self.format != "saved_model":
            raise UserError(f"--format={self.format} has no bfloat16. Use --precision=float32 or int8.")
        if self.eval_file is None:
            refuse(given, ["max_loss", *options_of(*READING)], "without --eval_file")
        check_all_exist(self.eval_file)
        check_installed(self.format, to_write=True)


def check_installed(format: str, to_write: bool = False) -> None:
    for name in (*_TO_RUN.get(format, ()), *(_TO_WRITE.get(format, ()) if to_write else ())):
        if not importlib.util.find_spec(name):
            raise UserError(f"The format {format} needs {name}. Run: pip install 'bert-tf[{format}]'")
