"""The model folder, which is a Hugging Face folder with our notes in `config.json`."""

import contextlib
import dataclasses
import os
import re
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from bert_tf import files
from bert_tf.checkpoints import config_files, sentence_files, transformers_names
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import StoredTensors
from bert_tf.checkpoints.stored import Notes, Stored, damaged, find, read_object
from bert_tf.checkpoints.tokenizer_files import read_tokenizer, write_tokenizer
from bert_tf.errors import UserError
from bert_tf.modeling.registry import architecture_of

WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLE_REMEDY = (
    "Pickles such as pytorch_model.bin can run code, so bert-tf never opens them. If you trust the model, "
    "load it in Transformers and call save_pretrained, which writes model.safetensors."
)
_PROBLEM_TYPES = ("regression", "single_label_classification", "multi_label_classification")


def is_model_folder(folder: str) -> bool:
    folder = sentence_files.encoder_folder(folder)
    return bool(find(folder, "config.json") and find(folder, WEIGHTS, SHARD_INDEX))


def open_model_folder(top: str, stack: contextlib.ExitStack, origin: dict[str, str] | None = None) -> Stored:
    """`origin` has the name and the commit of a Hub model."""
    folder = sentence_files.encoder_folder(top)
    path = os.path.join(folder, "config.json")
    values = read_object(path)
    config = config_files.parse_config(values, path, hub_style=True)
    tensors = _open_tensors(folder, stack)
    notes = _read_notes(values, path)
    cross_encoder = {}
    if notes.task == "classification":
        cross_encoder = sentence_files.read_cross_encoder(top, values, origin["name"] if origin else "")
    table = transformers_names.table_to_read(config, notes.task, tensors.shapes)
    return Stored(
        tensors,
        table=lambda config: table,
        set_aside=transformers_names.unused(config, table, tensors.shapes),
        config=config,
        tokenizer=read_tokenizer(folder, config.family, bool(cross_encoder) and not notes.global_step),
        notes=dataclasses.replace(
            notes, settings=cross_encoder | notes.settings, base_model=origin or notes.base_model
        ),
        sentence=sentence_files.read_modules(top),
    )


def _read_notes(values: dict[str, Any], path: str) -> Notes:
    notes = Notes.from_json(values, path)
    architectures = str(values.get("architectures"))
    classes = transformers_names.CLASSES
    task = next((task for task, name in classes.items() if name in architectures), notes.task)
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
            local = stack.enter_context(files.downloaded(path))
            # A mapped file would count as a second copy of the weights.
            file = stack.enter_context(safetensors.safe_open(local, "numpy", backend="pread"))
        except (safetensors.SafetensorError, OSError) as error:
            raise damaged(path, error) from None
        holders |= dict.fromkeys(file.keys(), file)

    def read(name: str) -> np.ndarray:
        dtype = holders[name].get_slice(name).get_dtype()
        if dtype not in ("F64", "F32", "F16", "BF16"):
            raise UserError(f"{name} in {folder} is {dtype}. Use the model before quantization.")
        return holders[name].get_tensor(name)  # TensorFlow has taught NumPy bfloat16.

    shapes = {name: tuple(file.get_slice(name).get_shape()) for name, file in holders.items()}
    return StoredTensors(whole or index, shapes, read)


def write_model_folder(checkpoint: Checkpoint, folder: str) -> dict[str, str]:
    """Writes its files into an empty folder, and returns the name there of each weight."""
    table = transformers_names.table_to_write(checkpoint)
    tensors: dict[str, np.ndarray] = {}
    for name, entry in table.items():
        weight = entry.write(checkpoint.weights[name])
        tensors[entry.name] = np.concatenate([tensors[entry.name], weight]) if entry.part else weight
    with files.replacing(os.path.join(folder, WEIGHTS)) as temporary:
        _save_tensors(tensors, temporary)
    write_tokenizer(checkpoint, folder)
    sentence_files.write_modules(folder, checkpoint.sentence, checkpoint.config.hidden_size)
    files.write_json(os.path.join(folder, "config.json"), config_json(checkpoint))
    return {name: table[name].name for name in checkpoint.weights}


def caveats(checkpoint: Checkpoint) -> list[str]:
    """Where Transformers will not do with the folder what bert-tf does."""
    if not checkpoint.has_standard_heads:
        return ["Transformers has no such head, and will load only the encoder."]
    has_own_pooler = architecture_of(checkpoint.config).names.others.get("pooler", "").startswith("{body}")
    is_bare = not checkpoint.heads and not checkpoint.has("masked_lm")
    if is_bare and has_own_pooler and not checkpoint.has("pooler"):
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


def config_json(checkpoint: Checkpoint) -> dict[str, Any]:
    values = config_files.to_hub_config(checkpoint.config)
    values["architectures"] = [transformers_names.class_name(checkpoint)]
    pad = checkpoint.tokenizer_spec.special.pad
    # Where positions count from the padding's id, the config has set that id already.
    if not checkpoint.config.position_offset:
        values["pad_token_id"] = checkpoint.vocab.index(pad) if pad in checkpoint.vocab else 0
    if checkpoint.task == "classification" and checkpoint.settings.get("pair") and not checkpoint.labels[1:]:
        values |= sentence_files.cross_encoder_config(checkpoint.settings.get("sigmoid", False))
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
