"""Fine-tunes, scores and runs a named-entity tagger, on CoNLL files.

  bert-tf run_ner --init_checkpoint=google-bert/bert-base-cased --do_train --do_eval \\
      --train_file=eng.train --eval_file=eng.testa --output_dir=out
"""

import functools

from bert_tf.binaries import training_flags
from bert_tf.binaries.flagset import Define, Flags, refuse
from bert_tf.errors import UserError

FEATURE_LAYERS = ("embeddings", "last", "second_to_last", "sum_last_four", "concat_last_four", "sum_all")


def define_flags(define: Define) -> None:
    define.string("train_file", None, "A CoNLL file in IOB1, IOB2 or BIOES, or tfds:conll2003:train.")
    define.string("eval_file", None, "The same, to score on.")
    define.string("predict_file", None, "The same, to tag. It needs no tags.")
    define.string("tfds_data_dir", None, "The folder of TFDS's prepared data sets.")
    define.encoding()
    define.boolean(
        "document_context", False, "Let each sentence see its document. A model remembers its own."
    )
    define.choice(
        "feature_layers", None, FEATURE_LAYERS, "Freeze the encoder, and train a BiLSTM on these layers."
    )
    training_flags.define_fine_tuning_flags(define)


def check_flags(flags: Flags) -> None:
    training_flags.check_training_flags(flags)
    training_flags.check_file_flags(flags)
    freezes = flags.do_train and flags.feature_layers
    training_flags.require(flags, "init_checkpoint", freezes, "--feature_layers freezes the encoder, so it")
    if flags.feature_layers:
        refuse(flags, ["bilstm"], "with --feature_layers, which has its own")


def main(flags: Flags) -> None:
    from bert_tf.binaries import launch
    from bert_tf.data.conll import read_conll
    from bert_tf.tasks import catalog
    from bert_tf.tasks.feature_tagging import FeatureTagging
    from bert_tf.tasks.tagging import Tagging, labels_of, sentences_of
    from bert_tf.training.predictions import write_tags

    with launch.open_job(flags) as job:
        paths = training_flags.files_to_read(flags)
        train, dev, test = (
            read_conll(path, flags.encoding, flags.tfds_data_dir) if path else [] for path in paths
        )
        start = launch.starting_point(flags)
        options = training_flags.task_options(flags, "document_context", "feature_layers")
        if flags.do_train:
            options["labels"] = labels_of(train)
            if len(options["labels"]) == 1:
                raise UserError(
                    f"{flags.train_file} has no entities to learn. Check that its last column holds the tags."
                )
        task = catalog.text_task(start, Tagging.name, **options)
        assert isinstance(task, Tagging)
        if not flags.do_train:
            job.load(task, start)
        train_examples, dev_examples = (
            task.examples(documents) if documents else {} for documents in (train, dev)
        )

        if flags.do_train and isinstance(task, FeatureTagging):
            job.load(task, start, for_training=True)
            infer = job.infer(flags.eval_batch_size, task.features)
            train_examples = task.with_features(train_examples, infer)
            dev_examples = dev_examples and task.with_features(dev_examples, infer)
        evaluate = functools.partial(task.evaluate, dev, dev_examples)
        if flags.do_train:
            launch.fine_tune(job, flags, task, start, train_examples, evaluate)
        if flags.do_eval:
            job.report(evaluate(job.infer(flags.eval_batch_size)), prefix="eval_")
        if flags.do_predict:
            examples = task.examples(test, labelled=False)
            tags = task.tags(test, examples, job.infer(flags.predict_batch_size)(examples))
            write_tags(job, sentences_of(test), tags)
