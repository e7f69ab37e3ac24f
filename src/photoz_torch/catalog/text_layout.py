"""The delimiter and the header of a text file.

The delimiter is the first of tab, semicolon, comma, bar and blanks that cuts the first rows, and a
line of names above them, into equally many cells. That line is the header.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, dropwhile
from pathlib import Path
from typing import NamedTuple

from photoz_torch.catalog.alignment import Alignment
from photoz_torch.catalog.columns import has_column, locate
from photoz_torch.catalog.streams import open_text, printable, read_line, refuse_line
from photoz_torch.catalog.text_lines import (
    BLANKS,
    DELIMITERS,
    EMPTY_LINE,
    NUMBERED,
    RULE_CHARACTERS,
    count_numbers,
    is_comment,
    is_number,
    is_rule,
    is_word,
    split,
    uncommented,
    usual_decimal_mark,
)
from photoz_torch.errors import PhotozError

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 100
_MOST_HEADER_LINES = 100_000
_USUAL_NAMES = ("id", "objid", "name", "number", "ra", "dec", "redshift", *"ugriz")
_UNIT = re.compile(r"(?i)\b((ab)?mag|deg|degrees?|arcsec|\w{0,5}(jy|jansky|maggy|maggies)|nmgy)\b")
_TYPE = re.compile(r"(?i)(float|double|real)\d*")
_ADVICE = "State the column names (--names or data.names) or the format (--format or data.format)"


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
        ids_begin_with_hash: Whether #12 begins a row, and not a comment.
        decimal_mark: That of the first rows; empty if they do not show it.
        alignment: Where the values of names and numbers stand, if they are aligned by blanks.
    """

    delimiter: str
    names: tuple[str, ...]
    units: dict[str, str] = field(default_factory=dict)
    skip: int = 0
    head: tuple[str, ...] = ()
    first_cells: tuple[str, ...] = ()
    ids_begin_with_hash: bool = False
    decimal_mark: str = ""
    alignment: Alignment | None = None


class _Line(NamedTuple):
    number: int
    text: str
    is_comment: bool

    def cells(self, delimiter: str) -> list[str]:
        return split(uncommented(self.text) if self.is_comment else self.text, delimiter)


def _first_lines(path: Path) -> list[_Line]:
    """The top of the file without its empty lines. A row with a quoted line break is one line."""
    lines: list[_Line] = []
    rows, opened = 0, None
    with open_text(path) as file:
        for number in range(1, _MOST_HEADER_LINES):
            if rows == _SAMPLE_ROWS or not (text := read_line(file)):
                break
            if re.fullmatch(EMPTY_LINE, text):
                continue
            lines.append(_Line(number, text.rstrip("\n"), is_comment(text)))
            rows += not lines[-1].is_comment
            if text.count('"') % 2 and opened is not None and len(lines) - opened < 5:
                joined = "\n".join(line.text for line in lines[opened:])
                lines[opened:], opened = [lines[opened]._replace(text=joined)], None
            elif text.count('"') % 2 and re.search(r'(^|[\s,;|])"', text) and rows > 1:
                opened = None if lines[-1].is_comment else len(lines) - 1
    return lines


def holds_numbers(path: Path) -> bool:
    """Whether a text file goes on in rows of mostly numbers, as a catalogue does."""
    rows = [line.text for line in _first_lines(path) if not line.is_comment]
    return bool(rows) and 2 * count_numbers(rows[-1]) > len(re.split(r"[\s,;|]+", rows[-1])) > 2


