"""Feather, which is Arrow's own file format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from photoz_torch.catalog.column_types import plain_types, unit_of
from photoz_torch.catalog.source import Source, row_ranges


def describe(path: Path) -> list[Source]:
    with pa.OSFile(str(path)) as file:
        schema = pa.ipc.open_file(file).schema
        rows = sum(map(len, _batches(file, schema.names[:1])))
    units = {field.name: unit_of(field) for field in schema}
    source = Source(path, "feather", tuple(schema.names), rows, block=rows, units=units)
    return [source.with_pandas_index(schema)]


def _batches(file: pa.OSFile, columns: Sequence[str]) -> Iterator[pa.Table]:
    """An empty one first, for a file that has no other."""
    wanted = [pa.ipc.open_file(file).schema.names.index(name) for name in columns]
    reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=wanted))
    yield reader.schema.empty_table().select(columns)
    for index in range(reader.num_record_batches):
        yield pa.table(reader.get_batch(index)).select(columns)


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    stop, row = (source.rows or 0) if stop is None else stop, 0
    with pa.OSFile(str(source.path)) as file:
        for batch in _batches(file, columns):
            for first, last in row_ranges(max(start - row, 0), min(stop - row, len(batch))):
                if first < last or start == stop:
                    yield plain_types(batch[first:last])
            row += len(batch)
            if row >= stop or start == stop:
                return
