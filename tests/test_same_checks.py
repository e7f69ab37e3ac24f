"""Every command reads, checks and warns alike, and draws its random rows alike."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import rows_of, sdss_fluxes
from numpy.testing import assert_array_equal
from scipy.stats import chisquare

from photoz_torch.photometry.sampling import Sampler


@pytest.fixture
def model(model_files, photoz):
    return shutil.copy(model_files["knn"], "model.photoz")


def commands(model, path, good):
    """All the ways in which a command can be given the catalogue `path`."""
    train = "train", "model=knn", "report=false", "data=file", f"data.path={good}"
    return {
        "predict": ("predict", model, path, "-o", "out.csv"),
        "evaluate": ("evaluate", model, path, "-o", "check"),
        "nz": ("nz", model, path, "-o", "nz", "--bins", 2),
        "spectra": ("nz", model, good, "-o", "other", "--bins", 2, "--spectra", path),
        "target": (*train, f"weights.target={path}", "hydra.run.dir=run"),
    }


def said(photoz, command):
    return " ".join(photoz(*command).split())


def test_an_offset_band_is_named_by_all(model, photoz, catalogue, galaxies):
    path = catalogue("offset.csv", galaxies.test | {"g": galaxies.test["g"] + 0.15})
    for name, command in commands(model, path, catalogue("good.csv", galaxies.train)).items():
        assert "The band g seems" in said(photoz, command), name


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda table: table | sdss_fluxes(table), "zero point"),
        (lambda table: {name: table[name] for name in table if name != "i"}, "no column 'i'"),
        (lambda table: table | {f"err_{band}": np.full(600, -1) for band in "ugriz"}, "limit"),
    ],
)
def test_what_one_refuses_all_refuse(spoil, cause, model, photoz, catalogue, galaxies):
    path = catalogue("bad.csv", spoil(galaxies.test))
    for name, command in commands(model, path, catalogue("good.csv", galaxies.train)).items():
        message = photoz.fails(*command)
        assert cause in message and "bad.csv" in message, name


def test_a_band_is_never_taken_for_the_redshift(model, photoz, catalogue, galaxies):
    path = catalogue("a.csv", galaxies.test)
    for name in ("evaluate", "spectra"):
        assert "'z'" in photoz.fails(*commands(model, path, path)[name], "--redshift", "z")


def test_a_lone_model_tells_of_rows_outside_its_coverage(model, photoz, catalogue, galaxies):
    faint = galaxies.test | {band: galaxies.test[band] + 2.5 for band in "ugriz"}
    path = catalogue("faint.csv", faint)
    for name in ("predict", "evaluate", "nz"):
        assert "outside the training set" in said(photoz, commands(model, path, path)[name]), name


def test_a_condition_cuts_the_spectra_too(model, photoz, catalogue, galaxies):
    clean = np.arange(600) % 2
    spoiled = galaxies.test | {"clean": clean, "redshift": galaxies.z_test + 0.2 * (1 - clean)}
    survey = catalogue("survey.csv", galaxies.train | {"clean": np.ones(1500)})
    command = "nz", model, survey, "--where", "clean == 1", "--spectra"
    photoz(*command, catalogue("all.csv", spoiled), "-o", "cut")
    photoz(*command, catalogue("clean.csv", rows_of(spoiled, clean == 1)), "-o", "by_hand")
    cut, by_hand = (json.loads(Path(name, "nz.json").read_text()) for name in ("cut", "by_hand"))
    assert cut["spectra"] == 300 and cut["bins"] == by_hand["bins"]
    bare = catalogue("bare.csv", galaxies.test)
    assert "cuts the spectra too" in photoz.fails(*command, bare, "-o", "refused")


def sample(rows, most, cuts, seed, strata=1):
    sampler = Sampler(most, strata, seed)
    for piece in np.split(np.arange(rows), cuts):
        sampler.add(piece, strata=piece % 7 % strata)
    return sampler.columns()[0]


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_is_the_same_however_the_rows_come(seed):
    rng = np.random.default_rng(seed)
    most, strata = int(rng.integers(1, 400)), int(rng.integers(1, 5))
    keys, stratum = np.random.default_rng(seed).random(1000), np.arange(1000) % 7 % strata
    expected = [sorted(np.flatnonzero(stratum == x), key=keys.take)[:most] for x in range(strata)]
    for pieces in (0, 3, 200):
        found = sample(1000, most, np.sort(rng.integers(1001, size=pieces)), seed, strata)
        assert_array_equal(found, np.sort(np.concatenate(expected)))


def test_early_and_late_rows_are_as_likely_to_be_drawn():
    drawn = np.concatenate([sample(100, 10, [5, 30, 90], seed) for seed in range(400)])
    assert chisquare(np.bincount(drawn // 10)).pvalue > 0.01
