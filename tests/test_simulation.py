"""The simulator, against speclite, SciPy and sums over every cell."""

from dataclasses import replace

import numpy as np
import pytest
import speclite.filters
import torch
from astropy import units
from conftest import STELLAR_LOCUS
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.stats import multivariate_t

from photoz_torch import Photometry, PhotozError
from photoz_torch.photometry import Features, State, read_features
from photoz_torch.photometry.filters import load_filters
from photoz_torch.simulation import Simulator, kinds, likelihood, spectra, synthetic_fluxes
from photoz_torch.simulation.abundance import Z_STEP
from photoz_torch.simulation.population import DEGREES_OF_FREEDOM, Colors, magnitude_bins
from photoz_torch.simulation.populations import WITH_STARS
from photoz_torch.simulation.search import Candidates, Table

SDSS = [f"sdss2010-{band}" for band in "ugriz"]
WIDE_RANGE = ["galex-nuv", *SDSS, "odin-N673", "suprime-IB827", "Euclid-H", "wise2010-W2"]
DEPTHS = dict(zip("ugriz", (25.5, 26.5, 26.5, 26.0, 25.0), strict=True))


@pytest.fixture(scope="module")
def deep():
    return Simulator.for_depths(SDSS, DEPTHS, (19, 24))


def speclite_magnitudes(rest, per_frequency, z, names):
    """On a fine grid, and for a flux of 1 at magnitude 0."""
    observed = np.geomspace(1000, 60_000, 60_000)
    flux = np.interp(observed, rest * (1 + z), per_frequency) * 3631 * units.Jy
    per_wavelength = flux.to("erg/(s cm2 AA)", units.spectral_density(observed * units.AA))
    curves = map(speclite.filters.load_filter, names)
    return np.array(
        [curve.get_ab_magnitude(per_wavelength, observed * units.AA) for curve in curves]
    )


@pytest.mark.parametrize("seed", range(4))
def test_synthetic_magnitudes_agree_with_speclite(seed):
    rng, rest = np.random.default_rng(seed), np.arange(200, 60_000, 0.5)
    flux = (rest / 5000) ** rng.uniform(-1, 2) * (1 + (rest > 4000))
    for line in (3727, 5007, 6563):
        flux *= 1 + 10 * np.exp(-0.5 * ((rest - line) / 4) ** 2)
    for z in (0, *rng.uniform(0, 2, 3)):
        ours = synthetic_fluxes(rest, 1e-29 * flux, WIDE_RANGE, z, absorption=False)[0] * 1e29
        expected = speclite_magnitudes(rest, flux, z, WIDE_RANGE)
        assert_allclose(-2.5 * np.log10(ours), expected, atol=0.005)


def test_the_tables_agree_with_speclite():
    z, rest = torch.tensor([0.03, 0.4, 1.3, 2.9]), spectra.WAVELENGTH.double().numpy()
    log_flux = kinds.flux_tables(kinds.KINDS, load_filters(WIDE_RANGE), z)[0]
    for step, seen in enumerate((-spectra.optical_depth(z)).exp()):
        for kind in range(step, len(kinds.KINDS), 5):
            flux = (kinds.rest_spectra(kinds.KINDS)[kind] * seen).double().numpy() + 1e-12
            expected = speclite_magnitudes(rest, flux, float(z[step]), WIDE_RANGE)
            ours = -2.5 / np.log(10) * log_flux[kind, step].numpy()
            assert_allclose(ours[expected < 6], expected[expected < 6], atol=0.005)


def test_a_smooth_mode_changes_fluxes_as_it_would_the_spectrum():
    z, rest = 0.6, spectra.WAVELENGTH.numpy()
    slopes = kinds.flux_tables(kinds.KINDS, load_filters(SDSS), torch.tensor([z]))[1][12, 0]
    amounts = 0.01 * np.random.default_rng(0).normal(size=len(kinds.KNOTS))
    spectrum = kinds.rest_spectra(kinds.KINDS)[12].numpy()
    changed = spectrum * np.exp(np.interp(np.log(rest / spectra.V_BAND), kinds.KNOTS, amounts))
    before, after = (synthetic_fluxes(rest, each, SDSS, z)[0] for each in (spectrum, changed))
    assert_allclose(slopes[:, : len(amounts)].numpy() @ amounts, np.log(after / before), atol=2e-4)


