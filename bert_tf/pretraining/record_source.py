"""Pretraining examples from record files."""

import collections
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from bert_tf.data.batching import Chunk, Examples, concatenate, select
from bert_tf.data.hosts import Hosts
from bert_tf.pretraining import records
from bert_tf.pretraining.examples import Source
from bert_tf.pretraining.fingerprints import digest
from bert_tf.pretraining.masking import unmask

logger = logging.getLogger(__name__)

# These decide which example comes when. Changing one moves the place at which a run resumes.
RECORDS_PER_CHUNK = 16_384
FILES_PER_CHUNK = 16

_Runs = list[tuple[str, tf.Tensor]]  # A file's name, and some of its records, not yet parsed.


class RecordSource(Source):
    """Each chunk is made of runs of records from several files."""

    is_text = False

    def __init__(
        self, files: Sequence[records.FileFacts], reader: records.RecordReader, seed: int, hosts: Hosts
    ) -> None:
        self.options, self.seed = reader.options, seed
        self.fingerprint = digest(*(file.fingerprint for file in files))
        self._files, self._reader, self._hosts = files, reader, hosts
        logger.info("Reading %d file(s) as records, first %s.", len(files), files[0].name)

    def lazy_chunks(self, epoch: int, skip: int = 0) -> Iterator[Chunk]:
        for index, runs in itertools.islice(enumerate(self._unparsed_chunks(epoch)), skip, None):
            rng = np.random.default_rng([self.seed, epoch, index + 1])
            order = rng.permutation(sum(len(run) for _, run in runs))
            yield Chunk(len(order), functools.partial(self._parse, runs, order))

    @functools.cached_property
    def num_examples(self) -> int:
        logger.info("Counting the records.")
        return sum(self._hosts.map(lambda file: sum(map(len, records.read(file, 4096))), self._files))

    def _parse(self, runs: _Runs, order: np.ndarray, rows: np.ndarray) -> Examples:
        """Parses only the records that `rows` of the shuffled chunk stand for, as a worker needs no others."""
        wanted, places = np.unique(order[rows], return_inverse=True)
        parts, start = [], 0
        for path, run in runs:
            own = wanted[(wanted >= start) & (wanted < start + len(run))]
            if len(own):
                parts.append(self._reader.parse(path, tf.gather(run, own - start)))
            start += len(run)
        examples = select(concatenate(parts), places)
        return examples if self.options.masked else unmask(examples)

    def _unparsed_chunks(self, epoch: int) -> Iterator[_Runs]:
        """Takes a run of records from each open file in turn. When a file ends, the next one opens."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self._files))
        files = (self._files[at] for at in order)
        waiting = ((file.name, records.read(file, RECORDS_PER_CHUNK // FILES_PER_CHUNK)) for file in files)
        reading = collections.deque(itertools.islice(waiting, FILES_PER_CHUNK))
        chunk, size = [], 0
        while reading:
            path, runs = reading.popleft()
            run = next(runs, None)
            if run is None:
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
