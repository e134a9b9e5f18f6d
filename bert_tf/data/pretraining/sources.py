"""Where pretraining examples come from: text, with fresh pairs and masks each epoch, or records."""

import collections
import hashlib
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.data.batching import Examples, concatenate, select
from bert_tf.data.pretraining import pairs, records, store
from bert_tf.data.pretraining.corpus import Corpus, CorpusOptions, expand
from bert_tf.data.pretraining.examples import InstanceOptions
from bert_tf.data.pretraining.masking import Masker, unmask
from bert_tf.data.tfds import is_tfds
from bert_tf.errors import UserError
from bert_tf.text import vocabulary
from bert_tf.text.tokenizer import Tokenizer

__all__ = ["CorpusOptions", "Examples", "InstanceOptions", "Source", "TextSource", "open_source"]

logger = logging.getLogger(__name__)

# These four decide which example comes when. Changing one moves the place at which a run resumes.
SEQUENCES_PER_BLOCK = 64
BLOCKS_PER_CHUNK = 192
RECORDS_PER_CHUNK = 16_384
FILES_PER_CHUNK = 16


class Source(Protocol):
    is_text: bool
    fingerprint: str  # Of the content alone, from its size and samples: not of its folder or dates.

    def chunks(self, epoch: int, skip: int = 0) -> Iterator[Examples]:
        """An epoch's examples in shuffled chunks, less the first `skip`. The seed and epoch decide them."""


def open_source(
    patterns: Sequence[str],
    tokenizer: Tokenizer,
    options: InstanceOptions,
    seed: int,
    corpus_options: CorpusOptions | None = None,
    *,
    cache_dir: str | None = None,
) -> Source:
    """Opens text or records, whichever the files hold.

    `cache_dir` is a local folder that keeps the tokenized text, so that a resumed run starts at once.
    """
    names = expand(patterns)
    record_files = [name for name in names if not is_tfds(name) and records.holds_records(name)]
    if not record_files:
        corpus = Corpus(names, corpus_options or CorpusOptions())
        return TextSource(corpus, tokenizer, options, seed, cache_dir=cache_dir)
    for name in sorted(set(names) - set(record_files)):
        if is_tfds(name) or files.gfile.stat(name).length:
            raise UserError(
                f"--input_file names both records ({record_files[0]}) and something else ({name}). "
                "Narrow it to records or to text."
            )
        logger.warning("%s is empty.", name)
    return RecordSource(record_files, records.RecordReader(options, tokenizer), seed)


class TextSource:
    """Each chunk is made of blocks of text from all over the corpus."""

    is_text = True

    def __init__(
        self,
        corpus: Corpus,
        tokenizer: Tokenizer,
        options: InstanceOptions,
        seed: int,
        workers: int | None = None,
        cache_dir: str | None = None,
    ) -> None:
        self.options, self.seed = options, seed
        self._markers = tokenizer.id_of(vocabulary.CLS), tokenizer.id_of(vocabulary.SEP)
        self._masker = Masker(tokenizer, options)
        self.fingerprint = _digest(
            corpus.options.text_field, *(_sample_part(corpus, *p) for p in corpus.parts)
        )
        name = _digest(
            store.VERSION, self.fingerprint, corpus.options.encoding, tokenizer.vocab, tokenizer.do_lower_case
        )
        cache = os.path.join(cache_dir, f"{name}.tokens") if cache_dir and files.is_local(cache_dir) else None
        file = store.save(store.encode(corpus, tokenizer, workers), cache)
        self._store = store.TokenStore(file, SEQUENCES_PER_BLOCK * options.max_seq_length)
        self._report(corpus)

    def chunks(self, epoch: int, skip: int = 0) -> Iterator[Examples]:
        chunks = split_into_chunks(self.shuffled_blocks(epoch))
        for index in range(skip, len(chunks)):
            yield self.examples(chunks[index], np.random.default_rng([self.seed, epoch, index + 1]))

    def shuffled_blocks(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, epoch]).permutation(self._store.num_blocks)

    def examples(self, blocks: np.ndarray, rng: np.random.Generator) -> Examples:
        """The shuffled examples of the given blocks, which may repeat."""
        options, loaded = self.options, np.unique(blocks)
        if len(others := self._store.blocks_with_other_documents(loaded)):
            loaded = np.union1d(loaded, rng.choice(others, 16))  # Only to draw random segments from.
        text = self._store.read(loaded, longest_sentence=options.max_seq_length - 3)
        repeats = np.bincount(np.searchsorted(loaded, blocks), minlength=len(loaded))[text.blocks]
        chosen = pairs.choose_pairs(text, np.repeat(np.arange(len(repeats)), repeats), options, rng)
        chosen = chosen[rng.permutation(len(chosen))]
        return self._masker(pairs.lay_out(text.ids, chosen, options.max_seq_length, *self._markers, rng), rng)

    def _report(self, corpus: Corpus) -> None:
        options, tokens, documents = self.options, self._store.num_tokens, self._store.num_documents
        if tokens == documents:
            raise UserError(f"There is no running text in {corpus}. Check --input_file and --input_format.")
        if documents == 1 and options.next_sentence:
            raise UserError(
                f"{corpus} is a single document, and a random next sentence must come from another. Put a "
                "blank line between documents, or pass --input_format=documents if each line is one."
            )
        logger.info("The corpus has %s tokens in %s documents.", f"{tokens:,}", f"{documents:,}")
        if self._store.num_lone_tokens:
            logger.warning("%d documents of one token are too short for a pair.", self._store.num_lone_tokens)
        needed = round(options.max_seq_length * options.masked_lm_prob)
        if options.masked and needed > options.max_predictions_per_seq:
            logger.warning(
                "Long sequences get fewer masks than --masked_lm_prob asks for. "
                "--max_predictions_per_seq=%d would allow them all.",
                needed,
            )


