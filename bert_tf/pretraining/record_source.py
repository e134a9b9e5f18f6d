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
from bert_tf.pretraining.masking import unmask

logger = logging.getLogger(__name__)

# These decide which example comes when. Changing one moves the place at which a run resumes.
RECORDS_PER_CHUNK = 16_384
FILES_PER_CHUNK = 16

_Runs = list[tuple[str, tf.Tensor]]  # A file's name, and some of its records, not yet parsed.


class RecordSource(Source):
    """Each chunk is made of runs of records from several files. A file is its path, and whether it is gzipped."""

    is_text = False

    def __init__(
        self,
        files: Sequence[tuple[str, bool]],
        fingerprint: str,
        reader: records.RecordReader,
        seed: int,
        hosts: Hosts,
    ) -> None:
        self.options, self.seed, self.fingerprint = reader.options, seed, fingerprint
        self._files, self._reader, self._hosts = files, reader, hosts
        logger.info("Reading %s%s as records.", files[0][0], f" and {len(files) - 1} more" * (len(files) > 1))

    def lazy_chunks(self, epoch: int, skip: int = 0) -> Iterator[Chunk]:
        for index, runs in itertools.islice(enumerate(self._unparsed_chunks(epoch)), skip, None):
            rng = np.random.default_rng([self.seed, epoch, index + 1])
            order = rng.permutation(sum(len(run) for _, run in runs))
            yield Chunk(len(order), functools.partial(self._parse, runs, order))

    @functools.cached_property
    def num_examples(self) -> int:
        logger.info("Counting the records.")
        return sum(self._hosts.map(lambda file: sum(map(len, records.read(*file, 4096))), self._files))

    def _parse(self, runs: _Runs, order: np.ndarray, rows: np.ndarray) -> Examples:
        wanted, places = np.unique(order[rows], return_inverse=True)
        parts, start = [], 0
        for path, run in runs:
            if len(own := wanted[(wanted >= start) & (wanted < start + len(run))]):
                parts.append(self._reader.parse(path, tf.gather(run, own - start)))
            start += len(run)
        examples = select(concatenate(parts), places)
        return examples if self.options.masked else unmask(examples)

    def _unparsed_chunks(self, epoch: int) -> Iterator[_Runs]:
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self._files))
        waiting = (
            (path, records.read(path, is_compressed, RECORDS_PER_CHUNK // FILES_PER_CHUNK))
            for path, is_compressed in map(self._files.__getitem__, order)
        )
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
