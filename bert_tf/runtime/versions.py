"""The version of a model that a server answers with, and taking up a newer one."""

import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from . import features
from .folder import InputError
from .task import Answer, Record

log = logging.getLogger(__name__)


class Answerer(Protocol):
    """The runtime's `Model`, or a model that bert-tf runs in TensorFlow."""

    @property
    def input_names(self) -> Sequence[str]: ...
    @property
    def settings(self) -> Mapping[str, Any]: ...
    def answer(self, records: Sequence[Record], /) -> Iterator[Answer]: ...


@dataclasses.dataclass
class Version:
    """A model that has loaded and has answered an example."""

    number: int
    model: Answerer

    def __post_init__(self) -> None:
        self.example = {
            name: ["Yes.", "No."] if name == "choices" else "Hello." for name in self.model.input_names
        }
        self.example |= dict.fromkeys(features.names_of(self.model.settings.get("features")), "")
        [self.example_answer] = self.answer([self.example])

    def answer(self, records: Sequence[Record]) -> list[Answer]:
        # It stops at the last answer, before the warning about truncated inputs, which would flood a server's log.
        return list(itertools.islice(self.model.answer(records), len(records)))


class Versions:
    """`current` is the highest numbered subfolder of `source` that loads or, if it has none, `source` itself."""

    def __init__(self, source: str, load: Callable[[str], Answerer]) -> None:
        self._folder, self._load = Path(source), load
        self._broken: dict[int, int] = {}  # For each version that did not load, the bytes that it had then.
        # A model's own folder may have subfolders with any name.
        self.is_watched = not (self._folder / "config.json").exists() and bool(self._numbered())
        if self.is_watched:
            newest = self._load_newest(serving=None)
            if newest is None:
                raise InputError(f"No version in {source} can be loaded. The lines above say why.")
            self.current = newest
        else:
            self.current = Version(
                int(self._folder.name) if self._folder.name.isdecimal() else 1, load(source)
            )

    def refresh(self) -> None:
        """Requests in hand keep the version that they began with."""
        self.current = self._load_newest(serving=self.current.number) or self.current

    def _load_newest(self, serving: int | None) -> Version | None:
        for number, folder in sorted(self._numbered().items(), reverse=True):
            if number == serving:
                break
            size = -1
            try:
                # A folder that is still being copied looks broken, so it is tried again when it has grown.
                size = sum(path.stat().st_size for path in folder.rglob("*"))
                if self._broken.get(number) != size:
                    version = Version(number, self._load(str(folder)))
                    log.info("Loaded version %d.", number)
                    return version
            except Exception as error:  # Whatever is wrong with it, the old version must go on serving.
                self._broken[number] = size
                log.warning("Version %d cannot be loaded: %s", number, error)
        return None

    def _numbered(self) -> dict[int, Path]:
        return {int(path.name): path for path in self._folder.glob("[0-9]*/") if path.name.isdecimal()}


def default_name(source: str) -> str:
    """The name of the folder, or for one version that of the folder above, as far as a URL can hold it."""
    folder = Path(os.path.abspath(source))
    name = folder.parent.name if folder.name.isdecimal() else folder.name
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_.") or "bert"
