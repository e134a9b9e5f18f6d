"""Config files in the original's dialect and in the Hub's."""

import dataclasses
import logging
from typing import Any

from bert_tf.checkpoints.stored import Notes, read_object
from bert_tf.errors import UserError
from bert_tf.modeling.config import FAMILIES, BertConfig

logger = logging.getLogger(__name__)

_FIELDS = (*BertConfig().to_dict(), "classifier_dropout")
_DISTILBERT_NAMES = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
    "classifier_dropout": "seq_classif_dropout",
}
_DISTILBERT_DEFAULTS = {
    "dim": 768,
    "n_layers": 6,
    "n_heads": 12,
    "hidden_dim": 3072,
    "seq_classif_dropout": 0.2,
}
# Only these values of these fields are what the encoder and the heads here do.
_ONLY = {
    "add_cross_attention": (False,),
    "pruned_heads": ({},),
    "quantization_config": (),
    "summary_type": ("first",),
    "summary_use_proj": (True,),
    "summary_activation": ("gelu",),
}
# They describe the files or the head that the config came with, and are written anew.
_REWRITTEN = (
    "architectures", "model_type", "is_decoder", "id2label", "label2id", "num_labels", "_num_labels", "problem_type",
    "finetuning_task", "dtype", "torch_dtype", "transformers_version", "_name_or_path", "embedding_size", "bert_tf",
    "sentence_transformers", "sbert_ce_default_activation_function",
)  # fmt: skip
_REQUIRED = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
# These steer training and say nothing about the weights.
_ADJUSTABLE = (
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "initializer_range",
    "classifier_dropout",
)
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
        f"{path} describes {kind}. bert-tf runs only BERT, RoBERTa, XLM-RoBERTa, DistilBERT and ELECTRA. "
        "Choose one of those, such as google-bert/bert-base-uncased."
    )


def refuse_other_models(values: dict[str, Any], path: str) -> None:
    family = values.get("model_type", "bert")
    if not (isinstance(family, str) and family in FAMILIES):
        raise not_bert(path, f"a model of the type {family!r}")
    if values.get("position_embedding_type") not in (None, "absolute"):
        raise not_bert(path, f"a model with {values['position_embedding_type']!r} positions")
    for name, allowed in _ONLY.items():
        if values.get(name) not in (None, *allowed):
            raise not_bert(path, f"a model whose {name} is {str(values[name])[:60]!r}")
    if family != "electra" and values.get("embedding_size") not in (None, values.get("hidden_size")):
        raise not_bert(path, "a model with factorized embeddings, such as ALBERT")
    if family != "bert" and values.get("is_decoder"):
        raise not_bert(path, f"a {family} whose is_decoder is true")


def _stated_fields(values: dict[str, Any], path: str, hub_style: bool = False) -> dict[str, Any]:
    refuse_other_models(values, path)
    family = values.get("model_type", "bert")
    theirs = {name: name for name in _FIELDS}
    if family == "distilbert":
        values, theirs = _DISTILBERT_DEFAULTS | values, theirs | _DISTILBERT_NAMES
    fields = {name: values[key] for name, key in theirs.items() if key in values}
    if hub_style or "model_type" in values or "architectures" in values:
        activation = str(fields.get("hidden_act", "gelu"))
        fields["hidden_act"] = _HUB_ACTIVATIONS.get(activation, activation)
        fields |= {"left_to_right": bool(values.get("is_decoder")), "family": family}
        fields["other_fields"] = {k: v for k, v in values.items() if k not in (*theirs.values(), *_REWRITTEN)}
    if family == "electra" and values.get("embedding_size", 128) != values.get("hidden_size"):
        fields["embedding_size"] = values.get("embedding_size", 128)
    if family.endswith("roberta"):  # Its positions are counted on from the padding's id.
        rows, padding = values.get("max_position_embeddings", 512), values.get("pad_token_id", 1)
        if not (type(rows) is type(padding) is int and padding >= 0):
            raise UserError(f"{path}: max_position_embeddings and pad_token_id must be whole numbers.")
        fields |= {"position_offset": padding + 1, "max_position_embeddings": rows - padding - 1}
    return fields | Notes.from_json(values, path).config


def to_hub_config(config: BertConfig) -> dict[str, Any]:
    values = config.to_dict()
    values["is_decoder"] = values.pop("left_to_right")
    activations = {"gelu": "gelu_pytorch_tanh", "gelu_erf": "gelu"}
    values["hidden_act"] = activations.get(config.hidden_act, config.hidden_act)
    values["max_position_embeddings"] += values.pop("position_offset", 0)
    if (family := values.pop("family", "bert")) == "electra":
        values["embedding_size"] = config.embedding_width
    elif family == "distilbert":
        values = {_DISTILBERT_NAMES.get(name, name): value for name, value in values.items()}
    return {"model_type": family, **config.other_fields, **values}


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
    stated = {
        name: getattr(given, name)
        for name in _stated_fields(values, bert_config_file)
        if name != "other_fields"
    }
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
