"""One reader for every format: paths in, chunks of Arrow out."""

import csv
import glob
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pyarrow as pa
from astropy.io.fits import VerifyError

from photoz_torch.catalog import fits, hdf5, in_memory, parquet, text
from photoz_torch.catalog.column_types import renamed, stack, with_metadata
from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.source import Source, open_bytes
from photoz_torch.errors import PhotozError

MAX_COLUMNS = 10_000
Paths = str | PathLike | Sequence[str | PathLike]

_FORMATS = {"fits": fits, "hdf5": hdf5, "parquet": parquet, "text": text, "in_memory": in_memory}
_SIGNATURES = {
    "fits": rb"SIMPLE  =",
    "hdf5": rb"\x89HDF",
    "parquet": rb"PAR1",
    "in_memory": rb"(\xef\xbb\xbf)?\s*(# %ECSV|<\?xml|<VOTABLE)",
}


@contextmanager
def name_file_in_errors(path: Path) -> Iterator[None]:
    """Turn whatever a parser raises into an error that names the file."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise PhotozError(
            f"{path}: not a known table format, or text that is not UTF-8; save it as UTF-8"
        ) from error
    except (
        ValueError,
        KeyError,
        csv.Error,
        OSError,
        EOFError,
        zlib.error,
        pa.ArrowException,
        VerifyError,
    ) as error:
        reason = error if isinstance(error, PhotozError) else f"cannot be read: {error}"
        raise PhotozError(f"{path}: {reason}") from error


def _natural(path: Path) -> list[str]:
    """Sorts part.2 before part.10."""
    return [
        piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", str(path))
    ]


def _expand(name: str) -> list[tuple[Path, str]]:
    """The files of a name, glob or Parquet folder, each with the part that follows a #."""
    for stem, part in [(name, ""), *([name.rsplit("#", 1)] if "#" in name else [])]:
        path = Path(stem).expanduser()
        if path.is_dir():
            found = [
                file
                for file in path.rglob("*")
                if file.is_file()
                and file.suffix.lower() in (".parquet", ".pq", ".parq")
                and not any(step.startswith(("_", ".")) for step in file.relative_to(path).parts)
            ]
            if not found:
                raise PhotozError(
                    f"{name} is a folder with no Parquet files; for other formats give a glob"
                )
        else:
            matches = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
            found = [Path(match) for match in matches]
        if found:
            return [(file, part) for file in sorted(found, key=_natural)]
    raise PhotozError(f"there is no file {name}")


def _choose(path: Path, part: str, needs: Sequence[str]) -> Source:
    with open_bytes(path) as file:
        head = file.read(64)
    tables = _FORMATS[
        next((name for name, mark in _SIGNATURES.items() if re.match(mark, head)), "text")
    ].describe(path)
    parts = ", ".join(f"{path.name}#{table.part}" for table in tables)
    if part:
        tables = [
            t
            for t in tables
            if part.strip("/").lower() in (t.part.strip("/").lower(), t.label.lower())
        ]
    if not tables:
        raise PhotozError(
            f"there is no table {part!r}, only {parts}" if parts else "the file holds no table"
        )
    complete = [table for table in tables if all(has_column(table.names, name) for name in needs)]
    if len(complete) > 1:
        raise PhotozError(f"it holds several tables; name one of {parts}")
    source: Source = complete[0] if complete else max(tables, key=lambda table: len(table.names))
    if len(source.names) > MAX_COLUMNS:
        raise PhotozError(f"it has {len(source.names):,} columns; the limit is {MAX_COLUMNS:,}")
    return source


def find_sources(paths: Paths, needs: Sequence[str] = ()) -> list[Source]:
    """The tables at `paths`.

    Of several in a file: the one named after #, or the one with the columns `needs`.
    """
    sources = []
    for name in paths if isinstance(paths, list | tuple) else [paths]:
        for path, part in _expand(str(name)):
            with name_file_in_errors(path):
                sources.append(_choose(path, part, needs))
    if not sources:
        raise PhotozError("no input file was given")
    return sources


def stored_names(source: Source, wanted: Sequence[str]) -> list[str]:
    """The columns of `source` that hold `wanted`, each once."""
    with name_file_in_errors(source.path):
        return list(dict.fromkeys(locate(source.names, name)[0] for name in wanted))


def read_chunks(
    source: Source, wanted: Sequence[str], start: int = 0, stop: int | None = None
) -> Iterator[pa.Table]:
    """At least one chunk. A row range needs `source.rows`.

    Columns of delimited text stay strings.
    """
    columns = stored_names(source, wanted)
    with name_file_in_errors(source.path):
        for chunk in _FORMATS[source.format].read(source, columns, start, stop):
            fields = [with_metadata(f, unit=source.units.get(f.name, "")) for f in chunk.schema]
            yield pa.table(chunk.columns, schema=pa.schema(fields))


def read_sources(
    sources: Sequence[Source],
    wanted: Sequence[str],
    identifiers: Sequence[str] = (),
    may_lack: Sequence[str] = (),
) -> pa.Table:
    """Some columns of all sources, stacked under the first spelling of their names.

    Args:
        sources: The tables.
        wanted: The columns.
        identifiers: Those of them that must stay exact, and so never become floating point.
        may_lack: Those that are null in a source that lacks them.
    """
    names, optional = [], set()
    for name in wanted:
        if name in may_lack:
            holder = next(source for source in sources if has_column(source.names, name))
            names += stored_names(holder, [name])
            optional.add(names[-1])
        else:
            names += stored_names(sources[0], [name])
    names = list(dict.fromkeys(names))
    chunks = []
    for source in sources:
        absent = [name for name in optional if not has_column(source.names, name)]
        present = [name for name in names if name not in absent]
        for chunk in read_chunks(source, present):
            chunk = renamed(chunk, present)
            for name in absent:
                chunk = chunk.append_column(name, pa.nulls(len(chunk)))
            chunks.append(chunk.select(names))
    return stack(chunks, stored_names(sources[0], identifiers))


def count_rows(source: Source) -> int:
    if source.rows is not None:
        return source.rows
    return sum(map(len, read_chunks(source, source.names[:1])))


def common_names(sources: Sequence[Source]) -> list[str]:
    return [
        name
        for name in sources[0].names
        if all(has_column(source.names, name) for source in sources[1:])
    ]


def read_table(paths: Paths, columns: Sequence[str] | None = None) -> pa.Table:
    """Read files, globs or Parquet folders whole: `columns`, or all that they have in common."""
    sources = find_sources(paths, columns or ())
    return read_sources(sources, columns or common_names(sources))
