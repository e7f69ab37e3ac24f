"""Arrow columns as fixed-width NumPy arrays, for the formats that need every width in advance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from photoz_torch.catalog.column_types import ArrowColumn, Chunks, is_text
from photoz_torch.catalog.columns import to_numpy
from photoz_torch.errors import PhotozError


@dataclass
class FixedWidthColumn:
    name: str
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    has_nulls: bool = False

    @property
    def null(self) -> Any:
        """What stands in a gap."""
        if self.dtype.kind in "iu":
            return int(np.iinfo(self.dtype).min or np.iinfo(self.dtype).max)
        return {"f": np.nan, "b": False, "S": b""}[self.dtype.kind]

    def values(self, chunk: pa.Table) -> np.ndarray:
        column = _simplify(chunk[self.name], self.name)
        if self.has_nulls and self.dtype.kind in "iu":
            kind = pa.from_numpy_dtype(self.dtype)
            column = column.cast(pa.list_(kind) if self.shape else kind)
        values = to_numpy(column, self.null)
        return values.astype(self.dtype, copy=False).reshape(len(chunk), *self.shape)


def _simplify(column: ArrowColumn, name: str) -> ArrowColumn:
    """Numbers and booleans stay as they are; text, dates and the like become UTF-8 bytes."""
    vector = hasattr(column.type, "value_field")
    kind = column.type.value_type if vector else column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column
    if vector or pa.types.is_nested(kind):
        raise PhotozError(
            f"column {name!r} has the type {column.type}, which only Parquet can hold"
        )
    return (column if is_text(kind) else column.cast(pa.string())).cast(pa.binary())


def _empty_columns(schema: pa.Schema) -> Iterator[FixedWidthColumn]:
    for name, column in zip(schema.names, schema.empty_table().columns, strict=True):
        empty = to_numpy(_simplify(column, name), None)
        yield FixedWidthColumn(
            name, np.dtype("S1") if empty.dtype.kind == "O" else empty.dtype, empty.shape[1:]
        )


def measure(schema: pa.Schema, chunks: Chunks) -> tuple[list[FixedWidthColumn], int]:
    """Each column's fixed-width form, and the number of rows, from one pass over the chunks."""
    columns, rows = list(_empty_columns(schema)), 0
    for chunk in chunks():
        rows += len(chunk)
        for column in columns if len(chunk) else ():
            values = _simplify(chunk[column.name], column.name)
            column.has_nulls |= values.null_count > 0
            if column.dtype.kind == "S":
                column.dtype = np.dtype(
                    f"S{max(column.dtype.itemsize, pc.max(pc.binary_length(values)).as_py() or 0)}"
                )
            elif column.shape:
                column.shape = to_numpy(values, column.null).shape[1:]
                column.has_nulls |= pc.list_flatten(values).null_count > 0
    for column in columns:
        # A wider type, so that the mark for a gap is no real value. Booleans become 0 and 1.
        if column.has_nulls and column.dtype.kind in "biu" and column.dtype.itemsize < 8:
            column.dtype = np.dtype(f"i{2 * column.dtype.itemsize}")
    return columns, rows
