"""Catalogues without labels or spectra: stars, rare objects, and the evidence for a redshift."""

import json
import re
from copy import copy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from conftest import STELLAR_LOCUS, rows_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from photoz_torch import Flag, MixtureEnsemble, Photometry, PhotozError, explain, load, save
from photoz_torch.catalog import read_table
from photoz_torch.nn import MixtureNetwork
from photoz_torch.pdf import as_mixture
from photoz_torch.photometry import Features, read_features
from photoz_torch.photometry.measurements import to_flux
from photoz_torch.simulation import Simulator, simulator, synthetic_fluxes
from photoz_torch.simulation.populations import WITH_STARS
from photoz_torch.tomography import tomography
from photoz_torch.training.boosted import BoostedModule, Boosts

SDSS = [f"sdss2010-{band}" for band in "ugriz"]
FILTERS = f"data.filters=[{','.join(SDSS)}]"
CLASSES = ("p_galaxy", "p_qso", "p_star")


def with_stars(table, count, seed):
    """The first rows become stars of the same r magnitude."""
    rng, table = np.random.default_rng(seed), rows_of(table, slice(None))
    place = rng.uniform(0, len(STELLAR_LOCUS) - 1, count)
    colors = [np.interp(place, range(len(STELLAR_LOCUS)), each) for each in STELLAR_LOCUS.T]
    mags = -np.cumsum([0 * place, *colors], axis=0)
    for band, own in zip("ugriz", mags - mags[2] + table["r"][:count], strict=True):
        table[band][:count] = own + np.hypot(table[f"err_{band}"][:count], 0.015) * rng.normal(
            size=count
        )
    table["redshift"][:count] = 1e-4
    return table


@pytest.fixture(scope="module")
def raw(galaxies):
    table = with_stars(galaxies.train, 300, seed=0)
    return MixtureEnsemble(filters=SDSS, simulated_rows=60_000).fit(table)


@pytest.fixture(scope="module")
def new(galaxies):
    return with_stars(galaxies.test, 150, seed=1)


@pytest.fixture
def run(raw, new, catalogue, tmp_path):
    save(raw, tmp_path / "model.photoz")
    return "model.photoz", catalogue("new.csv", new)


def is_flagged(columns, flag):
    return columns["flags"] & flag > 0


def test_stars_are_found_without_labels(raw, new):
    columns = raw.predict_columns(new)
    called = is_flagged(columns, Flag.LIKELY_STAR)
    assert called[:150].mean() > 0.75 and called[150:].mean() < 0.03
    assert_array_equal(called, columns["p_star"] > 0.5)
    assert_allclose(sum(columns[name] for name in CLASSES), 1)
    assert raw.predictor_.classes.shares[2] == pytest.approx(0.2, abs=0.05)
    for misstate in (lambda x: x / 3, lambda x: 3 * x, lambda x: np.hypot(x, 0.05)):
        errors = {f"err_{band}": misstate(new[f"err_{band}"]) for band in "ugriz"}
        assert np.mean(raw.predict_columns(new | errors)["p_star"][150:] > 0.5) < 0.03


def test_priors_follow_bayes_rule_and_move_p_z(raw, new):
    before, priors = raw.predict_columns(new), {"galaxy": 0.3, "qso": 0.6, "star": 0.1}
    after = copy(raw).set_params(priors=priors).predict_columns(new)
    odds = np.transpose([before[name] for name in CLASSES]) * [*priors.values()]
    odds /= raw.predictor_.classes.shares
    assert_allclose(after["p_star"], odds[:, 2] / odds.sum(1), atol=1e-5)
    fewer_stars = copy(raw).set_params(priors={"star": 0.01})
    assert_array_equal(fewer_stars.predict(new), before["z_phot"])

    blue = {"u": 19.0, "g": 18.3, "r": 17.9, "i": 17.7, "z": 17.6}
    blue |= {f"err_{band}": 0.02 for band in "ugriz"}
    as_galaxy, as_quasar = (raw.predict_pdf(blue, given=x).median() for x in ("galaxy", "qso"))
    assert as_galaxy < 0.3 and as_quasar > 1.5 * as_galaxy
    quasars = Simulator(SDSS, raw.features(new), ["quasar"]).draw(300)
    usual, given = (raw.predict_pdf(quasars.features, given=x) for x in (None, "qso"))
    assert given.components == usual.components
    assert np.nanmean(given.log_pdf(quasars.z) - usual.log_pdf(quasars.z)) > 0.2