def test_absorption_matches_the_measured_forest():
    def depth(z_gas):
        row = spectra.optical_depth(torch.tensor([(1 + z_gas) * 1216 / 1100 - 1]))[0]
        return np.interp(1100, spectra.WAVELENGTH, row)

    # The mean transmissions that quasars show.
    assert np.exp([-depth(z) for z in (2, 3, 4)]) == pytest.approx([0.88, 0.68, 0.40], abs=0.03)
    u, g, r = synthetic_fluxes([500, 9000], [1, 1], SDSS[:3], 3.6)[0]
    assert np.isnan(synthetic_fluxes([4000, 4800], [1, 1], SDSS)).all()
    assert u < 0.2 < 0.5 < g < 0.9 < r


@pytest.mark.parametrize(
    ("z", "rest"), [(1.0, 800), (2.5, 850), (2.5, 600), (3.5, 800), (5.5, 880)]
)
def test_the_lyman_continuum_is_that_of_inoues_absorbers(z, rest):
    """Their numbers by redshift and column density, integrated."""
    column = np.geomspace(1e12, 1e23, 2000)

    def absorbers(x, slope):
        share = column ** (1 - slope) * np.exp(-column / 1e21)
        absorbed = -np.expm1(-6.3e-18 * (rest * (1 + z) / 912 / x) ** 3 * column)
        return np.sum(share * absorbed) / np.sum(share)

    def by_redshift(x):
        forest = 500 * max(
            (x / 2.2) ** 0.2, (x / 2.2) ** 2.7, (5.7 / 2.2) ** 2.7 * (x / 5.7) ** 4.5
        )
        return forest * absorbers(x, 1.7) + 1.1 * max(x / 3, (x / 3) ** 2) * absorbers(x, 0.9)

    continuum = quad(by_redshift, rest * (1 + z) / 912, 1 + z)[0]
    observed = rest * (1 + z)
    # The lines absorb too: as much as for a source whose limit lies just at that wavelength, and
    # none for gas behind it, so a nearer source takes them out.
    depths = spectra.optical_depth(torch.tensor([z, observed / 913 - 1]))
    whole, lines = (
        np.interp(x, spectra.WAVELENGTH, y) for x, y in zip((rest, 913), depths, strict=True)
    )
    assert whole - lines == pytest.approx(continuum, rel=0.2)


def test_simulated_stars_lie_on_the_stellar_locus():
    stars = Simulator.for_depths(SDSS, DEPTHS, (17, 19), families=["star"]).draw(20_000)
    colors = np.diff(2.5 * np.log10(stars.true_flux.clip(1e-9)))
    assert not stars.z.any()
    for expected in STELLAR_LOCUS:
        alike = abs(colors[:, 1:3].sum(1) - expected[1:3].sum()) < 0.05  # in g - i
        assert np.all(abs(np.median(colors[alike], 0) - expected) < [0.3, 0.1, 0.1, 0.1]), expected


def test_stars_outnumber_galaxies_only_when_bright():
    """At a high Galactic latitude, their counts cross at about r = 20."""
    bright, faint = (
        Simulator.for_depths(SDSS, DEPTHS, (r - 0.2, r + 0.2), families=WITH_STARS).shares[2]
        for r in (17, 24)
    )
    assert 0.7 < bright < 0.97 and 0.01 < faint < 0.12


def test_boosts_multiply_the_numbers_of_their_slices():
    simulator = Simulator.for_depths(SDSS, DEPTHS, (18, 24), families=WITH_STARS)
    boosts = {"galaxy": np.linspace(1, 9, 15), "qso": 20, "star": [50, 50, 50, 0, 1, 2]}
    drawn = simulator.draw(40_000, boosts=boosts)
    expected = {label: x * boosts[label] for label, x in simulator.slice_shares.items()}
    total = sum(x.sum() for x in expected.values())
    for label, shares in expected.items():
        counts = np.bincount(drawn.slices[drawn.labels == label], minlength=len(shares))
        assert_allclose(counts / len(drawn.z), shares / total, rtol=0.1, atol=0.003)


