"""Astronomy's own text formats, which astropy reads.

It gets the header with one block of rows at a time, so that memory stays flat.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from photoz_torch.catalog import streams
from photoz_torch.catalog.column_types import untyped
from photoz_torch.catalog.columns import column_units, to_arrow
from photoz_torch.catalog.source import Source
from photoz_torch.errors import PhotozError

if TYPE_CHECKING:
    from astropy.table import Table

_COMMENTS = r"(?:[ \t]*(?:#.*)?\n)*+"
_BARS = r"\|.*\|[ \t]*\n"
_IPAC_TYPES = r"(?:\|[- ]*[a-zA-Z]+[- ]*)+\|[ \t]*\n"
_SECTION = r"(?:(?![-=]{6}).*\n)*+[-=]{6}.*\n"  # some lines, and the rule under them
_NOTES = "(?:Note|Reference|History|Acknowledg|See also|Description|Byte-by-byte|[(]End)"
# The whole header of each format that has a row on every later line.
_HEADERS = {
    "ecsv": rf"\s*# %ECSV.*\n{_COMMENTS}.*\n",
    "ipac": rf"(?:\\.*\n|[ \t]*\n)*+{_BARS}(?:{_IPAC_TYPES}(?:{_BARS}){{0,2}}+)?+(?![|+-])",
    "rdb": rf"{_COMMENTS}.*\n(?:\d*[NSns]\t)+\d*[NSns]\n",
    "mrt": rf"(?>(?:.*\n)*?Byte-by-byte Description){_SECTION * 3}(?:\s*{_NOTES}{_SECTION})*+",
    "cds": "",  # it is in a ReadMe beside the file
}
_READ_WHOLE = ("aastex", "daophot", "fixed_width", "fixed_width_two_line", "html", "latex", "rst")
FORMATS = (*_HEADERS, *_READ_WHOLE)

MAX_WHOLE_CHARACTERS = 1 << 27
_HEAD_CHARACTERS = 1 << 20
_OPENS_QUOTE = re.compile(r'"|[^#].*?[ ,]"')
_DESCRIBED_FILES = re.compile(r"(?im)^Byte-by-byte Description of file: *(.+)")


def _head(path: Path) -> str:
    with streams.open_text(path) as file:
        return file.read(_HEAD_CHARACTERS) + "\n"


def _readme(path: Path) -> tuple[list[str], str] | None:
    """The lines of the CDS ReadMe that describes a file, and the name that it has there."""
    name = path.stem if streams.compression(path) and path.suffix != ".dat" else path.name
    name = re.sub(r"\.\d+$", "", name)  # CDS numbers the pieces of a large table
    for readme in (path.with_name("ReadMe"), path.with_name("ReadMe.txt")):
        if readme.is_file():
            text = streams.printable(_head(readme))
            patterns = " ".join(_DESCRIBED_FILES.findall(text)).replace(",", " ").split()
            if any(fnmatch(name, pattern) for pattern in patterns):
                return text.splitlines(), name
    return None


def recognise(path: Path) -> str | None:
    head = _head(path)
    for name, header in _HEADERS.items():
        if header and re.match(header, head):
            return name
    if re.search(r"^#N .*\n#U .*\n#F ", head, re.MULTILINE):
        return "daophot"
    return "cds" if _readme(path) else None


def _parse(source: Source, lines: list[str]) -> Table:
    from astropy.io import ascii  # late: few files need it
    from astropy.table import represent_mixins_as_columns

    with warnings.catch_warnings(action="ignore"):  # about units that it does not know
        if source.format == "ecsv":
            # Gaia's archive writes null for a gap. Coordinates and times stay the file's columns.
            gaps = [("", "0"), ("null", "0")]
            table = ascii.read(lines, format="ecsv", guess=False, fill_values=gaps)
            return represent_mixins_as_columns(table)
        if source.format != "cds":
            return ascii.read(lines, format=source.format, guess=False, fast_reader=False)
        described = _readme(source.path)
        if described is None:
            raise PhotozError("no ReadMe beside it describes this file")
        reader = ascii.get_reader(ascii.Cds, readme=described[0])
        reader.data.table_name = described[1]
        return reader.read(lines or [""])[: len(lines)]  # it cannot take no lines at all


def _header(source: Source) -> list[str]:
    found = re.match(_HEADERS[source.format], _head(source.path))
    if found is None:
        raise PhotozError(f"it does not begin with a header of the format {source.format}")
    return found[0].split("\n")[:-1]


def _whole(source: Source) -> Table:
    with streams.open_text(source.path) as file:
        text = file.read(MAX_WHOLE_CHARACTERS)
        if file.read(1):
            raise PhotozError(
                f"{source.format} cannot stream, and is limited to "
                f"{MAX_WHOLE_CHARACTERS >> 20} MB; use Parquet, FITS or CSV"
            )
    return _parse(source, text.split("\n"))


def describe(path: Path, format: str) -> Source:
    source = Source(path, format, ())
    table = _whole(source) if format in _READ_WHOLE else _without_rows(source, _header(source))
    return Source(path, format, tuple(table.colnames), units=column_units(table))


def _blocks_of_rows(source: Source, skip: int) -> Iterator[dict[int, str]]:
    """The text of each row by its line number, without empty lines and rules."""
    with streams.open_text(source.path) as file:
        for _ in range(skip):
            file.readline()
        number, row, is_open = skip, [], False
        for block in streams.blocks(file):
            rows = {}
            for line in block.split("\n"):
                number += 1
                row.append(line)
                can_quote = source.format == "ecsv" and _OPENS_QUOTE.match(line)
                if (is_open or can_quote) and line.count('"') % 2:
                    is_open = not is_open
                if len(row) == streams.MOST_LINES_IN_A_CELL:
                    raise streams.refuse_line(number - len(row) + 1, row[0], streams.UNCLOSED)
                if not is_open:
                    if not re.fullmatch(r"\s*([-=]{6,}\s*)?", row[0]):
                        rows[number - len(row) + 1] = "\n".join(row)
                    row = []
            yield rows
    if row:
        raise streams.refuse_line(number - len(row) + 1, row[0], streams.UNCLOSED)


def _parse_rows(source: Source, header: list[str], rows: dict[int, str]) -> Table:
    """One row for each line. A failure is narrowed down to its line by halving."""
    try:
        table = _parse(source, [*header, *rows.values()])
        if len(table) != len(rows):
            raise ValueError("put a space after a comment's #, or a value's # in quotes")
    except (ValueError, IndexError) as error:
        numbers = list(rows)
        if len(rows) == 1:
            reason = f"is no row of this {source.format} table: {str(error).splitlines()[0]}"
            raise streams.refuse_line(numbers[0], rows[numbers[0]], reason) from error
        for half in (numbers[: len(rows) // 2], numbers[len(rows) // 2 :]) if rows else ():
            _parse_rows(source, header, {number: rows[number] for number in half})
        raise
    return table


def _without_rows(source: Source, header: list[str]) -> Table:
    """astropy cannot make an ECSV's vector columns from the header alone."""
    rows = (row for block in _blocks_of_rows(source, len(header)) for row in block.items())
    first = islice((row for row in rows if not row[1].lstrip().startswith("#")), 1)
    return _parse_rows(source, header, dict(first) if source.format == "ecsv" else {})[:0]