def test_n_z_leaves_the_stars_out(raw, new):
    (mixed,), (clean,) = (
        tomography(raw, table, [0, 5]).bins for table in (new, rows_of(new, slice(150, None)))
    )
    assert mixed.rows == pytest.approx(clean.rows, abs=40)


def test_a_row_that_nothing_explains_is_flagged_despite_its_gaps(raw, new):
    """Gaussians in colour cannot judge such rows."""
    table = rows_of(new, slice(150, None)) | {"u": np.full(450, np.nan)}
    odd = table | {"r": table["r"] + 0.35, "i": table["i"] - 0.35}
    unseen = ~raw.coverage_.outside(raw.features(odd))
    flagged = is_flagged(raw.predict_columns(odd), Flag.OUTSIDE_COVERAGE)
    assert unseen.sum() > 50 and flagged[unseen].mean() > 0.8
    assert is_flagged(raw.predict_columns(table), Flag.OUTSIDE_COVERAGE).mean() < 0.03
    some = raw.predict_columns(rows_of(odd, slice(7, 40)))
    assert_array_equal(is_flagged(some, Flag.OUTSIDE_COVERAGE), flagged[7:40])


def test_fine_tuning_keeps_the_classes_at_new_zero_points(raw, new):
    moved = new | {"g": new["g"] + 0.2}
    tuned = MixtureEnsemble(epochs=2).fit(moved, moved["redshift"], init_from=raw)
    assert tuned.offsets_["g"] == pytest.approx(0.2, abs=0.06)
    before, after = raw.predict_columns(new), tuned.predict_columns(moved)
    assert np.mean((before["p_star"] > 0.5) == (after["p_star"] > 0.5)) > 0.9
    assert is_flagged(after, Flag.OUTSIDE_COVERAGE).mean() < 0.08


def test_p_above_is_the_chance_of_no_star_beyond_that_redshift(photoz, run):
    said = photoz("predict", *run, "-o", "z.fits", "--p-above", "0.1,6", "--mixture")
    found = read_table("z.fits")
    weights, means, sigmas = (
        np.array(found[f"pdf_{name}"].to_pylist()) for name in ("weights", "means", "sigmas")
    )
    above, whole = ((weights * norm.sf(z, means, sigmas)).sum(1) for z in (0.1, 0))
    assert_allclose(
        found["p_above_0.1"], (1 - found["p_star"].to_numpy()) * above / whole, atol=1e-4
    )
    assert np.median(found["p_above_6"]) < 1e-3
    clean = np.sum(found["flags"].to_numpy() == Flag.SIMULATION_ONLY)
    assert clean > 300 and f"{clean} have no flag but 1024" in said
    assert "simulation_only" not in said
    one = photoz("predict", "sdss", "u=19.9", "g=17.95", "r=16.95", "i=16.5", "--p-above", "0.1")
    assert "p_above_0.1" in one
    assert "give redshifts" in photoz.fails("predict", *run, "-o", "a.csv", "--p-above", "far")
    assert "p_above" in photoz.fails("predict", *run, "-o", "a.csv", "--p-above", "nan")


def test_p_above_knows_the_models_range(galaxies):
    model = MixtureEnsemble(epochs=3).fit(galaxies.train, galaxies.z, z_range=(0, 0.15))
    columns = model.predict_columns(galaxies.test, p_above=[0.1])
    assert np.all(columns["p_above_0.1"] >= columns["p_beyond"] - 1e-6)
    assert columns["p_above_0.1"].mean() == pytest.approx(np.mean(galaxies.z_test > 0.1), abs=0.06)
    with pytest.raises(PhotozError, match="cannot give p_above_6"):
        model.predict_columns(galaxies.test, p_above=[6])