def test_a_row_that_has_left_the_reference_band_is_as_bright_as_its_others(deep):
    real = deep.draw(2000).features
    noise, rows = Simulator(SDSS, real).survey.noise, real.measurements[:1]
    flux, error = np.array([[0, 0, 0, 0, 30.0]]), noise.typical[None]
    dropout = noise.magnitudes(replace(rows, flux=flux, error=error))
    assert 18.8 < dropout < 21.5  # z is 18.8, and r fainter than 26
    ordinary = noise.magnitudes(real.measurements) - real.reference_mag
    assert np.mean(abs(ordinary) < 0.02) > 0.97


def test_the_likelihood_is_students_t_in_colours(deep):
    """Bright objects, whose noise is even in log flux. The brightness drops out of colours."""
    rng, population = np.random.default_rng(0), deep.population
    mean, scatter = 0.05 * rng.normal(size=(1, 6, 5)), 0.06 * rng.normal(size=(1, 6, 5, 3))
    flux, error = np.exp(0.1 * rng.normal(size=5)), 0.005
    parts = flux[None], (error * flux[None]) ** 2, np.ones((1, 5)), np.zeros(1)
    rows = likelihood.Observed(*(torch.tensor(part).float() for part in parts))
    colors = Colors(torch.tensor(mean).float(), torch.tensor(scatter).float())
    ours = likelihood.log_likelihood(population.bands, rows, colors)[0].detach().numpy()

    to_colors, noise = np.diff(np.eye(5), axis=0), error**2 + population.bands.floor[0].item() ** 2
    expected = []
    for centre, factors in zip(mean[0], scatter[0], strict=True):
        shape = to_colors @ (factors @ factors.T + noise * np.eye(5)) @ to_colors.T
        density = multivariate_t(to_colors @ centre, shape, DEGREES_OF_FREEDOM)
        expected.append(density.logpdf(to_colors @ np.log(flux)))
    assert np.ptp(expected) > 1
    assert_allclose(ours - ours.mean(), expected - np.mean(expected), atol=0.02)


def posterior(model, rows, bins):
    """(rows, kinds, steps), unnormalised, from every cell of galaxies and quasars."""
    parts = []
    for population, prior in zip(model.members, model.priors(), strict=True):
        cells = Colors(*(part.flatten(0, 1)[None] for part in population.all_colors()))
        each = [
            likelihood.log_likelihood(model.bands, rows.take([i]), cells) for i in range(len(bins))
        ]
        parts.append(torch.cat(each).view_as(prior[bins]) + prior[bins].log())
    return torch.cat(parts, 1)


@torch.no_grad()
def test_the_search_sums_as_every_cell_would_and_the_draws_follow_it(deep):
    drawn, model, generator = deep.draw(120, seed=3), deep.population, torch.Generator()
    rows = likelihood.Observed.of(drawn.features.measurements, deep.survey.noise)
    bins = magnitude_bins(model.view.magnitudes, rows.magnitude)
    log_p, tables = posterior(model, rows, bins), Table.all_of(model, bins)
    found = Candidates.joined([table.sample(rows, bins, 200, generator) for table in tables])
    error = found.log_weight.logsumexp(1) - log_p.logsumexp((1, 2))
    assert error.abs().median() < 0.1 and error.mean().abs() < 0.1

    cdf = log_p.logsumexp(1).softmax(1).cumsum(1).numpy()
    edges = np.expm1(Z_STEP * np.arange(1, cdf.shape[1] + 1))
    pit = np.array([np.interp(z, edges, row) for z, row in zip(drawn.z, cdf, strict=True)])
    assert np.mean(abs(pit - 0.5) < 0.34) == pytest.approx(0.68, abs=0.11)


def test_fainter_galaxies_are_more_distant_and_less_often_passive():
    medians, passive = [], []
    for magnitude in (17, 22, 25):
        drawn = Simulator.for_depths(SDSS, DEPTHS, (magnitude - 0.2, magnitude + 0.2), "i").draw(
            5000
        )
        medians.append(np.median(drawn.z))
        passive.append(np.mean(drawn.family == "passive"))
    assert medians == pytest.approx([0.11, 0.6, 1.15], rel=0.25)  # as redshift surveys find
    assert passive[0] > 0.25 > passive[1] > passive[2]


