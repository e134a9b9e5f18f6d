"""Any checkpoint from one string: finds the format, reads it, and checks it against the flags."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.checkpoints import archive, export_folder, hub, model_folder
from bert_tf.checkpoints.checkpoint import STANDARD_HEADS, Checkpoint
from bert_tf.checkpoints.config_files import refuse_other_models, settle_config
from bert_tf.checkpoints.formats import keras_preset, model_garden, tensor_bundle, tf1
from bert_tf.checkpoints.name_table import OPTIONAL_LAYERS, is_head, read_weights
from bert_tf.checkpoints.stored import Notes, Stored, find, read_object
from bert_tf.checkpoints.tokenizer_flags import settle_casing, settle_vocabulary, without_stray_tokens
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.options.fields import refuse
from bert_tf.options.model import ModelOptions, missing_checkpoint

logger = logging.getLogger(__name__)

_PICKLES = (".bin", ".pt", ".pth", ".pkl", ".pickle")
_FOLDER_FILES = ("config.json", "bert_config.json", "checkpoint", "model.weights.h5", "task.weights.h5")


def load_checkpoint(
    source: str,
    *,
    bert_config_file: str | None = None,
    vocab_file: str | None = None,
    do_lower_case: bool | None = None,
) -> Checkpoint:
    """Reads a path or a Hub name. The options supply what the source lacks, and may not contradict it.

    >>> load_checkpoint("uncased_L-12_H-768_A-12.zip").config.hidden_size
    768
    """
    checkpoint = read_checkpoint(os.path.expanduser(source), bert_config_file, vocab_file, do_lower_case)
    logger.info("Read %s: %s.", source, _summary(checkpoint))
    return checkpoint


def load_named(model: ModelOptions, source: str | None = None) -> Checkpoint:
    """Loads `source`, or else `--init_checkpoint`, and checks it against the other options."""
    others = dataclasses.asdict(model)
    named = others.pop("init_checkpoint")
    return load_checkpoint(source or named, **others)


def load_to_answer(model: ModelOptions) -> Checkpoint:
    """`load_named`, which also takes an export."""
    source = os.path.expanduser(str(model.init_checkpoint))
    if not export_folder.is_export(source):
        return load_named(model)
    stated = {name: value for name, value in vars(model).items() if value is not None}
    refuse(stated, ["bert_config_file", "vocab_file", "do_lower_case"], "on an export")
    return export_folder.read_export(source)


def read_checkpoint(
    source: str,
    bert_config_file: str | None = None,
    vocab_file: str | None = None,
    do_lower_case: bool | None = None,
) -> Checkpoint:
    """`load_checkpoint` without its line in the log."""
    with _opened(source) as stored:
        config, vocab, lower = _settle(stored, source, bert_config_file, vocab_file, do_lower_case)
        weights, variable_map = read_weights(stored.tensors, stored.table(config), config, stored.set_aside)
    notes = _notes_for_heads(stored.notes, weights, source)
    return Checkpoint(
        config,
        weights,
        vocab,
        lower,
        notes.task,
        notes.labels,
        notes.settings,
        notes.global_step,
        variable_map,
        stored.tokenizer.spec,
        stored.sentence,
        stored.notes.base_model,
    )


def load_without_weights(source: str) -> Checkpoint:
    """A checkpoint's config and tokenizer."""
    source = os.path.expanduser(source)
    if export_folder.is_export(source) and find(export_folder.own_files(source), "config.json"):
        return export_folder.read_export(source)
    with _opened(source) as stored:
        config, vocab, lower = _settle(stored, source, None, None, None)
        return Checkpoint(config, {}, vocab, lower, tokenizer_spec=stored.tokenizer.spec)


def _settle(
    stored: Stored,
    source: str,
    bert_config_file: str | None,
    vocab_file: str | None,
    do_lower_case: bool | None,
) -> tuple[BertConfig, list[str], bool]:
    own_config = None if stored.config_is_inferred and bert_config_file else stored.config
    config = settle_config(own_config, bert_config_file, source)
    vocab = settle_vocabulary(stored, vocab_file, config.vocab_size, source)
    return config, vocab, settle_casing(stored.tokenizer.do_lower_case, do_lower_case, vocab, source)


@contextlib.contextmanager
def _opened(source: str) -> Iterator[Stored]:
    try:
        with contextlib.ExitStack() as stack:
            yield without_stray_tokens(_open(source, stack), source)
    except tf.errors.OpError as error:
        raise UserError(
            f"Cannot read {source} ({error.message}). Check the path and its permissions."
        ) from None


def _open(source: str, stack: contextlib.ExitStack) -> Stored:
    if files.gfile.isdir(source):
        return _open_folder(source, stack)
    if prefix := tensor_bundle.prefix_of(source):
        return _open_bundle(prefix, stack)
    folder, name = os.path.split(source)
    if not files.gfile.exists(source):
        if hub.is_hub_name(source):
            cached = hub.download(source)
            origin = {"name": source.partition("@")[0], "commit": os.path.basename(cached)}
            return model_folder.open_model_folder(cached, stack, origin)
        parent = os.path.dirname(source.rstrip("/")) or "."
        raise missing_checkpoint(
            source, files.gfile.listdir(parent) if source and files.gfile.isdir(parent) else []
        )
    if name.lower().endswith(".zip"):
        return _open_folder(stack.enter_context(archive.unpacked(source)), stack)
    if name in (*_FOLDER_FILES, model_folder.WEIGHTS, model_folder.SHARD_INDEX):
        return _open_folder(folder or ".", stack)
    raise _unreadable(source, [name])


