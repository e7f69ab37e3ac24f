"""Classes, on made-up objects whose true probabilities are known."""

import json
from copy import copy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import confusion_matrix, log_loss
from torch.distributions import Categorical, kl_divergence
from torch.nn.functional import cross_entropy

from photoz_torch import Flag, MixtureEnsemble, Photometry, PhotozError, load, save
from photoz_torch.catalog import read_table
from photoz_torch.catalog.labels import read_labels, stellar_labels
from photoz_torch.evaluation.folds import FitArguments
from photoz_torch.nn.ensemble import ClassNetwork
from photoz_torch.tomography import HeldOut, tomography

NAMES, SHARES = np.array(["GALAXY", "STAR", "QSO"]), np.array([0.55, 0.3, 0.15])
CENTRES, SPREAD = np.array([[1.0, 0.5], [0.6, 0.1], [0.3, 0.5]]), 0.15
QUICK = {"members": 2, "components": 3, "layers": 2, "hidden": 24, "epochs": 15, "tolerance": 0}
OPTIONS = (
    *("data=file", "data.path=spectra.csv", "data.bands=[g,r,i]", "model.epochs=4"),
    *("model.members=2", "model.hidden=16", "model.tolerance=0"),
)


def objects(rows, seed, shares=SHARES):
    """Each class is a Gaussian in two colours. Galaxy redshifts follow one, quasars' the other."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, rows, p=shares)
    colors, r = rng.normal(CENTRES[kind], SPREAD), rng.uniform(17, 21, rows)
    z = np.choose(kind, [0.4 * colors[:, 0], np.zeros(rows), 1 + 2 * colors[:, 1]])
    z += rng.normal(0, np.array([0.01, 0.0003, 0.05])[kind])
    table = {"g": r + colors[:, 0], "r": r, "i": r - colors[:, 1], "redshift": z}
    log_p = np.log(shares) - ((colors[:, None] - CENTRES) ** 2).sum(2) / (2 * SPREAD**2)
    table["Class"] = NAMES[kind]
    return SimpleNamespace(table=table, z=z, kind=kind, truth=softmax(log_p, axis=1))


def probabilities(columns):
    return np.column_stack([columns[f"p_{name.lower()}"] for name in NAMES])


@pytest.fixture(scope="module")
def model():
    rows = objects(4000, 0)
    model = MixtureEnsemble(**QUICK, photometry=Photometry(bands="gri"))
    return model.fit(rows.table, rows.z, classes=rows.table["Class"])


@pytest.fixture(scope="module")
def new():
    return objects(2000, 1)


def test_the_probabilities_are_nearly_bayes_own(model, new):
    columns = model.predict_columns(new.table)
    found = probabilities(columns)
    assert_allclose(found.sum(1), 1)
    assert np.abs(found - new.truth).mean() < 0.02
    assert_array_equal(columns["flags"] & Flag.LIKELY_STAR > 0, columns["p_star"] > 0.5)
    assert np.mean(columns["flags"][new.kind == 1] & Flag.OUTSIDE_COVERAGE > 0) < 0.05
    assert list(columns) == [column.name for column in model.predictor_.columns]


def test_other_priors_give_the_probabilities_of_that_mix(model):
    shares = np.array([0.1, 0.8, 0.1])
    rows = objects(2000, 2, shares)
    other = copy(model).set_params(priors={"Star": 0.8, "qso": 0.1})
    assert np.abs(probabilities(other.predict_columns(rows.table)) - rows.truth).mean() < 0.02
    assert np.abs(probabilities(model.predict_columns(rows.table)) - rows.truth).mean() > 0.03
    for priors, message in (
        ({"comet": 0.1}, "one of galaxy"),
        ({"star": 1}, "rule out"),
        ({"star": 0.9, "qso": 0.2}, "at most 1"),
        ({"star": -0.1}, "from 0"),
    ):
        with pytest.raises(PhotozError, match=message):
            other.set_params(priors=priors).predict(rows.table)


def test_the_pdf_is_that_of_the_classes_with_redshifts(model, new):
    columns, pdf = model.predict_all(new.table)
    grid, expected = np.linspace(0, 3, 61), 0
    for number, label, scatter in ((0, "galaxy", 0.02), (2, "qso", 0.1)):
        own, rows = model.predict_pdf(new.table, given=label.upper()), new.kind == number
        assert np.median(np.abs(columns[f"z_phot_{label}"] - new.z)[rows]) < scatter
        assert_allclose(own.median(), columns[f"z_phot_{label}"])
        share = columns[f"p_{label}"] / (columns["p_galaxy"] + columns["p_qso"])
        expected += share[:, None] * own.on_grid(grid)
    assert_allclose(pdf.on_grid(grid), expected, rtol=1e-3, atol=1e-4)
    sure = copy(model).set_params(priors={"qso": 1})
    assert_allclose(sure.predict(new.table), columns["z_phot_qso"], atol=1e-3)
    with pytest.raises(PhotozError, match="one of galaxy, qso"):
        model.predict_pdf(new.table, given="star")


def test_a_row_depends_on_itself_alone_and_survives_saving(model, new, tmp_path):
    whole = model.predict_columns(new.table)
    save(model, tmp_path / "a.photoz")
    for rows in (slice(0), slice(7, 8), slice(100, 900)):
        part = load(tmp_path / "a.photoz").predict_columns(rows_of(new.table, rows))
        for name, values in part.items():
            assert_allclose(values, whole[name][rows], rtol=1e-5, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("labelled", [False, True])
def test_fine_tuning_keeps_the_classes_and_finds_an_offset(labelled, model, new):
    rows, before = objects(600, 3), model.predict(new.table)
    shifted = [each.table | {"g": each.table["g"] + 0.12} for each in (rows, new)]
    classes = rows.table["Class"] if labelled else None
    tuned = MixtureEnsemble(epochs=6, tolerance=0)
    tuned.fit(shifted[0], rows.z, init_from=model, classes=classes)
    assert_array_equal(model.predict(new.table), before)
    columns, galaxies = tuned.predict_columns(shifted[1]), new.kind == 0
    assert abs(np.median((columns["z_phot"] - new.z)[galaxies])) < 0.01
    assert np.median((model.predict(shifted[1]) - new.z)[galaxies]) > 0.03
    assert np.abs(probabilities(columns) - new.truth).mean() < 0.04


def test_fine_tuning_on_one_class_unlearns_no_other(model, new):
    rows = objects(300, 4, np.array([1 - 2e-9, 1e-9, 1e-9]))
    tuned = MixtureEnsemble(epochs=4, tolerance=0)
    tuned.fit(rows.table, rows.z, init_from=model, classes=rows.table["Class"])
    found, before = (each.predict_columns(new.table) for each in (tuned, model))
    for name in ("p_star", "z_phot_qso"):
        assert np.abs(found[name] - before[name]).mean() < 0.02
    with pytest.raises(PhotozError, match="one of galaxy"):
        tuned.fit(rows.table, rows.z, init_from=model, classes=["comet"] * 300)


def test_nz_follows_the_priors_and_leaves_out_classes_without_redshifts(model):
    spectra, shares = objects(1200, 0), np.array([0.9, 0.09, 0.01])
    quick, rows = clone(model).set_params(epochs=8), objects(3000, 7, shares)
    quick.fit(spectra.table, spectra.z, classes=spectra.table["Class"])
    quick.set_params(priors=dict(zip(NAMES, shares, strict=True)))
    held_out = HeldOut.cross_validated(
        quick, spectra.table, spectra.z, classes=spectra.table["Class"], folds=2
    )
    columns = quick.predict_columns(rows.table)
    for part in tomography(quick, rows.table, [0, 0.3, 0.8], held_out, realisations=2).bins:
        inside = (columns["z_phot"] >= part.low) & (columns["z_phot"] < part.high)
        truth = rows.z[inside & (columns["p_star"] < 0.5) & (rows.kind != 1)].mean()
        assert abs(part.mean - truth) < min(3 * part.mean_error, 0.05)

    quick.fit(
        spectra.table,
        np.where(spectra.kind == 2, np.nan, spectra.z),
        classes=spectra.table["Class"],
    )
    left_out = tomography(quick.set_params(priors=None), spectra.table, 1).left_out
    assert left_out["likely of another class without redshifts"] == pytest.approx(180, rel=0.25)


def test_one_star_does_not_stop_the_folds(model):
    rows = objects(100, 8, np.array([1 - 2e-9, 1e-9, 1e-9]))
    labels = ["star"] + ["galaxy"] * 99
    quick = clone(model).set_params(epochs=1).fit(rows.table, rows.z, classes=labels)
    assert len(HeldOut.cross_validated(quick, rows.table, rows.z, classes=labels, folds=2).z) == 99


def test_a_model_without_classes_goes_to_the_class_that_it_knows(model, new):
    rows = objects(1500, 9)
    quasars = rows.kind == 2
    old = clone(model).fit(rows_of(rows.table, quasars), rows.z[quasars])
    tuned = clone(model).set_params(epochs=1)
    tuned.fit(new.table, new.z, init_from=old, classes=new.table["Class"])
    assert [
        x for x, part in tuned.class_models_.items() if "kept_share" in part.ensemble.chosen
    ] == ["qso"]


def test_labels_as_people_write_them():
    expected = ["1", "0", ""]
    for values in (
        pa.array([1, 0, None]),
        np.array([1.0, 0, np.nan]),
        pd.Series(["1", " 0", None]),
    ):
        assert read_labels(values).tolist() == expected
    assert read_labels(np.array([b"STAR  ", b"=A/B", b"--"])).tolist() == ["star", "_a_b", ""]
    assert read_labels(pd.Series(["QSO"], dtype="category")).tolist() == ["qso"]
    labels = np.array(["star", "wd", "starburst", "galaxy", "artefact"], object)
    assert stellar_labels(labels, np.array([np.nan, 1e-4, 0.3, 0, np.nan])) == ["star", "wd"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: np.full(len(labels), "galaxy"), "2 to 20 classes"),
        (lambda labels: np.arange(len(labels)), "2 to 20 classes"),
        (lambda labels: np.where(labels == "QSO", "far", labels), "p_far"),
        (lambda labels: labels[1:], "one value for each"),
    ],
)
def test_bad_classes_are_refused(change, message, model, new):
    with pytest.raises(PhotozError, match=message):
        clone(model).fit(new.table, new.z, classes=change(new.table["Class"]))


def test_the_commands(train, photoz, catalogue, new):
    spectra = objects(900, 5).table
    spectra["Class"] = np.where(np.arange(900) < 10, "", spectra["Class"])
    spectra["redshift"][::2] *= np.where(spectra["Class"][::2] == "STAR", np.nan, 1)
    catalogue("spectra.csv", spectra)
    found = train(*OPTIONS, "data.classes=class", "split.folds=2", "selection.z_max=2.2")
    assert found["data"]["cuts"]["no class"] == 10
    rows = read_table("run/predictions.parquet").to_pandas()
    labels = found["test"]["classes"]["labels"]
    truth, p = rows["true_class"].map(labels.index), rows[[f"p_{x}" for x in labels]].to_numpy()
    assert_array_equal(
        found["test"]["classes"]["confusion"], confusion_matrix(truth, p.argmax(1)).T
    )
    assert found["test"]["all"]["class_log_loss"] == pytest.approx(log_loss(truth, p), rel=1e-3)
    assert found["test"]["all"]["rows"] == np.sum(rows["true_class"] != "star")
    assert found["validation"]["class_accuracy"] > 0.8
    assert "Purity, completeness" in Path("run/report.html").read_text()

    catalogue("new.fits", new.table | {"p_star": new.z})
    photoz("predict", "run", "new.fits", "-o", "a.csv", "--priors", "star=0", "--keep", "p_star")
    out = read_table("a.csv")
    assert not out["p_star"].to_numpy().any() and "input_p_star" in out.column_names
    assert "truly qso" in photoz("evaluate", "run", "new.fits", "-o", "check")
    checked = json.loads(Path("check/metrics.json").read_text())["test"]
    assert np.sum(checked["classes"]["confusion"]) == 2000

    photoz("nz", "run", "new.fits", "-o", "nz", "--bins", "0,1,4")
    result = json.loads(Path("nz/nz.json").read_text())
    assert result["left_out"]["likely stars"] == checked["flags"]["likely_star"]
    assert all(0 < part["stars"] < 0.2 for part in result["bins"])
    assert "one of galaxy" in photoz.fails(
        "predict", "run", "new.fits", "-o", "b.csv", "--priors", "x=1"
    )


def test_stars_are_found_by_their_redshifts(train, photoz, catalogue):
    table = objects(600, 6).table
    catalogue("spectra.csv", table)
    assert "data.classes=auto" in " ".join(train(*OPTIONS, "report=false")["data"]["notes"])
    found = train(*OPTIONS, "data.classes=auto", "report=false", folder="auto")
    assert found["model"]["classes"]["stellar"] == ["star"]
    assert found["test"]["classes"]["completeness"][1] > 0.7
    assert "has none" in photoz.fails(
        "predict", "run", "spectra.csv", "-o", "a.csv", "--priors", "star=0"
    )
    catalogue("zeros.csv", table | {"redshift": table["redshift"] * (np.arange(600) < 100)})
    assert "exactly 0" in photoz.fails(
        "train", *OPTIONS, "data.path=zeros.csv", "data.classes=auto"
    )
    assert "cannot learn" in photoz.fails("train", "model=knn", "data.classes=auto")
    assert "no column 'kind'" in photoz.fails("train", *OPTIONS, "data.classes=kind")


def test_with_filters_each_class_has_its_own_simulation(galaxies):
    rng, table = np.random.default_rng(0), rows_of(galaxies.train, slice(400))
    labels = rng.choice(["galaxy", "qso", "star", ""], 400, p=[0.3, 0.1, 0.1, 0.5])
    z = np.select([labels == "", labels == "star"], [np.nan, 0], table["redshift"])
    filters = [f"sdss2010-{band}" for band in "ugriz"]
    model = MixtureEnsemble(**QUICK | {"epochs": 2}, filters=filters, simulated_rows=3000)
    model.fit(table, z, classes=labels)
    assert model.predictor_.classes.labels[0] == "galaxy" and len(model.class_models_) == 2
    assert model.simulation_.families["quasar"] > 0.03  # the labels say so, against the colours
    assert model.simulation_.real_rows > np.sum(labels == "galaxy") + 50  # the unlabelled too
    assert model.simulation_.spectra == np.isin(labels, ["galaxy", "qso"]).sum()
    assert np.isfinite(model.predict(galaxies.test)).all()


@pytest.mark.parametrize("optional_errors", [False, True])
def test_a_class_does_not_hang_on_the_size_of_the_errors(optional_errors, model, new):
    def with_errors(rows, misstate=lambda error: error):
        error = np.where(rows.kind == 1, 0.03, 0.01)  # these alone would tell the stars
        return rows.table | {f"err_{band}": misstate(error) for band in "gri"}

    rows, quick = objects(1500, 0), clone(model).set_params(optional_errors=optional_errors)
    quick.fit(with_errors(rows), rows.z, classes=rows.table["Class"])
    for misstate in (lambda x: x / 3, lambda x: 3 * x, lambda x: x + 0.02, lambda x: x + 0.05):
        found = probabilities(quick.predict_columns(with_errors(new, misstate)))
        assert np.abs(found - new.truth).mean() < 0.035


def test_any_class_without_redshifts_is_flagged(model, new):
    rows = objects(1200, 0)
    is_extended = rows.kind != 1
    quick = clone(model).set_params(epochs=8)
    quick.fit(rows.table, np.where(is_extended, rows.z, np.nan), classes=is_extended.astype(int))
    columns = quick.predict_columns(new.table)
    flagged = columns["flags"] & Flag.LIKELY_STAR > 0
    assert_array_equal(flagged, columns["p_0"] > 0.5)
    assert flagged[new.kind == 1].mean() > 0.8


def test_a_class_in_which_few_rows_have_redshifts_is_pointed_out(train, catalogue):
    rows = objects(600, 6)
    z = np.where(rows.kind == 1, np.nan, rows.z)
    catalogue("spectra.csv", rows.table | {"redshift": z, "Class": 1 * (rows.kind == 0)})
    notes = " ".join(train(*OPTIONS, "data.classes=class", "report=false")["data"]["notes"])
    assert "of the class 0 have a redshift" in notes and "class 1" not in notes


def test_the_class_network_against_torchs_own_losses():
    generator = torch.Generator().manual_seed(0)
    x, labels = torch.randn(40, 5, generator=generator), torch.arange(40) % 3
    ours, other = (ClassNetwork(5, 3, members=2, seed=seed)(10 * x) for seed in (0, 1))
    expected = cross_entropy(ours.logits, labels.expand(2, -1), reduction="none")
    torch.testing.assert_close(-ours.log_prob(labels.expand(2, -1).float()), expected)
    first, second = (Categorical(logits=each.logits.mT) for each in (ours, other))
    torch.testing.assert_close(ours.divergence_to(other), kl_divergence(first, second))


def test_rows_without_weight_do_not_make_a_class_stars(model, new):
    labels, z = np.where(np.arange(2000) < 1000, "x", "y"), np.linspace(0.1, 1, 2000)
    z[:700] = 0
    fitted = clone(model).set_params(epochs=1).fit(new.table, z, z > 0, classes=labels)
    assert "z_phot_x" in fitted.predict_columns(new.table)


def test_every_fold_knows_a_rare_class_and_none_scores_its_rows(model, new):
    labels = np.array(new.table["Class"], object)
    labels[:3] = "rare"
    same_object = np.arange(len(labels)).clip(3)  # with a repeat of another class
    rows = FitArguments(model.features(new.table), new.z, labels, np.ones(len(labels)), same_object)
    folds = rows.fit_folds(clone(model).set_params(epochs=1), 2)
    assert (folds.number[:4] == -1).all() and set(folds.number[4:]) == {0, 1}
    assert all("p_rare" in each.predict_columns(new.table) for each in folds.models)
