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
    define.boolean("do_lower_case", True, "Lower the case and strip accents, as uncased models need.")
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
    from bert_tf import files
    from bert_tf.pretraining import corpus, records, shards
    from bert_tf.pretraining.text_source import TextSource
    from bert_tf.text import vocabulary
    from bert_tf.text.tokenizer import TextTokenizer

    options = fill(InstanceOptions, given(flags))
    names, paths = corpus.expand(flags.input_file), _output_paths(flags)
    files.check_outputs(paths, [*names, flags.vocab_file])
    for folder in {os.path.dirname(path) for path in paths}:
        files.check_writable(folder)
    tokenizer = TextTokenizer(flags.vocab_file, flags.do_lower_case)
    if vocabulary.is_uncased(tokenizer.vocab) != flags.do_lower_case:
        logger.warning(
            "%s looks %s. You may want --do_lower_case=%s.",
            flags.vocab_file,
            "cased" if flags.do_lower_case else "uncased",
            not flags.do_lower_case,
        )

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
    wanted = range(flags.machine_index, len(paths), flags.num_machines)
    for path, count in shards.write_shards(
        source, paths, wanted, flags.dupe_factor, stamp, flags.num_workers
    ):
        logger.info("Wrote %s records to %s.", f"{count:,}", path)
    if flags.num_shards:
        found = files.gfile.glob(f"{flags.output_file[0]}-*-of-*")
        if stale := [path for path in found if not path.endswith(f"-of-{flags.num_shards:05}")]:
            logger.warning("%s is from a run with another --num_shards. Keep it out of globs.", min(stale))


def _output_paths(flags: Flags) -> list[str]:
    if not (count := flags.num_shards):
        return flags.output_file
    return [f"{flags.output_file[0]}-{index:05}-of-{count:05}" for index in range(count)]
