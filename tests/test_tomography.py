"""n(z), on made-up galaxies whose redshifts follow their colour."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import (
    BayesianMLPRegressor,
    MixtureEnsemble,
    NeighborsRegressor,
    Photometry,
    PhotozError,
    load,
)
from photoz_torch.catalog import read_table
from photoz_torch.evaluation.folds import FitArguments
from photoz_torch.tomography import HeldOut, tally, tomography
from photoz_torch.tomography.bias import Bias

EDGES = [0, 0.3, 0.5, 2]
PHOTOMETRY = Photometry(bands="gri")
OPTIONS = "data=file", "data.path=spectra.csv", "data.bands=[g,r,i]", "model=knn", "report=false"


def survey(rows, seed, faintest=22.0, offset=0.0):
    rng = np.random.default_rng(seed)
    color, r = rng.uniform(0.3, 1.7, rows), rng.uniform(18, faintest, rows)
    z = 0.4 * color + offset + rng.normal(0, 0.01 + 0.01 * (r - 18))
    i = r - 0.5 * color + rng.normal(0, 0.05, rows)
    return {"g": r + color, "r": r, "i": i, "redshift": z.clip(0.003), "w": rng.uniform(0, 2, rows)}


def fit(spectra):
    model = NeighborsRegressor(k=15, p=1, photometry=PHOTOMETRY).fit(spectra, spectra["redshift"])
    return model, HeldOut.cross_validated(model, spectra, spectra["redshift"])


@pytest.fixture(scope="module")
def trained():
    return fit(survey(800, 0))


def truths(model, table, result):
    z_phot = model.predict(table).astype(np.float32)
    return [table["redshift"][(z_phot >= x.low) & (z_phot < x.high)] for x in result.bins]


def test_the_stack_is_the_weighted_mean_of_every_rows_pdf(trained, monkeypatch):
    model, table = trained[0], survey(3000, 1)
    table["w"][:5], table["g"][5:8] = [0, -1, np.nan, np.inf, 0], np.nan
    monkeypatch.setattr(tally, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(tally, "LEAST_OF_A_BIN", 300)
    monkeypatch.setattr(NeighborsRegressor, "chunk_rows", 700)
    result = tomography(model, table, [0.2, 0.3, 0.31, 0.6], weight="w")
    table = rows_of(table, slice(8, None))
    z_phot, pdf = model.predict(table).astype(np.float32), model.predict_pdf(table)
    for part in result.bins:
        rows = (z_phot >= part.low) & (z_phot < part.high)
        grid = np.linspace(0, 3, 6001)
        density = np.average(pdf[rows].on_grid(grid), axis=0, weights=table["w"][rows])
        mean = np.trapezoid(grid * density, grid)
        width = np.trapezoid((grid - mean) ** 2 * density, grid) ** 0.5
        assert part.rows == rows.sum()
        assert_allclose([part.mean, part.width], [mean, width], atol=2e-4)
        assert np.trapezoid(result.z * part.nz, result.z) == pytest.approx(mean, abs=0.02)
        assert part.mean_error is None and part.realisations is None
    outside = np.sum((z_phot < 0.2) | (z_phot >= 0.6))
    counts = {"no positive weight": 5, "no redshift": 3, "z_phot outside the bins": outside}
    assert result.left_out == counts and "without errors" in result.concerns[0]


def test_bins_of_equal_numbers_hold_every_row(trained):
    result = tomography(trained[0], survey(3000, 2), 7)
    rows = [part.rows for part in result.bins]
    assert sum(rows) == 3000 and np.ptp(rows) <= 4
    assert rows == [len(z) for z in truths(trained[0], survey(3000, 2), result)]


def test_the_errors_cover_the_truth_over_many_training_sets():
    pulls, table = [], survey(6000, 3)
    for seed in range(8):
        model, spectra = fit(survey(400, 10 + seed))
        result = tomography(model, table, EDGES, spectra, realisations=2)
        for part, z in zip(result.bins, truths(model, table, result), strict=True):
            pulls.append((part.mean - z.mean()) / part.mean_error)
    assert 0.5 < np.sqrt(np.mean(np.square(pulls))) < 1.4


def test_errors_follow_the_spectra_and_not_the_catalogue(trained):
    def errors(model, spectra, rows):
        result = tomography(model, survey(rows, 4), EDGES, spectra, realisations=2)
        return np.array([part.mean_error for part in result.bins])

    usual = errors(*trained, 5000)
    assert (errors(*trained, 30_000) > 0.7 * usual).all()
    assert (errors(*fit(survey(100, 5)), 5000) > 2 * usual).all()


def test_new_spectra_correct_a_biased_model(trained):
    model, spectra, table = trained[0], survey(600, 6, offset=0.03), survey(4000, 7, offset=0.03)
    held_out = HeldOut.independent(model, spectra, spectra["redshift"])
    result = tomography(model, table, EDGES, held_out)
    for part, z in zip(result.bins, truths(model, table, result), strict=True):
        assert abs(part.stack.mean - z.mean()) > 0.02
        assert abs(part.mean - z.mean()) < min(3 * part.mean_error, 0.008)
        assert abs(part.weighted_spectra.mean - z.mean()) < 0.02
    wrong = HeldOut.independent(model, spectra, spectra["w"] / 20)
    assert "The model misses" in " ".join(wrong.concerns)
    assert not HeldOut.independent(model, survey(300, 1), survey(300, 1)["redshift"]).concerns
    with pytest.raises(PhotozError, match="trained the model"):
        HeldOut.independent(model, survey(800, 0), survey(800, 0)["redshift"])


def test_outliers_that_pdfs_exclude_are_put_where_the_spectra_find_them(trained):
    spectra, table = survey(3000, 11), survey(6000, 12)
    for rows in (spectra, table):
        rows["redshift"][::33] = 0.9
    model = BayesianMLPRegressor(3, max_rounds=3, photometry=PHOTOMETRY)
    model.fit(training := survey(500, 0, faintest=18.5), training["redshift"])
    spectra, table = (rows_of(rows, rows["r"] < 18.5) for rows in (spectra, table))
    held_out = HeldOut.independent(model, spectra, spectra["redshift"])
    result = tomography(model, table, [0, 0.5], held_out)
    (part,), (z,) = result.bins, truths(model, table, result)
    assert abs(part.stack.width - z.std()) > 2 * abs(part.width - z.std())
    assert abs(part.mean - z.mean()) < 2 * part.mean_error
    assert np.trapezoid(part.nz * (result.z > 0.7), result.z) == pytest.approx(0.03, abs=0.015)


def test_few_spectra_leave_the_tails_uncertain_and_not_the_core():
    spectra = survey(60, 13)
    spectra["redshift"][0] = 3
    model, held_out = fit(spectra)
    result = tomography(model, survey(2000, 14), [0, 0.4], held_out)
    cumulative = np.cumsum(result.bins[0].realisations, axis=1) * result.z[1]
    quartiles = np.array([np.interp([0.25, 0.75], row, result.z) for row in cumulative])
    assert result.bins[0].width_error > 0.05 and np.ptp(quartiles, axis=1).max() < 0.3
    assert cumulative[:, 1].max() < 0.1  # nothing piles up at z = 0


def test_a_faint_catalogue_is_unlike_bright_spectra_and_less_certain(trained):
    table = survey(3000, 8)
    alike = tomography(trained[0], table, EDGES, trained[1])
    model, spectra = fit(survey(800, 0, faintest=20.6))
    unlike = tomography(model, table, EDGES, spectra)
    for near, far in zip(alike.bins, unlike.bins, strict=True):
        assert near.unlike_spectra < 0.1 and 0.2 < far.unlike_spectra < 0.5
        assert far.mean_error > 1.5 * near.mean_error
    assert any("like no spectrum" in text for text in unlike.concerns)


def test_the_realisations_have_the_stated_moments_and_covariance(trained):
    result = tomography(trained[0], survey(3000, 9), [*EDGES, 3], trained[1], realisations=1500)
    *bins, empty = result.bins
    assert (empty.rows, empty.mean) == (0, None) and np.isnan(result.covariance[3]).all()
    means, widths = [], []
    for part in bins:
        assert part.realisations.min() >= 0
        assert_allclose(np.trapezoid(part.realisations, result.z), 1)
        assert np.trapezoid(part.nz * result.z, result.z) == pytest.approx(part.mean, abs=1e-4)
        means.append(np.trapezoid(part.realisations * result.z, result.z))
        squares = np.trapezoid(part.realisations * result.z**2, result.z)
        widths.append(np.sqrt(squares - means[-1] ** 2))
    stated = result.covariance[np.ix_([0, 1, 2, 4, 5, 6], [0, 1, 2, 4, 5, 6])]
    scale = np.sqrt(np.outer(stated.diagonal(), stated.diagonal()))
    assert_allclose(np.cov(means + widths) / scale, stated / scale, atol=0.12)
    assert_allclose(np.sqrt(stated.diagonal()[:3]), [part.mean_error for part in bins])


def test_the_bias_of_a_constant_has_the_error_of_a_mean():
    rng, rows = np.random.default_rng(0), 2000
    residuals = 0.5 + 2 * rng.standard_normal(rows)
    basis = np.column_stack([np.ones(rows), np.zeros(rows)])
    bias = Bias.fit(basis, residuals, np.ones(rows))
    assert bias.scale * bias.coefficients[0] == pytest.approx(residuals.mean(), abs=0.01)
    assert bias.scale * np.linalg.norm(bias.errors[0]) == pytest.approx(2 / rows**0.5, rel=0.08)


def test_the_ensemble_is_cross_validated_with_its_repeats_together(galaxies):
    twice = {name: np.tile(column[:300], 2) for name, column in galaxies.train.items()}
    model = NeighborsRegressor(k=5).fit(twice, twice["redshift"])
    spectra = HeldOut.cross_validated(model, twice, twice["redshift"], folds=3)
    assert np.std(spectra.estimates.z_phot - spectra.z) > 0.01  # a copy would be found exactly
    model = MixtureEnsemble(2, hidden=16, epochs=3).fit(twice, twice["redshift"])
    spectra = HeldOut.cross_validated(model, twice, twice["redshift"], folds=2)
    assert len({copy.random_state for copy in (model, *spectra.models)}) == 3
    assert all(part.mean_error > 0 for part in tomography(model, galaxies.test, 2, spectra).bins)


def read_nz(folder="nz"):
    return json.loads(Path(folder, "nz.json").read_text())


def test_the_command(train, photoz, catalogue):
    catalogue("spectra.csv", survey(700, 0))
    table = survey(2500, 1)
    for part in range(2):
        catalogue(f"tiles/{part}.fits", rows_of(table, slice(part, None, 2)))
    train(*OPTIONS)
    command = "nz", "run", "tiles", "--bins", "0,0.3,0.5,2", "--weight", "w", "--where", "r < 21.5"
    assert "fold 5 of 5" in photoz(*command, "-o", "nz")
    assert "fold 5 of 5" not in photoz(*command, "-o", "again")
    assert read_nz() == read_nz("again")
    assert "already holds" in photoz.fails(*command, "-o", "nz")

    model, cut = load("run"), rows_of(table, table["r"] < 21.5)
    expected = tomography(model, cut, EDGES, HeldOut.of_run(model, "run"), weight=cut["w"])
    for part, wanted in zip(read_nz()["bins"], expected.bins, strict=True):
        assert part["rows"] == wanted.rows
        assert part["mean"] == pytest.approx(wanted.mean, abs=0.3 * wanted.mean_error)
        assert part["mean_error"] == pytest.approx(wanted.mean_error, rel=0.15)
    assert Path("nz/nz.html").read_text().count("<img") == 3
    photoz("nz", "run", "tiles", "--bins", 2, "-o", "nz", "--overwrite")
    assert sorted(path.name for path in Path("nz").glob("nz_bin*")) == [
        "nz_bin1.hdf5",
        "nz_bin2.hdf5",
    ]

    photoz("evaluate", "run", "tiles", "--bins", "0,0.3,0.5,2", "-o", "check")
    checked = json.loads(Path("check/metrics.json").read_text())["test"]["bins"]
    rows = read_table("check/predictions.parquet").to_pandas()
    for part in checked:
        z = rows["z_spec"][(rows["z_phot"] >= part["low"]) & (rows["z_phot"] < part["high"])]
        assert part["bias"] == pytest.approx(part["mean"] - z.mean())
        assert abs(part["bias"]) < 3 * part["mean_error"]


def test_no_test_rows_redshift_reaches_the_correction(train, photoz, catalogue):
    spectra, tested = survey(400, 0), survey(200, 1)
    catalogue("spectra.csv", spectra)
    catalogue("survey.csv", survey(500, 2))
    for name, offset in (("a", 0), ("b", 0.2)):
        catalogue(f"{name}.csv", tested | {"redshift": tested["redshift"] + offset})
        train(*OPTIONS, f"data.test_path={name}.csv", "split.folds=3", folder=name)
        assert "fitting" not in photoz("nz", name, "survey.csv", "-o", f"nz_{name}")
    assert read_nz("nz_a")["bins"] == read_nz("nz_b")["bins"]
    assert (read_nz("nz_a")["spectra"], read_nz("nz_a")["folds"]) == (400, 3)


def test_a_model_without_its_run_states_no_errors(train, photoz, catalogue):
    catalogue("spectra.csv", survey(400, 0))
    catalogue("more.csv", survey(300, 1))
    catalogue("survey.csv", survey(500, 2))
    train(*OPTIONS)
    train(*OPTIONS, "model.k=5", folder="other")
    shutil.copy("other/model.photoz", "run/model.photoz")  # the spectra there are another model's
    assert "No held-out spectra" in photoz("nz", "run", "survey.csv", "-o", "nz")
    assert all(part["mean_error"] is None for part in read_nz()["bins"])
    photoz("nz", "run", "survey.csv", "-o", "new", "--spectra", "more.csv")
    assert all(part["mean_error"] > 0 for part in read_nz("new")["bins"])
    for options, message in (
        (("--spectra", "spectra.csv"), "trained the model"),
        (("--bins", "0,0.5,0.4"), "rising edges"),
        (("--bins", "0.5"), "rising edges"),
        (("--bins", "many"), "give edges"),
        (("--bins", "51"), "1 to 50"),
        (("--weight", "shear"), "no column 'shear'"),
        (("--where", "r > 99"), "no row is left"),
    ):
        assert message in photoz.fails("nz", "run", "survey.csv", "-o", "bad", *options)
    assert not Path("bad").exists()
    assert "no objects in bin 1" in photoz(
        "nz", "other", "survey.csv", "-o", "far", "--bins", "5,6"
    )
    Path("other/folds.npz").write_bytes(b"PK\x03\x04")
    assert "damaged" in photoz.fails("nz", "other", "survey.csv", "-o", "bad")


@pytest.mark.slow
def test_qp_and_rail_read_the_realisations(train, photoz, catalogue):
    import qp
    from rail.core.data import QPHandle

    catalogue("spectra.csv", survey(500, 0))
    catalogue("survey.parquet", pa.table(survey(900, 1)))
    train(*OPTIONS)
    photoz("nz", "run", "survey.parquet", "-o", "nz", "--bins", 3)
    bins, best = read_nz()["bins"], qp.read("nz/nz.hdf5")
    assert_allclose(best.mean().ravel(), [part["mean"] for part in bins], atol=5e-4)
    assert_array_equal(best.ancil["low"], [part["low"] for part in bins])
    drawn = QPHandle("samples", path="nz/nz_bin2.hdf5").read()
    z = np.linspace(0, 1.5, 3001)
    means = np.trapezoid(drawn.pdf(z) * z, z)
    assert drawn.npdf == 200 and means.std() == pytest.approx(bins[1]["mean_error"], rel=0.2)


def test_no_error_is_stated_for_a_bin_that_no_spectrum_resembles(trained):
    table = survey(2000, 15)
    table["i"] = table["i"] - (table["g"] - table["r"] > 1.2)
    result = tomography(trained[0], table, [0, 0.35, 2], trained[1])
    alike, unlike = result.bins
    assert alike.mean_error > 0 and alike.unlike_spectra < 0.1
    assert unlike.unlike_spectra > 0.5 and unlike.mean == unlike.stack.mean
    assert unlike.mean_error is None and unlike.realisations is None
    assert f"{unlike.unlike_spectra:.0%} of bin 2 is like no spectrum" in " ".join(result.concerns)
    assert np.isnan(result.covariance[1]).all() and result.covariance[0, 0] > 0


def test_the_command_writes_bins_with_and_without_errors(train, photoz, catalogue):
    table = survey(2000, 15)
    table["i"] = table["i"] - (table["g"] - table["r"] > 1.2)
    catalogue("spectra.csv", survey(500, 0)), catalogue("survey.csv", table)
    train(*OPTIONS)
    photoz("nz", "run", "survey.csv", "-o", "nz", "--bins", "0,0.35,2")
    assert [part["mean_error"] is None for part in read_nz()["bins"]] == [False, True]
    assert [path.name for path in Path("nz").glob("nz_bin*")] == ["nz_bin1.hdf5"]
    photoz("evaluate", "run", "survey.csv", "-o", "check", "--bins", "0,0.35,2")
    checked = json.loads(Path("check/metrics.json").read_text())["test"]["bins"]
    assert [part["mean_error"] is None for part in checked] == [False, True]


def test_the_folds_of_a_replaced_model_are_never_used(train, catalogue, monkeypatch):
    catalogue("spectra.csv", survey(300, 0))
    train(*OPTIONS)
    first, fit_folds = load("run"), FitArguments.fit_folds

    def while_training_again(*arguments, **more):
        monkeypatch.setattr(FitArguments, "fit_folds", fit_folds)
        catalogue("spectra.csv", survey(200, 1))
        train(*OPTIONS, "model.k=3", "overwrite=true")
        return fit_folds(*arguments, **more)

    monkeypatch.setattr(FitArguments, "fit_folds", while_training_again)
    assert {model.k for model in HeldOut.of_run(first, "run").models} == {first.k}
    assert {model.k for model in HeldOut.of_run(load("run"), "run").models} == {3}
    with pytest.raises(PhotozError, match="another model now"):
        HeldOut.of_run(first, "run")
