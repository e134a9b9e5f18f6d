"""An export that is ready to answer."""

import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import features
from .engines import open_engine
from .folder import Export, InputError, read_export
from .task import Answer, Record
from .tasks import TASKS

log = logging.getLogger(__name__)

CHUNK_SIZE = 2048  # Inputs in memory at once.


class Model:
    """Loads a LiteRT or ONNX export once, then answers raw text. Threads may share it.

    >>> Model("quick/reviews/1", min_confidence=0.8).predict(["A charming film."])[0]["label"]
    'positive'

    Args:
        folder: one version of an export.
        batch_size: the most sequences that go through the model at once.
        **options: changes to the settings that act outside the model, such as `max_seq_length` and `top_k`.
    """

    def __init__(self, folder: str | os.PathLike[str], batch_size: int = 32, **options: Any) -> None:
        self.export = read_export(Path(folder))
        if self.export.task not in TASKS:
            raise InputError(
                f"The model was trained for the task {self.export.task!r}, whose code is not in its folder. "
                "Open it with bert_tf.Predictor(folder, task=TheClass)."
            )
        self.settings = settings = _settings(self.export, options)
        self.engine = open_engine(self.export)
        longest = self.engine.fixed_length or self.export.positions
        if settings["max_seq_length"] > longest:
            raise InputError(
                f"--max_seq_length is {settings['max_seq_length']}, but the model has only {longest} positions. "
                f"Use {longest} or less."
            )
        self.task = TASKS[self.export.task](self.export, settings, self.engine, batch_size)
        self.input_names = self.task.input_names

    def predict(self, inputs: Iterable[Any]) -> list[Answer]:
        """One answer for each input, in order.

        Args:
            inputs: each is a text, or a tuple or dict of: `text` and `text_b`; `question` and `context`;
                or `context` and a list of `choices`.
        """
        if isinstance(inputs, str | Mapping):
            raise TypeError("predict takes a list, and not one input: write predict([input]).")
        return list(self.answer(as_records(inputs, self)))

    def answer(self, records: Iterable[Record], chunk_size: int = CHUNK_SIZE) -> Iterator[Answer]:
        """`predict` for a stream of dicts, of which it holds `chunk_size` at a time."""
        records, truncated, total = iter(records), 0, 0
        while chunk := list(itertools.islice(records, chunk_size)):
            answers, too_long = self.task.answer(chunk)
            yield from answers
            truncated += too_long
            total += len(chunk)
        if truncated:
            log.warning(
                f"{truncated:,} of {total:,} inputs were truncated to --max_seq_length={self.task.length}."
            )


def as_records(inputs: Iterable[Any], model: Any) -> Iterator[Record]:
    """Texts, tuples or dicts as dicts of the model's `input_names`. A feature column's cell becomes a text."""
    names, described = model.input_names, model.settings.get("features") or ()
    columns = features.names_of(described)
    for number, item in enumerate(inputs):
        if isinstance(item, Mapping):
            values = [item[name] for name in names if name in item]
        else:
            values = list(item) if isinstance(item, list | tuple) else [item]
        record = {
            name: features.cell_text(value) if name in columns else value
            for name, value in zip(names, values, strict=False)
        }
        if len(values) != len(names) or not all(map(_fits, names, record.values())):
            raise InputError(
                f"Input {number} is {str(item)[:80]!r}, but this model takes {' and '.join(names)}."
            )
        features.ids(described, record)  # It refuses a cell that does not suit its column.
        yield record


def _fits(name: str, value: Any) -> bool:
    if name != "choices":
        return isinstance(value, str)
    return isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(text, str) for text in value)


def _settings(export: Export, options: dict[str, Any]) -> dict[str, Any]:
    settings = export.settings | {"labels": export.labels}
    for name, value in options.items():
        if name in TASKS[export.task].options:
            continue
        if name not in settings:
            raise InputError(
                f"--{name} has no effect on this export, for {export.task}. Leave it out, or export again."
            )
        if json.dumps(value) != json.dumps(settings[name]):
            raise InputError(
                f"--{name} was fixed when {export.folder} was exported. Leave it out, or export again."
            )
    if options.keys() & {"prompt", "prompt_name"}:  # Either replaces the prompt that was exported.
        settings |= {"prompt": None, "prompt_name": None}
    return settings | options
