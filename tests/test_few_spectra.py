"""The ensemble with filters or a target, on real galaxies."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import rows_of
from numpy.testing import assert_array_equal
from torch import nn

from photoz_torch import Flag, MixtureEnsemble, Photometry, PhotozError, load, save
from photoz_torch.cli import settings
from photoz_torch.evaluation.metrics import point_metrics
from photoz_torch.evaluation.weights import TargetOverlap
from photoz_torch.photometry import read_features
from photoz_torch.photometry.filters import Filter
from photoz_torch.predict import default_grid
from photoz_torch.simulation import Simulator, load_filter, simulator
from photoz_torch.training import EnsembleModule

SDSS = [f"sdss2010-{band}" for band in "ugriz"]
FILTERS = f"data.filters=[{','.join(SDSS)}]"
TINY = {"filters": SDSS, "simulated_rows": 2000, "layers": 1, "hidden": 8, "epochs": 2}
TINY_OPTIONS = [f"model.{name}={value}" for name, value in TINY.items() if name != "filters"]


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(simulator, "STEPS_ON_COLORS", 3)
    monkeypatch.setattr(simulator, "STEPS_ON_SPECTRA", 2)


def photometry(table):
    return {name: column for name, column in table.items() if name != "redshift"}


def fainter(table, magnitudes):
    """With the same noise in flux."""
    errors = {f"err_{band}": table[f"err_{band}"] * 10 ** (0.4 * magnitudes) for band in "ugriz"}
    return table | errors | {band: table[band] + magnitudes for band in "ugriz"}


def nmad(model, table):
    return point_metrics(model.predict(table), table["redshift"])["nmad"]


@pytest.fixture(scope="module")
def unvalidated(galaxies):
    return MixtureEnsemble(filters=SDSS, simulated_rows=40_000).fit(photometry(galaxies.train))


def test_no_spectra_give_a_useful_model_that_says_so(unvalidated, galaxies, tmp_path):
    save(unvalidated, tmp_path / "model.photoz")
    model = load(tmp_path / "model.photoz")
    columns, pdf = model.predict_all(galaxies.test)
    assert_array_equal(columns["z_phot"], unvalidated.predict(galaxies.test))
    assert nmad(model, galaxies.test) < 0.025  # the control has 0.048
    assert 0.55 < np.mean(abs(pdf.cdf(galaxies.z_test) - 0.5) < 0.34) < 0.85
    assert (columns["flags"] & Flag.SIMULATION_ONLY).all()
    assert np.mean(columns["flags"] & Flag.OUTSIDE_COVERAGE > 0) < 0.06
    assert model.simulation_.spectra == 0


def test_fine_tuning_validates_the_rows_that_it_covers(unvalidated, galaxies):
    bright = rows_of(galaxies.train, galaxies.train["r"] < 17)
    model = MixtureEnsemble(epochs=3).fit(bright, bright["redshift"], init_from=unvalidated)
    alone = model.predict_columns(galaxies.test)["flags"] & Flag.SIMULATION_ONLY > 0
    assert alone[galaxies.test["r"] > 17.3].all() and alone[galaxies.test["r"] < 16.9].mean() < 0.1
    with pytest.raises(PhotozError, match="leave out init_from"):
        MixtureEnsemble(filters=SDSS).fit(bright, bright["redshift"], init_from=unvalidated)


@pytest.mark.slow
def test_a_few_bright_spectra_reach_faint_galaxies(galaxies):
    table = galaxies.all
    bright = rows_of(rows_of(table, table["r"] < 16.3), slice(60))
    faint = rows_of(table, table["r"] > 17.3)
    model = MixtureEnsemble(filters=SDSS, simulated_rows=80_000)
    model.fit(bright, bright["redshift"], target=photometry(faint))
    assert nmad(model, faint) < 0.7 * nmad(MixtureEnsemble().fit(bright, bright["redshift"]), faint)
    flags = model.predict_columns(faint)["flags"]
    assert (flags & Flag.SIMULATION_ONLY).all() and np.mean(
        flags & Flag.OUTSIDE_COVERAGE > 0
    ) < 0.06
    assert list(model.describe().stages) == ["pretraining", "network", "classes"]


def test_a_team_never_learns_of_the_redshifts_in_its_fold(hurried, galaxies, monkeypatch):
    trained, calibrate = [], EnsembleModule.calibrate

    def spy(self, *arguments):
        if self.network.trust is not None:  # not the classifier
            weights = self.network.body.weights[1].detach().clone()
            trained.append((self.trainer.datamodule.folds, weights))
        calibrate(self, *arguments)

    monkeypatch.setattr(EnsembleModule, "calibrate", spy)
    monkeypatch.setattr("photoz_torch.training.ensemble.LARGEST_GRADIENT", 1e9)  # it is shared
    z = np.where(np.arange(len(galaxies.z)) < 80, galaxies.z, np.nan)
    model = MixtureEnsemble(**TINY, noise=0).fit(galaxies.train, z)
    folds, weights = trained[0]
    assert sorted(folds.ravel()) == list(range(80))
    assert (model.simulation_.real_rows, model.simulation_.spectra) == (len(z), 80)
    z[folds[0]] = z[folds[0][::-1]]
    MixtureEnsemble(**TINY, noise=0).fit(galaxies.train, z)
    unchanged = (weights == trained[1][1]).flatten(1).all(1)
    assert unchanged.tolist() == [True] * 2 + [False] * 6


def test_the_grid_and_the_range_flag_reach_a_distant_target(hurried, galaxies):
    near = rows_of(rows_of(galaxies.train, galaxies.z < 0.15), slice(100))
    survey = Simulator.for_depths(SDSS, dict.fromkeys("ugriz", 25.0), (20, 22))
    drawn = survey.draw(1000)
    options = TINY | {"simulated_rows": 12_000}
    model = MixtureEnsemble(**options).fit(near, near["redshift"], target=drawn.features)
    assert default_grid(model)[-1] > np.quantile(drawn.z, 0.99)
    model.fit(near, near["redshift"], z_range=(0, 0.3), target=drawn.features)
    assert np.mean(model.predict_columns(drawn.features)["p_beyond"][drawn.z > 0.5] > 0.5) > 0.8


def own_network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.SiLU(), nn.Linear(8, outputs))


@pytest.mark.parametrize(
    "options",
    [
        {"photometry": Photometry(mag_err=None)},
        {"photometry": Photometry(mag=["%", "other_%"], extra=["size"])},
        {"photometry": Photometry(bands="gr"), "filters": [*map(load_filter, SDSS[1:3])]},
        {"network": own_network, "members": 3},
    ],
    ids=["no errors", "two types and an extra", "two curves", "own network"],
)
def test_other_inputs_and_networks_take_filters(options, hurried, galaxies, tmp_path):
    table = rows_of(galaxies.train, slice(60))
    table |= {f"other_{band}": table[band] + 0.1 for band in "ugriz"} | {"size": table["ra"]}
    table["g"][:5], table["r"][5:9] = 99, -99
    model = MixtureEnsemble(**TINY | options).fit(table, table["redshift"])
    save(model, tmp_path / "model.photoz")
    again = load(tmp_path / "model.photoz", network=options.get("network"))
    assert np.isfinite(model.predict(table)).all()
    assert_array_equal(again.predict(table), model.predict(table))


def test_a_targets_redshifts_are_never_read(hurried, train, catalogue, galaxies):
    spectra = "data=file", f"data.path={catalogue('a.csv', rows_of(galaxies.train, slice(150)))}"
    target = fainter(galaxies.test, 1.0)
    for name, table in (("with", target), ("without", photometry(target))):
        path = catalogue(f"{name}.csv", table)
        found = train(*spectra, FILTERS, *TINY_OPTIONS, f"weights.target={path}", folder=name)
    assert Path("with/model.photoz").read_bytes() == Path("without/model.photoz").read_bytes()
    assert found["test"]["target"]["simulation_only"] > 0.5
    assert any("rests on simulation alone" in text for text in found["concerns"])
    assert list(found["model"]["simulation"]["zero_points"]) == list("ugriz")
    assert "Fitted zero points" in Path("with/report.html").read_text()
    assert Path("with/figures/simulated_colors.png").exists()


def test_the_commands_without_spectra(hurried, photoz, train, catalogue, galaxies, monkeypatch):
    monkeypatch.setattr(settings, "ROWS_WITHOUT_SPECTRA", 1000)
    survey = catalogue("survey.fits", photometry(galaxies.all))
    data = "data=file", f"data.path={survey}", "data.redshift=null"
    found = train(*data, FILTERS, *TINY_OPTIONS, "selection.where=r < 17.5")
    assert found["validated"] is False and "test" not in found
    assert found["data"]["rows_read"] == len(galaxies.all["r"])
    assert found["data"]["rows_selected"] == pytest.approx(
        1000 * np.mean(galaxies.all["r"] < 17.5), 0.15
    )
    assert "unvalidated" in Path("run/report.html").read_text()
    assert "unvalidated" in photoz("predict", "run", survey, "-o", "z.csv")
    photoz("evaluate", "run", catalogue("spectra.csv", galaxies.test), "-o", "checked")
    checked = json.loads(Path("checked/metrics.json").read_text())
    assert checked["test"]["all"]["rows"] > 590 and checked["seen_in_training"] == 0
    assert "had no spectra" in photoz.fails("compare", "run", "checked", "-o", "both")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["data.redshift=null"], "give data.filters"),
        (["data.filters=[sdss2010-u]"], "1 filters for the 5 bands"),
        ([FILTERS.replace("2010-g", "201-g")], "nearest names are sdss2010-g"),
        ([FILTERS, "model=knn"], "choose model=mixture_ensemble"),
        ([FILTERS, "data.redshift=null", "split.folds=3"], "need data.redshift"),
    ],
)
def test_bad_options_are_refused_at_once(options, cause, photoz):
    assert cause in photoz.fails("train", *options)


def test_without_filters_a_target_changes_no_member(galaxies):
    plain, aimed = (
        MixtureEnsemble(epochs=2, tolerance=0).fit(galaxies.train, galaxies.z, target=target)
        for target in (None, fainter(galaxies.test, 2))
    )
    assert_array_equal(plain.predict(galaxies.test), aimed.predict(galaxies.test))


def test_spectra_vouch_only_for_their_like(galaxies):
    table = galaxies.all
    spectra = rows_of(rows_of(table, slice(3000)), table["r"][:3000] < 17)
    target = rows_of(table, slice(3000, None))
    weight, vouched = TargetOverlap.of(*(read_features(x, Photometry()) for x in (spectra, target)))
    assert vouched[target["r"] < 16.9].mean() > 0.97 and not vouched[target["r"] > 17].any()
    assert np.average(spectra["redshift"], weights=weight) == pytest.approx(
        target["redshift"][vouched].mean(), abs=0.004
    )


def test_the_expected_accuracy_has_errors_that_hold_the_truth(train, catalogue, galaxies):
    table = rows_of(galaxies.all, slice(6000, None))
    target = rows_of(table, table["u"] - table["r"] < 2.2)
    path = catalogue("a.parquet", rows_of(galaxies.all, slice(6000)))
    options = "model=knn", "data=file", f"data.path={path}", "report=false"
    found = train(*options, f"weights.target={catalogue('b.parquet', target)}")["test"]
    truth, error = nmad(load("run"), target), found["target_errors"]["nmad"]
    assert found["target"]["vouched"] > 0.95
    assert abs(found["target"]["nmad"] - truth) < 2 * error < abs(found["all"]["nmad"] - truth)


def test_an_offset_between_spectra_and_target_is_named(train, catalogue, galaxies):
    target = catalogue("b.csv", galaxies.test | {"g": galaxies.test["g"] + 0.2})
    found = train("model=knn", "report=false", f"weights.target={target}")["concerns"]
    assert any(text.startswith("In the target catalogue") for text in found)


def test_a_target_without_errors_cannot_be_simulated(galaxies):
    with pytest.raises(PhotozError, match="the target has no errors"):
        target = {band: galaxies.test[band] for band in "ugriz"}
        MixtureEnsemble(filters=SDSS).fit(galaxies.train, galaxies.z, target=target)


def test_with_classes_too_the_range_flag_knows_the_simulation(hurried, galaxies):
    table = rows_of(rows_of(galaxies.train, galaxies.z < 0.15), slice(120))
    is_star = np.arange(120) < 20
    table["g"][is_star] -= 1
    drawn = Simulator.for_depths(SDSS, dict.fromkeys("ugriz", 25.0), (20, 22)).draw(1000)
    model = MixtureEnsemble(**TINY | {"simulated_rows": 12_000}).fit(
        table,
        np.where(is_star, 0, table["redshift"]),
        classes=np.where(is_star, "star", "galaxy"),
        z_range=(0, 0.3),
        target=drawn.features,
    )
    assert np.mean(model.predict_columns(drawn.features)["p_beyond"][drawn.z > 0.5] > 0.5) > 0.8
    assert np.mean(model.predict_columns(table)["p_beyond"][~is_star] > 0.5) < 0.1


@pytest.mark.parametrize("factor", [0.1, 10])
def test_curves_that_cannot_explain_the_catalogue_are_refused(factor):
    names = [f"jwst_f{band}w" for band in ("150", "200", "277", "356", "444")]
    right = [*map(load_filter, names if factor < 1 else SDSS)]
    rows = Simulator.for_depths(right, dict.fromkeys("abcde", 27.0), (20, 24)).draw(500).features
    wrong = [Filter(each.name, factor * each.wavelength, each.response) for each in right]
    with pytest.raises(PhotozError, match=f"cannot explain the catalogue.* {1 / factor:g} times"):
        MixtureEnsemble(filters=wrong).fit(rows)
