"""Fine-tunes, scores and runs multiple choice, on SWAG or your own files.

  bert-tf run_swag --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --train_file=train.csv --eval_file=val.csv --output_dir=out
"""

import functools

from bert_tf.binaries import training_flags
from bert_tf.binaries.flagset import Define, Flags


def define_flags(define: Define) -> None:
    define.string("train_file", None, "SWAG's CSV, or a table of context, choice0, choice1, ... and label.")
    define.string("eval_file", None, "The same, to score on.")
    define.string("predict_file", None, "The same, to answer. It needs no labels.")
    define.encoding()
    training_flags.define_truncation_flag(define)
    training_flags.define_fine_tuning_flags(define)


def check_flags(flags: Flags) -> None:
    training_flags.check_training_flags(flags)
    training_flags.check_file_flags(flags)


def main(flags: Flags) -> None:
    from bert_tf.binaries import launch
    from bert_tf.data.swag import read_swag
    from bert_tf.tasks.multiple_choice import MultipleChoice
    from bert_tf.training.predictions import write_answers

    with launch.open_job(flags) as job:
        *labelled, predict_file = training_flags.files_to_read(flags)
        train, dev = (read_swag(path, flags.encoding) if path else [] for path in labelled)
        test = read_swag(predict_file, flags.encoding, with_labels=False) if predict_file else []
        start = launch.starting_point(flags)
        task = MultipleChoice.for_checkpoint(start, **training_flags.task_options(flags, "truncation"))
        evaluate = functools.partial(task.evaluate, task.examples(dev) if dev else {})
        if flags.do_train:
            launch.fine_tune(job, flags, task, start, task.examples(train), evaluate)
        else:
            job.load(task, start)
        if flags.do_eval:
            job.report(evaluate(job.infer(flags.eval_batch_size)), prefix="eval_")
        if flags.do_predict:
            write_answers(job, task.answer(map(vars, test), job.infer(flags.predict_batch_size)))
