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
    """Not NaN, negative, or a mark such as 99."""
    return (z >= 0) & (z < 20)


def check_no_leak(features: Features, z: np.ndarray) -> None:
    """`z` is a band in one catalogue and the redshift in the next, and the two are easily confused."""
    recipe = features.recipe
    for name, column in zip([*recipe.mag_columns, *recipe.extra], features.inputs.T, strict=True):
        if np.ptp(z) > 0 and np.mean(np.abs(column - z) <= 1e-6 * np.abs(z)) > 0.9:
            raise PhotozError(
                f"the input column {name!r} is the redshift itself; name the magnitudes and redshift apart"
            )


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
