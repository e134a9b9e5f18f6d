"""Opening pretraining input: text, which gets new pairs and masks each epoch, or records."""

import collections
import logging
from collections.abc import Sequence

from bert_tf.data.hosts import Hosts
from bert_tf.errors import UserError
from bert_tf.options.data import CorpusOptions, InstanceOptions
from bert_tf.pretraining import records, shard_names
from bert_tf.pretraining.corpus import Corpus, expand
from bert_tf.pretraining.examples import Source
from bert_tf.pretraining.record_source import RecordSource
from bert_tf.pretraining.text_source import TextSource
from bert_tf.text.tokenizer import TextTokenizer

log = logging.getLogger(__name__)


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
            log.info("%s is named %d times, and is read as often in each epoch.", name, count)
    found = [records.FileFacts(*facts) for facts in hosts.map(reader.inspect, names)]
    record_files = [file for file in found if file.holds_records]
    if not record_files:
        corpus = Corpus(names, corpus_options or CorpusOptions(), hosts)
        return TextSource(corpus, tokenizer, options, seed, cache_dir=cache_dir, hosts=hosts)
    for file in found:
        if file.is_empty:
            log.warning("%s is empty.", file.name)
        elif not file.holds_records:
            raise UserError(
                f"--input_file names both records ({record_files[0].name}) and something else ({file.name}). "
                "Narrow it to records or to text."
            )
    settings = {file.name: file.settings for file in record_files}
    shard_names.check_sets(settings, must_be_whole=not set(names) <= set(patterns))
    return RecordSource(record_files, reader, seed, hosts)
