"""Training rows as a noisier, shallower or less complete catalogue would show them.

A network only learns what a gap, a limit or a negative flux means from rows that have one. These
are made afresh in each epoch, so the training set needs none of its own.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.photometry.features import Features
from photoz_torch.photometry.measurements import MAG_PER_LN, MeasurementTensors
from photoz_torch.photometry.scaling import robust_scaling
from photoz_torch.tensors import Draws

# Without these two, the networks memorise bright objects by their exact fluxes and errors.
_NOISE_FLOOR_MAG = 0.01
_ERROR_SCATTER = 0.25
_EXTRA_ERROR = 0.2  # an extra column has no error, so this share of its spread stands in

# Shares of the rows in each epoch.
_SHALLOWER = 0.04
_WITH_THRESHOLD = 0.4
_LOSE_ONE_BAND, _LOSE_SEVERAL_BANDS = 0.11, 0.04
_LOSE_ERRORS, _LOSE_OPTIONAL_ERRORS = 0.02, 0.25
_MISSTATED_ERRORS = 0.2  # only with optional errors

_LARGEST_ERROR_FACTOR, _ERROR_FLOORS = 4.0, (0.005, 0.1)  # the floors are shares of the flux
_SHALLOW_SIGNAL_TO_NOISE = (0.2, 10.0)
_THRESHOLDS = (1.0, 5.0)  # the S/N below which catalogues call a band undetected
# Some catalogues write 99 for any gap. Where the training set has no such faint objects, this
# share of the lost bands teaches that a non-detection without a limit says nothing.
_GAPS_CALLED_UNDETECTED = 0.03


@dataclass(frozen=True)
class Augmenter:
    """Degrades rows at random, on their own device.

    Attributes:
        band_of_slot: The number of each slot's band.
        typical_noise: (M,), the flux error to assume where a row has none.
        extra_spread: (E,), that of each extra column.
        optional_errors: Whether many rows are to lose all their errors, or to misstate them.
    """

    band_of_slot: list[int]
    typical_noise: np.ndarray
    extra_spread: np.ndarray
    optional_errors: bool = False

    @classmethod
    def of(
        cls, features: Features, typical_noise: np.ndarray, optional_errors: bool = False
    ) -> Self:
        photometry, extra = features.photometry, features.thinned(2000).measurements.extra
        band_of_slot = [photometry.bands.index(slot.band) for slot in photometry.slots]
        return cls(band_of_slot, typical_noise, robust_scaling(extra)[1], optional_errors)

    @property
    def bands(self) -> int:
        return len(set(self.band_of_slot))

    def __call__(
        self, rows: MeasurementTensors, scatter: Tensor | float, draws: Draws
    ) -> MeasurementTensors:
        """A copy of the rows for one epoch.

        Args:
            rows: They are not changed.
            scatter: The share of each error that is added to its flux as noise: one, or one a row.
            draws: The source of all randomness.
        """
        rows = self._scattered(rows, scatter, draws)
        if self.bands:
            shallow = self._make_shallower(rows, draws)
            self._apply_thresholds(rows, shallow, draws)
            _lose_errors(rows, draws)
            if self.optional_errors:
                misstate_errors(rows, draws)
                rows.error[:, _some_rows(rows, _LOSE_OPTIONAL_ERRORS, draws)] = math.nan
        self._lose_bands(rows, draws)
        return rows

    def _scattered(
        self, rows: MeasurementTensors, scatter: Tensor | float, draws: Draws
    ) -> MeasurementTensors:
        flux, error, undetected, extra = rows
        floor = _NOISE_FLOOR_MAG / MAG_PER_LN * flux
        sigma = torch.hypot(error.nan_to_num(0), floor) * (1 - undetected)
        extra_error = _EXTRA_ERROR * extra.new_tensor(self.extra_spread)[:, None]
        return MeasurementTensors(
            flux + scatter * sigma * draws.normal(*flux.shape),
            error * (scatter * _ERROR_SCATTER * draws.normal(*flux.shape)).exp(),
            undetected.clone(),
            extra + scatter * extra_error * draws.normal(*extra.shape),
        )

    def _sigma(self, error: Tensor) -> Tensor:
        return torch.where(error.isnan(), error.new_tensor(self.typical_noise)[:, None], error)

    def _make_shallower(self, rows: MeasurementTensors, draws: Draws) -> Tensor:
        """Add noise to some bands of some rows until little signal is left. Returns those rows.

        The new depth must not betray the band's own flux, so it is set from that of another row.
        """
        chosen = _some_rows(rows, _SHALLOWER, draws)
        flux, error, undetected, _ = rows.take(chosen)
        several = draws.uniform(len(chosen)) < 0.25
        bands = _some_bands(several, self.bands, draws)[self.band_of_slot]
        low, high = map(math.log, _SHALLOW_SIGNAL_TO_NOISE)
        other_flux = rows.flux[:, draws.integers(rows.rows, len(chosen))]
        new_error = other_flux / draws.uniform(len(chosen), low=low, high=high).exp()
        old_error = self._sigma(error)
        changed = bands & (undetected == 0) & ~flux.isnan() & (new_error > old_error)
        added = torch.where(changed, new_error**2 - old_error**2, 0).sqrt()
        rows.flux[:, chosen] = flux + added * draws.normal(*flux.shape)
        rows.error[:, chosen] = torch.where(changed, new_error, error)
        return changed.new_zeros(rows.rows).index_put_((chosen,), changed.any(0))

    def _apply_thresholds(self, rows: MeasurementTensors, shallow: Tensor, draws: Draws) -> None:
        """In some rows, show every band below a random signal-to-noise ratio as undetected."""
        chosen = _some_rows(rows, _WITH_THRESHOLD, draws)
        flux, error, undetected, _ = rows.take(chosen)
        sigma, (low, high) = self._sigma(error), _THRESHOLDS
        threshold = draws.uniform(len(chosen), low=low, high=high)
        unseen = (undetected == 0) & (flux < threshold * sigma)
        # Catalogues give limits at 1 sigma, at their threshold, or not at all. A non-detection
        # without one is taken to be at the training set's own depth, so a shallower row must give
        # its limit.
        has_limit = shallow[chosen] | (draws.uniform(len(chosen)) < 0.5)
        limit = sigma * torch.where(has_limit, threshold ** draws.uniform(len(chosen)), math.nan)
        rows.flux[:, chosen] = torch.where(unseen, 0, flux)
        rows.error[:, chosen] = torch.where(unseen, limit, error)
        rows.undetected[:, chosen] = undetected + unseen

    def _lose_bands(self, rows: MeasurementTensors, draws: Draws) -> None:
        """A band goes in all its magnitude types at once; an extra column is a band of its own."""
        share = _LOSE_ONE_BAND + _LOSE_SEVERAL_BANDS
        chosen = _some_rows(rows, share, draws)
        flux, error, undetected, extra = rows.take(chosen)
        several = draws.uniform(len(chosen), high=share) < _LOSE_SEVERAL_BANDS
        lost = _some_bands(several, self.bands + len(extra), draws)
        rows.extra[:, chosen] = torch.where(lost[self.bands :], math.nan, extra)

        lost = lost[self.band_of_slot]
        as_undetected = draws.uniform(len(chosen)) < _GAPS_CALLED_UNDETECTED
        rows.flux[:, chosen] = torch.where(lost, torch.where(as_undetected, 0, math.nan), flux)
        rows.error[:, chosen] = torch.where(lost, math.nan, error)
        rows.undetected[:, chosen] = torch.where(lost, as_undetected, undetected)


def _some_rows(rows: MeasurementTensors, share: float, draws: Draws) -> Tensor:
    return (draws.uniform(rows.rows) < share).nonzero()[:, 0]


def _some_bands(several: Tensor, bands: int, draws: Draws) -> Tensor:
    """A (bands, rows) mask: one band of each row, and any number more where `several` is set."""
    rows = len(several)
    chosen = draws.uniform(bands, rows) < several * draws.uniform(rows)
    return chosen.scatter_(0, draws.integers(bands, rows)[None], True)


def misstate_errors(rows: MeasurementTensors, draws: Draws) -> None:
    """Scale some rows' errors, or give them a floor, as people do. The fluxes stay."""
    chosen = _some_rows(rows, _MISSTATED_ERRORS, draws)
    flux, error, undetected, _ = rows.take(chosen)
    count, widest = len(chosen), math.log(_LARGEST_ERROR_FACTOR)
    scaled = error * draws.uniform(count, low=-widest, high=widest).exp()
    low, high = map(math.log, _ERROR_FLOORS)
    floor = flux.abs() * draws.uniform(count, low=low, high=high).exp()
    # From a plain sum, through one in quadrature, to nearly the larger of the two.
    power = draws.choice([1, 2, 2, 6], count)
    floored = error * (1 + (floor / error) ** power) ** (1 / power)
    misstated = torch.where(draws.uniform(count) < 0.5, scaled, floored)
    rows.error[:, chosen] = torch.where(undetected > 0, error, misstated)


def _lose_errors(rows: MeasurementTensors, draws: Draws) -> None:
    """All of a row's errors, or about a quarter of them."""
    chosen = _some_rows(rows, _LOSE_ERRORS, draws)
    error = rows.error[:, chosen]
    lost = draws.uniform(*error.shape) < draws.choice([0.25, 1], len(chosen))
    rows.error[:, chosen] = torch.where(lost, math.nan, error)
