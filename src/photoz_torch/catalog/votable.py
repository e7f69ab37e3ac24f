"""VOTables, which astropy can only read whole."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import pyarrow as pa
from astropy.io import votable
from astropy.table import Table

from photoz_torch.catalog.columns import column_units, to_arrow
from photoz_torch.catalog.source import Source, row_ranges
from photoz_torch.catalog.streams import BLOCK, open_bytes
from photoz_torch.errors import PhotozError

MAX_BYTES = 1 << 29


def _check_size(path: Path) -> None:
    size = 0
    with open_bytes(path) as file:
        while block := file.read(BLOCK):
            size += len(block)
            if size > MAX_BYTES:
                raise PhotozError(
                    f"a VOTable cannot stream, and is limited to {MAX_BYTES >> 20} MB; "
                    "use Parquet or FITS"
                )


@lru_cache(maxsize=1)  # a file is described and then read
def _tables(path: Path, modified: int) -> list[Table]:
    _check_size(path)
    with open_bytes(path) as file:
        content = file.read()
    if re.search(rb"<(\w+:)?STREAM[^>]*href", content):
        raise PhotozError(
            "this VOTable points to data elsewhere, which is not fetched; save it with its rows "
            "inside"
        )
    document = votable.parse(BytesIO(content), verify="ignore")
    return [table.to_table(use_names_over_ids=True) for table in document.iter_tables()]


def describe(path: Path) -> list[Source]:
    sources = []
    for index, table in enumerate(_tables(path, path.stat().st_mtime_ns)):
        names, label = tuple(table.colnames), table.meta.get("name", "")
        units = column_units(table)
        sources.append(Source(path, "votable", names, None, str(index), label, units=units))
    return sources


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    table = _tables(source.path, source.path.stat().st_mtime_ns)[int(source.part)]
    for first, last in row_ranges(0, len(table)):
        yield pa.table({name: to_arrow(table[name].data[first:last]) for name in columns})
