"""What a format's reader finds on disk, before it is checked against the flags."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from bert_tf import files, textfiles
from bert_tf.checkpoints import upgrade
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import NameTable, StoredTensors
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.text.spec import TokenizerSpec

FORMAT_VERSION = 1
# In JSON, each field of `Notes` but the settings has this type.
_TYPES = {
    "task": str,
    "global_step": int,
    "labels": list,
    "do_lower_case": bool,
    "vocab_tokens": int,
    "config": dict,
    "base_model": dict,
}


@dataclasses.dataclass(frozen=True)
class Notes:
    """What a format has no field for. It stands under the `bert_tf` key of the config file."""

    task: str | None = None
    global_step: int = 0
    labels: tuple[str, ...] = ()
    do_lower_case: bool | None = None
    # The length of a vocabulary that is shorter than the embedding table.
    vocab_tokens: int | None = None
    # Fields of `BertConfig` that the format's own config cannot state.
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    base_model: dict[str, str] = dataclasses.field(default_factory=dict)  # A checkpoint's `origin`.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, checkpoint: Checkpoint, **more: Any) -> "Notes":
        tokens = len(checkpoint.vocab)
        return cls(
            task=checkpoint.task,
            global_step=int(checkpoint.global_step),
            vocab_tokens=tokens if tokens < checkpoint.config.vocab_size else None,
            base_model=checkpoint.origin,
            settings=checkpoint.settings,
            **more,
        )

    def to_json(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        settings = values.pop("settings")
        stated = {key: value for key, value in values.items() if key == "task" or value not in (None, (), {})}
        return {"format_version": FORMAT_VERSION, **stated, **settings}

    @classmethod
    def from_json(cls, config: dict[str, Any], path: str) -> "Notes":
        if "bert_tf" not in config:
            return cls()
        values = dict(config["bert_tf"]) if isinstance(config["bert_tf"], dict) else {}
        upgrade.check_version(values.pop("format_version", None), FORMAT_VERSION, path)
        known = {key: values[key] for key in _TYPES if values.get(key) is not None}
        if any(type(value) is not _TYPES[key] for key, value in known.items()):
            raise UserError(
                f'The "bert_tf" entry of {path} is damaged. Restore the file, or delete the entry.'
            )
        labels = tuple(map(str, known.pop("labels", ())))
        settings = {key: value for key, value in values.items() if key not in _TYPES}
        return cls(**known, labels=labels, settings=settings)


class FoundTokenizer(NamedTuple):
    """The first two are None if no file gives them."""

    vocab: list[str] | None
    do_lower_case: bool | None
    spec: TokenizerSpec = TokenizerSpec()
    # The vocabulary cannot have been cut short, so any number of embeddings may be spare.
    is_whole: bool = False


@dataclasses.dataclass(frozen=True)
class Stored:
    """An open checkpoint whose weights have not been read yet."""

    tensors: StoredTensors
    table: Callable[[BertConfig], NameTable]
    set_aside: dict[str, str]  # Why each variable that is no weight is not read, such as "optimizer state".
    config: BertConfig | None  # None if no file gives it.
    tokenizer: FoundTokenizer
    notes: Notes
    config_is_inferred: bool = False  # It was worked out from the shapes, so a config file may overrule it.
    sentence: SentenceModules | None = None


def read_object(path: str) -> dict[str, Any]:
    values = textfiles.read_json(path)
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a JSON object. Use the file that came with the model.")
    return values


def read_optional(folder: str, *names: str) -> dict[str, Any]:
    """The JSON object in the first of these files that the folder holds, or an empty one."""
    path = find(folder, *names)
    return read_object(path) if path else {}


def read_bytes(path: str) -> bytes:
    with files.open_bytes(path) as file:
        return file.read()


def find(folder: str, *names: str) -> str | None:
    """The first of these files that the folder holds."""
    return next(filter(files.gfile.exists, (os.path.join(folder, name) for name in names)), None)


def damaged(path: str, cause: object) -> UserError:
    if files.gfile.exists(path):
        with files.open_bytes(path) as file:
            if file.read(23) == b"version https://git-lfs":
                return UserError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    detail = str(getattr(cause, "message", cause)).strip().partition("\n")[0]
    return UserError(f"{path} is truncated or damaged ({detail}). Download or copy it again.")
