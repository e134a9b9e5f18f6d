"""The original's format: a TF1 checkpoint beside `bert_config.json` and `vocab.txt`."""

import dataclasses
import os
import re

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import DENSE, NORM, NameTable, StoredName, StoredTensors, layer
from bert_tf.checkpoints.stored import Notes, Stored, find, read_object
from bert_tf.checkpoints.tokenizer_files import read_tokenizer
from bert_tf.modeling.config import BertConfig
from bert_tf.text import vocabulary

# The original's Adam, tf.train's Adam, LAMB, and the loss scaling of mixed precision.
_OPTIMIZER_STATE = re.compile(
    r".*/(adam_[mv]|Adam(_1)?|(AdamWeightDecay|LAMB)Optimizer(_1)?|lamb_[mv]|accum)"
    r"|beta[12]_power|(current_)?loss_scale|(good|bad)_steps"
)
_OTHER_MODELS = {"electra/": "ELECTRA", "bert/encoder/transformer/group_0/": "ALBERT"}


def _table(config: BertConfig) -> NameTable:
    def dense(ours: str, theirs: str) -> NameTable:
        return layer(ours, DENSE, f"{theirs}/kernel", f"{theirs}/bias")

    def norm(ours: str, theirs: str) -> NameTable:
        return layer(ours, NORM, f"{theirs}/LayerNorm/gamma", f"{theirs}/LayerNorm/beta")

    def head(ours: str, scope: str) -> NameTable:
        return layer(
            ours, DENSE, StoredName(f"{scope}output_weights", transposed=True), f"{scope}output_bias"
        )

    table = {
        "embeddings/word/embeddings": StoredName("bert/embeddings/word_embeddings"),
        "embeddings/position/embeddings": StoredName("bert/embeddings/position_embeddings"),
        "embeddings/segment/embeddings": StoredName("bert/embeddings/token_type_embeddings"),
        **norm("embeddings/norm", "bert/embeddings"),
    }
    for i in range(config.num_hidden_layers):
        ours, theirs = f"layer_{i}", f"bert/encoder/layer_{i}"
        for name in ("query", "key", "value"):
            table |= dense(f"{ours}/{name}", f"{theirs}/attention/self/{name}")
        table |= dense(f"{ours}/attention_output", f"{theirs}/attention/output/dense")
        table |= norm(f"{ours}/attention_norm", f"{theirs}/attention/output")
        table |= dense(f"{ours}/intermediate", f"{theirs}/intermediate/dense")
        table |= dense(f"{ours}/output", f"{theirs}/output/dense")
        table |= norm(f"{ours}/output_norm", f"{theirs}/output")
    return table | {
        **dense("pooler", "bert/pooler/dense"),
        **dense("masked_lm/transform", "cls/predictions/transform/dense"),
        **norm("masked_lm/norm", "cls/predictions/transform"),
        "masked_lm/bias": StoredName("cls/predictions/output_bias"),
        **head("next_sentence", "cls/seq_relationship/"),
        **head("classifier", ""),
        **head("span", "cls/squad/"),
    }


def open_tf1(tensors: StoredTensors) -> Stored:
    for scope, model in _OTHER_MODELS.items():
        if any(name.startswith(scope) for name in tensors.shapes):
            raise config_files.not_bert(tensors.path, model)
    folder = os.path.dirname(tensors.path)
    config, notes = None, Notes()
    if path := find(folder, "bert_config.json"):
        values = read_object(path)
        config, notes = config_files.parse_config(values, path), Notes.from_json(values, path)
    vocab, do_lower_case, spec, _ = read_tokenizer(folder)
    if notes.do_lower_case is None:
        notes = dataclasses.replace(notes, do_lower_case=do_lower_case)
    set_aside = {name: "optimizer state" for name in tensors.shapes if _OPTIMIZER_STATE.fullmatch(name)}
    if tensors.shapes.get("global_step") == ():
        set_aside["global_step"] = "step count"
        notes = dataclasses.replace(notes, global_step=int(tensors.read("global_step")))
    return Stored(tensors, _table, set_aside, config, vocab, notes, tokenizer_spec=spec)


def write_tf1(checkpoint: Checkpoint, folder: str) -> dict[str, str]:
    """Writes the layout of Google's releases, and returns the name there of each weight."""
    table = _table(checkpoint.config)
    tensors = {table[name].name: table[name].write(weight) for name, weight in checkpoint.weights.items()}
    tensors["global_step"] = np.array(checkpoint.global_step, np.int64)
    files.gfile.makedirs(folder)
    tf.raw_ops.SaveV2(
        prefix=os.path.join(folder, "bert_model.ckpt"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    vocabulary.write_vocabulary(os.path.join(folder, "vocab.txt"), checkpoint.vocab)

    original = _as_the_original_runs(checkpoint.config).to_dict()
    beyond = {name: value for name, value in checkpoint.config.to_dict().items() if value != original[name]}
    del original["layer_norm_eps"], original["left_to_right"]
    notes = Notes.of(
        checkpoint, labels=checkpoint.labels, do_lower_case=checkpoint.do_lower_case, config=beyond
    )
    files.write_json(os.path.join(folder, "bert_config.json"), original | {"bert_tf": notes.to_json()})
    return {name: table[name].name for name in checkpoint.weights}


def _as_the_original_runs(config: BertConfig) -> BertConfig:
    activation = "gelu" if config.hidden_act == "gelu_erf" else config.hidden_act
    return dataclasses.replace(config, hidden_act=activation, layer_norm_eps=1e-12, left_to_right=False)


def unheld_layers(checkpoint: Checkpoint) -> set[str]:
    return set() if checkpoint.has_standard_heads else checkpoint.heads


def caveats(checkpoint: Checkpoint) -> list[str]:
    """Where Google's code will not do with these files what bert-tf does."""
    config = checkpoint.config
    cases = {
        "uses the tanh form of GELU, and this model was trained with the erf form": (
            config.hidden_act == "gelu_erf"
        ),
        f"fixes LayerNorm's epsilon at 1e-12, and this model's is {config.layer_norm_eps}": (
            config.layer_norm_eps != 1e-12
        ),
        "attends in both directions, and this model is left-to-right": config.left_to_right,
        "expects a pooler, which this model lacks, and will start one at random": not checkpoint.has(
            "pooler"
        ),
        "has no such task, and will take its head for a classifier's": (
            checkpoint.task in ("tagging", "multiple_choice")
        ),
        "reads no label names, so keep their order in its processor": bool(checkpoint.labels),
        "does not read the casing, so give it --do_lower_case=False": not checkpoint.do_lower_case,
    }
    return [f"Google's code {case}." for case, applies in cases.items() if applies]
