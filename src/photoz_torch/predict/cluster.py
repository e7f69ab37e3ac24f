"""The same parts, on dask.distributed."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from photoz_torch.errors import PhotozError, check_count, require_extra
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.saving import load
from photoz_torch.files import atomic
from photoz_torch.predict.chunk import Request
from photoz_torch.predict.parts import JobPart, run_parts

# By default a worker hands each freed array back to the system at once, and is three times slower.
_KEEP_FREED_MEMORY = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


@lru_cache(maxsize=1)
def _model(path: Path, device: str) -> Estimator:
    return load(path, device)


def _work(part: JobPart, model: Path, device: str, request: Request, copied: Sequence[str]) -> int:
    path = part.spans[0].source.path
    if not model.exists() or not path.exists():
        raise PhotozError(
            f"a worker cannot see {path} and {model.parent}: all must share a file system"
        )
    counts: list[int] = []
    run_parts([part], _model(model, device), request, copied, advance=counts.append)
    return sum(counts)


def _with_full_paths(part: JobPart) -> JobPart:
    """Workers have their own working directories."""
    spans = []
    for span in part.spans:
        spans.append(span._replace(source=replace(span.source, path=span.source.path.resolve())))
    return part._replace(spans=tuple(spans))


def run_on_cluster(
    parts: Sequence[JobPart],
    model_file: Path,
    model_bytes: bytes,
    device: str,
    request: Request,
    copied: Sequence[str],
    cluster: str | int,
    advance: Callable[[int], None],
) -> None:
    """`cluster` is a scheduler's address, or a number of local workers.

    Dask gives a lost worker's parts to another.
    """
    require_extra("distributed", "dask")
    import dask
    from distributed import Client, KilledWorker, as_completed

    with atomic(model_file) as scratch:
        scratch.write_bytes(model_bytes)
    if isinstance(cluster, str):
        try:
            client = Client(cluster, timeout=20, set_as_default=False)
        except (OSError, ValueError) as error:
            raise PhotozError(f"no Dask scheduler answers at {cluster}: {error}") from error
    else:
        check_count("the number of workers", cluster)
        options = {
            "threads_per_worker": 1,
            "dashboard_address": None,
            "silence_logs": logging.CRITICAL,
        }
        with dask.config.set(_KEEP_FREED_MEMORY):
            client = Client(n_workers=cluster, host="127.0.0.1", set_as_default=False, **options)
    with client:
        futures = [
            client.submit(
                _work, _with_full_paths(part), model_file, device, request, copied, pure=False
            )
            for part in parts
        ]
        try:
            for future in as_completed(futures, loop=client.loop):
                advance(future.result())
        except KilledWorker as error:
            raise PhotozError(
                "workers keep dying on one part, perhaps short of memory; run again to resume"
            ) from error
