"""The files beside an exported model: those of a model folder, less the weights.

Reading them gives a `Checkpoint` with no weights, whose `export` says where the model is.
"""

import dataclasses
import os

from bert_tf import files
from bert_tf.checkpoints import config_files, model_folder, sentence_files, upgrade
from bert_tf.checkpoints.checkpoint import Checkpoint, Export
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.checkpoints.stored import Notes, damaged, find, read_object
from bert_tf.checkpoints.tokenizer_files import read_tokenizer, write_tokenizer
from bert_tf.errors import UserError
from bert_tf.runtime.folder import FORMAT_VERSION, MODEL_FILES

EXTRA = "assets.extra"  # Where a SavedModel may have files of its own.
SAVED_MODEL, NOTES = "saved_model.pb", "bert_tf.json"
# The tokenizer's files cannot state these.
_SPEC_FIELDS = ("favours_longer", "marks_segments", "max_word_characters", "cleans_as_transformers")


def write_description(checkpoint: Checkpoint, export: Export) -> None:
    """`checkpoint` is the source model, with the task and the settings that were exported."""
    folder, spec = own_files(export.folder), checkpoint.tokenizer_spec
    write_tokenizer(checkpoint, folder, checkpoint.settings["max_seq_length"])
    if checkpoint.task == "embedding":  # So that sentence-transformers gives the vectors that were exported.
        modules = (checkpoint.sentence or SentenceModules()).with_options(checkpoint.settings)
        sentence_files.write_modules(folder, modules, checkpoint.config.hidden_size)
    values = model_folder.config_json(checkpoint)
    values["bert_tf"]["export"] = {
        "format_version": FORMAT_VERSION,
        **{name: value for name, value in export._asdict().items() if name != "folder"},
        "labels": checkpoint.labels,
        "tokenizer": {name: getattr(spec, name) for name in _SPEC_FIELDS},
    }
    if export.format == "onnx":  # Its default would be a file that is not there.
        values["transformers.js_config"] = {"dtype": "q8" if export.precision == "int8" else "fp32"}
    files.write_json(os.path.join(folder, "config.json"), values)


def model_file(format: str, precision: str) -> str:
    return SAVED_MODEL if format == "saved_model" else MODEL_FILES[format, precision]


def is_export(folder: str) -> bool:
    if not files.gfile.isdir(folder):
        return False
    if find(folder, SAVED_MODEL):
        return bool(find(folder, f"{EXTRA}/{NOTES}"))
    path = None if model_folder.is_model_folder(folder) else find(folder, "config.json")
    notes = read_object(path).get("bert_tf") if path else None
    return isinstance(notes, dict) and "export" in notes


def versions(export_dir: str) -> list[int]:
    return sorted(int(name) for name in files.list_folder(export_dir) if name.isascii() and name.isdigit())


def next_version(export_dir: str) -> str:
    return os.path.join(export_dir, str(max(versions(export_dir), default=0) + 1))


def own_files(folder: str) -> str:
    """Where an export has the files that its engine does not read."""
    return os.path.join(folder, EXTRA) if find(folder, SAVED_MODEL) else folder


def read_export(top: str) -> Checkpoint:
    folder = own_files(top)
    path = find(folder, "config.json")
    if not path:
        path = os.path.join(folder, NOTES)
        values = read_object(path)
        upgrade.check_version(values.get("format_version", 0), FORMAT_VERSION, path)
        return upgrade.bare_saved_model(top, values)
    values = read_object(path)
    notes, config = Notes.from_json(values, path), config_files.parse_config(values, path, hub_style=True)
    stated, tokenizer = notes.settings.pop("export", {}), read_tokenizer(folder, config.family)
    if tokenizer.vocab is None:
        raise UserError(f"{folder} lacks its tokenizer's files. Copy the whole folder.")
    try:
        upgrade.check_version(stated["format_version"], FORMAT_VERSION, path)
        export = Export(top, **{name: stated[name] for name in Export._fields[1:]})
        spec = dataclasses.replace(tokenizer.spec, **stated["tokenizer"])
        model, labels = model_file(export.format, export.precision), tuple(stated["labels"])
    except (KeyError, TypeError) as error:
        raise damaged(path, repr(error)) from None
    if not find(top, model):
        raise UserError(f"{top} lacks {model}. Copy the whole folder.")
    return Checkpoint(
        config,
        {},
        tokenizer.vocab,
        bool(tokenizer.do_lower_case),
        notes.task,
        labels,
        notes.settings,
        notes.global_step,
        tokenizer_spec=spec,
        sentence=sentence_files.read_modules(folder),
        origin=notes.base_model,
        export=export,
    )
