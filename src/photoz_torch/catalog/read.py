"""One reader for every format: paths in, chunks of Arrow out."""

import csv
import lzma
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from pickle import UnpicklingError
from types import ModuleType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog import astropy_text, delimited
from photoz_torch.catalog.column_types import (
    NotANumberError,
    renamed,
    stack,
    untyped,
    with_metadata,
)
from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.formats import SIGNATURES, FileOptions, module_for, recognise
from photoz_torch.catalog.paths import expand, partition_keys, tables_in_folder
from photoz_torch.catalog.source import Source
from photoz_torch.catalog.streams import compression
from photoz_torch.catalog.text_layout import find_layout
from photoz_torch.errors import PhotozError

MAX_COLUMNS = 10_000
type Paths = str | PathLike | Sequence[str | PathLike | Source]

_PARSER_ERRORS = (
    *(ValueError, LookupError, OSError, EOFError, ImportError),
    *(csv.Error, lzma.LZMAError, UnpicklingError, pa.ArrowException),
)


@contextmanager
def name_file_in_errors(path: Path) -> Iterator[None]:
    """Turn whatever a parser raises into an error that names the file."""
    try:
        yield
    except NotANumberError as error:
        raise NotANumberError(error.column, error.text, f"{path}: ") from error
    except UnicodeError as error:
        raise PhotozError(
            f"{path}: a column holds text that is not UTF-8; save it as UTF-8"
        ) from error
    except _PARSER_ERRORS as error:
        reason = error if isinstance(error, PhotozError) else f"cannot be read: {error}"
        raise PhotozError(f"{path}: {reason}") from error


@contextmanager
def name_line_in_errors(sources: Sequence[Source]) -> Iterator[None]:
    """Find the line of a value that is no number. Text is typed long after it is read."""
    try:
        yield
    except NotANumberError as error:
        for source in sources:
            if source.layout is None or not has_column(source.layout.names, error.column):
                continue
            columns = stored_names(source, [error.column])
            for chunk, numbers in delimited.read_with_lines(source, columns):
                row = pc.index(pc.utf8_trim_whitespace(chunk[0]), error.text).as_py()
                if row >= 0:
                    place = f"{source.path}: on line {numbers[row]}, "
                    raise NotANumberError(error.column, error.text, place) from error
        raise


# Finding tables


def _tables(path: Path, needs: Sequence[str], options: FileOptions) -> list[Source]:
    format = recognise(path, options)
    if format in ("hdf5", "parquet", "feather") and compression(path):
        raise PhotozError(f"{format} cannot be read inside {compression(path)}; unpack the file")
    if format in SIGNATURES:
        return [_with_masks_applied(table) for table in module_for(format).describe(path)]
    if format in astropy_text.FORMATS:
        return [astropy_text.describe(path, format)]
    layout = find_layout(path, format, options.names, needs)
    return [Source(path, "text", layout.names, units=layout.units, layout=layout)]


def _with_masks_applied(source: Source) -> Source:
    masked = tuple(name for name in source.names if f"{name}.mask" in source.names)
    masks = {f"{name}.mask" for name in masked}
    names = tuple(name for name in source.names if name not in masks)
    return replace(source, names=names, masked=masked)


def _open(path: Path, part: str, needs: Sequence[str], options: FileOptions) -> Source:
    """The table that is named `part`, or else the one with the columns `needs`."""
    with name_file_in_errors(path):
        tables = [table for table in _tables(path, needs, options) if table.names]
        parts = ", ".join(f"{path.name}#{table.part}" for table in tables)
        if part:
            wanted = part.strip("/").lower()
            tables = [t for t in tables if wanted in (t.part.strip("/").lower(), t.label.lower())]
        if not tables:
            raise PhotozError(
                f"there is no table {part!r}, only {parts}" if parts else "the file holds no table"
            )
        complete = [t for t in tables if all(has_column(t.names, name) for name in needs)]
        if len(complete) > 1:
            raise PhotozError(f"it holds several tables; name one of {parts}")
        source = complete[0] if complete else max(tables, key=lambda table: len(table.names))
        if len(source.names) > MAX_COLUMNS:
            raise PhotozError(f"it has {len(source.names):,} columns; the limit is {MAX_COLUMNS:,}")
    return source


def find_sources(
    paths: Paths, needs: Sequence[str] = (), options: FileOptions | None = None
) -> list[Source]:
    """The tables at `paths`.

    Args:
        paths: Files, globs or folders. `FILE#PART` picks one of several tables in a file. Tables
            that were found earlier are kept as they are.
        needs: Columns that will be read. They pick the table, and the header of a text file.
        options: What text files fail to say of themselves.
    """
    sources, options = [], options or FileOptions()
    for given in paths if isinstance(paths, list | tuple) else [paths]:
        if isinstance(given, Source):
            sources.append(given)
            continue
        name = str(given)
        files, part, root, is_folder = expand(name)
        open_file = partial(_open, part=part, needs=needs, options=options)
        if is_folder:
            found = tables_in_folder(name, files, open_file, needs)
        else:
            found = list(map(open_file, files))
        sources += [source.with_constants(partition_keys(source.path, root)) for source in found]
    if not sources:
        raise PhotozError("no input file was given")
    return sources


