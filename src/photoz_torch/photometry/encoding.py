"""Measurements, with their gaps and limits, as a network's inputs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.blocks import asinh, finite, greater, map_blocks
from photoz_torch.photometry.features import Features, FeatureSet, combine
from photoz_torch.photometry.measurements import (
    LARGEST_MAG_ERROR,
    MAG_PER_LN,
    ZERO_POINT,
    Measurements,
    to_flux,
)
from photoz_torch.photometry.scaling import column_quantiles, robust_scaling
from photoz_torch.photometry.tensors import MeasurementTensors

WEAK_INPUTS = 3  # of each band; they come last

_FIT_ROWS = 100_000
_BLOCK_VALUES = 400_000
_WHITENING_FLOOR = 0.02  # directions with less variance than this are not stretched any further
_ROUNDING = 1e-5  # magnitudes or log errors that vary less than this are constant
_SQUASH = 3.0  # scaled values are compressed from about here on
_ALWAYS_PRECISE_MAG = 0.1  # an error below this never makes a band weak
_SHALLOW = 10.0  # times a band's typical noise
_WELL_DETECTED_MAG = 0.33  # the error at a signal to noise of 3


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
    which a network learns what it adds to a gap. If it is too noisy to show even the object's
    brightest flux, it is only a gap.

    Attributes:
        softening: (M,), each band's asinh softening where a row has no error or limit.
        error_softening: The softening elsewhere, in units of the row's own error or limit.
        weak_error: (M,), the magnitude error above which a band is weak.
        shallow_error: (M,), the flux error above which a band is weak unless it is well detected.
            In a deep survey, large magnitude errors are usual, and only this tells the two apart.
        typical_mags: (M,), each band's median, for filling gaps.
        error_slots: The bands whose errors are inputs.
        centre, scale: Of the features and the log errors.
        whitening: The matrix that decorrelates them.
    """

    softening: np.ndarray
    error_softening: float
    weak_error: np.ndarray
    shallow_error: np.ndarray
    typical_mags: np.ndarray
    error_slots: list[int]
    centre: np.ndarray
    scale: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, features: Features, error_slots: list[int]) -> Self:
        features = features[:: max(1, len(features) // _FIT_ROWS)]
        measurements, slots = features.measurements, len(features.recipe.slots)
        rows = MeasurementTensors.of(measurements)
        # Each step needs those before it.
        noise, start, later = typical_noise(measurements), np.full(slots, ZERO_POINT), np.empty(0)
        encoding = cls(noise, 1.0, later, _SHALLOW * noise, start, error_slots, later, later, later)
        mags, errors = (part.numpy().T.astype(float) for part in encoding._magnitudes(rows))
        mags[measurements.undetected] = errors[measurements.undetected] = np.nan
        (large_errors,) = column_quantiles(errors, [0.99])
        weak_error = np.maximum(1.5 * large_errors, _ALWAYS_PRECISE_MAG)
        typical_mags = start + robust_scaling(mags)[0]
        encoding = replace(encoding, weak_error=weak_error, typical_mags=typical_mags)

        seen, seen_errors = (_without(part, rows.undetected) for part in encoding._magnitudes(rows))
        unscaled = encoding._unscaled(_filled(seen), seen_errors, rows.extra, features.feature_set)
        centre, scale = robust_scaling(unscaled.numpy().T)
        of_bands = [term.first < slots for term in features.feature_set.terms.values()]
        scale[np.array(of_bands + [True] * len(error_slots)) & (scale < _ROUNDING)] = 1
        encoding = replace(encoding, centre=centre, scale=scale)
        # Errors follow magnitudes closely. What is left over says how large a galaxy is, and
        # whitening brings it out.
        squashed = encoding._squashed(unscaled).numpy()
        variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(squashed)))
        return replace(encoding, whitening=axes / np.sqrt(variance + _WHITENING_FLOOR) @ axes.T)

    def shifted(self, inputs: np.ndarray, feature_set: FeatureSet) -> Self:
        """The encoding that gives the same once these (1, inputs) offsets are added to the rows."""
        offsets = inputs[0, : len(self.softening)]
        of_features, gain = combine(inputs, feature_set.terms)[0], np.exp(-offsets / MAG_PER_LN)
        return replace(
            self,
            softening=self.softening * gain,
            shallow_error=self.shallow_error * gain,
            typical_mags=self.typical_mags + offsets,
            centre=self.centre + np.pad(of_features, (0, len(self.error_slots))),
        )

    # From here on, all is (bands or inputs, N) on the rows' device, with NaN for a gap.

    def softened(self, rows: MeasurementTensors) -> tuple[Tensor, Tensor]:
        """The fluxes whose logarithms are the asinh magnitudes, and the errors of those.

        A non-detection has a flux of 0, and so gets the magnitude of its limit.
        """
        own = self.error_softening * rows.error.nan_to_num(0)
        softening = _column(self.softening, own).lerp(own, finite(rows.error))
        # As `soften`, in a form that loses no digits at a negative flux.
        twice_squared = 2 * softening**2
        root = (rows.flux**2 + 2 * twice_squared).sqrt_()
        flux = rows.flux.clamp(min=0) + twice_squared / (root + rows.flux.abs())
        at_least = (rows.flux - 3 * rows.error.nan_to_num(0)).nan_to_num_(0)
        brightest = at_least.amax(0, keepdim=True) if len(at_least) else at_least
        too_noisy = greater(rows.error, torch.maximum(_column(self.shallow_error, flux), brightest))
        flux = _without(flux, torch.maximum(1 - greater(flux, 0), too_noisy))
        errors = MAG_PER_LN * rows.error / flux
        return flux, _without(errors, greater(errors, LARGEST_MAG_ERROR))

    def _magnitudes(self, rows: MeasurementTensors) -> tuple[Tensor, Tensor]:
        """Each magnitude less its band's typical one, and its error."""
        flux, errors = self.softened(rows)
        return -MAG_PER_LN * (flux / _column(to_flux(self.typical_mags), flux)).log_(), errors

    def _unscaled(
        self, mags: Tensor, errors: Tensor, extra: Tensor, feature_set: FeatureSet
    ) -> Tensor:
        """The features and the log errors, in double precision."""
        inputs = [*(mags + _column(self.typical_mags, extra)), *extra]
        values = []
        for first, second in feature_set.terms.values():
            values.append(inputs[first] if second is None else inputs[first] - inputs[second])
        return torch.cat([torch.stack(values), _of_slots(errors, self.error_slots).log_()])

    def _squashed(self, unscaled: Tensor) -> Tensor:
        """With 0 in the gaps."""
        centre, scale = _column(self.centre, unscaled), _column(self.scale, unscaled)
        scaled = ((unscaled - centre) / (_SQUASH * scale)).float().nan_to_num_(0)
        return asinh(scaled).mul_(_SQUASH)

    def __call__(self, rows: MeasurementTensors, feature_set: FeatureSet) -> Tensor:
        """The (inputs, N) matrix, in single precision."""

        def on_block(*parts: Tensor) -> list[Tensor]:
            return [self._encoded(MeasurementTensors(*parts), feature_set)]

        return map_blocks(on_block, rows, _BLOCK_VALUES // (len(rows.flux) + len(rows.extra)))[0]

    def has_gaps(self, x: Tensor) -> Tensor:
        """Which of these encoded rows lack an input or an error, or have a weak band."""
        return x[len(self.centre) :].amax(0) > 0

    def _encoded(self, rows: MeasurementTensors, feature_set: FeatureSet) -> Tensor:
        all_mags, all_errors = self._magnitudes(rows)
        is_noisy = greater(all_errors, _column(self.weak_error, all_errors))
        is_shallow = greater(rows.error, _column(self.shallow_error, all_errors))
        is_noisy.clamp_(min=is_shallow * greater(all_errors, _WELL_DETECTED_MAG))
        weak = torch.maximum(rows.undetected * finite(all_mags), is_noisy)
        mags, errors = _without(all_mags, weak), _without(all_errors, weak)
        filled = _filled(mags)
        squashed = self._squashed(self._unscaled(filled, errors, rows.extra, feature_set))
        whitened = squashed.new_tensor(self.whitening) @ squashed
        has_mag, used = finite(mags), feature_set.used_inputs
        missing = 1 - _of_slots(torch.cat([has_mag, finite(rows.extra).float()]), used)
        no_error = _of_slots(has_mag * (1 - finite(errors)), self.error_slots)

        # Of a weak band: how much fainter it is than its neighbour suggests, and its precision.
        weak = weak * _column(np.isin(np.arange(len(weak)), used), weak)
        deficit = weak * asinh((all_mags - filled).nan_to_num_(0))
        precision = weak * (1 - all_errors).nan_to_num_(0)
        return torch.cat([whitened, missing, no_error, weak, deficit, precision])


def _column(values: np.ndarray, like: Tensor) -> Tensor:
    return like.new_tensor(values)[:, None]


def _of_slots(values: Tensor, slots: list[int]) -> Tensor:
    return values.index_select(0, values.new_tensor(slots, dtype=torch.int64))


def _without(values: Tensor, mask: Tensor) -> Tensor:
    """With NaN, as 0 / 0, where the mask is 1."""
    kept = 1 - mask
    return (values * kept).div_(kept)


def _filled(mags: Tensor) -> Tensor:
    """Each gap from its neighbour and their typical colour, keeping the colour across it."""
    known, mags = finite(mags), mags.nan_to_num(0)
    redward = [(slot, slot - 1) for slot in range(1, len(mags))]
    blueward = [(source, gap) for gap, source in reversed(redward)]
    for gap, source in redward + blueward:
        mags[gap] = mags[source].lerp(mags[gap], known[gap])
        known[gap].clamp_(min=known[source])
    return _without(mags, 1 - known)
