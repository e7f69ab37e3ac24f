"""Mixtures against SciPy's truncated normal and dense grids."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid
from scipy.signal import find_peaks
from scipy.stats import norm

from photoz_torch import Mixture, PhotozError

GRID = np.linspace(0, 7, 28_001)


def random_mixtures(components, dtype=float, rows=40):
    rng = np.random.default_rng(components)
    shape = rows, components
    parts = (
        rng.dirichlet(np.full(components, 0.5), rows),
        rng.uniform(0, 1.7, shape) ** 2,
        10 ** rng.uniform(-1.8, -0.4, shape),
    )
    return Mixture(*(part.astype(dtype) for part in parts))


def dense(pdf):
    density = np.array(
        [
            w @ norm.pdf(GRID, m[:, None], s[:, None])
            for w, m, s in zip(pdf.weights, pdf.means, pdf.sigmas, strict=True)
        ]
    )
    return density / np.trapezoid(density, GRID)[:, None]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("components", [1, 2, 30])
def test_against_a_dense_grid(components, dtype):
    pdf = random_mixtures(components, dtype)
    density = dense(pdf)
    cdf = cumulative_trapezoid(density, GRID, initial=0)
    at = np.random.default_rng(0).integers(12_000, size=len(pdf))
    rows, z = np.arange(len(pdf)), GRID[at]
    assert_allclose(pdf.on_grid(GRID[::500]), density[:, ::500], rtol=1e-3, atol=1e-6)
    assert_allclose(pdf.pdf(z), density[rows, at], rtol=2e-3, atol=1e-6)
    assert_allclose(pdf.cdf(z), cdf[rows, at], atol=1e-4)
    assert_allclose(pdf.in_bins(GRID[::4000]), np.diff(cdf[:, ::4000]), atol=1e-4)
    mean = np.trapezoid(density * GRID, GRID)
    assert_allclose(pdf.mean(), mean, atol=1e-4)
    assert_allclose(
        pdf.std() ** 2, np.trapezoid(density * (GRID - mean[:, None]) ** 2, GRID), rtol=1e-3
    )
    assert_allclose(pdf.squared_integral(), np.trapezoid(density**2, GRID), rtol=1e-3)
    assert_allclose(
        pdf.crps(z), np.trapezoid((cdf - (z[:, None] <= GRID)) ** 2, GRID), rtol=0.02, atol=1e-3
    )
    assert_allclose(pdf.pdf(pdf.mode()), density.max(1), rtol=0.01)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 3e-5)])
@pytest.mark.parametrize("components", [1, 2, 5, 48])
def test_quantiles_invert_the_cdf(components, dtype, tolerance):
    pdf, levels = (
        random_mixtures(components, dtype, rows=3000),
        [0.001, 0.025, 0.16, 0.5, 0.84, 0.999],
    )
    for level, z in zip(levels, pdf.quantile(levels).T, strict=True):
        assert_allclose(pdf.cdf(z), level, atol=tolerance)


@pytest.mark.parametrize("components", [2, 3])
def test_peaks_are_the_prominent_maxima(components):
    pdf = random_mixtures(components)
    peaks = pdf.peaks()
    assert_allclose(peaks.probability.sum(1), 1)
    assert (np.diff(peaks.probability) <= 0).all()
    agree = []
    for density, found in zip(dense(pdf), peaks.z, strict=True):
        log_density = np.log(np.pad(density, 1) + 1e-300)
        expected = GRID[
            find_peaks(log_density, np.log(1e-3 * density.max()), prominence=np.log(2))[0] - 1
        ]
        found = np.sort(found[np.isfinite(found)])
        agree.append(len(found) == len(expected) and np.allclose(found, expected, atol=2e-3))
    assert (
        np.mean(agree) >= 0.9
    )  # a valley is only sampled, so one of borderline depth may be passed over
    assert pdf.has_several_peaks().tolist() == (peaks.probability[:, 1] >= 0.1).tolist()


def test_the_highest_peak_need_not_be_the_most_probable():
    peaks = Mixture(np.array([[0.3, 0.7]]), np.array([[0.5, 2.0]]), np.array([[0.01, 0.1]])).peaks()
    assert_allclose(
        [*peaks.mode, *peaks.z[0, :2], *peaks.probability[0]], [0.5, 2, 0.5, 0.7, 0.3, 0], atol=1e-6
    )


def test_far_tails_stay_finite_in_log_space():
    pdf = Mixture(np.ones((1, 1)), np.ones((1, 1)), np.full((1, 1), 1e-3))
    assert_allclose(pdf.log_pdf(3.0), norm.logpdf(3, 1, 1e-3))
    assert pdf.pdf(-0.1) == 0 == pdf.cdf(-0.1)


def test_misuse_is_explained():
    with pytest.raises(PhotozError, match="on_grid"):
        random_mixtures(2).pdf(GRID)
    with pytest.raises(PhotozError, match="between 0 and 1"):
        random_mixtures(2).quantile(50)
