"""How a catalogue sees the sky: its magnitudes, its noise, its limits and its gaps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from photoz_torch.photometry.encoding import typical_noise
from photoz_torch.photometry.features import Features, FeatureSet
from photoz_torch.photometry.measurements import (
    ZERO_POINT,
    Measurements,
    State,
    soften,
    to_flux,
    to_magnitude,
)
from photoz_torch.photometry.photometry import Photometry
from photoz_torch.photometry.scaling import column_quantiles

AS_FLUXES: dict[str, Any] = {
    "mag": "flux_%",
    "mag_err": "flux_err_%",
    "flux_zero_point": ZERO_POINT,
}

_USUAL_FLOOR = 0.01
_LOWEST = 0.02  # a quantile for the least that a band's errors or detections come to
_WELL_DETECTED, _HIGHEST_THRESHOLD = 3.0, 5.0  # signal to noise
_NEARLY_ALL = 0.99
_TAKES_OVER, _HEAVIEST = 3.0, 0.99  # how much brighter another band must be; only the anchor has 1


@dataclass(frozen=True)
class Noise:
    """What all rows of a catalogue share. Arrays are over the bands of the first magnitude type.

    A flux's variance is taken to be `sky + gain * flux + (floor * flux)**2`.

    Attributes:
        typical, typical_mags: The error of a faint flux, and the median magnitude.
        gain, floor: As above.
        threshold: The signal to noise below which the catalogue gives no flux.
        unseen: The `State` that it gives then.
        limit: Its upper limits in units of the error. NaN if it gives none.
        weights: An object's brightness is the largest of its fluxes times these. The anchor band's
            is 1, and another band counts only for an object that nearly vanishes in that one.
    """

    typical: np.ndarray
    typical_mags: np.ndarray
    gain: np.ndarray
    floor: np.ndarray
    threshold: np.ndarray
    unseen: np.ndarray
    limit: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: Features) -> Self:
        real = first_type(rows)
        typical = typical_noise(real)
        typical[typical <= 0] = 1.0  # a band that no row has
        error = np.where(real.error > 0, real.error, typical)
        gain, floor = _growth_with_flux(real.flux, error)
        (mags,) = column_quantiles(to_magnitude(real.flux, error), [0.5])

        anchor = _anchor(real.flux / error, rows.feature_set.reference_slot)
        # The smaller ratio, so that neither a shallow band nor a usual colour takes over.
        weights = np.minimum(typical[anchor] / typical, to_flux(mags[anchor]) / to_flux(mags))
        weights = np.minimum(weights / _TAKES_OVER, _HEAVIEST)
        weights[anchor] = 1

        threshold, unseen = _detection_rule(real, error)
        noise = cls(typical, mags, gain, floor, threshold, unseen, np.nan * mags, weights)
        # A limit is several errors, and must not pass for one.
        sky = np.sqrt(noise.sky(real))
        limit = _medians(real.error, real.undetected) / _medians(sky, real.detected)
        return replace(noise, limit=limit.clip(1, _HIGHEST_THRESHOLD))

    def errors(self, real: Measurements) -> np.ndarray:
        return np.where(real.error > 0, real.error, self.typical)

    def sky(self, real: Measurements) -> np.ndarray:
        """(rows, bands)."""
        error, source = self.errors(real), np.nan_to_num(real.flux).clip(0)
        sky = error**2 - self.gain * source - (self.floor * source) ** 2
        sky = np.maximum(sky, np.minimum(error, self.typical) ** 2 / 2)  # the difference is rough
        is_limit = real.undetected & (real.error > 0)
        return np.where(is_limit, sky / np.nan_to_num(self.limit, nan=1) ** 2, sky)

    def variance(self, sky: np.ndarray, flux: np.ndarray) -> np.ndarray:
        """Without the floor, which stands for systematic errors."""
        return sky + self.gain * flux.clip(0)

    def magnitudes(self, real: Measurements) -> np.ndarray:
        """Of each row's brightness. Where the anchor band is missing, the others give a guess."""
        error, anchor = self.errors(real), self.weights.argmax()
        offsets = to_magnitude(real.flux, error) - self.typical_mags
        guess = np.ma.masked_invalid(offsets).mean(1).filled(0)
        offset = np.where(real.unobserved[:, anchor], guess, offsets[:, anchor])
        surely = self.weights * np.nan_to_num(real.flux - 2 * error)
        return np.fmin(self.typical_mags[anchor] + offset, to_magnitude(surely.max(1)))


