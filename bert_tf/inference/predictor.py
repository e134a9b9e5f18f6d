"""A trained model in Python: its answers, its scores and its export."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.loading import load_to_answer
from bert_tf.data import in_memory
from bert_tf.errors import UserError
from bert_tf.export import export, export_report, reusable, saved_model
from bert_tf.export.loaded_task import LoadedTask, load_task
from bert_tf.modeling.weights import named_weights
from bert_tf.options.data import CorpusOptions, InstanceOptions, TableOptions
from bert_tf.options.export import READING, ExportOptions
from bert_tf.options.fields import Given, checked, fill, options_of, refuse, refuse_unknown
from bert_tf.options.model import ModelOptions
from bert_tf.options.pretraining import PretrainingRun
from bert_tf.pretraining.sources import open_source
from bert_tf.pretraining.table_text import as_corpus
from bert_tf.pretraining.task import Pretraining
from bert_tf.tasks import catalog
from bert_tf.tasks.base import Record, settings_of, trained_columns
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import snapshot

log = logging.getLogger(__name__)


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
        **options: those of the `predict` binary, such as `max_seq_length`, `pooling` or `top_k`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        task: str | type[Task] | None = None,
        *,
        batch_size: int = 32,
        **options: Any,
    ) -> None:
        cls = None if task is None else catalog.task_class(task)
        if batch_size < 1:
            raise UserError(f"batch_size is {batch_size}; it must be 1 or more.")
        checkpoint = _open(source)
        self._source, self._options = os.fspath(source), options
        self._load = functools.partial(load_task, batch_size=batch_size)
        self._loaded = self._load(catalog.text_task(checkpoint, cls, **options), checkpoint)
        self._columns, self._specs = (
            trained_columns(type(self._loaded.task), checkpoint),
            self._loaded.task.input_specs,
        )
        used = named_weights(self._loaded.model) if isinstance(self._loaded, LoadedTask) else {}
        unused = {name: value for name, value in checkpoint.weights.items() if name not in used}
        # All of the checkpoint that the model does not hold, such as other heads.
        self._rest = dataclasses.replace(checkpoint, weights=unused)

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
            raise TypeError(
                "predict takes a list or a table, not a path or one input: write predict([input])."
            )
        options = TableOptions(
            text_column=text_column, text_b_column=text_b_column, trained_columns=self._columns
        )
        items = in_memory.read_inputs(inputs, options, list(self._specs))
        return list(self._loaded.answer(self._record(item, number) for number, item in enumerate(items)))

    __call__ = predict

    def evaluate(self, data: Any, **options: Any) -> dict[str, float]:
        """The scores that `metrics.json` would have. A pretrained model that was not fine-tuned is scored on text.

        Args:
            data: anything that `train` takes as `eval_data`.
            **options: the flags that say how to read it, such as `label_column` or `encoding`.
        """
        checkpoint, task = self._checkpoint(), self._loaded.task
        if checkpoint.task == Pretraining.name:
            metrics = self._evaluate_pretraining(
                checkpoint, data, fill(CorpusOptions, _reading(CorpusOptions, options))
            )
        else:
            source = {"eval_file": in_memory.as_source(data, "data")}
            files = fill(task.file_options, _reading(task.file_options, options) | source)
            task, eval_data = catalog.read_eval_data(task, checkpoint, files)
            metrics = task.evaluate(eval_data, self._loaded.infer).metrics
        return metrics | {"global_step": checkpoint.global_step}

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
        folder, checkpoint, task = os.path.expanduser(export_dir), self._checkpoint(), self._loaded.task
        if checkpoint.export:
            raise UserError(
                f"{self._source} is an export already. Export the checkpoint that it was made from."
            )
        export.check_export_dir(folder)
        if reusable_encoder:
            refuse(options, options, "with --reusable_encoder")
            with tf.device("CPU:0"):
                return saved_model.export(reusable.reusable_encoder(checkpoint), checkpoint, folder)
        eval_data = options.pop("eval_file", None)
        own = [
            name
            for name in options
            if name in options_of(ExportOptions, *READING) and not hasattr(task, name)
        ]
        given = checked({name: options.pop(name) for name in own}, ExportOptions, *READING)
        given |= {} if eval_data is None else {"eval_file": in_memory.as_source(eval_data, "eval_file")}
        chosen = fill(ExportOptions, given)
        chosen.check(given)
        task = task.for_checkpoint(checkpoint, **settings_of(task) | options)
        exported = export.export(task, checkpoint, folder, chosen, given)
        log.info("Wrote %s.\n%s", exported.folder, export_report.as_text(exported.report))
        return exported.folder

    def _checkpoint(self) -> Checkpoint:
        """The model that answers here, whatever has happened to its files since it was opened."""
        if not isinstance(self._loaded, LoadedTask):
            return self._rest
        now = snapshot(self._loaded.task, self._loaded.model, self._rest.global_step)
        now = now if now.task == self._rest.task else dataclasses.replace(self._rest, weights=now.weights)
        settings = now.settings | ({"columns": self._columns} if self._columns else {})
        return dataclasses.replace(now, weights=self._rest.weights | now.weights, settings=settings)

    def _evaluate_pretraining(
        self, checkpoint: Checkpoint, data: Any, corpus: CorpusOptions
    ) -> dict[str, float]:
        task = Pretraining.for_checkpoint(checkpoint, next_sentence=checkpoint.has("next_sentence"))
        masked = not checkpoint.config.left_to_right
        recipe = checkpoint.settings.get("recipe", {}).get("name")
        instances = InstanceOptions(task.max_seq_length, next_sentence=task.next_sentence, masked=masked)
        with as_corpus(data, "data", corpus) as patterns:
            source = open_source(patterns, task.tokenizer, instances, 0, corpus)
            count = PretrainingRun.max_eval_steps * PretrainingRun.eval_batch_size
            examples = task.scored_examples(source, count, recipe == "auto")
        return task.evaluate(examples, self._load(task, checkpoint).infer).metrics

    def _record(self, item: Any, number: int) -> Record:
        specs = self._specs
        if isinstance(item, Mapping):
            values = [item.get(name) for name in specs]
        else:
            values = list(item) if isinstance(item, list | tuple) else [item]
        if len(values) != len(specs) or not all(map(_fits, specs.values(), values)):
            raise UserError(
                f"Input {number} is {str(item)[:80]!r}, but this model takes {' and '.join(specs)}."
            )
        return dict(zip(specs, values, strict=True))


class Opened(NamedTuple):
    """A model that the user named, or already holds as a `Predictor` with some options."""

    source: str
    checkpoint: Checkpoint
    options: dict[str, Any]

    @classmethod
    def of(cls, model: str | os.PathLike[str] | Predictor) -> Self:
        if isinstance(model, Predictor):
            return cls(model._source, model._checkpoint(), model._options)
        return cls(os.fspath(model), _open(model), {})


def _open(source: str | os.PathLike[str]) -> Checkpoint:
    return load_to_answer(ModelOptions(init_checkpoint=os.fspath(source)))


def _fits(spec: tf.TensorSpec, value: Any) -> bool:
    """An input is a text or, where its spec has a second axis, a list of them."""
    texts = value if spec.shape.rank > 1 else [value]
    return isinstance(texts, list | tuple) and len(texts) > 0 and all(isinstance(text, str) for text in texts)


def _reading(group: type, options: Given) -> dict[str, Any]:
    """`options`, which must be those of `group` that neither name data nor change the model."""
    others: tuple[str, ...] = ("train_file", "eval_file", "predict_file", "task_name", "store_best_threshold")
    others += ("teacher", "unlabelled_file")
    refuse_unknown(options, [name for name in options_of(group) if name not in others])
    return checked(options, group)
