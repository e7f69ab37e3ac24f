"""Read FITS tables, a chunk at a time.

Files are read forwards and not mapped, so that memory stays flat and compressed files stream.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.io import fits

from photoz_torch.catalog.column_types import ArrowColumn, is_text, text_to_floats
from photoz_torch.catalog.columns import to_arrow
from photoz_torch.catalog.source import CHUNK_ROWS, Source, row_ranges
from photoz_torch.catalog.streams import compression, open_bytes
from photoz_torch.errors import PhotozError

RECORD = 2880
# With a column's number, our marks of text and of a name that `escape` has changed.
ESCAPED, ESCAPED_NAME = "TESC", "TESCN"

_CARD = 80
_CHUNK_BYTES = 1 << 25
_NOT_FITS_TEXT = r"[^ -~]|\\[uU]"
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\U([0-9a-f]{8})")


def needs_escapes(text: ArrowColumn) -> bool:
    """FITS allows printable ASCII alone."""
    return bool(pc.any(pc.match_substring_regex(text, _NOT_FITS_TEXT)).as_py())


def escape(text: str) -> str:
    r"""
    >>> escape("Å")
    '\\u00c5'
    """

    def escaped(found: re.Match) -> str:
        code = ord(found[0][0])
        return (f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}") + found[0][1:]

    return re.sub(_NOT_FITS_TEXT, escaped, text)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1] or found[2], 16)), text)


def map_text(function: Callable[[str], str], text: ArrowColumn) -> pa.Array:
    return pa.array([value and function(value) for value in text.to_pylist()], text.type)


def _skip(file: IO[bytes], size: int) -> None:
    if file.seekable():
        file.seek(size, 1)
        return
    while size and (passed := len(file.read(min(size, _CHUNK_BYTES)))):
        size -= passed


def _headers(file: IO[bytes]) -> Iterator[fits.Header]:
    """Each HDU's header, with the file left at the start of its data."""
    while (record := file.read(RECORD)).startswith((b"SIMPLE  ", b"XTENSION")):
        records = [record]
        while not any(record.startswith(b"END     ", at) for at in range(0, RECORD, _CARD)):
            if not (record := file.read(RECORD)):
                raise PhotozError("the file is cut short within a header")
            records.append(record)
        header = fits.Header.fromstring(b"".join(records).decode("latin-1"))
        yield header
        _skip(file, header.data_size_padded)


def _names(header: fits.Header) -> list[str]:
    names = []
    for number in range(1, header["TFIELDS"] + 1):
        name = header.get(f"TTYPE{number}") or f"col{number}"
        names.append(_unescape(name) if header.get(f"{ESCAPED_NAME}{number}") else name)
    return names


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except fits.VerifyError as error:
        raise PhotozError(f"cannot be read: {error}") from error


@_damage_explained()
def describe(path: Path) -> list[Source]:
    sources = []
    with open_bytes(path) as file:
        for index, header in enumerate(_headers(file)):
            if header.get("XTENSION") not in ("BINTABLE", "TABLE") or header.get("ZIMAGE"):
                continue
            if header.get("ZTABLE"):
                raise PhotozError("its table is tile-compressed; unpack it with funpack")
            names, label = tuple(_names(header)), header.get("EXTNAME", "")
            rows = None if compression(path) else header["NAXIS2"]
            units = {name: str(header.get(f"TUNIT{n}") or "") for n, name in enumerate(names, 1)}
            sources.append(Source(path, "fits", names, rows, str(index), label, units=units))
    return sources


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    with open_bytes(source.path) as file, _damage_explained():
        header = next(h for index, h in enumerate(_headers(file)) if str(index) == source.part)
        width, names = header["NAXIS1"], _names(header)
        numbers = [names.index(name) + 1 for name in columns]
        decode = _ascii_columns if header["XTENSION"] == "TABLE" else _binary_columns
        _skip(file, start * width)
        stop = header["NAXIS2"] if stop is None else stop
        step = max(1, min(CHUNK_ROWS, _CHUNK_BYTES // max(width, 1)))
        for first, last in row_ranges(start, stop, step):
            data = file.read((last - first) * width)
            if len(data) < (last - first) * width:
                raise PhotozError("the file is cut short: it has fewer rows than its header says")
            yield pa.table(list(decode(header, data, last - first, numbers)), names=list(columns))


def _binary_columns(
    header: fits.Header, data: bytes, rows: int, numbers: Sequence[int]
) -> Iterator[pa.Array]:
    # The chunk is dressed as a small HDU, so that astropy applies scaling and the unsigned
    # convention.
    header["NAXIS2"], header["PCOUNT"] = rows, 0
    cards = header.tostring().encode("ascii", "replace")
    raw = b"".join([cards, data, bytes(-len(data) % RECORD + RECORD)])
    hdu = fits.BinTableHDU.fromstring(raw, uint=True, character_as_bytes=True)
    for number in numbers:
        column = hdu.columns[number - 1]
        if column.format.format in "PQ":
            raise PhotozError(
                f"column {column.name!r} holds arrays of varying length, which cannot be read"
            )
        values = np.array(hdu.data.field(number - 1))
        if isinstance(column.null, int) and values.dtype.kind in "iuf":
            null = column.null * (column.bscale or 1) + (column.bzero or 0)
            values = np.ma.masked_where(values == null, values)
        array = to_arrow(values)
        array = pc.utf8_rtrim(array, " ") if is_text(array.type) else array
        yield map_text(_unescape, array) if header.get(f"{ESCAPED}{number}") else array


def _ascii_columns(
    header: fits.Header, data: bytes, rows: int, numbers: Sequence[int]
) -> Iterator[pa.Array]:
    """astropy reads TNULL as 0, and ignores the decimal point that a format implies."""
    characters = np.frombuffer(data, np.uint8).reshape(rows, header["NAXIS1"])
    for number in numbers:
        form = re.match(r"\s*([AIFED])(\d+)(?:\.(\d+))?", header[f"TFORM{number}"].upper())
        if form is None:
            raise PhotozError(f"TFORM{number} is no format of an ASCII table")
        kind, width, start = form[1], int(form[2]), header[f"TBCOL{number}"] - 1
        cells = characters[:, start : start + width].copy().view(f"S{width}")[:, 0]
        text = pc.utf8_rtrim(to_arrow(cells), " ")
        trimmed, null = pc.utf8_ltrim(text, " "), header.get(f"TNULL{number}")
        gaps = [*([] if null is None else [str(null).strip()]), *([] if kind == "A" else [""])]
        is_gap = pc.is_in(trimmed, pa.array(gaps, pa.string()))
        if kind == "A":
            yield pc.if_else(is_gap, None, text)
            continue
        trimmed = pc.utf8_ltrim(pc.if_else(is_gap, None, trimmed), "+")
        if kind == "I":
            values = trimmed.cast(pa.int64())
        else:
            trimmed = pc.replace_substring(trimmed, "D", "E")
            values = text_to_floats(trimmed, _names(header)[number - 1])
            implied = pc.divide(values, 10.0 ** int(form[3] or 0))
            values = pc.if_else(pc.match_substring(trimmed, "."), values, implied)
        scale, zero = header.get(f"TSCAL{number}", 1), header.get(f"TZERO{number}", 0)
        if (scale, zero) != (1, 0):
            values = pc.add(pc.multiply(values.cast(pa.float64(), safe=False), scale), zero)
        yield values
