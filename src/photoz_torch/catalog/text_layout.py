"""The delimiter and the header of a text file.

The delimiter is the first of tab, semicolon, comma, bar and blanks that cuts the first rows, and a
line of names above them, into equally many cells. That line is the header.
"""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from photoz_torch.catalog.column_types import NULL_WORDS, NUMBER
from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.streams import open_text, printable, read_line, refuse_line
from photoz_torch.errors import PhotozError

BLANKS = ""  # any run of spaces and tabs; with one space as the delimiter, a cell can be empty
DELIMITERS = {"tsv": "\t", "semicolon": ";", "csv": ",", "bar": "|", "blanks": BLANKS, "space": " "}

EMPTY_LINE = r'[\s,;|\x1a]*(""[\s,;|]*)*'
RULE = r"[\s,;|+:]*[-=]{3,}[-=\s,;|+:]*"
COMMENT = re.compile(r"\s*#(?!N/A|NUM!|DIV/0!|VALUE!|REF!|NAME\?)")  # but a spreadsheet's errors
TOKEN = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+', re.ASCII)

_SAMPLE_ROWS = 100
_LAST_LINES = 20
_MOST_HEADER_LINES = 100_000
_USUAL_NAMES = ("id", "objid", "ra", "dec")
_NUMBERED = re.compile(r"(?i)\s*#+\s*(?:col(?:umn)?\.?\s*)?(\d+)[.:)]?\s+([a-z_].*)")
_UNIT = re.compile(r"(?i)\b((ab)?mag|deg|degrees?|arcsec|\w*(jy|jansky|maggy|maggies)|nmgy)\b")
_TYPE = re.compile(r"(?i)(float|double|real)\d*")
_ADVICE = "State the column names with --names or data.names"


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out.

    Attributes:
        delimiter: One of `DELIMITERS`.
        names: Of the columns.
        units: Of those that have one.
        skip: The number of lines before the rows.
        head: Those lines, which files that were joined end to end repeat.
        first_cells: The first value of each of the first rows.
        has_comments: False if the rows themselves begin with #, as IDs such as #12 do.
    """

    delimiter: str
    names: tuple[str, ...]
    units: dict[str, str] = field(default_factory=dict)
    skip: int = 0
    head: tuple[str, ...] = ()
    first_cells: tuple[str, ...] = ()
    has_comments: bool = True


class _Line(NamedTuple):
    number: int
    text: str

    @property
    def is_comment(self) -> bool:
        return COMMENT.match(self.text) is not None

    def cells(self, delimiter: str) -> list[str]:
        text = self.text.lstrip().lstrip("#").lstrip(" ") if self.is_comment else self.text
        return split(text, delimiter)


def split(line: str, delimiter: str) -> list[str]:
    """
    >>> split('a, "b, c",', ","), split(' a  "b c"', BLANKS)
    (['a', 'b, c', ''], ['a', 'b c'])
    """
    if delimiter == BLANKS:
        line, delimiter = " ".join(TOKEN.findall(line)), " "
    rows = csv.reader(io.StringIO(line), delimiter=delimiter, skipinitialspace=delimiter != " ")
    return [cell.strip() for cell in next(rows, [])]


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in NULL_WORDS


def count_numbers(line: str) -> int:
    """Whatever the delimiter is."""
    return sum(map(is_number, re.split(r'[\s,;|"]+', line)))


def _first_lines(path: Path) -> list[_Line]:
    """The top of the file, without empty lines."""
    lines: list[_Line] = []
    rows = 0
    with open_text(path) as file:
        for number in range(1, _MOST_HEADER_LINES):
            text = read_line(file)
            if not text or rows == _SAMPLE_ROWS:
                break
            if not re.fullmatch(EMPTY_LINE, text):
                lines.append(_Line(number, text.rstrip("\n")))
                rows += not lines[-1].is_comment
    return lines


def _typical_row(lines: Sequence[_Line]) -> _Line | None:
    """Of the last few lines, one with many numbers; but not the most, which may be a broken one."""
    last = [line for line in lines if not line.is_comment][-_LAST_LINES:]
    whole = [line for line in last if line.text.count('"') % 2 == 0 and count_numbers(line.text)]
    if not whole and any(count_numbers(line.text) for line in last):
        # Line breaks in quoted cells have cut up every row.
        start = next(place for place, line in enumerate(last) if line.text.count('"') % 2)
        return _Line(last[start].number, "\n".join(line.text for line in last[start:]))
    whole.sort(key=lambda line: count_numbers(line.text))
    return whole[-2 if len(whole) > 3 else -1] if whole else None


def _has_names(cells: Sequence[str], row: Sequence[str]) -> bool:
    """Whether a line has words where a row has its numbers."""
    above_numbers = [cell for cell, value in zip(cells, row, strict=True) if is_number(value)]
    above_numbers = above_numbers or list(cells)
    return 2 * sum(map(is_word, above_numbers)) > len(above_numbers)


def _numbered_header(above: Sequence[_Line], width: int) -> Layout | None:
    """SExtractor's header, which has a numbered comment for each column or vector of columns."""
    entries = [found.groups() for line in above if (found := _NUMBERED.match(line.text))]
    entries = list(dropwhile(lambda entry: int(entry[0]) > 1, entries))
    numbers = [int(number) for number, _ in entries]
    if len(entries) < 2:
        return None
    from astropy.io import ascii  # late: few files need it

    header, last = [], 0
    for number, (_, text) in zip(numbers, entries, strict=True):
        position = number - numbers[0] + 1  # some count from 0
        if last < position <= width:
            header.append(f"# {position} {printable(text)}")
            last = position
        elif position == width + 1 == last + 1:
            return None  # it describes more columns than there are
    table = ascii.read([*header, "0 " * width], format="sextractor", guess=False)
    units = {name: str(column.unit) for name, column in table.columns.items() if column.unit}
    return Layout(BLANKS, tuple(table.colnames), units)


