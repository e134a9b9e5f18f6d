"""Parquet and Arrow files as tables, with the class names that Hugging Face stores in them."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bert_tf import files, local_copy
from bert_tf.data.cells import Contents, with_class_names
from bert_tf.errors import UserError

MAX_ROWS = 100_000_000
MAX_ROW_GROUP_BYTES = 2 << 30
_ROWS_AT_ONCE = 1024


def read_arrow(path: str) -> Contents:
    with open_batches(path) as (schema, _):
        columns, names = schema.names, class_names(schema)

    def rows() -> Iterator[tuple[str, list[Any]]]:
        number = 0
        with open_batches(path) as (_, batches):
            for batch in batches:
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    number += 1
                    named = zip(cells, map(names.get, columns), strict=True)
                    yield (
                        f"{path}, row {number}",
                        [with_class_names(cell, each) if each else cell for cell, each in named],
                    )

    return columns, rows


def write_with_column(source: str, path: str, name: str, values: Iterator[Any], example: Any) -> None:
    """Copies the file, with its types and metadata, and with `values` in the column `name`."""
    with files.open_bytes(source) as file:
        start = file.read(4)
    open_writer = {b"PAR1": pq.ParquetWriter, b"ARRO": pa.ipc.new_file}.get(start, pa.ipc.new_stream)
    with open_batches(source) as (old, batches), files.replacing(path) as temporary:
        kept = [at for at, column in enumerate(old.names) if column != name]
        schema = pa.schema([*map(old.field, kept), (name, pa.infer_type([example]))], old.metadata)
        with local_copy.to_write(temporary) as local, open_writer(local, schema) as writer:
            for batch in batches:
                added = pa.array(list(itertools.islice(values, batch.num_rows)), schema.field(name).type)
                writer.write_batch(pa.record_batch([*map(batch.column, kept), added], schema=schema))


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column of classes or of lists of them."""
    found = {}
    match json.loads((schema.metadata or {}).get(b"huggingface", "{}")):
        case {"info": {"features": dict(features)}}:
            for column, feature in features.items():
                match feature:
                    case {"names": [*names]} | {"feature": {"names": [*names]}} | [{"names": [*names]}]:
                        found[column] = list(map(str, names))
    return found


@contextlib.contextmanager
def open_batches(path: str) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with files.open_bytes(path) as file:
        start = file.peek(6)[:6]
        try:
            yield _parquet(file, path) if start.startswith(b"PAR1") else _ipc(file, path, start == b"ARROW1")
        except UserError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
            cause = "it asks for more memory than there is" if isinstance(error, MemoryError) else error
            kind = "Parquet" if start.startswith(b"PAR1") else "Arrow"
            raise UserError(
                f"{path} is a {kind} file that cannot be read ({cause}). Write it again."
            ) from None


def _parquet(file: Any, path: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    sizes = [parquet.metadata.row_group(n).total_byte_size for n in range(parquet.num_row_groups)]
    _check_rows(parquet.metadata.num_rows, path)
    if (largest := max([1, *sizes])) > MAX_ROW_GROUP_BYTES:
        raise UserError(
            f"{path} has a row group of over {MAX_ROW_GROUP_BYTES >> 30} GiB. Write it with a smaller row_group_size."
        )
    # A row group may store one large value once, for all its rows.
    rows = min(MAX_ROW_GROUP_BYTES // largest, _ROWS_AT_ONCE)
    return parquet.schema_arrow, parquet.iter_batches(rows, use_threads=False)


def _ipc(file: Any, path: str, has_footer: bool) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    reader = pa.ipc.open_file(file) if has_footer else pa.ipc.open_stream(file)

    def batches() -> Iterator[pa.RecordBatch]:
        rows = 0
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader:
            _check_rows(rows := rows + batch.num_rows, path)
            # Arrow trusts a file's offsets, and a damaged one would crash the process.
            batch.validate(full=True)
            yield from (
                batch.slice(start, _ROWS_AT_ONCE) for start in range(0, batch.num_rows, _ROWS_AT_ONCE)
            )

    return reader.schema, batches()


def _check_rows(count: int, path: str) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{path} has over {MAX_ROWS:,} rows. Split it up.")