def test_the_loss_undoes_a_boost():
    """Against the integral of p(z) times the boost, on a grid."""
    network = MixtureNetwork(3, np.linspace(0.1, 9, 50), members=1, components=4)
    boosts, x = Boosts(np.array([0, 3, 6.0]), np.array([1, 20, 4.0])), torch.randn(5, 3)
    z, grid = np.array([0.5, 2, 4, 7, 8]), np.linspace(0, 200, 200_001)
    pdf = as_mixture(network, x.T)
    expected = pdf.log_pdf(z) - np.log(np.trapezoid(pdf.on_grid(grid) * boosts.at(grid), grid))
    found = BoostedModule(network, boosts).log_likelihood(network(x), torch.tensor(z).float()[None])
    assert_allclose(found[0].detach(), expected, atol=2e-3)


@pytest.mark.slow
def test_galaxies_that_have_left_the_reference_band_are_found():
    bands = {band: f"lsst2023-{band}" for band in "griz"}
    bands |= {f"f{band}": f"roman_wfi_f{band}" for band in (106, 129, 158, 184, 213)}
    filters = [*bands.values()]
    survey = Simulator.for_depths(filters, dict.fromkeys(bands, 27.5)).draw(4000)
    model = MixtureEnsemble(filters=filters, photometry=survey.photometry)
    model.fit(survey.table())

    rng, rest, z = (
        np.random.default_rng(0),
        np.geomspace(100, 30_000, 3000),
        np.linspace(7, 12, 100),
    )
    flux = to_flux(np.array(25.0)) * synthetic_fluxes(rest, rest > 1216, filters, z, False)
    table, error = {}, np.full(len(z), to_flux(np.array(27.5)) / 5)
    for band, own in zip(bands, flux.T, strict=True):
        table |= {f"flux_{band}": own + error * rng.normal(size=len(z)), f"flux_err_{band}": error}
    columns = model.predict_columns(table, p_above=[6])
    wrong = abs(columns["z_phot"] - z) > 0.15 * (1 + z)
    assert wrong.mean() < 0.1 and np.mean(columns["p_above_6"] > 0.5) > 0.85
    ordinary = model.predict_columns(survey.table(), p_above=[6])["p_above_6"]
    assert ordinary.sum() == pytest.approx(np.sum(survey.z > 6), rel=0.5, abs=5)


@pytest.mark.slow
def test_labels_without_stars_gain_that_class(galaxies):
    table = with_stars(galaxies.train, 300, seed=0)
    known = rows_of(table, slice(300, 500))
    labels = np.where(known["g"] - known["r"] < 0.8, "blue", "red")
    model = MixtureEnsemble(filters=SDSS, simulated_rows=60_000, tolerance=0)
    model.fit(known, known["redshift"], classes=labels, target=table)
    columns = model.predict_columns(table)
    assert (
        np.mean(columns["p_star"][:300] > 0.5) > 0.6 > 0.03 > np.mean(columns["p_star"][500:] > 0.5)
    )
    assert np.mean(((columns["p_red"] > 0.5) == (table["g"] - table["r"] >= 0.8))[500:]) > 0.85


def test_stars_among_the_spectra_teach_the_simulation(train, catalogue, galaxies, monkeypatch):
    monkeypatch.setattr(simulator, "STEPS_ON_COLORS", 10)
    monkeypatch.setattr(simulator, "STEPS_ON_SPECTRA", 2)
    path = catalogue("a.csv", with_stars(rows_of(galaxies.train, slice(400)), 160, seed=0))
    options = "model.simulated_rows=2000", "model.epochs=2", "report=false"
    found = train("data=file", f"data.path={path}", FILTERS, *options)
    assert found["model"]["classes"]["shares"][2] == pytest.approx(0.4, abs=0.08)
    assert found["model"]["simulation"]["real_rows"] == pytest.approx(320, abs=5)  # no test row


def test_spectra_of_galaxies_do_not_dilute_the_targets_stars(galaxies):
    target = read_features(with_stars(galaxies.test, 300, seed=0), Photometry())
    rows = Features.concatenate(
        [read_features(rows_of(galaxies.train, slice(600)), Photometry()), target]
    )
    known = Simulator(SDSS, rows, WITH_STARS, ruled_out={"star": np.arange(1200) < 600})
    known.calibrator(0).fit_shares()
    known.calibrator(0).fit(20)
    assert known.shares[2] == pytest.approx(0.5, abs=0.08)


