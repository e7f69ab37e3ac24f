"""A job's units of work: row ranges of the inputs, each predicted into a file of its own."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch

from photoz_torch.catalog.read import naming, read_chunks
from photoz_torch.catalog.source import CHUNK_ROWS, Source, row_ranges
from photoz_torch.estimators import Estimator
from photoz_torch.files import atomic
from photoz_torch.predict.chunk import Request, predict_chunk

PART_ROWS = 1 << 20
_GRID_CELLS = 1 << 20  # of p(z) in memory for each thread
_SAMPLE_ROWS = 1000
_THREADS = 4  # each holds a chunk; larger machines give each several torch threads


class Part(NamedTuple):
    source: Source
    start: int
    stop: int | None
    file: Path


def plan(sources: Sequence[Source], folder: Path) -> list[Part]:
    """A part's file is named after what it was made from, so that a changed input is done again."""
    parts = []
    for source in sources:
        path, status = source.path.resolve(), source.path.stat()
        rows = max(PART_ROWS, source.block // 8)  # each part of a huge row group decodes it from its start
        for start, stop in [(0, None)] if source.rows is None else row_ranges(0, source.rows, rows):
            key = repr((str(path), source.part, status.st_size, status.st_mtime_ns, start, stop))
            parts.append(Part(source, start, stop, folder / f"part-{hashlib.sha256(key.encode()).hexdigest()[:20]}"))
    return parts


@contextmanager
def chunk_threads() -> Iterator[int]:
    """Whole chunks on a few threads scale better than each small tensor operation on all of them."""
    cores = torch.get_num_threads()
    threads = min(cores, _THREADS)
    torch.set_num_threads(cores // threads)
    try:
        yield threads
    finally:
        torch.set_num_threads(cores)


def _in_order(function: Callable[[pa.Table], pa.Table], chunks: Iterable[pa.Table], threads: int) -> Iterator[pa.Table]:
    """`Executor.map` would read the whole input ahead."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[pa.Table]] = deque()
        for chunk in chunks:
            running.append(pool.submit(function, chunk))
            if len(running) > threads:
                yield running.popleft().result()
        for future in running:
            yield future.result()


def _holds_no_magnitudes(source: Source, model: Estimator) -> bool:
    """If most of a file's first rows are fluxes or the like, the rest are too, however plausible they look."""
    stop = None if source.rows is None else min(source.rows, _SAMPLE_ROWS)
    chunk = next(read_chunks(source, model.photometry_.columns, 0, stop))[:_SAMPLE_ROWS]
    with naming(source.path):
        return len(chunk) >= 20 and bool(model.coverage_.foreign(model.features(chunk)).mean() > 0.5)


def run_part(
    part: Part,
    model: Estimator,
    request: Request,
    names: Sequence[str],
    threads: int = 1,
    advance: Callable[[int], None] = lambda rows: None,
) -> None:
    foreign = _holds_no_magnitudes(part.source, model)

    def predict(chunk: pa.Table) -> pa.Table:
        with naming(part.source.path):
            return predict_chunk(model, chunk, request, names, foreign)

    size = _GRID_CELLS // request.grid[1] if request.grid else CHUNK_ROWS
    chunks = read_chunks(part.source, [*model.photometry_.columns, *names], part.start, part.stop)
    pieces = (chunk.slice(start, size) for chunk in chunks for start, _ in row_ranges(0, len(chunk), size))
    results = _in_order(predict, pieces, threads)
    first = next(results)
    with atomic(part.file) as scratch, scratch.open("wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
        for result in chain([first], results):
            writer.write_table(result)
            advance(len(result))


def read_back(file: Path) -> Iterator[pa.Table]:
    """An empty chunk that gives the schema, and then the rows."""
    with pa.OSFile(str(file)) as stream:
        reader = pa.ipc.open_stream(stream)
        yield reader.schema.empty_table()
        yield from map(pa.table, reader)
