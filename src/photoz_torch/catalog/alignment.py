"""Text whose columns are aligned by blanks, and so may leave a gap blank.

A row is cut at every blank. If it has a name such as UGC 21 and also a gap, it has the right number
of values, but in the wrong columns. Only their places show that.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.streams import to_bytes
from photoz_torch.catalog.text_lines import BLANKS, split

_WORD_AND_VALUE = r"[A-Za-z]\S* \S"  # with one blank between them, as inside a name


def _is_filled(lines: pa.Array, length: int) -> np.ndarray:
    """(lines, length): which bytes are not blank."""
    padded = pc.binary_join_element_wise(lines, b" " * length, b"")
    cut = pc.binary_slice(padded, 0, length).cast(pa.binary(length))
    codes = np.frombuffer(cut.buffers()[1], np.uint8, len(lines) * length)
    return codes.reshape(len(lines), length) > ord(" ")


@dataclass(frozen=True)
class Alignment:
    """Where each column's values begin and end in the first rows, in bytes."""

    starts: tuple[int, ...]
    stops: tuple[int, ...]

    @classmethod
    def find(cls, rows: Sequence[str], columns: int) -> Self | None:
        """None if these rows are not aligned."""
        rows = [row for row in rows if len(split(row, BLANKS)) == columns]
        if not rows or columns < 2 or any("\t" in row for row in rows):
            return None
        lines = [to_bytes(row) for row in rows]
        filled = _is_filled(pa.array(lines), max(map(len, lines))).any(0)
        starts, stops = np.array([run.span() for run in re.finditer(b"\1+", filled.tobytes())]).T
        if len(starts) < columns:
            return None
        # Narrower gutters are blanks inside names.
        gutters = np.sort(np.argsort(starts[1:] - stops[:-1], kind="stable")[1 - columns :])
        return cls(tuple(starts[[0, *gutters + 1]].tolist()), tuple(stops[[*gutters, -1]].tolist()))

    def misread(self, lines: pa.Array) -> np.ndarray:
        """The places of lines that keep to these columns, leave one blank, and split a name."""
        may_be = pc.and_(
            pc.match_substring(lines, "  "), pc.match_substring_regex(lines, _WORD_AND_VALUE)
        )
        numbers = np.flatnonzero(may_be)
        filled = _is_filled(lines.take(numbers), self.stops[-1])
        has_gap, is_in_line = np.zeros(len(numbers), bool), np.ones(len(numbers), bool)
        for start, stop in zip(self.starts, self.stops, strict=True):
            has_gap |= ~filled[:, start:stop].any(1)
        # A name may be longer than those of the first rows, so a gutter need not be empty.
        for stop, start in zip(self.stops, self.starts[1:], strict=False):
            is_in_line &= ~filled[:, stop:start].all(1)
        return numbers[has_gap & is_in_line]
