"""The guard on every write: we replace or delete only what we wrote, and never a run's own input.

Each check belongs before the long work. A file that an output flag names may be replaced, unless the
run reads it. In an output folder we choose the names, so `.bert_tf_files.json` records which are ours.
"""

import contextlib
import fnmatch
import json
import os
import posixpath
import sys
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bert_tf import files, swap
from bert_tf.errors import UserError

RECORD = ".bert_tf_files.json"
_RECORD_VERSION = 1

# All that a run may write in its output folder. Only the last part of a pattern may have wildcards.
MODEL = (
    "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "sentencepiece.bpe.model", "spm.model",
    "modules.json", "config_sentence_transformers.json", "sentence_*_config.json", "[0-9]_Pooling",
    "[0-9]_Dense",
)  # fmt: skip
_STEPS, _TRIAL, _RESTARTS = "checkpoints/step-[0-9]*", "checkpoints/trial", "restarts/seed-[0-9]*"
_PROGRESS = (
    _STEPS, _TRIAL, _RESTARTS, "logs/events.out.tfevents.*", "curves.png", "restarts.json",
    "metrics_before.json", "distillation.json", "starts.csv",
)  # fmt: skip
# A teacher's outputs need no entry: they are named by their contents, and never deleted.
_CACHE = "cache/*.tokens"
_REPORT = (
    "metrics.json", "eval_results.txt", "baselines.json", "per_label.csv", "mistakes.csv", "coverage.csv",
    "confusions.csv", "confusion_matrix.csv", "confusion_matrix.png", "metrics_before.json", "report.html",
)  # fmt: skip
# Question answering writes these whether it evaluates or predicts.
_SQUAD_ANSWERS = ("predictions.json", "nbest_predictions.json", "null_odds.json")
_TABLE_ENDINGS = (".jsonl", ".csv", ".tsv", ".xlsx", ".parquet", ".arrow", ".feather", ".conll")
_GLUE_TASKS = ("CoLA", "MNLI-m", "MNLI-mm", "MRPC", "QNLI", "QQP", "RTE", "SST-2", "STS-B", "WNLI", "XNLI")
_PREDICTIONS = (
    *(stem + ending for stem in ("predictions", "predictions_[0-9]*") for ending in _TABLE_ENDINGS),
    *(f"{task}.tsv" for task in _GLUE_TASKS),
    "predictions_mismatched.jsonl",
    "test_results.tsv",
    "test_results_mismatched.tsv",
    *_SQUAD_ANSWERS,
)


