"""Transformers' names for a model's weights and for its class. Each architecture names its own layers."""

import dataclasses
import re
from collections.abc import Collection

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import NameTable, StoredName, is_head, make_table, top_layer
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.registry import architecture_of

CLASSES = {
    "classification": "ForSequenceClassification",
    "squad": "ForQuestionAnswering",
    "multiple_choice": "ForMultipleChoice",
    "tagging": "ForTokenClassification",
}
_PRIVATE = "bert_tf."  # Before the name of a weight that Transformers must not use.
_LEAVES = {"kernel": ".weight", "bias": ".bias", "gamma": ".weight", "beta": ".bias", "embeddings": ".weight"}
_UNUSED = {r".*\.(position_ids|token_type_ids)": "index buffer", r".*pooler\.dense\..*": "unused pooler"}


def table_to_read(config: BertConfig, task: str | None, stored: Collection[str]) -> NameTable:
    """The table for a file whose variables have the names `stored`."""
    body = architecture_of(config).names.body
    if not any(name.startswith(body) for name in stored):
        body = ""
    ours = [name.removeprefix(_PRIVATE).replace(".", "/") for name in stored if name.startswith(_PRIVATE)]
    private = [name for name in ours if is_head(name) or top_layer(name) == "pooler"]
    return _with_private(_table(config, body, task), private)


def table_to_write(checkpoint: Checkpoint) -> NameTable:
    """A head that Transformers would run otherwise than we do gets a private name, so that it cannot load there."""
    config, is_standard = checkpoint.config, checkpoint.has_standard_heads
    table = _table(config, architecture_of(config).names.body, checkpoint.task if is_standard else None)
    private = [
        name for name in checkpoint.weights if name not in table or (is_head(name) and not is_standard)
    ]
    return {
        name: entry for name, entry in _with_private(table, private).items() if name in checkpoint.weights
    }


def _table(config: BertConfig, body: str, task: str | None) -> NameTable:
    names = architecture_of(config).names
    others = {**names.others, **names.by_task.get(task or "", {})}
    others = {ours: theirs.format(body=body) for ours, theirs in others.items()}
    table = make_table(
        config, _LEAVES, lambda index: f"{body}{names.blocks}.{index}.", names.in_block, others
    )
    sharing: dict[str, list[str]] = {}
    for ours, entry in table.items():
        sharing.setdefault(entry.name, []).append(ours)
    for ours, entry in table.items():
        leaf, aliases = ours.rpartition("/")[2], names.copies.get(ours, ())
        if leaf in ("gamma", "beta"):  # The first PyTorch checkpoints kept these names.
            aliases = (entry.name.removesuffix(_LEAVES[leaf]) + f".{leaf}",)
        parts = sharing[entry.name]
        table[ours] = dataclasses.replace(
            entry, transposed=leaf == "kernel", aliases=aliases, part=parts.index(ours), parts=len(parts)
        )
    return table


def _with_private(table: NameTable, private: Collection[str]) -> NameTable:
    replaced = set(map(top_layer, private))
    kept = {name: entry for name, entry in table.items() if top_layer(name) not in replaced}
    return kept | {name: StoredName(_PRIVATE + name.replace("/", "."), any_shape=True) for name in private}


def unused(config: BertConfig, table: NameTable, stored: Collection[str]) -> dict[str, str]:
    """The variables that Transformers' own class for the task does not read either, each with what it is."""
    unread = sorted(set(stored) - {entry.name for entry in table.values()})
    patterns = {**_UNUSED, **architecture_of(config).names.unused}
    return {
        name: what for pattern, what in patterns.items() for name in unread if re.fullmatch(pattern, name)
    }


def class_name(checkpoint: Checkpoint) -> str:
    title = architecture_of(checkpoint.config).title
    if checkpoint.task in CLASSES and checkpoint.has_standard_heads:
        return title + CLASSES[checkpoint.task]
    if checkpoint.has("next_sentence"):
        return "BertForPreTraining" if checkpoint.has("masked_lm") else "BertForNextSentencePrediction"
    if checkpoint.has("masked_lm"):
        return "BertLMHeadModel" if checkpoint.config.left_to_right else f"{title}ForMaskedLM"
    return f"{title}Model"
