"""Parquet and Arrow files as tables, with the class names that Hugging Face stores in them."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bert_tf import files
from bert_tf.data.cells import with_class_names
from bert_tf.data.table import Format, Table
from bert_tf.errors import UserError

_ROWS_AT_ONCE = 1024


def read_arrow(path: str, format: Format) -> Table:
    with open_batches(path) as (schema, _):
        names = class_names(schema)

    def column(batch: pa.RecordBatch, at: int) -> list[Any]:
        cells, classes = batch.column(at).to_pylist(), names.get(schema.names[at])
        return [with_class_names(cell, classes) for cell in cells] if classes else cells

    def rows() -> Iterator[tuple[str, list[Any]]]:
        numbers = itertools.count(1)
        with open_batches(path) as (_, batches):
            for batch in batches:
                for cells in zip(*(column(batch, at) for at in range(batch.num_columns)), strict=True):
                    yield f"{path}, row {next(numbers)}", list(cells)

    return Table(path, schema.names, path, rows, format)


def write_with_column(source: str, path: str, name: str, values: Iterator[Any], example: Any) -> None:
    """Copies the file, with its types and metadata, and with `values` in the column `name`."""
    with files.open_bytes(source) as file:
        start = file.read(4)
    open_writer = {b"PAR1": pq.ParquetWriter, b"ARRO": pa.ipc.new_file}.get(start, pa.ipc.new_stream)
    with open_batches(source) as (old, batches), files.replacing(path) as temporary:
        kept = [at for at, column in enumerate(old.names) if column != name]
        schema = pa.schema([*map(old.field, kept), (name, pa.infer_type([example]))], old.metadata)
        with open_writer(temporary, schema) as writer:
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
            if start.startswith(b"PAR1"):
                parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                yield parquet.schema_arrow, parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False)
            elif start == b"ARROW1":
                reader = pa.ipc.open_file(file)
                yield reader.schema, _in_slices(map(reader.get_batch, range(reader.num_record_batches)))
            else:
                reader = pa.ipc.open_stream(file)
                yield reader.schema, _in_slices(reader)
        except UserError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
            kind = "a Parquet" if start.startswith(b"PAR1") else "an Arrow"
            raise UserError(f"{path} is {kind} file that cannot be read ({error}). Write it again.") from None


def _in_slices(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        batch.validate(full=True)  # Arrow trusts a file's offsets, and a damaged one would crash the process.
        yield from (batch.slice(start, _ROWS_AT_ONCE) for start in range(0, batch.num_rows, _ROWS_AT_ONCE))
