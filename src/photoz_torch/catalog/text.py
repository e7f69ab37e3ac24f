"""Delimited text as SkyServer, CasJobs, VizieR, TOPCAT and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.csv as pacsv

from photoz_torch.catalog.column_types import NUMBER, UNTYPED
from photoz_torch.catalog.source import Source, open_bytes
from photoz_torch.errors import PhotozError

_DELIMITERS = "\t;|, "  # in order of preference; the space stands for any run of blanks
_BLOCK = 1 << 23
_LONGEST_LINE = 1 << 20
_BLANK = re.compile(r'[\s,;|"]*')
_RULE = re.compile(r"[\s,;|+]*[-=]{3,}[-=\s,;|+]*")
_TOKEN = re.compile(r'"(?:[^"]|"")*"|\S+')


class _Layout(NamedTuple):
    delimiter: str
    names: list[str]
    skip: int  # lines before the first row


def _open(path: Path) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig")


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise PhotozError(f"a line is longer than the limit of {_LONGEST_LINE:,} characters")
        yield line.rstrip("\n")


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [token.strip('"') for token in _TOKEN.findall(line)]
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    ]


def _numeric(cells: Sequence[str]) -> int:
    return sum(re.fullmatch(NUMBER, cell) is not None for cell in cells)


def _layout(path: Path) -> _Layout:
    """Find the delimiter and the header below any titles and comments."""
    lines: dict[int, str] = {}
    comments: dict[int, str] = {}
    with _open(path) as file:
        for number, line in enumerate(islice(_lines(file), 100_000)):
            if line.lstrip().startswith("#"):
                comments[number] = line.lstrip()[1:]
            elif not _BLANK.fullmatch(line):
                lines[number] = line
            if len(lines) == 100:
                break
    if not (sample := list(lines.values()) or list(comments.values())[-1:]):
        raise PhotozError("the file is empty: it has not even a header")

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(_split(line, delimiter)) for line in sample)
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))

    # Commas and blanks also occur inside values, so a rarer delimiter wins unless it explains far
    # fewer lines.
    best = max(agreement(delimiter)[0] for delimiter in _DELIMITERS)
    delimiter = next(
        delimiter for delimiter in _DELIMITERS if 2 * agreement(delimiter)[0] > best or not best
    )
    width = agreement(delimiter)[1]
    rows = {number: _split(line, delimiter) for number, line in lines.items()}
    most = max((_numeric(cells) for cells in rows.values()), default=0)
    first = next(
        (n for n, cells in rows.items() if len(cells) == width and 2 * _numeric(cells) > most),
        100_000,
    )

    above = [(n, cells) for n, cells in rows.items() if n < first]
    above += [(n, _split(line, delimiter)) for n, line in reversed(comments.items()) if n < first]
    worded = [
        (n, cells)
        for n, cells in above
        if 2 * (sum(map(bool, cells)) - _numeric(cells)) > len(cells)
    ]
    header, names = next(((n, cells) for n, cells in worded if len(cells) == width), (None, []))
    if header is None:
        if widest := max((len(cells) for _, cells in worded), default=0):
            raise PhotozError(f"the header has {widest} names but the rows have {width} values")
        raise PhotozError(
            "there is no header: put the column names on the line above the first row"
        )
    # VizieR puts units and a rule of dashes under the names.
    rules = [n for n, line in lines.items() if header < n < first and _RULE.fullmatch(line)]
    return _Layout(
        delimiter,
        [name or f"col{i + 1}" for i, name in enumerate(names)],
        max([header, *rules]) + 1,
    )


def describe(path: Path) -> list[Source]:
    return [Source(path, "text", tuple(_layout(path).names))]


def _blocks(file: IO[str]) -> Iterator[str]:
    """Runs of whole rows; always at least one."""
    lines = _lines(file)
    while True:
        block = file.read(_BLOCK)
        last = len(block) < _BLOCK
        block += next(lines, "") + "\n"
        quotes = block.count('"')
        for _ in range(1000):  # a quoted cell may hold line breaks
            if quotes % 2 == 0 or (line := next(lines, None)) is None:
                break
            block += line + "\n"
            quotes += line.count('"')
        yield block
        if last:
            return


def _parse(block: str, layout: _Layout, columns: Sequence[str]) -> pa.Table:
    delimiter, names, _ = layout
    if delimiter == " ":
        split = _TOKEN.findall if '"' in block else str.split
        block = "\n".join(
            " ".join(split(line)) for line in block.split("\n") if not line.lstrip().startswith("#")
        )
    block = re.sub(rf'\n[ \t"{re.escape(delimiter)}]*(?<!\n")(?=\n)', "", f"\n{block}\n")
    comments: list[pacsv.InvalidRow] = []
    ragged: list[pacsv.InvalidRow] = []

    def on_ragged(row: pacsv.InvalidRow) -> str:
        (comments if row.text.lstrip().startswith("#") else ragged).append(row)
        return "error" if ragged else "skip"

    try:
        table = pacsv.read_csv(
            pa.py_buffer(block.encode()),
            pacsv.ReadOptions(column_names=names, use_threads=False, block_size=4 * len(block)),
            pacsv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pacsv.ConvertOptions(
                include_columns=columns, column_types=dict.fromkeys(columns, pa.string())
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        found, text = ragged[0].actual_columns, ragged[0].text[:60]
        raise PhotozError(
            f"the header has {len(names)} names but the row {text!r} has {found} values"
        ) from error
    if block.count('"') % 2 and len(table) + len(comments) < block.count("\n") - 1:
        raise PhotozError("a quotation mark is never closed, so rows would be lost")
    return table.cast(pa.schema(field.with_metadata(UNTYPED) for field in table.schema))


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    layout = _layout(source.path)
    with _open(source.path) as file:
        for _ in range(layout.skip):
            file.readline()
        for block in _blocks(file):
            yield _parse(block, layout, columns)
