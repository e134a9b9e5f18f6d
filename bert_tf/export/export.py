"""Writing a model as the next version in a folder, once it has been compared with its source."""

import dataclasses
import logging
import os
from typing import Any

import tensorflow as tf

from bert_tf import files, internals
from bert_tf.checkpoints import export_folder
from bert_tf.checkpoints.checkpoint import Checkpoint, Export
from bert_tf.errors import UserError
from bert_tf.export import (
    engine_race,
    litert_model,
    onnx_model,
    portable,
    precision,
    report,
    saved_model,
    server_files,
)
from bert_tf.export.comparison import Comparison, Disagreement
from bert_tf.export.exported_task import ExportedTask
from bert_tf.export.loaded_task import LoadedTask
from bert_tf.export.reusable import reusable_encoder
from bert_tf.options.export import READING, ExportOptions
from bert_tf.options.fields import Given, fill, options_of, refuse
from bert_tf.options.files import Files
from bert_tf.runtime.tasks import TASKS
from bert_tf.tasks.base import trained_columns
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import digest, load_model, snapshot

log = logging.getLogger(__name__)

# A reader takes a folder with one of these files for a whole export, so they are uploaded last.
_MARKERS = (export_folder.SAVED_MODEL, "config.json")


def check_export_dir(export_dir: str) -> None:
    if files.gfile.exists(os.path.join(export_dir, export_folder.SAVED_MODEL)):
        raise UserError(f"{export_dir} is itself a SavedModel. For --export_dir, name the folder above it.")
    if export_folder.is_export(export_dir):
        raise UserError(f"{export_dir} is itself an export. For --export_dir, name the folder above it.")
    files.check_writable(export_dir)


def eval_files(task: Task, given: Given) -> Files | None:
    """The `eval_file` in `given`, if there is one, with the options that say how to read it."""
    if given.get("eval_file") is None:
        return None
    if task.name == "fill_mask":
        raise UserError("fill_mask has no score. Leave out --eval_file.")
    reading = {name: given[name] for name in options_of(*READING) if name in given}
    refuse(reading, sorted(set(reading) - set(options_of(task.file_options))), f"on the task {task.name}")
    return fill(task.file_options, reading, eval_file=given["eval_file"])


def export(
    task: Task, checkpoint: Checkpoint, export_dir: str, options: ExportOptions, scored_on: Files | None
) -> tuple[str, dict[str, Any]]:
    """Publishes the next version in `export_dir`, and returns its folder and its report.

    It tries with ever more of the model in float32. If none of that agrees, it leaves nothing behind.
    """
    is_saved_model, may_pad = options.format == "saved_model", "choices" not in task.input_specs
    if is_saved_model and not may_pad:
        server_files.check_does_not_pad(export_dir)
    with tf.device("CPU:0"):
        writer, folder = _Writer(task, checkpoint, options, scored_on), export_folder.next_version(export_dir)
        for kept in precision.attempts(writer.measured.sensitivities):
            note = f", with its {len(kept)} most sensitive matrices in float32" if kept else ""
            log.info("Writing the model as %s in %s%s.", options.format, options.precision, note)
            try:
                with files.new_folder(folder, *_MARKERS) as temporary:
                    figures = writer.write_and_judge(temporary, kept)
                break
            except Disagreement as disagreement:
                reason = str(disagreement)
                log.info("%s", reason)
        else:
            remedy = "Try another --format." if options.precision == "float32" else "Try --precision=float32."
            raise UserError(
                f"The export does not answer as its source, and was not published. {reason} {remedy}"
            )
    if is_saved_model:
        server_files.write_configs(export_dir, may_pad)
    return folder, figures


def export_encoder(checkpoint: Checkpoint, export_dir: str) -> str:
    """Publishes the encoder alone, with TF Hub's interface, and returns its folder."""
    folder = export_folder.next_version(export_dir)
    with tf.device("CPU:0"), files.new_folder(folder, *_MARKERS) as temporary:
        saved_model.write(reusable_encoder(checkpoint), checkpoint, temporary)
    server_files.write_configs(export_dir, may_pad=True)
    return folder


