"""Fine-tunes, scores and runs a classifier or regressor, on GLUE, XNLI or your own files.

  bert-tf run_classifier --init_checkpoint=google-bert/bert-base-uncased \\
      --train_file=reviews.csv --do_train --do_eval --output_dir=out
"""

import dataclasses
from typing import TYPE_CHECKING

from bert_tf.binaries import table_flags, training_flags
from bert_tf.binaries.flagset import Define, Flags, fill, refuse
from bert_tf.data.cells import key
from bert_tf.errors import UserError

if TYPE_CHECKING:
    from bert_tf.checkpoints.checkpoint import Checkpoint
    from bert_tf.data.glue import GlueTask
    from bert_tf.data.rows import Splits

TASK_NAMES = ("CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI", "QNLI", "RTE", "WNLI", "XNLI")
_OWN_FILES = ("train_file", "eval_file", "predict_file")


def define_flags(define: Define) -> None:
    define.string("task_name", None, f"One of {', '.join(TASK_NAMES)}, in any letter case.")
    define.string("data_dir", None, "The folder of that task's official files. Without it, TFDS is used.")
    define.string("tfds_data_dir", None, "The folder of TFDS's prepared data sets.")
    define.string("xnli_language", "zh", "XNLI's language.")
    define.string("train_file", None, "Your own labelled CSV, TSV, JSON Lines or xlsx file.")
    define.string(
        "eval_file", None, "The same, to score on. Without it, a tenth of --train_file is held out."
    )
    define.string("predict_file", None, "The same, to label.")
    table_flags.define_table_flags(define)
    training_flags.define_truncation_flag(define)
    training_flags.define_fine_tuning_flags(define)


def check_flags(flags: Flags) -> None:
    training_flags.check_training_flags(flags)
    if flags.task_name:
        if key(flags.task_name) not in map(key, TASK_NAMES):
            raise UserError(
                f"--task_name={flags.task_name} is not one of {', '.join(TASK_NAMES)}. "
                "For your own data, give --train_file."
            )
        refuse(flags, [*_OWN_FILES, *table_flags.TABLE_FLAGS], "with --task_name")
        return
    refuse(flags, ["data_dir", "tfds_data_dir", "xnli_language"], "without --task_name")
    training_flags.require(flags, "train_file", flags.do_train, "Without --task_name, --do_train")
    training_flags.require(
        flags, "eval_file", flags.do_eval and not flags.do_train, "Without --do_train, --do_eval"
    )
    training_flags.require(flags, "predict_file", flags.do_predict, "--do_predict")


def main(flags: Flags) -> None:
    from bert_tf.binaries import launch
    from bert_tf.data.glue import find_task
    from bert_tf.tasks.classification import Classification
    from bert_tf.tasks.task import Evaluation, Infer
    from bert_tf.training.predictions import write_classifications

    glue = find_task(flags.task_name) if flags.task_name else None
    official = glue.metrics if glue else ()
    with launch.open_job(flags) as job:
        start = launch.starting_point(flags)
        splits = _read(flags, glue, start)
        options = training_flags.task_options(flags, "truncation") | dataclasses.asdict(splits.schema)
        task = Classification.for_checkpoint(start, **options)
        eval_sets = {name: task.examples(rows) for name, rows in splits.eval.items()}

        def evaluate(infer: Infer) -> Evaluation:
            scored = {name: task.evaluate(examples, infer, official) for name, examples in eval_sets.items()}
            first = scored.pop("")
            others = {
                f"{name}_{metric}": value for name in scored for metric, value in scored[name].metrics.items()
            }
            return dataclasses.replace(first, metrics=first.metrics | others)

        if flags.do_train:
            launch.fine_tune(job, flags, task, start, task.examples(splits.train), evaluate)
        else:
            job.load(task, start)
        if flags.do_eval:
            job.report(evaluate(job.infer(flags.eval_batch_size)), prefix="eval_")
        for name, rows in splits.test.items():
            answers = task.answer((row._asdict() for row in rows), job.infer(flags.predict_batch_size))
            write_classifications(job, answers, task.schema, rows, glue, name)


def _read(flags: Flags, glue: "GlueTask | None", start: "Checkpoint") -> "Splits":
    from bert_tf.data.glue import load_glue
    from bert_tf.data.own_files import load_own_files
    from bert_tf.data.tables import TableOptions
    from bert_tf.tasks.classification import known_schema

    scores = flags.do_eval or training_flags.evaluates_in_training(flags)
    if glue:
        where = {
            name: flags[name].value for name in ("data_dir", "tfds_data_dir", "xnli_language", "encoding")
        }
        return load_glue(glue, **where, train=flags.do_train, eval=scores, test=flags.do_predict)
    train_file, eval_file, predict_file = training_flags.files_to_read(flags)
    return load_own_files(
        train_file=train_file,
        eval_file=eval_file,
        predict_file=predict_file,
        options=fill(TableOptions, flags),
        known=None if flags.do_train else known_schema(start, pair=bool(flags.text_b_column)),
        hold_out=scores,
        seed=flags.random_seed,
    )
