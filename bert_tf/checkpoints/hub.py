"""Models by their name on the Hugging Face Hub."""

import logging
import os
import re

import huggingface_hub
from huggingface_hub import errors

from bert_tf.checkpoints import config_files, model_folder
from bert_tf.checkpoints.stored import read_object
from bert_tf.errors import UserError

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|bert-[\w.-]+", re.ASCII)
_FILE_ENDING = re.compile(r"\.(ckpt.*|zip|index|json|txt|safetensors|bin|h5|keras)$")


def is_hub_name(source: str) -> bool:
    """Whether a path that does not exist is worth asking the Hub about."""
    in_local_folder = os.path.isdir(os.path.dirname(source))
    return bool(_NAME.fullmatch(source)) and not _FILE_ENDING.search(source) and not in_local_folder


def download(name: str) -> str:
    """The cache folder that holds the model's config, tokenizer files and weights, and nothing more."""
    trouble = _trouble_reaching(name)
    revision = None

    def fetch(file: str) -> str | None:
        try:
            return str(
                huggingface_hub.hf_hub_download(name, file, revision=revision, local_files_only=bool(trouble))
            )
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The HTTP client's errors have no common base with the Hub's.
            if trouble and isinstance(error, errors.LocalEntryNotFoundError):
                return None
            raise UserError(f"Cannot download {file} of {name} ({_brief(error)}). Try again.") from error

    config = fetch("config.json")
    if not config:
        raise UserError(trouble or f"{name} has no config.json. Choose a model in the Transformers format.")
    config_files.parse_config(read_object(config), name, hub_style=True)  # Refuses before the long download.
    folder = os.path.dirname(config)
    revision = os.path.basename(
        folder
    )  # The commit: all files come from one, and cached ones need no request.
    fetch("tokenizer_config.json")
    fetch("added_tokens.json")
    if not fetch("vocab.txt"):
        fetch("tokenizer.json")
    if not fetch(model_folder.WEIGHTS):
        index = fetch(model_folder.SHARD_INDEX)
        if not index or not all(fetch(shard) for shard in model_folder.shard_names(index)):
            raise UserError(trouble or f"{name} has no {model_folder.WEIGHTS}. {model_folder.PICKLE_REMEDY}")
    if trouble:
        logger.info("The Hub did not answer for %s. Using the cached copy.", name)
    return folder


def _trouble_reaching(name: str) -> str | None:
    """Asks once, because a download would retry for half a minute for each file."""
    try:
        url = huggingface_hub.hf_hub_url(name, "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=_CONNECT_SECONDS)
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            return (
                f"{name} is neither a path nor a model that the Hub will give you. "
                "Check the spelling; for a private or gated model, set HF_TOKEN."
            )
        return (
            f"{name} is not a path and is not in the cache, and the Hub cannot be reached ({_brief(error)}). "
            "Check the connection and HF_ENDPOINT, or download the model elsewhere and name its folder."
        )
    return None


def _brief(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
