"""What LiteRT and ONNX exports share: the model as one function of padded tokens, and the files that run it."""

import importlib.metadata
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf import files, runtime
from bert_tf.errors import UserError
from bert_tf.export import samples
from bert_tf.export.precision import Centring, Product
from bert_tf.export.small_weights import FloatTable, Int8Table
from bert_tf.modeling import frozen
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.weights import named_weights
from bert_tf.tasks import answering
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.task import Task

# Our inputs by Transformers' names. Only a sentence encoder that leaves its prompt out of the mean has
# `prompt_tokens`, and only a classifier with feature columns has `feature_ids`.
INPUT_NAMES = {
    "input_ids": "input_ids",
    "attention_mask": "input_mask",
    "token_type_ids": "segment_ids",
    "prompt_tokens": "prompt_tokens",
    "feature_ids": "feature_ids",
}
_MAX_BYTES = 2_000_000_000  # Both converters hold the float32 model in one protocol buffer.
_ENGINE_PACKAGES = {"litert": "ai-edge-litert", "onnx": "onnxruntime"}
_RUN_PY = '''\
"""Answers texts with the model in this folder. It needs only `pip install -r requirements.txt`.

    echo 'A charming film.' | python run.py

From Python, with this folder on `sys.path`:

    import run
    run.load().predict(["A charming film."])
"""

import sys
from pathlib import Path

from bert_tf_runtime import command
from bert_tf_runtime.model import Model

FOLDER = Path(__file__).resolve().parent


def load(**options):
    """The model. `options` are the flags that `python run.py --help` lists, such as `top_k`."""
    return Model(FOLDER, **options)


if __name__ == "__main__":
    sys.exit(command.main(FOLDER))
'''


def check_convertible(model: Bert, format: str) -> None:
    weights = named_weights(model)
    if any(name.startswith("bilstm/") for name in weights):
        raise UserError(f"A model with a BiLSTM cannot be written as {format}. Leave out --format.")
    size = sum(4 * math.prod(weight.shape) for weight in weights.values())
    if size > _MAX_BYTES:
        raise UserError(
            f"The model has {size / 1e9:.1f} GB of weights, and --format={format} takes up to 2. Leave out --format."
        )


def lacks_ops(format: str, ops: str) -> UserError:
    return UserError(
        f"The task uses {ops}, which --format={format} lacks. Use other ops, or leave out --format."
    )


class Form(NamedTuple):
    """What the traced function is like."""

    centrings: dict[str, Centring]  # For the products that may be rounded to int8 afterwards.
    has_int8_words: bool
    is_fixed: bool  # It takes one sequence of exactly the task's length, and no other shape.


def traced(task: Task, model: Bert, dtype: tf.DType, form: Form, apart: dict[str, Any] | None = None) -> Any:
    """The model as a `tf.function` whose `input_signature` has tokens of `dtype`. It uses `model` up.

    With `apart`, the large matrices become further inputs, and that dict gets their values by the inputs' names.
    """
    holders: list[tuple[Any, str]] = []  # Each large matrix's owner, and the attribute that holds it.

    def make_product(name: str, kernel: np.ndarray, bias: np.ndarray) -> Product:
        product = Product(name, kernel, bias, form.centrings.get(name))
        holders.append((product, "kernel"))
        return product

    frozen.freeze(model, make_product)
    embeddings: Any = model.encoder.embeddings
    if form.has_int8_words:
        embeddings.word = Int8Table(embeddings.word, np.asarray)
    elif apart is not None:
        embeddings.word = FloatTable(embeddings.word.embeddings.numpy())
    holders.append((embeddings.word, "rows"))
    specs, matrix_specs = _token_specs(task, model, dtype, form), []
    if apart is not None:
        apart |= {f"matrix_{number}": getattr(*holder) for number, holder in enumerate(holders)}
        matrix_specs = [tf.TensorSpec(matrix.shape, matrix.dtype, name) for name, matrix in apart.items()]

    def serve(*values: tf.Tensor) -> Tensors:
        for holder, matrix in zip(holders, values[len(specs) :], strict=False):
            setattr(*holder, matrix)
        tokens = {
            INPUT_NAMES[spec.name]: tf.cast(each, tf.int32) for spec, each in zip(specs, values, strict=False)
        }
        tokens.setdefault("segment_ids", tf.zeros_like(tokens["input_ids"]))
        return dict(_outputs(task, model, tokens))

    return tf.function(serve, input_signature=[*specs, *matrix_specs], autograph=False)


def _token_specs(task: Task, model: Bert, dtype: tf.DType, form: Form) -> list[tf.TensorSpec]:
    features = dict(task.encode(answering.as_tensors(task, samples.inputs(task, 1))))
    if not (model.encoder.embeddings.has_segments and task.tokenizer.spec.marks_segments):
        del features["segment_ids"]
    specs = []
    for theirs, ours in INPUT_NAMES.items():
        if ours == "feature_ids" and ours in features:
            specs.append(
                tf.TensorSpec([1 if form.is_fixed else None, features[ours].shape[1]], dtype, theirs)
            )
        elif ours in features:
            rank = len(features[ours].shape)
            fixed = [1] if rank == 1 else [1] * (rank - 1) + [task.max_seq_length]
            specs.append(tf.TensorSpec(fixed if form.is_fixed else [None] * rank, dtype, theirs))
    return specs


def _outputs(task: Task, model: Bert, tokens: Tensors) -> Tensors:
    """What the exported model gives, under the names that Transformers has for such a head."""
    mode = frozen.PORTABLE
    if isinstance(task, Embedding):
        states, layout = task.states(model, tokens, mode)
        vectors = task.pooled(model, tokens, states, layout)
        return {"last_hidden_state": layout.unflatten(states), "sentence_embedding": vectors}
    if task.name in ("tagging", "fill_mask"):  # Their `forward` keeps only the words, or the masks.
        layout = model.lay_out(tokens, mode)
        head = model.classify if task.name == "tagging" else model.predict_words
        return {"logits": layout.unflatten(head(model(tokens, layout=layout, mode=mode), mode))}
    return task.forward(model, tokens, mode)


def write_runtime(folder: str, format: str) -> None:
    """Adds what the export needs to answer without bert-tf, with the versions that it was checked with."""
    for path in Path(runtime.__file__).parent.glob("*.py"):
        files.write(os.path.join(folder, "bert_tf_runtime", path.name), path.read_bytes())
    files.write(os.path.join(folder, "run.py"), _RUN_PY)
    pinned = [
        f"{name}=={importlib.metadata.version(name)}" for name in ("tokenizers", _ENGINE_PACKAGES[format])
    ]
    for_serving = ["# Only for `run.py --serve`:", "starlette", "uvicorn", "httptools", "prometheus-client"]
    files.write(os.path.join(folder, "requirements.txt"), "\n".join(["numpy>=2", *pinned, *for_serving, ""]))
