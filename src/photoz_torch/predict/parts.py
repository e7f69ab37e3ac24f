"""Dividing a job into parts, and predicting each into a file of its own."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import ruined_id
from photoz_torch.catalog.columns import locate
from photoz_torch.catalog.delimited import in_stretches
from photoz_torch.catalog.source import Source, Span, row_ranges
from photoz_torch.estimators import Estimator
from photoz_torch.files import atomic
from photoz_torch.outputs import count_flags
from photoz_torch.photometry.inspection import FEW_FILES, Inspection
from photoz_torch.photometry.stream import Chunk, Piece, read_pieces
from photoz_torch.predict.chunk import Request, predict_chunk
from photoz_torch.threads import map_in_order

CHUNK_ROWS, _GRID_CELLS = 1 << 16, 1 << 21  # what each thread holds at most
PART_ROWS = 1 << 20
PART_BYTES = 1 << 27  # of delimited text
_BYTES_A_ROW = 50  # a guess, for files whose rows can only be counted by reading them


class JobPart(NamedTuple):
    """A unit of work: one span, or several whole files with the same columns; and its file."""

    spans: tuple[Span, ...]
    file: Path

    @property
    def record_file(self) -> Path:
        return self.file.with_suffix(".npz")


def plan(sources: Sequence[Source], folder: Path, piece_rows: int) -> list[JobPart]:
    """Many small files are taken together, up to `piece_rows`, since each step has a fixed cost."""
    parts = []
    groups = _groups(sources, piece_rows) if len(sources) > FEW_FILES else [[x] for x in sources]
    for group in groups:
        if len(group) > 1:
            parts.append(_part([Span(source) for source in group], folder))
        else:
            parts += [_part([span], folder) for span in _spans(group[0])]
    return parts


def _groups(sources: Sequence[Source], most_rows: int) -> Iterator[list[Source]]:
    """Consecutive files with the same header."""
    group: list[Source] = []
    total = 0
    for source in sources:
        rows = source.path.stat().st_size // _BYTES_A_ROW if source.rows is None else source.rows
        if group and (total + rows > most_rows or source.header != group[0].header):
            yield group
            group, total = [], 0
        group.append(source)
        total += rows
    yield group


def _spans(source: Source) -> list[Span]:
    if source.rows is None:
        return [Span(stretch) for stretch in in_stretches(source, PART_BYTES)]
    # Each part of a huge row group must decode it from its start.
    rows = max(PART_ROWS, source.block // 8)
    return [Span(source, start, stop) for start, stop in row_ranges(0, source.rows, rows)]


def _part(spans: Sequence[Span], folder: Path) -> JobPart:
    """Its file is named after what it is made from, so that a changed input is done again."""
    origin = hashlib.sha256()
    for source, start, stop in spans:
        status = source.path.stat()
        file = str(source.path.resolve()), status.st_size, status.st_mtime_ns
        origin.update(repr((file, source.part, source.stretch, start, stop)).encode())
    return JobPart(tuple(spans), folder / f"part-{origin.hexdigest()[:20]}")


@dataclass(frozen=True)
class Record:
    """What was noticed of some rows. Those of a job's pieces and parts add up.

    Attributes:
        counts: Of the `rows`, the `clean` ones, and those with each flag.
        inspection: For the checks on the whole catalogue.
        ruined_id: An example, if the IDs were rounded before they were read.
    """

    counts: dict[str, int]
    inspection: Inspection
    ruined_id: str

    def __add__(self, other: Self) -> Self:
        counts = {name: count + other.counts[name] for name, count in self.counts.items()}
        inspection = self.inspection + other.inspection
        return type(self)(counts, inspection, self.ruined_id or other.ruined_id)

    def save(self, path: Path) -> None:
        counts: dict[str, Any] = {
            "counted": list(self.counts),
            "counts": list(self.counts.values()),
        }
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, ruined_id=self.ruined_id, **counts, **self.inspection.to_arrays())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            counts = zip(arrays["counted"].tolist(), arrays["counts"].tolist(), strict=True)
            return cls(dict(counts), Inspection.from_arrays(arrays), str(arrays["ruined_id"]))


def piece_rows(request: Request) -> int:
    return min(CHUNK_ROWS, _GRID_CELLS // request.grid[1]) if request.grid else CHUNK_ROWS


def _predict(
    piece: Piece, model: Estimator, request: Request, copied: Sequence[str]
) -> tuple[pa.Table, Record]:
    def predict(chunk: Chunk) -> tuple[pa.Table, Inspection]:
        result = predict_chunk(model, chunk.table, chunk.features, request, copied)
        return result.combine_chunks(), chunk.inspection

    result, inspection = piece.apply(predict)
    flags = result["flags"].to_numpy()
    clean = int(np.sum(flags == model.predictor_.constant_flags))
    counts = count_flags(flags) | {"rows": len(flags), "clean": clean}
    example = None
    if request.id:  # IDs that were rounded show in the first rows of each file
        ids = [own[locate(own.column_names, request.id)[0]][:1000] for own in piece.tables.values()]
        example = ruined_id(
            pa.chunked_array([chunk for each in ids for chunk in each.chunks], ids[0].type)
        )
    return result, Record(counts, inspection, example or "")


def write_part(
    part: JobPart, results: Iterable[tuple[pa.Table, Record]], advance: Callable[[int], None]
) -> None:
    """As Arrow streams, one after the other: a new one begins where the types change."""
    record: Record | None = None
    with atomic(part.file) as scratch, scratch.open("wb") as file:
        for schema, alike in groupby(results, lambda result: result[0].schema):
            with pa.ipc.new_stream(file, schema) as writer:
                for table, more in alike:
                    writer.write_table(table)
                    record = record + more if record else more
                    advance(len(table))
        assert record, "even an empty file gives one piece"
        record.save(part.record_file)  # first, since the other file marks the part as done


def run_parts(
    parts: Sequence[JobPart],
    model: Estimator,
    request: Request,
    copied: Sequence[str],
    threads: int = 1,
    advance: Callable[[int], None] = lambda rows: None,
) -> None:
    """Write each part's output rows and its record. `advance` gets the rows of each step."""

    # All parts share one queue, so that no thread waits for the end of one. None marks that end.
    def pieces() -> Iterator[Piece | None]:
        reader = model.reader(request.photometry)
        for part in parts:
            yield from read_pieces(reader, part.spans, copied, piece_rows(request))
            yield None

    def predict(piece: Piece | None) -> Any:
        return None if piece is None else _predict(piece, model, request, copied)

    with closing(map_in_order(predict, pieces(), threads)) as results:
        for part in parts:
            write_part(part, iter(partial(next, results), None), advance)


def read_back(file: Path) -> Iterator[pa.Table]:
    """For each stream of a file, an empty chunk that gives its schema, and then its rows."""
    with pa.OSFile(str(file)) as content:
        while content.tell() < content.size():
            reader = pa.ipc.open_stream(content)
            yield reader.schema.empty_table()
            yield from map(pa.table, reader)


def schemas_of(part: JobPart) -> list[pa.Schema]:
    if len(part.spans) == 1:
        return [next(read_back(part.file)).schema]
    return [chunk.schema for chunk in read_back(part.file) if not len(chunk)]
