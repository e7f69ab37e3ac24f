"""What `fit` makes of its arguments."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.exceptions import DataConversionWarning

from photoz_torch.catalog.columns import column_names, has_column, numbers
from photoz_torch.errors import PhotozError
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.features import array_as_table
from photoz_torch.photometry.reader import Reader
from photoz_torch.placeholders import (
    is_blank,
    is_nines,
    is_placeholder_redshift,
    is_redshift,
    is_star,
)

_CATALOGUE_NAMES = ("ra", "dec", "z", "id", "objid")
_CATALOGUE_WORDS = ("redshift", "spec", "phot", "err")


class OtherRows(NamedTuple):
    """What a fit knows of besides its training rows. Each may be empty.

    Attributes:
        target: The rows that are to be predicted.
        cut, cut_z: The spectra outside the range of redshifts, and their redshifts.
    """

    target: Features
    cut: Features
    cut_z: np.ndarray


def as_recipe(photometry: Photometry | Mapping[str, Any] | None) -> Photometry:
    """An estimator's `photometry` argument."""
    if isinstance(photometry, Photometry):
        return photometry
    return Photometry(**(photometry or {}))


def choose_recipe(
    X: Any, photometry: Photometry | Mapping[str, Any] | None
) -> tuple[Any, Photometry]:
    """`X` as a table, and the recipe to read it with."""
    names = column_names(X)
    if names is None:
        if photometry is not None:
            raise PhotozError(
                "a photometry recipe needs a table with named columns; an array is ready features"
            )
        table = array_as_table(X)
        return table, Photometry(bands=(), mag_err=None, extra=list(table))
    if photometry is not None:
        return X, as_recipe(photometry)
    if all(has_column(names, band) for band in Photometry.bands):
        return X, Photometry()
    # Taking every column is scikit-learn's way, but IDs, errors and redshifts are not features.
    if all(_could_be_feature(name, X[name]) for name in names):
        return X, Photometry(bands=(), mag_err=None, extra=sorted(names))
    raise PhotozError(
        f"the table has no columns u, g, r, i, z; it has {', '.join(map(str, names[:8]))}. "
        "Say which are the magnitudes, as in photometry=Photometry(bands='ugriz', mag='dered_%')"
    )


def _could_be_feature(name: str, column: Any) -> bool:
    name = name.lower()
    if name in _CATALOGUE_NAMES or any(word in name for word in _CATALOGUE_WORDS):
        return False
    return np.asarray(column).dtype.kind == "f"


def per_row(name: str, values: Any, rows: int) -> np.ndarray:
    """One float a row, NaN where it is masked."""
    values = as_vector(name, values)
    if values.shape != (rows,):
        raise PhotozError(
            f"{name} must have one value for each of the {rows} rows; got the shape {values.shape}"
        )
    return numbers({name: values}, name)


def as_vector(name: str, values: Any) -> Any:
    """With a `shape`, and with its gaps. One column of a table will do."""
    if values is None:
        raise PhotozError(f"the model requires {name} to be passed, but the target {name} is None")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_numpy(zero_copy_only=False)
    if not hasattr(values, "iloc") or values.ndim > 1:
        values = values if np.ma.isMaskedArray(values) else np.asarray(values)
    if values.ndim == 2 and values.shape[1] == 1:
        message = f"A column-vector {name} was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        values = values[:, 0]
    if values.dtype.kind == "c":
        raise PhotozError("Complex data not supported")
    return values


def sample_weights(values: Any, rows: int) -> np.ndarray:
    if values is None:
        return np.ones(rows)
    weight = per_row("sample_weight", values, rows)
    if not (np.isfinite(weight) & (weight >= 0)).all():
        raise PhotozError("sample weights must be finite and not negative")
    return weight


def target_rows(target: Any, training: Features) -> Features:
    """The rows of a target catalogue that have any photometry, with the training set's features."""
    if target is None:
        return training[:0]
    if isinstance(target, Features):
        training.recipe.check_same_measurements(target.recipe)
        rows = Features.of(target.measurements, training.feature_set)
    else:
        table = array_as_table(target) if column_names(target) is None else target
        reader = Reader(training.recipe, training.feature_set)
        rows = reader.for_columns(column_names(table) or []).features(table)
    return rows[np.isfinite(rows.colors_and_mag).any(1)]


def lacks_redshift(y: Any, rows: int) -> np.ndarray:
    """Which rows have neither a redshift nor a star's velocity."""
    z = per_row("y", y, rows)
    return ~is_redshift(z) & ~is_star(z)


def check_no_empty_column(features: Features) -> None:
    recipe = features.recipe
    for name, column in zip([*recipe.mag_columns, *recipe.extra], features.inputs.T, strict=True):
        if np.isnan(column).all():
            raise PhotozError(f"the column {name!r} is missing in every training row; leave it out")


def effective_rows(weight: np.ndarray) -> float:
    """How many rows of equal weight would say as much."""
    return float(weight.sum() ** 2 / np.square(weight).sum())


def is_signed(features: Features, y: np.ndarray) -> bool:
    """Whether ready features come with a transformed redshift, such as a standardised one.

    Such a target goes well below 0, and not with one or two values as placeholders do.
    """
    y = y[~is_blank(y) & ~is_nines(np.abs(y))]
    if features.recipe.bands or not len(y):
        return False
    spread = np.ptp(np.quantile(np.unique(y), [0.25, 0.75]))
    return len(np.unique(y[y < -0.2 * spread])) >= 3


def is_target(y: np.ndarray, recipe: Photometry, signed: bool) -> np.ndarray:
    """Which values can be learned from, or scored. Placeholders never can."""
    if signed:
        return ~is_blank(y) & ~is_nines(np.abs(y))  # here 0 and -1 are values like any other
    # The target of ready features may have been rescaled, so its size says nothing. It is a plain
    # redshift, though, if some stars approach us.
    if recipe.bands or (is_star(y) & (y < 0)).any():
        return is_redshift(y)
    return (y > 0) & ~is_placeholder_redshift(y)


def check_redshifts(features: Features, z: np.ndarray) -> None:
    """`z` is a band in one catalogue and the redshift in the next, so the two get confused."""
    recipe = features.recipe
    measured = (z > 0) & ~is_placeholder_redshift(z)
    if not measured.any():
        return
    if recipe.bands and (median := np.median(z[measured])) > 10:
        raise PhotozError(
            f"the redshifts have a median of {median:.4g}: is that column a magnitude, or in km/s?"
        )
    for position, name in enumerate([*recipe.mag_columns, *recipe.extra]):
        if not recipe.bands and name == f"x{position}":
            continue  # an array's columns have no names to confuse
        # A magnitude may have lost some extinction, and a copy may have been rounded.
        tolerance = 0.5 if position < len(recipe.slots) else 0.02 * np.std(z[measured])
        if np.mean(np.abs(features.inputs[:, position] - z)[measured] < tolerance) > 0.9:
            raise PhotozError(
                f"the input column {name!r} is the redshift itself; "
                "name the inputs and redshift apart"
            )
