"""Classifies, answers, tags, chooses, embeds or fills [MASK].

  bert-tf predict --init_checkpoint=out --text='A charming film.'
  bert-tf predict --init_checkpoint=out --input_file=reviews.csv --output_file=labels.xlsx

The model may be an export, such as serving/reviews/1.
With no input flag it reads standard input: a JSON object or a text on each line, with ` ||| ` between
the parts of a pair, a question and its context, or a context and its choices.
"""

import contextlib
import itertools
import sys
from typing import Any

from bert_tf.binaries import answer_flags
from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions, check_all_exist
from bert_tf.options.fields import fill, options_of, refuse
from bert_tf.options.model import DeviceOptions, ModelOptions

_INPUT_FLAGS = {
    "text": "text",
    "text_b": "text_b",
    "question": "question",
    "context": "context",
    "choices": "choice",
}


def define_flags(define: Define) -> None:
    define.options(ModelOptions, required=["init_checkpoint"])
    define.repeated("text", "A text. Repeat the flag for more.")
    define.repeated("text_b", "The second text of each pair.")
    define.repeated("question", "A question about --context. Repeat the flag for more.")
    define.repeated("context", "The passage that holds the answer, or that the choices continue.")
    define.repeated("choice", "One of the choices. Repeat the flag for each.")
    define.string("input_file", None, "A table or a text file of inputs, or a glob of several.")
    define.string(
        "output_file",
        None,
        "A .csv, .tsv, .xlsx or .parquet file. Any other, and standard output, gets JSON Lines.",
    )
    define.integer(
        "batch_size",
        32,
        "Sequences at once. It changes no result. With 1, each line is answered as it arrives.",
    )
    answer_flags.define_answer_flags(define)
    define.options(TableOptions)
    define.options(DeviceOptions)


def check_flags(flags: Flags) -> None:
    fill(DeviceOptions, given(flags)).check()
    check_all_exist(flags.input_file)
    if (flags.output_file or "").lower().endswith((".xls", ".ods", ".arrow", ".feather")):
        raise UserError("--output_file may be .jsonl, .csv, .tsv, .xlsx or .parquet. Name one of those.")
    refuse(
        given(flags),
        ["label_column", "problem_type", "decimal_mark", "label_names", "missing_labels"],
        "in prediction",
    )
    if given(flags, *_INPUT_FLAGS.values()):
        refuse(given(flags), ["input_file", *options_of(TableOptions)], "when the inputs are given as flags")


def main(flags: Flags) -> None:
    from bert_tf import files
    from bert_tf.checkpoints.loading import load_to_answer
    from bert_tf.data import formats, output_tables
    from bert_tf.data.records import OTHERS, read_records
    from bert_tf.devices.strategy import Devices
    from bert_tf.export.loaded_task import ExportedTask, LoadedTask
    from bert_tf.tasks.answering import CHUNK_SIZE
    from bert_tf.tasks.base import trained_columns
    from bert_tf.tasks.predictions import as_cells, with_columns

    if flags.output_file:
        files.check_outputs([flags.output_file], formats.expand(flags.input_file or "-"))
    devices = Devices(fill(DeviceOptions, given(flags)))
    checkpoint = load_to_answer(fill(ModelOptions, given(flags)))
    if checkpoint.export:
        refuse(given(flags), options_of(DeviceOptions), "on an export")
    masks = ("[MASK]", checkpoint.tokenizer_spec.special.mask)
    fills = checkpoint.task == "pretraining" and any(
        mask in text for text in flags.text or () for mask in masks
    )
    task = answer_flags.task_from_flags(flags, checkpoint, default="fill_mask" if fills else None)
    options = fill(TableOptions, given(flags), trained_columns=trained_columns(type(task), checkpoint))
    names, chunk_size = list(task.input_specs), CHUNK_SIZE
    if given(flags, *_INPUT_FLAGS.values()):
        inputs: Any = _from_flags(flags, names)
    elif flags.input_file not in (None, "-"):
        # Finds a bad row before the work.
        for _ in read_records(flags.input_file, options, names):
            pass
        inputs = read_records(flags.input_file, options, names)
    else:
        inputs = read_records("-", options, names)
        chunk_size = 1 if sys.stdin.isatty() else flags.batch_size

    loaded: ExportedTask | LoadedTask
    if checkpoint.export:
        loaded = ExportedTask(task, checkpoint, flags.batch_size)
    else:
        loaded = LoadedTask(task, checkpoint, devices, flags.batch_size)
    checkpoint.weights.clear()
    to_file = flags.output_file and devices.is_chief
    inputs, again = itertools.tee(inputs)
    answered = zip(loaded.answer(inputs, chunk_size), again, strict=True)
    if to_file and flags.output_file.lower().endswith(output_tables.EXTENSIONS):
        rows = (
            with_columns(
                {name: record[name] for name in names} | as_cells(answer, bool(getattr(task, "top_k", None))),
                record.get(OTHERS, {}),
            )
            for answer, record in answered
        )
        output_tables.write_records(flags.output_file, rows)
        return
    with files.writing(flags.output_file) if to_file else contextlib.nullcontext() as file:
        for answer in (with_columns(answer, record.get(OTHERS, {})) for answer, record in answered):
            if file:
                file.write(files.to_json(answer) + "\n")
            elif devices.is_chief:
                print(files.to_json(answer), flush=True)


def _from_flags(flags: Flags, names: list[str]) -> list[dict[str, Any]]:
    """A flag that is given once goes with every value of the other."""
    wanted = [_INPUT_FLAGS[name] for name in names]
    if set(given(flags, *_INPUT_FLAGS.values())) != set(wanted):
        hint = " Add --pair if it was trained on pairs." if flags.text_b and names == ["text"] else ""
        raise UserError(f"This model takes {' and '.join(f'--{name}' for name in wanted)}.{hint}")
    columns = {name: [flags.choice] if name == "choices" else flags[name].value for name in names}
    count = max(map(len, columns.values()))
    if any(len(values) not in (1, count) for values in columns.values()):
        raise UserError(f"Give --{wanted[0]} and --{wanted[1]} equally often, or one of them once.")
    return [{name: values[row % len(values)] for name, values in columns.items()} for row in range(count)]