class _Reading:
    """The top of a file, as one delimiter cuts it.

    Attributes:
        width: The usual number of cells in its last lines, which are rows if any are.
        row: The cells of such a line; the one with the most numbers.
        above: The lines above the first row.
    """

    def __init__(self, lines: Sequence[_Line], delimiter: str) -> None:
        self.lines, self.delimiter = lines, delimiter
        body = [line for line in lines if not line.is_comment and not is_rule(line.text)]
        last = [line.cells(delimiter) for line in reversed(body[-20:] or lines[-1:])]
        numeric = [cells for cells in last if any(map(is_number, cells))]
        ((self.width, _),) = Counter(map(len, numeric or last)).most_common(1)
        rows = [cells for cells in last if len(cells) == self.width]
        self.row = max(rows, key=lambda cells: sum(map(is_number, cells)))
        self.numbers = sum(map(is_number, self.row))
        like_rows = (line for line in body if self._is_row(line.cells(delimiter)))
        first = next(like_rows, None) if self.numbers else None
        end = lines.index(first) if first else lines.index((body or lines)[-1]) + 1
        self.above = lines[:end]

    def _is_row(self, cells: Sequence[str]) -> bool:
        has_numbers = 2 * sum(map(is_number, cells)) > self.numbers
        return has_numbers and 2 * len(cells) > self.width and not self._are_names(cells)

    def _over_numbers(self, cells: Sequence[str]) -> list[str]:
        """Those cells of a line that stand where a row has its numbers."""
        return [cell for cell, value in zip(cells, self.row, strict=False) if is_number(value)]

    def _are_names(self, cells: Sequence[str]) -> bool:
        """Mostly words, and some of them where a row has numbers."""
        if len(cells) != self.width or 2 * sum(map(is_word, cells)) <= sum(map(bool, cells)):
            return False
        if not self.numbers:
            return not count_numbers(" ".join(cells))
        unnamed = self._over_numbers(["index", *cells[1:]]).count("")  # an index needs no name
        return any(map(is_word, self._over_numbers(cells))) and 2 * unnamed < self.numbers

    def _names_in(self, line: _Line) -> list[str] | None:
        cells = line.cells(self.delimiter)
        choices = [cells, cells[:-1] if cells[-1:] == [""] else cells]
        if line.is_comment or re.match(r"[;%!]+ ", line.text):
            # A header that was typed as a comment need not have the rows' delimiter.
            typed = re.findall(r"[^\s,]+", line.text.lstrip("#;%! "))
            typed = [name for name in typed if not re.fullmatch(r"\[.*\]|\(.*\)", name)]
            choices.insert(0 if self.delimiter == BLANKS and '"' not in line.text else 2, typed)
        if NUMBERED.match(line.text) or re.fullmatch(RULE_CHARACTERS, line.text):
            return None
        return next(filter(self._are_names, choices), None)

    def _describes_columns(self, line: _Line, following: Sequence[_Line]) -> bool:
        """Whether a line under the header gives units or types, and is no row with gaps."""
        cells = line.cells(self.delimiter)
        if not cells or any(map(is_number, cells)):
            return False
        if re.fullmatch(RULE_CHARACTERS, line.text):
            # A row of gaps would write them all alike.
            has_no_units = cells[0] == "" and set(cells[1:]) == {"-"} and bool(self.numbers)
            return "---" in line.text or "===" in line.text or has_no_units
        # VizieR rules off its units, and journals number their columns.
        if (following and is_rule(following[0].text)) or cells[:2] == ["(1)", "(2)"]:
            return True
        words = list(filter(is_word, self._over_numbers(["", *cells[1:]]) or cells[1:]))
        if self.numbers and words and not is_word(cells[0]):
            return True  # it has neither an ID nor a measurement
        return any(_UNIT.fullmatch(word.strip("[]()")) or _TYPE.fullmatch(word) for word in words)

    def _under(self, header: _Line, names: Sequence[str]) -> Layout:
        """The layout with this header, and with the units, types or dashes that follow it."""
        names = tuple(printable(name) or f"col{place}" for place, name in enumerate(names, 1))
        units, skip = {}, header.number
        below = self.above[self.above.index(header) + 1 :]
        for place, line in enumerate(below):
            if not self._describes_columns(line, below[place + 1 : place + 2]):
                if line.is_comment:
                    continue
                break
            skip, cells = line.number, [cell.strip("[]()") for cell in line.cells(self.delimiter)]
            found = {
                name: cell for name, cell in zip(names, cells, strict=False) if _UNIT.search(cell)
            }
            is_prose = line.is_comment and 2 * len(found) <= sum(map(is_word, cells))
            if not place and len(cells) == self.width and not is_prose:
                units = {name: printable(unit) for name, unit in found.items()}
        return Layout(self.delimiter, names, units, skip)

    def _numbered(self) -> Layout | None:
        """SExtractor's header: a numbered comment for each column, or vector of columns."""
        matches = (found for line in self.above if (found := NUMBERED.match(line.text)))
        entries = list(dropwhile(lambda found: int(found[1]) > 1, matches))
        if self.delimiter != BLANKS or len(entries) < 2:
            return None
        from astropy.io import ascii  # late: few files need it

        header, last = [], 0
        for found in entries:
            position = int(found[1]) - int(entries[0][1]) + 1  # some count from 0
            if position == self.width + 1 == last + 1:
                return None  # it describes more columns than there are
            if last < position <= self.width:
                header.append(f"# {position} {printable(found[2] + found[3])}")
                last = position
        table = ascii.read([*header, "0 " * self.width], format="sextractor", guess=False)
        units = {name: str(column.unit) for name, column in table.columns.items() if column.unit}
        skip = max(line.number for line in self.above if NUMBERED.match(line.text))
        return Layout(BLANKS, tuple(table.colnames), units, skip)

    def with_header(self, needs: Sequence[str]) -> Layout | None:
        """The header is the line that names the most of the `needs`, or else of `_USUAL_NAMES`.

        Titles, prose and EAZY's second header can look like names too.
        """
        lines = sorted(self.above, key=lambda line: line.is_comment)
        headers = {line: names for line in lines if (names := self._names_in(line))}
        if numbered := self._numbered():
            headers[_Line(numbered.skip, "", True)] = list(numbered.names)
        if not headers:
            return None
        found = {line: _count(headers[line], needs) for line in headers}
        wanted = needs if any(found.values()) else _USUAL_NAMES
        best = max(headers, key=lambda line: _count(headers[line], wanted))
        places = _places(headers[best], needs)
        for rival, names in headers.items():
            is_alike = rival.is_comment == best.is_comment and found[rival] == found[best]
            if is_alike and _places(names, needs) != places:
                reason = f"and line {best.number} put the same names in different columns"
                raise refuse_line(rival.number, rival.text, f"{reason}. {_ADVICE}")
        return self._under(best, headers[best]) if best.text else numbered

    def with_names(self, names: Sequence[str]) -> Layout | None:
        """Only words can be a header to replace: a line with a number may be a broken row."""
        if len(names) != self.width:
            return None
        skip = 0
        for line in self.lines if self.numbers else ():
            cells = line.cells(self.delimiter)
            fits = len(cells) == self.width
            has_numbers = any(map(is_number, cells)) and (fits or not line.is_comment)
            has_gaps_alone = fits and not any(map(is_word, self._over_numbers(cells)))
            is_header = has_numbers and cells[0] == names[0]  # some names may be wavelengths
            if (has_numbers or has_gaps_alone) and not is_header and not is_rule(line.text):
                break
            skip = line.number
        return Layout(self.delimiter, tuple(names), skip=skip)

    def rows_that_fit(self, layout: Layout) -> float:
        """Their share."""
        rows = [line for line in self.lines if line.number > layout.skip and not line.is_comment]
        fit = [len(row.cells(self.delimiter)) == self.width or is_rule(row.text) for row in rows]
        return sum(fit) / len(fit) if fit else 1

    def refusal(self, names: Sequence[str] | None) -> PhotozError:
        if names:
            return PhotozError(
                f"{len(names)} names are stated, but the rows have {self.width} values"
            )
        for line in reversed(self.above):
            cells = line.cells(self.delimiter)
            if len(cells) != self.width and 2 * sum(map(is_word, cells)) > max(
                len(cells), self.width
            ):
                reason = f"has {len(cells)} names, but the rows have {self.width} values"
                return refuse_line(line.number, line.text, f"{reason}. {_ADVICE}")
        return PhotozError(f"there is no header that names the {self.width} columns. {_ADVICE}")


