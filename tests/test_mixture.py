"""Mixtures against SciPy's truncated normal and dense grids."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid
from scipy.signal import find_peaks
from scipy.stats import kstest, norm

from photoz_torch import Mixture, PhotozError
from photoz_torch.pdf.merging import merge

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


def test_crps_where_the_cut_takes_much():
    rng = np.random.default_rng(0)
    parts = (
        rng.dirichlet(np.ones(3), 40),
        rng.uniform(0, 0.1, (40, 3)),
        rng.uniform(0.03, 0.5, (40, 3)),
    )
    pdf, z = Mixture(*parts), rng.uniform(-0.1, 0.5, 40)
    cdf = cumulative_trapezoid(dense(pdf), GRID, initial=0)
    expected = np.trapezoid((cdf - (z[:, None] <= GRID)) ** 2, GRID) + (-z).clip(0)
    assert_allclose(pdf.crps(z), expected, rtol=0.02)
    # Without a cut, a Gaussian's is known (Gneiting & Raftery 2007).
    single = Mixture(np.ones((40, 1)), *(part[:, :1] for part in parts[1:]), -np.inf)
    t = (z - single.means[:, 0]) / single.sigmas[:, 0]
    known = t * (2 * norm.cdf(t) - 1) + 2 * norm.pdf(t) - np.pi**-0.5
    assert_allclose(single.crps(z), single.sigmas[:, 0] * known, rtol=1e-9)


def merged_into(pdf, count):
    parts = (torch.tensor(part.T) for part in (pdf.weights, pdf.means, pdf.sigmas))
    return Mixture(*(part.T for part in merge(*parts, count)), pdf.lower)


@pytest.mark.parametrize("seed", range(3))
def test_merging_keeps_the_moments_and_the_shape_of_an_ensemble(seed):
    rng, member = np.random.default_rng(seed), random_mixtures(6)
    weights, means, sigmas = (
        np.tile(part, 4) for part in (member.weights, member.means, member.sigmas)
    )
    means = 1 + means + 0.2 * sigmas * rng.normal(size=means.shape)
    whole = Mixture(weights, means, sigmas * rng.uniform(0.9, 1.1, means.shape), -np.inf)
    merged = merged_into(whole, 12)
    assert merged.components == 12
    assert_allclose(merged.moments(), whole.moments(), rtol=1e-9)
    density = dense(whole)
    mismatch = np.square(dense(merged) - density).sum(1) / np.square(density).sum(1)
    assert mismatch.mean() < 5e-4 and mismatch.max() < 0.01


def test_merging_copes_with_repeats_and_gaps():
    weights = np.array([[0.5, 0.5, 0, 0], [np.nan] * 4])
    merged = merged_into(Mixture(weights, np.ones((2, 4)), np.full((2, 4), 0.1)), 3)
    assert_allclose(merged.quantile([0.5, norm.cdf(1)]), [[1, 1.1], [np.nan] * 2])
    assert_allclose(merged.peaks().probability, [[1, 0, 0], [np.nan] * 3])


def test_a_row_of_nan_gives_nan_throughout():
    pdf = random_mixtures(3).spread_over(np.arange(41) != 7)
    results = pdf.cdf(1), pdf.pdf(1), pdf.crps(1), pdf.squared_integral(), pdf.std(), pdf.mode()
    on_points = (
        pdf.on_grid([-1, 1]),
        pdf.in_bins([0, 1, np.inf]),
        pdf.quantile([0.1]),
        pdf.peaks()[2],
    )
    is_nan = np.isnan(np.column_stack([*results, *on_points]))
    assert is_nan[7].all() and not np.delete(is_nan, 7, 0).any()
    assert_allclose(np.delete(on_points[1], 7, 0).sum(1), 1)


def test_far_quantiles_in_single_precision():
    pdf, levels = Mixture(*np.float32([[[1]], [[1]], [[0.1]]])), [1e-8, 1e-6, 1 - 1e-8]
    assert_allclose(pdf.quantile(levels)[0], norm.ppf(levels, 1, 0.1), rtol=1e-5)


@pytest.mark.parametrize("components", [4, 12, 48])
def test_a_summary_does_not_depend_on_the_other_rows(components):
    pdf = random_mixtures(components, np.float32, rows=5000)

    def summary(pdf):
        *moments_and_quantiles, peaks = pdf.summary([0.025, 0.5, 0.975])
        return np.column_stack([*moments_and_quantiles, *peaks])

    whole = summary(pdf)
    for rows in (slice(777, 1500), slice(3, 4)):
        np.testing.assert_array_equal(summary(pdf[rows]), whole[rows])


def test_redshifts_from_fits_and_parameters_that_are_changed():
    pdf, z = random_mixtures(3), np.linspace(0.1, 2, 40)
    assert_allclose(pdf.cdf(z.astype(">f8")), pdf.cdf(z))
    wider = Mixture(pdf.weights, pdf.means, 2 * pdf.sigmas)
    pdf.sigmas *= 2
    assert_allclose(pdf.std(), wider.std())


def test_torchs_deterministic_mode():
    torch.use_deterministic_algorithms(True)
    try:
        pdf = merged_into(random_mixtures(20, np.float32, rows=3000), 12)
        assert np.isfinite(pdf.summary([0.1, 0.5])[2]).all()
    finally:
        torch.use_deterministic_algorithms(False)


def test_samples_follow_the_pdf():
    pdf = random_mixtures(5, np.float32, rows=6)
    drawn = pdf.sample(4000, random_state=0)
    assert drawn.shape == (6, 4000) and drawn.min() >= 0
    for row, values in enumerate(drawn):
        cdf = cumulative_trapezoid(pdf[row].on_grid(GRID)[0], GRID, initial=0)
        assert kstest(values, lambda z, cdf=cdf: np.interp(z, GRID, cdf)).pvalue > 1e-3
    assert_allclose(pdf.sample(random_state=1), pdf.sample(1, random_state=1)[:, 0])
    with_gap = pdf[:2].spread_over(np.array([True, False, True]))
    assert np.isnan(with_gap.sample()).tolist() == [False, True, False]


def test_a_blend_is_the_mean_of_whole_densities():
    parts = random_mixtures(3), random_mixtures(4)
    shares = np.random.default_rng(0).dirichlet([1, 1], 40)
    grid = GRID[::100]
    expected = shares[:, :1] * parts[0].on_grid(grid) + shares[:, 1:] * parts[1].on_grid(grid)
    assert_allclose(Mixture.blend(parts, shares).on_grid(grid), expected, atol=1e-7)
    assert Mixture.blend(parts, shares, 5).components == 5


def test_it_draws_and_describes_itself():
    pdf = Mixture(np.array([[0.75, 0.25]]), np.array([[1.0, 2.0]]), np.array([[0.1, 0.001]]))
    ax = pdf.plot(Figure().subplots(), z_true=1.1)
    z, density = ax.lines[0].get_data()
    assert np.trapezoid(density, z) == pytest.approx(1, abs=0.1)
    assert density.max() == pytest.approx(0.25 * norm.pdf(0, 0, 0.001), rel=0.01)
    assert ax.lines[1].get_xdata()[0] == 1.1
    assert "1 row of 2" in repr(pdf) and "peaks at 1.000 (75%) and 2.000 (25%)" in repr(pdf)
    assert repr(random_mixtures(3)).count("\n") == 6 and "0 rows" in repr(pdf[:0])
    with pytest.raises(PhotozError, match="at most 20"):
        random_mixtures(3).plot(ax)
