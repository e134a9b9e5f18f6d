"""Fine-tunes, scores and runs question answering, on SQuAD 1.1 or 2.0 or data in their format.

  bert-tf run_squad --init_checkpoint=google-bert/bert-base-uncased --do_train --do_predict \\
      --train_file=train-v1.1.json --predict_file=dev-v1.1.json --output_dir=out
"""

import dataclasses
import functools
import logging

from bert_tf.binaries import training_flags
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

TASK_FLAGS = (
    "doc_stride",
    "max_query_length",
    "max_answer_length",
    "version_2_with_negative",
    "null_score_diff_threshold",
)


def define_flags(define: Define) -> None:
    define.string("train_file", None, "A JSON file in SQuAD's format, or tfds:squad/v1.1:train.")
    define.string("predict_file", None, "The questions to answer. If they have answers, they are scored too.")
    define.string("tfds_data_dir", None, "The folder of TFDS's prepared data sets.")
    define.encoding()
    define_task_flags(define)
    define.integer("n_best_size", 20, "Answers for each question in nbest_predictions.json.")
    define.boolean(
        "store_best_threshold", False, "Keep the best null threshold on --predict_file in the model."
    )
    define.boolean("verbose_logging", False, "Log every question's answer.")
    training_flags.define_fine_tuning_flags(define, max_seq_length=384)


def define_task_flags(define: Define) -> None:
    define.integer("doc_stride", 128, "Tokens between the starts of two windows on a long context.")
    define.integer("max_query_length", 64, "A longer question is cut to this many tokens.")
    define.integer("max_answer_length", 30, "The most tokens in an answer.")
    define.boolean("version_2_with_negative", False, "Some questions have no answer, as in SQuAD 2.0.")
    define.real(
        "null_score_diff_threshold",
        0.0,
        "Give no answer if that outscores the best span by more.",
        minimum=None,
    )


def check_flags(flags: Flags) -> None:
    training_flags.check_training_flags(flags)
    training_flags.require(flags, "train_file", flags.do_train, "--do_train")
    training_flags.require(flags, "predict_file", _predicts(flags), "Prediction or evaluation")
    if flags.store_best_threshold and not (flags.do_predict or flags.do_eval):
        raise UserError("--store_best_threshold needs --do_predict.")


def main(flags: Flags) -> None:
    from bert_tf.binaries import launch
    from bert_tf.data.squad import read_squad
    from bert_tf.tasks.squad import Squad

    read = functools.partial(read_squad, encoding=flags.encoding, tfds_data_dir=flags.tfds_data_dir)
    training_flags.note_unused(flags, "train_file", flags.do_train, "do_train")
    training_flags.note_unused(flags, "predict_file", _predicts(flags), "do_predict")
    with launch.open_job(flags) as job:
        start = launch.starting_point(flags)
        task = Squad.for_checkpoint(start, **training_flags.task_options(flags, *TASK_FLAGS))
        questions = read(flags.predict_file) if _predicts(flags) else []
        scores = flags.do_eval or flags.store_best_threshold or training_flags.evaluates_in_training(flags)
        task.check(questions)
        if scores and not any(question.answers or question.is_impossible for question in questions):
            raise UserError(
                f"{flags.predict_file} has no answers to score against. Use only --do_predict with it."
            )
        if flags.store_best_threshold and not task.version_2_with_negative:
            raise UserError("--store_best_threshold needs --version_2_with_negative.")

        evaluate = functools.partial(task.evaluate, questions, n_best_size=flags.n_best_size)
        if flags.do_train:
            launch.fine_tune(job, flags, task, start, task.examples(read(flags.train_file)), evaluate)
        else:
            job.load(task, start)
        if flags.do_predict or flags.do_eval:
            evaluation = evaluate(
                job.infer(flags.predict_batch_size if flags.do_predict else flags.eval_batch_size)
            )
            job.report(evaluation)
            if flags.verbose_logging:
                log.info("%s", evaluation.files["predictions.json"])
            if flags.store_best_threshold:
                job.task = dataclasses.replace(
                    task, null_score_diff_threshold=evaluation.metrics["best_threshold"]
                )
                job.publish()


def _predicts(flags: Flags) -> bool:
    return flags.do_predict or flags.do_eval or training_flags.evaluates_in_training(flags)