def _count(names: Sequence[str], wanted: Sequence[str]) -> int:
    return sum(has_column(names, name) for name in wanted)


def _places(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    return [names.index(locate(names, name)[0]) for name in wanted if has_column(names, name)]


def _best_layout(
    lines: Sequence[_Line], format: str | None, names: Sequence[str] | None, needs: Sequence[str]
) -> Layout:
    text = "".join(line.text for line in lines)
    present = [delimiter for delimiter in DELIMITERS.values() if delimiter in text]
    delimiters = [DELIMITERS[format]] if format else present
    readings = [_Reading(lines, delimiter) for delimiter in delimiters]
    readings = [reading for reading in readings if reading.width > 1] or readings[:1]
    readings.sort(key=lambda reading: not reading.numbers)  # text alone may fit by chance
    found = []
    for reading in readings:
        if layout := reading.with_names(names) if names else reading.with_header(needs):
            found.append(
                ((_count(layout.names, needs) == len(needs), reading.rows_that_fit(layout)), layout)
            )
            if found[-1][0] == (True, 1):
                break
    if not found:
        raise max(readings, key=lambda reading: reading.numbers).refusal(names)
    # If none fits every row, the others are refused by their lines when they are read.
    return max(found, key=lambda pair: pair[0])[1]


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
    if not lines and not names:
        raise PhotozError("the file is empty: it has not even a header")
    if not lines and names:
        return Layout(",", tuple(names))
    has_rows = any(count_numbers(line.text) for line in lines if not line.is_comment)
    hashes = not has_rows and re.match(r"#\d+[\s,;|]", lines[-1].text) is not None
    lines = [line._replace(is_comment=is_comment(line.text, hashes)) for line in lines]

    layout = _best_layout(lines, format, names, needs)
    head = [line for line in lines if line.number <= layout.skip]
    for line in head if names else ():
        if not line.is_comment:
            log.warning("%s: line %d is taken for a header, and left out", path.name, line.number)
    rows = [line for line in lines[len(head) :] if not line.is_comment]
    cells = [row.cells(layout.delimiter) for row in rows]
    alignment = None
    if layout.delimiter == BLANKS:
        # The header shows a column that all these rows leave blank, if it is in line with them.
        texts, columns = [row.text for row in rows], len(layout.names)
        header = [line.text.replace("#", " ") for line in head[-1:]]
        alignment = Alignment.find(header + texts, columns) or Alignment.find(texts, columns)
    return replace(
        layout,
        head=tuple(line.text for line in head),
        first_cells=tuple(row[0] for row in cells),
        ids_begin_with_hash=hashes,
        decimal_mark=usual_decimal_mark(chain.from_iterable(cells)),
        alignment=alignment,
    )
