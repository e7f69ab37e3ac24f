"""Working on several chunks of a catalogue at once."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_MOST_THREADS = 4  # each holds a chunk; larger machines give each several torch threads


@contextmanager
def chunk_threads() -> Iterator[int]:
    """Yields how many chunks to work on at once, and shares torch's threads among them.

    Whole chunks on a few threads scale better than each small tensor operation on all of them.
    """
    import torch  # late: writing a table needs no torch

    cores = torch.get_num_threads()
    threads = min(cores, _MOST_THREADS)
    torch.set_num_threads(cores // threads)
    try:
        yield threads
    finally:
        torch.set_num_threads(cores)


def map_in_order[Chunk, Result](
    function: Callable[[Chunk], Result], chunks: Iterable[Chunk], threads: int
) -> Generator[Result]:
    """It reads only a little ahead, so that memory stays flat."""
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, chunks, buffersize=threads + 1)
