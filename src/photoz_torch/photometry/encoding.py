"""Measurements, with their gaps and limits, as a network's inputs."""

import os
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

_FIT_ROWS = 100_000
_WHITENING_FLOOR = 0.02  # directions with less variance than this are not stretched any further
_SQUASH = 3.0  # scaled values are compressed from about here on
_ERROR_SOFTENING = float(os.environ.get("K", 1))


def typical_noise(measurements: Measurements) -> np.ndarray:
    """Each band's flux error for faint objects, which says how deep the survey is."""
    detected = measurements.detected
    # A low quantile, since the errors of bright objects grow with their flux.
    (noise,) = column_quantiles(np.where(detected, measurements.error, np.nan), [0.2])
    # Without errors, the faintest objects are taken to be 5 sigma detections.
    flux = measurements.flux
    (faintest,) = column_quantiles(np.where(flux > 0, flux, np.nan), [0.01])
    return np.where(noise > 0, noise, faintest / 5)


@dataclass(frozen=True)
class Encoding:
    """Turns measurements into numbers of order 1.

    First come the features and the log errors, of asinh magnitudes in which a negative flux or a
    limit is an ordinary value. They are scaled, compressed and decorrelated. Then come three
    masks: inputs that are missing, errors that are missing, and bands that are undetected.

    Attributes:
        softening: (M,), each band's asinh softening where a row has no error or limit.
        error_softening: The softening elsewhere, in units of the row's own error or limit.
        typical_mags: (M,), each band's median, for filling gaps.
        error_slots: The bands whose errors are inputs.
        centre, scale: Of the features and the log errors.
        whitening: The matrix that decorrelates them.
    """

    softening: np.ndarray
    error_softening: float
    typical_mags: np.ndarray
    error_slots: list[int]
    centre: np.ndarray
    scale: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, features: Features, error_slots: list[int]) -> Self:
        features = features[:: max(1, len(features) // _FIT_ROWS)]
        measurements, feature_set = features.measurements, features.feature_set
        unset = np.empty(0)
        noise = typical_noise(measurements)
        encoding = cls(noise, _ERROR_SOFTENING, unset, error_slots, unset, unset, unset)
        mags, errors = encoding.magnitudes(measurements)
        encoding = replace(encoding, typical_mags=robust_scaling(mags)[0])
        unscaled = encoding._unscaled(mags, errors, measurements.extra, feature_set)
        centre, scale = robust_scaling(unscaled)
        encoding = replace(encoding, centre=centre, scale=scale)
        # Errors follow magnitudes closely. What is left over says how large a galaxy is, and
        # whitening brings it out.
        variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(encoding._squashed(unscaled))))
        return replace(encoding, whitening=axes / np.sqrt(variance + _WHITENING_FLOOR) @ axes.T)

    def magnitudes(self, measurements: Measurements) -> tuple[np.ndarray, np.ndarray]:
        """The (N, M) softened magnitudes and their errors, each NaN where it is missing."""
        error = measurements.error
        softening = np.where(np.isnan(error), self.softening, self.error_softening * error)
        if os.environ.get("BAND"):
            softening = self.softening
        flux = soften(measurements.flux, softening)
        mag_errors = MAG_PER_LN * error / flux
        if os.environ.get("BAND"):
            mag_errors = np.minimum(
                MAG_PER_LN * error / np.sqrt(measurements.flux**2 + 4 * softening**2), 9.8
            )
        mag_errors[mag_errors >= LARGEST_MAG_ERROR] = np.nan
        return to_magnitude(flux), mag_errors

    def _filled(self, mags: np.ndarray) -> np.ndarray:
        """Each gap from its neighbour and their typical colour, which keeps the colour across it."""
        mags = mags.copy(order="F")
        redward = [(slot, slot - 1) for slot in range(1, mags.shape[1])]
        blueward = [(source, gap) for gap, source in reversed(redward)]
        for gap, source in redward + blueward:
            rows = np.isnan(mags[:, gap])
            typical_color = self.typical_mags[gap] - self.typical_mags[source]
            mags[rows, gap] = mags[rows, source] + typical_color
        return mags

    def _unscaled(
        self, mags: np.ndarray, errors: np.ndarray, extra: np.ndarray, feature_set: FeatureSet
    ) -> np.ndarray:
        values = combine(np.hstack([self._filled(mags), extra]), feature_set.terms)
        return np.hstack([values, np.log(errors[:, self.error_slots])])

    def _squashed(self, unscaled: np.ndarray) -> np.ndarray:
        """(inputs, N), with 0 in the gaps."""
        scaled = (unscaled - self.centre) / self.scale
        return np.nan_to_num(_SQUASH * np.arcsinh(scaled.T / _SQUASH))

    def __call__(self, measurements: Measurements, feature_set: FeatureSet) -> np.ndarray:
        """The (N, inputs) matrix, in single precision."""
        mags, errors = self.magnitudes(measurements)
        squashed = self._squashed(self._unscaled(mags, errors, measurements.extra, feature_set))
        # Not a BLAS product, whose rounding would depend on the number of rows.
        whitened = np.einsum("ij,in->jn", self.whitening, squashed, order="C").T
        used = feature_set.used_inputs
        missing = np.isnan(np.hstack([mags, measurements.extra]))[:, used]
        no_error = (np.isnan(errors) & ~np.isnan(mags))[:, self.error_slots]
        undetected = measurements.undetected & np.isin(np.arange(mags.shape[1]), used)
        return np.hstack([whitened, missing, no_error, undetected], dtype=np.float32)
