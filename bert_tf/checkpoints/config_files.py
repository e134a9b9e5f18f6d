"""Config files in the original's dialect and in the Hub's."""

import dataclasses
import logging
from typing import Any

from bert_tf.checkpoints.stored import Notes, read_object
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig

logger = logging.getLogger(__name__)

_FIELDS = tuple(field.name for field in dataclasses.fields(BertConfig))
_REQUIRED = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
# These steer training and say nothing about the weights.
_ADJUSTABLE = ("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range")
_HUB_ACTIVATIONS = {"gelu": "gelu_erf", "gelu_python": "gelu_erf"} | dict.fromkeys(
    ("gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"), "gelu"
)


def read_config(path: str) -> BertConfig:
    """The original's `bert_config.json`, or a Hub-style `config.json`."""
    return parse_config(read_object(path), path)


def parse_config(values: dict[str, Any], path: str, hub_style: bool = False) -> BertConfig:
    return checked_config(_stated_fields(values, path, hub_style), path)


def checked_config(fields: dict[str, Any], path: str) -> BertConfig:
    missing = [name for name in _REQUIRED if name not in fields]
    if missing:
        raise UserError(f"{path} lacks {', '.join(missing)}. Use a BERT config, such as bert_config.json.")
    try:
        return BertConfig.from_dict(fields)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def not_bert(path: str, kind: object) -> UserError:
    return UserError(
        f"{path} describes {kind}, and bert-tf runs only BERT. "
        "Choose a BERT model, such as google-bert/bert-base-uncased."
    )


def refuse_other_models(values: dict[str, Any], path: str) -> None:
    if values.get("model_type", "bert") != "bert":
        raise not_bert(path, f"a model of the type {values['model_type']!r}")
    if values.get("position_embedding_type") not in (None, "absolute"):
        raise not_bert(path, f"a model with {values['position_embedding_type']!r} positions")
    if values.get("embedding_size") not in (None, values.get("hidden_size")):
        raise not_bert(path, "a model with factorized embeddings, such as ALBERT or ELECTRA")
    if values.get("add_cross_attention"):
        raise not_bert(path, "a decoder with cross-attention")


def _stated_fields(values: dict[str, Any], path: str, hub_style: bool = False) -> dict[str, Any]:
    refuse_other_models(values, path)
    fields = {name: values[name] for name in _FIELDS if name in values}
    if hub_style or "model_type" in values or "architectures" in values:
        activation = str(values.get("hidden_act", "gelu"))
        fields["hidden_act"] = _HUB_ACTIVATIONS.get(activation, activation)
        fields["left_to_right"] = bool(values.get("is_decoder"))
    return fields | Notes.from_json(values, path).config


def to_hub_config(config: BertConfig) -> dict[str, Any]:
    values = config.to_dict()
    values["is_decoder"] = values.pop("left_to_right")
    activations = {"gelu": "gelu_pytorch_tanh", "gelu_erf": "gelu"}
    values["hidden_act"] = activations.get(config.hidden_act, config.hidden_act)
    return {"model_type": "bert", **values}


def settle_config(own: BertConfig | None, bert_config_file: str | None, source: str) -> BertConfig:
    """The checkpoint's own config, with the adjustable fields of the user's if that agrees with it."""
    if bert_config_file is None:
        if own is None:
            raise UserError(f"There is no bert_config.json beside {source}. Name it with --bert_config_file.")
        return own
    values = read_object(bert_config_file)
    given = parse_config(values, bert_config_file)
    if own is None:
        return given
    stated = {name: getattr(given, name) for name in _stated_fields(values, bert_config_file)}
    if values.get("hidden_act", "gelu") == "gelu" and own.hidden_act.startswith("gelu"):
        stated.pop("hidden_act", None)  # The word means either form, so the checkpoint knows best.
    changes = {name: value for name, value in stated.items() if value != getattr(own, name)}
    for name, value in changes.items():
        if name not in _ADJUSTABLE:
            raise UserError(
                f"--bert_config_file={bert_config_file} has {name} {value!r}, but {source} has "
                f"{getattr(own, name)!r}. Leave the flag out: the checkpoint brings its own config."
            )
        logger.info("%s is %s, as %s says.", name, value, bert_config_file)
    return dataclasses.replace(own, **changes)