def stored_names(source: Source, wanted: Sequence[str]) -> list[str]:
    """The columns of `source` that hold `wanted`, each once."""
    copies = Counter(source.names)  # so that the usual case needs no search
    with name_file_in_errors(source.path):
        found = [name if copies[name] == 1 else locate(source.names, name)[0] for name in wanted]
    return list(dict.fromkeys(found))


def all_names(sources: Sequence[Source]) -> list[str]:
    """The columns that any of the sources has, as the first of them spells each."""
    names = list(sources[0].names)
    for source in sources[1:]:
        known = {name.lower() for name in names}
        names += [name for name in source.names if name.lower() not in known]
    return names


def all_have(sources: Sequence[Source], name: str) -> bool:
    return all(has_column(source.names, name) for source in sources)


def with_gaps(sources: Sequence[Source], names: Sequence[str]) -> list[Source]:
    """If only some of the sources have one of these columns, it is empty in the others."""
    known = all_names(sources)
    present = [locate(known, name)[0] for name in names if has_column(known, name)]
    return [source.with_gaps(present) for source in sources]


# Reading rows


def _reader(source: Source) -> ModuleType:
    if source.format in SIGNATURES:
        return module_for(source.format)
    return delimited if source.layout else astropy_text


def _hidden(column: pa.ChunkedArray, mask: pa.ChunkedArray) -> pa.Array:
    if not pa.types.is_fixed_size_list(column.type):
        return pc.if_else(mask.cast(pa.bool_()), None, column)
    values = _hidden(pc.list_flatten(column), pc.list_flatten(mask))
    return pa.FixedSizeListArray.from_arrays(values.combine_chunks(), column.type.list_size)


def _completed(chunk: pa.Table, source: Source, columns: Sequence[str], start: int) -> pa.Table:
    """With masks applied, the columns that the file does not hold added, and units."""
    for name in {*columns} & {*source.masked}:
        place = chunk.column_names.index(name)
        column = _hidden(chunk[name], chunk[f"{name}.mask"])
        chunk = chunk.set_column(place, chunk.field(place).with_type(column.type), column)
    for name in {*columns} & {*source.constants}:
        value = source.constants[name]
        if value is None:
            chunk = chunk.append_column(name, pa.nulls(len(chunk)))
        else:
            column = pa.array([value]).take(np.zeros(len(chunk), np.int8))
            chunk = untyped(chunk.append_column(name, column), [name])
    for name in {*columns} & {*source.counters}:
        ids = source.counters[name][start : start + len(chunk)]
        chunk = chunk.append_column(name, [np.arange(ids.start, ids.stop, ids.step)])
    chunk = chunk.select(columns)
    fields = [with_metadata(field, unit=source.units.get(field.name, "")) for field in chunk.schema]
    return pa.table(chunk.columns, schema=pa.schema(fields))


def read_chunks(
    source: Source, wanted: Sequence[str], start: int = 0, stop: int | None = None
) -> Iterator[pa.Table]:
    """At least one chunk. A row range needs `source.rows`. Columns of text stay strings."""
    columns = stored_names(source, wanted)
    added = {*source.constants, *source.counters}
    stored = [name for name in source.names if name not in added]
    in_file = [name for name in columns if name not in added] or stored[:1]
    masks = [f"{name}.mask" for name in in_file if name in source.masked]
    with name_file_in_errors(source.path):
        for chunk in _reader(source).read(source, [*in_file, *masks], start, stop):
            yield _completed(chunk, source, columns, start)
            start += len(chunk)


def read_each(sources: Sequence[Source], wanted: Sequence[str]) -> list[list[pa.Table]]:
    """Each source's chunks, under the first one's spelling of the names."""
    names = stored_names(sources[0], wanted)
    return [[renamed(chunk, names) for chunk in read_chunks(source, names)] for source in sources]


def read_whole(
    sources: Sequence[Source], columns: Sequence[str] | None = None, as_typed: bool = False
) -> pa.Table:
    """As one table. See `conform` for `as_typed`."""
    if not columns:
        columns = all_names(sources)
        sources = [source.with_gaps(columns) for source in sources]
    return stack([c for chunks in read_each(sources, columns) for c in chunks], as_typed=as_typed)


def read_table(
    paths: Paths,
    columns: Sequence[str] | None = None,
    *,
    format: str | None = None,
    names: Sequence[str] | None = None,
) -> pa.Table:
    """Read catalogues whole, into one Arrow table.

    Args:
        paths: Files, globs or folders. `FILE#PART` picks one of several tables in a file.
        columns: Those to read, which every file must have. By default all are read, and a column
            is null in the rows of a file that lacks it.
        format: Of text files, if it is not recognised from their content.
        names: Of all columns of delimited text that has no usable header, in order.
    """
    return read_whole(find_sources(paths, columns or (), FileOptions(format, names)), columns)
