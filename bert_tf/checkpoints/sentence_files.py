"""sentence-transformers' files, read in their old and their current layout, and written in the old, which all read."""

import os
import re
from typing import Any

import numpy as np
import safetensors.numpy

from bert_tf import files, textfiles
from bert_tf.checkpoints.sentence_modules import POOLINGS, DenseModule, SentenceModules
from bert_tf.checkpoints.stored import damaged, find, read_object, read_optional
from bert_tf.errors import UserError

MODULES, MODEL_CONFIG = "modules.json", "config_sentence_transformers.json"
# The encoder's own settings. Early versions named the file after the family.
ENCODER_CONFIGS = tuple(
    f"sentence_{name}_config.json" for name in ("bert", "roberta", "distilbert", "xlm-roberta")
)
ACTIVATIONS = {"Identity": "linear", "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu_erf", "Sigmoid": "sigmoid"}
_OLD_POOLING = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
# Settings that are obeyed, or that change no vector. Any other must have no value, or the one in `_DEFAULTS`.
_KNOWN = {
    "max_seq_length", "do_lower_case", "unpad_inputs", "modality_config", "transformer_task",
    "__version__", "model_type", "prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim",
    "activation_fn", "embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt",
    *(f"pooling_mode_{name}" for name in _OLD_POOLING.values()),
    "in_features", "out_features", "bias", "activation_function", "dropout",
}  # fmt: skip
_DEFAULTS = {
    "module_input_name": ("sentence_embedding",),
    "module_output_name": ("sentence_embedding", "token_embeddings", "scores"),
}


def modules_in(folder: str) -> list[tuple[str, str]]:
    """Each module's class and subfolder, in order."""
    path = find(folder, MODULES)
    if not path:
        return []
    try:
        modules = [(str(each["type"]), str(each["path"])) for each in textfiles.read_json(path)]
    except (KeyError, TypeError) as error:
        raise damaged(path, repr(error)) from None
    if not all(re.fullmatch(r"(\w[\w.-]*)?", inner) for _, inner in modules):
        raise damaged(path, "a module's path must be a subfolder")
    return [
        (kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, inner)
        for kind, inner in modules
    ]


def encoder_folder(folder: str) -> str:
    for kind, inner in modules_in(folder):
        if kind == "Transformer" and inner:
            return os.path.join(folder, inner)
    return folder


def read_modules(folder: str) -> SentenceModules | None:
    if not modules_in(folder) or read_optional(folder, MODEL_CONFIG).get("model_type") == "CrossEncoder":
        return None
    try:
        return _read_modules(folder)
    except UserError as error:
        return SentenceModules(refusal=str(error))
    except (KeyError, TypeError, ValueError, AttributeError, safetensors.SafetensorError) as error:
        return SentenceModules(refusal=str(damaged(os.path.join(folder, MODULES), repr(error))))


def _read_modules(folder: str) -> SentenceModules:
    modules = [module for module in modules_in(folder) if module[0] != "Dropout"]
    kinds = " ".join(kind for kind, _ in modules)
    if not re.fullmatch("Transformer Pooling( Dense)*( Normalize)?", kinds):
        raise UserError(
            f"{os.path.join(folder, MODULES)} has the modules {kinds.replace(' ', ', ')}. "
            "bert-tf runs Transformer, Pooling, any Dense and Normalize, in that order."
        )
    own, encoder = _checked(folder, MODEL_CONFIG), _checked(encoder_folder(folder), *ENCODER_CONFIGS)
    pooling = _checked(os.path.join(folder, modules[1][1]), "config.json", required=True)
    modes = pooling.get("pooling_mode") or [
        mode for mode, key in _OLD_POOLING.items() if pooling.get(f"pooling_mode_{key}")
    ]
    modes = (modes,) if isinstance(modes, str) else tuple(modes or ["mean"])
    prompts, similarity = dict(own.get("prompts") or {}), own.get("similarity_fn_name") or "cosine"
    for name, value, known in (
        *(("pooling_mode", mode, POOLINGS) for mode in modes),
        ("similarity_fn_name", similarity, _SIMILARITIES),
        ("default_prompt_name", own.get("default_prompt_name"), (None, *prompts)),
        ("transformer_task", encoder.get("transformer_task"), (None, "feature-extraction")),
    ):
        if value not in known:
            raise UserError(
                f"{folder} has the {name} {value!r}, which is not one of {', '.join(map(str, known))}."
            )
    return SentenceModules(
        pooling=modes,
        include_prompt=pooling.get("include_prompt", True),
        dense=tuple(_read_dense(os.path.join(folder, inner)) for kind, inner in modules if kind == "Dense"),
        normalize=kinds.endswith("Normalize"),
        max_seq_length=encoder.get("max_seq_length"),
        do_lower_case=bool(encoder.get("do_lower_case")),
        prompts=prompts,
        default_prompt_name=own.get("default_prompt_name"),
        similarity=similarity,
        truncate_dim=own.get("truncate_dim"),
    )


