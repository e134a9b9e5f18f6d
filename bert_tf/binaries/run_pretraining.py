"""Pretrains on records or on raw text, from nothing or from any checkpoint.

  bert-tf run_pretraining --input_file='corpus/*' --bert_config_file=configs/tiny.json \\
      --vocab_file=vocab.txt --do_train --do_eval --output_dir=out
"""

import dataclasses
import functools
import logging
from typing import TYPE_CHECKING

from bert_tf.binaries import corpus_flags, training_flags
from bert_tf.binaries.flagset import Define, Flags, fill, given, refuse
from bert_tf.errors import UserError

if TYPE_CHECKING:
    from bert_tf.data.batching import Examples
    from bert_tf.data.pretraining.sources import Source

log = logging.getLogger(__name__)

_EVAL_SEED = 0  # Every run is scored on the same pairs and masks.


def define_flags(define: Define) -> None:
    define.strings("input_file", None, f"Records or text. {corpus_flags.INPUT_HELP}", required=True)
    define.strings("eval_file", None, "Records or text to score on. The default is --input_file.")
    corpus_flags.define_corpus_flags(define)
    define.integer("num_train_steps", 100_000, "Updates in all.")
    define.integer("num_warmup_steps", 10_000, "Updates over which the rate rises from 0.", minimum=0)
    define.integer("max_eval_steps", 100, "Score at most this many batches of --eval_batch_size.")
    define.boolean("next_sentence", True, "Train next-sentence prediction too.")
    define.boolean(
        "left_to_right", False, "Predict each token from those before it, in place of masked ones."
    )
    training_flags.define_training_flags(define)


def check_flags(flags: Flags) -> None:
    training_flags.check_training_flags(flags)


def main(flags: Flags) -> None:
    from bert_tf.binaries import launch
    from bert_tf.data.batching import Examples, TrainingData
    from bert_tf.data.pretraining import sources
    from bert_tf.tasks.pretraining import Pretraining
    from bert_tf.training.optimizer import Recipe
    from bert_tf.training.plan import Plan

    scores = flags.do_eval or training_flags.evaluates_in_training(flags)
    training_flags.note_unused(flags, "eval_file", scores, "do_eval")
    with launch.open_job(flags) as job:
        start = launch.starting_point(flags)
        start = dataclasses.replace(
            start, config=dataclasses.replace(start.config, **given(flags, "left_to_right"))
        )
        left_to_right = start.config.left_to_right
        task = Pretraining.for_checkpoint(
            start, max_seq_length=flags.max_seq_length, **given(flags, "next_sentence")
        )
        if left_to_right and task.next_sentence:
            raise UserError(
                "The paper's left-to-right model has no next-sentence loss. Add --next_sentence=false."
            )
        instances = fill(
            sources.InstanceOptions, flags, next_sentence=task.next_sentence, masked=not left_to_right
        )
        prepare = functools.partial(task.examples, left_to_right=left_to_right)

        def open_source(patterns: list[str], seed: int) -> sources.Source:
            cache = job.path("cache") if job.devices.is_chief and flags.do_train else None
            return sources.open_source(
                patterns, task.tokenizer, instances, seed, fill(sources.CorpusOptions, flags), cache_dir=cache
            )

        training = open_source(flags.input_file, flags.random_seed) if flags.do_train else None
        scoring = open_source(flags.eval_file or flags.input_file, _EVAL_SEED) if scores else None
        if not any(source and source.is_text for source in (training, scoring)):
            refuse(flags, corpus_flags.TEXT_ONLY_FLAGS, "on records, which are already masked")
        held: Examples = (
            prepare(_first(scoring, flags.max_eval_steps * flags.eval_batch_size)) if scoring else {}
        )
        evaluate = functools.partial(task.evaluate, held)

        if training:
            if not (training.is_text or task.next_sentence):
                log.warning("Records keep their random pairs without --next_sentence. Text has none.")
            if flags.num_warmup_steps > flags.num_train_steps:
                log.warning("The run ends before its warm-up does. Lower --num_warmup_steps.")
            fingerprint = f"{training.fingerprint} {list(dataclasses.astuple(instances))}"
            data = TrainingData(lambda epoch, skip: map(prepare, training.chunks(epoch, skip)), fingerprint)
            options = launch.train_options(flags, default_eval_steps=flags.save_checkpoints_steps)
            job.train(Plan(task, start, data, fill(Recipe, flags), options, evaluate))
        else:
            job.load(task, start)
        if flags.do_eval:
            job.report(evaluate(job.infer(flags.eval_batch_size)))


def _first(source: "Source", limit: int) -> "Examples":
    from bert_tf.data import batching

    chunks = []
    for chunk in source.chunks(epoch=0):
        chunks.append(chunk)
        if sum(map(batching.count, chunks)) >= limit:
            break
    return batching.select(batching.concatenate(chunks), slice(limit))
