"""A file's bytes and text, whether it is compressed or not; and messages about its lines."""

import io
import logging
import lzma
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from photoz_torch.errors import PhotozError

log = logging.getLogger(__name__)

BLOCK = 1 << 23  # characters
LONGEST_LINE = 1 << 20
MOST_LINES_IN_A_CELL = 1000
UNCLOSED = "has a quotation mark that is never closed, so rows would be lost; remove it"

_COMPRESSIONS: dict[str, bytes | tuple[bytes, ...]] = {
    "gzip": b"\x1f\x8b",
    "bz2": tuple(b"BZh%d1AY" % level for level in range(1, 10)),
    "zstd": b"\x28\xb5\x2f\xfd",
    "lz4": b"\x04\x22\x4d\x18",
    "xz": b"\xfd7zXZ",
}


def compression(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(8)
    return next((name for name, mark in _COMPRESSIONS.items() if head.startswith(mark)), None)


def open_bytes(path: Path) -> IO[bytes]:
    kind = compression(path)
    if kind is None:
        return path.open("rb")
    if kind == "xz":  # which Arrow lacks
        return lzma.open(path)
    return io.BufferedReader(pa.input_stream(path, compression=kind))


def _as_text(file: IO[bytes]) -> IO[str]:
    """As UTF-8. Other bytes are carried along, since they only matter in a column that is read."""
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")


def open_text(path: Path) -> IO[str]:
    return _as_text(open_bytes(path))


def open_stretch(path: Path, start: int, stop: int) -> IO[str]:
    """A range of the bytes of a file that is not compressed."""
    return _as_text(io.BufferedReader(pa.OSFile(str(path)).get_stream(start, stop - start)))


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def to_text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def printable(text: str) -> str:
    """With a mark for each byte that is not UTF-8."""
    return to_bytes(text).decode(errors="replace")


def read_line(file: IO[str]) -> str:
    line = file.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise PhotozError(f"a line is longer than the limit of {LONGEST_LINE:,} characters")
    return line


def blocks(file: IO[str]) -> Iterator[str]:
    """The rest of a file, in runs of whole lines without the last line break. At least one."""
    while True:
        block = file.read(BLOCK)
        is_last = len(block) < BLOCK
        yield (block + read_line(file)).removesuffix("\n")
        if is_last:
            return


def refuse_line(number: int, line: str, reason: str) -> PhotozError:
    excerpt = printable(line.strip())
    excerpt = excerpt if len(excerpt) <= 40 else f"{excerpt[:37]}..."
    return PhotozError(f"line {number} ({excerpt!r}) {reason}")


class LeftOut:
    """Counts the lines that are passed over though they look like rows, to tell the user."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[str] = Counter()
        self.first: dict[str, int] = {}

    def add(self, kind: str, number: int) -> None:
        self.counts[kind] += 1
        self.first.setdefault(kind, number)

    def report(self) -> None:
        for kind, count in self.counts.items():
            message = "%s: %s are left out: %d, the first on line %d"
            log.warning(message, self.path.name, kind, count, self.first[kind])
