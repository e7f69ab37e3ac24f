"""The one way from catalogue files to checked features, which every command takes.

Headers are checked before any row is read. Each chunk is inspected as it is read, and a pass ends
by judging the whole catalogue. A job whose parts run apart keeps their inspections, and judges
them at its end.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from photoz_torch.catalog.column_types import with_floats
from photoz_torch.catalog.columns import has_column
from photoz_torch.catalog.formats import FileOptions
from photoz_torch.catalog.read import (
    Paths,
    find_sources,
    name_file_in_errors,
    name_line_in_errors,
    read_chunks,
    stored_names,
)
from photoz_torch.catalog.source import CHUNK_ROWS, Source, Span, distinct, row_ranges
from photoz_torch.errors import PhotozError, check_choice
from photoz_torch.photometry.census import ENOUGH_ROWS, Census
from photoz_torch.photometry.features import Features
from photoz_torch.photometry.inspection import Findings, Inspection, Inspector
from photoz_torch.photometry.photometry import Photometry, find_band
from photoz_torch.photometry.reader import Reader
from photoz_torch.photometry.units import column_forms
from photoz_torch.threads import map_in_order


def _slots_of(photometry: Photometry, bands: Sequence[str]) -> list[int]:
    absent = {find_band(band, photometry.bands) or band for band in bands}
    for band in absent:
        check_choice("an absent band", band, photometry.bands)
    if absent and absent == {*photometry.bands}:
        raise PhotozError("every band is declared absent")
    return [position for position, slot in enumerate(photometry.slots) if slot.band in absent]


def with_absent_bands(source: Source, photometry: Photometry, bands: Sequence[str]) -> Source:
    """With empty columns for whichever of these bands the table lacks."""
    slots, errors = _slots_of(photometry, bands), photometry.error_columns
    gaps = [photometry.mag_columns[position] for position in slots]
    if any(has_column(source.names, name) for name in errors.values()):
        gaps += [errors[position] for position in slots if position in errors]
    if len(photometry.extinction_columns) == len(photometry.bands):
        by_band = dict(zip(photometry.bands, photometry.extinction_columns, strict=True))
        gaps += [by_band[photometry.slots[position].band] for position in slots]
    return source.with_gaps(gaps)


def find_photometry(
    paths: Paths,
    photometry: Photometry,
    options: FileOptions | None = None,
    absent: Sequence[str] = (),
) -> list[Source]:
    """The tables at `paths` that have the magnitude columns.

    Args:
        paths: Files, globs or folders.
        photometry: Names the columns.
        options: What text files fail to say of themselves.
        absent: Bands that a file may lack. They are then unobserved in all its rows.
    """
    slots = _slots_of(photometry, absent)
    needs = [name for position, name in enumerate(photometry.mag_columns) if position not in slots]
    sources = find_sources(paths, needs, options)
    return [with_absent_bands(each, photometry, absent) for each in sources] if absent else sources


class Chunk(NamedTuple):
    """Consecutive rows of a catalogue.

    Attributes:
        table: The columns as they were read.
        features: What the model makes of them.
        source: The first file that they come from.
        inspection: What they add to the checks on the whole catalogue.
    """

    table: pa.Table
    features: Features
    source: Source
    inspection: Inspection


class Piece(NamedTuple):
    """Raw rows, which `apply` turns into a `Chunk`, perhaps on another thread.

    Its `tables` are keyed by their place in `spans`.
    """

    reader: Reader
    spans: Sequence[Span]
    tables: dict[int, pa.Table]

    def _numbers(self) -> pa.Table:
        """The columns that the model reads. Decimal marks differ, so each file is parsed alone."""
        names, tables = stored_names(self.spans[0].source, self.reader.photometry.columns), []
        for span, table in self.tables.items():
            with name_file_in_errors(self.spans[span].source.path):
                tables.append(with_floats(table, names))
        return pa.concat_tables(tables)

    def apply[Result](self, function: Callable[[Chunk], Result]) -> Result:
        """`function` of these rows, once they are read and inspected. Errors name the file."""
        source, numbers = self.spans[min(self.tables)].source, self._numbers()
        with name_file_in_errors(source.path):
            features = self.reader.features(numbers)
            inspection = Inspector(self.reader).inspect(features, numbers)
        if len(self.spans) > 1:
            self._check_each_file(features, numbers)
        with name_file_in_errors(source.path):
            table = pa.concat_tables(self.tables.values())
            return function(Chunk(table, features, source, inspection))

    def _check_each_file(self, features: Features, numbers: pa.Table) -> None:
        """Small files share one inspection, in which a single bad one would not show."""
        start = 0
        for span, table in self.tables.items():
            rows, start = slice(start, start + len(table)), start + len(table)
            if len(table) >= ENOUGH_ROWS:
                census = Census.take(features[rows], numbers[rows], self.reader.photometry)
                with name_file_in_errors(self.spans[span].source.path):
                    Inspector(self.reader).check(census)


def read_pieces(
    reader: Reader, spans: Sequence[Span], others: Sequence[str], rows: int
) -> Iterator[Piece]:
    """Of one span, at most so many `rows` at a time; or of several small files with one header."""
    reader = reader.for_columns(spans[0].source.names)
    columns = [*reader.photometry.columns, *others]
    if len(spans) == 1:
        source, start, stop = spans[0]
        for table in read_chunks(source, columns, start, stop):
            for first, _ in row_ranges(0, len(table), rows):
                yield Piece(reader, spans, {0: table.slice(first, rows)})
        return
    files = (pa.concat_tables(read_chunks(span.source, columns)) for span in spans)
    for _, alike in groupby(enumerate(files), lambda numbered: numbered[1].schema):
        yield Piece(reader, spans, dict(alike))


class Stream:
    """Files that a model is to read. Making it refuses those whose headers will not do.

    Args:
        reader: How the model reads them.
        sources: The files.
        others: Further columns, which every file must have.

    Attributes:
        findings: What a finished pass found of the catalogue as a whole.
    """

    findings: Findings

    def __init__(
        self, reader: Reader, sources: Sequence[Source], others: Sequence[str] = ()
    ) -> None:
        self.reader, self.sources, self.others = reader, sources, others
        for source in distinct(sources):
            photometry = reader.for_columns(source.names).photometry
            with name_file_in_errors(source.path):
                photometry.check_columns(source.names)
                column_forms(photometry, source.column_units)
            stored_names(source, others)

    def map[Result](
        self, function: Callable[[Chunk], Result], threads: int = 1, rows: int = CHUNK_ROWS
    ) -> Iterator[Result]:
        """`function` of each chunk, in order. After the last, the catalogue may be refused."""

        def pieces() -> Iterator[Piece]:
            for source in self.sources:
                yield from read_pieces(self.reader, [Span(source)], self.others, rows)

        def work(chunk: Chunk) -> tuple[Result, Path, Inspection]:
            return function(chunk), chunk.source.path, chunk.inspection

        by_file: dict[Path | None, Inspection] = {}
        with name_line_in_errors(self.sources):
            for result, path, found in map_in_order(lambda x: x.apply(work), pieces(), threads):
                by_file[path] = by_file[path] + found if path in by_file else found
                yield result
        if not hasattr(self, "findings"):  # a second pass would find the same
            self.judge(by_file.items())

    def __iter__(self) -> Iterator[Chunk]:
        return self.map(lambda chunk: chunk)

    def judge(self, inspections: Iterable[tuple[Path | None, Inspection]]) -> Findings:
        """Refuse a catalogue that cannot be what it is read as."""
        reader = self.reader.for_columns(self.sources[0].names)
        self.findings = Inspector(reader).judge(inspections)
        return self.findings
