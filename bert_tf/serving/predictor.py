"""Raw text in, answers out, in Python."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.data.records import read_in_memory
from bert_tf.data.tables import TableOptions
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import DeviceOptions, Devices
from bert_tf.errors import UserError
from bert_tf.tasks import catalog
from bert_tf.tasks.task import CHUNK_SIZE, Record, TextTask
from bert_tf.tasks.weights import load_model


class LoadedTask:
    """A task with its trained model, on some devices."""

    def __init__(self, task: TextTask, checkpoint: Checkpoint, devices: Devices, batch_size: int) -> None:
        self.task = task
        with devices.scope():
            model = load_model(task, checkpoint)
        self._infer = Inference(
            devices, functools.partial(task.forward, model), task.forward_inputs, batch_size
        )

    def answer(self, inputs: Iterable[Record], chunk_size: int = CHUNK_SIZE) -> Iterator[dict[str, Any]]:
        return self.task.answer(inputs, self._infer, chunk_size)


class Predictor:
    """Loads a model once, then answers raw text. The answers are the `predict` binary's.

    >>> Predictor("out/sst2").predict(["A charming film."])[0]["label"]
    '1'
    >>> Predictor("out/squad").predict([("Who rang?", "The baker rang twice.")])[0]["answer"]
    'The baker'

    Args:
        source: anything that `--init_checkpoint` takes.
        task: "embedding" or "fill_mask", to do that in place of what the model was fine-tuned for.
            A model that was not fine-tuned embeds.
        batch_size: sequences that go through the model at once.
        **options: those of the `predict` binary, such as `max_seq_length`, `pooling` or `top_k`.
    """

    def __init__(
        self, source: str | os.PathLike[str], task: str | None = None, *, batch_size: int = 32, **options: Any
    ) -> None:
        if task is not None and task not in catalog.TEXT_TASKS:
            raise UserError(f"task is {task!r}; it must be one of {', '.join(catalog.TEXT_TASKS)}.")
        if batch_size < 1:
            raise UserError(f"batch_size is {batch_size}; it must be 1 or more.")
        checkpoint = load_checkpoint(os.fspath(source))
        devices = Devices(DeviceOptions(distribution_strategy="one_device"))
        self._loaded = LoadedTask(
            catalog.text_task(checkpoint, task, **options), checkpoint, devices, batch_size
        )

    @property
    def task(self) -> str:
        return self._loaded.task.name

    def predict(
        self, inputs: Iterable[Any], *, text_column: str | None = None, text_b_column: str | None = None
    ) -> list[dict[str, Any]]:
        """One answer for each input, in order.

        Args:
            inputs: a table (pandas, Arrow, Polars or a Hugging Face dataset), or a list, Series or array.
                An item is a text, or a tuple or dict of: `text` and `text_b`; `question` and `context`;
                or `context` and a list of `choices`.
            text_column, text_b_column: a table's columns, where their names are not usual ones.
        """
        if isinstance(inputs, str | Mapping):
            raise TypeError("predict takes a list of inputs: write predict([input]).")
        options = TableOptions(text_column=text_column, text_b_column=text_b_column)
        items = read_in_memory(inputs, options, list(self._loaded.task.input_specs))
        return list(self._loaded.answer(self._record(item, number) for number, item in enumerate(items)))

    __call__ = predict

    def _record(self, item: Any, number: int) -> Record:
        names = list(self._loaded.task.input_specs)
        if isinstance(item, Mapping):
            values = [item.get(name) for name in names]
        else:
            values = list(item) if isinstance(item, list | tuple) else [item]
        if len(values) != len(names) or not all(map(_fits, names, values)):
            raise UserError(
                f"Input {number} is {str(item)[:80]!r}, but this model takes {' and '.join(names)}."
            )
        return dict(zip(names, values, strict=True))


def _fits(name: str, value: Any) -> bool:
    if name == "choices":
        return (
            isinstance(value, list | tuple)
            and len(value) > 0
            and all(isinstance(text, str) for text in value)
        )
    return isinstance(value, str)