class _Writer:
    """Holds what all attempts at one export share."""

    def __init__(
        self, task: Task, checkpoint: Checkpoint, options: ExportOptions, scored_on: Files | None
    ) -> None:
        self._task, self._checkpoint, self._options = task, checkpoint, options
        # The export runs on the CPU. A GPU would round the source's products to TF32, and fail a right export.
        source = LoadedTask.on_one_device(task, checkpoint, on_cpu=True)
        if options.format != "saved_model":
            portable.check_convertible(source.model, options.format)
        self._described, self._weights_sha256 = _described(source, checkpoint), digest(source.model)
        self._comparison = Comparison(source, self._described, options, scored_on)
        is_exact = options.precision == "float32"
        self.measured = precision.Measured({}, {}) if is_exact else precision.measure(task, source.model)
        # Converting is the slow part, and only the type of the word embeddings makes it necessary again.
        self._converted: dict[bool, bytes] = {}

    def write_and_judge(self, folder: str, kept: list[str]) -> dict[str, Any]:
        """Fills `folder`, with the matrices in `kept` in float32. It returns the report, or raises `Disagreement`."""
        task, options, rounded = self._task, self._options, self.measured.sensitivities.keys() - kept
        if options.format == "saved_model":
            servable = saved_model.task_servable(task, self._checkpoint, options.precision, rounded)
            saved_model.write(servable, self._checkpoint, folder)
        else:
            self._write_portable(folder, rounded)
        prompt_tokens = getattr(task, "prompt_tokens", 0)
        stated = Export(folder, options.format, options.precision, self._weights_sha256, prompt_tokens)
        export_folder.write_description(self._described, stated)

        stored = export_folder.read_export(folder)  # It is opened from its files, as a user would open it.
        figures = self._comparison.judge(ExportedTask(type(task).for_checkpoint(stored), stored))
        figures |= {"format": options.format, "precision": options.precision, "kept_in_float32": sorted(kept)}
        figures |= report.processor()
        if options.format != "saved_model":
            with internals.without_standard_error():
                race = engine_race.milliseconds(self._checkpoint, options.precision, self.measured)
            figures["engine_milliseconds"] = race
        figures["export"]["megabytes"] = round(sum(map(os.path.getsize, files.files_under(folder))) / 1e6, 2)
        files.write_json(os.path.join(export_folder.own_files(folder), report.FILE), figures)
        return figures

    def _write_portable(self, folder: str, rounded: set[str]) -> None:
        options, has_int8_words = self._options, precision.WORD_EMBEDDINGS in rounded
        converter = litert_model if options.format == "litert" else onnx_model
        if has_int8_words not in self._converted:
            form = portable.Form(self.measured.centrings, has_int8_words, options.fixed_length)
            model = load_model(self._task, self._checkpoint)
            self._converted.clear()
            internals.release_memory()
            self._converted = {has_int8_words: converter.convert(self._task, model, form)}
            del model
        internals.release_memory()  # A converter leaves several copies of the model behind.
        path = os.path.join(folder, export_folder.model_file(options.format, options.precision))
        converter.write(self._converted[has_int8_words], rounded, path)
        if self._task.name in TASKS:  # The runtime cannot decode the outputs of a user's task.
            portable.write_runtime(folder, options.format)


def _described(source: LoadedTask, checkpoint: Checkpoint) -> Checkpoint:
    """With the task as it is exported. Of the weights it keeps the biases, which show what heads there are."""
    taken = snapshot(source.task, source.model, checkpoint.global_step)
    columns = trained_columns(type(source.task), checkpoint)
    return dataclasses.replace(
        taken,
        weights={name: value.copy() for name, value in taken.weights.items() if value.ndim == 1},
        settings=taken.settings | ({"columns": columns} if columns else {}),
    )
