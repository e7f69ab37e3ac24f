"""Write a FITS table, a chunk at a time."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from photoz_torch.catalog.column_types import Chunks, is_text, unit_of
from photoz_torch.catalog.fits import ESCAPED, ESCAPED_NAME, RECORD, escape, map_text, needs_escapes
from photoz_torch.catalog.fixed_width import FixedWidthColumn, measure
from photoz_torch.errors import PhotozError

_ESCAPED_CARD = True, "\\uXXXX stands for a Unicode character"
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


def _zero(dtype: np.dtype) -> int:
    """FITS stores wide unsigned integers as signed ones, offset by this."""
    return 1 << (8 * dtype.itemsize - 1) if dtype.kind == "u" and dtype.itemsize > 1 else 0


def _header(columns: Sequence[FixedWidthColumn]) -> fits.Header:
    if len(columns) > 999 or any(len(escape(column.name)) > 68 for column in columns):
        raise PhotozError("FITS takes at most 999 columns, with short names; write Parquet instead")
    cards = []
    for column in columns:
        dtype, zero = column.dtype, _zero(column.dtype)
        form = (
            f"{dtype.itemsize}A"
            if dtype.kind == "S"
            else f"{''.join(map(str, column.shape))}{_CODES[dtype.str[1:]]}"
        )
        null = column.null - zero if column.has_nulls and dtype.kind in "iu" else None
        cards.append(fits.Column(escape(column.name), form, bzero=zero or None, null=null))
    return fits.BinTableHDU.from_columns(cards, nrows=0).header


def write(
    path: Path,
    schema: pa.Schema,
    chunks: Chunks,
    descriptions: Mapping[str, str],
    provenance: Mapping,
) -> None:
    escaped: set[str] = set()

    def in_ascii() -> Iterator[pa.Table]:
        for chunk in chunks():
            for place, field in enumerate(chunk.schema):
                if is_text(field.type) and needs_escapes(chunk[place]):
                    escaped.add(field.name)
                    chunk = chunk.set_column(place, field, map_text(escape, chunk[place]))
            yield chunk

    columns, rows = measure(schema, in_ascii)
    for column in columns:
        column.dtype = np.dtype({"i1": "i2", "f2": "f4"}.get(column.dtype.str[1:], column.dtype))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)  # about names, which are the user's
        header = _header(columns)
    header["NAXIS2"] = rows
    header["LONGSTRN"] = "OGIP 1.0", "long values go on in CONTINUE cards"
    for number, field in enumerate(schema, 1):
        if field.name in descriptions:
            header[f"TCOMM{number}"] = descriptions[field.name]
        if unit := unit_of(field):
            unit = unit.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
            header[f"TUNIT{number}"] = unit.encode("ascii", "replace").decode()
        if field.name in escaped:
            header[f"{ESCAPED}{number}"] = _ESCAPED_CARD
        if escape(field.name) != field.name:
            header[f"{ESCAPED_NAME}{number}"] = _ESCAPED_CARD
    if provenance:
        header["PHOTOZ"] = json.dumps(provenance)
    record = [
        (c.name, "u1" if c.dtype.kind == "b" else c.dtype.newbyteorder(">"), c.shape)
        for c in columns
    ]

    with path.open("wb") as file:
        file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
        for chunk in in_ascii():
            block = np.empty(len(chunk), record)
            for column in columns:
                values, zero = column.values(chunk), _zero(column.dtype)
                if column.dtype.kind == "b":
                    values = np.where(values, ord("T"), ord("F"))
                block[column.name] = values ^ column.dtype.type(zero) if zero else values
            file.write(block.tobytes())
        file.write(bytes(-file.tell() % RECORD))
