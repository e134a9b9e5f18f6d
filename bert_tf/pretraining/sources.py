"""Opening pretraining input: text, which gets new pairs and masks each epoch, or records."""

import collections
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from bert_tf import files
from bert_tf.data.hosts import Hosts
from bert_tf.data.tfds import is_tfds
from bert_tf.errors import UserError
from bert_tf.options.data import CorpusOptions, InstanceOptions
from bert_tf.pretraining import records, shard_names
from bert_tf.pretraining.corpus import Corpus, expand
from bert_tf.pretraining.examples import Source
from bert_tf.pretraining.fingerprints import digest, sample_file
from bert_tf.pretraining.record_source import RecordSource
from bert_tf.pretraining.text_source import TextSource
from bert_tf.text.tokenizer import TextTokenizer

logger = logging.getLogger(__name__)


def open_source(
    patterns: Sequence[str],
    tokenizer: TextTokenizer,
    options: InstanceOptions,
    seed: int,
    corpus_options: CorpusOptions | None = None,
    *,
    cache_dir: str | None = None,
    hosts: Hosts | None = None,
) -> Source:
    """Opens text or records, whichever the files hold.

    `cache_dir` keeps the tokenized text, so that a resumed run starts at once. All `hosts` must see it.
    """
    names, reader, hosts = expand(patterns), records.RecordReader(options, tokenizer), hosts or Hosts()
    for name, count in collections.Counter(names).items():
        if count > 1:
            logger.warning("%s is named %d times, and is read as often in each epoch.", name, count)
    found = [FileFacts(*facts) for facts in hosts.map(lambda name: _inspect(name, reader), names)]
    record_files = [file for file in found if file.holds_records]
    if not record_files:
        corpus = Corpus(names, corpus_options or CorpusOptions(), hosts)
        return TextSource(corpus, tokenizer, options, seed, cache_dir=cache_dir, hosts=hosts)
    for file in found:
        if not (file.holds_records or file.is_empty):
            raise UserError(
                f"--input_file names both records ({record_files[0].name}) and something else ({file.name}). "
                "Narrow it to records or to text."
            )
        if file.is_empty:
            logger.warning("%s is empty.", file.name)
    shard_names.check_complete(names, named_one_by_one=set(names) <= set(patterns))
    shard_names.check_one_run({file.name: file.stamp for file in record_files})
    return RecordSource(
        [(file.name, file.is_compressed) for file in record_files],
        digest(*(file.fingerprint for file in record_files)),
        reader,
        seed,
        hosts,
    )


class FileFacts(NamedTuple):
    name: str
    is_empty: bool = False
    holds_records: bool = False
    is_compressed: bool = False
    stamp: dict[str, Any] | None = None
    fingerprint: str = ""


def _inspect(name: str, reader: records.RecordReader) -> FileFacts:
    """Opens a file once, and reads from its start towards its end: on gs://, each jump back fetches 64 MiB."""
    if is_tfds(name):
        return FileFacts(name)
    with files.open_bytes(name) as file:
        head = file.peek()
        if not records.starts_as_records(head):
            return FileFacts(name, is_empty=not head)
        stamp = reader.check_start(name, file)
        fingerprint = sample_file(file)
        if not records.is_compressed(head):
            records.check_end(name, file, head)
    return FileFacts(name, False, True, records.is_compressed(head), stamp, fingerprint)
