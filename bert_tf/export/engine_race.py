"""Which of LiteRT and ONNX Runtime is quicker for a model, on this machine.

Converting the whole model a second time would double an export's time. Its two lowest layers tell as much.
"""

import dataclasses
import functools
import importlib.util
import tempfile
import timeit
from pathlib import Path

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import is_head, top_layer
from bert_tf.export import litert_model, onnx_model, portable
from bert_tf.export.precision import Measured
from bert_tf.runtime.engines import open_engine
from bert_tf.runtime.folder import Export
from bert_tf.tasks import catalog, mean_layer
from bert_tf.tasks.weights import load_model

_LAYERS, _WORDS, _TOKENS = 2, 8, 24
_LEAST_WIDTH = 256  # A narrower model's time goes on other things than its layers.
_WORD_TABLE = "embeddings/word/embeddings"


def milliseconds(checkpoint: Checkpoint, precision: str, measured: Measured) -> dict[str, float]:
    """For each format, the time of two layers on one short text. It is empty unless both are installed."""
    is_installed = all(map(importlib.util.find_spec, ("ai_edge_litert", "onnxruntime", "tf2onnx")))
    if not is_installed or checkpoint.config.hidden_size < _LEAST_WIDTH:
        return {}
    whole = mean_layer.removed(checkpoint)
    layers = min(whole.config.num_hidden_layers, _LAYERS)
    config = dataclasses.replace(whole.config, num_hidden_layers=layers, vocab_size=_WORDS)
    unused = {
        "pooler",
        "masked_lm",
        "next_sentence",
        *(f"layer_{n}" for n in range(layers, whole.config.num_hidden_layers)),
    }
    weights = {
        name: value
        for name, value in whole.weights.items()
        if not (is_head(name) or top_layer(name) in unused)
    }
    cut = dataclasses.replace(
        whole,
        config=config,
        weights=weights | {_WORD_TABLE: weights[_WORD_TABLE][:_WORDS]},
        task=None,
        settings={},
        sentence=None,
    )
    task, calls = catalog.text_task(cut, "embedding"), {}
    inputs = dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, _TOKENS), np.int32))
    inputs["token_type_ids"] = np.zeros((1, _TOKENS), np.int32)
    with tempfile.TemporaryDirectory() as folder:
        for format, converter in (("litert", litert_model), ("onnx", onnx_model)):
            export = Export(Path(folder), format, precision, task.name, [], {}, {}, _TOKENS)
            converted = converter.convert(
                task, load_model(task, cut), portable.Form(measured.centrings, False, False)
            )
            converter.write(converted, set(measured.centrings), str(export.model_file))
            calls[format] = functools.partial(open_engine(export).run, inputs)
        # One engine's threads spin for a while after its last call, so each has a long turn of its own.
        return {
            format: round(1000 * float(np.median(timeit.repeat(call, number=1, repeat=200))), 3)
            for format, call in calls.items()
        }