def check_file(path: str, inputs: Iterable[Any], models: Iterable[Any] = ()) -> None:
    """Refuses an output file that cannot be written, or whose writing would destroy something else.

    >>> check_file("answers.csv", inputs=["reviews/*.csv"], models=["out/classifier"])

    Args:
        path: the file to write.
        inputs: the data that the run reads, as the user gave it: files, folders, globs, several with commas,
            lists of these, or "-" for standard input. None and tables in memory are passed over.
        models: the checkpoints that it reads. Answers may be written into a model's folder, but not its files.
    """
    remedy = "Choose another --output_file."
    path = files.without_local_scheme(path)
    if not os.path.basename(path) or files.gfile.isdir(path):
        raise UserError(f"--output_file={path} is a folder. Name a file in it.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise UserError(f"--output_file={path} is a device or a pipe. Name an ordinary file.")
    if files.gfile.exists(path) and any(_lies_in(path, source) for source in _paths(inputs)):
        raise UserError(f"{path} is both an input and the output. {remedy}")
    if path.endswith(".safetensors") or any(_is_part_of(path, model) for model in _paths(models)):
        raise UserError(f"{path} would replace a file of the model. {remedy}")
    if _count_sheets(path) > 1:
        raise UserError(f"{path} is a workbook with several sheets, which would be lost. {remedy}")
    files.check_writable(os.path.dirname(path))


def check_inputs_survive(doomed: Iterable[str], inputs: Iterable[Any], flag: str) -> None:
    """Refuses an input that is one of the `doomed` files, or lies in one of the `doomed` folders."""
    sources = _paths(inputs)
    for path in filter(files.gfile.exists, doomed):
        for source in sources:
            if _lies_in(source, path):
                raise UserError(
                    f"{source} is an input, and this run would replace or delete {path}. "
                    f"Choose another {flag}, or move the input elsewhere."
                )


@contextlib.contextmanager
def claim(
    folder: str,
    inputs: Iterable[Any],
    *,
    trains: bool = False,
    evaluates: bool = False,
    predicts: bool = False,
) -> Iterator[None]:
    """Checks, makes and locks a run's output folder, and records what the run writes there.

    >>> with claim("out", ["reviews.csv", "bert-base"], trains=True):
    ...     ...

    Args:
        folder: the run's `--output_dir`. A run that writes nothing leaves no new folder behind.
        inputs: the data and the checkpoints that the run reads, as for `check_file`.
        trains, evaluates, predicts: what the run does, which decides the names that it needs.
    """
    wanted: list[str] = []
    if trains:
        wanted += [*MODEL, *_PROGRESS, _CACHE]
    if evaluates:
        wanted += [*_REPORT, *_SQUAD_ANSWERS]
    if predicts:
        wanted += _PREDICTIONS
    ours = _our_files(folder)
    # A run may replace the model that it starts from. It also deletes the scores of a model that it replaces.
    doomed = _find(folder, [pattern for pattern in wanted if pattern not in MODEL])
    if trains:
        doomed += [name for name in _find(folder, _REPORT) if name in ours]
    check_inputs_survive([os.path.join(folder, name) for name in doomed], inputs, "--output_dir")
    _refuse_others_files(folder, wanted, ours)

    absent = [name for name in (RECORD, files.LOCK) if not _find(folder, [name])]
    with files.locked(folder):
        # The patterns are recorded first, so that the files of a killed run are known as ours.
        _write_record(folder, [*ours, *wanted])
        try:
            swap.finish(folder)
            yield
        finally:
            written = _our_files(folder)
            _write_record(folder, written)
            if written == ours:  # A run that was refused leaves no trace.
                for name in absent:
                    files.remove(os.path.join(folder, name))


def reserve(folder: str, names: Sequence[str]) -> None:
    """Claims more names in an output folder, for files that were not known when the run began."""
    ours = _our_files(folder)
    _refuse_others_files(folder, names, ours)
    _write_record(folder, [*ours, *(_read_record(folder) or ()), *names])


def make_room(folder: str, overwrite: bool, occupant: str | None = None) -> None:
    """Prepares to train afresh: deletes an earlier run's checkpoints, log and scores, or refuses to.

    The earlier model and predictions stay until new ones replace them.

    Args:
        folder: where the new run keeps its checkpoints.
        overwrite: whether the user gave `--overwrite_output_dir`.
        occupant: words for the run that is there, such as "another run, which differs in --random_seed".
            Without them, nothing happens unless the folder holds a model, or restarts.
    """
    # "checkpoint" is the index file of the original BERT's output folder.
    if not occupant and not _find(folder, ["model.safetensors", "checkpoint", _RESTARTS]):
        return
    if not overwrite:
        raise UserError(
            f"{folder} holds {occupant or 'a model'}. Choose another --output_dir, or add --overwrite_output_dir."
        )
    ours = _our_files(folder)
    for name in _find(folder, [*_PROGRESS, *_REPORT]):
        if name in ours and name != _TRIAL:  # The trial may already be the new run's. Its identity decides.
            files.remove(os.path.join(folder, name))


@contextlib.contextmanager
def replacing_model(folder: str) -> Iterator[str]:
    """Yields an empty folder to write a model in. Its files then replace those of the model in `folder`.

    At any moment, `folder` holds the whole old model or the whole new one.
    """
    with files.explaining_failure(folder):
        try:
            new = swap.begin(folder)
            yield new
            reserve(folder, [*MODEL, *_find(new, ["*"])])
            old_names = [
                os.path.relpath(path, folder)
                for name in _find(folder, MODEL)
                for path in files.files_under(os.path.join(folder, name))
            ]
            swap.commit(folder, old_names, key_file="config.json")
        finally:
            swap.finish(folder)


def _refuse_others_files(folder: str, patterns: Iterable[str], ours: set[str]) -> None:
    others = [name for name in _find(folder, patterns) if name not in ours]
    if others:
        raise UserError(
            f"{folder} holds {', '.join(others[:8])}, which bert-tf did not write and this run could replace. "
            "Choose another --output_dir, or move them elsewhere."
        )


def _our_files(folder: str) -> set[str]:
    """The names in `folder` that our runs wrote."""
    recorded = _read_record(folder)
    ours = set(_unrecorded_files(folder) if recorded is None else _find(folder, recorded))
    if "config.json" in ours and not _is_our_model(folder):  # The user has since put another model there.
        ours -= set(_find(folder, MODEL))
    return ours | set(_our_checkpoints(folder))


def _our_checkpoints(folder: str) -> list[str]:
    return [name for name in _find(folder, [_STEPS]) if _is_our_model(os.path.join(folder, name))]


def _unrecorded_files(folder: str) -> list[str]:
    """Our files by their contents. The first releases kept no record, and `cp out/* elsewhere` drops it."""
    ours = _our_checkpoints(folder)
    if _is_our_model(folder):
        ours += _find(folder, MODEL)
    inner_runs = [os.path.join(folder, name) for name in _find(folder, [_TRIAL, _RESTARTS])]
    has_run = bool(ours or _find(folder, [files.LOCK]) or any(map(_our_checkpoints, inner_runs)))
    if has_run:
        ours += _find(folder, {*_PROGRESS, _CACHE} - {_STEPS})
    if has_run and _find(folder, ["predictions*.jsonl", "predictions*.conll", "nbest_predictions.json"]):
        ours += _find(folder, _PREDICTIONS)
    if "global_step" in _read_object(folder, "metrics.json") and _find(folder, ["eval_results.txt"]):
        ours += _find(folder, _REPORT)
    return [name for name in ours if name not in ("starts.csv", "report.html")]  # Users have such files too.


def _is_our_model(folder: str) -> bool:
    notes = _read_object(folder, "config.json").get("bert_tf")
    return isinstance(notes, dict) and "format_version" in notes and "export" not in notes


def _read_record(folder: str) -> list[str] | None:
    record = _read_object(folder, RECORD)
    if record.get("format_version", 0) > _RECORD_VERSION:
        raise UserError(f"{folder} was written by a newer bert-tf. Upgrade, or choose another --output_dir.")
    return record.get("files")


def _write_record(folder: str, patterns: Iterable[str]) -> None:
    record = {"format_version": _RECORD_VERSION, "files": sorted(set(patterns))}
    files.write_json(os.path.join(folder, RECORD), record)


def _read_object(folder: str, name: str) -> dict[str, Any]:
    """A file's JSON object. It is empty if the file is missing or holds anything else."""
    try:
        with files.open_bytes(os.path.join(folder, name)) as file:
            value = json.load(file)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _find(folder: str, patterns: Iterable[str]) -> list[str]:
    """The names in `folder` that match the patterns."""
    found: set[str] = set()
    for pattern in patterns:
        inner, name = posixpath.split(pattern)
        if files.gfile.exists(os.path.join(folder, pattern)):  # The disk decides whether letter case matters.
            found.add(pattern)
        elif "*" in name or "[" in name:
            matches = fnmatch.filter(files.list_folder(os.path.join(folder, inner)), name)
            found.update(posixpath.join(inner, match) for match in matches)
    return sorted(found)


def _paths(sources: Iterable[Any]) -> list[str]:
    """Each source as it stands, and all that it names if it is read as globs with commas between."""
    paths: list[str] = []
    for source in sources:
        if isinstance(source, list | tuple):
            paths += _paths(source)
        elif isinstance(source, str) and source == "-":
            # Standard input may be a file. It may also be closed, or have no descriptor.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                paths.append(f"/dev/fd/{sys.stdin.fileno()}")
        elif isinstance(source, str | os.PathLike) and source:
            source = files.without_local_scheme(os.path.expanduser(source))
            paths.append(source)
            if not files.gfile.exists(source):
                for part in source.split(","):
                    paths += files.glob(os.path.expanduser(part.strip()))
    return paths


def _lies_in(path: str, place: str) -> bool:
    """Whether `path` is `place` or lies beneath it, however the two are spelt or linked."""
    if not (files.is_local(path) and files.is_local(place)):
        return f"{posixpath.normpath(path)}/".startswith(f"{posixpath.normpath(place)}/")
    if not os.path.exists(place):  # As with a model's name on the Hub.
        return False
    # A folder's file may be a link to somewhere else, as in the Hub's cache, so both ends of a link count.
    given = Path(path)
    ends = (Path(os.path.realpath(given)), Path(os.path.realpath(given.parent), given.name))
    return any(os.path.exists(each) and each.samefile(place) for end in ends for each in (end, *end.parents))


def _is_part_of(path: str, model: str) -> bool:
    """Whether `path` is a file that the checkpoint `model` has, or would read if it were there."""
    if model.lower().endswith(".zip"):
        return _lies_in(path, model)
    folder = model
    if not files.gfile.isdir(model):  # One of a checkpoint's files, or the prefix of a TensorFlow checkpoint.
        if not (files.gfile.exists(model) or files.gfile.exists(f"{model}.index")):
            return False
        folder = os.path.dirname(model) or "."
    if not _lies_in(path, folder):
        return False
    if files.gfile.exists(path):
        # Checkpoints have many formats, but none of them has a table.
        target = os.path.realpath(path) if files.is_local(path) else path
        return not target.lower().endswith((*_TABLE_ENDINGS, ".npy"))
    is_beside_config = _lies_in(folder, os.path.dirname(path) or ".")
    return is_beside_config and any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in MODEL)


def _count_sheets(path: str) -> int:
    if not (path.lower().endswith(".xlsx") and files.gfile.exists(path)):
        return 0
    try:
        with files.open_bytes(path) as file, zipfile.ZipFile(file) as workbook:
            return len(fnmatch.filter(workbook.namelist(), "xl/*sheets/*.xml"))
    except zipfile.BadZipFile:
        return 0
