"""Working on several chunks of a catalogue at once."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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
    """Like `Executor.map` with a `buffersize`, which loses results when a later read fails."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for future in _submitted(pool, function, chunks):
            running.append(future)
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _submitted[Chunk, Result](
    pool: ThreadPoolExecutor, function: Callable[[Chunk], Result], chunks: Iterable[Chunk]
) -> Iterator[Future[Result]]:
    """A failure to make a chunk takes its turn, so that the results before it are not lost."""
    try:
        for chunk in chunks:
            yield pool.submit(function, chunk)
    except Exception as error:
        failure: Future[Result] = Future()
        failure.set_exception(error)
        yield failure