@dataclass(frozen=True)
class Survey:
    """Real rows, which lend their brightness, depth and gaps to simulated objects.

    Attributes:
        rows: The N real rows.
        noise: What they share.
        magnitude, sky: (N,) and (N, bands), as the `noise` gives them.
        share: (N,), each row's chance of being drawn.
    """

    rows: Features
    noise: Noise
    magnitude: np.ndarray
    sky: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, rows: Features, weight: np.ndarray | None = None) -> Self:
        real, noise = first_type(rows), Noise.of(rows)
        weight = np.ones(len(rows)) if weight is None else weight
        return cls(rows, noise, noise.magnitudes(real), noise.sky(real), weight / weight.sum())

    @classmethod
    def of_depths(cls, depths: Mapping[str, float], anchor: str, magnitudes: np.ndarray) -> Self:
        """An even survey in fluxes, with each band's 5-sigma depth, of objects this bright."""
        photometry = Photometry(bands=list(depths), reference_band=anchor, **AS_FLUXES)
        shape, bands = (len(magnitudes), len(depths)), np.ones(len(depths))
        flux = to_flux(magnitudes)[:, None] * bands
        error = np.broadcast_to(to_flux(np.array([*depths.values()], float)) / 5, shape)
        state, invalid = np.full(shape, State.DETECTED, np.int8), np.zeros(shape, bool)
        real = Measurements(flux, error, state, invalid, np.empty((len(magnitudes), 0)))
        rows = Features.of(real, FeatureSet(photometry))
        noise = Noise(
            typical=error[0],
            typical_mags=np.median(magnitudes) * bands,
            gain=0 * bands,
            floor=_USUAL_FLOOR * bands,
            threshold=-np.inf * bands,
            unseen=np.full(len(depths), State.UNDETECTED),
            limit=np.nan * bands,
            weights=np.eye(len(depths))[rows.feature_set.reference_slot],
        )
        return cls(rows, noise, magnitudes, error**2, np.full(len(rows), 1 / len(rows)))

    def __len__(self) -> int:
        return len(self.magnitude)

    def measure(self, flux: np.ndarray, deviation: np.ndarray, donors: np.ndarray) -> Measurements:
        """What the catalogue would hold for objects observed as the rows `donors` were.

        Args:
            flux: (n, B), the true fluxes.
            deviation: (n, B), the noise in units of its standard deviation.
            donors: (n,), numbers of real rows.
        """
        real, bands, noise = self.rows.measurements[donors], flux.shape[1], self.noise
        flux = flux + deviation * np.sqrt(noise.variance(self.sky[donors], flux))
        # Of the measured flux: an error that followed the true one would betray it.
        error = np.sqrt(noise.variance(self.sky[donors], flux) + (noise.floor * flux.clip(0)) ** 2)
        state = np.where(flux < noise.threshold * error, noise.unseen, State.DETECTED)
        state[real.unobserved[:, :bands]] = State.UNOBSERVED
        error = np.where(state == State.UNDETECTED, noise.limit * error, error)

        # Other magnitude types keep the donor's ratio to the first, and so say nothing more.
        band = [self.rows.photometry.bands.index(slot.band) for slot in self.rows.photometry.slots]
        if len(band) > bands:
            softened = soften(real.flux, typical_noise(self.rows.measurements))
            ratio = np.nan_to_num(softened / softened[:, band], nan=1.0)
            error_ratio = np.nan_to_num(real.error / real.error[:, band], nan=1.0, posinf=1.0)
            flux, error = flux[:, band] * ratio, error[:, band] * error_ratio
            state = np.where(real.unobserved, State.UNOBSERVED, state[:, band])
        error[(state == State.UNOBSERVED) | (real.detected & np.isnan(real.error))] = np.nan
        flux = np.select([state == State.DETECTED, state == State.UNDETECTED], [flux, 0], np.nan)
        return Measurements(
            flux, error, state.astype(np.int8), np.zeros_like(real.invalid), real.extra
        )


def first_type(rows: Features) -> Measurements:
    """The measurements of the first magnitude type, one a band."""
    every, first = rows.measurements, np.s_[:, : len(rows.photometry.bands)]
    return Measurements(
        every.flux[first], every.error[first], every.state[first], every.invalid[first], every.extra
    )


def _medians(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Of each band's `chosen` values. NaN if there are none."""
    (medians,) = column_quantiles(np.where(chosen, values, np.nan), [0.5])
    return np.where(medians > 0, medians, np.nan)


def _growth_with_flux(flux: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gain and the floor: each the most that nearly all rows' errors leave room for."""
    flux = np.where(flux > 0, flux, np.nan)
    (floor,) = column_quantiles(error / flux, [_LOWEST])
    (gain,) = column_quantiles((error**2 - (floor * flux) ** 2) / flux, [2 * _LOWEST])
    return gain.clip(0), floor


def _detection_rule(real: Measurements, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each band's threshold, and the state of what lies below it."""
    (faintest,) = column_quantiles(
        np.where(real.flux > 0, real.flux / error, np.nan), [_LOWEST / 4]
    )
    has_limits, has_gaps = real.undetected.any(0), real.unobserved.any(0)
    threshold = np.where(has_limits, faintest.clip(max=_HIGHEST_THRESHOLD), 0.0)
    threshold[(real.flux < 0).any(0)] = -np.inf
    # With gaps but no limits, a flux that has no magnitude was probably written as a gap.
    return threshold, np.where(has_gaps & ~has_limits, State.UNOBSERVED, State.UNDETECTED)


def _anchor(signal_to_noise: np.ndarray, reference: int) -> int:
    """The reference band, unless some objects vanish in it."""
    detected = (signal_to_noise > _WELL_DETECTED).mean(0)
    return (
        reference if detected[reference] >= _NEARLY_ALL * detected.max() else int(detected.argmax())
    )
