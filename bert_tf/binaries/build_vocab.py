"""Learns a WordPiece vocabulary from raw text."""

import logging

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.data import CORPUS_HELP, CorpusOptions, check_exists
from bert_tf.options.fields import fill

logger = logging.getLogger(__name__)


def define_flags(define: Define) -> None:
    define.strings("input_file", None, CORPUS_HELP, required=True)
    define.string("output_file", None, "The vocab.txt to write.", required=True)
    define.integer("vocab_size", 30522, "Tokens to learn, the five special ones included.", minimum=16)
    define.boolean("do_lower_case", True, "Lower the case and strip accents, for an uncased model.")
    define.options(CorpusOptions)


def check_flags(flags: Flags) -> None:
    for pattern in flags.input_file:
        check_exists(pattern, may_be_glob=True)


def main(flags: Flags) -> None:
    from bert_tf import outputs
    from bert_tf.pretraining import corpus
    from bert_tf.text import vocabulary, vocabulary_learner

    names = corpus.expand(flags.input_file)
    outputs.check_file(flags.output_file, inputs=names)
    text = corpus.Corpus(names, fill(CorpusOptions, given(flags)))
    counts = vocabulary_learner.count_words(text.batches(), flags.do_lower_case)
    if not counts:
        raise UserError(f"There is no running text in {text}. Check --input_file and --input_format.")
    tokens = vocabulary_learner.learn_vocabulary(counts, flags.vocab_size)
    vocabulary.write_vocabulary(flags.output_file, tokens)
    logger.info("Wrote %s tokens to %s.", f"{len(tokens):,}", flags.output_file)
    if len(tokens) < flags.vocab_size:
        logger.warning("The corpus is too small for more than %d tokens.", len(tokens))
