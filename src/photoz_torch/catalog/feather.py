"""Feather, which is Arrow's own file format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from photoz_torch.catalog.column_types import plain_types, unit_of
from photoz_torch.catalog.source import Source, row_ranges


def describe(path: Path) -> list[Source]:
    with pa.OSFile(str(path)) as file:
        schema = pa.ipc.open_file(file).schema
    units = {field.name: unit_of(field) for field in schema}
    return [Source(path, "feather", tuple(schema.names), units=units)]


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    with pa.OSFile(str(source.path)) as file:
        wanted = [pa.ipc.open_file(file).schema.names.index(name) for name in columns]
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=wanted))
        if not reader.num_record_batches:
            yield plain_types(reader.read_all().select(columns))
        for index in range(reader.num_record_batches):
            batch = pa.table(reader.get_batch(index)).select(columns)
            for first, last in row_ranges(0, len(batch)):
                yield plain_types(batch.slice(first, last - first))