def split_into_chunks(blocks: np.ndarray) -> list[np.ndarray]:
    return np.array_split(blocks, -(-len(blocks) // BLOCKS_PER_CHUNK))


class RecordSource:
    """Each chunk is made of runs of records from several files."""

    is_text = False

    def __init__(self, paths: Sequence[str], reader: records.RecordReader, seed: int) -> None:
        self._paths, self._reader, self._seed = paths, reader, seed
        for path in paths:
            reader.check(path)
        self.fingerprint = _digest(*map(_sample_file, paths))
        logger.info("Reading %s%s as records.", paths[0], f" and {len(paths) - 1} more" * (len(paths) > 1))

    def chunks(self, epoch: int, skip: int = 0) -> Iterator[Examples]:
        for index, runs in itertools.islice(enumerate(self._unparsed_chunks(epoch)), skip, None):
            examples = concatenate([self._reader.parse(path, run) for path, run in runs])
            rng = np.random.default_rng([self._seed, epoch, index + 1])
            examples = select(examples, rng.permutation(len(examples["input_ids"])))
            yield examples if self._reader.options.masked else unmask(examples)

    def _unparsed_chunks(self, epoch: int) -> Iterator[list[tuple[str, tf.Tensor]]]:
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._paths))
        paths = (self._paths[index] for index in order)
        waiting = ((path, self._reader.batches(path, RECORDS_PER_CHUNK // FILES_PER_CHUNK)) for path in paths)
        reading = collections.deque(itertools.islice(waiting, FILES_PER_CHUNK))
        chunk, size = [], 0
        while reading:
            path, runs = reading.popleft()
            if (run := next(runs, None)) is None:
                reading.extend(itertools.islice(waiting, 1))
                continue
            reading.append((path, runs))
            chunk.append((path, run))
            size += len(run)
            if size >= RECORDS_PER_CHUNK:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _sample_part(corpus: Corpus, name: str, format: str) -> str:
    if is_tfds(name):
        return _digest(name, *itertools.islice(corpus.texts(name, format), 1000))
    return _digest(format, _sample_file(name))


def _sample_file(path: str) -> str:
    """A digest of a file's size and of stretches of it, which cover all of a file of up to 1 MB."""
    samples, sample_bytes = 8, 1 << 17
    with files.open_bytes(path) as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for offset in sorted({max(size - sample_bytes, 0) * i // (samples - 1) for i in range(samples)}):
            file.seek(offset)
            digest.update(file.read(sample_bytes))
    return digest.hexdigest()
