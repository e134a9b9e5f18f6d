"""Turns raw text into masked sentence pairs, in the original's record format."""

import logging
import os

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.data import CORPUS_HELP, CorpusOptions, InstanceOptions, check_exists
from bert_tf.options.fields import fill

logger = logging.getLogger(__name__)


def define_flags(define: Define) -> None:
    define.strings("input_file", None, CORPUS_HELP, required=True)
    define.strings("output_file", None, "The record files to write, separated by commas.", required=True)
    define.string("vocab_file", None, "The model's vocab.txt.", required=True)
    define.boolean(
        "do_lower_case", None, "Lower the case and strip accents. If unset, the vocabulary decides."
    )
    define.options(CorpusOptions, InstanceOptions)
    define.integer("dupe_factor", 10, "Passes over the corpus, each with its own pairs and masks.")
    define.integer("random_seed", 12345, "The same seed and flags give the same bytes.", minimum=0)
    define.integer("num_shards", None, "Write this many files, named OUTPUT_FILE-00000-of-0000N.")
    define.integer("num_workers", None, "Threads to work with. The default is one for each core.")
    define.integer("num_machines", 1, "Machines that run this command, each writing its part of the files.")
    define.integer("machine_index", 0, "Which of those machines this is, from 0.", minimum=0)


def check_flags(flags: Flags) -> None:
    for pattern in flags.input_file:
        check_exists(pattern, may_be_glob=True)
    named = [os.path.normpath(path) for path in flags.output_file if path]
    if not named or len(set(named)) < len(flags.output_file):
        raise UserError("--output_file has an empty or repeated name. Name each file once.")
    if flags.num_shards and len(named) > 1:
        raise UserError("--num_shards makes its own names. Give --output_file a single name with it.")
    if flags.machine_index >= flags.num_machines:
        raise UserError(
            f"--machine_index counts from 0, and must be below --num_machines={flags.num_machines}."
        )
    if flags.num_machines > len(_output_paths(flags)):
        raise UserError(
            f"Each machine needs a file to write. Pass --num_shards={flags.num_machines} or more."
        )


def main(flags: Flags) -> None:
    from bert_tf import outputs
    from bert_tf.pretraining import corpus, records, shards
    from bert_tf.pretraining.text_source import TextSource
    from bert_tf.text import vocabulary
    from bert_tf.text.tokenizer import TextTokenizer

    options = fill(InstanceOptions, given(flags))
    names, paths = corpus.expand(flags.input_file), _output_paths(flags)
    wanted = range(flags.machine_index, len(paths), flags.num_machines)
    for index in wanted:
        outputs.check_file(paths[index], inputs=[*names, flags.vocab_file])
    if flags.num_shards:
        shards.check_no_other_set(flags.output_file[0], paths)
    vocab = vocabulary.read_vocabulary(flags.vocab_file)
    do_lower_case = vocabulary.is_uncased(vocab) if flags.do_lower_case is None else flags.do_lower_case
    logger.info("Tokenizing with --do_lower_case=%s.", do_lower_case)
    tokenizer = TextTokenizer(vocab, do_lower_case)

    text = corpus.Corpus(names, fill(CorpusOptions, given(flags)))
    source = TextSource(text, tokenizer, options, flags.random_seed, flags.num_workers)
    source.warn_if_masks_are_capped()
    stamp = records.make_stamp(
        tokenizer,
        options,
        dupe_factor=flags.dupe_factor,
        random_seed=flags.random_seed,
        corpus=source.checksum,
    )
    written = shards.write_shards(source, paths, wanted, flags.dupe_factor, stamp, flags.num_workers)
    for path, count in written:
        logger.info("Wrote %s records to %s.", f"{count:,}", path)


def _output_paths(flags: Flags) -> list[str]:
    count = flags.num_shards
    if not count:
        return flags.output_file
    return [f"{flags.output_file[0]}-{index:05}-of-{count:05}" for index in range(count)]
