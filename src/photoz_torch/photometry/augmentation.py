"""Training rows as a noisier, shallower or less complete catalogue would show them.

A network only learns what a gap, a limit or a negative flux means from rows that have one. These
are made afresh in each epoch, so the training set needs none of its own.
"""

from dataclasses import replace

import numpy as np

from photoz_torch.photometry.measurements import MAG_PER_LN, Measurements, State
from photoz_torch.photometry.recipe import Photometry
from photoz_torch.photometry.scaling import robust_scaling

# Without these two, the networks memorise bright objects by their exact fluxes and errors.
_NOISE_FLOOR_MAG = 0.01
_ERROR_SCATTER = 0.25
_EXTRA_ERROR = 0.2  # an extra column has no error, so this share of its spread stands in

# Shares of the rows in each epoch.
_SHALLOWER = 0.04
_WITH_THRESHOLD = 0.4
_LOSE_ONE_BAND, _LOSE_SEVERAL_BANDS = 0.11, 0.04
_LOSE_ERRORS = 0.02

_SHALLOW_SIGNAL_TO_NOISE = (0.2, 10.0)
_THRESHOLDS = (1.0, 5.0)  # the S/N below which catalogues call a band undetected
# Some catalogues write 99 for any gap. Where the training set has no such faint objects, this
# share of the lost bands teaches that a non-detection without a limit says nothing.
_GAPS_CALLED_UNDETECTED = 0.03


