"""Measurements, with their gaps and limits, as a network's inputs.

All the networks of a model share one `BandEncoding`, which does most of the work. Each has an
`Encoding` of its own, which scales the result to suit its training rows. Tensors are
(bands or inputs, N) on the rows' device, with NaN for a gap.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.photometry.features import Features, FeatureSet, Shift, content_key
from photoz_torch.photometry.measurements import (
    LARGEST_MAG_ERROR,
    MAG_PER_LN,
    ZERO_POINT,
    Measurements,
    MeasurementTensors,
    to_flux,
)
from photoz_torch.photometry.scaling import column_quantiles, robust_scaling
from photoz_torch.tensors import asinh, finite, greater, map_blocks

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


class EncodedBands(NamedTuple):
    """What a `BandEncoding` makes of some rows.

    Attributes:
        values: The features, with the gaps filled, in double precision.
        errors: The errors of the bands that are not weak.
        missing: 1 for each input of the features that is a gap, or weak.
        lacks_error: 1 for a band that has a magnitude, but no error.
        weak: The `WEAK_INPUTS` of each band.
        gaps, bad_errors: For the flags: as `missing` and `lacks_error`, but a weak band is no gap.
    """

    values: Tensor
    errors: Tensor
    missing: Tensor
    lacks_error: Tensor
    weak: Tensor
    gaps: Tensor
    bad_errors: Tensor


@dataclass(frozen=True)
class BandEncoding:
    """Turns fluxes into asinh magnitudes, in which a negative flux is an ordinary value.

    A band is weak if it is undetected, or far noisier than the training set's. Among the features
    it would make wild colours, so there it is a gap. It has three inputs of its own, from which a
    network learns what it adds to a gap. If it is too noisy to show even the object's brightest
    flux, it is only a gap.

    Attributes:
        softening: (M,), each band's asinh softening where a row has no error or limit.
        error_softening: The softening elsewhere, in units of the row's own error or limit.
        weak_error: (M,), the magnitude error above which a band is weak.
        shallow_error: (M,), the flux error above which a band is weak unless it is well detected.
            In a deep survey, large magnitude errors are usual, and only this tells the two apart.
        typical_mags: (M,), each band's median, for filling gaps.
    """

    softening: np.ndarray
    error_softening: float
    weak_error: np.ndarray
    shallow_error: np.ndarray
    typical_mags: np.ndarray

    @classmethod
    def fit(cls, features: Features, least_weak_error: float = _ALWAYS_PRECISE_MAG) -> Self:
        measurements = _some_rows(features).measurements
        noise = typical_noise(measurements)
        start = np.full(len(noise), ZERO_POINT)
        first = cls(noise, 1.0, np.empty(0), _SHALLOW * noise, start)
        parts = first.magnitudes(MeasurementTensors.of(measurements))
        mags, errors = (part.numpy().T.astype(float) for part in parts)
        mags[measurements.undetected] = errors[measurements.undetected] = np.nan
        (large_errors,) = column_quantiles(errors, [0.99])
        weak_error = np.maximum(1.5 * large_errors, least_weak_error)
        return replace(first, weak_error=weak_error, typical_mags=start + robust_scaling(mags)[0])

    def shifted(self, shift: Shift) -> Self:
        gain = np.exp(-shift.slots / MAG_PER_LN)
        return replace(
            self,
            softening=self.softening * gain,
            shallow_error=self.shallow_error * gain,
            typical_mags=self.typical_mags + shift.slots,
        )

    def magnitudes(self, rows: MeasurementTensors) -> tuple[Tensor, Tensor]:
        """Each magnitude less its band's typical one, and its error.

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
        mags = -MAG_PER_LN * (flux / _column(to_flux(self.typical_mags), flux)).log_()
        return mags, _without(errors, greater(errors, LARGEST_MAG_ERROR))

    def values(self, mags: Tensor, extra: Tensor, feature_set: FeatureSet) -> Tensor:
        """The features, from the result of `magnitudes`."""
        inputs = [*(mags + _column(self.typical_mags, extra)), *extra]
        values = []
        for first, second in feature_set.terms.values():
            values.append(inputs[first] if second is None else inputs[first] - inputs[second])
        return torch.stack(values)

    def __call__(self, rows: MeasurementTensors, feature_set: FeatureSet) -> EncodedBands:
        def on_block(*parts: Tensor) -> EncodedBands:
            return self._encoded(MeasurementTensors(*parts), feature_set)

        size = _BLOCK_VALUES // (len(rows.flux) + len(rows.extra))
        return EncodedBands(*map_blocks(on_block, rows, size))

    def of_features(self, features: Features, device: torch.device) -> EncodedBands:
        """Computed once, however many networks ask."""

        def encode() -> EncodedBands:
            return self(MeasurementTensors.of(features.measurements, device), features.feature_set)

        return features.once(("bands", content_key(self), device), encode)

    def _encoded(self, rows: MeasurementTensors, feature_set: FeatureSet) -> EncodedBands:
        all_mags, all_errors = self.magnitudes(rows)
        is_noisy = greater(all_errors, _column(self.weak_error, all_errors))
        is_shallow = greater(rows.error, _column(self.shallow_error, all_errors))
        is_noisy.clamp_(min=is_shallow * greater(all_errors, _WELL_DETECTED_MAG))
        observed, has_extra = finite(all_mags), finite(rows.extra).float()
        weak = torch.maximum(rows.undetected * observed, is_noisy)
        mags, errors = _without(all_mags, weak), _without(all_errors, weak)
        filled, has_mag, used = _filled(mags), finite(mags), feature_set.used_inputs

        # Of a weak band: how much fainter it is than its neighbour suggests, and its precision.
        weak = weak * _column(np.isin(np.arange(len(weak)), used), weak)
        deficit = weak * asinh((all_mags - filled).nan_to_num_(0))
        precision = weak * (1 - all_errors).nan_to_num_(0)
        return EncodedBands(
            values=self.values(filled, rows.extra, feature_set),
            errors=errors,
            missing=1 - _of_slots(torch.cat([has_mag, has_extra]), used),
            lacks_error=has_mag * (1 - finite(errors)),
            weak=torch.cat([weak, deficit, precision]),
            gaps=1 - _of_slots(torch.cat([observed, has_extra]), used),
            bad_errors=observed * (1 - finite(all_errors)) * (1 - rows.undetected),
        )


