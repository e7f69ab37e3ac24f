"""Where a table is: a file, and a part of it where the format holds several."""

import gzip
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

CHUNK_ROWS = 1 << 17


@dataclass(frozen=True)
class Source:
    path: Path
    format: str
    names: tuple[str, ...]
    rows: int | None = None  # known where the format can start reading at any row
    part: str = ""  # an HDU, an HDF5 group or a VOTable's table
    label: str = ""  # the part's other name, if it has one
    block: int = 0  # the most rows that must be decoded to reach a given one
    units: Mapping[str, str] = field(default_factory=dict)  # of the columns that have one

    @property
    def column_units(self) -> dict[str, str]:
        """The unit of each column, empty where it has none."""
        return {name: self.units.get(name, "") for name in self.names}


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if is_gzipped(path) else path.open("rb")


def row_ranges(start: int, stop: int, step: int = CHUNK_ROWS) -> list[tuple[int, int]]:
    """Consecutive ranges. An empty span gives one, so that an empty table keeps its columns."""
    return [(first, min(first + step, stop)) for first in range(start, max(stop, start + 1), step)]
