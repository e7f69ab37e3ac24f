"""Cutting a large file of delimited text into stretches that can be read apart."""

from dataclasses import replace

from photoz_torch.catalog import streams
from photoz_torch.catalog.source import Source, Stretch
from photoz_torch.catalog.text_rows import has_open_quotes

_BLOCK_BYTES = 1 << 23


def in_stretches(source: Source, size: int) -> list[Source]:
    """The table as consecutive ones of about `size` bytes. Other kinds of file stay whole.

    A cut comes after a line break, and only where no quoted cell can reach across it.
    """
    end = source.path.stat().st_size
    if source.layout is None or end < 1.5 * size or streams.compression(source.path):
        return [source]
    starts, first_lines, lines = [0], [1], 0
    with source.path.open("rb") as file:
        # The lines are counted, so that a message can name one.
        while block := file.read(min(size, _BLOCK_BYTES)) + file.readline(streams.LONGEST_LINE):
            lines += block.count(b"\n")
            is_due = starts[-1] + size <= file.tell() < end and lines > source.layout.skip
            if is_due and _can_cut_after(block, source.layout.delimiter):
                starts.append(file.tell())
                first_lines.append(lines + 1)
    stretches = map(Stretch, starts, [*starts[1:], end], first_lines, strict=False)
    return [replace(source, stretch=stretch) for stretch in stretches]


def _can_cut_after(block: bytes, delimiter: str) -> bool:
    reach = streams.MOST_LINES_IN_A_CELL
    last_lines = block.splitlines()[-reach:]
    if len(last_lines) < reach or not block.endswith(b"\n"):
        return False
    return not has_open_quotes(last_lines, delimiter)
