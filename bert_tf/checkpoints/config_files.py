"""Config files in the original's dialect and in the Hub's."""

import dataclasses
import logging
from typing import Any

from bert_tf.checkpoints.stored import Notes, read_object
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.registry import ARCHITECTURES, architecture_of

logger = logging.getLogger(__name__)

_FIELDS = (*BertConfig().to_dict(), "classifier_dropout")
# Only these values of these fields are what the layers here compute, unless an architecture says otherwise.
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
    "add_cross_attention": (False,),
    "pruned_heads": ({},),
    "quantization_config": (),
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


def unsupported(path: str, kind: object) -> UserError:
    return UserError(
        f"{path} describes {kind}, which bert-tf cannot run. Choose a plain model of one of the types "
        f"{', '.join(ARCHITECTURES)}, such as google-bert/bert-base-uncased."
    )


def refuse_other_models(values: dict[str, Any], path: str) -> None:
    family = values.get("model_type", "bert")
    if not isinstance(family, str) or family not in ARCHITECTURES:
        raise unsupported(path, f"a model of the type {family!r}")
    format = ARCHITECTURES[family].config_format
    values = {**format.defaults, **values}
    for name, allowed in {**_SUPPORTED, **format.supported}.items():
        if values.get(name) not in (None, *allowed):
            raise unsupported(path, f"a {family} whose {name} is {str(values[name])[:60]!r}")
    is_narrow = values.get("embedding_size") not in (None, values.get("hidden_size"))
    if is_narrow and "embedding_size" not in format.defaults:
        raise unsupported(path, "a model with factorized embeddings, such as ALBERT")


def _stated_fields(values: dict[str, Any], path: str, hub_style: bool = False) -> dict[str, Any]:
    refuse_other_models(values, path)
    family = values.get("model_type", "bert")
    format = ARCHITECTURES[family].config_format
    values = {**format.defaults, **values}
    theirs = {name: format.renamed.get(name, name) for name in _FIELDS}
    fields = {name: values[key] for name, key in theirs.items() if key in values}
    if hub_style or "model_type" in values or "architectures" in values:
        activation = str(fields.get("hidden_act", "gelu"))
        fields |= {"family": family, "hidden_act": _HUB_ACTIVATIONS.get(activation, activation)}
        not_kept = (*theirs.values(), *_REWRITTEN, *format.restated)
        fields["other_fields"] = {key: value for key, value in values.items() if key not in not_kept}
        try:
            fields |= format.read(values)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
    return fields | Notes.from_json(values, path).config


def to_hub_config(config: BertConfig) -> dict[str, Any]:
    format = architecture_of(config).config_format
    fields = {name: value for name, value in config.to_dict().items() if name in _FIELDS}
    del fields["left_to_right"]
    activations = {"gelu": "gelu_pytorch_tanh", "gelu_erf": "gelu"}
    fields["hidden_act"] = activations.get(config.hidden_act, config.hidden_act)
    renamed = {format.renamed.get(name, name): value for name, value in fields.items()}
    return {"model_type": config.family, **config.other_fields, **renamed, **format.write(config)}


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
