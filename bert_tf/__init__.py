"""BERT on TensorFlow 2 and Keras 3. The names in `__all__` are the whole public Python API."""

import importlib
from typing import TYPE_CHECKING, Any

from bert_tf import startup

if TYPE_CHECKING:
    from bert_tf.api import check_labels, select_rows, train
    from bert_tf.errors import UserError
    from bert_tf.inference.keras_encoder import BertEncoder
    from bert_tf.inference.predictor import Predictor
    from bert_tf.inference.tokenizer import Tokenizer
    from bert_tf.modeling.config import BertConfig
    from bert_tf.search.index import Index
    from bert_tf.tasks.task import Task

__all__ = [
    "BertConfig",
    "BertEncoder",
    "Index",
    "Predictor",
    "Task",
    "Tokenizer",
    "UserError",
    "check_labels",
    "select_rows",
    "train",
]

# Imported on first use, so that the command line can answer before TensorFlow loads.
_MODULES = {
    "BertConfig": "modeling.config",
    "BertEncoder": "inference.keras_encoder",
    "Index": "search.index",
    "Predictor": "inference.predictor",
    "Task": "tasks.task",
    "Tokenizer": "inference.tokenizer",
    "UserError": "errors",
    "check_labels": "api",
    "select_rows": "api",
    "train": "api",
}

startup.set_defaults()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bert_tf' has no attribute {name!r}")
    if name != "UserError":
        startup.quieten_libraries()
    return getattr(importlib.import_module(f"bert_tf.{_MODULES[name]}"), name)