def augmented(
    measurements: Measurements,
    recipe: Photometry,
    typical_noise: np.ndarray,
    scatter: float | np.ndarray,
    rng: np.random.Generator,
) -> Measurements:
    """A copy of the training rows for one epoch.

    Args:
        measurements: The training rows.
        recipe: Says which slots belong to one band.
        typical_noise: (M,), the flux error to assume where a row has none.
        scatter: The share of each error that is added to its flux as noise: one, or one a row.
        rng: The source of all randomness.
    """
    rows = replace(
        measurements,
        flux=measurements.flux.copy(order="F"),
        error=measurements.error.copy(order="F"),
        state=measurements.state.copy(order="F"),
        extra=measurements.extra.copy(order="F"),
    )
    band_of_slot = [recipe.bands.index(slot.band) for slot in recipe.slots]
    scatter = np.reshape(scatter, (-1, 1)).astype(np.float32)
    extra_error = _EXTRA_ERROR * robust_scaling(rows.extra[:: len(rows) // 2000 + 1])[1]
    rows.extra[:] += scatter * extra_error * rng.standard_normal(rows.extra.shape)
    if recipe.bands:
        _scatter(rows, scatter, rng)
        shallow = _make_shallower(rows, band_of_slot, typical_noise, rng)
        _apply_thresholds(rows, shallow, typical_noise, rng)
        _lose_errors(rows, rng)
    _lose_bands(rows, band_of_slot, len(recipe.bands), rng)
    return rows


def _log_uniform(limits: tuple[float, float], shape: tuple, rng: np.random.Generator) -> np.ndarray:
    low, high = np.log(limits)
    return np.exp(rng.uniform(low, high, shape))


def _some_bands(several: np.ndarray, bands: int, rng: np.random.Generator) -> np.ndarray:
    """A (rows, bands) mask: one band of each row, and any number more where `several` is set."""
    chance = several * rng.random(len(several))
    chosen = rng.random((len(several), bands)) < chance[:, None]
    chosen[np.arange(len(several)), rng.integers(bands, size=len(several))] = True
    return chosen


def _scatter(rows: Measurements, scatter: np.ndarray, rng: np.random.Generator) -> None:
    noise = rng.standard_normal((2, *rows.flux.shape[::-1]), np.float32).transpose(0, 2, 1)
    floor = _NOISE_FLOOR_MAG / MAG_PER_LN * rows.flux
    sigma = np.sqrt(np.fmax(rows.error, 0) ** 2 + floor**2) * rows.detected
    rows.flux[:] += scatter * sigma * noise[0]
    rows.error[:] *= np.exp(scatter * _ERROR_SCATTER * noise[1])


def _make_shallower(
    rows: Measurements, band_of_slot: list[int], typical_noise: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Add noise to some bands of some rows until little signal is left. Returns those rows.

    The new depth must not betray the band's own flux, so it is set from that band of another row.
    """
    chosen = np.flatnonzero(rng.random(len(rows)) < _SHALLOWER)
    several = rng.random(len(chosen)) < 0.25
    bands = _some_bands(several, max(band_of_slot) + 1, rng)[:, band_of_slot]
    other_flux = rows.flux[rng.integers(len(rows), size=len(chosen))]
    new_error = other_flux / _log_uniform(_SHALLOW_SIGNAL_TO_NOISE, (len(chosen), 1), rng)
    flux, error = rows.flux[chosen], rows.error[chosen]
    old_error = np.where(np.isnan(error), typical_noise, error)
    changed = bands & rows.detected[chosen] & (new_error > old_error)
    added = np.sqrt(np.where(changed, new_error**2 - old_error**2, 0))
    rows.flux[chosen] = flux + added * rng.standard_normal(flux.shape)
    rows.error[chosen] = np.where(changed, new_error, error)
    shallow = np.zeros(len(rows), bool)
    shallow[chosen] = changed.any(1)
    return shallow


def _apply_thresholds(
    rows: Measurements, shallow: np.ndarray, typical_noise: np.ndarray, rng: np.random.Generator
) -> None:
    """In some rows, show every band below a random signal-to-noise ratio as undetected."""
    chosen = np.flatnonzero(rng.random(len(rows)) < _WITH_THRESHOLD)
    flux, error = rows.flux[chosen], rows.error[chosen]
    sigma = np.where(np.isnan(error), typical_noise, error)
    threshold = rng.uniform(*_THRESHOLDS, (len(chosen), 1))
    unseen = rows.detected[chosen] & (flux < threshold * sigma)
    # Catalogues give limits at 1 sigma, at their threshold, or not at all. A non-detection without
    # one is taken to be at the training set's own depth, so a shallower row must give its limit.
    limit = sigma * threshold ** rng.random(threshold.shape)
    limit[~shallow[chosen] & (rng.random(len(chosen)) < 0.5)] = np.nan
    rows.flux[chosen] = np.where(unseen, 0, flux)
    rows.error[chosen] = np.where(unseen, limit, error)
    rows.state[chosen] = np.where(unseen, State.UNDETECTED, rows.state[chosen])


def _lose_errors(rows: Measurements, rng: np.random.Generator) -> None:
    """All of a row's errors, or about a quarter of them."""
    chosen = np.flatnonzero(rng.random(len(rows)) < _LOSE_ERRORS)
    share = rng.choice([0.25, 1], (len(chosen), 1))
    lost = rng.random((len(chosen), rows.error.shape[1])) < share
    rows.error[chosen] = np.where(lost, np.nan, rows.error[chosen])


def _lose_bands(
    rows: Measurements, band_of_slot: list[int], bands: int, rng: np.random.Generator
) -> None:
    """A band goes in all its magnitude types at once; an extra column is a band of its own."""
    fate = rng.random(len(rows))
    chosen = np.flatnonzero(fate < _LOSE_ONE_BAND + _LOSE_SEVERAL_BANDS)
    lost = _some_bands(fate[chosen] >= _LOSE_ONE_BAND, bands + rows.extra.shape[1], rng)
    rows.extra[chosen] = np.where(lost[:, bands:], np.nan, rows.extra[chosen])

    lost = lost[:, band_of_slot]
    as_undetected = rng.random((len(chosen), 1)) < _GAPS_CALLED_UNDETECTED
    state = np.where(as_undetected, State.UNDETECTED, State.UNOBSERVED)
    rows.flux[chosen] = np.where(lost, np.where(as_undetected, 0, np.nan), rows.flux[chosen])
    rows.error[chosen] = np.where(lost, np.nan, rows.error[chosen])
    rows.state[chosen] = np.where(lost, state, rows.state[chosen])
