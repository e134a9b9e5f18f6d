"""Checks on files that are numbered as a set, such as `train-00002-of-00008`."""

import collections
import re
from collections.abc import Mapping
from typing import Any

from bert_tf import files
from bert_tf.errors import UserError

_SHARD = re.compile(r"(?P<start>.*?)(?P<index>\d+)[-_]of[-_](?P<total>\d+)(?P<end>[^/]*)")


def check_sets(settings: Mapping[str, Mapping[str, Any]], must_be_whole: bool = False) -> None:
    """Refuses a set whose files come from two runs, as their examples would repeat or not fit together.

    `settings` has each file's name, and how it was made if its stamp says so. `must_be_whole` also refuses a
    set that has lost a file.
    """
    sets = collections.defaultdict(list)
    for shard in filter(None, map(_SHARD.fullmatch, settings)):
        if int(shard["index"]) <= int(shard["total"]):
            sets[shard["start"], shard["end"]].append(shard)
    for shards in sets.values():
        first = shards[0]
        ours = {"the number of shards": first["total"], **settings[first.string]}
        for other in shards:
            theirs = {"the number of shards": other["total"], **settings[other.string]}
            changed = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
            if changed:
                raise UserError(
                    f"{first.string} and {other.string} come from two runs, which differ in "
                    f"{', '.join(changed)}. Delete one of the sets or, to mix them, give each its own name."
                )
        if must_be_whole:
            _check_whole(first, {int(shard["index"]) for shard in shards})


def _check_whole(shard: re.Match[str], found: set[int]) -> None:
    total = int(shard["total"])
    lowest = 1 if total in found else 0  # Some tools count from 1.
    for index in range(lowest, lowest + total):
        name = shard["start"] + str(index).zfill(len(shard["index"])) + shard.string[shard.end("index") :]
        if index not in found and not files.gfile.exists(name):
            raise UserError(
                f"The input has only {len(found)} of the {total} shards of its set, and {name} does not "
                "exist. Copy or make the rest or, to train on a part, name its files one by one with commas."
            )
