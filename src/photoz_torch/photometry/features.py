"""From measurements to the colours and magnitudes that a model takes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_array

from photoz_torch.errors import PhotozError, check_choice
from photoz_torch.photometry.measurements import (
    LARGEST_MAG_ERROR,
    Measurements,
    flux_per_magnitude,
    rows_of,
    to_magnitude,
)
from photoz_torch.photometry.photometry import Photometry, Slot
from photoz_torch.photometry.reading import read_measurements


class Term(NamedTuple):
    """A feature: one input, or one less another. Inputs are the magnitudes, then the extras."""

    first: int
    second: int | None = None


class Shift(NamedTuple):
    """What other zero points add to each magnitude, each feature and each of `colors_and_mag`."""

    slots: np.ndarray
    features: np.ndarray
    colors_and_mag: np.ndarray


@dataclass(frozen=True)
class FeatureSet:
    """Which features a model wants. It is fixed by the training set, whatever is read later.

    Args:
        photometry: The training set's, whose `features`, `reference_band`, `extra`, `only` and
            `mag_system` count here.

    >>> FeatureSet(Photometry(bands="gri", features="colors")).names
    ['g-r', 'r-i']
    """

    photometry: Photometry

    @cached_property
    def softening(self) -> np.ndarray:
        """The asinh softening of each magnitude column: that of the training set's system."""
        if self.photometry.read_as_pogson:
            return np.zeros(len(self.photometry.slots))
        return np.array([self.photometry.softening(slot.band) for slot in self.photometry.slots])

    @cached_property
    def reference_slot(self) -> int:
        return self.photometry.slots.index(Slot(0, self.photometry.reference))

    @cached_property
    def terms(self) -> dict[str, Term]:
        """Each feature, by name."""
        photometry = self.photometry
        kind = photometry.features or "colors+mag"
        names: dict[Term, str] = {}
        for mag_type in range(len(photometry.mag)):
            for term, name in self._terms_of_type(mag_type, colors=kind != "mags"):
                names.setdefault(term, name)  # a colour of two shared bands counts once
        if kind == "colors+mag" and photometry.bands:
            names[Term(self.reference_slot)] = photometry.reference
        for position, name in enumerate(photometry.extra, len(photometry.slots)):
            names[Term(position)] = name

        terms = {name: term for term, name in names.items()}
        if len(terms) < len(names):
            raise PhotozError(
                f"an extra column is repeated, or named like a feature: {', '.join(names.values())}"
            )
        if photometry.only is None:
            return terms
        for name in photometry.only:
            check_choice("a feature in `only`", name, terms)
        return {name: term for name, term in terms.items() if name in photometry.only}

    def _terms_of_type(self, mag_type: int, colors: bool) -> list[tuple[Term, str]]:
        photometry, slots = self.photometry, self.photometry.slots
        suffix = ""
        if len(photometry.mag) > 1:
            suffix = f" ({photometry.mag[mag_type].replace('%', '').strip('_') or mag_type})"
        position = {band: slots.index(photometry.slot(mag_type, band)) for band in photometry.bands}
        if not colors:
            return [(Term(position[band]), band + suffix) for band in photometry.bands]
        pairs = pairwise(photometry.bands)
        return [(Term(position[b], position[r]), f"{b}-{r}{suffix}") for b, r in pairs]

    @cached_property
    def coverage_terms(self) -> dict[str, Term]:
        """The colours whose bluer band is of the first type, then the reference magnitude.

        Without bands, all inputs.
        """
        photometry = self.photometry
        if not photometry.bands:
            return {name: Term(position) for position, name in enumerate(photometry.extra)}
        every_feature = FeatureSet(replace(photometry, features="colors+mag", extra=(), only=None))
        terms = every_feature.terms.items()
        return {name: term for name, term in terms if term.first < len(photometry.bands)}

    @property
    def names(self) -> list[str]:
        return list(self.terms)

    def from_coverage_terms(self, rows: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """The features of `rows` of colours and magnitude. What is left open stays `typical`."""
        inputs = np.eye(len(self.photometry.slots) + len(self.photometry.extra))
        to_features, to_coverage = combine(inputs, self.terms), combine(inputs, self.coverage_terms)
        typical_inputs = typical @ np.linalg.pinv(to_features)
        change = (rows - typical_inputs @ to_coverage) @ np.linalg.pinv(to_coverage)
        return typical + change @ to_features

    def shift(self, band_offsets: np.ndarray) -> Shift:
        """What an offset in each band's magnitudes does to all that is made of them."""
        photometry = self.photometry
        slots = np.array(
            [band_offsets[photometry.bands.index(slot.band)] for slot in photometry.slots]
        )
        inputs = np.pad(slots, (0, len(photometry.extra)))[None]
        return Shift(slots, combine(inputs, self.terms)[0], combine(inputs, self.coverage_terms)[0])

    @cached_property
    def used_inputs(self) -> list[int]:
        """The inputs that the features are made of."""
        used = {position for term in self.terms.values() for position in term}
        return sorted(position for position in used if position is not None)


def combine(inputs: np.ndarray, terms: Mapping[str, Term]) -> np.ndarray:
    """The (N, len(terms)) matrix of features."""
    matrix = np.empty((len(inputs), len(terms)), inputs.dtype, order="F")
    for column, (first, second) in zip(matrix.T, terms.values(), strict=True):
        np.subtract(inputs[:, first], 0 if second is None else inputs[:, second], out=column)
    return matrix


@dataclass(frozen=True)
class Features:
    """N objects as a model sees them. Index it with a mask, row numbers or a slice.

    Attributes:
        measurements: The fluxes, their errors and their states.
        feature_set: Which features are made of them.
        inputs: (N, M + E): the magnitudes, then the extra columns. NaN wherever there is none:
            in an undetected or unobserved band and, in Pogson's system, at a flux of 0 or less.
    """

    measurements: Measurements
    feature_set: FeatureSet
    inputs: np.ndarray

    @classmethod
    def of(cls, measurements: Measurements, feature_set: FeatureSet) -> Self:
        slots = measurements.flux.shape[1]
        inputs = np.empty((len(measurements), slots + measurements.extra.shape[1]), order="F")
        for slot, softening in enumerate(feature_set.softening):
            inputs[:, slot] = to_magnitude(measurements.flux[:, slot], softening)
        inputs[:, :slots][measurements.undetected] = np.nan
        inputs[:, slots:] = measurements.extra
        return cls(measurements, feature_set, inputs)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        measurements = Measurements.concatenate([part.measurements for part in parts])
        inputs = np.concatenate([part.inputs for part in parts])
        return cls(measurements, parts[0].feature_set, inputs)

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, slice):
            is_all = range(len(self))[rows] == range(len(self))
        else:
            is_all = np.asarray(rows).dtype == bool and bool(np.all(rows))
        if is_all:
            return self
        inputs = rows_of(self.inputs, rows)
        return replace(self, measurements=self.measurements[rows], inputs=inputs)

    def thinned(self, most: int) -> Self:
        """Evenly spaced rows, at most this many."""
        return self[:: len(self) // most + 1]

    @property
    def photometry(self) -> Photometry:
        return self.feature_set.photometry

    @property
    def names(self) -> list[str]:
        """The name of each column of `values`."""
        return self.feature_set.names

    @cached_property
    def values(self) -> np.ndarray:
        """The (N, features) matrix."""
        return combine(self.inputs, self.feature_set.terms)

    @property
    def mags(self) -> np.ndarray:
        """(N, M)."""
        return self.inputs[:, : self.measurements.flux.shape[1]]

    @cached_property
    def mag_errors(self) -> np.ndarray:
        """(N, M), NaN where the magnitude or its error is missing."""
        slope = flux_per_magnitude(self.measurements.flux, self.feature_set.softening)
        return self.measurements.error / np.where(np.isnan(self.mags), np.nan, slope)

    @cached_property
    def _results(self) -> dict[Hashable, Any]:
        return {}

    def once[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """`compute()`, kept for the next caller with this `key`. So it must not be changed."""
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def has_inputs(self, gaps_allowed: bool) -> np.ndarray:
        """Which rows have every feature or, where gaps are allowed, any magnitude."""
        if not gaps_allowed:
            return np.isfinite(self.values).all(1)
        return np.isfinite(self.mags if self.photometry.bands else self.inputs).any(1)

    def slots_with_errors(self) -> list[int]:
        """The magnitudes that the features use, and that some row has an error for."""
        has_errors = (self.mag_errors < LARGEST_MAG_ERROR).any(0)
        used = self.feature_set.used_inputs
        return [slot for slot in np.flatnonzero(has_errors).tolist() if slot in used]

    @property
    def reference_mag(self) -> np.ndarray:
        return self.inputs[:, self.feature_set.reference_slot]

    @cached_property
    def colors_and_mag(self) -> np.ndarray:
        """The coordinates in which objects count as alike, whichever features the model takes."""
        return combine(self.inputs, self.feature_set.coverage_terms)

    def only(self, names: Sequence[str]) -> Self:
        """The same objects, with some of the features."""
        return replace(self, feature_set=FeatureSet(replace(self.photometry, only=names)))

    def fingerprints(self) -> np.ndarray:
        """A 64-bit hash of each row's magnitudes, to recognise an object that turns up again."""
        return self.once("fingerprints", self._fingerprints).copy()

    def _fingerprints(self) -> np.ndarray:
        hashes = np.zeros(len(self), np.uint64)
        for column in (self.mags if self.photometry.bands else self.inputs).T:
            # The first rounding undoes that of the way through fluxes; adding 0 turns -0 into 0.
            rounded = np.where(np.isnan(column), 0, column).round(9).round(4) + 0.0
            hashes = (hashes ^ rounded.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        return hashes


def content_key(record: Any) -> bytes:
    """A key for `Features.once`, which equal copies of a dataclass of numbers share."""
    return b"".join(np.asarray(getattr(record, field.name)).tobytes() for field in fields(record))


def read_features(table: Any, photometry: Photometry) -> Features:
    """The features of a table that is written as `photometry` says."""
    return Features.of(read_measurements(table, photometry), FeatureSet(photometry))


def array_as_table(X: Any) -> dict[str, np.ndarray]:
    """Ready features under the names x0, x1 and so on."""
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    try:
        array = check_array(X, dtype=float, ensure_all_finite=False, ensure_min_samples=0)
    except ValueError as error:
        raise PhotozError(
            f"X must be a table with named columns, or a 2-D array of numbers. {error}"
        ) from error
    return {f"x{index}": column for index, column in enumerate(array.T)}
