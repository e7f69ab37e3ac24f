"""How the zero points of new spectra differ from those that a model was trained on."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from photoz_torch.fitted import Options, Predictor
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features
from photoz_torch.photometry.mismatch import offsets_by_colors

log = logging.getLogger(__name__)

type LogLikelihood = Callable[[np.ndarray], np.ndarray]  # of each row, given the offsets

_LEAST_ROWS, _MOST_ROWS = 20, 1500
_STRAY_SHARE = 0.01  # of a flat p(z), so that outliers do not pull on the fit
_PRIOR_WIDTH = 0.05  # mag, about the first guess
_ONE_BAND = (0.04, 0.08, 0.15, 0.25, 0.4)  # mag, either way, as further first guesses
_COST_OF_GUESS = 30.0  # nats a mag, so that of two that fit alike the simpler is taken
_STEP = 0.003  # mag, for derivatives
_ITERATIONS = 5
_SELECTION_CELLS, _SELECTION_WIDTH = 10, 3.0  # the width of the prior on ln(chance) in each cell
_CLEAR_GAIN = 5.0  # nats, beyond the half that each band gains by chance
# A selection by redshift leaves rows in the tails of p(z), where any model is a little wrong. On
# SDSS, offsets that made up for that gained under this share of what the selection did.
_SHARE_OF_SELECTION = 0.12
_SELECTED = 0.15  # nats a row. Spectra that are not selected gained up to 0.1
_IN_DOUBT = (
    "The new spectra have other colours than the old ones, but a selection by redshift could "
    "explain that, so the zero points stay. If they do differ, state them with data.ab_offsets."
)


def find_offsets(
    model: Predictor, features: Features, z: np.ndarray, options: Options
) -> np.ndarray:
    """Each band's magnitudes less those of the model's training set. All 0 unless that is clear.

    The colours give a first guess, and the likelihood of the redshifts refines it. Only rows like
    the old ones count: elsewhere the model is wrong whatever the zero points are. Spectra are often
    selected by redshift, so offsets must explain what no such selection can.
    """
    guess = offsets_by_colors(features, model.coverage)
    if not len(guess):
        return guess
    low, high = model.density.redshifts.quantiles[[0, -1]]
    outside = model.shifted(model.feature_set.shift(guess)).coverage.outside(features)
    alike = np.flatnonzero((low <= z) & (z <= high) & ~outside)
    if len(alike) < max(_LEAST_ROWS, len(z) / 2):
        return np.zeros(len(guess))
    rows = alike[:: len(alike) // _MOST_ROWS + 1]
    features, z = features[rows], z[rows]
    floor = np.log(_STRAY_SHARE / (high - low + 1e-9))

    def pdf_with(offsets: np.ndarray) -> Mixture:
        # A copy of the rows, or each of some hundred encodings would stay in their cache.
        return model.density.shifted(model.feature_set.shift(offsets)).pdf(
            replace(features), options
        )

    def plain(offsets: np.ndarray) -> np.ndarray:
        return np.logaddexp(pdf_with(offsets).log_pdf(z), floor)

    def selected(offsets: np.ndarray) -> np.ndarray:
        pdf = pdf_with(offsets)
        return np.logaddexp(pdf.log_pdf(z), floor) + _selection_gain(pdf, z)

    # Without the errors that it expects, the model is a little off in any case.
    lacks_errors = np.isnan(features.mag_errors[:, model.error_slots]).mean(0) > 0.5
    iterations = 0 if lacks_errors.any() else _ITERATIONS
    offsets, gain = _refine(selected, _best_start(selected, guess), iterations)
    of_selection = max((selected(offsets) - plain(offsets)).sum(), 0)
    if gain <= _CLEAR_GAIN + len(guess) / 2 + _SHARE_OF_SELECTION * of_selection:
        if guess.any():
            log.warning(_IN_DOUBT)
        return np.zeros(len(guess))
    # To allow for a selection that is not there would only cost precision.
    return offsets if of_selection > _SELECTED * len(z) else _refine(plain, offsets, iterations)[0]


def _best_start(log_p: LogLikelihood, guess: np.ndarray) -> np.ndarray:
    """A selection by redshift changes the colours too, so one band's offset may fit better."""
    starts, bands = [np.zeros(len(guess)), guess], np.eye(len(guess))
    if guess.any():
        starts += [size * band for size in _ONE_BAND for band in (*bands, *-bands)]
    return max(starts, key=lambda x: log_p(x).sum() - _COST_OF_GUESS * np.abs(x).sum())


def _selection_edges(z: np.ndarray) -> np.ndarray:
    """Cells that are narrow where the redshifts are dense, and that resolve gaps among them."""
    shares = np.linspace(0, 1, _SELECTION_CELLS + 1)
    low, high = z.min() - 1e-6, z.max() + 1e-6
    return np.unique([*np.quantile(z, shares[1:-1]), *(low + shares * (high - low))])


def _selection_gain(pdf: Mixture, z: np.ndarray) -> np.ndarray:
    """What each row's log p(z) gains from the likeliest selection by redshift, less its prior.

    A selection keeps each cell of redshift with a chance of its own, and p(z) is renormalised.
    """
    from scipy.optimize import minimize  # late: prediction has no need of it

    edges = _selection_edges(z)
    cell, below, inside = np.searchsorted(edges, z), pdf.cdf(edges[0]), pdf.in_bins(edges)
    mass = np.column_stack([below, inside, 1 - below - inside.sum(1)]).clip(min=0)
    mass += _STRAY_SHARE / mass.shape[1]
    counts = np.bincount(cell, minlength=mass.shape[1])

    def cost(log_chance: np.ndarray) -> tuple[float, np.ndarray]:
        chance = np.exp(log_chance)
        kept, prior = mass @ chance, log_chance / _SELECTION_WIDTH**2
        value = np.log(kept).sum() - counts @ log_chance + prior @ log_chance / 2
        return value, chance * ((1 / kept) @ mass) - counts + prior

    best = minimize(cost, np.zeros(len(counts)), jac=True, method="L-BFGS-B", tol=1e-12).x
    penalty = np.square(best / _SELECTION_WIDTH).sum() / 2
    return best[cell] - np.log(mass @ np.exp(best)) - penalty / len(cell)


def _refine(log_p: LogLikelihood, start: np.ndarray, iterations: int) -> tuple[np.ndarray, float]:
    """The likeliest offsets, and the nats that they gain over none."""

    def objective(offsets: np.ndarray) -> float:
        return log_p(offsets).sum() - np.square((offsets - start) / _PRIOR_WIDTH).sum() / 2

    bands, offsets = len(start), start
    for _ in range(iterations):
        # Fisher's scoring, with the rows' own slopes for the curvature.
        here = log_p(offsets)
        slopes = np.array([log_p(offsets + step) - here for step in _STEP * np.eye(bands)]) / _STEP
        slopes -= slopes.mean(0)  # a shift of all bands cannot be told from another selection
        pull = slopes.sum(1) - (offsets - start) / _PRIOR_WIDTH**2
        step = np.linalg.solve(slopes @ slopes.T + np.eye(bands) / _PRIOR_WIDTH**2, pull)
        offsets = max((offsets + length * step for length in (0, 0.5, 1, 2, 4)), key=objective)
    return offsets, objective(offsets) - log_p(np.zeros(bands)).sum()
