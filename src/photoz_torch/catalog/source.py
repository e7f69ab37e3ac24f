"""Where a table is, and what is known of it before its rows are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import pyarrow as pa

from photoz_torch.catalog.columns import has_column

if TYPE_CHECKING:
    from photoz_torch.catalog.text_layout import Layout

CHUNK_ROWS = 1 << 17


class Stretch(NamedTuple):
    """Whole lines of a text file: a range of bytes, and the number of the first line."""

    start: int
    stop: int
    first_line: int


@dataclass(frozen=True)
class Source:
    """One table in a file.

    Attributes:
        path: The file.
        format: Its name in `formats.FORMATS`.
        names: The columns.
        rows: Their length, where the format can start reading at any row.
        part: An HDU, an HDF5 group or a VOTable's table.
        label: The part's other name, if it has one.
        block: The most rows that must be decoded to reach a given one.
        units: Of the columns that have one.
        layout: Of delimited text.
        stretch: The part of such text that is read, if not all.
        masked: The columns whose mask astropy has saved beside them, as `NAME.mask`.
        constants: Columns that the file does not hold, and their value in every row: the keys of
            a partitioned folder, or None for a gap.
        counters: Columns that count the rows, of which pandas saves only the range.
    """

    path: Path
    format: str
    names: tuple[str, ...]
    rows: int | None = None
    part: str = ""
    label: str = ""
    block: int = 0
    units: Mapping[str, str] = field(default_factory=dict)
    layout: Layout | None = None
    stretch: Stretch | None = None
    masked: tuple[str, ...] = ()
    constants: Mapping[str, str | None] = field(default_factory=dict)
    counters: Mapping[str, range] = field(default_factory=dict)

    @property
    def column_units(self) -> dict[str, str]:
        """The unit of each column, empty where it has none."""
        return {name: self.units.get(name, "") for name in self.names}

    @property
    def header(self) -> tuple:
        """Equal for tables whose columns are read alike, so that a check of one serves all."""
        return self.format, *self.column_units.items()

    def with_constants(self, values: Mapping[str, str | None]) -> Self:
        """With these columns added, unless the table has them."""
        if not values:
            return self
        known = {name.lower() for name in self.names}
        unknown = [name for name in values if name.lower() not in known]
        added = {name: values[name] for name in unknown if not has_column(self.names, name)}
        return replace(self, names=(*self.names, *added), constants={**self.constants, **added})

    def with_pandas_index(self, schema: pa.Schema) -> Self:
        counters = {}
        for index in (schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] and index["name"] not in self.names:
                counters[str(index["name"])] = range(index["start"], index["stop"], index["step"])
        # A tool that cut or joined the rows may have left pandas's note of the old ones.
        counters = {name: ids for name, ids in counters.items() if len(ids) == self.rows}
        return replace(self, names=(*counters, *self.names), counters=counters)

    def with_gaps(self, names: Sequence[str]) -> Self:
        """With empty columns for those of `names` that the table lacks."""
        return self.with_constants(dict.fromkeys(names))


class Span(NamedTuple):
    """Consecutive rows of one table."""

    source: Source
    start: int = 0
    stop: int | None = None


def distinct(sources: Sequence[Source]) -> list[Source]:
    """The first table with each header."""
    first: dict[tuple, Source] = {}
    for source in sources:
        first.setdefault(source.header, source)
    return list(first.values())


def total_rows(sources: Sequence[Source]) -> int | None:
    """None if some table's rows can only be counted by reading it."""
    counts = [source.rows for source in sources if source.rows is not None]
    return sum(counts) if len(counts) == len(sources) else None


def row_ranges(start: int, stop: int, step: int = CHUNK_ROWS) -> list[tuple[int, int]]:
    """Consecutive ranges. An empty span gives one, so that an empty table keeps its columns."""
    return [(first, min(first + step, stop)) for first in range(start, max(stop, start + 1), step)]
