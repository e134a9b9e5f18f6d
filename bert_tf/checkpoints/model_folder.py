"""The model folder, which is a Hugging Face BERT folder with our notes in `config.json`."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from bert_tf import files, local_copy
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import (
    DENSE,
    NORM,
    NameTable,
    StoredName,
    StoredTensors,
    is_head,
    layer,
    top_layer,
)
from bert_tf.checkpoints.stored import Notes, Stored, damaged, find, read_object
from bert_tf.checkpoints.tokenizer_files import read_tokenizer
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.text import vocabulary

WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLE_REMEDY = (
    "Pickles such as pytorch_model.bin can run code, so bert-tf never opens them. If you trust the model, "
    "load it in Transformers and call save_pretrained, which writes model.safetensors."
)
_OURS = "bert_tf."
_ARCHITECTURES = {
    "classification": "BertForSequenceClassification",
    "squad": "BertForQuestionAnswering",
    "multiple_choice": "BertForMultipleChoice",
    "tagging": "BertForTokenClassification",
}
_PROBLEM_TYPES = ("regression", "single_label_classification", "multi_label_classification")


def _table(config: BertConfig, prefix: str, private: Collection[str]) -> NameTable:
    """`private` names those of our weights that Transformers must not use."""

    def dense(ours: str, theirs: str) -> NameTable:
        return layer(ours, DENSE, StoredName(f"{theirs}.weight", transposed=True), f"{theirs}.bias")

    def norm(ours: str, theirs: str) -> NameTable:
        theirs += ".LayerNorm"
        gamma = StoredName(f"{theirs}.weight", aliases=(f"{theirs}.gamma",))
        return layer(ours, NORM, gamma, StoredName(f"{theirs}.bias", aliases=(f"{theirs}.beta",)))

    embeddings = f"{prefix}embeddings"
    table = {
        "embeddings/word/embeddings": StoredName(
            f"{embeddings}.word_embeddings.weight", aliases=("cls.predictions.decoder.weight",)
        ),
        "embeddings/position/embeddings": StoredName(f"{embeddings}.position_embeddings.weight"),
        "embeddings/segment/embeddings": StoredName(f"{embeddings}.token_type_embeddings.weight"),
        **norm("embeddings/norm", embeddings),
    }
    for i in range(config.num_hidden_layers):
        ours, theirs = f"layer_{i}", f"{prefix}encoder.layer.{i}"
        for name in ("query", "key", "value"):
            table |= dense(f"{ours}/{name}", f"{theirs}.attention.self.{name}")
        table |= dense(f"{ours}/attention_output", f"{theirs}.attention.output.dense")
        table |= norm(f"{ours}/attention_norm", f"{theirs}.attention.output")
        table |= dense(f"{ours}/intermediate", f"{theirs}.intermediate.dense")
        table |= dense(f"{ours}/output", f"{theirs}.output.dense")
        table |= norm(f"{ours}/output_norm", f"{theirs}.output")
    table |= {
        **dense("pooler", f"{prefix}pooler.dense"),
        **dense("masked_lm/transform", "cls.predictions.transform.dense"),
        **norm("masked_lm/norm", "cls.predictions.transform"),
        "masked_lm/bias": StoredName("cls.predictions.bias", aliases=("cls.predictions.decoder.bias",)),
        **dense("next_sentence", "cls.seq_relationship"),
        **dense("classifier", "classifier"),
        **dense("span", "qa_outputs"),
    }
    replaced = set(map(top_layer, private))
    return {name: entry for name, entry in table.items() if top_layer(name) not in replaced} | {
        name: StoredName(_OURS + name.replace("/", "."), any_shape=True) for name in private
    }


def is_model_folder(folder: str) -> bool:
    return bool(find(folder, "config.json") and find(folder, WEIGHTS, SHARD_INDEX))


def open_model_folder(folder: str, stack: contextlib.ExitStack) -> Stored:
    path = os.path.join(folder, "config.json")
    values = read_object(path)
    config = config_files.parse_config(values, path, hub_style=True)
    vocab, do_lower_case = read_tokenizer(folder)
    tensors = _open_tensors(folder, stack)
    prefix = "bert." if any(name.startswith("bert.") for name in tensors.shapes) else ""
    private = [
        name.removeprefix(_OURS).replace(".", "/") for name in tensors.shapes if name.startswith(_OURS)
    ]
    private = list(filter(is_head, private))
    buffers = [name for name in tensors.shapes if name.endswith((".position_ids", ".token_type_ids"))]
    return Stored(
        tensors,
        table=lambda config: _table(config, prefix, private),
        set_aside=dict.fromkeys(buffers, "index buffer"),
        config=config,
        vocab=vocab,
        notes=dataclasses.replace(_read_notes(values, path), do_lower_case=do_lower_case),
    )


def _read_notes(values: dict[str, Any], path: str) -> Notes:
    notes = Notes.from_json(values, path)
    architectures = str(values.get("architectures"))
    task = next((task for task, name in _ARCHITECTURES.items() if name in architectures), notes.task)
    if task != notes.task:  # Transformers keeps our notes when it trains a new head.
        notes = Notes(task, vocab_tokens=notes.vocab_tokens)
    try:
        id2label = values.get("id2label") or {}
        labels = tuple(str(id2label[str(index)]) for index in range(len(id2label)))
    except (KeyError, TypeError):
        raise UserError(f'id2label in {path} must name the labels "0", "1" and so on. Correct it.') from None
    settings = {"problem_type": values["problem_type"]} if values.get("problem_type") else {}
    return dataclasses.replace(
        notes, labels=notes.labels or (() if _unnamed(labels) else labels), settings=notes.settings | settings
    )


def _unnamed(labels: tuple[str, ...]) -> bool:
    return all(label == f"LABEL_{index}" for index, label in enumerate(labels))


def shard_names(index: str) -> list[str]:
    weight_map = read_object(index).get("weight_map")
    names = sorted(set(map(str, weight_map.values()))) if isinstance(weight_map, dict) else []
    if not names or not all(re.fullmatch(r"[\w.-]+\.safetensors", name) for name in names):
        raise damaged(index, "its weight_map must name .safetensors files in the same folder")
    return names


def _open_tensors(folder: str, stack: contextlib.ExitStack) -> StoredTensors:
    whole, index = find(folder, WEIGHTS), os.path.join(folder, SHARD_INDEX)
    holders: dict[str, Any] = {}
    for path in [whole] if whole else [os.path.join(folder, name) for name in shard_names(index)]:
        if not files.gfile.exists(path):
            raise UserError(f"{path} is missing, though {SHARD_INDEX} names it. Copy all the shards.")
        try:
            local = stack.enter_context(local_copy.to_read(path))
            # A mapped file would count as a second copy of the weights.
            file = stack.enter_context(safetensors.safe_open(local, "numpy", backend="pread"))
        except (safetensors.SafetensorError, OSError) as error:
            raise damaged(path, error) from None
        holders |= dict.fromkeys(file.keys(), file)

    def read(name: str) -> np.ndarray:
        if (dtype := holders[name].get_slice(name).get_dtype()) not in ("F64", "F32", "F16", "BF16"):
            raise UserError(f"{name} in {folder} is {dtype}. Use the model before quantization.")
        return holders[name].get_tensor(name)  # TensorFlow has taught NumPy bfloat16.

    shapes = {name: tuple(file.get_slice(name).get_shape()) for name, file in holders.items()}
    return StoredTensors(whole or index, shapes, read)


def write_model_folder(checkpoint: Checkpoint, folder: str) -> dict[str, str]:
    """Writes the four files, `config.json` last, and returns the name there of each weight."""
    private = [] if checkpoint.has_standard_heads else list(filter(is_head, checkpoint.weights))
    table = _table(checkpoint.config, "bert.", private)
    tensors = {table[name].name: table[name].write(weight) for name, weight in checkpoint.weights.items()}
    with files.replacing(os.path.join(folder, WEIGHTS)) as temporary, local_copy.to_write(temporary) as local:
        _save_tensors(tensors, local)
    vocabulary.write_vocabulary(os.path.join(folder, "vocab.txt"), checkpoint.vocab)
    tokenizer = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": checkpoint.do_lower_case,
        "model_max_length": checkpoint.config.max_position_embeddings,
    }
    files.write_json(os.path.join(folder, "tokenizer_config.json"), tokenizer)
    files.write_json(os.path.join(folder, "config.json"), _config_json(checkpoint))
    return {name: table[name].name for name in checkpoint.weights}


def caveats(checkpoint: Checkpoint) -> list[str]:
    """Where Transformers will not do with the folder what bert-tf does."""
    if not checkpoint.has_standard_heads:
        return ["Transformers has no such head, and will load only the encoder."]
    if _architecture(checkpoint) == "BertModel" and not checkpoint.has("pooler"):
        return ["Transformers expects a pooler, which this model lacks, and will start one at random."]
    return []


def _save_tensors(tensors: dict[str, np.ndarray], path: str) -> None:
    with open(path, "wb"):
        mode = os.stat(path).st_mode
    try:
        safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(error) from None
    os.chmod(path, mode)  # The library leaves a file that only its owner can read.


def _config_json(checkpoint: Checkpoint) -> dict[str, Any]:
    values = {"architectures": [_architecture(checkpoint)], **config_files.to_hub_config(checkpoint.config)}
    values["pad_token_id"] = (
        checkpoint.vocab.index(vocabulary.PAD) if vocabulary.PAD in checkpoint.vocab else 0
    )
    labels = checkpoint.labels
    if not labels and "classifier/bias" in checkpoint.weights and checkpoint.task != "multiple_choice":
        labels = tuple(f"LABEL_{index}" for index in range(len(checkpoint.weights["classifier/bias"])))
    if labels:
        values["id2label"] = dict(enumerate(labels))
        values["label2id"] = {label: index for index, label in enumerate(labels)}
    if checkpoint.settings.get("problem_type") in _PROBLEM_TYPES:
        values["problem_type"] = checkpoint.settings["problem_type"]
    # A user's labels may look like Transformers' placeholders.
    notes = Notes.of(checkpoint, labels=checkpoint.labels if _unnamed(labels) else ())
    return values | {"bert_tf": notes.to_json()}


def _architecture(checkpoint: Checkpoint) -> str:
    if checkpoint.task in _ARCHITECTURES and checkpoint.has_standard_heads:
        return _ARCHITECTURES[checkpoint.task]
    if checkpoint.has("next_sentence"):
        return "BertForPreTraining" if checkpoint.has("masked_lm") else "BertForNextSentencePrediction"
    if checkpoint.has("masked_lm"):
        return "BertLMHeadModel" if checkpoint.config.left_to_right else "BertForMaskedLM"
    return "BertModel"
