"""Writes a corpus's examples to record files. Each file depends only on the seed and its number."""

import itertools
import operator
import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from bert_tf import files
from bert_tf.errors import UserError
from bert_tf.pretraining import records
from bert_tf.pretraining.parallel import ordered_map
from bert_tf.pretraining.serialization import serialize
from bert_tf.pretraining.text_source import TextSource, split_into_chunks

_FEWEST_BLOCKS = 16  # Fewer than these would make a poor mixture.


def check_no_other_set(stem: str, paths: Collection[str]) -> None:
    """Stops before a set of shards would replace files that are not ours, or be read together with older ones."""
    folder, start = os.path.split(stem)
    wanted = set(map(os.path.basename, paths))
    for name in sorted(files.list_folder(folder or ".")):
        path = os.path.join(folder, name)
        if name in wanted and not records.is_ours(path):
            raise UserError(f"{path} exists, and bert-tf did not make it. Choose another --output_file.")
        if name not in wanted and re.fullmatch(rf"{re.escape(start)}-\d+-of-\d+", name):
            raise UserError(
                f"{path} is from a run with another --num_shards, and a glob would read both sets. "
                "Delete that set, or choose another --output_file."
            )


def write_shards(
    source: TextSource,
    paths: Sequence[str],
    wanted: Sequence[int],
    dupe_factor: int,
    stamp: dict[str, Any],
    workers: int | None = None,
) -> Iterator[tuple[str, int]]:
    """Writes those of `paths` whose numbers are `wanted`, and yields each with its number of records.

    The blocks of all the passes over the corpus are divided into a group for each file. Where
    the corpus is too small for that, several files take turns at the examples of one group.
    """
    blocks = np.concatenate([source.shuffled_blocks(epoch) for epoch in range(dupe_factor)])
    num_groups = max(1, min(len(blocks) // _FEWEST_BLOCKS, len(paths)))
    groups = [split_into_chunks(group) for group in np.array_split(blocks, num_groups)]

    def make(job: tuple[int, int]) -> tuple[int, list[bytes]]:
        shard, chunk = job
        turn, group = divmod(shard, num_groups)
        rng = np.random.default_rng([source.seed, group, chunk + 1])
        examples = source.chunk(groups[group][chunk], rng)
        readers = len(range(group, len(paths), num_groups))
        return shard, serialize(examples.take(np.arange(turn, examples.size, readers)))

    jobs = [(shard, chunk) for shard in wanted for chunk in range(len(groups[shard % num_groups]))]
    done = tqdm(
        ordered_map(make, jobs, workers), "Writing", len(jobs), leave=False, unit="chunk", disable=None
    )
    for shard, chunks in itertools.groupby(done, operator.itemgetter(0)):
        yield paths[shard], records.write_records(paths[shard], (chunk for _, chunk in chunks), stamp)
