"""The data frames that pandas saves in HDF5, in its `fixed` and `table` formats.

pandas's own reader runs whatever the file's pickles say, and cannot stream the first format. Here
h5py reads the arrays, and a pickle may hold only plain values and NumPy arrays.
"""

import pickle
import re
from collections.abc import Callable
from functools import cache, lru_cache, partial
from io import BytesIO
from typing import Any

import h5py
import numpy as np

from photoz_torch.errors import PhotozError

type Column = Callable[[range], np.ndarray]

_HARMLESS = {
    "_reconstruct": np.empty(0).__reduce__()[0],
    "ndarray": np.ndarray,
    "dtype": np.dtype,
    "NA": None,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _HARMLESS:
            raise PhotozError(
                f"pandas pickled objects of the kind {module}.{name} into it, which are not "
                "loaded; save the frame with to_parquet"
            )
        return _HARMLESS[name]


def _unpickled(raw: bytes) -> Any:
    return _PlainUnpickler(BytesIO(raw)).load()


def _attribute(node: h5py.HLObject, name: str) -> Any:
    """PyTables saves text as it is, and pickles all else."""
    raw = node.attrs.get(name, b"N.")
    if not isinstance(raw, bytes):
        return None
    is_pickle = raw == b"N." or (raw.endswith(b".") and b"\n" in raw)
    return _unpickled(raw) if is_pickle else raw.decode()


def _typed(values: np.ndarray, kind: str | None) -> np.ndarray:
    """Times and truth values are stored as integers."""
    kind = re.sub(r", .*", "]", kind or "")  # without a time zone: the values are in UTC
    if kind.startswith(("datetime64", "timedelta64")):
        return values.view(kind if "[" in kind else f"{kind}[ns]")
    return values.astype(bool) if kind == "bool" else values


def is_frame(node: h5py.HLObject) -> bool:
    return "pandas_type" in node.attrs and _attribute(node, "pandas_type").startswith("frame")


def _stored(dataset: h5py.Dataset) -> Column:
    """Whole rows, read once for all the columns that they hold."""
    if "shape" in dataset.attrs:  # pandas's stand-in for an empty array
        return lambda rows: np.empty((0, 0))
    if dataset.dtype.kind == "O":  # one pickle holds them all
        whole = cache(lambda: _unpickled(dataset[0].tobytes()))
        return lambda rows: whole()[rows.start : rows.stop]

    @lru_cache(maxsize=1)
    def read(rows: range) -> np.ndarray:
        # In the file's own type, since h5py cannot convert PyTables's booleans.
        values = np.empty((len(rows), *dataset.shape[1:]), dataset.dtype)
        space, kind = dataset.id.get_space(), dataset.id.get_type()
        space.select_hyperslab((rows.start, *[0] * (dataset.ndim - 1)), values.shape)
        dataset.id.read(h5py.h5s.create_simple(values.shape), space, values, kind)
        is_boolean = kind.get_class() == h5py.h5t.BITFIELD
        return _typed(values, "bool" if is_boolean else _attribute(dataset, "value_type"))

    return read


def _column_of(values: np.ndarray, place: int) -> np.ndarray:
    values = values[:, place] if values.ndim > 1 and values.size else values.ravel()
    # A gap among objects is NaN or None.
    return np.ma.array(values, mask=values != values) if values.dtype.kind == "O" else values


def _in_block(block: Column, place: int, rows: range) -> np.ndarray:
    return _column_of(block(rows), place)


def _decoded(categories: np.ndarray, codes: Column, rows: range) -> np.ndarray:
    found = codes(rows)
    return np.ma.array(categories[found], mask=found < 0)


def _label(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def _fixed(group: h5py.Group) -> tuple[dict[str, Column], int]:
    columns: dict[str, Column] = {}
    if "axis1" in group:
        index = group["axis1"]
        rows = 0 if "shape" in index.attrs else len(index)
        if name := _attribute(index, "name"):
            columns[str(name)] = partial(_in_block, _stored(index), 0)
    else:  # an index of several levels, each saved as its values and each row's code
        rows = len(group["axis1_label0"])
        for level in range(group.attrs["axis1_nlevels"]):
            values, codes = group[f"axis1_level{level}"], group[f"axis1_label{level}"]
            name = _attribute(values, "name") or f"level_{level}"
            columns[name] = partial(_decoded, _stored(values)(range(len(values))), _stored(codes))
    by_name = {}
    for number in range(group.attrs["nblocks"]):
        block = _stored(group[f"block{number}_values"])
        for place, name in enumerate(group[f"block{number}_items"]):
            by_name[name] = partial(_in_block, block, place)
    return columns | {_label(name): by_name[name] for name in group["axis0"]}, rows


def _table(group: h5py.Group) -> tuple[dict[str, Column], int]:
    table = group["table"]
    records = _stored(table)

    def in_field(field: str, place: int, rows: range) -> np.ndarray:
        values = _column_of(records(rows)[field], place)
        if values.dtype.kind == "S":
            gap = _attribute(table, f"{field}_nan_rep") or _attribute(group, "nan_rep") or "nan"
            return np.ma.array(values, mask=values == gap.encode())
        return _typed(values, _attribute(table, f"{field}_dtype"))

    columns: dict[str, Column] = {}
    if name := _attribute(group, "info").get("index", {}).get("index_name"):
        columns[name] = partial(in_field, "index", 0)
    by_name: dict[str, Column] = {}
    for field in _attribute(group, "values_cols"):
        for place, name in enumerate(_attribute(table, f"{field}_kind")):
            by_name[name] = partial(in_field, field, place)
            if _attribute(table, f"{field}_meta") == "category":
                categories = group[f"meta/{field}/meta/table"]["values"]
                by_name[name] = partial(_decoded, categories, by_name[name])
    ((_, names),) = _attribute(group, "non_index_axes")
    return columns | {_label(name): by_name[name] for name in names}, len(table)


def frame(group: h5py.Group) -> tuple[dict[str, Column], int]:
    """For each column, a named index included, a function that reads some rows; and their count."""
    return _table(group) if "table" in group else _fixed(group)
