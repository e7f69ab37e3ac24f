"""One line of delimited text: its cells, and what kind of line it is."""

import csv
import io
import re
from collections.abc import Iterable

from photoz_torch.catalog.column_types import LIKE_THOUSANDS, NULL_WORDS, NUMBER

BLANKS = ""  # any run of spaces and tabs; with one space as the delimiter, a cell can be empty
DELIMITERS = {"tsv": "\t", "semicolon": ";", "csv": ",", "bar": "|", "blanks": BLANKS, "space": " "}

EMPTY_LINE = r'[\s,;|\x1a]*(""[\s,;|]*)*'
RULE_CHARACTERS = r"[-=+:\s,;|]+"
TOKEN = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+', re.ASCII)
# As in SExtractor's header: a column's number, its name, and perhaps more.
NUMBERED = re.compile(r"(?i)\s*#+\s*(?:col(?:umn)?\.?\s*)?(\d{1,5})[.:)]?\s+([a-z_]\S*)(.*)")

_NUMBER = re.compile(NUMBER)
_CLEAR_FRACTION = re.compile(rf"(?m)^(?!{LIKE_THOUSANDS}$)[+-]?\d*([.,])\d+$")
_FRACTION = re.compile(r"(?m)^[+-]?\d*([.,])\d+$")
_COMMENT = re.compile(r"\s*#(?!N/A|NUM!|DIV/0!|VALUE!|REF!|NAME\?)")  # but a spreadsheet's errors


def is_comment(line: str, ids_begin_with_hash: bool = False) -> bool:
    return bool(_COMMENT.match(line)) and not (ids_begin_with_hash and line[1:2].isdigit())


def uncommented(line: str) -> str:
    return line.lstrip().lstrip("#").lstrip(" ")


def is_rule(line: str) -> bool:
    """A line of dashes. Three of them may be a gap, so a row of those is no rule."""
    return bool(re.fullmatch(RULE_CHARACTERS, line) and re.search(r"----|===|\+-", line))


def split(line: str, delimiter: str) -> list[str]:
    """The cells of a line.

    >>> split('a, "b, c",', ","), split(' a  "b c"', BLANKS)
    (['a', 'b, c', ''], ['a', 'b c'])
    """
    if '"' not in line:
        cells = line.split(delimiter) if delimiter else TOKEN.findall(line)
        return [cell.strip() for cell in cells]
    if delimiter == BLANKS:
        line, delimiter = " ".join(TOKEN.findall(line)), " "
    rows = csv.reader(io.StringIO(line), delimiter=delimiter, skipinitialspace=delimiter != " ")
    return [cell.strip() for cell in next(rows, [])]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Neither a number nor a gap."""
    return not is_number(cell) and cell.lower() not in NULL_WORDS


def count_numbers(line: str) -> int:
    """Whatever the delimiter is."""
    return sum(map(is_number, re.split(r'[\s,;|"]+', line)))


def usual_decimal_mark(cells: Iterable[str]) -> str:
    """Of the numbers in which it cannot separate thousands, or else the commoner of two marks.

    >>> usual_decimal_mark(["19.95", "1,234", "2,500"]), usual_decimal_mark(["1,234", "7"])
    ('.', '')
    """
    text = "\n".join(cells)
    clear, marks = _CLEAR_FRACTION.findall(text), _FRACTION.findall(text)
    return max(".,", key=(clear or marks).count) if clear or len(set(marks)) > 1 else ""
