"""Python objects as tables: DataFrames, lists of dicts, arrays, Arrow, Polars and Hugging Face's datasets."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bert_tf.data.cells import with_class_names
from bert_tf.data.records import read_table_records
from bert_tf.data.table import Format, Table
from bert_tf.data.tables import open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions


def as_source(data: Any, name: str) -> str | Table:
    """A path as it is, and anything else as a table that messages call `name`."""
    if isinstance(data, str | os.PathLike):
        return os.path.expanduser(data)
    if are_paths(data):
        return ",".join(map(os.path.expanduser, data))
    frame = _as_frame(data)
    if frame is None and isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        frame = pd.DataFrame(list(data), dtype=object)
    if frame is None:
        raise UserError(
            f"{name} is a {type(data).__name__} without named columns. "
            "Give a path, a DataFrame, a list of dicts or one split of a dataset."
        )
    if frame.empty:
        raise UserError(f"{name} has no rows.")
    return _as_table(frame, list(map(str, frame.columns)), name)


def as_texts(data: Any, name: str) -> str | Table:
    """`as_source`, which also takes a list, Series or array of texts."""
    is_listed = isinstance(data, list | tuple | pd.Series | np.ndarray)
    if is_listed and not are_paths(data) and _as_frame(data) is None:
        data = [item if isinstance(item, Mapping) else {"text": item} for item in data]
    return as_source(data, name)


def as_documents(data: Any, name: str) -> str | Table:
    """`as_texts`, where pandas's index is the last column, and so gives the ids if no other does."""
    if isinstance(data, pd.Series | pd.DataFrame) and data.index.is_unique and data.index.nlevels == 1:
        frame = data.to_frame("text") if isinstance(data, pd.Series) else data
        data = frame.assign(**{"index ID": data.index})
    return as_texts(data, name)


def read_inputs(data: Any, options: TableOptions, fields: Sequence[str]) -> Iterable[Any]:
    """The items of a list, Series or array as they are, or each row of a table as a dict of its `fields`."""
    frame, is_named = _as_frame(data), options.text_column or options.text_b_column
    if frame is None:
        if is_named:
            raise UserError("text_column and text_b_column are for tables. Leave them out.")
        return data.tolist() if isinstance(data, np.ndarray) else data
    columns = list(map(str, frame.columns))
    if (
        not (is_named or options.features)
        and len(columns) == len(fields)
        and (len(columns) == 1 or all(map(str.isdigit, columns)))
    ):
        columns = list(fields)  # Nothing else could be meant.
    table = open_table(_as_table(frame, columns, "The table"), options, ())
    if not (is_named or options.trained_columns or options.features) and all(
        columns.count(field) == 1 for field in fields
    ):
        return (row for _, row in table.objects())
    return (record for _, record in read_table_records(table, options, fields))


def are_paths(data: Any) -> bool:
    return (
        isinstance(data, list | tuple) and bool(data) and all(isinstance(item, os.PathLike) for item in data)
    )


def _as_frame(data: Any) -> pd.DataFrame | None:
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    frame = data.to_pandas() if hasattr(data, "to_pandas") else data
    if not isinstance(frame, pd.DataFrame):
        return None
    features = {} if frame is data else getattr(data, "features", {})
    for column, feature in features.items():
        names = getattr(getattr(feature, "feature", feature), "names", None)  # Of a class, or a list of them.
        if names:
            frame[column] = [with_class_names(_plain(cell), names) for cell in frame[column]]
    return frame


def _as_table(frame: pd.DataFrame, columns: list[str], name: str) -> Table:
    def rows() -> Iterator[tuple[str, list[Any]]]:
        for label, *cells in frame.itertuples(name=None):  # The index's label, as `frame.loc` takes it.
            yield f"{name}, row {label}", list(map(_plain, cells))

    return Table(name, columns, name, rows, Format.OBJECTS)


def _plain(cell: Any) -> Any:
    """A cell as JSON would give it."""
    if isinstance(cell, Mapping):
        return {name: _plain(value) for name, value in cell.items()}
    if isinstance(cell, np.ndarray | list | tuple | set):
        return list(map(_plain, cell))
    if pd.isna(cell):
        return None
    return cell.item() if isinstance(cell, np.generic) else cell