@dataclass(frozen=True)
class Encoding:
    """Turns measurements into one network's inputs, which are of order 1.

    The main inputs are the features and the log errors: scaled, compressed and decorrelated. Masks
    then say which inputs and errors are missing, and the weak bands' own inputs come last.

    Attributes:
        bands: The first step.
        error_slots: The bands whose errors are inputs.
        centre, scale: Of the features and the log errors.
        whitening: The matrix that decorrelates them.
    """

    bands: BandEncoding
    error_slots: list[int]
    centre: np.ndarray
    scale: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(
        cls, features: Features, error_slots: list[int], bands: BandEncoding | None = None
    ) -> Self:
        bands, feature_set = bands or BandEncoding.fit(features), features.feature_set
        rows = MeasurementTensors.of(_some_rows(features).measurements)
        mags, errors = (_without(part, rows.undetected) for part in bands.magnitudes(rows))
        values = bands.values(_filled(mags), rows.extra, feature_set)
        unscaled = torch.cat([values, _of_slots(errors, error_slots).log_()])
        centre, scale = robust_scaling(unscaled.numpy().T)
        of_bands = [term.first < len(mags) for term in feature_set.terms.values()]
        scale[np.array(of_bands + [True] * len(error_slots)) & (scale < _ROUNDING)] = 1

        # Errors follow magnitudes closely. What is left over says how large a galaxy is, and
        # whitening brings it out.
        squashed = _squashed(unscaled, centre, scale).numpy()
        variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(squashed)))
        whitening = axes / np.sqrt(variance + _WHITENING_FLOOR) @ axes.T
        return cls(bands, error_slots, centre, scale, whitening)

    def shifted(self, shift: Shift) -> Self:
        centre = self.centre + np.pad(shift.features, (0, len(self.error_slots)))
        return replace(self, bands=self.bands.shifted(shift), centre=centre)

    def __call__(self, rows: MeasurementTensors, feature_set: FeatureSet) -> Tensor:
        """The (inputs, N) matrix, in single precision."""
        return self.scaled(self.bands(rows, feature_set))

    def scaled(self, bands: EncodedBands) -> Tensor:
        """The same, from the result of the first step."""

        def on_block(values: Tensor, errors: Tensor) -> list[Tensor]:
            unscaled = torch.cat([values, _of_slots(errors, self.error_slots).log_()])
            squashed = _squashed(unscaled, self.centre, self.scale)
            return [squashed.new_tensor(self.whitening) @ squashed]

        size = 2 * _BLOCK_VALUES // len(self.centre)
        (main,) = map_blocks(on_block, [bands.values, bands.errors], size)
        lacks_error = _of_slots(bands.lacks_error, self.error_slots)
        return torch.cat([main, bands.missing, lacks_error, bands.weak])

    def has_gaps(self, x: Tensor) -> Tensor:
        """Which of these encoded rows lack an input or an error, or have a weak band."""
        return x[len(self.centre) :].amax(0) > 0


def _some_rows(features: Features) -> Features:
    return features[:: max(1, len(features) // _FIT_ROWS)]


def _squashed(unscaled: Tensor, centre: np.ndarray, scale: np.ndarray) -> Tensor:
    """With 0 in the gaps."""
    scaled = (unscaled - _column(centre, unscaled)) / (_SQUASH * _column(scale, unscaled))
    return asinh(scaled.float().nan_to_num_(0)).mul_(_SQUASH)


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
