"""HDF5 tables: equally long datasets (RAIL's), a compound dataset (astropy's), or pandas's."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa

from photoz_torch.catalog import pandas_hdf5
from photoz_torch.catalog.column_types import Chunks, unit_of
from photoz_torch.catalog.columns import to_arrow, units_in_header
from photoz_torch.catalog.fixed_width import measure
from photoz_torch.catalog.source import CHUNK_ROWS, Source, row_ranges
from photoz_torch.errors import PhotozError

_FRAME_CELLS = 1 << 23  # at a time, since pandas stores rows and not columns


def _unit(dataset: h5py.Dataset) -> str:
    unit = dataset.attrs.get("unit", dataset.attrs.get("units", ""))
    return unit.decode() if isinstance(unit, bytes) else str(unit)


def _group_tables(path: Path, group: h5py.Group, seen: set) -> Iterator[Source]:
    """The tables in a group and below it. A link may lead to a group that was `seen`."""
    seen.add(group.id)
    if pandas_hdf5.is_frame(group):
        columns, rows = pandas_hdf5.frame(group)
        yield Source(path, "hdf5", tuple(columns), rows, group.name[1:])
        return
    lengths = {}
    for key, node in group.items():
        is_here = isinstance(group.get(key, getlink=True), h5py.HardLink)
        if isinstance(node, h5py.Group) and is_here and node.id not in seen:
            yield from _group_tables(path, node, seen)
        if not isinstance(node, h5py.Dataset) or key.endswith("__table_column_meta__"):
            continue
        if node.dtype.names and node.ndim == 1:
            header = group.get(f"{key}.__table_column_meta__")
            units = {} if header is None else units_in_header(map(bytes.decode, header[:]))
            yield Source(path, "hdf5", node.dtype.names, len(node), node.name[1:], units=units)
        elif node.ndim and not node.dtype.names:
            lengths[key] = len(node)
    for rows, _ in Counter(lengths.values()).most_common(1):
        names = tuple(key for key, length in lengths.items() if length == rows)
        units = {key: _unit(group[key]) for key in names}
        yield Source(path, "hdf5", names, rows, group.name[1:] or "/", units=units)


def describe(path: Path) -> list[Source]:
    with h5py.File(path) as file:
        return list(_group_tables(path, file, set()))


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    with h5py.File(source.path) as file:
        node = file[source.part]
        frame = pandas_hdf5.frame(node)[0] if pandas_hdf5.is_frame(node) else None
        step = min(CHUNK_ROWS, _FRAME_CELLS // len(frame)) if frame else CHUNK_ROWS
        for first, last in row_ranges(start, (source.rows or 0) if stop is None else stop, step):
            if frame is not None:
                arrays = [frame[name](range(first, last)) for name in columns]
            elif isinstance(node, h5py.Dataset):
                block = node.fields(list(columns))[first:last]
                arrays = [block[name] for name in columns]
            else:
                arrays = [_masked(node[name], first, last) for name in columns]
            yield pa.table([to_arrow(array) for array in arrays], names=list(columns))


def _masked(dataset: h5py.Dataset, first: int, last: int) -> np.ndarray:
    values = dataset[first:last]
    return np.ma.masked_equal(values, dataset.attrs["null"]) if "null" in dataset.attrs else values


@contextmanager
def created(path: Path, provenance: Mapping) -> Iterator[h5py.File]:
    # Through a Python file, a full disk raises OSError; HDF5's own driver can crash on closing.
    with path.open("w+b") as raw, h5py.File(raw, "w", track_order=True) as file:
        file.attrs["photoz"] = json.dumps(provenance)
        yield file


def add_columns(
    file: h5py.File, places: Mapping[str, str], schema: pa.Schema, chunks: Chunks
) -> None:
    """One dataset for each column, at its path in `places`."""
    columns, rows = measure(schema, chunks)
    for column in columns:
        dtype = (
            h5py.string_dtype(length=column.dtype.itemsize)
            if column.dtype.kind == "S"
            else column.dtype
        )
        dataset = file.create_dataset(places[column.name], (rows, *column.shape), dtype)
        if column.has_nulls and column.dtype.kind in "iu":
            dataset.attrs["null"] = column.dtype.type(column.null)
        if unit := unit_of(schema.field(column.name)):
            dataset.attrs["unit"] = unit
    start = 0
    for chunk in chunks():
        for column in columns:
            dataset = file[places[column.name]]
            dataset[start : start + len(chunk)] = column.values(chunk).view(dataset.dtype)
        start += len(chunk)


def write(
    path: Path,
    schema: pa.Schema,
    chunks: Chunks,
    descriptions: Mapping[str, str],
    provenance: Mapping,
) -> None:
    if any("/" in name for name in schema.names):
        raise PhotozError("HDF5 cannot hold a column with / in its name; write Parquet instead")
    with created(path, provenance) as file:
        add_columns(file, {name: name for name in schema.names}, schema, chunks)
        for name in descriptions.keys() & schema.names:
            file[name].attrs["description"] = descriptions[name]
