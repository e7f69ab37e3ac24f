"""VOTable and ECSV, which astropy can only read whole."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import pyarrow as pa
from astropy.io import votable
from astropy.table import Table

from photoz_torch.catalog.columns import column_units, to_arrow
from photoz_torch.catalog.source import Source, open_bytes, row_ranges
from photoz_torch.errors import PhotozError

MAX_BYTES = 1 << 29


@lru_cache(maxsize=1)  # a file is described and then read
def _tables(path: Path, modified: int) -> list[Table]:
    with open_bytes(path) as file:
        file.seek(MAX_BYTES)
        if file.read(1):
            raise PhotozError(
                f"VOTable and ECSV cannot stream, and are limited to {MAX_BYTES >> 20} MB; use "
                "Parquet or FITS"
            )
        file.seek(0)
        content = file.read()
    if content.lstrip(b"\xef\xbb\xbf").startswith(b"#"):
        return [Table.read(content.decode("utf-8-sig").splitlines(), format="ascii.ecsv")]
    if b"<STREAM" in content and any(
        b"href" in tag.partition(b">")[0] for tag in content.split(b"<STREAM")[1:]
    ):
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
        sources.append(Source(path, "in_memory", names, None, str(index), label, units=units))
    return sources


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    table = _tables(source.path, source.path.stat().st_mtime_ns)[int(source.part)]
    for first, last in row_ranges(0, len(table)):
        yield pa.table({name: to_arrow(table[name].data[first:last]) for name in columns})
