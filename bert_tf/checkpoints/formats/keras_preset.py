"""KerasHub presets. Reading one takes only h5py, and builds none of the objects that its JSON names."""

import contextlib
import dataclasses
import logging
import os
import re
from typing import Any

import h5py
import numpy as np

from bert_tf import files
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import NameTable, StoredName, StoredTensors, make_table, split_heads
from bert_tf.checkpoints.stored import (
    FoundTokenizer,
    Notes,
    Stored,
    damaged,
    find,
    read_object,
    read_optional,
)
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.text import vocabulary

logger = logging.getLogger(__name__)

# Our config's fields, and the arguments of `BertBackbone`.
_ARGUMENTS = {
    "vocab_size": "vocabulary_size",
    "hidden_size": "hidden_dim",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "intermediate_size": "intermediate_dim",
    "hidden_dropout_prob": "dropout",
    "max_position_embeddings": "max_sequence_length",
    "type_vocab_size": "num_segments",
}
_WEIGHTS_FILE = re.compile(r"(model|task)(_\d+)?\.weights\.h5")
_MASKED_LM_CAVEAT = (
    "gives its masked-LM head the erf form of GELU and a LayerNorm epsilon of 1e-5, "
    "so its logits differ a little from BERT's"
)

# A weight's name is its file's stem, and then the path inside that file.
_LEAVES = {
    "kernel": "/vars/0",
    "bias": "/vars/1",
    "gamma": "/vars/0",
    "beta": "/vars/1",
    "embeddings": "/vars/0",
}
_IN_BLOCK = {
    **{name: f"_self_attention_layer/{name}_dense" for name in ("query", "key", "value")},
    "attention_output": "_self_attention_layer/output_dense",
    "attention_norm": "_self_attention_layer_norm",
    "intermediate": "_feedforward_intermediate_dense",
    "output": "_feedforward_output_dense",
    "output_norm": "_feedforward_layer_norm",
}
_OTHERS = {
    "embeddings/word": "model/layers/reversible_embedding",
    "embeddings/position": "model/layers/position_embedding",
    "embeddings/segment": "model/layers/embedding",
    "embeddings/norm": "model/layers/layer_normalization",
    "pooler": "model/layers/dense",
    "classifier": "task/layers/dense",
    "masked_lm/transform": "task/layers/masked_lm_head/_intermediate_dense",
    "masked_lm/norm": "task/layers/masked_lm_head/_intermediate_layer_norm",
}


def _table(config: BertConfig) -> NameTable:
    def block(index: int) -> str:
        return f"model/layers/transformer_encoder_{index}/" if index else "model/layers/transformer_encoder/"

    table = split_heads(make_table(config, _LEAVES, block, _IN_BLOCK, _OTHERS), config)
    return table | {"masked_lm/bias": StoredName("task/layers/masked_lm_head/vars/0")}


def is_preset(folder: str) -> bool:
    return bool(find(folder, "config.json") and find(folder, "model.weights.h5", "model.weights.json"))


def open_preset(folder: str, stack: contextlib.ExitStack) -> Stored:
    path = os.path.join(folder, "config.json")
    kind, arguments = _serialized(folder, "config.json")
    if kind != "BertBackbone":
        raise config_files.unsupported(path, f"a {kind}")
    notes = Notes.from_json(read_optional(folder, "metadata.json"), os.path.join(folder, "metadata.json"))
    fields = {ours: arguments[theirs] for ours, theirs in _ARGUMENTS.items() if theirs in arguments}
    fields["attention_probs_dropout_prob"] = fields.get("hidden_dropout_prob", 0.1)
    config = config_files.checked_config(fields | notes.config, path)

    task, task_arguments = _serialized(folder, "task.json")
    if task == "BertMaskedLM" and notes.task is None:
        logger.warning("KerasHub %s.", _MASKED_LM_CAVEAT)
    settings = {}
    if task_arguments.get("activation") == "sigmoid":
        settings["problem_type"] = "multi_label_classification"
    lower = _serialized(folder, "tokenizer.json")[1].get("lowercase")
    vocab_file = find(folder, "assets/tokenizer/vocabulary.txt")
    tensors = _open_tensors(folder, stack)
    return Stored(
        tensors,
        _table,
        set_aside={name: "optimizer state" for name in tensors.shapes if "/optimizer/" in name},
        config=config,
        tokenizer=FoundTokenizer(vocabulary.read_vocabulary(vocab_file) if vocab_file else None, lower),
        notes=dataclasses.replace(notes, settings=settings | notes.settings),
    )


def _serialized(folder: str, name: str) -> tuple[str | None, dict[str, Any]]:
    """The class and the arguments of the Keras object in a file, if the file is there."""
    path = find(folder, name)
    if not path:
        return None, {}
    values = read_object(path)
    if not isinstance(values.get("config"), dict):
        raise damaged(path, "it holds no Keras object")
    return values.get("class_name"), values["config"]


