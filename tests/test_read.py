import gzip

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from numpy.testing import assert_allclose

from photoz_torch import PhotozError
from photoz_torch.catalog import in_memory, read_table, text
from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import find_sources, read_chunks

CLEAN = "id,g,r\n1237645876861272065,20.5,19.25\n2,,18\n3,-21,17.5\n"
EXPECTED = {"id": [1237645876861272065, 2, 3], "g": [20.5, None, -21], "r": [19.25, 18, 17.5]}
AS_SAVED = {
    "clean": CLEAN,
    "no last newline": CLEAN.strip(),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "skyserver": "#Table1\n" + CLEAN.replace(",,", ",null,"),
    "commented header": "# from a query, run in 2020\n#" + CLEAN,
    "title": "My galaxies, second try\n\n" + CLEAN,
    "padded title": "My galaxies,,\nExported,2024,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "comments": CLEAN.replace("\n2", "\n# a remark\n2") + "# the end\n",
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "vizier": "#RESOURCE=x\n\n"
    + CLEAN.replace(",", "|").replace("r\n", "r\n |mag|mag\n---|----|----\n"),
    "topcat": "# " + CLEAN.replace(",,", ',"",').replace(",", "   ").replace("\n", "\n  "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("block", [1 << 23, 7])
@pytest.mark.parametrize("form", AS_SAVED)
def test_text_as_people_save_it(form, block, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", block)
    (tmp_path / "a.txt").write_bytes(AS_SAVED[form].encode())
    assert read_table(tmp_path / "a.txt", ["ID", "G", "R"]).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"g,r\n1,2,3\n4,5,6\n", "2 names but the rows have 3"),
        (b"g,r,i\n1,2,3\n4,5,6\n7,8\n", "the row '7,8' has 2"),
        (b"1,2\n3,4\n", "no header"),
        (b"", "empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b'g,r,name\n1,2,"a\n3,4,b\n5,6,c\n', "never closed"),
        (b"g,g,r\n1,2,3\n", "several columns"),
        (b"PAR1 and no more", "cannot be read"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        (b"a" * (2 << 20), "longer than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_or_broken_files_name_the_cause(content, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(PhotozError, match=f"a.csv: .*{message}"):
        read_table(tmp_path / "a.csv", ["g", "r"])


def test_a_word_among_numbers_is_named():
    with pytest.raises(PhotozError, match="'g' holds 'bright'"):
        numbers({"g": ["1.5", "bright"]}, "g")


def test_a_row_with_only_an_id_is_not_blank(tmp_path):
    (tmp_path / "a.csv").write_text('name,g,r\n#1,,\n"two\nlines",1,2\n#3,3,4\n')
    assert read_table(tmp_path / "a.csv").to_pydict() == {
        "name": ["#1", "two\nlines", "#3"],
        "g": [None, 1, 3],
        "r": [None, 2, 4],
    }


def test_text_is_typed_by_all_of_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 10)
    (tmp_path / "a.csv").write_text(
        "a,b,c,d\n1,1,1,1\n2,2,2,2\n18446744073709551615,007,2.5,123456789012345678901\n"
    )
    assert read_table(tmp_path / "a.csv").to_pylist()[2] == {
        "a": 2**64 - 1,
        "b": "007",
        "c": 2.5,
        "d": "123456789012345678901",
    }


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
    monkeypatch.setattr(in_memory, "MAX_BYTES", 50)
    astropy_table().write(tmp_path / "a.ecsv")
    with pytest.raises(PhotozError, match="cannot stream"):
        read_table(tmp_path / "a.ecsv")


def test_a_votable_never_fetches_its_rows(tmp_path):
    (tmp_path / "a.vot").write_text(
        f'<VOTABLE><RESOURCE><TABLE><DATA><FITS><STREAM href="file://{tmp_path}/x"/>'
    )
    with pytest.raises(PhotozError, match="not fetched"):
        read_table(tmp_path / "a.vot")
