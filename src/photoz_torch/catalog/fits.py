"""FITS tables, a chunk at a time.

Files are read, not mapped, so that memory stays flat and gzip streams.
"""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from photoz_torch.catalog.column_types import Chunks, is_text, unit_of
from photoz_torch.catalog.columns import to_arrow
from photoz_torch.catalog.fixed_width import FixedWidthColumn, measure
from photoz_torch.catalog.source import CHUNK_ROWS, Source, is_gzipped, open_bytes, row_ranges
from photoz_torch.errors import PhotozError

_RECORD = 2880
_CHUNK_BYTES = 1 << 25
_HDUS = {"BINTABLE": fits.BinTableHDU, "TABLE": fits.TableHDU}
_CODES = {
    "u1": "B",
    "i2": "I",
    "i4": "J",
    "i8": "K",
    "u2": "I",
    "u4": "J",
    "u8": "K",
    "f4": "E",
    "f8": "D",
    "b1": "L",
}


def _headers(file: IO[bytes]) -> Iterator[fits.Header]:
    """Each HDU's header, with the file left at the start of its data."""
    while file.read(8) in (b"SIMPLE  ", b"XTENSION"):
        file.seek(-8, 1)
        header = fits.Header.fromfile(file)
        end = file.tell() + header.data_size_padded
        yield header
        file.seek(end)


def describe(path: Path) -> list[Source]:
    sources = []
    with open_bytes(path) as file:
        for index, header in enumerate(_headers(file)):
            if header.get("XTENSION") in _HDUS:
                names = tuple(
                    header.get(f"TTYPE{i + 1}", f"col{i + 1}") for i in range(header["TFIELDS"])
                )
                rows = None if is_gzipped(path) else header["NAXIS2"]
                units = {
                    name: str(header.get(f"TUNIT{i}") or "") for i, name in enumerate(names, 1)
                }
                label = header.get("EXTNAME", "")
                sources.append(Source(path, "fits", names, rows, str(index), label, units=units))
    return sources


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    with open_bytes(source.path) as file:
        header = next(
            header for index, header in enumerate(_headers(file)) if str(index) == source.part
        )
        width = header["NAXIS1"]
        file.seek(start * width, 1)
        stop = header["NAXIS2"] if stop is None else stop
        for first, last in row_ranges(
            start, stop, max(1, min(CHUNK_ROWS, _CHUNK_BYTES // max(width, 1)))
        ):
            data = file.read((last - first) * width)
            if len(data) < (last - first) * width:
                raise PhotozError("the file is cut short: it has fewer rows than its header says")
            # The chunk is dressed as a small HDU, so that astropy applies scaling and the unsigned
            # convention.
            header["NAXIS2"], header["PCOUNT"] = last - first, 0
            raw = b"".join(
                [header.tostring().encode(), data, bytes(-len(data) % _RECORD + _RECORD)]
            )
            hdu = _HDUS[header["XTENSION"]].fromstring(raw, uint=True, character_as_bytes=True)
            yield pa.table({name: _column(hdu, source.names.index(name)) for name in columns})


def _column(hdu: fits.BinTableHDU, index: int) -> pa.Array:
    column = hdu.columns[index]
    if isinstance(hdu, fits.BinTableHDU) and column.format.format in "PQ":
        raise PhotozError(
            f"column {column.name!r} holds arrays of varying length, which cannot be read"
        )
    values = np.array(hdu.data.field(index))
    if isinstance(column.null, int) and values.dtype.kind in "iuf":
        values = np.ma.masked_where(
            values == column.null * (column.bscale or 1) + (column.bzero or 0), values
        )
    array = to_arrow(values)
    return pc.utf8_rtrim(array, " ") if is_text(array.type) else array


def _zero(dtype: np.dtype) -> int:
    """FITS stores wide unsigned integers as signed ones, offset by this."""
    return 1 << (8 * dtype.itemsize - 1) if dtype.kind == "u" and dtype.itemsize > 1 else 0


def _header(columns: Sequence[FixedWidthColumn]) -> fits.Header:
    if len(columns) > 999 or not all(
        column.name.isascii() and len(column.name) <= 68 for column in columns
    ):
        raise PhotozError(
            "FITS takes at most 999 columns, with short ASCII names; write Parquet instead"
        )
    cards = []
    for column in columns:
        dtype, zero = column.dtype, _zero(column.dtype)
        form = (
            f"{dtype.itemsize}A"
            if dtype.kind == "S"
            else f"{''.join(map(str, column.shape))}{_CODES[dtype.str[1:]]}"
        )
        null = column.null - zero if column.has_nulls and dtype.kind in "iu" else None
        cards.append(fits.Column(column.name, form, bzero=zero or None, null=null))
    return fits.BinTableHDU.from_columns(cards, nrows=0).header


def write(
    path: Path,
    schema: pa.Schema,
    chunks: Chunks,
    descriptions: Mapping[str, str],
    provenance: Mapping,
) -> None:
    columns, rows = measure(schema, chunks)
    for column in columns:
        column.dtype = np.dtype({"i1": "i2", "f2": "f4"}.get(column.dtype.str[1:], column.dtype))
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", AstropyWarning
        )  # about unusual column names, which are the user's
        header = _header(columns)
    header["NAXIS2"] = rows
    header.update(
        {
            f"TCOMM{i}": descriptions[name]
            for i, name in enumerate(schema.names, 1)
            if name in descriptions
        }
    )
    for number, field in enumerate(schema, 1):
        if unit := unit_of(field):
            header[f"TUNIT{number}"] = (
                unit.replace("\N{MICRO SIGN}", "u").encode("ascii", "replace").decode()
            )
    if provenance:
        header["PHOTOZ"] = json.dumps(provenance)
    record = [
        (c.name, "u1" if c.dtype.kind == "b" else c.dtype.newbyteorder(">"), c.shape)
        for c in columns
    ]

    with path.open("wb") as file:
        file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
        for chunk in chunks():
            block = np.empty(len(chunk), record)
            for column in columns:
                values, zero = column.values(chunk), _zero(column.dtype)
                if column.dtype.kind == "b":
                    values = np.where(values, ord("T"), ord("F"))
                block[column.name] = values ^ column.dtype.type(zero) if zero else values
            file.write(block.tobytes())
        file.write(bytes(-file.tell() % _RECORD))
