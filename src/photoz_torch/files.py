"""Files that appear whole or not at all, and jobs that can be taken up again."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from photoz_torch.errors import PhotozError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch name beside `path`, and rename it to `path` if the block succeeds."""
    scratch = path.with_name(f".{uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the final name on an empty file
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


@contextmanager
def work_folder(output: Path, job: dict[str, Any], overwrite: bool) -> Iterator[Path]:
    """A folder beside `output` for a job's finished pieces, named `part-*`.

    It outlives a failure if it holds any. The pieces of a different `job` are refused or, with
    `overwrite`, thrown away.
    """
    folder = output.with_name(f"{output.name}.partial").absolute()
    marker = folder / "job.json"
    if (
        folder.exists()
        and not marker.exists()
        and (not folder.is_dir() or any(folder.glob("[!.]*")))
    ):
        raise PhotozError(f"{folder} is in the way; move it, or choose another output")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        earlier = json.loads(marker.read_text()) if marker.exists() else None
        current = json.loads(json.dumps(job))
        changed = [key for key, value in current.items() if earlier and earlier.get(key) != value]
        if changed:
            if not overwrite:
                raise PhotozError(
                    f"{folder} holds unfinished results for a different {' and '.join(changed)}; "
                    "repeat that command to finish them, or add --overwrite to start again"
                )
            discard_parts(folder)
        try:
            write_text(marker, json.dumps(job))
            yield folder
        except BaseException:
            if not any(folder.glob("part-*")):
                shutil.rmtree(folder, ignore_errors=True)
            raise
    shutil.rmtree(folder, ignore_errors=True)


def discard_parts(folder: Path) -> None:
    for part in folder.glob("part-*"):
        part.unlink()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Refuse to work in a folder in which another job is at work."""
    path = folder / ".lock"
    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise PhotozError(
            f"another job is at work in {folder}; wait for it, or choose another output"
        ) from error
    except NotImplementedError:
        pass  # some cluster file systems have no locks
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()
