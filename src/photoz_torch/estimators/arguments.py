"""What `fit` makes of its arguments."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.exceptions import DataConversionWarning

from photoz_torch.catalog.columns import column_names, has_column, numbers
from photoz_torch.catalog.labels import NO_LABEL, stellar_labels
from photoz_torch.errors import PhotozError
from photoz_torch.fitted.classes import Classes
from photoz_torch.fitting.inputs import TrainingSet
from photoz_torch.photometry import Features, FeatureSet, Photometry
from photoz_torch.photometry.features import array_as_table
from photoz_torch.photometry.reader import Reader
from photoz_torch.placeholders import (
    is_blank,
    is_nines,
    is_placeholder_redshift,
    is_redshift,
    is_star,
)

log = logging.getLogger(__name__)

MIN_ROWS = 3
_CATALOGUE_NAMES = ("ra", "dec", "z", "id", "objid")
_CATALOGUE_WORDS = ("redshift", "spec", "phot", "err")


def as_photometry(photometry: Photometry | Mapping[str, Any] | None) -> Photometry:
    """An estimator's `photometry` argument."""
    if isinstance(photometry, Photometry):
        return photometry
    return Photometry(**(photometry or {}))


def choose_photometry(
    X: Any, photometry: Photometry | Mapping[str, Any] | None
) -> tuple[Any, Photometry]:
    """`X` as a table, and how to read it."""
    names = column_names(X)
    if names is None:
        if photometry is not None:
            raise PhotozError(
                "photometry= needs a table with named columns; an array is taken as features"
            )
        table = array_as_table(X)
        return table, Photometry(bands=(), mag_err=None, extra=list(table))
    if photometry is not None:
        return X, as_photometry(photometry)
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
        training.photometry.check_same_measurements(target.photometry)
        rows = Features.of(target.measurements, training.feature_set)
    else:
        table = array_as_table(target) if column_names(target) is None else target
        reader = Reader(training.photometry, training.feature_set)
        rows = reader.for_columns(column_names(table) or []).features(table)
    return rows[np.isfinite(rows.colors_and_mag).any(1)]


def with_labels(
    rows: TrainingSet, labels: np.ndarray, z: np.ndarray, known: Classes
) -> TrainingSet:
    """The rows that have a class. Their redshifts as listed, `z`, help to tell which are stars."""
    if len(labels) != len(rows):
        raise PhotozError(f"classes must have one value for each of the {len(rows)} rows")
    usable = rows.features.has_inputs(True) & (rows.weight > 0)
    stellar = known.stellar if known.labels else stellar_labels(labels[usable], z[usable])
    z = np.where(np.isin(labels, stellar), np.nan, rows.z)
    return replace(rows, z=z, labels=labels, stellar=stellar)[labels != NO_LABEL]


def usable_rows(rows: TrainingSet, gaps_allowed: bool, needs_spectra: bool) -> TrainingSet:
    """Those with enough photometry and some weight. Refuses too few redshifts among them."""
    has_inputs, has_z = rows.features.has_inputs(gaps_allowed), ~np.isnan(rows.z)
    usable = has_inputs & (rows.weight > 0)
    if not needs_spectra:
        return rows[usable]
    reasons = (
        f"{(~has_inputs).sum()} lack photometry, {(~has_z).sum()} are stars or lack a valid "
        f"redshift, and {(rows.weight == 0).sum()} have zero weight"
    )
    if (inside := (usable & rows.in_range).sum()) < MIN_ROWS:
        if outside := (usable & has_z & ~rows.in_range).sum():
            reasons += f"; {outside} lie outside {rows.z_range[0]} <= z < {rows.z_range[1]}"
        raise PhotozError(
            f"only {inside} of {len(rows)} training rows are usable: {reasons}. A fit needs "
            f"n_samples >= {MIN_ROWS}, and has n_samples={inside}"
        )
    if rows.labels is None:  # with a class, a row needs no redshift
        usable &= has_z
        if not usable.all():
            log.info("left out %d of %d rows: %s", (~usable).sum(), len(rows), reasons)
    return rows[usable]


def is_signed(features: Features, y: np.ndarray) -> bool:
    """Whether ready features come with a transformed redshift, such as a standardised one.

    Such a `y` goes well below 0, and not with one or two values as placeholders do.
    """
    y = y[~is_blank(y) & ~is_nines(np.abs(y))]
    if features.photometry.bands or not len(y):
        return False
    spread = np.ptp(np.quantile(np.unique(y), [0.25, 0.75]))
    return len(np.unique(y[y < -0.2 * spread])) >= 3


def is_valid_y(y: np.ndarray, photometry: Photometry, signed: bool) -> np.ndarray:
    """Which values can be learned from, or scored. Placeholders never can."""
    if signed:
        return ~is_blank(y) & ~is_nines(np.abs(y))  # here 0 and -1 are values like any other
    # The `y` of ready features may have been rescaled, so its size says nothing. It is a plain
    # redshift, though, if some stars have slightly negative values.
    if photometry.bands or (is_star(y) & (y < 0)).any():
        return is_redshift(y)
    return (y > 0) & ~is_placeholder_redshift(y)


def check_redshifts(features: Features, z: np.ndarray) -> None:
    """`z` is a band in one catalogue and the redshift in the next, so the two get confused."""
    photometry = features.photometry
    measured = (z > 0) & ~is_placeholder_redshift(z)
    if not measured.any():
        return
    if photometry.bands and (median := np.median(z[measured])) > 10:
        raise PhotozError(
            f"the redshifts have a median of {median:.4g}: is that column a magnitude, or in km/s?"
        )
    for position, name in enumerate([*photometry.mag_columns, *photometry.extra]):
        if not photometry.bands and name == f"x{position}":
            continue  # an array's columns have no names to confuse
        # A magnitude may have lost some extinction, and a copy may have been rounded.
        tolerance = 0.5 if position < len(photometry.slots) else 0.02 * np.std(z[measured])
        if np.mean(np.abs(features.inputs[:, position] - z)[measured] < tolerance) > 0.9:
            raise PhotozError(
                f"the input column {name!r} is the redshift itself; "
                "choose different columns for the inputs and the redshift"
            )


def check_same_features(old: FeatureSet, features: Features) -> None:
    """Refuse rows for fine-tuning that were not read into the old model's features."""
    if features.photometry.bands:
        old.photometry.check_same_measurements(features.photometry)
    if features.names != old.names:
        raise PhotozError(
            f"init_from has the features {', '.join(old.names)}, and these rows have "
            f"{', '.join(features.names)}"
        )


def scored_rows(predicted: np.ndarray, truth: np.ndarray, weight: Any) -> tuple[np.ndarray, ...]:
    """For `score`: all three, on the rows where neither side is NaN."""
    rows = ~np.isnan(predicted) & ~np.isnan(truth)
    return predicted[rows], truth[rows], sample_weights(weight, len(truth))[rows]