def _named_by(header: _Line, delimiter: str, below: Sequence[_Line], row: Sequence[str]) -> Layout:
    """With the lines of units, types or dashes that follow the names. `row` is a typical one."""
    names = tuple(
        printable(name) or f"col{place}" for place, name in enumerate(header.cells(delimiter), 1)
    )
    units, skip = {}, header.number
    for line in below:
        cells = line.cells(delimiter)
        if any(map(is_number, cells)):
            break
        has_units = any(map(_UNIT.search, cells))
        if has_units and len(cells) == len(names) and line.number == header.number + 1:
            for name, cell in zip(names, cells, strict=True):
                if is_word(unit := printable(cell).strip("[]()")):
                    units[name] = unit
        # Words where the numbers belong, and none where an object's name would be.
        in_place_of = [value for cell, value in zip(cells, row, strict=False) if is_word(cell)]
        describes = bool(in_place_of) and all(map(is_number, in_place_of))
        describes |= has_units or any(map(_TYPE.fullmatch, cells))
        if describes or re.fullmatch(RULE, line.text):
            skip = line.number
    return Layout(delimiter, names, units, skip)


def _choose(headers: list[tuple[Layout, _Line]], needs: Sequence[str]) -> Layout:
    """Titles, prose and EAZY's second header can look like names too."""

    def rank(header: tuple[Layout, _Line]) -> tuple[bool, bool, int]:
        names = header[0].names
        is_complete = bool(needs) and all(has_column(names, name) for name in needs)
        usual = sum(has_column(names, name) for name in _USUAL_NAMES)
        return is_complete, not header[1].is_comment, usual

    best, line = max(headers, key=rank)
    for rival, other in headers:
        if needs and rank((rival, other))[:2] == (True, not line.is_comment):
            for name in needs:
                places = [h.names.index(locate(h.names, name)[0]) for h in (best, rival)]
                if places[0] != places[1]:
                    reason = f"and line {line.number} put {name!r} in different columns. {_ADVICE}"
                    raise refuse_line(other.number, other.text, reason)
    return best


def _above_rows(lines: Sequence[_Line], row: _Line, delimiter: str) -> list[_Line]:
    """The lines above the first that is like `row`."""
    cells = row.cells(delimiter)
    for place, line in enumerate(lines):
        own = line.cells(delimiter)
        has_numbers = 2 * sum(map(is_number, own)) > sum(map(is_number, cells))
        is_row = has_numbers and not (len(own) == len(cells) and _has_names(own, cells))
        if line.number == row.number or (
            is_row and not line.is_comment and 2 * len(own) > len(cells)
        ):
            return list(lines[:place])
    return list(lines)


def _with_header(
    lines: Sequence[_Line], row: _Line, delimiter: str, needs: Sequence[str]
) -> Layout | None:
    cells, above = row.cells(delimiter), _above_rows(lines, row, delimiter)
    if not any(map(is_number, cells)):
        return None
    headers = []
    if delimiter == BLANKS and (numbered := _numbered_header(above, len(cells))):
        comments = [line for line in above if line.is_comment]
        headers.append((replace(numbered, skip=comments[-1].number), comments[0]))
    for place, line in enumerate(above):
        own = line.cells(delimiter)
        is_names = len(own) == len(cells) and _has_names(own, cells)
        if is_names and not _NUMBERED.match(line.text) and not re.fullmatch(RULE, line.text):
            headers.append((_named_by(line, delimiter, above[place + 1 :], cells), line))
    return _choose(headers, needs) if headers else None


