"""What `fit` makes of its arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from photoz_torch.catalog.columns import column_names, has_column, numbers
from photoz_torch.errors import PhotozError
from photoz_torch.features import Features, array_as_table
from photoz_torch.photometry import Photometry


def choose_recipe(X: Any, photometry: Photometry | Mapping[str, Any] | None) -> tuple[Any, Photometry]:
    """`X` as a table, and the recipe to read it with."""
    names = column_names(X)
    if names is None:
        if photometry is not None:
            raise PhotozError("a photometry recipe needs a table with named columns; an array is ready features")
        table = array_as_table(X)
        return table, Photometry(bands=(), mag_err=None, extra=list(table))
    if photometry is not None:
        return X, (Photometry(**photometry) if isinstance(photometry, Mapping) else photometry).for_table(names)
    default = Photometry().for_table(names)
    if all(has_column(names, band) for band in default.bands):
        return X, default
    # Taking every column is scikit-learn's way, but a catalogue's IDs, errors and redshifts are not features.
    if all(np.asarray(X[name]).dtype.kind == "f" and not _is_catalogue_column(name) for name in names):
        return X, Photometry(bands=(), mag_err=None, extra=sorted(names))
    raise PhotozError(
        f"the table has no columns u, g, r, i, z; it has {', '.join(map(str, names[:8]))}. "
        "Say which are the magnitudes, as in photometry=Photometry(bands='ugriz', mag='dered_%')"
    )


def _is_catalogue_column(name: str) -> bool:
    name = name.lower()
    return name in ("ra", "dec", "z", "id", "objid") or any(
        word in name for word in ("redshift", "spec", "phot", "err")
    )


def per_row(name: str, values: Any, rows: int) -> np.ndarray:
    """One float a row, NaN where it is masked."""
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        values = np.ma.asarray(values)[:, 0]
    if np.shape(values) != (rows,):
        raise PhotozError(f"{name} must have one value for each of the {rows} rows; got the shape {np.shape(values)}")
    return numbers({name: values}, name)


def is_redshift(z: np.ndarray) -> np.ndarray:
    """Not NaN, negative, or a mark such as 9.99 or 99."""
    return (z >= 0) & (z < 20) & ~((z > 9.89) & (z < 10))


def check_redshifts(features: Features, z: np.ndarray) -> None:
    """`z` is a band in one catalogue and the redshift in the next, and the two are easily confused."""
    recipe, positive = features.recipe, z[(z > 0) & ~np.isin(z, (9.9, 9.99, 9.999, 99, 999, 9999))]
    if recipe.bands and len(positive) and (median := np.median(positive)) > 10:
        raise PhotozError(f"the redshifts have a median of {median:.4g}: is that column a magnitude, or in km/s?")
    for place, name in enumerate([*recipe.mag_columns, *recipe.extra]):
        # A magnitude may have lost some extinction, and a copy may have been rounded.
        tolerance = 0.5 if place < len(recipe.slots) else 0.02 * np.std(positive) if len(positive) else 0
        named = recipe.bands or name != f"x{place}"
        if named and np.sum(np.abs(features.inputs[:, place] - z) < tolerance) > 0.9 * max(len(positive), 1):
            raise PhotozError(f"the input column {name!r} is the redshift itself; name the inputs and redshift apart")


def standard_scaling(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, the latter 1 for a constant."""
    centre, scale = x.mean(0), x.std(0)
    return centre, np.where(scale > 1e-12 * np.abs(centre), scale, 1.0)


def robust_scaling(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median and a scale from its quartiles, ignoring NaN. A column of NaN gets 0 and 1."""
    x = np.where(np.isnan(x).all(0), 0, x)
    low, centre, high = np.nanquantile(x, [0.25, 0.5, 0.75], axis=0)
    scale = np.where(high > low, (high - low) / 1.349, np.nanstd(x, axis=0))
    return centre, np.where(scale > 1e-12 * np.abs(centre), scale, 1.0)
