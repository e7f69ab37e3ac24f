"""Working on several chunks of a catalogue at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_MOST_THREADS = 4  # each holds a chunk; larger machines give each several torch threads

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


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


def map_in_order(
    function: Callable[[Chunk], Result], chunks: Iterable[Chunk], threads: int
) -> Iterator[Result]:
    """Like `Executor.map`, which would read the whole input ahead."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for chunk in chunks:
            running.append(pool.submit(function, chunk))
            if len(running) > threads:
                yield running.popleft().result()
        for future in running:
            yield future.result()