def _with_given_names(
    lines: Sequence[_Line], row: _Line, delimiter: str, names: tuple[str, ...]
) -> Layout | None:
    cells = row.cells(delimiter)
    if len(cells) != len(names):
        return None
    skip = 0
    for line in _above_rows(lines, row, delimiter):
        own = line.cells(delimiter)
        if len(own) != len(cells) or _has_names(own, cells) or line.is_comment:
            skip = line.number
        elif any(map(is_number, own)):
            break  # a row with many gaps
    return Layout(delimiter, names, skip=skip)


def _without_numbers(
    lines: Sequence[_Line], delimiters: Sequence[str], needs: Sequence[str]
) -> Layout:
    """Of a table that has no rows, or only text. Its last line stands in for a typical row."""
    last = next((line for line in reversed(lines) if not line.is_comment), lines[-1])
    delimiter = next((d for d in delimiters if len(last.cells(d)) > 1), delimiters[0])
    headers = []
    for place, line in enumerate(lines):
        if len(line.cells(delimiter)) == len(last.cells(delimiter)):
            headers.append((_named_by(line, delimiter, lines[place + 1 : place + 3], ()), line))
    return _choose(headers, needs)


def _fits(layout: Layout, lines: Sequence[_Line], needs: Sequence[str]) -> bool:
    rows = [line for line in lines if line.number > layout.skip and not line.is_comment]
    is_even = all(len(row.cells(layout.delimiter)) == len(layout.names) for row in rows)
    return is_even and all(has_column(layout.names, name) for name in needs)


def _with_numbers(
    lines: Sequence[_Line],
    row: _Line,
    delimiters: Sequence[str],
    names: Sequence[str] | None,
    needs: Sequence[str],
) -> Layout:
    """If no delimiter fits every row, some are broken, and the typical `row` decides."""
    partly_fitting = []
    for delimiter in delimiters:
        if names:
            layout = _with_given_names(lines, row, delimiter, tuple(names))
        else:
            layout = _with_header(lines, row, delimiter, needs)
        # Any delimiter makes one column of 1,5, so that is the last resort.
        if layout and len(layout.names) > 1 and _fits(layout, lines, needs):
            return layout
        partly_fitting += [layout] if layout else []
    if partly_fitting:
        return max(partly_fitting, key=lambda layout: len(layout.names))
    if names:
        reason = f"does not hold {len(names)} values, one for each of the stated names"
        raise refuse_line(row.number, row.text, reason)
    raise _no_header(lines, row, delimiters)


def _no_header(lines: Sequence[_Line], row: _Line, delimiters: Sequence[str]) -> PhotozError:
    delimiter = max(delimiters, key=lambda d: sum(map(is_number, row.cells(d))))
    width = len(row.cells(delimiter))
    for line in reversed(_above_rows(lines, row, delimiter)):
        cells = line.cells(delimiter)
        if 2 * sum(map(is_word, cells)) > max(len(cells), width):
            reason = f"has {len(cells)} names, but the rows have {width} values. {_ADVICE}"
            return refuse_line(line.number, line.text, reason)
    return PhotozError(f"there is no header that names the {width} columns. {_ADVICE}")


def find_layout(
    path: Path, format: str | None, names: Sequence[str] | None, needs: Sequence[str]
) -> Layout:
    """Find how a text file is laid out, from its first lines.

    Args:
        path: The file.
        format: A key of `DELIMITERS`, if it is known.
        names: The columns' names, if they are known.
        needs: Columns that are wanted. They tell the header from other lines of words.
    """
    lines = _first_lines(path)
    delimiters = [DELIMITERS[format]] if format else list(DELIMITERS.values())
    if not lines and not names:
        raise PhotozError("the file is empty: it has not even a header")
    row = _typical_row(lines)
    if row is None:
        layout = _without_numbers(lines, delimiters, needs) if lines else Layout(",", ())
        layout = replace(layout, names=tuple(names or layout.names))
    else:
        layout = _with_numbers(lines, row, delimiters, names, needs)
    head = tuple(line.text for line in lines if line.number <= layout.skip)
    below = [line for line in lines if line.number > layout.skip]
    first_cells = tuple(line.cells(layout.delimiter)[0] for line in below if not line.is_comment)
    # A table whose every row is behind a # has no comments, unless its header is one too.
    has_comments = bool(first_cells) or not head or COMMENT.match(head[-1]) is not None
    has_comments |= not any(re.match(r"#\S", line.text) for line in below)
    return replace(layout, head=head, first_cells=first_cells, has_comments=has_comments)
