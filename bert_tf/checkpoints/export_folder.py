"""The files beside an exported model: those of a model folder, less the weights.

Reading them gives a `Checkpoint` with no weights, whose `export` says where the model is.
"""

import dataclasses
import os

from bert_tf import files
from bert_tf.checkpoints import config_files, model_folder, sentence_files
from bert_tf.checkpoints.checkpoint import Checkpoint, Export
from bert_tf.checkpoints.stored import Notes, damaged, find, read_object
from bert_tf.checkpoints.tokenizer_files import read_tokenizer, write_tokenizer
from bert_tf.checkpoints.tokenizer_json import write_tokenizer_json
from bert_tf.checkpoints.vocabulary_files import JSON
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.text.spec import SpecialTokens

FORMAT_VERSION = 1  # Of `bert_tf.export` in config.json.
EXTRA = "assets.extra"  # Where a SavedModel may have files of its own.
SAVED_MODEL, NOTES = "saved_model.pb", "bert_tf.json"
# The ONNX files are where Optimum and Transformers.js look.
MODEL_FILES = {
    **{("saved_model", precision): SAVED_MODEL for precision in ("float32", "bfloat16", "int8")},
    **{("litert", precision): "model.tflite" for precision in ("float32", "int8")},
    ("onnx", "float32"): "onnx/model.onnx",
    ("onnx", "int8"): "onnx/model_quantized.onnx",
}
# The tokenizer's files cannot state these.
_SPEC_FIELDS = ("favours_longer", "marks_segments", "max_word_characters")


def write_description(checkpoint: Checkpoint, export: Export) -> None:
    """`checkpoint` is the source model, with the task and the settings that were exported."""
    is_saved_model, spec = export.format == "saved_model", checkpoint.tokenizer_spec
    folder = own_files(export.folder)
    write_tokenizer(checkpoint, folder)
    if not (is_saved_model or JSON in spec.files):
        write_tokenizer_json(checkpoint, folder, checkpoint.settings["max_seq_length"])
    sentence_files.write_modules(folder, checkpoint.sentence, checkpoint.config.hidden_size)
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


def is_export(folder: str) -> bool:
    if not files.gfile.isdir(folder):
        return False
    if find(folder, SAVED_MODEL):
        return bool(find(folder, f"{EXTRA}/{NOTES}"))
    path = None if model_folder.is_model_folder(folder) else find(folder, "config.json")
    notes = read_object(path).get("bert_tf") if path else None
    return isinstance(notes, dict) and "export" in notes


def versions(export_dir: str) -> list[int]:
    names = files.gfile.listdir(export_dir) if files.gfile.isdir(export_dir) else []
    return sorted(
        int(name) for name in (name.rstrip("/") for name in names) if name.isascii() and name.isdigit()
    )


def next_version(export_dir: str) -> str:
    return os.path.join(export_dir, str(max(versions(export_dir), default=0) + 1))


def own_files(folder: str) -> str:
    """Where an export has the files that its engine does not read."""
    return os.path.join(folder, EXTRA) if find(folder, SAVED_MODEL) else folder


def read_export(top: str) -> Checkpoint:
    folder = own_files(top)
    if not (path := find(folder, "config.json")):
        return _read_bare_saved_model(top)
    values = read_object(path)
    notes, config = Notes.from_json(values, path), config_files.parse_config(values, path, hub_style=True)
    stated, tokenizer = notes.settings.pop("export", {}), read_tokenizer(folder, config.family)
    if tokenizer.vocab is None:
        raise UserError(f"{folder} lacks its tokenizer's files. Copy the whole folder.")
    try:
        _check_version(stated["format_version"], path)
        export = Export(top, **{name: stated[name] for name in Export._fields[1:]})
        spec = dataclasses.replace(tokenizer.spec, **stated["tokenizer"])
        model, labels = MODEL_FILES[export.format, export.precision], tuple(stated["labels"])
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


def _read_bare_saved_model(folder: str) -> Checkpoint:
    """The first release wrote no config and no tokenizer. Its graph holds both, so these are placeholders."""
    notes = read_object(path := os.path.join(folder, EXTRA, NOTES))
    _check_version(notes.get("format_version", 0), path)
    if "settings" not in notes:
        raise UserError(
            f"{folder} is a reusable encoder, which has no task. Export the model without that flag."
        )
    config = BertConfig(max_position_embeddings=notes["settings"]["max_seq_length"])
    return Checkpoint(
        config,
        {},
        list(SpecialTokens()),
        notes["do_lower_case"],
        notes["task"],
        tuple(notes["labels"]),
        notes["settings"],
        export=Export(folder, "saved_model", "float32"),
    )


def _check_version(version: int, path: str) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this bert-tf reads up to {FORMAT_VERSION}. Upgrade bert-tf."
        )
