import csv
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from astropy.io import fits
from astropy.table import Table

from photoz_torch.catalog import read_table, write_table
from photoz_torch.catalog.write import write_chunks

TABLE = pa.table(
    {
        "big": pa.array([2**64 - 1, 0, 1237645876861272065], pa.uint64()),
        "gaps": [1237645876861272065, None, -3],
        "small": pa.array([-128, 0, 127], pa.int8()),
        "bytes": pa.array([255, None, 0], pa.uint8()),
        "signed": pa.array([-128, None, 0], pa.int8()),
        "x": [0.1, 1e-300, -2.5],
        "name": ["a", 'say "hi", twice', "Ångström"],
    }
)


@pytest.mark.parametrize("suffix", ["parquet", "fits", "hdf5", "csv"])
def test_values_come_back_exact(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    write_chunks(
        path, TABLE.schema, lambda: [TABLE.slice(0, 1), TABLE.slice(1, 0), TABLE.slice(1)], {}, {}
    )
    assert read_table(path).to_pydict() == TABLE.to_pydict()
    write_table(path, TABLE.slice(0, 0))
    assert read_table(path).to_pydict() == {name: [] for name in TABLE.column_names}


def test_astropy_accepts_our_fits(tmp_path):
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(6.0), 2)
    write_table(
        tmp_path / "a.fits",
        TABLE.append_column("v", vectors).append_column("ok", [[True, False, True]]),
        {"x": "a value"},
    )
    with fits.open(tmp_path / "a.fits") as hdus:
        hdus.verify("exception")
        assert hdus[1].header["TCOMM6"] == "a value"
    table = Table.read(tmp_path / "a.fits")
    assert table["big"][0] == 2**64 - 1 and table["gaps"].mask.tolist() == [False, True, False]
    assert table["v"][2].tolist() == [4, 5] and table["ok"].tolist() == [True, False, True]


def test_a_spreadsheet_runs_nothing_from_our_csv(tmp_path):
    write_table(
        tmp_path / "a.csv",
        pa.table({"=x": ["=1+1", "@SUM(A1)", "-2+cmd|x", "-00:12:33.1", "+", "J0001+02"]}),
    )
    cells = [row[0] for row in csv.reader((tmp_path / "a.csv").read_text().splitlines())]
    assert cells == ["'=x", "'=1+1", "'@SUM(A1)", "'-2+cmd|x", "-00:12:33.1", "+", "J0001+02"]


@pytest.mark.parametrize("suffix", ["parquet", "fits", "hdf5", "csv"])
def test_a_failed_write_leaves_the_old_file(suffix, tmp_path):
    def chunks():
        yield TABLE
        raise KeyboardInterrupt

    path = tmp_path / f"a.{suffix}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_chunks(path, TABLE.schema, chunks, {}, {})
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.skipif(not shutil.which("fitsverify"), reason="needs HEASARC's fitsverify")
def test_fitsverify_passes_our_files(photoz, model_files, catalogue, galaxies):
    names = ["Ångström", "two\nlines", "🌌", "back\\u0041", ""] * 120
    table = galaxies.test | {"name": names, "gaps": [None, 1] * 300, "ok": [True, False] * 300}
    path = catalogue("café.parquet", table)
    write_table("every_type.fits", TABLE, {"x": "a long description " * 9}, {"from": "café"})
    write_table("no_rows.fits", TABLE.slice(0, 0))
    for kind, model in model_files.items():
        photoz("predict", model, path, "-o", f"{kind}.fits", "--keep", "name,gaps,ok")
    photoz("predict", model_files["knn"], path, "-o", "stripes", "--by-stripe", "--keep", "name")
    photoz("crossmatch", path, path, "-o", "matched.fits")
    files = list(Path().rglob("*.fits"))
    report = subprocess.run(["fitsverify", "-q", *files], capture_output=True, text=True).stdout
    assert report.count("verification OK") == len(files) > 9, report
    assert read_table("knn.fits")["name"].to_pylist() == names


@pytest.mark.parametrize("suffix", ["fits", "hdf5"])
def test_a_null_is_not_false_and_any_name_is_kept(suffix, tmp_path):
    table = pa.table({"clean": [True, None, False], "p_étoile": [0.5, 1, 0]})
    write_table(tmp_path / f"a.{suffix}", table)
    assert read_table(tmp_path / f"a.{suffix}").to_pydict() == table.to_pydict()
    if suffix == "fits":
        assert Table.read(tmp_path / "a.fits")["clean"].tolist() == [1, None, 0]