def _read_dense(folder: str) -> DenseModule:
    config = _checked(folder, "config.json", required=True)
    path = find(folder, "model.safetensors")
    if not path:
        raise UserError(
            f"{folder} has no model.safetensors, and pickles are never opened. Save the model again."
        )
    # Unlike `safetensors.numpy.load`, `safe_open` reads bfloat16.
    with files.downloaded(path) as local, safetensors.safe_open(local, "numpy") as file:
        weights = {"kernel": np.ascontiguousarray(file.get_tensor("linear.weight").T, np.float32)}
        if config.get("bias", True):
            weights["bias"] = file.get_tensor("linear.bias").astype(np.float32)
    return DenseModule(_activation(config.get("activation_function", "Tanh"), folder, ACTIVATIONS), weights)


def read_cross_encoder(folder: str, config: dict[str, Any], source: str) -> dict[str, Any]:
    """A classifier's settings, if the folder or the Hub name shows that it is a cross-encoder."""
    own, stated = read_optional(folder, MODEL_CONFIG), config.get("sentence_transformers")
    activation = (
        own.get("activation_fn")
        or (stated.get("activation_fn") if isinstance(stated, dict) else None)
        or config.get("sbert_ce_default_activation_function")
    )
    is_marked = own.get("model_type") == "CrossEncoder"
    if not (activation or stated or is_marked or source.startswith("cross-encoder/")):
        return {}
    kinds = [kind for kind, _ in modules_in(folder)]
    if is_marked and len(kinds) > 1:
        raise UserError(
            f"{folder} is a cross-encoder with the modules {', '.join(kinds)}. bert-tf runs only the first."
        )
    one_output = len(config.get("id2label") or ()) == 1
    has_sigmoid = one_output  # As sentence-transformers assumes.
    if activation:
        has_sigmoid = _activation(activation, folder, ("Identity", "Sigmoid")) == "Sigmoid"
    settings: dict[str, Any] = {"pair": True}
    if has_sigmoid:
        settings |= {"sigmoid": True} if one_output else {"problem_type": "multi_label_classification"}
    length = _checked(folder, *ENCODER_CONFIGS).get("max_seq_length")
    if length:
        settings["max_seq_length"] = length
    prompt = (own.get("prompts") or {}).get(own.get("default_prompt_name"))
    if prompt:
        raise UserError(
            f"{folder} is a cross-encoder with the default prompt {prompt!r}, which bert-tf does not add."
        )
    return settings


def cross_encoder_config(sigmoid: bool) -> dict[str, Any]:
    """The entry of config.json from which sentence-transformers takes a cross-encoder's activation."""
    return {"sentence_transformers": {"activation_fn": _torch_class("Sigmoid" if sigmoid else "Identity")}}


def write_modules(folder: str, modules: SentenceModules | None, width: int) -> None:
    if modules is None or modules.refusal:
        return
    kinds = ["Transformer", "Pooling", *["Dense"] * len(modules.dense)]
    if modules.normalize:
        kinds.append("Normalize")
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds) if number)]
    pooling: dict[str, Any] = {
        f"pooling_mode_{key}": mode in modules.pooling for mode, key in _OLD_POOLING.items()
    }
    if tuple(mode for mode in POOLINGS if mode in modules.pooling) != modules.pooling:
        pooling = {"pooling_mode": modules.pooling}  # Only the current layout has an order.
    contents = {
        f"{paths[1]}/config.json": {
            "word_embedding_dimension": width,
            **pooling,
            "include_prompt": modules.include_prompt,
        },
        ENCODER_CONFIGS[0]: {
            "max_seq_length": modules.max_seq_length,
            "do_lower_case": modules.do_lower_case,
        },
        MODEL_CONFIG: {
            "model_type": "SentenceTransformer",
            "similarity_fn_name": modules.similarity,
            **{name: getattr(modules, name) for name in ("prompts", "default_prompt_name", "truncate_dim")},
        },
    }
    for path, (activation, weights) in zip(paths[2:], modules.dense, strict=False):
        inputs, outputs = weights["kernel"].shape
        contents[f"{path}/config.json"] = {
            "in_features": inputs,
            "out_features": outputs,
            "bias": "bias" in weights,
            "activation_function": _torch_class(activation),
        }
        tensors = {
            f"linear.{name.replace('kernel', 'weight')}": np.ascontiguousarray(value.T)
            for name, value in weights.items()
        }
        files.write(
            os.path.join(folder, path, "model.safetensors"), safetensors.numpy.save(tensors, {"format": "pt"})
        )
    for name, content in contents.items():
        files.write_json(os.path.join(folder, name), content)
    listed = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]
    files.write_json(os.path.join(folder, MODULES), listed)


def _checked(folder: str, *names: str, required: bool = False) -> dict[str, Any]:
    values = read_object(os.path.join(folder, names[0])) if required else read_optional(folder, *names)
    for name, value in values.items():
        if value and name not in _KNOWN and value not in _DEFAULTS.get(name, ()):
            raise UserError(
                f"{find(folder, *names)} sets {name} to {str(value)[:60]}, which bert-tf cannot obey."
            )
    return values


def _activation(path: Any, folder: str, known: Any) -> str:
    name = str(path).rpartition(".")[2]
    if name not in known:
        raise UserError(f"{folder} has the activation {path}, which is not one of {', '.join(known)}.")
    return name


def _torch_class(name: str) -> str:
    return f"torch.nn.modules.{'linear' if name == 'Identity' else 'activation'}.{name}"
