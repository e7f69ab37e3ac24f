import csv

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
