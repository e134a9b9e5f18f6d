"""What to export a model as, and how much worse the export may be."""

import dataclasses
import importlib.util
from typing import Any, ClassVar

from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions, check_all_exist
from bert_tf.options.fields import Given, option, options_of, refuse
from bert_tf.options.task_data import TagOptions

# What it takes to write and to run each format but the SavedModel.
_MODULES = {
    "litert": ("ai_edge_litert", "tokenizers"),
    "onnx": ("onnxruntime", "onnx", "tf2onnx", "tokenizers"),
}
READING = (TagOptions, TableOptions)  # How to read `eval_file`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions:
    title: ClassVar[str] = "The export"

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
    fixed_length: bool = option(
        False, "Let a LiteRT model take only one sequence of --max_seq_length, as phones' accelerators need."
    )
    max_difference: float = option(
        0.05, "With fewer bits, refuse an export that moves any probability by more than this.", maximum=1
    )
    eval_file: Any = option(None, "A labelled file on which to score the export beside its source.")
    max_loss: float = option(1.0, "Refuse an export that scores more than this many points, of 100, lower.")

    def check(self, given: Given) -> None:
        if self.precision == "bfloat16" and self.format != "saved_model":
            raise UserError(f"--format={self.format} has no bfloat16. Use --precision=float32 or int8.")
        if self.precision == "float32":
            refuse(given, ["max_difference"], "in float32")
        if self.format != "litert" and self.fixed_length:
            refuse(given, ["fixed_length"], "without --format=litert")
        if self.eval_file is None:
            refuse(given, ["max_loss", *options_of(*READING)], "without --eval_file")
        check_all_exist(self.eval_file)
        for name in _MODULES.get(self.format, ()):
            if not importlib.util.find_spec(name):
                raise UserError(
                    f"The format {self.format} needs {name}. Run: pip install 'bert-tf[{self.format}]'"
                )