def test_a_model_that_fails_its_test_rows_says_so_first(photoz, run, new, catalogue):
    wrong = catalogue(
        "wrong.csv", rows_of(new | {"redshift": new["redshift"] + 2}, slice(150, None))
    )
    said = photoz("evaluate", run[0], wrong, "-o", "checked")
    assert said.index("This model fails") < said.index("NMAD  ")
    concerns = json.loads(Path("checked/metrics.json").read_text())["concerns"]
    assert concerns[0].startswith("This model fails on its 450 test rows: 100% are outliers")
    assert re.search(
        r"Summary</h2>\s*<ul><li>This model fails", Path("checked/report.html").read_text()
    )
    assert "This model fails" not in photoz("evaluate", *run, "-o", "right")


def test_the_fits_add_up(raw, new):
    found = explain(raw, rows_of(new, [0, 200, 201]))
    assert [each.templates.likeliest for each in found] == ["star", "galaxy", "galaxy"]
    assert_array_equal([each.columns["z_phot"] for each in found], raw.predict(new)[[0, 200, 201]])
    for each in found:
        fits, measured = each.templates, each.features.measurements.flux[0]
        assert_allclose(fits.flux, fits.gain * measured, rtol=1e-4)
        for fit in fits.fits.values():
            pulls = (fits.flux - fit.model_flux) / fits.error
            assert fit.chi_squared == pytest.approx(np.sum(pulls**2))
        best = fits.fits[fits.likeliest]
        assert best.chi_squared + best.distortion < 20
        through_filters = synthetic_fluxes(best.wavelength, best.spectrum, SDSS)[0]
        assert_allclose(through_filters, best.model_flux, rtol=0.04)
        for density in (fits.with_prior, fits.without_prior):
            assert np.trapezoid(density, fits.z) == pytest.approx(1)
    assert found[1].templates.fits["galaxy"].z == pytest.approx(new["redshift"][200], abs=0.06)


def test_the_page_has_the_objects_that_were_asked_for(photoz, run, new, catalogue):
    names = np.array([f"<b>$J{number}" for number in range(600)], object)
    path = catalogue(
        "named.csv", new | {"name": names, "u": np.where(names == "<b>$J7", 99, new["u"])}
    )
    command = "explain", run[0], path, "--id", "NAME", "-o", "page.html", "--ids"
    photoz(*command, "<b>$J300,<b>$J7")
    page = Path("page.html").read_text()
    assert re.findall(r"<h2.*?>(.*?)</h2>", page)[:2] == ["&lt;b&gt;$J300", "&lt;b&gt;$J7"]
    assert page.count("best galaxy") == page.count("best qso") == page.count("best star") == 2
    assert len(list(Path("page_figures").iterdir())) == 4
    assert "exists" in photoz.fails(*command, "<b>$J7")
    assert "no row has the ID J1" in photoz.fails(*command, "<b>$J7,J1", "--overwrite")
    assert Path("page.html").read_text() == page
    assert "at most 200" in photoz.fails("explain", *run, "-o", "all.html")
    assert "--id" in photoz.fails("explain", *run, "--ids", "3", "-o", "all.html")
    assert ".html" in photoz.fails("explain", *run, "-o", "all.pdf")


@pytest.mark.parametrize("ids", [[11, 12], [11.0, 12.0], ["1.1e+01", "1.2e+01"], ["11", " 12"]])
def test_ids_are_found_however_they_are_written(ids, fitted, galaxies):
    table = pa.table(rows_of(galaxies.test, slice(2)) | {"id": ids})
    (found,) = explain(fitted["knn"], table, id="id", ids=[12])
    assert found.name == "12" and found.columns["z_phot"] == fitted["knn"].predict(table)[1]


def test_a_run_lends_its_nearest_spectra(photoz, train, catalogue, galaxies):
    train(
        "model=knn", "data=file", f"data.path={catalogue('a.csv', galaxies.train)}", "report=false"
    )
    table = rows_of(galaxies.test, slice(40))
    table["g"][0] = np.nan
    gap, *found = explain("run", table)
    assert gap.neighbors is None and explain(load("run"), table)[1].neighbors is None
    nearest = np.array([np.median(each.neighbors.z) for each in found])
    assert np.median(abs(nearest - table["redshift"][1:])) < 0.02
    assert np.isin(found[0].neighbors.z, galaxies.z).all()
    photoz("explain", "run", catalogue("b.csv", rows_of(table, slice(2))), "-o", "page.html")
    assert "The nearest training spectra" in Path("page.html").read_text()
