"""Parquet files, a chunk at a time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from photoz_torch.catalog.column_types import Chunks, is_text, plain_types, unit_of, with_metadata
from photoz_torch.catalog.columns import units_in_header
from photoz_torch.catalog.source import CHUNK_ROWS, Source


def describe(path: Path) -> list[Source]:
    with pq.ParquetFile(path) as file:
        block = max(
            (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)), default=0
        )
        schema, rows = file.schema_arrow, file.metadata.num_rows
    units = {field.name: unit_of(field) for field in schema}
    if header := (schema.metadata or {}).get(b"table_meta_yaml"):
        units |= units_in_header(header.decode().splitlines())
    source = Source(path, "parquet", tuple(schema.names), rows, block=block, units=units)
    return [source.with_pandas_index(schema)]


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    # Buffered reads keep memory flat however large a row group is.
    with pq.ParquetFile(source.path, buffer_size=1 << 20, pre_buffer=False) as file:
        stop = file.metadata.num_rows if stop is None else stop
        if start == stop:
            yield plain_types(file.schema_arrow.empty_table().select(columns))
            return
        edges = np.cumsum(
            [0, *(file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))]
        )
        groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
        row = int(edges[groups[0]])
        for batch in file.iter_batches(CHUNK_ROWS, groups, columns, use_threads=False):
            first, last = max(start - row, 0), min(stop - row, len(batch))
            if first < last:
                yield plain_types(pa.table(batch.slice(first, last - first)).select(columns))
            row += len(batch)
            if row >= stop:
                return


def write(
    path: Path,
    schema: pa.Schema,
    chunks: Chunks,
    descriptions: Mapping[str, str],
    provenance: Mapping,
) -> None:
    fields = []
    for field in schema:
        about = {"unit": unit_of(field), "description": descriptions.get(field.name, "")}
        fields.append(with_metadata(field.remove_metadata(), **about))
    schema = pa.schema(fields, metadata={"photoz": json.dumps(provenance)})
    # Measurements hardly repeat, so building a dictionary for them only costs time.
    repetitive = [field.name for field in schema if is_text(field.type) or field.type == pa.int16()]
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive) as writer:
        for chunk in chunks():
            writer.write_table(chunk)
