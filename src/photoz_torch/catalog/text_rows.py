"""Which lines of delimited text are rows.

Every line becomes a row, is passed over as empty, a comment or a repeat of the header, or is
refused by its number. Arrow picks out the few odd lines, so that only those pass through Python.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog import streams
from photoz_torch.catalog.source import Stretch
from photoz_torch.catalog.streams import refuse_line, to_bytes, to_text
from photoz_torch.catalog.text_layout import Layout
from photoz_torch.catalog.text_lines import (
    BLANKS,
    EMPTY_LINE,
    NUMBERED,
    RULE_CHARACTERS,
    TOKEN,
    is_comment,
    is_number,
    is_rule,
    is_word,
    split,
    uncommented,
)

# How spreadsheets and pandas label a row that sums up the others.
_SUMMARY = r"(?i:(grand |sub)?totals?|sum|average|avg|mean|median|std(ev)?|count|min|max):?"
_ENCLOSES_ROWS = "has a quotation mark that encloses lines like rows, as ditto marks do; remove it"
_BLANK_COLUMN = (
    "leaves a column blank, and has a blank inside a value. Write nan in the gap and put the value "
    "in quotes, or save the file as CSV"
)
_COMMENT_OR_ROW = (
    "may be a comment, or a row whose first value begins with #. Put a space after the #, or the "
    "value in quotes"
)


class Rows(NamedTuple):
    """The bytes of each row as plain CSV, and the number of the line on which it begins."""

    text: pa.Array
    numbers: np.ndarray


def _matching(lines: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(lines, pattern).to_numpy(zero_copy_only=False)


def _quoting_patterns(delimiter: str) -> tuple[str, str]:
    """Of a line whose quotes Arrow reads rightly, and of one whose quotes are all closed.

    A quotation mark opens a cell only at its start: in 2" it is an arcsecond.
    """
    quoted = r'"([^"]|"")*"'
    if delimiter == BLANKS:
        # Runs of blanks are made single before Arrow sees them, which must not change a cell.
        plain = r'("( ?([^"\s]|""))* ?"|[^"\s]\S*)?'
        cell = rf'({quoted}|[^"\s]\S*)?'
        return rf"^{plain}(\s+{plain})*$", rf"^{cell}(\s+{cell})*$"
    unquoted = rf' *([^" {delimiter}][^{delimiter}]*)?'
    plain = rf"({quoted}|{unquoted})"
    padded = rf'( *{quoted}([^"{delimiter}][^{delimiter}]*)?|{unquoted})'
    return rf"^{plain}([{delimiter}]{plain})*$", rf"^{padded}([{delimiter}]{padded})*$"


def has_open_quotes(lines: list[bytes], delimiter: str) -> bool:
    """Whether any of these lines could begin a row that goes on in the next."""
    with_quotes = pa.array([line for line in lines if b'"' in line], pa.binary())
    return not _matching(with_quotes, _quoting_patterns(delimiter)[1]).all()


class RowFinder:
    """Tells the rows of one file from its other lines."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path = path
        self.layout = layout
        self.width = len(layout.names)
        self.left_out = streams.LeftOut(path)
        self.numbered = {m[1]: m[2] for m in map(NUMBERED.match, layout.head) if m}
        self.plain, self.closed = _quoting_patterns(layout.delimiter)

        # By the majority, since a summary or a note may be among these lines.
        cells = layout.first_cells
        self.begins_with_words = 2 * sum(map(is_word, cells)) > len(cells) or not cells
        self.begins_with_categories = self.begins_with_words and 2 * len({*cells}) <= len(cells)
        gap = layout.delimiter or r"\s"
        self.summary = rf'[\s{gap}"]*{_SUMMARY}"?\s*([{gap}]|$)'
        lone_cell = rf"([^{gap}\d][^{gap}]*)?[{gap}]*"
        no_values = f"{EMPTY_LINE}|{RULE_CHARACTERS}|{lone_cell}"
        self.odd = rf"^(({no_values})$|\s*#|\xef\xbb\xbf|{self.summary})"

    def rows(self, stretch: Stretch | None = None) -> Iterator[Rows]:
        """Of the whole file or a stretch of it: a block at a time, and at least one."""
        if stretch is None:
            file, first = streams.open_text(self.path), 1
        else:
            file, first = streams.open_stretch(self.path, *stretch[:2]), stretch.first_line
        with file:
            while first <= self.layout.skip:
                file.readline()
                first += 1
            unfinished = b""
            for block in streams.blocks(file):
                content = unfinished + to_bytes(block)
                lines = pc.split_pattern(pa.array([content]), "\n").flatten()
                rows, used = self._sort(lines, first, has_quotes=b'"' in content)
                unfinished = b"".join(line + b"\n" for line in lines[used:].to_pylist())
                first += used
                yield rows
        if unfinished:
            raise refuse_line(first, to_text(unfinished.partition(b"\n")[0]), streams.UNCLOSED)
        self.left_out.report()

    def _sort(self, lines: pa.Array, first: int, has_quotes: bool) -> tuple[Rows, int]:
        """The rows, and the number of lines that were used: the last row may go on beyond them."""
        head = pa.array(map(to_bytes, self.layout.head), pa.binary())
        is_odd = _matching(lines, self.odd) | pc.is_in(lines, head).to_numpy(zero_copy_only=False)
        needs_respelling, is_open = np.zeros((2, len(lines)), bool)
        if has_quotes:
            needs_respelling = ~_matching(lines, self.plain)
            is_open[needs_respelling] = ~_matching(lines.filter(needs_respelling), self.closed)
        if self.layout.delimiter == BLANKS:
            needs_respelling |= _matching(lines, "#")

        keep, respelled = np.ones(len(lines), bool), {}
        for index in np.flatnonzero(is_odd | needs_respelling).tolist():
            line = to_text(lines[index].as_py())
            if not keep[index]:
                continue  # it is inside a quoted cell
            if is_open[index] and not self._is_comment(line):
                joined = self._lines_of_row(lines[index:], first + index)
                if joined is None:
                    lines, keep = lines[:index], keep[:index]
                    break
                keep[index + 1 : index + len(joined)] = False
                line = "\n".join(joined)
            elif is_odd[index]:
                keep[index] = self._is_row(first + index, line)
            if keep[index] and needs_respelling[index]:
                respelled[index] = to_bytes(self._respelled(line))

        if self.layout.alignment:
            self._check_places(lines, keep, first)
        if self.layout.delimiter == BLANKS:
            words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines.view(pa.string())))
            lines = pc.binary_join(words, " ").view(pa.binary())
        if respelled:
            is_changed = pa.array(np.isin(np.arange(len(lines)), list(respelled)))
            lines = pc.replace_with_mask(lines, is_changed, pa.array(respelled.values()))
        rows = lines if keep.all() else lines.filter(keep)
        return Rows(rows, first + np.flatnonzero(keep)), len(keep)

    def _check_places(self, lines: pa.Array, is_row: np.ndarray, first: int) -> None:
        assert self.layout.alignment is not None
        for index in self.layout.alignment.misread(lines).tolist():
            line = to_text(lines[index].as_py())
            if is_row[index] and len(split(line, BLANKS)) == self.width:
                raise refuse_line(first + index, line, _BLANK_COLUMN)

    def _is_comment(self, line: str) -> bool:
        return is_comment(line, self.layout.ids_begin_with_hash)

    def _is_row(self, number: int, line: str) -> bool:
        line = line.removeprefix("\ufeff")
        if re.fullmatch(EMPTY_LINE, line):
            if 1 < len(split(line, self.layout.delimiter)) == self.width:
                self.left_out.add("rows without any value", number)
            return False
        if is_rule(line) or line in self.layout.head:
            return False
        if self._is_comment(line):
            self._check_comment(number, line)
            return False
        if re.match(self.summary, line) and not self.begins_with_categories:
            raise refuse_line(number, line, "is a summary of the rows, not an object; delete it")
        first, *others = split(line, self.layout.delimiter)
        if others and not any(others) and is_word(first) and not self.begins_with_words:
            raise refuse_line(number, line, "is a note, not an object; put a # before it")
        return True

    def _check_comment(self, number: int, line: str) -> None:
        cells, entry = split(uncommented(line), self.layout.delimiter), NUMBERED.match(line)
        names = self.layout.names
        is_reordered = sorted(cells) == sorted(names) and tuple(cells) != names
        if entry and self.numbered.get(entry[1]) in names:
            is_reordered = self.numbered[entry[1]] != entry[2]
        if is_reordered:
            raise refuse_line(number, line, "names the columns in another order than the header")
        if len(cells) != self.width or all(map(is_word, cells)):
            return
        if self.begins_with_words and self.layout.delimiter != BLANKS and line[1:2] != " ":
            raise refuse_line(number, line, _COMMENT_OR_ROW)
        self.left_out.add("rows behind a #", number)

    def _lines_of_row(self, lines: pa.Array, number: int) -> list[str] | None:
        """Of a row with line breaks in a quoted cell; None if it goes on beyond `lines`.

        Two ditto marks would also enclose some lines, but those look like rows of their own.
        """
        joined: list[str] = []
        rows = 0
        for raw in lines[: streams.MOST_LINES_IN_A_CELL]:
            joined.append(to_text(raw.as_py()))
            cells = split(joined[-1].replace('"', "'"), self.layout.delimiter)
            rows += len(cells) == self.width and any(map(is_number, cells))
            if rows > 1:
                raise refuse_line(number, joined[0], _ENCLOSES_ROWS)
            if len(joined) == streams.MOST_LINES_IN_A_CELL:
                raise refuse_line(number, joined[0], streams.UNCLOSED)
            if '"' in joined[-1] and _matching(
                pa.array([to_bytes("\n".join(joined))]), self.closed
            ):
                return joined
        return None

    def _respelled(self, line: str) -> str:
        """A row in the plain form that Arrow's parser takes."""
        if self.layout.delimiter == BLANKS:
            tokens = TOKEN.findall(line)
            has_remark = len(tokens) > self.width and tokens[self.width].startswith("#")
            return " ".join(tokens[: self.width] if has_remark else tokens)
        cells = split(line, self.layout.delimiter)
        return self.layout.delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)
