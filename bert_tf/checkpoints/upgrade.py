"""Turns what older releases stored into today's form as it is read, so that no other code knows those formats.

tests/stored holds a sample of each.
"""

from collections.abc import Mapping
from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint, Export
from bert_tf.checkpoints.name_table import weight_shapes
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.text.spec import SpecialTokens


def check_version(version: object, newest: int, what: str) -> None:
    """Refuses what a newer release stored. `what` names the file for the user."""
    if type(version) is not int:
        raise UserError(f"{what} is damaged: it has no format version. Restore it from a copy.")
    if version > newest:
        raise UserError(
            f"{what} has format version {version}, and this bert-tf reads up to {newest}. Upgrade bert-tf."
        )


def keras_encoder(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The config of a `BertEncoder`. In the first release it had no LoRA, and was frozen only as a whole."""
    if "frozen_layers" in config:
        return config
    weights = (
        [] if config["trainable"] else list(weight_shapes(BertConfig.from_dict(config["config"]), outputs=0))
    )
    # A layer is named by how its weights' names begin: "", "layer_0/" and "layer_0/query/".
    layers = {name[:end] for name in weights for end in (0, name.find("/") + 1, name.rfind("/") + 1)}
    return {**config, "lora_rank": None, "frozen_layers": layers, "frozen_weights": weights}


def run_identity(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's identity, with the values that the first release had for the `wanted` settings it lacked."""
    implied = {
        "--adam_beta_2": 0.999,
        "--decay_proportion": 1.0,
        "--dropout": None,
        "--initialization": "random",
        "--sparse_embeddings": False,
        "--freeze_layers": 0,
        "--lora_rank": 0,
    }
    return {name: value for name, value in implied.items() if name in wanted} | dict(stored)


def bare_saved_model(folder: str, notes: Mapping[str, Any]) -> Checkpoint:
    """The first release wrote no config and no tokenizer. Its graph holds both, so these are placeholders."""
    if "settings" not in notes:
        raise UserError(
            f"{folder} is a reusable encoder, which has no task. Export the model without that flag."
        )
    config = BertConfig(max_position_embeddings=notes["settings"]["max_seq_length"])
    return Checkpoint(
        config,
        {},
        list(SpecialTokens()),
        notes["do_lower_case"],
        notes["task"],
        tuple(notes["labels"]),
        notes["settings"],
        export=Export(folder, "saved_model", "float32"),
    )
