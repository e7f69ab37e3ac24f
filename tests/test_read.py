"""Binary formats, and folders."""

import pickle

import fitsio
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from numpy.testing import assert_allclose

from photoz_torch import PhotozError
from photoz_torch.catalog import astropy_text, read_table, votable
from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import find_sources, read_chunks

EXPECTED = {"id": [1237645876861272065, 2, 3], "g": [20.5, None, -21], "r": [19.25, 18, 17.5]}


def astropy_table():
    return Table(
        {
            "id": EXPECTED["id"],
            "g": MaskedColumn([20.5, 0, -21], mask=[0, 1, 0]),
            "r": EXPECTED["r"],
        }
    )


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz", "a.vot", "a.ecsv", "a.hdf5", "a.csv"])
def test_what_astropy_writes(name, tmp_path):
    options = {
        "a.vot": {"format": "votable"},
        "a.hdf5": {"path": "deep/table", "serialize_meta": True},
    }
    astropy_table().write(tmp_path / name, **options.get(name, {}))
    table = read_table(tmp_path / name, ["id", "g", "r"])
    assert table["id"].to_pylist() == EXPECTED["id"]
    assert_allclose(numbers(table, "g"), [20.5, np.nan, -21])


def test_fits_vectors_scaling_and_later_hdus(tmp_path):
    columns = [
        fits.Column("MAG", "3E", array=np.arange(6).reshape(2, 3)),
        fits.Column("id", "K", bzero=2**63, array=np.array([2**64 - 1, 5], np.uint64)),
        fits.Column("n", "I", null=-1, array=[-1, 4]),
        fits.Column("name", "5A", array=["ab", "c d"]),
        fits.Column("ok", "L", array=[True, False]),
    ]
    notes = fits.BinTableHDU(Table({"note": ["x"]}))
    hdus = [
        fits.PrimaryHDU(np.ones((50, 50))),
        notes,
        fits.ImageHDU(np.ones(9)),
        fits.BinTableHDU.from_columns(columns, name="CAT"),
    ]
    fits.HDUList(hdus).writeto(tmp_path / "a.fits")
    first = {"MAG": [0, 1, 2], "id": 2**64 - 1, "n": None, "name": "ab", "ok": True}
    assert read_table(f"{tmp_path}/a.fits#cat").to_pylist()[0] == first
    assert numbers(read_table(tmp_path / "a.fits", ["mag[1]"]), "mag[1]").tolist() == [1, 4]
    with pytest.raises(PhotozError, match=r"several tables; name one of a\.fits#1, a\.fits#3"):
        read_table(tmp_path / "a.fits")


def test_a_truncated_fits_file(tmp_path):
    Table({"g": np.arange(2000.0)}).write(tmp_path / "a.fits")
    (tmp_path / "b.fits").write_bytes((tmp_path / "a.fits").read_bytes()[:9000])
    with pytest.raises(PhotozError, match="cut short"):
        read_table(tmp_path / "b.fits")


