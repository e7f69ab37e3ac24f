"""On the public catalogues in the folder PHOTOZ_DATA."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose

from photoz_torch.catalog import crossmatch, read_table
from photoz_torch.catalog.columns import numbers
from photoz_torch.datasets import load_dataset
from photoz_torch.datasets.download import fetch
from photoz_torch.datasets.selections import lrg_by_flag

pytestmark = pytest.mark.usefixtures("real_data")


@pytest.mark.parametrize(
    ("options", "sizes", "limits"),
    [
        ("+experiment=gg data=sdss_galaxies", (50_293, 12_574), {"sigma_3": (0, 0.0215)}),
        ("+experiment=lrg data=sdss_galaxies", (10_930, 2_727), {"sigma_3": (0, 0.0178)}),
        (
            "+experiment=qso_knn data=sdss_quasars",
            (61_833, 15_459),
            {"var_dz": (0.2005, 0.2007), "var_abs_dz": (0.1299, 0.1301)},
        ),
        (
            "+experiment=qso_czr data=sdss_quasars",
            (61_833, 15_459),
            {"within_0.1": (0.58, 1), "within_0.3": (0.81, 1)},
        ),
    ],
    ids=["gg", "lrg", "knn", "czr"],
)
def test_the_benchmark_sets(options, sizes, limits, photoz):
    photoz("train", *options.split(), "hydra.run.dir=run", "report=false")
    found = json.loads(Path("run/metrics.json").read_text())
    assert (found["split"]["train"] + found["split"]["validation"], found["split"]["test"]) == sizes
    for name, (low, high) in limits.items():
        assert low <= found["test"]["all"][name] <= high


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        *[("galex_quasars", 3316), ("psf_model_quasars", 10_000), ("red_galaxies", 10_000)],
        *[("zcosmos", 11_056), ("vvds", 4823), ("jwst", 5659), ("desi", 9077), ("des_sv", 6381)],
    ],
)
def test_the_sizes_of_the_other_sets(name, rows):
    assert len(load_dataset(name).table) == rows


@pytest.mark.parametrize(
    ("name", "column", "kind", "least"),
    [
        ("zcosmos", "u_photzi25", "unobserved", 1),
        ("vvds", "MAG_AUTO_u", "unobserved", 1),
        ("jwst", "f435w", "not_positive", 370),
        ("desi", "flux_w2", "not_positive", 100),
        ("des_sv", "u_auto", "undetected", 418),
        ("sdss_classes", "dered_u", "detected", 10_000),
    ],
)
def test_the_deep_sets_train_and_count_their_gaps(name, column, kind, least, train):
    found = train(f"data={name}", "model.epochs=8", "model.members=1", "report=false")
    assert found["test"]["all"]["nmad"] < 0.5 * found["test"]["control"]["nmad"]
    assert found["data"]["measurements"][column][kind] >= least
    assert found["data"]["mismatches"] == []
    if name == "desi":
        assert found["data"]["cuts"]["stars (|z| < 0.002)"] >= 1461


def test_the_weights_of_des_sv():
    table = load_dataset("des_sv").table
    assert np.average(table["z"], weights=table["weight"]) == pytest.approx(0.701, abs=0.001)


def test_the_real_pairs():
    tables = [read_table(fetch(name)) for name in ("psf_model_quasars", "s82_quasars")]
    matches = crossmatch(*(numbers(table, name) for table in tables for name in ("ra", "dec")))
    assert len(matches.left) == len(set(matches.right)) == 1223


@pytest.mark.parametrize(
    ("pattern", "delimiter", "skip", "identifier", "band"),
    [
        ("SDSS-BOSS.csv", ",", 0, "objID", "umag"),
        ("Skyserver*", ",", 0, "plate", "u"),
        ("sdss_galaxy.csv", ",", 1, "specobjid", "dered_u"),
        ("_asu2.tsv", "|", 0, "objID", "zsp"),
    ],
)
def test_text_as_it_was_saved(pattern, delimiter, skip, identifier, band, real_data):
    (path,) = (real_data / "as_saved").glob(pattern)
    rows = [
        row
        for row in csv.DictReader(path.read_text().splitlines()[skip:], delimiter=delimiter)
        if "--" not in row[band]
    ]
    table = read_table(path)
    assert table[identifier].to_pylist() == [int(row[identifier]) for row in rows]
    assert_allclose(numbers(table, band), [float(row[band].strip() or "nan") for row in rows])


def test_fits_and_votable_as_they_were_saved(real_data):
    path = real_data / "as_saved" / "swire_tests.fits"
    assert_allclose(numbers(read_table(path), "MODELFLUX[2]"), Table.read(path)["MODELFLUX"][:, 2])
    assert lrg_by_flag(read_table(path), "primTarget").sum() == 67
    path = real_data / "as_saved" / "catalog-of-pulsars.vot"
    assert_allclose(numbers(read_table(path), "dist"), Table.read(path)["dist"].filled(np.nan))
