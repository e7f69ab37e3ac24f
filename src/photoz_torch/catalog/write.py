"""Write a table in the format that its name asks for, whole or not at all."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.column_types import NUMBER, ArrowColumn, Chunks
from photoz_torch.catalog.formats import module_for
from photoz_torch.errors import PhotozError
from photoz_torch.files import atomic
from photoz_torch.run_folder import check_no_run_loses
from photoz_torch.threads import map_in_order

_CSV_ROWS = 1 << 14  # at a time, so that their text stays in the cache
_CSV_THREADS = 8
# What a spreadsheet would run. Signed numbers and coordinates such as -00:12:33 are harmless, and
# stay exact.
_FORMULA = r"^\s*([=@]|[+-].*[^-+\d\s.,:eE])"
_SIGNED_NUMBER = rf"^{NUMBER}$"
# What a reader could take for a delimiter, padding, a comment or a gap.
_NEEDS_QUOTES = r'[",;|\t\r\n]|^[\s#]|\s$|^$'


def _flatten(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Vectors as one column an element."""
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            for index in range(column.type.list_size):
                columns[f"{name}[{index}]"] = pc.list_element(column, index)
        elif pa.types.is_nested(column.type):
            raise PhotozError(
                f"column {name!r} has the type {column.type}, which CSV cannot hold; write Parquet"
            )
        else:
            columns[name] = column
    return columns


def _cells(column: ArrowColumn) -> ArrowColumn:
    """As text. Arrow's own writer would quote every number that is copied as it was typed."""
    text = column.cast(pa.string())
    if pa.types.is_primitive(column.type):
        return text
    if not pc.any(pc.match_substring_regex(text, f"{_FORMULA}|{_NEEDS_QUOTES}")).as_py():
        return text
    is_number = pc.match_substring_regex(text, _SIGNED_NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), is_number)
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), quoted, text)


def _lines(batch: pa.RecordBatch) -> pa.Buffer:
    cells = map(_cells, _flatten(pa.table(batch)).values())
    rows = pc.binary_join_element_wise(*cells, ",", null_handling="replace").combine_chunks()
    return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer()


def _write_csv(
    path: Path, schema: pa.Schema, chunks: Chunks, descriptions: Mapping, provenance: Mapping
) -> None:
    names = _cells(pa.array(_flatten(schema.empty_table()), pa.string()))
    batches = (batch for chunk in chunks() for batch in chunk.to_batches(_CSV_ROWS) if len(batch))
    with path.open("wb") as file:
        file.write(f"{','.join(names.to_pylist())}\n".encode())
        for lines in map_in_order(_lines, batches, min(pa.cpu_count(), _CSV_THREADS)):
            file.writelines([lines, b"\n"])


# The module that writes each, if not this one.
_WRITERS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".fits": "fits_writer",
    ".fit": "fits_writer",
    ".hdf5": "hdf5",
    ".h5": "hdf5",
    ".csv": "",
}


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise PhotozError(
            f"cannot write {path.name}: the name must end in one of {', '.join(_WRITERS)}"
        )


def check_free(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse to replace an input or a run's result ever, or anything else without `overwrite`."""
    check_no_run_loses(path)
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
    write = _write_csv if is_csv(path) else module_for(_WRITERS[path.suffix.lower()]).write
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with atomic(path) as scratch:
            write(scratch, schema, chunks, descriptions, provenance)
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
