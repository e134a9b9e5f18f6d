"""Writing a checkpoint in another format, checked before it appears."""

import dataclasses
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bert_tf import files
from bert_tf.checkpoints import loading, model_folder
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.formats import keras_preset, tf1
from bert_tf.checkpoints.name_table import is_head, top_layer
from bert_tf.errors import UserError
from bert_tf.text.spec import TokenizerSpec


class _Format(NamedTuple):
    write: Callable[[Checkpoint, str], dict[str, str]]
    unheld_layers: Callable[[Checkpoint], set[str]]
    caveats: Callable[[Checkpoint], list[str]]


_FORMATS = {
    "huggingface": _Format(model_folder.write_model_folder, lambda _: set(), model_folder.caveats),
    "tf1": _Format(tf1.write_tf1, tf1.unheld_layers, tf1.caveats),
    "keras_hub": _Format(keras_preset.write_preset, keras_preset.unheld_layers, keras_preset.caveats),
}


class Report(NamedTuple):
    # For each variable of the source, its new name, or in brackets why it has none.
    variable_map: dict[str, str]
    warnings: list[str]


def check_vacant(folder: str) -> None:
    if files.gfile.exists(folder) and (not files.gfile.isdir(folder) or files.gfile.listdir(folder)):
        raise UserError(f"{folder} already exists, and nothing is overwritten. Name a new or empty folder.")


def convert(checkpoint: Checkpoint, format_name: str, folder: str) -> Report:
    check_vacant(folder)
    target = _FORMATS[format_name]
    dropped = sorted(filter(checkpoint.has, target.unheld_layers(checkpoint)))
    held, lost = _without(checkpoint, dropped), list[str]()
    if format_name != "huggingface":
        held, lost = _as_plain_bert(held, format_name)
    elif checkpoint.sentence and checkpoint.sentence.refusal:
        raise UserError(f"{checkpoint.sentence.refusal} A copy would lack that.")
    path = os.path.realpath(folder) if files.is_local(folder) else folder
    with files.new_folder(path, "config.json", "bert_config.json") as temporary:
        new_names = target.write(held, temporary)
        _compare(held, loading.read_checkpoint(temporary))
    variable_map = {}
    for name, outcome in (checkpoint.variable_map or {name: name for name in checkpoint.weights}).items():
        reason = "not held by the format" if outcome in checkpoint.weights else outcome
        variable_map[name] = new_names.get(outcome, f"({reason})")
    warnings = [
        f"The {format_name} format cannot hold the {layer} head, which is left out." for layer in dropped
    ]
    warnings += [f"The {format_name} format cannot hold {what}, which is left out." for what in lost]
    return Report(variable_map, warnings + target.caveats(held))


def _as_plain_bert(checkpoint: Checkpoint, format_name: str) -> tuple[Checkpoint, list[str]]:
    """What a format of BERT alone can hold of it, and the names of the rest."""
    config, spec = checkpoint.config, checkpoint.tokenizer_spec
    if config.family != "bert":
        raise UserError(
            f"The {format_name} format holds only BERT, and this is {config.family}. Use --format=huggingface."
        )
    if spec.differences:
        raise UserError(
            f"The {format_name} format holds only Google's tokenizer, and this model's differs from it in "
            f"{', '.join(spec.differences)}. Use --format=huggingface."
        )
    lost = []
    if spec.truncation != "head":
        lost.append("the tokenizer's truncation_side")
    if config.classifier_dropout is not None:
        lost.append("classifier_dropout")
    if checkpoint.sentence:
        lost.append("sentence-transformers' pooling, length and other modules")
    config = dataclasses.replace(config, classifier_dropout=None)
    return dataclasses.replace(checkpoint, config=config, tokenizer_spec=TokenizerSpec(), sentence=None), lost


def _without(checkpoint: Checkpoint, layers: list[str]) -> Checkpoint:
    weights = {name: weight for name, weight in checkpoint.weights.items() if top_layer(name) not in layers}
    held = dataclasses.replace(checkpoint, weights=weights)
    if not any(map(is_head, layers)):
        return held
    return dataclasses.replace(held, task=None, labels=(), settings={})


def _compare(source: Checkpoint, copy: Checkpoint) -> None:
    """With the same config, tokenizer and weights, bit for bit, the copy gives the same answers."""
    fields = ("config", "vocab", "do_lower_case", "labels", "sentence")
    changed = [field for field in fields if getattr(source, field) != getattr(copy, field)]
    changed += ["tokenizer"] if source.tokenizer_spec.stamp != copy.tokenizer_spec.stamp else []
    for name, weight in source.weights.items():
        if not np.isfinite(weight).all():
            raise UserError(
                f"{name} holds NaN or infinity, as after diverged training. Use an earlier model."
            )
        if not np.array_equal(weight, copy.weights.get(name, ())):
            changed.append(name)
    if changed:
        raise UserError(
            f"The copy's {changed[0]} differs from the source's when read back, so nothing was written. "
            "Check the disk, or choose another format."
        )
