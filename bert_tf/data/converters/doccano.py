"""Doccano's exports.

Its zip has `all.jsonl` or the like for a shared project, and otherwise a file for each member, which lists every
text with that member's labels. No export tells a text that nobody has opened from one to which no label applies.
"""

import collections
import csv
import dataclasses
import io
import itertools
import os
import re
import zipfile
from collections.abc import Iterator, Sequence

from bert_tf import files, textfiles
from bert_tf.data.converters import fasttext
from bert_tf.data.converters.annotations import Row, agreed, report_left_out
from bert_tf.data.table import Table
from bert_tf.errors import UserError

MAX_ZIP_BYTES = 2 << 30
_ENDINGS = (".jsonl", ".json", ".csv", ".txt")
_LABEL_COLUMNS = ("label", "labels", "entities", "spans", "cats")
_SHORTEST_STRETCH = 5
_CHANCE = 0.001


def read_zip(path: str) -> list[Row]:
    """A row for each text, with the labels of whichever members gave it any."""
    refusal = UserError(
        f"{path} is a zip file, but no export of Doccano. Unzip it, and name one of its files."
    )
    texts = collections.defaultdict(list)
    try:
        for name, content in _unzipped(path).items():
            if not name.endswith(_ENDINGS) or re.search("train|test", name):
                raise refusal
            copies = collections.Counter[str]()  # fastText's lines have no ids, and a text may stand twice.
            for where, row in _rows(content, os.path.join(path, name)):
                text = repr((row.get("id"), row["text"] if "text" in row else row["data"]))
                copies[text] += 1
                texts[text, copies[text]].append((where, row))
    except UserError:
        raise
    except (zipfile.BadZipFile, csv.Error, AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        raise refusal from None
    if not any(_labels(row) for rows in texts.values() for _, row in rows):
        raise refusal
    items = ([(where, row) for where, row in rows if _labels(row)] or rows[:1] for rows in texts.values())
    return agreed(items, _labels, "Settle them in Doccano, or unzip the export and name one member's file.")


def without_unopened(table: Table, choice: str | None) -> Table:
    """Stops at a stretch of rows that nobody seems to have opened, unless `choice` is to keep or to drop it.

    brat has the same gap, as it makes an empty .ann file for each text.
    """
    labels_at = [at for at in map(table.find, _LABEL_COLUMNS) if at is not None]
    if choice == "keep" or not labels_at or "id" not in table.columns:
        return table
    are_lists = any(isinstance(cells[labels_at[0]], list) for _, cells in itertools.islice(table.rows(), 1))
    if not (are_lists or "Comments" in table.columns):
        return table
    stretch = _unopened(
        [any(cells[at] not in ([], "", None) for at in labels_at) for _, cells in table.rows()]
    )
    if not stretch:
        return table
    rows = list(table.rows())
    if choice != "drop":
        raise UserError(
            f"From {rows[stretch.start][0]} on, {len(stretch)} rows have no labels, so it seems that nobody has "
            "opened them yet. Give --unopened_rows=drop, or --unopened_rows=keep if no label applies to them."
        )
    report_left_out([rows[number][0] for number in stretch], len(rows) - len(stretch))
    del rows[stretch.start : stretch.stop]
    return dataclasses.replace(table, rows=lambda: iter(rows))


def _unopened(has_labels: Sequence[bool]) -> range:
    """The rows at the end or the start of a file that have no labels, if they are too many to be chance."""
    if not any(has_labels):
        return range(0)
    first, stop = has_labels.index(True), len(has_labels) - has_labels[::-1].index(True)
    # The share of rows without labels among those that were surely seen, by Laplace's rule of succession.
    share = (has_labels[first:stop].count(False) + 1) / (stop - first + 2)
    longer = max(range(stop, len(has_labels)), range(first), key=len)
    return longer if len(longer) >= _SHORTEST_STRETCH and share ** len(longer) < _CHANCE else range(0)


def _unzipped(path: str) -> dict[str, str]:
    with files.open_bytes(path) as file, zipfile.ZipFile(io.BytesIO(file.read())) as archive:
        members = [each for each in archive.infolist() if not each.filename.startswith("__MACOSX")]
        if sum(member.file_size for member in members) > MAX_ZIP_BYTES:
            raise UserError(f"{path} holds more than {MAX_ZIP_BYTES >> 30} GiB. Unzip it.")
        return {member.filename: archive.read(member).decode("utf-8-sig") for member in members}


def _rows(content: str, name: str) -> Iterator[Row]:
    if name.endswith(".txt"):
        for where, (text, labels) in fasttext.rows(lambda: content.split("\n"), name):
            yield where, {"text": text, "label": labels}
    elif name.endswith(".csv"):
        reader = csv.DictReader(io.StringIO(content))
        yield from ((textfiles.where(name, reader.line_num), row) for row in reader)
    elif name.endswith(".json"):
        items = enumerate(textfiles.parse_json(content, name), 1)
        yield from ((f"{name}, item {number}", item) for number, item in items)
    else:
        for number, line in enumerate(content.split("\n"), 1):
            if line.strip():
                yield textfiles.where(name, number), textfiles.parse_json(line, name, number)


def _labels(row: dict) -> list[str]:
    """A row's labels or spans, in a form that is equal for two members who gave the same."""
    labels = []
    for cell in filter(None, map(row.get, _LABEL_COLUMNS)):
        for item in cell if isinstance(cell, list) else [cell]:
            labels.append(str(item | {"id": None} if isinstance(item, dict) else item))
    return sorted(labels)
