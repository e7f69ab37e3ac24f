"""The commands, on files and options as users bring them."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn, Table
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import Flag, load
from photoz_torch.catalog import read_table

KNN = ("model=knn", "model.k=5", "data=file", "report=false")
ENSEMBLE = ("model.members=2", "model.hidden=16", "model.epochs=3", "data=file", "report=false")


@pytest.fixture
def predict(photoz, model_files):
    def run(*words, output="out.parquet"):
        photoz("predict", model_files["mixture_ensemble"], *words, "-o", output, "--overwrite")
        return read_table(output)

    return run


@pytest.fixture
def few(galaxies):
    return rows_of(galaxies.test, slice(4))


def test_kept_columns_stay_as_typed(predict, few):
    codes = {
        "run": ["1.10", "1.1", "2.0", "3"],
        "tile": ["1e5", "2E10", "3e1", "4"],
        "kind": ["NA", "1", "2", "3"],
        "target": ["GALAXY|GALAXY_RED"] * 4,
    }
    numbers = {"seeing": ["1.10", "0.90", "2.00", "NA"]}
    pd.DataFrame(few | codes | numbers).to_csv("in.csv", index=False)
    keep = "--keep", ",".join(codes | numbers)
    for suffix in ("csv", "parquet", "fits", "hdf5"):
        table = predict("in.csv", *keep, output=f"out.{suffix}")
        assert table.select(list(codes)).to_pydict() == codes
        assert table["seeing"].to_pylist()[:3] == [1.1, 0.9, 2.0]
    with Path("out.csv").open(newline="") as file:
        assert [row["seeing"] for row in csv.DictReader(file)] == numbers["seeing"]
    assert '"1.10"' not in Path("out.csv").read_text()


def test_a_row_behind_a_hash_is_left_out_and_reported(photoz, model_files, catalogue, few):
    lines = catalogue("in.csv", few).read_text().splitlines()
    Path("in.csv").write_text("\n".join([*lines[:2], f"#{lines[2]}", *lines[3:]]))
    printed = photoz("predict", model_files["knn"], "in.csv", "-o", "out.csv", "--id", "id")
    assert "left out: 1, the first on line 3" in printed
    assert_array_equal(read_table("out.csv")["id"], few["id"][[0, 2, 3]])


def test_a_word_among_the_magnitudes_is_traced_to_its_line(photoz, model_files, galaxies):
    frame = pd.DataFrame(galaxies.test).astype({"g": object})
    frame.loc[300, "g"] = "<22.5"
    Path("in.csv").write_text("# two more\n\n" + frame.to_csv(index=False))
    for command in (
        ("predict", model_files["knn"], "in.csv", "-o", "out.csv"),
        ("evaluate", model_files["knn"], "in.csv", "-o", "check"),
        ("train", *KNN, "data.path=in.csv"),
    ):
        assert "in.csv: on line 304, column 'g' holds '<22.5'" in photoz.fails(*command)


def test_a_masked_magnitude_is_not_used(predict, few):
    table = Table(few)
    table["u"] = MaskedColumn(table["u"], mask=[1, 0, 0, 1])
    table.write("in.parquet")
    flags = predict("in.parquet")["flags"].to_numpy()
    assert (flags & Flag.MISSING_BAND != 0).tolist() == [True, False, False, True]


def test_one_file_without_the_id_does_not_cost_the_others_theirs(
    photoz, train, catalogue, galaxies
):
    train(*KNN, f"data.path={catalogue('a.csv', galaxies.test)}", "data.id=id")
    bare = catalogue("b.fits", {name: galaxies.train[name][:3] for name in (*"ugriz", "redshift")})
    assert "no column id" in photoz("predict", "run", bare, "a.csv", "-o", "out.fits")
    photoz("evaluate", "run", bare, "a.csv", "-o", "check")
    for path in ("out.fits", "check/predictions.parquet"):
        assert read_table(path)["id"].to_pylist() == [None] * 3 + galaxies.test["id"].tolist()
    assert "b.fits" in photoz.fails("predict", "run", bare, "a.csv", "-o", "x.csv", "--id", "id")


def test_crossmatch_keeps_a_column_that_one_file_lacks(photoz, catalogue):
    catalogue("right1.csv", {"ra": [1.0], "dec": [0.0]})
    catalogue("right2.csv", {"ra": [2.0], "dec": [0.0], "fuv": [21.5]})
    Path("left.txt").write_text("1.000 0.0\n2.000 0.0\n")
    photoz("crossmatch", "left.txt", "right*.csv", "-o", "out.csv", "--left-names", "ra,dec")
    assert read_table("out.csv")["fuv"].to_pylist() == [None, 21.5]
    assert "\n1.000,0.0," in Path("out.csv").read_text()


def test_names_for_a_file_without_a_header(photoz, train, galaxies):
    names = ",".join(galaxies.test)
    pd.DataFrame(galaxies.test).to_csv("in.txt", sep=" ", header=False, index=False)
    assert "data.names" in photoz.fails("train", *KNN, "data.path=in.txt")
    target = "weights.target=in.txt", f"weights.target_names=[{names}]"
    metrics = train(*KNN, "data.path=in.txt", f"data.names=[{names}]", *target)
    assert metrics["data"]["rows_read"] == 600
    photoz("predict", "run", "in.txt", "-o", "out.csv", "--names", names)
    assert_allclose(read_table("out.csv")["z_phot"], load("run").predict(galaxies.test), rtol=1e-6)


def test_an_absent_band_is_unobserved(photoz, predict, train, catalogue, model_files, galaxies):
    table = galaxies.test
    without = catalogue("no_u.csv", {name: table[name] for name in table if name[-1] != "u"})
    gaps = catalogue("gaps.csv", table | {"u": np.full(600, np.nan)})
    whole = catalogue("whole.csv", galaxies.train)
    assert "--absent" in photoz.fails("predict", model_files["knn"], without, "-o", "out.csv")
    found, expected = predict(without, whole, "--absent", "U"), predict(gaps, whole)
    assert_array_equal(found["z_phot"], expected["z_phot"])
    metrics = train(*ENSEMBLE, f"data.path=[{without},{whole}]", "data.absent=u")
    assert metrics["data"]["measurements"]["u"]["unobserved"] == 600
    for kind, band, message in (
        ("knn", "u", "needs every band"),
        ("mixture_ensemble", "y", "one of"),
    ):
        assert message in photoz.fails(
            "predict", model_files[kind], without, "-o", "out.csv", "--absent", band
        )


def test_extinction_coefficients_by_band(predict, catalogue, few):
    coefficients = dict(zip("ugriz", (5.0, 4.0, 3.0, 2.0, 1.0), strict=True))
    reddened = few | {band: few[band] + 0.1 * value for band, value in coefficients.items()}
    path = catalogue("red.csv", reddened | {"ebv": [0.1] * 4})
    expected = predict(catalogue("clean.csv", few))["z_phot"]
    for text in ("u=5,g=4,r=3,i=2,z=1", json.dumps(coefficients).replace('"', "")):
        found = predict(path, "--extinction", "ebv", "--extinction-coefficients", text)
        assert_allclose(found["z_phot"], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["catálogo (1).csv", "a,b=c.csv", "it's ~ok #2.csv", "2024"])
def test_a_path_needs_no_second_pair_of_quotes(name, train, catalogue, galaxies):
    catalogue("a.csv", galaxies.test).rename(name)
    assert train(*KNN, f"data.path={name}", folder="été (2)")["data"]["rows_read"] == 600


def test_most_redshifts_may_be_placeholders(train, catalogue, galaxies):
    z = np.where(np.arange(600) % 5 < 3, 99.9, galaxies.z_test)
    metrics = train(*KNN, f"data.path={catalogue('a.csv', galaxies.test | {'redshift': z})}")
    assert metrics["data"]["cuts"]["no valid redshift"] == 360


def test_a_condition_cuts_and_is_counted(photoz, train, catalogue, galaxies):
    flag, kind = np.arange(600) % 4 + 1, np.where(np.arange(600) < 500, "GALAXY", "QSO")
    path = catalogue("a.csv", galaxies.test | {"z_flag": flag, "class": kind})
    condition = "z_flag >= 3 and class == 'GALAXY'"
    data = train(*KNN, f"data.path={path}", f"selection.where={condition}")["data"]
    assert data["cuts"][f"not ({condition})"] == 350 and data["rows_selected"] == 250
    rows = read_table("run/predictions.parquet")["row"].to_numpy()
    assert (flag[rows] >= 3).all() and rows.max() < 500
    photoz("evaluate", "run", path, "-o", "check", "--where", "z_flag < 3")
    assert len(read_table("check/predictions.parquet")) == 300
    message = photoz.fails("train", *KNN, f"data.path={path}", "selection.where=zflag > 2")
    assert "nearest are z_flag" in message


def test_a_condition_on_the_redshift_teaches_the_model_its_range(train, catalogue, galaxies):
    path = f"data.path={catalogue('a.csv', galaxies.train)}"
    by_condition = train(*KNN, path, "selection.where=r < 17.5 and redshift < 0.1", folder="a")
    by_options = train(*KNN, path, "selection.mag_max=17.5", "selection.z_max=0.1", folder="b")
    assert by_condition["test"]["all"] == by_options["test"]["all"]
    assert (
        read_table("a/predictions.parquet")["p_beyond"]
        == read_table("b/predictions.parquet")["p_beyond"]
    )


def test_without_test_rows_the_model_learns_from_all(photoz, train, catalogue, galaxies):
    options = *KNN, f"data.path={catalogue('a.csv', galaxies.test)}"
    usual, metrics = train(*options, folder="usual"), train(*options, "split.test=0", "report=true")
    assert_array_equal(np.sort(load("run").predictor_.density.z), np.sort(galaxies.z_test))
    assert metrics["split"]["test"] == 0 and "test" not in metrics
    assert metrics["stand_in"]["test"]["all"] == usual["test"]["all"]
    assert "are of a stand-in" in Path("run/report.html").read_text()
    assert "stand-in" in photoz("compare", "run", "usual", "-o", "both")


def test_a_long_list_of_paths(train, catalogue, galaxies):
    names = [f"spectra_of_the_field_numbered_{number}.csv" for number in range(10)]
    for number, name in enumerate(names):
        catalogue(name, rows_of(galaxies.test, slice(number, None, 10)))
    assert train(*KNN, f"data.path=[{','.join(names)}]")["data"]["rows_read"] == 600
