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
from photoz_torch.catalog.text_lines import BLANKS, is_word, split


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
        """None if these rows are not aligned, or have no names that a blank could split."""
        rows = [row for row in rows if len(split(row, BLANKS)) == columns]
        has_names = any(is_word(cell) for row in rows for cell in split(row, BLANKS))
        if not has_names or columns < 2 or any("\t" in row for row in rows):
            return None
        lines = [to_bytes(row) for row in rows]
        filled = _is_filled(pa.array(lines), max(map(len, lines))).any(0)
        starts, stops = np.array([run.span() for run in re.finditer(b"\1+", filled.tobytes())]).T
        if len(starts) < columns:
            return None
        # Narrower gutters are blanks inside names.
        gutters = np.sort(np.argsort(starts[1:] - stops[:-1], kind="stable")[1 - columns :])
        return cls(tuple(starts[[0, *gutters + 1]].tolist()), tuple(stops[[*gutters, -1]].tolist()))

    def has_blank_column(self, lines: pa.Array) -> np.ndarray:
        """Which lines are blank in a column and in a gutter beside it.

        A line that is merely out of line has no run of blanks that long.
        """
        filled = _is_filled(lines, self.stops[-1] + 1)
        found = np.zeros(len(lines), bool)
        for place, (start, stop) in enumerate(zip(self.starts, self.stops, strict=True)):
            if place > 0:
                found |= ~filled[:, self.stops[place - 1] : stop + 1].any(1)
            if place + 1 < len(self.starts):
                found |= ~filled[:, max(start - 1, 0) : self.starts[place + 1]].any(1)
        return found