def test_draws_repeat_and_their_table_reads_back(deep):
    first, again, other = deep.draw(500, 1), deep.draw(500, 1), deep.draw(500, 2)
    assert_array_equal(first.features.measurements.flux, again.features.measurements.flux)
    assert not np.isin(first.z, other.z).any()
    read = read_features(first.table(), first.photometry).measurements
    assert_allclose(read.flux, first.features.measurements.flux)
    assert set(Simulator.for_depths(SDSS, DEPTHS, families=["quasar"]).draw(300).family) == {
        "quasar"
    }


def test_simulated_rows_have_the_catalogues_noise_limits_and_gaps(deep):
    rng, real = np.random.default_rng(0), deep.draw(6000).features
    rows = real.measurements
    unseen = (rows.flux < 3 * rows.error) & (np.arange(5) == 0)
    gap = (rng.random(rows.flux.shape) < 0.2) & (np.arange(5) == 4)
    rows = replace(
        rows,
        flux=np.select([unseen, gap], [0, np.nan], rows.flux),
        error=np.select([unseen, gap], [3 * rows.error, np.nan], rows.error),
        state=np.select([unseen, gap], [State.UNDETECTED, State.UNOBSERVED], rows.state),
    )
    drawn = Simulator(SDSS, Features.of(rows, real.feature_set)).draw(6000)
    ours = drawn.features.measurements
    assert unseen.mean() > 0.01
    assert_allclose(ours.undetected.mean(0), unseen.mean(0), atol=0.025)
    assert np.quantile(ours.error[ours.undetected], 0.9) < 1.2 * rows.error[unseen].max()
    assert_allclose(ours.unobserved.mean(0), gap.mean(0), atol=0.02)
    assert np.median(ours.error[ours.undetected]) == pytest.approx(
        np.median(rows.error[unseen]), 0.1
    )
    assert_allclose(np.nanmedian(ours.error, 0), np.nanmedian(rows.error, 0), rtol=0.15)
    pull = ((ours.flux - drawn.true_flux) / ours.error)[
        drawn.true_flux[:, 4] < 20 * ours.error[:, 4], 4
    ]
    assert np.median(abs(pull)) == pytest.approx(0.72, abs=0.12)  # as for Student's t


def offset(features, magnitudes):
    rows, factor = features.measurements, 10 ** (-0.4 * np.array(magnitudes))
    return Features.of(
        replace(rows, flux=rows.flux * factor, error=rows.error * factor), features.feature_set
    )


def test_calibration_finds_zero_points_and_understated_errors(deep):
    drawn, offsets = deep.draw(2000, 5), [0, 0, 0.1, 0, -0.08]
    features = offset(drawn.features, offsets)
    features.measurements.error[:] /= 1.6
    start = Simulator(SDSS, features)
    fitted = start.fitted_to_colors().fitted_to_spectra(
        np.where(np.arange(2000) < 300, drawn.z, np.nan)
    )
    assert_allclose(fitted.zero_points, offsets, atol=0.03)
    assert fitted.error_scales[[0, 4]] == pytest.approx(1.6, abs=0.3)
    assert not start.zero_points.any()


def test_exchanged_columns_are_refused(galaxies):
    table = galaxies.train | {"r": galaxies.train["i"], "i": galaxies.train["r"]}
    with pytest.raises(PhotozError, match="with r and i exchanged"):
        Simulator(SDSS, read_features(table, Photometry())).fitted_to_colors()


@pytest.mark.parametrize(("band", "size", "spectra"), [(1, 0.4, 0), (4, -0.54, 0), (0, -0.6, 40)])
def test_a_band_that_is_far_off_is_found(band, size, spectra, galaxies, monkeypatch):
    monkeypatch.setattr("photoz_torch.simulation.simulator.STEPS_ON_COLORS", 40)
    offsets = size * (np.arange(5) == band)
    features = offset(read_features(galaxies.train, Photometry()), offsets)
    z = np.where(np.arange(len(galaxies.z)) < spectra, galaxies.z, np.nan)
    fitted = Simulator(SDSS, features, WITH_STARS).fitted_to_colors(z=z)
    assert_allclose(fitted.zero_points, offsets, atol=0.2)  # the fit is a hurried one
    assert fitted.shares[0] > 0.97
