"""A new head takes this one file, and gets all that the built-in ones have."""

import json
from copy import copy
from dataclasses import FrozenInstanceError, dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from photoz_torch import Flag, MixtureEnsemble, PhotozError, load, save
from photoz_torch.catalog import read_table
from photoz_torch.description import Description, Table, Topic
from photoz_torch.estimators import KINDS
from photoz_torch.fitted import Head
from photoz_torch.outputs import Column, flag_where
from photoz_torch.photometry.encoding import BandEncoding
from photoz_torch.predict import parts


@dataclass(frozen=True)
class Luminosity(Head):
    """A toy: the absolute magnitude in a Euclidean universe, with a flag for bright objects."""

    hubble_distance: np.ndarray  # in Mpc; an array, to have one in the file
    brightest: float

    columns = (Column("abs_mag", "a rough absolute magnitude"),)

    def predict(self, features, pdf, options):
        mag = features.reference_mag - 25 - 5 * np.log10(self.hubble_distance * pdf.median())
        return {"abs_mag": mag, "flags": flag_where(mag < self.brightest, Flag.OUTSIDE_RANGE)}

    def describe(self, options):
        table = Table("Assumed", ["what", "Mpc"], [["c / H0", f"{self.hubble_distance[0]:,.0f}"]])
        return Description(
            summary=["It also gives luminosities."],
            concerns=["The luminosities have no K-correction."],
            topics=[Topic("Luminosities", ["Space is taken to be flat."], [table])],
            record={"luminosity": {"brightest": self.brightest}},
        )


def with_head(model):
    model = copy(model)
    model.predictor_ = model.predictor_.with_head(Luminosity(np.array([4283.0]), -22.0))
    return model


@pytest.fixture
def model(fitted, photoz):
    save(model := with_head(fitted["mixture_ensemble"]), "toy.photoz")
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_any_model_gains_its_column_and_its_flag(kind, fitted, galaxies):
    table = galaxies.test | {b: np.append(np.nan, galaxies.test[b][1:]) for b in "ugriz"}
    before, pdf = fitted[kind].predict_all(table)
    columns = with_head(fitted[kind]).predict_columns(table)
    expected = table["r"] - 5 * np.log10(4283e6 * pdf.median() / 10)
    assert list(columns) == [*before, "abs_mag"] and np.isnan(columns["abs_mag"][0])
    assert_allclose(columns["abs_mag"], expected, atol=1e-4)
    bright = Flag.OUTSIDE_RANGE * (columns["abs_mag"] < -22)
    assert bright.any()
    assert_array_equal(columns["flags"], before["flags"] | bright)
    assert_array_equal(columns["z_phot"], before["z_phot"])


def test_it_is_saved_and_streamed(model, photoz, catalogue, galaxies, monkeypatch):
    monkeypatch.setattr(parts, "CHUNK_ROWS", 70)
    source = catalogue("in.parquet", galaxies.test | {"abs_mag": galaxies.z_test})
    photoz("predict", "toy.photoz", source, "-o", "out.parquet", "--keep", "abs_mag")
    written = read_table("out.parquet")
    assert_allclose(written["abs_mag"], model.predict_columns(galaxies.test)["abs_mag"], rtol=1e-6)
    assert_array_equal(written["input_abs_mag"], galaxies.z_test)
    assert "a rough absolute" in str(pq.read_schema("out.parquet").field("abs_mag").metadata)


def test_info_the_report_and_the_json_draw_its_description(model, photoz, catalogue, galaxies):
    photoz("evaluate", "toy.photoz", catalogue("in.csv", galaxies.test), "-o", "check")
    page, printed = Path("check/report.html").read_text(), photoz("info", "toy.photoz")
    for text in ("gives luminosities", "no K-correction", "taken to be flat", "4,283"):
        assert text in page and text in printed
    assert ">Luminosities</h2>" in page and "a rough absolute magnitude" in printed
    metrics = json.loads(Path("check/metrics.json").read_text())
    facts = json.loads(photoz("info", "toy.photoz", "--json"))
    assert metrics["model"]["luminosity"] == facts["luminosity"] == {"brightest": -22}
    assert "abs_mag" in read_table("check/predictions.parquet").column_names


def test_fine_tuning_keeps_it(model, galaxies):
    tuned = clone(model).fit(galaxies.test, galaxies.z_test, init_from="toy.photoz")
    assert np.isfinite(tuned.predict_columns(galaxies.test)["abs_mag"]).all()


def test_a_column_cannot_be_given_twice(model):
    with pytest.raises(PhotozError, match="abs_mag already"):
        with_head(model)


def test_a_fitted_model_is_frozen(model):
    with pytest.raises(FrozenInstanceError):
        model.predictor_.density.gaussians = 3
    assert replace(model.predictor_, heads=[]).columns == model.predictor_.columns[:-1]


def test_all_networks_share_one_encoding_of_each_row(galaxies, monkeypatch, tmp_path):
    labels = np.where(galaxies.train["g"] - galaxies.train["r"] < 0.8, "blue", "red")
    model = MixtureEnsemble(2, layers=2, hidden=16, epochs=2)
    save(model.fit(galaxies.train, galaxies.z, None, (0.04, 0.17), classes=labels), tmp_path / "m")
    models, rows, encode = [load(tmp_path / "m"), load("sdss")], [], BandEncoding.__call__

    def counted(self, measurements, feature_set):
        rows.append(measurements.rows)
        return encode(self, measurements, feature_set)

    monkeypatch.setattr(BandEncoding, "__call__", counted)
    assert len(model.describe().stages) == 5
    for each in models:
        each.predict_columns(galaxies.test)
    assert rows == [len(galaxies.z_test)] * 2
