"""Measurements, with their gaps and limits, as a network's inputs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from photoz_torch.photometry.features import Features, FeatureSet, combine
from photoz_torch.photometry.measurements import (
    LARGEST_MAG_ERROR,
    MAG_PER_LN,
    Measurements,
    soften,
    to_magnitude,
)
from photoz_torch.photometry.scaling import column_quantiles, robust_scaling

WEAK_INPUTS = 3  # of each band; they come last

_FIT_ROWS = 100_000
_WHITENING_FLOOR = 0.02  # directions with less variance than this are not stretched any further
_SQUASH = 3.0  # scaled values are compressed from about here on
_ALWAYS_PRECISE_MAG = 0.1  # an error below this never makes a band weak


def typical_noise(measurements: Measurements) -> np.ndarray:
    """Each band's flux error for faint objects, which says how deep the survey is."""
    errors = np.where(measurements.detected, measurements.error, np.nan)
    # A low quantile, since the errors of bright objects grow with their flux.
    (noise,) = column_quantiles(errors, [0.2])
    # Without errors, the faintest objects are taken to be 5 sigma detections.
    flux = measurements.flux
    (faintest,) = column_quantiles(np.where(flux > 0, flux, np.nan), [0.01])
    return np.where(noise > 0, noise, faintest / 5)


@dataclass(frozen=True)
class Encoding:
    """Turns measurements into numbers of order 1.

    The main inputs are the features and the log errors, of asinh magnitudes in which a negative
    flux is an ordinary value. They are scaled, compressed and decorrelated. Masks then say which
    inputs and errors are missing.

    A band is weak if it is undetected, or far noisier than the training set's. Among the main
    inputs it would make wild colours, so there it is a gap. It has three inputs of its own, from
    which a network learns what it adds to a gap.

    Attributes:
        softening: (M,), each band's asinh softening where a row has no error or limit.
        error_softening: The softening elsewhere, in units of the row's own error or limit.
        weak_error: (M,), the magnitude error above which a band is weak.
        typical_mags: (M,), each band's median, for filling gaps.
        error_slots: The bands whose errors are inputs.
        centre, scale: Of the features and the log errors.
        whitening: The matrix that decorrelates them.
    """

    softening: np.ndarray
    error_softening: float
    weak_error: np.ndarray
    typical_mags: np.ndarray
    error_slots: list[int]
    centre: np.ndarray
    scale: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, features: Features, error_slots: list[int]) -> Self:
        features = features[:: max(1, len(features) // _FIT_ROWS)]
        measurements = features.measurements
        # Each step needs those before it.
        later = np.empty(0)
        encoding = cls(
            typical_noise(measurements), 1.0, later, later, error_slots, later, later, later
        )
        mags, errors = encoding.magnitudes(measurements)
        mags[measurements.undetected] = errors[measurements.undetected] = np.nan
        (large_errors,) = column_quantiles(errors, [0.99])
        weak_error = np.maximum(1.5 * large_errors, _ALWAYS_PRECISE_MAG)
        encoding = replace(encoding, weak_error=weak_error, typical_mags=robust_scaling(mags)[0])

        filled = encoding._filled(mags)
        unscaled = encoding._unscaled(filled, errors, measurements.extra, features.feature_set)
        centre, scale = robust_scaling(unscaled)
        encoding = replace(encoding, centre=centre, scale=scale)
        # Errors follow magnitudes closely. What is left over says how large a galaxy is, and
        # whitening brings it out.
        variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(encoding._squashed(unscaled))))
        return replace(encoding, whitening=axes / np.sqrt(variance + _WHITENING_FLOOR) @ axes.T)

    def shifted(self, inputs: np.ndarray, feature_set: FeatureSet) -> Self:
        """The encoding that gives the same once these (1, inputs) offsets are added to the rows."""
        offsets = inputs[0, : len(self.softening)]
        of_features = combine(inputs, feature_set.terms)[0]
        return replace(
            self,
            softening=self.softening * np.exp(-offsets / MAG_PER_LN),
            typical_mags=self.typical_mags + offsets,
            centre=self.centre + np.pad(of_features, (0, len(self.error_slots))),
        )

    def magnitudes(self, measurements: Measurements) -> tuple[np.ndarray, np.ndarray]:
        """The (N, M) softened magnitudes and their errors, each NaN where it is missing.

        A non-detection has a flux of 0, and so gets the magnitude of its limit.
        """
        error = measurements.error
        softening = np.where(np.isnan(error), self.softening, self.error_softening * error)
        flux = soften(measurements.flux, softening)
        mag_errors = MAG_PER_LN * error / flux
        mag_errors[mag_errors >= LARGEST_MAG_ERROR] = np.nan
        return to_magnitude(flux), mag_errors

    def _filled(self, mags: np.ndarray) -> np.ndarray:
        """Each gap from its neighbour and their typical colour, keeping the colour across it."""
        mags = mags.copy(order="F")
        redward = [(slot, slot - 1) for slot in range(1, mags.shape[1])]
        blueward = [(source, gap) for gap, source in reversed(redward)]
        for gap, source in redward + blueward:
            rows = np.flatnonzero(np.isnan(mags[:, gap]))
            typical_color = self.typical_mags[gap] - self.typical_mags[source]
            mags[rows, gap] = mags[rows, source] + typical_color
        return mags

    def _unscaled(
        self, mags: np.ndarray, errors: np.ndarray, extra: np.ndarray, feature_set: FeatureSet
    ) -> np.ndarray:
        values = combine(np.hstack([mags, extra]), feature_set.terms)
        return np.hstack([values, np.log(errors[:, self.error_slots])])

    def _squashed(self, unscaled: np.ndarray) -> np.ndarray:
        """(inputs, N), with 0 in the gaps."""
        scaled = ((unscaled - self.centre) / self.scale).T
        return _SQUASH * np.arcsinh(np.where(np.isnan(scaled), 0, scaled) / _SQUASH)

    def __call__(self, measurements: Measurements, feature_set: FeatureSet) -> np.ndarray:
        """The (N, inputs) matrix, in single precision."""
        all_mags, all_errors = self.magnitudes(measurements)
        weak = measurements.undetected | (all_errors > self.weak_error)
        mags, errors = np.where(weak, np.nan, all_mags), np.where(weak, np.nan, all_errors)
        filled = self._filled(mags)
        squashed = self._squashed(self._unscaled(filled, errors, measurements.extra, feature_set))
        # Not a BLAS product, whose rounding would depend on the number of rows.
        whitened = np.einsum("ij,in->jn", self.whitening, squashed, order="C").T
        missing = np.isnan(np.hstack([mags, measurements.extra]))[:, feature_set.used_inputs]
        no_error = (np.isnan(errors) & ~np.isnan(mags))[:, self.error_slots]

        # Of a weak band: how much fainter it is than its neighbour suggests, and its precision.
        weak &= np.isin(np.arange(weak.shape[1]), feature_set.used_inputs)
        deficit, precision = np.zeros_like(filled), np.zeros_like(filled)
        deficit[weak] = np.nan_to_num(np.arcsinh(all_mags[weak] - filled[weak]))
        precision[weak] = np.nan_to_num(1 - all_errors[weak])
        return np.hstack([whitened, missing, no_error, weak, deficit, precision], dtype=np.float32)
