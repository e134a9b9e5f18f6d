"""What a format's reader finds on disk, before it is checked against the flags."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from bert_tf import files, textfiles
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import NameTable, StoredTensors
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.text.spec import TokenizerSpec

FORMAT_VERSION = 1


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
        version = values.pop("format_version", None)
        if type(version) is int and version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this bert-tf reads up to {FORMAT_VERSION}. "
                "Upgrade bert-tf."
            )
        kinds: dict[str, type] = {"task": str, "global_step": int, "labels": list, "config": dict}
        kinds |= {"do_lower_case": bool, "vocab_tokens": int, "base_model": dict}
        known = {key: value for key in kinds if (value := values.pop(key, None)) is not None}
        well_typed = type(version) is int and all(type(known[key]) is kinds[key] for key in known)
        if not well_typed:
            raise UserError(
                f'The "bert_tf" entry of {path} is damaged. Restore the file, or delete the entry.'
            )
        labels = tuple(map(str, known.pop("labels", ())))
        return cls(**known, labels=labels, settings=values)


@dataclasses.dataclass(frozen=True)
class Stored:
    tensors: StoredTensors
    table: Callable[[BertConfig], NameTable]
    # Why each variable that is no weight is not read, such as "optimizer state".
    set_aside: dict[str, str]
    # None where the files do not say.
    config: BertConfig | None
    vocab: list[str] | None
    notes: Notes
    # Whether `config` was worked out from the shapes, so that a config file may overrule it.
    config_is_inferred: bool = False
    vocab_is_whole: bool = False  # It cannot have been cut short, so any number of embeddings may be spare.
    tokenizer_spec: TokenizerSpec = TokenizerSpec()  # noqa: RUF009
    sentence: SentenceModules | None = None


def read_object(path: str) -> dict[str, Any]:
    values = textfiles.read_json(path)
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a JSON object. Use the file that came with the model.")
    return values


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