def test_rails_hdf5_layout(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["photometry/g"], file["photometry/name"] = np.array([1, 2], ">f4"), ["a", "é"]
        file["about/version"] = [3]
    assert read_table(tmp_path / "a.hdf5", ["g", "name"]).to_pydict() == {
        "g": [1, 2],
        "name": ["a", "é"],
    }


def test_folders_and_globs_read_in_natural_order(tmp_path):
    for number in (10, 2, 1):
        pq.write_table(
            pa.table({"G" if number == 2 else "g": [number]}), tmp_path / f"part.{number}.parquet"
        )
    pq.write_table(pa.table({"other": [0]}), tmp_path / "_metadata.parquet")
    for paths in (tmp_path, f"{tmp_path}/part.*"):
        assert read_table(paths).to_pydict() == {"g": [1, 2, 10]}


@pytest.mark.parametrize("suffix", ["parquet", "fits", "hdf5"])
def test_any_row_range(suffix, catalogue):
    path = catalogue(f"a.{suffix}", {"n": np.arange(50)})
    if suffix == "parquet":
        pq.write_table(pq.read_table(path), path, row_group_size=7)
    for start, stop in ((0, 50), (6, 8), (7, 14), (49, 50), (20, 20)):
        assert pa.concat_tables(read_chunks(find_sources(path)[0], ["n"], start, stop))[
            "n"
        ].to_pylist() == list(range(start, stop))


def test_formats_that_cannot_stream_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(votable, "MAX_BYTES", 50)
    monkeypatch.setattr(astropy_text, "MAX_WHOLE_CHARACTERS", 50)
    for format in ("votable", "latex"):
        astropy_table().write(tmp_path / format, format=format)
        with pytest.raises(PhotozError, match="cannot stream"):
            read_table(tmp_path / format, format=format)


def test_a_votable_never_fetches_its_rows(tmp_path):
    (tmp_path / "a.vot").write_text(
        f'<VOTABLE><RESOURCE><TABLE><DATA><FITS><STREAM href="file://{tmp_path}/x"/>'
    )
    with pytest.raises(PhotozError, match="not fetched"):
        read_table(tmp_path / "a.vot")


@pytest.mark.parametrize("suffix", ["parquet", "fits", "hdf5"])
def test_astropys_masks_hide_their_values(suffix, tmp_path):
    table = Table({"u": MaskedColumn([20.0, 21.0], mask=[1, 0])})
    table["MAG"] = MaskedColumn([[1.0, 2.0], [3.0, 4.0]], mask=[[0, 0], [0, 1]])
    for column in table.columns.values():
        column.info.serialize_method[suffix] = "data_mask"
    options = {"path": "t", "serialize_meta": True} if suffix == "hdf5" else {}
    table.write(tmp_path / f"a.{suffix}", **options)
    found = read_table(tmp_path / f"a.{suffix}").to_pydict()
    assert found == {"u": [None, 21], "MAG": [[1, 2], [3, None]]}


def test_an_ascii_fits_table_agrees_with_fitsio(tmp_path):
    header = fits.TableHDU().header
    header.update(NAXIS1=24, NAXIS2=3, TFIELDS=4)
    for number, (name, start, form) in enumerate(
        [("g", 1, "F6.3"), ("n", 7, "I4"), ("e", 11, "D10.2"), ("name", 21, "A4")], 1
    ):
        header.update({f"TTYPE{number}": name, f"TBCOL{number}": start, f"TFORM{number}": form})
    header.update(TNULL1="-9999", TNULL2="**", TSCAL3=2.0, TZERO3=1.0)
    rows = ["20.500  +3  1.50D+02ab  ", " 21250  -4     125E1c d ", "-9999 **     -2.5e-1e   "]
    content = fits.PrimaryHDU().header.tostring() + header.tostring() + "".join(rows).ljust(2880)
    (tmp_path / "a.fits").write_text(content)
    ours, theirs = read_table(tmp_path / "a.fits"), fitsio.read(tmp_path / "a.fits", rows=[0, 1])
    for name in ("g", "n", "e"):
        assert_allclose(numbers(ours, name)[:2], theirs[name])
    assert ours.to_pylist()[1:] == [
        {"g": 21.25, "n": -4, "e": 26.0, "name": "c d"},
        {"g": None, "n": None, "e": 0.5, "name": "e"},
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["fixed", "table"])
def test_a_pandas_index_of_several_levels_and_a_row_range(format, tmp_path):
    frame = pd.DataFrame({"tract": [7, 7, 5], "id": [1, 2, 3], "g": [1.5, 2, 3], "ok": True})
    frame.set_index(["tract", "id"]).to_hdf(tmp_path / "a.h5", key="t", format=format)
    (source,) = find_sources(tmp_path / "a.h5")
    assert next(read_chunks(source, list(frame), 1, 3)).to_pydict() == frame[1:].to_dict("list")
    assert not len(next(read_chunks(source, list(frame), 0, 0)))


@pytest.mark.filterwarnings("ignore")
def test_a_pickle_in_a_pandas_file_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    pd.DataFrame({"g": [1.0]}).to_hdf(tmp_path / "a.h5", key="t")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["t/axis1"].attrs["name"] = np.bytes_(pickle.dumps(Touch(), 0))
    with pytest.raises(PhotozError, match="not loaded"):
        read_table(tmp_path / "a.h5")
    assert not (tmp_path / "touched").exists()


def test_hive_folders_give_columns(tmp_path):
    table = pa.table({"g": [1.0, 2.0, 3.0], "tract": [9, 10, None], "field": ["a/b", "007", "c"]})
    options = {"partitioning": ["tract", "field"], "partitioning_flavor": "hive"}
    ds.write_dataset(table, tmp_path / "lr=1", format="parquet", **options)
    for paths in (tmp_path / "lr=1", f"{tmp_path}/lr=1/*/*/*.parquet", f"{tmp_path}/lr=1/tract=*"):
        assert read_table(paths).to_pydict() == table.to_pydict()


def test_a_hats_collection_gives_each_row_once(tmp_path):
    for name, g in {
        "main/dataset/Norder=1/Dir=0/Npix=10.parquet": 2,
        "main/dataset/Norder=1/Dir=0/Npix=9/part0.parquet": 1,
        "main/dataset/data_thumbnail.parquet": 1,
        "main/per_partition_statistics.parquet": 0,
        "main_5arcs/dataset/Norder=1/Dir=0/Npix=9.parquet": 2,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"g": [g]}), tmp_path / name)
    (tmp_path / "main/partition_info.csv").write_text("Norder,Npix\n1,9\n1,10\n")
    (tmp_path / "collection.properties").write_text("#HATS\nhats_primary_table_url=main\n")
    for folder in (tmp_path, tmp_path / "main"):
        assert read_table(folder, ["g"])["g"].to_pylist() == [1, 2]


