"""Pretrains on raw text or on records, from nothing or from any checkpoint.

  bert-tf run_pretraining --input_file='corpus/*' --bert_config_file=configs/tiny.json \\
      --vocab_file=vocab.txt --do_train --output_dir=out

The defaults below are those of --recipe=original. --recipe=auto chooses its own, and logs them.
"""

import dataclasses
import os

from bert_tf.binaries import corpus_flags, training_flags
from bert_tf.binaries.flagset import Define, Flags, fill, given, refuse
from bert_tf.errors import UserError


def define_flags(define: Define) -> None:
    define.strings("input_file", None, f"Records or text. {corpus_flags.INPUT_HELP}", required=True)
    define.strings(
        "eval_file",
        None,
        "Records or text to score on. The default is --input_file, or under auto a held-out part.",
    )
    define.choice(
        "recipe",
        None,
        ["auto", "original"],
        "auto chooses the settings that no flag gives from the model and the corpus. original has the paper's. "
        "The default is auto for text, and original for records.",
    )
    corpus_flags.define_corpus_flags(define)
    define.integer("num_train_steps", 100_000, "Updates in all.")
    define.real("num_train_epochs", None, "Passes over the corpus, in place of --num_train_steps.")
    define.integer("num_warmup_steps", 10_000, "Updates over which the rate rises from 0.", minimum=0)
    define.real(
        "decay_proportion",
        1.0,
        "The last share of the steps, over which the rate falls to 0.",
        minimum=1e-6,
        maximum=1,
    )
    define.real("adam_beta_2", 0.999, "The decay of Adam's second moment.", maximum=0.999999)
    define.real("dropout", None, "The rate in this run alone. The config keeps its own.", maximum=0.99)
    define.choice(
        "initialization",
        "random",
        ["random", "corpus"],
        "A new model's weights. With corpus, embeddings start from its statistics and some heads look at neighbours.",
    )
    define.string(
        "add_words", None, "Add this many of the corpus's words to the vocabulary, or a file's: one a line."
    )
    define.integer("max_eval_steps", 100, "Score at most this many batches of --eval_batch_size.")
    define.boolean("next_sentence", True, "Train next-sentence prediction too.")
    define.boolean(
        "left_to_right", False, "Predict each token from those before it, in place of masked ones."
    )
    training_flags.define_training_flags(define)


def check_flags(flags: Flags) -> None:
    training_flags.check_training_flags(flags)
    if len(given(flags, "num_train_steps", "num_train_epochs")) == 2:
        raise UserError("--num_train_steps and --num_train_epochs both give the length. Leave one out.")
    if flags.init_checkpoint and flags.initialization == "corpus":
        raise UserError("--initialization=corpus is for a new model. Leave out it or --init_checkpoint.")
    if not flags.do_train:
        refuse(flags, ["add_words"], "without --do_train")
    if words := flags.add_words:
        flags.add_words = words = os.path.expanduser(words.strip())
        if not (int(words) if words.isdecimal() else "://" in words or os.path.exists(words)):
            raise UserError(f"--add_words={words} is neither a whole number from 1 nor a file.")


def main(flags: Flags) -> None:
    from bert_tf.binaries import launch
    from bert_tf.data.pretraining import corpus
    from bert_tf.data.pretraining.examples import InstanceOptions
    from bert_tf.tasks.pretraining import Pretraining
    from bert_tf.training.added_words import add_words
    from bert_tf.training.pretraining_run import PretrainingRun, Request
    from bert_tf.training.recipes import PretrainingRecipe

    corpus_options, word_metrics = fill(corpus.CorpusOptions, flags), dict[str, float]()
    with launch.open_job(flags) as job:
        start = launch.starting_point(flags)
        start = dataclasses.replace(
            start, config=dataclasses.replace(start.config, **given(flags, "left_to_right"))
        )
        if flags.add_words:
            text = corpus.Corpus(corpus.expand(flags.input_file), corpus_options, job.devices.hosts)
            start, word_metrics = add_words(start, flags.add_words, text)
        left_to_right = start.config.left_to_right
        task = Pretraining.for_checkpoint(
            start, max_seq_length=flags.max_seq_length, **given(flags, "next_sentence")
        )
        if left_to_right and task.next_sentence:
            raise UserError(
                "The paper's left-to-right model has no next-sentence loss. Add --next_sentence=false."
            )
        request = fill(
            Request,
            flags,
            corpus=corpus_options,
            instances=fill(
                InstanceOptions, flags, next_sentence=task.next_sentence, masked=not left_to_right
            ),
            options=launch.train_options(flags, default_eval_steps=flags.save_checkpoints_steps),
            eval_examples=flags.max_eval_steps * flags.eval_batch_size,
            given=given(
                flags, "num_train_epochs", *(field.name for field in dataclasses.fields(PretrainingRecipe))
            ),
        )
        run = PretrainingRun(job, task, start, request)
        scores = flags.do_eval or training_flags.evaluates_in_training(flags)
        if not (run.input.is_text or (scores and run.eval_source.is_text)):
            refuse(flags, corpus_flags.TEXT_ONLY_FLAGS, "on records, which are already masked")
        if flags.do_train:
            run.train()
        else:
            run.load()
        if flags.do_eval or run.reports_always:
            run.report(word_metrics)