def _drop_comments(rows: dict[int, str], empty: Table, left_out: streams.LeftOut) -> None:
    """If the first column holds text, #name may be a row: astropy writes it so, and loses it."""
    comment = r"\s*#(\s|$)" if empty.columns[0].dtype.kind in "USO" else r"\s*#"
    for number in [number for number, row in rows.items() if re.match(comment, row)]:
        if re.match(r"\s*#\s*-?\d", rows.pop(number)):
            left_out.add("rows behind a #", number)


def _check_alignment(header: list[str], rows: dict[int, str]) -> None:
    """astropy would drop a digit that stands under one of IPAC's bars."""
    bars = [place for place, character in enumerate(header[-1]) if character == "|"]
    for number, row in rows.items():
        if any(row[place : place + 1].strip() for place in bars) or row[bars[-1] :].strip():
            raise streams.refuse_line(number, row, "has a value that overruns its column")


def _tables(source: Source) -> Iterator[Table]:
    if source.format in _READ_WHOLE:
        yield _whole(source)
        return
    header = _header(source)
    empty, left_out = _without_rows(source, header), streams.LeftOut(source.path)
    for rows in _blocks_of_rows(source, len(header)):
        if source.format == "ipac":
            _check_alignment(header, rows)
        if source.format in ("ecsv", "rdb"):
            _drop_comments(rows, empty, left_out)
        yield _parse_rows(source, header, rows) if rows else empty
    left_out.report()


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    for table in _tables(source):
        chunk = pa.table({name: to_arrow(table[name]) for name in columns})
        if source.format in ("rdb", "ipac", "mrt", "cds"):
            # astropy may type a column anew in each block, as when an ID outgrows 64 bits.
            numeric = [name for name in columns if table[name].dtype.kind in "iu"]
            numeric += [name for name in columns if source.format == "rdb"]
            chunk = untyped(chunk, numeric)
        yield chunk
