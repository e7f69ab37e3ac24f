import numpy as np
import pytest
import torch
from conftest import rows_of, small_models
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm

from photoz_torch import Flag, MixtureEnsemble, Photometry
from photoz_torch.nn import MixtureNetwork


@pytest.fixture(scope="module")
def trained(galaxies):
    train, test = rows_of(galaxies.all, slice(3000)), rows_of(galaxies.all, slice(3000, None))
    return MixtureEnsemble().fit(train, train["redshift"]), test


@pytest.mark.parametrize("lowest", [0.01, -1])
def test_the_likelihood_and_the_cdf_against_scipy(lowest):
    generator = torch.Generator().manual_seed(0)
    network = MixtureNetwork(3, np.array([lowest, 0.1, 1.0]), 2, 3, hidden=8).requires_grad_(False)
    x, z = torch.randn(2, 20, 3, generator=generator), torch.rand(2, 20, generator=generator)
    found = network(x)
    weights, parts = found.logits.softmax(1).numpy(), norm(found.means, found.log_sigmas.exp())
    kept = (weights * parts.sf(0 if lowest > 0 else -np.inf)).sum(1)
    density, above = ((weights * f(z[:, None])).sum(1) / kept for f in (parts.pdf, parts.sf))
    assert_allclose(found.log_prob(z), np.log(density), atol=1e-5)
    assert_allclose(found.cdf(z), 1 - above, atol=1e-5)


def test_defaults_are_calibrated_on_real_galaxies(trained):
    model, test = trained
    columns, pdf = model.predict_all(test)
    assert kstest(pdf.cdf(test["redshift"]), "uniform").statistic < 0.04
    assert np.std(columns["z_phot"] - test["redshift"]) < 0.021
    assert_allclose(pdf.cdf(columns["z_q16"]), 0.16, atol=1e-4)
    assert_array_equal(columns["z_phot"], columns["z_median"])
    assert columns["z_q025"].min() >= 0


@pytest.mark.parametrize("lost", ["u", "g", "z", "gr"])
def test_a_missing_band_widens_a_calibrated_pdf(trained, lost):
    model, test = trained
    columns, pdf = model.predict_all(test | {band: np.full(len(test["r"]), -99.0) for band in lost})
    assert (columns["flags"] & Flag.MISSING_BAND).all()
    assert np.median(columns["z_err"]) > np.median(model.predict_pdf(test).std())
    assert 0.62 < np.mean(np.abs(pdf.cdf(test["redshift"]) - 0.5) < 0.3413) < 0.76


def test_missing_errors_are_flagged_and_calibrated(trained):
    model, test = trained
    columns, pdf = model.predict_all(
        test | {f"err_{band}": np.zeros(len(test["r"])) for band in "ugriz"}
    )
    assert (columns["flags"] & Flag.MISSING_ERROR).all()
    assert 0.62 < np.mean(np.abs(pdf.cdf(test["redshift"]) - 0.5) < 0.3413) < 0.76


def test_two_known_branches_come_back_as_peaks():
    rng = np.random.default_rng(0)
    x = rng.random((3000, 1))
    z = x[:, 0] + np.where(rng.random(3000) < 0.7, 0.5, 2.5) + 0.05 * rng.normal(size=3000)
    columns = MixtureEnsemble(2, components=4, layers=2).fit(x, z).predict_columns([[0.5]])
    found = [columns[name][0] for name in ("z_peak1", "z_peak2", "p_peak1", "p_peak2")]
    assert_allclose(found, [1, 3, 0.7, 0.3], atol=0.05)
    assert columns["flags"][0] == Flag.SEVERAL_PEAKS


def test_gaps_and_extra_columns_in_training(galaxies):
    def with_hint(table):
        return table | {
            "u": np.where(table["id"] % 2, 99, table["u"]),
            "hint": np.sqrt(table["redshift"]),
        }

    model = small_models()["mixture_ensemble"].set_params(
        photometry=Photometry(extra=["hint"]), epochs=30
    )
    assert (
        np.std(
            model.fit(with_hint(galaxies.train), galaxies.z).predict(with_hint(galaxies.test))
            - galaxies.z_test
        )
        < 0.012
    )


def test_faint_objects_are_outside_a_bright_training_set(galaxies):
    bright, faint = (
        rows_of(galaxies.all, rows) for rows in (galaxies.all["r"] < 16.5, galaxies.all["r"] > 17)
    )
    model = small_models()["mixture_ensemble"].fit(bright, bright["redshift"])
    for table in (faint, faint | {"u": np.full(len(faint["u"]), np.nan)}):
        assert (model.predict_columns(table)["flags"] & Flag.OUTSIDE_COVERAGE).all()


def with_limit(table, band, limit):
    return table | {band: np.full(len(limit), 99.0), f"err_{band}": limit}


def test_a_loose_limit_is_as_good_as_a_gap_though_training_had_none(trained):
    model, test = trained
    limit = np.random.default_rng(0).uniform(15, 17, len(test["g"]))
    rows = rows_of(test | {"limit": limit}, test["g"] > limit)
    gap = model.predict_pdf(rows | {"g": np.full(len(rows["g"]), -99.0)})
    unseen = model.predict_pdf(with_limit(rows, "g", rows["limit"]))
    z = rows["redshift"]
    assert np.std(unseen.median() - z) < 1.1 * np.std(gap.median() - z)
    assert 0.62 < np.mean(np.abs(unseen.cdf(z) - 0.5) < 0.3413) < 0.76


@pytest.fixture(scope="module")
def dropouts():
    """Simulated: half the objects are distant, and only a faint u tells. All are well detected."""
    rng = np.random.default_rng(0)
    distant = rng.random(4000) < 0.5
    r = rng.uniform(19, 21, 4000)
    table = {"u": r + 3 * distant, "g": r, "r": r}
    table = {band: mag + 0.03 * rng.normal(size=4000) for band, mag in table.items()}
    table |= {f"err_{band}": np.full(4000, 0.03) for band in "ugr"}
    z = 1 + 2 * distant + 0.05 * rng.normal(size=4000)
    return MixtureEnsemble(2, components=4, layers=2, photometry=Photometry(bands="ugr")).fit(
        table, z
    )


def test_a_tight_limit_tells_what_a_gap_cannot(dropouts):
    rest = {"g": [20.0] * 3, "r": [20.0] * 3, "err_g": [0.03] * 3, "err_r": [0.03] * 3}
    table = rest | {"u": [-99, 99, 99], "err_u": [0, 22.3, 19.0]}
    gap, tight, loose = 1 - dropouts.predict_pdf(table).cdf(2.0)
    assert (
        gap == pytest.approx(0.5, abs=0.12) and tight > 0.9 and loose == pytest.approx(0.5, abs=0.2)
    )


def test_a_negative_flux_is_a_measurement(dropouts):
    rest = {"g": [10.0] * 2, "r": [10.0] * 2, "err_g": [0.28] * 2, "err_r": [0.28] * 2}
    photometry = dropouts.photometry_.respelled(flux_zero_point=22.5)
    features = dropouts.features(rest | {"u": [-0.5, 9.5], "err_u": [1.0, 1.0]}, photometry)
    columns, pdf = dropouts.predict_all(features)
    negative, positive = 1 - pdf.cdf(2.0)
    assert negative > 0.8 and positive < 0.2  # a gap gives 0.5
    assert not (columns["flags"] & (Flag.MISSING_BAND | Flag.MISSING_ERROR)).any()
