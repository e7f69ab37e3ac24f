"""Photometry with gaps as a network's inputs, and the gaps and noise that teach the network to expect them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from photoz_torch.estimators.inputs import robust_scaling
from photoz_torch.features import Features, combine

_FIT_ROWS = 100_000
_WHITENING_FLOOR = 0.02  # directions with less variance than this are not blown up any further
_NOISE_CAP = 0.3  # mag; a larger error is no longer Gaussian
# Without these two, the networks memorise bright objects by their exact magnitudes and errors.
_NOISE_FLOOR, _ERROR_SCATTER = 0.01, 0.25

# Shares of the rows in each epoch.
_LOSE_ONE, _LOSE_SEVERAL, _LOSE_ERRORS = 0.11, 0.04, 0.02


def _filled(features: Features, offsets: np.ndarray) -> np.ndarray:
    """Each missing magnitude from its neighbour and their typical colour, which keeps the colour across the gap."""
    inputs = features.inputs.copy(order="F")
    mags = inputs[:, : len(offsets)]
    pairs = [(j, j - 1) for j in range(1, len(offsets))]
    for gap, source in [*pairs, *((b, a) for a, b in reversed(pairs))]:
        rows = np.isnan(mags[:, gap])
        mags[rows, gap] = mags[rows, source] + (offsets[gap] - offsets[source])
    return inputs


def _raw(features: Features, offsets: np.ndarray, error_slots: list[int]) -> np.ndarray:
    values = combine(_filled(features, offsets), features.recipe.terms())
    return np.hstack([values, np.log(features.errors[:, error_slots])])


@dataclass(frozen=True)
class Encoding:
    """Features and log errors, scaled, squashed and decorrelated; then a 1 for each input that is missing."""

    offsets: np.ndarray  # each magnitude's median
    error_slots: list[int]
    centre: np.ndarray
    scale: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, features: Features, error_slots: list[int]) -> Self:
        features = features[:: max(1, len(features) // _FIT_ROWS)]
        offsets = robust_scaling(features.mags)[0] if features.recipe.bands else np.empty(0)
        centre, scale = robust_scaling(_raw(features, offsets, error_slots))
        plain = cls(offsets, error_slots, centre, scale, np.eye(len(centre)))
        # Errors follow magnitudes closely. What is left over says how large a galaxy is, and whitening brings it out.
        variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(plain(features)[:, : len(centre)].T)))
        return replace(plain, whitening=axes / np.sqrt(variance + _WHITENING_FLOOR) @ axes.T)

    def __call__(self, features: Features) -> np.ndarray:
        scaled = (_raw(features, self.offsets, self.error_slots) - self.centre) / self.scale
        # Not a BLAS product, whose rounding would depend on the number of rows.
        squashed = np.einsum("ij,in->jn", self.whitening, np.nan_to_num(3 * np.arcsinh(scaled.T / 3)), order="C")
        no_error = np.isnan(features.errors[:, self.error_slots]) & ~np.isnan(features.mags[:, self.error_slots])
        return np.hstack(
            [squashed.T, np.isnan(features.inputs[:, features.recipe.used_inputs]), no_error], dtype=np.float32
        )


def perturbed(features: Features, noise: float, rng: np.random.Generator) -> Features:
    """A copy with magnitudes and errors scattered in proportion to `noise`, and some of each hidden."""
    recipe, rows = features.recipe, len(features)
    inputs, errors = features.inputs.copy(order="F"), features.errors.copy(order="F")
    mags = inputs[:, : errors.shape[1]]
    sigma = np.sqrt(np.nan_to_num(np.minimum(errors, _NOISE_CAP)) ** 2 + _NOISE_FLOOR**2)
    mags += noise * sigma * rng.standard_normal(errors.shape, np.float32)
    errors *= np.exp(noise * _ERROR_SCATTER * rng.standard_normal(errors.shape, np.float32))

    # A band goes in all magnitude types at once; an extra column is a band of its own.
    count = len(recipe.bands) + len(recipe.extra)
    band_of = [*(recipe.bands.index(band) for _, band in recipe.slots), *range(len(recipe.bands), count)]
    fate = rng.random(rows)
    chosen = np.flatnonzero(fate < _LOSE_ONE + _LOSE_SEVERAL)
    chance = np.where(fate[chosen] < _LOSE_ONE, 0, rng.random(len(chosen)))
    hidden = rng.random((len(chosen), count)) < chance[:, None]
    hidden[np.arange(len(chosen)), rng.integers(count, size=len(chosen))] = True
    inputs[chosen] = np.where(hidden[:, band_of], np.nan, inputs[chosen])
    errors[np.isnan(mags)] = np.nan

    chosen = np.flatnonzero(rng.random(rows) < _LOSE_ERRORS)
    hidden = rng.random((len(chosen), errors.shape[1])) < rng.choice([0.25, 1], (len(chosen), 1))
    errors[chosen] = np.where(hidden, np.nan, errors[chosen])
    return replace(features, inputs=inputs, errors=errors)
