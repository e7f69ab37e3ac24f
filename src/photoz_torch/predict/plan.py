"""Dividing a job into parts: ranges of large files, and runs of small ones."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from photoz_torch.catalog.source import Source, Span, row_ranges
from photoz_torch.catalog.stretches import in_stretches
from photoz_torch.photometry.inspection import FEW_FILES

PART_ROWS = 1 << 20
PART_BYTES = 1 << 27  # of delimited text
_BYTES_A_ROW = 50  # a guess, for files whose rows can only be counted by reading them


class Part(NamedTuple):
    """A unit of work: one span, or several whole files with the same columns; and its file."""

    spans: tuple[Span, ...]
    file: Path

    @property
    def record_file(self) -> Path:
        return self.file.with_suffix(".npz")


def plan(sources: Sequence[Source], folder: Path, piece_rows: int) -> list[Part]:
    """Many small files are taken together, up to `piece_rows`, since each step has a fixed cost."""
    parts = []
    for run in _runs(sources, piece_rows if len(sources) > FEW_FILES else -1):
        if len(run) > 1:
            parts.append(_part([Span(source) for source in run], folder))
        else:
            parts += [_part([span], folder) for span in _spans(run[0])]
    return parts


def _runs(sources: Sequence[Source], most_rows: int) -> Iterator[list[Source]]:
    run: list[Source] = []
    total = 0
    for source in sources:
        rows = source.path.stat().st_size // _BYTES_A_ROW if source.rows is None else source.rows
        if run and (total + rows > most_rows or source.header != run[0].header):
            yield run
            run, total = [], 0
        run.append(source)
        total += rows
    yield run


def _spans(source: Source) -> list[Span]:
    if source.rows is None:
        return [Span(stretch) for stretch in in_stretches(source, PART_BYTES)]
    # Each part of a huge row group must decode it from its start.
    rows = max(PART_ROWS, source.block // 8)
    return [Span(source, start, stop) for start, stop in row_ranges(0, source.rows, rows)]


def _part(spans: Sequence[Span], folder: Path) -> Part:
    """Its file is named after what it is made from, so that a changed input is done again."""
    origin = hashlib.sha256()
    for source, start, stop in spans:
        status = source.path.stat()
        file = str(source.path.resolve()), status.st_size, status.st_mtime_ns
        origin.update(repr((file, source.part, source.stretch, start, stop)).encode())
    return Part(tuple(spans), folder / f"part-{origin.hexdigest()[:20]}")
