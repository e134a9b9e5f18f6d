"""Classifies, answers, tags, chooses, embeds or fills [MASK].

  bert-tf predict --init_checkpoint=out --text='A charming film.'
  bert-tf predict --init_checkpoint=out --input_file=reviews.csv --output_file=labels.xlsx

The model may be an export, such as serving/reviews/1.
With no input flag it reads standard input: a JSON object or a text on each line, with ` ||| ` between
the parts of a pair, a question and its context, or a context and its choices.
"""

import itertools
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from bert_tf.binaries import answer_flags
from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions, check_all_exist, check_output_format
from bert_tf.options.fields import fill, options_of, refuse
from bert_tf.options.model import DeviceOptions, ModelOptions
from bert_tf.runtime.explain import explained

if TYPE_CHECKING:
    from bert_tf.checkpoints.checkpoint import Checkpoint
    from bert_tf.tasks.task import Task

COMMON_FLAGS = (
    "init_checkpoint", "text", "text_b", "question", "context", "choice", "input_file", "output_file", "batch_size",
    "task", "pair", "labels", "max_seq_length", "truncation", "top_k", "min_confidence", "pooling", "normalize",
    "prompt", "explain", "text_column", "text_b_column", "encoding",
)  # fmt: skip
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
    define.boolean("explain", False, "Add each word's weight in a classifier's answer.")
    answer_flags.define_answer_flags(define)
    define.options(TableOptions)
    define.options(DeviceOptions)


def check_flags(flags: Flags) -> None:
    fill(DeviceOptions, given(flags)).check()
    check_all_exist(flags.input_file)
    check_output_format(flags.output_file)
    refuse(
        given(flags),
        ["label_column", "problem_type", "decimal_mark", "label_names", "missing_labels"],
        "in prediction",
    )
    if given(flags, *_INPUT_FLAGS.values()):
        refuse(given(flags), ["input_file", *options_of(TableOptions)], "when the inputs are given as flags")


def main(flags: Flags) -> None:
    from bert_tf import outputs
    from bert_tf.checkpoints.loading import load_to_answer
    from bert_tf.devices.strategy import Devices
    from bert_tf.export.exported_task import ExportedTask
    from bert_tf.export.loaded_task import LoadedTask

    if flags.output_file:
        read = [flags.input_file or "-", flags.vocab_file, flags.bert_config_file]
        outputs.check_file(flags.output_file, inputs=read, models=[flags.init_checkpoint])
    devices = Devices(fill(DeviceOptions, given(flags)))
    checkpoint = load_to_answer(fill(ModelOptions, given(flags)))
    if checkpoint.export:
        refuse(given(flags), options_of(DeviceOptions), "on an export")
    masks = ("[MASK]", checkpoint.tokenizer_spec.special.mask)
    has_mask = any(mask in text for text in flags.text or () for mask in masks)
    default_task = "fill_mask" if has_mask and checkpoint.task == "pretraining" else None
    task = answer_flags.task_from_flags(flags, checkpoint, default=default_task)
    if task.name != "classification":
        refuse(given(flags), ["explain"], f"on the task {task.name}")
    inputs, chunk_size = _read_inputs(flags, task, checkpoint)

    loaded: ExportedTask | LoadedTask
    if checkpoint.export:
        loaded = ExportedTask(task, checkpoint, flags.batch_size)
    else:
        loaded = LoadedTask(task, checkpoint, devices, flags.batch_size)
    checkpoint.weights.clear()  # The model has its own copy.
    inputs, again = itertools.tee(inputs)
    answers = explained(inputs, loaded.answer) if flags.explain else loaded.answer(inputs, chunk_size)
    answered = zip(answers, again, strict=True)
    if devices.is_chief:
        _write(answered, task, flags.output_file)
    else:
        for _ in answered:  # This worker writes nothing, but the chief's batches need every worker.
            pass


def _read_inputs(flags: Flags, task: "Task", checkpoint: "Checkpoint") -> tuple[Iterable[Any], int]:
    """The inputs, and how many of them to read before the first is answered."""
    from bert_tf.data.records import read_records
    from bert_tf.tasks.answering import CHUNK_SIZE
    from bert_tf.tasks.base import trained_columns

    names, features = list(task.input_specs), getattr(task, "features", ())
    if given(flags, *_INPUT_FLAGS.values()):
        if features:
            raise UserError(
                f"This model reads {', '.join(names)}. Give --input_file, or JSON on standard input."
            )
        return _from_flags(flags, names), CHUNK_SIZE
    columns = trained_columns(type(task), checkpoint)
    options = fill(TableOptions, given(flags), trained_columns=columns, features=features)
    if flags.input_file in (None, "-"):
        return read_records("-", options, names), 1 if sys.stdin.isatty() else flags.batch_size
    for _ in read_records(flags.input_file, options, names):  # Finds a bad row before the work.
        pass
    return read_records(flags.input_file, options, names), CHUNK_SIZE


def _write(answered: Iterable[tuple[Any, Any]], task: "Task", output_file: str | None) -> None:
    """Writes each answer with the other columns of its input. A table also gets the texts."""
    from bert_tf.data import output_tables
    from bert_tf.data.records import OTHERS
    from bert_tf.tasks.predictions import as_cells, with_columns

    def as_row(answer: Any, record: Any) -> dict[str, Any]:
        texts = {name: record[name] for name in task.input_specs}
        cells = as_cells(answer, ranked=bool(getattr(task, "top_k", None)))
        return with_columns(texts | cells, record.get(OTHERS, {}))

    if output_tables.is_table(output_file):
        output_tables.write_records(str(output_file), itertools.starmap(as_row, answered))
    else:
        lines = (with_columns(answer, record.get(OTHERS, {})) for answer, record in answered)
        output_tables.write_json_lines(output_file, lines)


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
