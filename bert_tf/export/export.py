"""Writing a model as the next version in a folder, once it has been compared with its source."""

import dataclasses
import logging
import os
from typing import Any, NamedTuple

import tensorflow as tf

from bert_tf import files
from bert_tf.checkpoints import export_folder
from bert_tf.checkpoints.checkpoint import Checkpoint, Export
from bert_tf.errors import UserError
from bert_tf.export import export_report, litert_model, onnx_model, portable, saved_model
from bert_tf.export.export_report import Comparison
from bert_tf.export.loaded_task import ExportedTask, LoadedTask
from bert_tf.options.export import ExportOptions
from bert_tf.options.fields import Given
from bert_tf.tasks.base import trained_columns
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import digest, load_model, snapshot

log = logging.getLogger(__name__)

_WRITERS = {"litert": litert_model.write, "onnx": onnx_model.write}


class Exported(NamedTuple):
    folder: str
    signatures: dict[str, tuple[list[str], list[str]]]  # Each one's inputs and outputs.
    report: dict[str, Any]


def check_export_dir(export_dir: str) -> None:
    if files.gfile.exists(os.path.join(export_dir, export_folder.SAVED_MODEL)):
        raise UserError(f"{export_dir} is itself a SavedModel. For --export_dir, name the folder above it.")
    if export_folder.is_export(export_dir):
        raise UserError(f"{export_dir} is itself an export. For --export_dir, name the folder above it.")
    files.check_writable(export_dir)


def export(
    task: Task, checkpoint: Checkpoint, export_dir: str, options: ExportOptions, given: Given
) -> Exported:
    """`given` may have the options of the eval file. It empties `checkpoint.weights`, to make room."""
    with tf.device("CPU:0"):
        source = LoadedTask.on_one_device(task, checkpoint)
        if options.format != "saved_model":
            portable.check_convertible(source.model, options.format)
        described, weights_sha256 = _described(source, checkpoint), digest(source.model)
        comparison = Comparison(source, described, options, given)
        del source
        report: dict[str, Any] = {}

        def finish(folder: str) -> ExportedTask:
            prompt_tokens = getattr(task, "prompt_tokens", 0)
            stated = Export(folder, options.format, options.precision, weights_sha256, prompt_tokens)
            export_folder.write_description(described, stated)
            stored = export_folder.read_export(folder)
            opened = ExportedTask(type(task).for_checkpoint(stored), stored)
            report.update(comparison.with_export(opened, folder))
            files.write_json(os.path.join(export_folder.own_files(folder), export_report.REPORT), report)
            return opened

        log.info("Writing the model as %s in %s.", options.format, options.precision)
        if options.format == "saved_model":
            servable = saved_model.task_servable(task, checkpoint, options.precision)
            checkpoint.weights.clear()
            return Exported(
                saved_model.export(servable, checkpoint, export_dir, finish), servable.ports(), report
            )
        model = load_model(task, checkpoint)
        checkpoint.weights.clear()
        with files.new_folder(folder := export_folder.next_version(export_dir), "config.json") as temporary:
            path = os.path.join(temporary, export_folder.MODEL_FILES[options.format, options.precision])
            _WRITERS[options.format](task, model, options.precision, path)
            del model
            engine = finish(temporary).engine
        return Exported(
            folder, {os.path.relpath(path, temporary): (list(engine.inputs), list(engine.shapes))}, report
        )


def _described(source: LoadedTask, checkpoint: Checkpoint) -> Checkpoint:
    """With the task as it is exported. Of the weights it keeps the biases, which show what heads there are."""
    taken, columns = (
        snapshot(source.task, source.model, checkpoint.global_step),
        trained_columns(type(source.task), checkpoint),
    )
    return dataclasses.replace(
        taken,
        weights={name: value.copy() for name, value in taken.weights.items() if value.ndim == 1},
        settings=taken.settings | ({"columns": columns} if columns else {}),
    )
