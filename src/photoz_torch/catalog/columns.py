"""Named columns of any table: astropy, pandas, Arrow, a dict or a structured array."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from photoz_torch.catalog.column_types import decimal_mark_of, is_text, text_to_floats, unit_of
from photoz_torch.errors import PhotozError, nearest

_ELEMENT = re.compile(r"(.+)\[(\d+)\]")


def column_names(table: Any) -> list[str] | None:
    """The names of a table's columns, or None for a plain array."""
    if isinstance(table, Mapping) and not hasattr(table, "nnz"):  # a sparse matrix can be a dict
        return list(table)
    for attribute in ("column_names", "colnames"):
        if hasattr(type(table), attribute):
            return list(getattr(table, attribute))
    names = getattr(getattr(table, "dtype", None), "names", None) or getattr(table, "columns", None)
    return (
        list(names) if names is not None and any(isinstance(name, str) for name in names) else None
    )


def as_table(X: Any) -> Any:
    """One object as a table of one row: a dict of numbers, or a row of pandas, astropy or NumPy.

    A list of dicts gives a row for each. Anything else is returned as it is.

    >>> as_table({"g": 17.9, "r": None})
    {'g': array([17.9]), 'r': array([nan])}
    """
    if isinstance(X, list) and X and all(isinstance(row, Mapping) for row in X):
        names = dict.fromkeys(name for row in X for name in row)
        return {name: np.concatenate([_as_column(row.get(name)) for row in X]) for name in names}
    is_series = hasattr(X, "iloc") and getattr(X, "ndim", None) == 1
    if is_series and any(isinstance(name, str) for name in X.index):
        X = X.to_dict()
    elif hasattr(X, "as_void"):  # astropy's rows know their table, which has the units
        return X.table[X.index :][:1]
    elif isinstance(X, np.void):
        return np.array([X])
    if not isinstance(X, Mapping) or hasattr(X, "nnz") or not all(map(_is_single, X.values())):
        return X
    return {name: _as_column(value) for name, value in X.items()}


def _is_single(value: Any) -> bool:
    has_no_axes = getattr(value, "ndim", None) == 0
    return has_no_axes or isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _as_column(value: Any) -> np.ndarray:
    is_gap = value is None or type(value).__name__ == "NAType"
    return np.asanyarray(np.nan if is_gap else value).reshape(1)


def column_units(table: Any) -> dict[str, str]:
    """The unit of each column of an Arrow or astropy table, empty where it has none."""
    if isinstance(table, pa.Table | pa.RecordBatch):
        return {field.name: unit_of(field) for field in table.schema}
    if isinstance(table, Mapping) or hasattr(type(table), "colnames"):
        names = column_names(table) or []
        return {name: str(getattr(table[name], "unit", None) or "") for name in names}
    return {}


def locate(names: Sequence[str], wanted: str) -> tuple[str, int | None]:
    """The column that `wanted` means, in any letter case, and its element if it reads `NAME[2]`.

    >>> locate(["RA", "PSFMAG"], "psfmag[2]")
    ('PSFMAG', 2)
    """
    matches, index = _matches(names, wanted)
    if len(matches) > 1:
        raise PhotozError(
            f"several columns could be {wanted!r}: {', '.join(matches[:5])}. Rename all but one "
            "or, if a text file's header was misread, state its format or its names"
        )
    if not matches:
        raise PhotozError(
            f"there is no column {wanted!r}; the nearest are {nearest(wanted, map(str, names))}"
        )
    return matches[0], index


def _matches(names: Sequence[str], wanted: str) -> tuple[list[str], int | None]:
    element = _ELEMENT.fullmatch(wanted)
    for name, index in [(wanted, None), *([(element[1], int(element[2]))] if element else [])]:
        exact = [other for other in names if other == name]
        if found := exact or [other for other in names if str(other).lower() == name.lower()]:
            return found, index
    return [], None


def has_column(names: Sequence[str], wanted: str) -> bool:
    return bool(_matches(names, wanted)[0])


def to_arrow(values: Any) -> pa.Array:
    """A NumPy or astropy column as Arrow, with its mask. Vectors become fixed-size lists."""
    data, mask = np.asarray(values), np.ma.getmaskarray(values)
    if data.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(
            to_arrow(np.ma.ravel(values)), int(np.prod(data.shape[1:]))
        )
    if data.dtype.kind == "M":
        mask = mask | np.isnat(data)
    if data.dtype.kind == "S":
        data = np.char.decode(data, "utf-8")
    if data.dtype.kind == "O":
        values = [None if hidden else _as_python(v) for v, hidden in zip(data, mask, strict=True)]
        # Without a value to go by, it is taken for text, so that all chunks get one type.
        return pa.array(values, None if any(v is not None for v in values) else pa.string())
    return pa.array(
        data.astype(data.dtype.newbyteorder("="), copy=False), mask=mask if mask.any() else None
    )