def _open_tensors(folder: str, stack: contextlib.ExitStack) -> StoredTensors:
    datasets: dict[str, h5py.Dataset] = {}
    for match in filter(None, map(_WEIGHTS_FILE.fullmatch, files.gfile.listdir(folder))):
        path = os.path.join(folder, match[0])
        try:
            file = stack.enter_context(h5py.File(stack.enter_context(files.downloaded(path)), "r"))
            names: list[str] = []
            file.visit(names.append)
            datasets |= {f"{match[1]}/{name}": file[name] for name in names if hasattr(file[name], "shape")}
        except (OSError, RuntimeError, KeyError) as error:
            raise damaged(path, error) from None

    def read(name: str) -> np.ndarray:
        dataset = datasets[name]
        if dataset.external or dataset.is_virtual:
            raise UserError(
                f"{name} in {folder} points to another file, as Keras never does. Do not trust it."
            )
        value = dataset[()]
        return value.view("bfloat16") if dataset.attrs.get("dtype") == "bfloat16" else value

    return StoredTensors(folder, {name: dataset.shape for name, dataset in datasets.items()}, read)


def unheld_layers(checkpoint: Checkpoint) -> set[str]:
    """A preset holds one task, and BERT has only these two in KerasHub."""
    if checkpoint.task == "classification" and checkpoint.has_standard_heads:
        return {"next_sentence", "masked_lm"} | checkpoint.heads - {"classifier"}
    return {"next_sentence"} | checkpoint.heads


def caveats(checkpoint: Checkpoint) -> list[str]:
    """Where KerasHub will not do with the preset what bert-tf does."""
    config, has_pooler = checkpoint.config, checkpoint.has("pooler")
    cases = [
        (config.hidden_act == "gelu_erf", "uses the tanh form of GELU, and this model has the erf form"),
        (config.layer_norm_eps != 1e-12, f"fixes LayerNorm's epsilon at 1e-12, not {config.layer_norm_eps}"),
        (not has_pooler, "expects a pooler, which this model lacks. The preset's is untrained"),
        (bool(checkpoint.labels), "reads no label names. They are in metadata.json"),
        (checkpoint.has("masked_lm"), _MASKED_LM_CAVEAT),
    ]
    return [f"KerasHub {case}." for applies, case in cases if applies]


def write_preset(checkpoint: Checkpoint, folder: str) -> dict[str, str]:
    """Lets KerasHub save a model of this shape, fills in our weights, and returns their names there."""
    config, table = checkpoint.config, _table(checkpoint.config)
    if config.left_to_right or not config.hidden_act.startswith("gelu"):
        trait = "is left-to-right" if config.left_to_right else f"uses {config.hidden_act}"
        raise UserError(
            f"This model {trait}, which KerasHub's BERT cannot be made to do. Choose another format."
        )
    missing = [token for token in vocabulary.SPECIAL_TOKENS if token not in checkpoint.vocab]
    if missing:
        raise UserError(f"KerasHub needs {missing[0]}, which the vocabulary lacks. Choose another format.")
    _save_untrained(checkpoint, folder)
    for name, weight in checkpoint.weights.items():
        stem, _, path = table[name].name.partition("/")
        with h5py.File(os.path.join(folder, f"{stem}.weights.h5"), "r+") as file:
            file[path][...] = table[name].write(weight)
    beyond = {name: value for name, value in config.to_dict().items() if name not in _ARGUMENTS}
    notes = Notes.of(checkpoint, labels=checkpoint.labels, config=beyond)
    metadata = os.path.join(folder, "metadata.json")
    files.write_json(metadata, read_object(metadata) | {"bert_tf": notes.to_json()})
    return {name: table[name].name for name in checkpoint.weights}


def _save_untrained(checkpoint: Checkpoint, folder: str) -> None:
    from keras_hub import models  # It takes seconds to import.

    config, lower = checkpoint.config, checkpoint.do_lower_case
    arguments = {theirs: getattr(config, ours) for ours, theirs in _ARGUMENTS.items()}
    model = backbone = models.BertBackbone(**arguments, dtype="float32")
    tokenizer = models.BertTokenizer(checkpoint.vocab, lowercase=lower, strip_accents=lower)
    length = checkpoint.settings.get("max_seq_length") or config.max_position_embeddings
    if checkpoint.has("classifier"):
        outputs = len(checkpoint.weights["classifier/bias"])
        preprocessor = models.BertTextClassifierPreprocessor(tokenizer, length)
        model = models.BertTextClassifier(backbone, outputs, preprocessor)
    elif checkpoint.has("masked_lm"):
        model = models.BertMaskedLM(backbone, models.BertMaskedLMPreprocessor(tokenizer, length))
    model.save_to_preset(folder, max_shard_size=None)
    tokenizer.save_to_preset(folder)
