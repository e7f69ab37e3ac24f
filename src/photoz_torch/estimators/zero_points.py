"""How the zero points of new spectra differ from those that a model was trained on."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator

from photoz_torch.photometry import Features
from photoz_torch.photometry.features import combine
from photoz_torch.photometry.mismatch import offsets_by_colors

if TYPE_CHECKING:
    from photoz_torch.estimators.base import Estimator

_LEAST_ROWS, _MOST_ROWS = 20, 1500
_STRAY_SHARE = 0.01  # of a flat p(z), so that outliers do not pull on the fit
_PRIOR_WIDTH = 0.05  # mag, about the first guess
_STEP = 0.003  # mag, for derivatives
_ITERATIONS = 5
_CLEAR_GAIN = 5.0  # nats, beyond the half that each band gains by chance


def with_offsets[Model: Estimator](model: Model, offsets: np.ndarray) -> Model:
    """A copy that gives the same results for magnitudes that have these offsets, one a band."""
    moved, inputs = copy(model), model.feature_set.input_offsets(offsets)
    if not offsets.any():
        return moved
    for name, value in model.learned_state().items():
        if isinstance(value, BaseEstimator):
            setattr(moved, name, with_offsets(value, offsets))
        elif isinstance(value, dict) and any(isinstance(x, BaseEstimator) for x in value.values()):
            setattr(moved, name, {key: with_offsets(x, offsets) for key, x in value.items()})
    moved.coverage_ = model.coverage_.shifted(combine(inputs, model.feature_set.coverage_terms)[0])
    moved._shift(inputs)
    return moved


def find_offsets(model: Estimator, features: Features, z: np.ndarray) -> np.ndarray:
    """Each band's magnitudes less those of the model's training set. All 0 unless that is clear.

    The colours give a first guess, and the likelihood of the redshifts refines it. Only rows like
    the old ones count: elsewhere the model is wrong whatever the zero points are.
    """
    guess = offsets_by_colors(features, model.coverage_)
    if not len(guess):
        return guess
    alike = np.flatnonzero(~with_offsets(model, guess).coverage_.outside(features))
    if len(alike) < max(_LEAST_ROWS, len(z) / 2):
        return np.zeros(len(guess))
    rows = alike[:: len(alike) // _MOST_ROWS + 1]
    features, z = features[rows], z[rows]
    log_floor = np.log(_STRAY_SHARE / (np.ptp(model.z_quantiles_) + 1e-9))

    def log_p(offsets: np.ndarray) -> np.ndarray:
        pdf = with_offsets(model, offsets)._smooth_pdf(features)
        return np.logaddexp(pdf.log_pdf(z), log_floor)

    # Without the errors that it expects, the model is a little off in any case.
    lacks_errors = np.isnan(features.mag_errors[:, model.error_slots_]).mean(0) > 0.5
    return _refine(log_p, guess, 0 if lacks_errors.any() else _ITERATIONS)


def _refine(
    log_p: Callable[[np.ndarray], np.ndarray], guess: np.ndarray, iterations: int
) -> np.ndarray:
    def objective(offsets: np.ndarray) -> float:
        return log_p(offsets).sum() - np.square((offsets - start) / _PRIOR_WIDTH).sum() / 2

    bands, none = len(guess), np.zeros(len(guess))
    start = offsets = max(none, guess, key=lambda offsets: log_p(offsets).sum())
    for _ in range(iterations):
        # Fisher's scoring, with the rows' own slopes for the curvature.
        here = log_p(offsets)
        slopes = np.array([log_p(offsets + step) - here for step in _STEP * np.eye(bands)]) / _STEP
        slopes -= slopes.mean(0)  # a shift of all bands cannot be told from another selection
        pull = slopes.sum(1) - (offsets - start) / _PRIOR_WIDTH**2
        step = np.linalg.solve(slopes @ slopes.T + np.eye(bands) / _PRIOR_WIDTH**2, pull)
        offsets = max((offsets + length * step for length in (0, 0.5, 1, 2, 4)), key=objective)
    gain = objective(offsets) - log_p(none).sum()
    return offsets if gain > _CLEAR_GAIN + bands / 2 else none
