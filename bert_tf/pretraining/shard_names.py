"""Checks on files that are numbered as a set, such as `train-00002-of-00008`."""

import collections
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf import files
from bert_tf.errors import UserError

logger = logging.getLogger(__name__)

_SHARD = re.compile(r"(?P<start>.*?)(?P<index>\d+)(?P<of>[-_]of[-_])(?P<total>\d+)(?P<end>[^/]*)")
_MOST_SHARDS = 1_000_000


def warn_if_incomplete(names: Iterable[str]) -> None:
    """For text, of which people often fetch a few shards on purpose."""
    for shards in _sets(names):
        if conflict := _two_totals(shards):
            logger.warning(conflict)
        elif missing := _missing(shards):
            logger.warning("%s.", _describe(shards, missing))


def check_complete(names: Iterable[str], named_one_by_one: bool) -> None:
    """Refuses the shards of two runs, and a set that a glob or a folder finds only a part of."""
    for shards in _sets(names):
        if conflict := _two_totals(shards):
            raise UserError(f"{conflict} Delete one set, or narrow the pattern.")
        if missing := _missing(shards):
            lost = next((name for name in missing if not files.gfile.exists(name)), None)
            if lost and not named_one_by_one:
                raise UserError(
                    f"{_describe(shards, missing)}, and {lost} does not exist. Copy or make the rest or, to "
                    "train on a part, name its files one by one with commas between them."
                )
            logger.warning("%s.", _describe(shards, missing))


def check_one_run(stamps: Mapping[str, dict[str, Any] | None]) -> None:
    """Refuses a set whose files were made with different settings or text. A stamp says how a file was made."""
    for first, *others in _sets(stamps):
        ours = (stamps[first[0]] or {}).get("settings", {})
        for other in others:
            theirs = (stamps[other[0]] or {}).get("settings", {})
            changed = [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
            if changed or bool(ours) != bool(theirs):
                raise UserError(
                    f"{first[0]} and {other[0]} come from two runs, which differ in "
                    f"{', '.join(changed) or 'the program that made them'}. Make the whole set again or, to "
                    "mix runs, give each its own name."
                )


def _sets(names: Iterable[str]) -> Iterator[list[re.Match[str]]]:
    sets = collections.defaultdict(list)
    for match in filter(None, map(_SHARD.fullmatch, names)):
        if int(match["index"]) <= int(match["total"]) <= _MOST_SHARDS:
            sets[match["start"], match["end"]].append(match)
    return iter(sets.values())


def _two_totals(shards: list[re.Match[str]]) -> str | None:
    other = next((shard for shard in shards if shard["total"] != shards[0]["total"]), None)
    return other and f"{shards[0][0]} and {other[0]} come from two runs, with different numbers of shards."


def _missing(shards: list[re.Match[str]]) -> list[str]:
    first, found = shards[0], {int(shard["index"]) for shard in shards}
    total, ending = int(first["total"]), first[0][first.end("index") :]
    lowest = int(total in found)  # Some tools count from 1.
    return [
        f"{first['start']}{index:0{len(first['index'])}}{ending}"
        for index in range(lowest, lowest + total)
        if index not in found
    ]


def _describe(shards: list[re.Match[str]], missing: list[str]) -> str:
    total = int(shards[0]["total"])
    return f"The input has only {total - len(missing)} of the {total} shards of the set of {shards[0][0]}"
