"""Write a table in the format that its name asks for, whole or not at all."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from photoz_torch.catalog import fits, hdf5, parquet
from photoz_torch.catalog.column_types import Chunks, is_text
from photoz_torch.errors import PhotozError
from photoz_torch.files import atomic

# What a spreadsheet would run. Signed numbers and coordinates such as -00:12:33 are harmless, and
# stay exact.
_FORMULA = r"^\s*([=@]|[+-].*[^-+\d\s.,:eE])"


def _flatten(table: pa.Table) -> pa.Table:
    """Vectors as one column an element, and formulas as text."""
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            columns |= {
                f"{name}[{i}]": pc.list_element(column, i) for i in range(column.type.list_size)
            }
        elif pa.types.is_nested(column.type):
            raise PhotozError(
                f"column {name!r} has the type {column.type}, which CSV cannot hold; write Parquet"
            )
        else:
            columns[name] = column
    for name, column in columns.items():
        if is_text(column.type):
            quoted = pc.utf8_replace_slice(column, 0, 0, "'")
            columns[name] = pc.if_else(pc.match_substring_regex(column, _FORMULA), quoted, column)
    return pa.table(
        {
            f"'{name}" if re.match(_FORMULA, name) else name: column
            for name, column in columns.items()
        }
    )


def _write_csv(
    path: Path, schema: pa.Schema, chunks: Chunks, descriptions: Mapping, provenance: Mapping
) -> None:
    with pacsv.CSVWriter(path, _flatten(schema.empty_table()).schema) as writer:
        for chunk in chunks():
            writer.write_table(_flatten(chunk))


_WRITERS = {
    ".parquet": parquet.write,
    ".pq": parquet.write,
    ".fits": fits.write,
    ".fit": fits.write,
    ".hdf5": hdf5.write,
    ".h5": hdf5.write,
    ".csv": _write_csv,
}


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise PhotozError(
            f"cannot write {path.name}: the name must end in one of {', '.join(_WRITERS)}"
        )


def check_free(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse to replace an input ever, or anything else without `overwrite`."""
    if not path.exists():
        return
    if any(path.samefile(other) for other in inputs):
        raise PhotozError(f"{path} is an input, and is never overwritten; choose another output")
    if not overwrite:
        raise PhotozError(f"{path} exists; choose another name, or add --overwrite")
    if not path.is_file():
        raise PhotozError(f"{path} is not a plain file; choose another output")


def write_chunks(
    path: Path,
    schema: pa.Schema,
    chunks: Chunks,
    descriptions: Mapping[str, str],
    provenance: Mapping,
) -> None:
    """Stream to `path`. FITS and HDF5 call `chunks` twice: first to learn the widths."""
    check_format(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with atomic(path) as scratch:
            _WRITERS[path.suffix.lower()](scratch, schema, chunks, descriptions, provenance)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise PhotozError(
            f"a column does not fit a {path.suffix} file ({error}); write Parquet instead"
        ) from error


def write_table(
    path: str | Path,
    table: pa.Table,
    descriptions: Mapping[str, str] | None = None,
    provenance: Mapping | None = None,
) -> None:
    """Write an Arrow table as Parquet, FITS, HDF5 or CSV."""
    write_chunks(Path(path), table.schema, lambda: [table], descriptions or {}, provenance or {})