def _open_folder(folder: str, stack: contextlib.ExitStack) -> Stored:
    if model_folder.is_model_folder(folder):
        return model_folder.open_model_folder(folder, stack)
    if keras_preset.is_preset(folder):
        return keras_preset.open_preset(folder, stack)
    if prefix := tensor_bundle.newest_prefix(folder):
        return _open_bundle(prefix, stack)
    if export_folder.is_export(folder):
        raise UserError(
            f"{folder} is an export, which can only answer, in predict and search. "
            "Name the checkpoint that it was exported from."
        )
    last = os.path.join(folder, str(max(export_folder.versions(folder), default=0)))
    if export_folder.is_export(last):
        raise UserError(f"{folder} holds the versions of an export. Name one, such as {last}.")
    # That it is no BERT matters more than how its weights are kept.
    if config := find(folder, "config.json"):
        refuse_other_models(read_object(config), config)
    raise _unreadable(folder, sorted(name.rstrip("/") for name in files.gfile.listdir(folder)))


def _open_bundle(prefix: str, stack: contextlib.ExitStack) -> Stored:
    tensors = tensor_bundle.open_tensors(prefix, stack)
    if model_garden.OBJECT_GRAPH in tensors.shapes:
        return model_garden.open_model_garden(tensors)
    return tf1.open_tf1(tensors)


def _unreadable(source: str, names: list[str]) -> UserError:
    """Why a file, or a folder with these files, is no checkpoint."""
    parent = os.path.dirname(source.rstrip("/"))
    exports = list(filter(export_folder.is_export, (parent, os.path.dirname(parent))))
    shards = [name for name in names if ".data-0" in name]
    pickles = [name for name in names if name.endswith(_PICKLES)]
    if exports:
        return UserError(f"{source} is a part of an export. To predict or search with it, name {exports[0]}.")
    if model_folder.WEIGHTS in names or model_folder.SHARD_INDEX in names:
        return UserError(f"{source} lacks config.json. Copy it beside the weights.")
    if shards:
        return UserError(f"{source}: {shards[0]} lacks its .index file. Copy that beside it.")
    if pickles:
        return UserError(f"{source}: {pickles[0]} is a pickle. {model_folder.PICKLE_REMEDY}")
    if "checkpoints" in names:
        remedy = "Run its command again to finish it, or name a folder in its checkpoints/"
        return UserError(f"{source} holds a training run that has written no model yet. {remedy}.")
    if "saved_model.pb" in names:
        return UserError(f"{source} is a SavedModel. Name the checkpoint that it was exported from.")
    return UserError(
        f"{source} is no checkpoint that bert-tf reads. Name a TensorFlow checkpoint (.index and .data), "
        "a folder with config.json and model.safetensors, a KerasHub preset, or a zip of one of these."
    )


def _notes_for_heads(notes: Notes, weights: dict[str, np.ndarray], source: str) -> Notes:
    """The task, labels and settings that fit the heads which are really there."""
    if notes.task not in (None, *STANDARD_HEADS):  # A user's task, which alone knows its heads.
        return notes
    outputs = len(weights.get("classifier/bias", ()))
    task: str | None
    if outputs and STANDARD_HEADS.get(notes.task or "") == "classifier":
        task = notes.task
    elif outputs:
        task = "classification" if "pooler/kernel" in weights else "tagging"
    elif "span/kernel" in weights:
        task = "squad"
    elif "masked_lm/bias" in weights or "next_sentence/kernel" in weights:
        task = "pretraining"
    else:
        task = notes.task if any(map(is_head, weights)) else None
    stale = notes.task not in (None, task)
    labels, settings = ((), {}) if stale else (notes.labels, notes.settings)
    if task not in ("classification", "tagging"):
        labels = ()
    if outputs and labels and len(labels) != outputs:
        raise UserError(
            f"The config of {source} names {len(labels)} labels, but the classifier has {outputs} outputs. "
            "Use the config that came with these weights."
        )
    if task == "classification" and outputs == 1:
        settings = {"problem_type": "regression"} | settings
        labels = () if settings["problem_type"] == "regression" else labels
    return Notes(task, notes.global_step, labels, settings=settings)


def _summary(checkpoint: Checkpoint) -> str:
    config, size = checkpoint.config, sum(weight.size for weight in checkpoint.weights.values())
    extras = [*filter(checkpoint.has, OPTIONAL_LAYERS), *sorted(checkpoint.heads - set(OPTIONAL_LAYERS))]
    summary = (
        f"{config.num_hidden_layers} layers of width {config.hidden_size}, "
        f"{'uncased' if checkpoint.do_lower_case else 'cased'}, {size:,} parameters"
    )
    summary += f", with {', '.join(extras)}" if extras else ""
    aside = collections.Counter(
        outcome for outcome in checkpoint.variable_map.values() if outcome not in checkpoint.weights
    )
    if aside:
        summary += "; not needed: " + ", ".join(f"{reason} ({count})" for reason, count in aside.items())
    return summary
