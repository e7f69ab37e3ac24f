"""A recipe applied to a table: missing values, fluxes, extinction and colours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from photoz_torch.catalog.columns import column_names, numbers, vector_width
from photoz_torch.errors import PhotozError
from photoz_torch.photometry import Photometry


@dataclass(frozen=True)
class Features:
    """N objects' inputs, with NaN for whatever is missing."""

    inputs: np.ndarray  # (N, M + extra): corrected magnitudes, then the extra columns
    errors: np.ndarray  # (N, M)
    foreign: np.ndarray  # (N,): the row holds something other than magnitudes
    recipe: Photometry

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        return replace(self, inputs=self.inputs[rows], errors=self.errors[rows], foreign=self.foreign[rows])

    def joined(self, other: Self) -> Self:
        arrays = {
            name: np.concatenate([vars(self)[name], vars(other)[name]]) for name in ("inputs", "errors", "foreign")
        }
        return type(self)(**arrays, recipe=self.recipe)

    @property
    def mags(self) -> np.ndarray:
        return self.inputs[:, : self.errors.shape[1]]

    @property
    def reference_mag(self) -> np.ndarray:
        return self.inputs[:, self.recipe.slots.index((0, self.recipe.reference))]

    @cached_property
    def values(self) -> np.ndarray:
        """The feature matrix, in the order of `recipe.feature_names`."""
        return combine(self.inputs, self.recipe.terms())

    @cached_property
    def locus(self) -> np.ndarray:
        """The first magnitude type's colours, then the reference magnitude; or all ready features."""
        bands = len(self.recipe.bands)
        terms = self.recipe.terms("colors+mag")
        return combine(self.inputs, {name: term for name, term in terms.items() if term[0] < bands or not bands})

    def only(self, names: Sequence[str]) -> Self:
        """The same objects, with a subset of the features."""
        return replace(self, recipe=replace(self.recipe, only=names))

    def fingerprints(self) -> np.ndarray:
        """A 64-bit hash of each row's magnitudes, to recognise an object that turns up again."""
        hashes = np.zeros(len(self), np.uint64)
        for column in (self.mags if self.recipe.bands else self.inputs).T:
            hashes = (hashes ^ (np.nan_to_num(column).round(4) + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        return hashes


def combine(inputs: np.ndarray, terms: Mapping[str, tuple[int, int | None]]) -> np.ndarray:
    values = np.empty((len(inputs), len(terms)), inputs.dtype, order="F")
    for column, (first, second) in zip(values.T, terms.values(), strict=True):
        np.subtract(inputs[:, first], 0 if second is None else inputs[:, second], out=column)
    return values


def extract(table: Any, recipe: Photometry) -> Features:
    """Read a recipe's columns from a table."""
    recipe.check_columns(column_names(table) or [])
    _check_vectors(table, recipe)
    inputs = _matrix(table, [*recipe.mag_columns, *recipe.extra])
    mags, extra = np.hsplit(inputs, [len(recipe.slots)])
    errors = np.full_like(mags, np.nan)
    for position, name in recipe.error_columns.items():
        errors[:, position] = numbers(table, name)
    low, high = recipe.mag_range
    with np.errstate(all="ignore"):
        if recipe.flux_zero_point is not None:
            errors = 2.5 / np.log(10) * (errors**-0.5 if recipe.flux_ivar else errors) / mags
            mags[:] = recipe.flux_zero_point - 2.5 * np.log10(np.where(mags > 0, mags, np.nan))
        # No survey marks a gap with such values, so two in one row are fluxes or some other quantity.
        foreign = (((mags > max(high, 40)) & (mags < 89)) | ((mags > 101) & (mags < 998))).sum(1) > 1
        # Judged before any arithmetic: two sentinels would make a colour of 0.
        mags[~((mags > low) & (mags < high))] = np.nan
        if recipe.extinction is not None:
            mags -= _extinction(table, recipe)
        errors[~((errors > 0) & (errors < 9.9)) | np.isnan(mags)] = np.nan
        extra[~(np.abs(extra) < 1e30) | (np.abs(extra + 9999) < 1)] = np.nan
    return Features(inputs, errors, foreign, recipe)


def _check_vectors(table: Any, recipe: Photometry) -> None:
    """A vector with more values than there are bands would silently give its first few."""
    bands = len(recipe.bands) - len(recipe.band_mag)
    for pattern in recipe.mag if bands else ():
        if "%" not in pattern and "," not in pattern and (width := vector_width(table, pattern)) > bands:
            raise PhotozError(
                f"the column {pattern!r} has {width} values a row for {bands} bands; "
                f"list the ones to use, as in {pattern}[1],{pattern}[2]"
            )


def _extinction(table: Any, recipe: Photometry) -> np.ndarray:
    first = recipe.extinction_columns[0]
    if first == f"{recipe.extinction}[0]" and vector_width(table, first) == 1:
        raise PhotozError(f"the extinction {recipe.extinction!r} is one column: give its coefficients too")
    values = _matrix(table, recipe.extinction_columns)
    values[~((values > -1) & (values < 30))] = np.nan
    if (coefficients := recipe.extinction_per_ebv) is not None:
        return values * coefficients
    return values[:, [recipe.bands.index(band) for _, band in recipe.slots]]


def _matrix(table: Any, names: Sequence[str]) -> np.ndarray:
    """Column-major, since what follows works on whole columns."""
    columns = [numbers(table, name) for name in names]
    if len({len(column) for column in columns}) > 1:
        raise PhotozError("the table's columns differ in length")
    return np.array(columns).T


def array_as_table(X: Any) -> dict[str, np.ndarray]:
    """Ready features under the names x0, x1 and so on."""
    try:
        array: np.ndarray = np.ma.filled(np.ma.asarray(X, float), np.nan)
    except (TypeError, ValueError) as error:
        raise PhotozError(f"X must be a table with named columns or a 2-D array of numbers: {error}") from error
    if array.ndim != 2 or not array.shape[1]:
        raise PhotozError(f"X must be a table with named columns or a 2-D array; got the shape {array.shape}")
    return {f"x{i}": column for i, column in enumerate(array.T)}
