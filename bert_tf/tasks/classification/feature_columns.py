"""Feature columns in training, and in a TensorFlow graph. `runtime/features.py` says what a feature is."""

import collections
import re
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from bert_tf.data.rows import Row
from bert_tf.errors import UserError
from bert_tf.modeling.model import Tensors
from bert_tf.runtime import features as cells
from bert_tf.runtime.features import Feature, num_ids
from bert_tf.runtime.folder import InputError
from bert_tf.text.wordpiece import words_of

MOST_COLUMNS = 100
_BINS = 12
_MOST_CATEGORIES = 1500  # Of all columns together, so that the linear head stays quick to fit.
_FEWEST_ROWS = 3  # Of a category. A rarer one teaches nothing, and may be someone's name.
# Spellings that show what a column is meant to hold, even where they are too unclear to read.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_DATES = (
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    rf"\d\d?[- ]{_MONTH}[- ]\d+",
    rf"{_MONTH} \d\d?,? \d+",
)
_LIKE_DATE = rf"{cells.YEAR_FIRST}|({'|'.join(_DATES)})( .*)?"
_LIKE_NUMBER = rf"{cells.NUMBER}|[-+]?[$€£]? ?(\d+|\d{{1,3}}([.,' ]\d{{3}})+)([.,]\d+)? ?[%$€£]?"


def describe(
    rows: Sequence[Row], names: Sequence[str], most_categories: int = _MOST_CATEGORIES
) -> tuple[Feature, ...]:
    """The features of these columns of the training rows. It stops at a cell that does not suit its column."""
    if len(names) > MOST_COLUMNS:
        raise UserError(f"--feature_columns names {len(names)} columns, and the limit is {MOST_COLUMNS}.")
    features: list[Feature] = []
    for name in names:
        if name in ("text", "text_b"):
            raise UserError(f"A feature column cannot be called {name!r}, as the model's text is. Rename it.")
        filled = [cell for cell in (cells.plain((row.others or {})[name]) for row in rows) if cell]
        features += _features(name, filled, most_categories // len(names))
    check(features, rows)
    return tuple(features)


def _features(name: str, filled: list[str], most_categories: int) -> list[Feature]:
    def most_are(pattern: str) -> bool:
        return sum(bool(re.fullmatch(pattern, cell)) for cell in filled) > 0.9 * len(filled)

    if most_are(_LIKE_DATE):
        dates = {"name": name, "kind": "date", "values": _edges(map(cells.to_date, filled))}
        return [dates, {"name": name, "kind": "month", "values": list(range(1, 12))}]
    if most_are(_LIKE_NUMBER):
        return [{"name": name, "kind": "number", "values": _edges(map(cells.to_number, filled))}]
    counts = collections.Counter(filled)
    has_sentences = 2 * sum(sum(map(str.isalpha, words_of(cell[:200]))) > 3 for cell in filled) > len(filled)
    if has_sentences and 4 * len(counts) > len(filled):
        return [{"name": name, "kind": "text", "values": []}]
    common = [value for value, count in counts.most_common(most_categories) if count >= _FEWEST_ROWS]
    return [{"name": name, "kind": "category", "values": sorted(common)}]


def _edges(numbers: Iterable[float | None]) -> list[float]:
    """The upper end of each bin but the last. A column of a few codes gets a bin for each."""
    values = np.array([number for number in numbers if number is not None and np.isfinite(number)], float)
    distinct = np.unique(values)
    if len(distinct) > _BINS:
        distinct = np.unique(np.quantile(values, np.arange(1, _BINS + 1) / _BINS, method="lower"))
    return distinct[:-1].tolist()


def check(features: Sequence[Feature], rows: Sequence[Row]) -> None:
    for row in rows if features else ():
        try:
            cells.ids(features, row.others or {})
        except InputError as error:
            raise UserError(f"{row.where}: {error} Write it that way, or leave the cell empty.") from None


def summary(features: Sequence[Feature]) -> str:
    return ", ".join(f"{each['name']!r} ({each['kind']})" for each in features if each["kind"] != "month")


def basis(features: Sequence[Feature]) -> np.ndarray:
    """`[ids, ids]`: the inputs of the linear head that each id turns on.

    A number turns on its own bin and all below it, so that the head learns steps, and neighbours share them.
    """
    matrix, first = np.eye(sum(map(num_ids, features)), dtype=np.float32), 0
    for feature in features:
        size = num_ids(feature)
        if feature["kind"] in ("number", "date"):
            matrix[first + 1 : first + size, first + 1 : first + size] = np.tri(size - 1)
        first += size
    return matrix


def encoded(features: Sequence[Feature], ids: np.ndarray) -> np.ndarray:
    """`[rows, features]` of ids as the linear head's inputs, `[rows, all ids]`."""
    matrix = basis(features)
    return sum((matrix[column] for column in ids.T), np.zeros((len(ids), len(matrix)), np.float32))


def ids_in_graph(features: Sequence[Feature], texts: Tensors) -> tf.Tensor:
    """`[rows, features]`, as `runtime.features.ids` gives them."""
    columns, first = [], 0
    for feature in features:
        if feature["kind"] != "text":
            cell = tf.strings.lower(tf.strings.strip(texts[feature["name"]]), "utf-8")
            is_missing = tf.strings.regex_full_match(cell, cells.MISSING)
            columns.append(first + tf.where(is_missing, 0, _id_in_graph(feature, cell, is_missing)))
            first += num_ids(feature)
    return tf.stack(columns, axis=1)


def _id_in_graph(feature: Feature, cell: tf.Tensor, is_missing: tf.Tensor) -> tf.Tensor:
    kind, values = feature["kind"], feature["values"]
    if kind == "category":
        is_value = tf.cast(cell[:, None] == tf.constant(values, tf.string), tf.int32)
        return 1 + tf.reduce_sum(is_value * tf.range(1, len(values) + 1), axis=1)

    if kind == "number":
        is_valid = tf.strings.regex_full_match(cell, cells.NUMBER)
        is_valid &= ~tf.strings.regex_full_match(cell, cells.AMBIGUOUS_NUMBER)
        parts = {1: tf.strings.regex_replace(cell, ",", ".")}
    else:
        cell = tf.strings.regex_replace(cell, f"^{cells.DAY_FIRST}$", r"\3-\2-\1")
        is_valid = tf.strings.regex_full_match(cell, cells.YEAR_FIRST)
        groups = {1: r"\2"} if kind == "month" else {10_000: r"\1", 100: r"\2", 1: r"\3"}
        parts = {
            unit: tf.strings.regex_replace(cell, f"^{cells.YEAR_FIRST}$", group)
            for unit, group in groups.items()
        }
    wrong = tf.boolean_mask(cell, ~(is_valid | is_missing))[:1]
    checked = tf.raw_ops.Assert(condition=tf.size(wrong) == 0, data=[cells.refusal(feature), wrong])
    with tf.control_dependencies([checked]):
        number = tf.add_n(
            [
                unit * tf.strings.to_number(tf.where(is_valid, part, "0"), tf.float64)
                for unit, part in parts.items()
            ]
        )
    return 1 + tf.reduce_sum(tf.cast(number[:, None] > tf.constant(values, tf.float64), tf.int32), axis=1)
