"""The shipped model, `photoz info`, and one object at a time."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy.table import Table
from conftest import rows_of
from numpy.testing import assert_allclose

from photoz_torch import Flag, MixtureEnsemble, PhotozError, load
from photoz_torch.catalog import read_table
from photoz_torch.catalog.columns import numbers
from photoz_torch.datasets import load_dataset
from photoz_torch.evaluation.metrics import point_metrics
from photoz_torch.modelfile.archive import model_path
from photoz_torch.photometry.sampling import training_share

GALAXY = {"u": 19.9, "g": 17.95, "r": 16.95, "i": 16.54, "z": 16.2}


@pytest.fixture(scope="module")
def sdss():
    return load("sdss")


def test_the_shipped_model_is_small_and_knows_galaxies(sdss, galaxies):
    assert model_path("sdss").stat().st_size < 1_000_000
    without_errors = {band: galaxies.test[band] for band in "ugriz"}
    for table in (galaxies.test, without_errors):
        columns = sdss.predict_columns(table)
        assert point_metrics(columns["z_phot"], galaxies.z_test)["nmad"] < 0.02
        assert np.mean(columns["p_galaxy"] > 0.5) > 0.93
        assert not (columns["flags"] & Flag.MISSING_ERROR).any()
    assert np.abs(sdss.predict(galaxies.test) - sdss.predict(without_errors)).mean() > 1e-3


def test_the_shipped_model_never_saw_a_test_row(sdss, real_data):
    dataset = load_dataset("sdss_galaxies")
    features = sdss.features(dataset.table, sdss.photometry_.respelled(mag="dered_%"))
    assert training_share(features[dataset.test], sdss.fingerprints_) == 0
    assert training_share(features[~dataset.test], sdss.fingerprints_) > 0.99
    z = numbers(dataset.table, "z")
    rows = dataset.test & (z < 0.5)
    assert point_metrics(sdss.predict(features[rows]), z[rows])["nmad"] <= 0.0155


def test_it_serves_the_commands_and_a_run_of_its_name_comes_first(
    photoz, train, catalogue, galaxies, model_files
):
    catalogue("plain.csv", {band.upper(): galaxies.test[band] for band in "ugriz"})
    assert "no errors" in photoz("predict", "sdss", "plain.csv", "-o", "out.csv")
    assert np.mean(read_table("out.csv")["flags"].to_numpy() == 0) > 0.8
    catalogue("spectra.csv", galaxies.test)
    options = "data=file", "data.path=spectra.csv", "model.epochs=2", "model.tolerance=0"
    found = train(*options, "init_from=sdss", "report=false")
    assert found["test"]["all"]["nmad"] < 0.02
    assert found["model"]["classes"]["labels"] == ["galaxy", "qso", "star"]
    assert "Fine-tuned from a model of: SDSS" in photoz("info", "run")

    Path("sdss").mkdir()
    assert load("sdss").kind == "mixture_ensemble"
    shutil.copy(model_files["knn"], "sdss/model.photoz")
    assert load("sdss").kind == "knn"


def test_errors_are_optional_only_if_it_has_learned_so(galaxies):
    model = MixtureEnsemble(2, hidden=16, epochs=2).fit(galaxies.train, galaxies.z)
    with pytest.raises(PhotozError, match="err_u"):
        model.predict(GALAXY)
    model.set_params(optional_errors=True).fit(galaxies.train, galaxies.z)
    assert np.isfinite(model.predict(GALAXY)).all()


def test_one_object_in_any_form(fitted, galaxies):
    frame, table = pd.DataFrame(galaxies.test).assign(name="M 31"), Table(galaxies.test)
    forms = frame.iloc[3], frame.iloc[3].to_dict(), table[3], table.as_array()[3], table[-597]
    for model in fitted.values():
        expected = model.predict_redshift(galaxies.test)[3:4]
        for row in forms:
            assert_allclose(model.predict_redshift(row), expected, rtol=1e-5)
        assert_allclose(model.predict_redshift([forms[1]] * 2), np.tile(expected, 2), rtol=1e-5)
    gap = fitted["mixture_ensemble"].predict_columns(forms[1] | {"u": None})
    assert gap["flags"][0] & Flag.MISSING_BAND
    with pytest.raises(PhotozError, match="single value"):
        fitted["knn"].predict(galaxies.test | {"u": 19.0})


def test_one_object_from_the_command_line(sdss, photoz, model_files):
    words = [f"{band.upper()}={mag}" for band, mag in GALAXY.items()]
    printed = photoz("predict", "sdss", *words)
    assert re.search(rf"z_phot +{sdss.predict(GALAXY)[0]:.4f}", printed)
    assert re.search("flags +0 +clean", printed)
    assert "is missing" in photoz("predict", "sdss", *words[1:])
    assert photoz("predict", "sdss", *words, "err_u=0.5") != printed
    assert "error that the model uses" in photoz("predict", model_files["mixture_ensemble"], *words)
    for arguments, message in (
        (("sdss", *words, "y=16"), "reads no y"),
        (("sdss", *words, "u=19"), "twice"),
        (("sdss", "u=bright"), "NAME=NUMBER"),
        (("sdss", *words, "-o", "a.csv"), "only printed"),
        (("sdss", *(f"{band}=2" for band in "ugriz")), "nothing like"),
        ((model_files["knn"], *words[1:]), "also needs u"),
        (("sdss", "a.csv"), "with -o"),
    ):
        assert message in photoz.fails("predict", *arguments)


def test_info(photoz, train, model_files):
    printed = photoz("info", "sdss")
    assert "galaxy 78.0%" in printed and "It fails on" in printed and "p_star" in printed
    assert json.loads(photoz("info", "sdss", "--json"))["bands"] == list("ugriz")
    variance = train("model=knn", "report=false")["test"]["all"]["var_dz"]
    assert f"{variance:#.4g} ±" in photoz("info", "run")
    saved = Path(__file__).parent / "saved_models"
    for file in (*model_files.values(), *saved.glob("format_[13]/*.photoz")):
        assert "z_phot" in photoz("info", file)
    assert "no model file" in photoz.fails("info", "nothing")


def test_predict_notices_its_own_training_rows(photoz, model_files, catalogue, galaxies):
    catalogue("new.csv", galaxies.test)
    catalogue("half.csv", rows_of(galaxies.all, slice(1000, 2000)))
    assert "trained the model" not in photoz(
        "predict", model_files["knn"], "new.csv", "-o", "a.csv"
    )
    assert "About 50% of these" in photoz("predict", model_files["knn"], "half.csv", "-o", "b.csv")


@pytest.mark.parametrize(
    "misstate",
    [lambda x: x / 3, lambda x: 3 * x, lambda x: np.hypot(x, 0.02), lambda x: x + 0.05],
    ids=["a third", "three times", "floor of 0.02", "floor of 0.05"],
)
def test_the_shipped_model_is_not_misled_by_other_errors(misstate, sdss, galaxies):
    errors = {f"err_{band}": misstate(galaxies.test[f"err_{band}"]) for band in "ugriz"}
    columns = sdss.predict_columns(galaxies.test | errors)
    assert np.mean(columns["p_star"] > 0.5) < 0.03
    assert point_metrics(columns["z_phot"], galaxies.z_test)["nmad"] < 0.02