def _as_python(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if isinstance(value, np.ndarray) else value


def to_numpy(column: pa.Array | pa.ChunkedArray, null: Any) -> np.ndarray:
    """An Arrow column as NumPy with `null` in its gaps; a vector column gains an axis."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if not pa.types.is_nested(column.type):
        return (column.fill_null(null) if column.null_count else column).to_numpy(
            zero_copy_only=False
        )
    present = column.is_valid().to_numpy(zero_copy_only=False)
    values = to_numpy(column.flatten(), null)
    lengths = column.value_lengths().drop_null().unique().to_pylist() or [
        getattr(column.type, "list_size", 0)
    ]
    if len(lengths) > 1:
        raise PhotozError("a vector column's rows differ in length")
    result = np.empty((len(column), lengths[0]), values.dtype)
    result[present] = values.reshape(present.sum(), lengths[0])
    if not present.all():
        result[~present] = null
    return result


def numbers(table: Any, wanted: str) -> np.ndarray:
    """One column as float64, with NaN wherever it is masked, null or empty."""
    name, index = locate(column_names(table) or [], wanted)
    mark = decimal_mark_of(table.field(name)) if isinstance(table, pa.Table) else ""
    values = _floats(table[name], name, mark)
    if index is None and values.ndim == 1:
        return values
    if not values.ndim:
        raise PhotozError(f"column {name!r} is a single value, and other columns are not")
    if not values.size:
        return np.full(len(values), np.nan)
    if index is None:
        raise PhotozError(f"column {name!r} is a vector: name one element, as in {name}[0]")
    if values.ndim == 1 or index >= values.shape[1]:
        raise PhotozError(
            f"column {name!r} has no element {index}: a pattern without % must name a vector with "
            "one value a band"
        )
    return values[:, index]


def vectors(table: Any, name: str) -> np.ndarray:
    """A vector column as (rows, values). Text files hold it as `NAME[0]`, `NAME[1]` and so on."""
    names = column_names(table) or []
    if has_column(names, name):
        values = _floats(table[locate(names, name)[0]], name)
        return values[:, None] if values.ndim == 1 else values
    elements = takewhile(partial(has_column, names), (f"{name}[{index}]" for index in count(1)))
    return np.column_stack([numbers(table, element) for element in (f"{name}[0]", *elements)])


def vector_width(table: Any, wanted: str) -> int:
    """The number of values in a row of a column; 0 if there are no rows."""
    name = locate(column_names(table) or [], wanted)[0]
    values = _floats(table[name][:100], name)
    return int(np.prod(values.shape[1:])) if len(values) else 0


def _floats(column: Any, name: str, decimal_mark: str = "") -> np.ndarray:
    try:
        if hasattr(column, "iloc"):
            native = column.dtype.kind in "iufb"
            column = (
                column.to_numpy(float, na_value=np.nan)
                if native
                else pa.array(column, from_pandas=True)
            )
        if not isinstance(column, pa.Array | pa.ChunkedArray):
            column = column if isinstance(column, np.ndarray) else np.asarray(column)
            if column.dtype.kind in "iufb":
                return np.asarray(np.ma.filled(column.astype(np.float64), np.nan))
            column = to_arrow(column)
        if is_text(column.type):
            return text_to_floats(column, name, decimal_mark).to_numpy(zero_copy_only=False)
        kind = pa.list_(pa.float64()) if pa.types.is_nested(column.type) else pa.float64()
        return to_numpy(column.cast(kind, safe=False), np.nan)
    except pa.ArrowException as error:
        raise PhotozError(f"column {name!r} does not hold numbers: {error}") from error


def position_columns(
    names: Sequence[str], given: Sequence[str] | None, option: str
) -> tuple[str, str]:
    """The RA and Dec columns: those `given` by the `option`, or a pair with the usual names."""
    usual = [("ra", "dec"), ("RAJ2000", "DEJ2000"), ("RA_ICRS", "DE_ICRS"), ("RAdeg", "DEdeg")]
    usual += [("ALPHA_J2000", "DELTA_J2000"), ("coord_ra", "coord_dec"), ("_RAJ2000", "_DEJ2000")]
    found = given or next(
        (pair for pair in usual if all(has_column(names, name) for name in pair)), ()
    )
    if len(found) != 2:
        raise PhotozError(
            f"name the two position columns with {option} RA,DEC; the nearest are "
            f"{nearest('ra', names)}"
        )
    return locate(names, found[0])[0], locate(names, found[1])[0]


def units_in_header(lines: Iterable[str]) -> dict[str, str]:
    from astropy.table.meta import YamlParseError, get_header_from_yaml  # late: few files have one

    try:
        header = get_header_from_yaml(lines)
    except YamlParseError as error:
        raise ValueError("the header that astropy wrote is damaged") from error
    return {column["name"]: str(column.get("unit", "")) for column in header["datatype"]}
