"""A job's units of work: row ranges of the inputs, each predicted into a file of its own."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from photoz_torch.catalog.read import name_file_in_errors, read_chunks
from photoz_torch.catalog.source import CHUNK_ROWS, Source, row_ranges
from photoz_torch.estimators import Estimator
from photoz_torch.files import atomic
from photoz_torch.photometry.inspection import Inspection
from photoz_torch.predict.chunk import Request, predict_chunk
from photoz_torch.threads import map_in_order

PART_ROWS = 1 << 20
_GRID_CELLS = 1 << 20  # of p(z) in memory for each thread


class Part(NamedTuple):
    source: Source
    start: int
    stop: int | None
    file: Path

    @property
    def inspection_file(self) -> Path:
        return self.file.with_suffix(".npz")


def plan(sources: Sequence[Source], folder: Path) -> list[Part]:
    """A part's file is named after what it was made from, so that a changed input is done again."""
    parts = []
    for source in sources:
        path, status = source.path.resolve(), source.path.stat()
        # Each part of a huge row group must decode it from its start.
        rows = max(PART_ROWS, source.block // 8)
        ranges = [(0, None)] if source.rows is None else row_ranges(0, source.rows, rows)
        for start, stop in ranges:
            key = repr((str(path), source.part, status.st_size, status.st_mtime_ns, start, stop))
            name = f"part-{hashlib.sha256(key.encode()).hexdigest()[:20]}"
            parts.append(Part(source, start, stop, folder / name))
    return parts


def run_part(
    part: Part,
    model: Estimator,
    request: Request,
    copied: Sequence[str],
    threads: int = 1,
    advance: Callable[[int], None] = lambda rows: None,
) -> None:
    """Write a part's output rows and its inspection. `advance` gets the rows of each step."""
    recipe = model.recipe_for(part.source.names, request.photometry)
    piece_rows = _GRID_CELLS // request.grid[1] if request.grid else CHUNK_ROWS

    def pieces() -> Iterator[pa.Table]:
        for chunk in read_chunks(part.source, [*recipe.columns, *copied], part.start, part.stop):
            for start, _ in row_ranges(0, len(chunk), piece_rows):
                yield chunk.slice(start, piece_rows)

    def predict(piece: pa.Table) -> tuple[pa.Table, Inspection]:
        with name_file_in_errors(part.source.path):
            features = model.features(piece, recipe)
            table = predict_chunk(model, piece, features, request, copied)
            return table, model.inspector(recipe).inspect(features, piece)

    results = map_in_order(predict, pieces(), threads)
    table, inspection = next(results)
    with (
        atomic(part.file) as scratch,
        scratch.open("wb") as file,
        pa.ipc.new_stream(file, table.schema) as writer,
    ):
        writer.write_table(table)
        advance(len(table))
        for table, more in results:
            writer.write_table(table)
            advance(len(table))
            inspection += more
        inspection.save(part.inspection_file)  # first, since the other file marks the part as done


def read_back(file: Path) -> Iterator[pa.Table]:
    """An empty chunk that gives the schema, and then the rows."""
    with pa.OSFile(str(file)) as stream:
        reader = pa.ipc.open_stream(stream)
        yield reader.schema.empty_table()
        yield from map(pa.table, reader)
