"""The original's format: a TF1 checkpoint beside `bert_config.json` and `vocab.txt`."""

import dataclasses
import os
import re

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import NameTable, StoredName, StoredTensors, make_table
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

_LEAVES = {
    "kernel": "/kernel",
    "bias": "/bias",
    "gamma": "/LayerNorm/gamma",
    "beta": "/LayerNorm/beta",
    "embeddings": "",
}
_IN_BLOCK = {
    **{name: f"attention/self/{name}" for name in ("query", "key", "value")},
    "attention_output": "attention/output/dense",
    "attention_norm": "attention/output",
    "intermediate": "intermediate/dense",
    "output": "output/dense",
    "output_norm": "output",
}
_OTHERS = {
    "embeddings/word": "bert/embeddings/word_embeddings",
    "embeddings/position": "bert/embeddings/position_embeddings",
    "embeddings/segment": "bert/embeddings/token_type_embeddings",
    "embeddings/norm": "bert/embeddings",
    "pooler": "bert/pooler/dense",
    "masked_lm/transform": "cls/predictions/transform/dense",
    "masked_lm/norm": "cls/predictions/transform",
}
_HEADS = {"next_sentence": "cls/seq_relationship/", "classifier": "", "span": "cls/squad/"}


def _table(config: BertConfig) -> NameTable:
    table = make_table(config, _LEAVES, "bert/encoder/layer_{}/".format, _IN_BLOCK, _OTHERS)
    table["masked_lm/bias"] = StoredName("cls/predictions/output_bias")
    for head, scope in _HEADS.items():
        table[f"{head}/kernel"] = StoredName(f"{scope}output_weights", transposed=True)
        table[f"{head}/bias"] = StoredName(f"{scope}output_bias")
    return table


def open_tf1(tensors: StoredTensors) -> Stored:
    for scope, model in _OTHER_MODELS.items():
        if any(name.startswith(scope) for name in tensors.shapes):
            raise config_files.unsupported(tensors.path, model)
    folder = os.path.dirname(tensors.path)
    config, notes = None, Notes()
    if path := find(folder, "bert_config.json"):
        values = read_object(path)
        config, notes = config_files.parse_config(values, path), Notes.from_json(values, path)
    tokenizer = read_tokenizer(folder)
    if notes.do_lower_case is not None:
        tokenizer = tokenizer._replace(do_lower_case=notes.do_lower_case)
    set_aside = {name: "optimizer state" for name in tensors.shapes if _OPTIMIZER_STATE.fullmatch(name)}
    if tensors.shapes.get("global_step") == ():
        set_aside["global_step"] = "step count"
        notes = dataclasses.replace(notes, global_step=int(tensors.read("global_step")))
    return Stored(tensors, _table, set_aside, config, tokenizer, notes)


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
    config, has_pooler = checkpoint.config, checkpoint.has("pooler")
    cases = [
        (config.hidden_act == "gelu_erf", "uses the tanh form of GELU, and this model has the erf form"),
        (config.layer_norm_eps != 1e-12, f"fixes LayerNorm's epsilon at 1e-12, not {config.layer_norm_eps}"),
        (config.left_to_right, "attends in both directions, and this model is left-to-right"),
        (not has_pooler, "expects a pooler, which this model lacks, and will start one at random"),
        (checkpoint.task in ("tagging", "multiple_choice"), "has no such task, and will see a classifier"),
        (bool(checkpoint.labels), "reads no label names, so keep their order in its processor"),
        (not checkpoint.do_lower_case, "does not read the casing, so give it --do_lower_case=False"),
    ]
    return [f"Google's code {case}." for applies, case in cases if applies]
