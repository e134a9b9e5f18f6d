"""The side of `Predictor` that needs TensorFlow: model folders, SavedModels, tables, scoring and exporting."""

import dataclasses
import logging
from collections.abc import Iterable
from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.loading import load_to_answer
from bert_tf.data import in_memory
from bert_tf.errors import UserError
from bert_tf.export import export, report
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
from bert_tf.tasks.base import settings_of, trained_columns
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import snapshot

log = logging.getLogger(__name__)

# These options name data or change the model, and so say nothing of how to read a table.
_NOT_FOR_READING = (
    "train_file", "eval_file", "predict_file", "task_name", "store_best_threshold", "teacher", "unlabelled_file",
    "feature_columns",
)  # fmt: skip


class LoadedModel:
    """The arguments, and those of the methods, are described in `Predictor`."""

    def __init__(self, source: str, task: str | type[Task] | None, batch_size: int, options: Given) -> None:
        task_type = None if task is None else catalog.task_class(task)
        checkpoint = open_checkpoint(source)
        self.task = catalog.text_task(checkpoint, task_type, **options)
        self.input_names = list(self.task.input_specs)
        self.settings = settings_of(self.task) | {"labels": self.task.labels}
        self._source, self._batch_size = source, batch_size
        self._columns = trained_columns(type(self.task), checkpoint)
        self._loaded = load_task(self.task, checkpoint, batch_size)
        self.answer = self._loaded.answer

        # The model holds its own weights. The others, such as another task's head, are kept for an export.
        used = named_weights(self._loaded.model) if isinstance(self._loaded, LoadedTask) else {}
        unused = {name: value for name, value in checkpoint.weights.items() if name not in used}
        self._rest = dataclasses.replace(checkpoint, weights=unused)

    def read_table(self, table: Any, text_column: str | None, text_b_column: str | None) -> Iterable[Any]:
        options = TableOptions(
            text_column=text_column,
            text_b_column=text_b_column,
            trained_columns=self._columns,
            features=getattr(self.task, "features", ()),
        )
        return in_memory.read_inputs(table, options, self.input_names)

    def evaluate(self, data: Any, options: Given) -> dict[str, float]:
        checkpoint = self.checkpoint()
        if checkpoint.task == Pretraining.name:
            metrics = self._evaluate_pretraining(checkpoint, data, _reading(CorpusOptions, options))
        else:
            files = _reading(self.task.file_options, options, eval_file=in_memory.as_source(data, "data"))
            task, read = catalog.read_eval_data(self.task, checkpoint, files)
            metrics = task.evaluate(read, self._loaded.infer).metrics
        return metrics | {"global_step": checkpoint.global_step}

    def export(self, export_dir: str, reusable_encoder: bool, options: dict[str, Any]) -> str:
        checkpoint = self.checkpoint()
        if checkpoint.export:
            raise UserError(
                f"{self._source} is an export already. Export the checkpoint that it was made from."
            )
        export.check_export_dir(export_dir)
        if reusable_encoder:
            refuse(options, options, "with --reusable_encoder")
            return export.export_encoder(checkpoint, export_dir)

        eval_data = options.pop("eval_file", None)
        for_export = [name for name in options_of(ExportOptions, *READING) if not hasattr(self.task, name)]
        given = checked(
            {name: options.pop(name) for name in for_export if name in options}, ExportOptions, *READING
        )
        if eval_data is not None:
            given["eval_file"] = in_memory.as_source(eval_data, "eval_file")
        chosen = fill(ExportOptions, given)
        chosen.check(given)
        task = self.task.for_checkpoint(checkpoint, **settings_of(self.task) | options)
        folder, figures = export.export(task, checkpoint, export_dir, chosen, export.eval_files(task, given))
        log.info("Wrote %s.\n%s", folder, report.as_text(figures))
        return folder

    def checkpoint(self) -> Checkpoint:
        """The model that answers here, whatever has happened to its files since it was opened."""
        if not isinstance(self._loaded, LoadedTask):
            return self._rest
        now = snapshot(self.task, self._loaded.model, self._rest.global_step)
        weights = self._rest.weights | now.weights
        if now.task != self._rest.task:  # It was opened for another task than its own, such as embedding.
            now = self._rest
        settings = now.settings | ({"columns": self._columns} if self._columns else {})
        return dataclasses.replace(now, weights=weights, settings=settings)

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
            examples = task.scored_examples(source, count, recipe)
        return task.evaluate(examples, load_task(task, checkpoint, self._batch_size).infer).metrics


def open_checkpoint(source: str) -> Checkpoint:
    return load_to_answer(ModelOptions(init_checkpoint=source))


def _reading(group: Any, options: Given, **others: Any) -> Any:
    """The dataclass `group`, filled with `options`, which may say only how to read the data."""
    refuse_unknown(options, [name for name in options_of(group) if name not in _NOT_FOR_READING])
    return fill(group, checked(options, group), **others)
