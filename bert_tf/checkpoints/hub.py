"""Models by their name on the Hugging Face Hub."""

import logging
import os
import re

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import validate_repo_id

from bert_tf.checkpoints import config_files, model_folder, sentence_files, tokenizer_files
from bert_tf.checkpoints.stored import read_object
from bert_tf.errors import UserError

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_FILE_ENDING = re.compile(r"\.(ckpt.*|zip|index|json|txt|safetensors|bin|h5|keras)$")


def is_hub_name(source: str) -> bool:
    """Whether a path that does not exist is worth asking the Hub about."""
    source = source.partition("@")[0]
    try:
        validate_repo_id(source)
    except errors.HFValidationError:
        return False
    has_owner = "/" in source or source.startswith("bert-")  # Google's first models had none.
    return has_owner and not _FILE_ENDING.search(source) and not os.path.isdir(os.path.dirname(source))


def download(source: str) -> str:
    """The cache folder with the files of `NAME` or `NAME@REVISION` that are read here, and nothing more."""
    name, _, pinned = source.partition("@")
    revision = pinned or None
    listed, trouble = _list_files(name, revision)

    def fetch(*parts: str) -> str | None:
        nonlocal revision
        file = "/".join(filter(None, parts))
        if trouble:
            cached = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
            path = cached if isinstance(cached, str) else None
        else:
            try:
                path = (
                    huggingface_hub.hf_hub_download(name, file, revision=revision) if file in listed else None
                )
            except Exception as error:  # The HTTP client's errors have no common base with the Hub's.
                raise UserError(
                    f"Cannot download {file} of {name} ({_brief(error)}). Check the connection and the free "
                    "space, and for a gated model set HF_TOKEN."
                ) from error
        if path:  # The commit, so that all files come from the same one.
            revision = os.path.basename(path[: -len(file) - 1])
        return path

    first = fetch(sentence_files.MODULES) or fetch("config.json")
    modules = sentence_files.modules_in(os.path.dirname(first)) if first else []
    inner = next((path for kind, path in modules if kind == "Transformer"), "")
    if not (first and (config := fetch(inner, "config.json"))):
        raise UserError(trouble or f"{name} has no config.json. Choose a model in the Transformers format.")
    config_files.parse_config(read_object(config), name, hub_style=True)  # Refuses before the long download.
    for file in (*tokenizer_files.FILES, *sentence_files.ENCODER_CONFIGS):
        fetch(inner, file)
    fetch(sentence_files.MODEL_CONFIG)
    for path in (path for kind, path in modules if kind in ("Pooling", "Dense")):
        fetch(path, "config.json")
        fetch(path, model_folder.WEIGHTS)
    if not fetch(inner, model_folder.WEIGHTS):
        index = fetch(inner, model_folder.SHARD_INDEX)
        if not index or not all(fetch(inner, shard) for shard in model_folder.shard_names(index)):
            raise UserError(trouble or f"{name} has no {model_folder.WEIGHTS}. {model_folder.PICKLE_REMEDY}")
    if trouble:
        logger.info("The Hub did not answer for %s. Using the cached copy.", name)
    return os.path.dirname(first)


def _list_files(name: str, revision: str | None) -> tuple[list[str], str | None]:
    """The model's files, or why the Hub did not tell. One try: a download would retry for half a minute."""
    try:
        info = huggingface_hub.HfApi().model_info(name, revision=revision, timeout=_CONNECT_SECONDS)
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            return [], (
                f"{name}{f'@{revision}' if revision else ''} is neither a path nor a model that the Hub will give you. "
                "Check the spelling; for a private or gated model, set HF_TOKEN."
            )
        return [], (
            f"{name} is not a path and is not in the cache, and the Hub cannot be reached ({_brief(error)}). "
            "Check the connection and HF_ENDPOINT, or download the model elsewhere and name its folder."
        )
    return [file.rfilename for file in info.siblings or ()], None


def _brief(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
