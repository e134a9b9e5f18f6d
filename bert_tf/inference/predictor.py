"""A trained model in Python: its answers, its scores and its export.

This file imports no TensorFlow, so that a LiteRT or ONNX export can answer without it.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bert_tf.errors import UserError
from bert_tf.export import opening
from bert_tf.options.fields import checked
from bert_tf.options.tasks import ANSWERING
from bert_tf.runtime.explain import explained
from bert_tf.runtime.folder import InputError
from bert_tf.runtime.model import Model, as_records
from bert_tf.runtime.tasks import TASKS

if TYPE_CHECKING:
    from bert_tf.checkpoints.checkpoint import Checkpoint
    from bert_tf.inference.loaded_model import LoadedModel
    from bert_tf.tasks.task import Task


class Predictor:
    """Loads a model once, then answers raw text. The answers are the `predict` binary's.

    >>> Predictor("out/sst2").predict(["A charming film."])[0]["label"]
    '1'
    >>> Predictor("out/squad").predict([("Who rang?", "The baker rang twice.")])[0]["answer"]
    'The baker'

    Args:
        source: anything that `--init_checkpoint` takes, or the folder of an export, which runs on its own engine.
        task: "embedding" or "fill_mask", to do that in place of what the model was fine-tuned for.
            A model that was not fine-tuned embeds. One that was trained with your own `Task` needs that class.
        batch_size: sequences that go through the model at once.
        explain: add `words` to a classifier's answers, each with its weight in the answer.
        **options: those of the `predict` binary, such as `max_seq_length`, `pooling` or `top_k`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        task: "str | type[Task] | None" = None,
        *,
        batch_size: int = 32,
        explain: bool = False,
        **options: Any,
    ) -> None:
        if batch_size < 1:
            raise UserError(f"batch_size is {batch_size}; it must be 1 or more.")
        self._source, self._task, self._batch_size, self._options = (
            os.fspath(source),
            task,
            batch_size,
            options,
        )
        folder = os.path.expanduser(source)
        exported = opening.portable_task(folder)
        self.answerer: Model | LoadedModel  # It answers records, which `serve` gives it directly.
        if exported in TASKS and task in (None, exported):
            with opening.quietly():
                self.answerer = Model(os.path.abspath(folder), batch_size, **checked(options, *ANSWERING))
            self._source = os.path.abspath(folder)
            self.task = str(exported)
        else:
            self.answerer = self._model
            self.task = self._model.task.name
        if explain and self.task != "classification":
            raise UserError(f"explain is for classifiers, and the task here is {self.task}. Leave it out.")
        self._explains = explain

    @functools.cached_property
    def _model(self) -> "LoadedModel":
        """For a LiteRT or ONNX export, only tables, scoring and search need this."""
        from bert_tf.inference.loaded_model import LoadedModel

        return LoadedModel(self._source, self._task, self._batch_size, self._options)

    def predict(
        self, inputs: Iterable[Any], *, text_column: str | None = None, text_b_column: str | None = None
    ) -> list[dict[str, Any]]:
        """One answer for each input, in order.

        Args:
            inputs: a table (pandas, Arrow, Polars or a Hugging Face dataset), or a list, Series or array.
                An item is a text, or a tuple or dict of: `text` and `text_b`; `question` and `context`;
                or `context` and a list of `choices`. A model with feature columns also needs those, by name.
            text_column, text_b_column: a table's columns, where their names are not usual ones.
        """
        if isinstance(inputs, str | Mapping):
            raise TypeError(
                "predict takes a list or a table, not a path or one input: write predict([input])."
            )
        if text_column or text_b_column or _is_table(inputs):
            inputs = self._model.read_table(inputs, text_column, text_b_column)
        elif isinstance(inputs, np.ndarray):
            inputs = inputs.tolist()
        try:
            records = as_records(inputs, self.answerer)
            return list(
                explained(records, self.answerer.answer) if self._explains else self.answerer.answer(records)
            )
        except InputError as error:
            raise UserError(str(error)) from None

    __call__ = predict

    def evaluate(self, data: Any, **options: Any) -> dict[str, float]:
        """The scores that `metrics.json` would have. A pretrained model that was not fine-tuned is scored on text.

        Args:
            data: anything that `train` takes as `eval_data`.
            **options: the flags that say how to read it, such as `label_column` or `encoding`.
        """
        return self._model.evaluate(data, options)

    def export(
        self, export_dir: str | os.PathLike[str], *, reusable_encoder: bool = False, **options: Any
    ) -> str:
        """Writes the next version of an export, as `export_saved_model` does, and returns its folder.

        Args:
            export_dir: the folder that holds the numbered versions.
            reusable_encoder: export the encoder alone, with TF Hub's interface.
            **options: the binary's flags, such as `format`, `precision`, `eval_file` (which may be a table),
                and changes to the task's options, such as `max_seq_length`.
        """
        return self._model.export(os.path.expanduser(export_dir), reusable_encoder, options)


class Opened(NamedTuple):
    """A model that the user named, or already holds as a `Predictor` with some options."""

    source: str
    checkpoint: "Checkpoint"
    options: dict[str, Any]

    @classmethod
    def of(cls, model: str | os.PathLike[str] | Predictor) -> Self:
        from bert_tf.inference.loaded_model import open_checkpoint

        if isinstance(model, Predictor):
            return cls(model._source, model._model.checkpoint(), model._options)
        return cls(os.fspath(model), open_checkpoint(os.fspath(model)), {})


def _is_table(inputs: Any) -> bool:
    if isinstance(inputs, np.ndarray):
        return bool(inputs.dtype.names)
    return hasattr(inputs, "to_pandas") or hasattr(inputs, "itertuples")
