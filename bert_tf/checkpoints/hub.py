"""Models by their name on the Hugging Face Hub."""

import contextlib
import logging
import os
import re
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import validate_repo_id

from bert_tf.checkpoints import config_files, model_folder, sentence_files, tokenizer_files
from bert_tf.checkpoints.stored import read_object
from bert_tf.errors import UserError

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_FILE_ENDING = re.compile(r"\.(ckpt.*|zip|index|json|txt|safetensors|bin|h5|keras)$")
# The Hub's first models had no owner in their names, and many programs still call them so.
_OWNERLESS = re.compile(r"(distil|xlm-)?(bert|roberta)-(base|large)[\w-]*")


def is_hub_name(source: str) -> bool:
    """Whether a path that does not exist is worth asking the Hub about."""
    name = source.partition("@")[0]
    try:
        validate_repo_id(name)
    except errors.HFValidationError:
        return False
    if "/" not in name:
        return bool(_OWNERLESS.fullmatch(name))
    return not _FILE_ENDING.search(name) and not os.path.isdir(os.path.dirname(name))


def download(source: str) -> str:
    """The cache folder with the files of `NAME` or `NAME@REVISION` that are read here, and nothing more."""
    model = _HubModel(source)
    modules = sentence_files.modules_in(model.folder) if model.fetch(sentence_files.MODULES) else []
    inner = next((path for kind, path in modules if kind == "Transformer"), "")
    config = model.fetch("config.json", inner)
    if not config:
        raise UserError(f"{source} has no config.json. Choose a model in the Transformers format.")
    # An unknown architecture is refused before the long download.
    config_files.parse_config(read_object(config), source, hub_style=True)
    for file in tokenizer_files.FILES:
        model.fetch(file, inner, decisive=file in ("tokenizer_config.json", "tokenizer.json"))
    for file in sentence_files.ENCODER_CONFIGS:
        model.fetch(file, inner, decisive=bool(modules) and file == "sentence_bert_config.json")
    model.fetch(sentence_files.MODEL_CONFIG, decisive=bool(modules))
    for kind, path in modules:
        if kind in ("Pooling", "Dense"):
            model.fetch("config.json", path)
            model.fetch(model_folder.WEIGHTS, path, decisive=kind == "Dense")
    if not model.fetch(model_folder.WEIGHTS, inner, decisive=False):
        index = model.fetch(model_folder.SHARD_INDEX, inner)
        if not index or not all(model.fetch(shard, inner) for shard in model_folder.shard_names(index)):
            raise UserError(f"{source} has no {model_folder.WEIGHTS}. {model_folder.PICKLE_REMEDY}")
    if model.trouble:
        logger.info("The Hub did not answer for %s. Using the cached copy.", source)
    return model.folder


class _HubModel:
    """One commit of a model, from the Hub if that answers, and otherwise from the cache."""

    def __init__(self, source: str) -> None:
        self._name, _, revision = source.partition("@")
        self._revision = revision or None
        self.folder = ""  # In the cache. It is known once a file has been found.
        self.trouble = None  # Why the Hub did not list the files.
        try:  # One try: a download would retry for half a minute.
            info = huggingface_hub.HfApi().model_info(
                self._name, revision=self._revision, timeout=_CONNECT_SECONDS
            )
            self._listed = [file.rfilename for file in info.siblings or ()]
        except Exception as error:  # The HTTP client's errors have no common base with the Hub's.
            self.trouble = _why_unlisted(source, error)
        self.fetch("config.json", decisive=False)

    def fetch(self, file: str, subfolder: str = "", decisive: bool = True) -> str | None:
        """The file's local path, or None if the model has no such file.

        A file is `decisive` if the model would load without it and answer otherwise. The cache must then either
        hold it, or know that it does not exist.
        """
        file = f"{subfolder}/{file}" if subfolder else file
        path = self._from_cache(file, decisive) if self.trouble else self._from_hub(file)
        if path:
            self.folder = path[: -len(file) - 1]
            self._revision = os.path.basename(self.folder)  # So that all files come from one commit.
        return path

    def _from_hub(self, file: str) -> str | None:
        if file not in self._listed:
            self._record_absence(file)
            return None
        try:
            return huggingface_hub.hf_hub_download(self._name, file, revision=self._revision)
        except Exception as error:
            raise UserError(
                f"Cannot download {file} of {self._name} ({_brief(error)}). Check the connection and the free "
                "space, and for a gated model set HF_TOKEN."
            ) from error

    def _record_absence(self, file: str) -> None:
        """Leaves the mark that the cache's documented layout has for this, and spares a request for each file."""
        if self.folder:
            mark = Path(self.folder).parent.parent / ".no_exist" / os.path.basename(self.folder) / file
            with contextlib.suppress(OSError):  # The cache may be read-only.
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _from_cache(self, file: str, decisive: bool) -> str | None:
        cached = huggingface_hub.try_to_load_from_cache(self._name, file, revision=self._revision)
        if cached is None and decisive and not self.folder:
            raise UserError(self.trouble)
        if cached is None and decisive:
            raise UserError(
                f"The Hub did not answer, and the cache may hold only a part of {self._name}: it does not show "
                f"whether the model has a {file}. Run this once where the Hub answers or, to use the cached "
                f"files as they are, name their folder: {self.folder}"
            )
        return cached if isinstance(cached, str) else None


def _why_unlisted(source: str, error: Exception) -> str:
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
        return (
            f"{source} is neither a path nor a model that the Hub will give you. "
            "Check the spelling; for a private or gated model, set HF_TOKEN."
        )
    return (
        f"{source} is not a path and is not in the cache, and the Hub cannot be reached ({_brief(error)}). "
        "Check the connection and HF_ENDPOINT, or download the model elsewhere and name its folder."
    )


def _brief(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
