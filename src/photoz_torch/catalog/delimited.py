"""The columns of delimited text as strings, a block at a time; and cutting a large file up."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from photoz_torch.catalog import streams
from photoz_torch.catalog.column_types import untyped
from photoz_torch.catalog.source import Source, Stretch
from photoz_torch.catalog.streams import printable, refuse_line, to_text
from photoz_torch.catalog.text_layout import Layout
from photoz_torch.catalog.text_rows import RowFinder, Rows, has_open_quotes
from photoz_torch.errors import PhotozError

_BLOCK_BYTES = 1 << 23


def _refuse(rows: Rows, index: int, reason: str) -> PhotozError:
    return refuse_line(rows.numbers[index], to_text(rows.text[index].as_py()), reason)


def _parse(rows: Rows, layout: Layout, columns: Sequence[str]) -> pa.Table:
    """As bytes, so that a cell which is not UTF-8 can be traced to its line."""
    schema = pa.schema(dict.fromkeys(columns, pa.binary()))
    if not len(rows.text):
        return schema.empty_table()
    whole = pa.ListArray.from_arrays([0, len(rows.text)], rows.text)
    content = pc.binary_join(whole, pa.scalar(b"\n"))[0].as_buffer()
    try:
        table = pacsv.read_csv(
            content,
            pacsv.ReadOptions(
                column_names=layout.names, use_threads=False, block_size=content.size + 1
            ),
            pacsv.ParseOptions(delimiter=layout.delimiter or " ", newlines_in_values=True),
            pacsv.ConvertOptions(include_columns=columns, column_types=schema),
        )
    except pa.ArrowInvalid as error:
        found = re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+)", str(error))
        if found is None:
            raise
        reason = f"has {found[3]} values, but there are {found[2]} columns"
        raise _refuse(rows, int(found[1]) - 1, reason) from error
    if len(table) != len(rows.text):
        raise _refuse(rows, 0, "or a later one has quotation marks that do not pair up")
    return table


def _decoded(column: pa.ChunkedArray, name: str, rows: Rows) -> pa.ChunkedArray:
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid as error:
        cells = map(to_text, column.to_pylist())
        index = next(index for index, cell in enumerate(cells) if printable(cell) != cell)
        reason = f"has text that is not UTF-8 in the column {name!r}; save the file as UTF-8"
        raise _refuse(rows, index, reason) from error


def read_with_lines(
    source: Source, columns: Sequence[str]
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Each chunk with the line numbers of its rows."""
    assert source.layout is not None
    for rows in RowFinder(source.path, source.layout).rows(source.stretch):
        table = _parse(rows, source.layout, columns)
        cells = {name: _decoded(table[name], name, rows) for name in columns}
        yield untyped(pa.table(cells), decimal_mark=source.layout.decimal_mark), rows.numbers


def read(
    source: Source, columns: Sequence[str], start: int, stop: int | None
) -> Iterator[pa.Table]:
    for table, _ in read_with_lines(source, columns):
        yield table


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