def test_a_folder_loses_no_table(tmp_path):
    for name, g in (("a.parquet", 1), ("b.parquet.gzip", 2), ("c_000", 3)):
        pq.write_table(pa.table({"g": [g], "r": [0]}), tmp_path / name)
    (tmp_path / "README.txt").write_text("Three tiles\nmade in 2020\n")
    (tmp_path / "_SUCCESS").touch()
    assert read_table(tmp_path)["g"].to_pylist() == [1, 2, 3]
    (tmp_path / "d.txt").write_text("g r\n4 0\n")
    with pytest.raises(PhotozError, match=r"several formats, such as c_000 and d\.txt"):
        read_table(tmp_path)
    assert read_table(f"{tmp_path}/[a-d]*")["g"].to_pylist() == [1, 2, 3, 4]


def test_a_column_that_one_file_lacks_has_gaps(catalogue):
    paths = [catalogue("a.csv", {"g": [1.5]}), catalogue("b.fits", {"G": [2.5], "id": [7]})]
    assert read_table(paths).to_pydict() == {"g": [1.5, 2.5], "id": [None, 7]}
    with pytest.raises(PhotozError, match=r"a\.csv: there is no column 'id'"):
        read_table(paths, ["g", "id"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.in", "1 2 3\n4 5 6\n", r"b\.in: there is no header"),
        ("b.txt", "<html>Busy</html>", r"b\.txt: this is an HTML page"),
        ("a.txt.2", "g r i\n1 2 3\n", r"holds a\.txt and a\.txt\.2"),
    ],
)
def test_a_folder_with_a_broken_table_or_a_copy_is_refused(
    name, content, message, tmp_path, caplog
):
    for copy in ("a.txt", "a.txt~", "a.txt.bak"):
        (tmp_path / copy).write_text("g r i\n1 2 3\n")
    assert len(read_table(tmp_path, ["g"])) == 1 and "passed over a.txt.bak, a.txt~" in caplog.text
    (tmp_path / name).write_text(content)
    with pytest.raises(PhotozError, match=message):
        read_table(tmp_path, ["g"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("ids", [pd.RangeIndex(10, 60, 10), pd.Index(list("abcde"))])
@pytest.mark.parametrize("format", ["parquet", "feather", "fixed", "table"])
def test_a_pandas_index_is_a_column(format, ids, tmp_path):
    seen = pd.to_datetime(["2020-01-02", None] * 2 + ["2021-03-04"])
    frame = pd.DataFrame({"g": np.arange(5.0), "seen": seen}, index=ids.rename("No."))
    if format == "parquet":
        frame.to_parquet(tmp_path / "a", row_group_size=2)
    elif format == "feather":
        pyarrow.feather.write_feather(frame, tmp_path / "a", chunksize=2)
    else:
        frame.to_hdf(tmp_path / "a", key="t", format=format)
    (source,) = find_sources(tmp_path / "a")
    found = pa.concat_tables(read_chunks(source, ["no.", "g", "seen"], 1, 4)).to_pydict()
    assert found == {"No.": list(ids[1:4]), "g": [1, 2, 3], "seen": [None, seen[0], None]}
    assert not len(next(read_chunks(source, ["no."], 0, 0)))


def test_an_ecsv_with_coordinates_and_vectors(tmp_path):
    Table({"c": SkyCoord([1, 2], [3, 4], unit="deg"), "g": [[5, 6], [7, 8]]}).write(
        tmp_path / "a.ecsv"
    )
    assert read_table(tmp_path / "a.ecsv").to_pydict() == {
        "c.ra": [1, 2],
        "c.dec": [3, 4],
        "g": [[5, 6], [7, 8]],
    }
