"""`photoz predict`."""

import errno
import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from conftest import rows_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from photoz_torch import Flag, Mixture, NeighborsRegressor, Photometry, PhotozError, save
from photoz_torch.catalog import read_table, stripe
from photoz_torch.predict import job, parts

FORMATS = ["parquet", "fits", "hdf5", "csv"]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 256)
    monkeypatch.setattr(parts, "CHUNK_ROWS", 100)
    monkeypatch.setattr("photoz_torch.catalog.streams.BLOCK", 20_000)


@pytest.fixture
def model(model_files):
    return model_files["two_step"]


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("target", FORMATS)
def test_every_format_in_and_out(source, target, photoz, model, fitted, catalogue, galaxies):
    ids = np.arange(600, dtype=np.uint64)
    ids[-2:] = 1237645876861272065, 2**64 - 1  # first large in a late chunk
    names = ["x" * (1 + row // 100) for row in range(600)]
    path = catalogue(
        f"in.{source}", galaxies.test | {"id": ids, "name": names, "flags": np.arange(600)}
    )
    photoz("predict", model, path, "-o", f"out.{target}", "--id", "ID", "--keep", "ra,name,flags")
    table, expected = read_table(f"out.{target}"), fitted["two_step"].predict_columns(galaxies.test)
    assert table.column_names == ["id", *expected, "ra", "name", "input_flags"]
    assert table["id"].to_pylist() == ids.tolist() and table["name"].to_pylist() == names
    assert_array_equal(table["ra"], galaxies.test["ra"])
    for name, values in expected.items():
        assert_allclose(table[name], values, rtol=2e-7, atol=1e-30)
    assert sorted(file.name for file in Path().iterdir()) == [f"in.{source}", f"out.{target}"]


def test_descriptions_and_provenance(photoz, model, catalogue, galaxies):
    path = catalogue("in.parquet", galaxies.test)
    for suffix in FORMATS[:3]:
        photoz("predict", model, path, "-o", f"out.{suffix}")
    schema, header = pq.read_schema("out.parquet"), fits.getheader("out.fits", 1)
    with h5py.File("out.hdf5") as file:
        assert (
            file["z_phot"].attrs["description"]
            == header["TCOMM1"]
            == schema.field(0).metadata[b"description"].decode()
        )
        assert (
            json.loads(file.attrs["photoz"])
            == json.loads(header["PHOTOZ"])
            == json.loads(schema.metadata[b"photoz"])
        )
    assert json.loads(header["PHOTOZ"])["model"] == "two_step"


@pytest.mark.parametrize("suffix", FORMATS)
def test_no_rows_give_an_empty_table(suffix, photoz, model, catalogue, galaxies):
    path = catalogue(f"in.{suffix}", rows_of(galaxies.test, slice(0)))
    photoz("predict", model, path, "-o", f"out.{suffix}", "--id", "id", "--pdf", "p.hdf5")
    assert read_table(f"out.{suffix}", ["id", "z_phot"]).shape == (0, 2)


def test_files_with_different_id_types(photoz, model, catalogue, galaxies):
    table = rows_of(galaxies.test, slice(1))
    files = [
        catalogue(name, table | {"id": ids})
        for name, ids in (("a.fits", [5]), ("b.csv", np.array([2**63 + 1], np.uint64)))
    ]
    photoz("predict", model, *files, files[0], "-o", "out.parquet", "--id", "id")
    assert read_table("out.parquet")["id"].to_pylist() == [5, 2**63 + 1, 5]


def test_ruined_ids_pass_through_with_a_message(photoz, model, catalogue, galaxies):
    path = catalogue("in.csv", galaxies.test | {"id": ["1.24E+18"] * 600})
    assert "spreadsheet" in photoz("predict", model, path, "-o", "out.parquet", "--id", "id")
    assert set(read_table("out.parquet")["id"].to_pylist()) == {"1.24E+18"}


def test_other_names_fluxes_and_errors(photoz, model_files, fitted, catalogue, galaxies):
    model, fluxes = (
        model_files["mixture_ensemble"],
        {band: 10 ** (9 - 0.4 * galaxies.test[band]) for band in "ugriz"},
    )
    errors = {
        f"e_{band}": galaxies.test[f"err_{band}"] * flux * np.log(10) / 2.5
        for band, flux in fluxes.items()
    }
    path = catalogue("in.fits", {f"f_{band}": flux for band, flux in fluxes.items()} | errors)
    assert "--mag" in photoz.fails("predict", model, path, "-o", "a.csv")
    assert "--mag-err" in photoz.fails("predict", model, path, "-o", "a.csv", "--mag", "f_%")
    assert "fluxes" in photoz.fails(
        "predict", model, path, "-o", "a.csv", "--mag", "f_%", "--mag-err", "e_%"
    )
    photoz(
        "predict",
        model,
        path,
        "-o",
        "b.csv",
        "--mag",
        "f_%",
        "--mag-err",
        "e_%",
        "--flux-zero-point",
        22.5,
    )
    assert_allclose(
        read_table("b.csv")["z_phot"], fitted["mixture_ensemble"].predict(galaxies.test), atol=1e-5
    )
    photoz(
        "predict",
        model,
        path,
        "-o",
        "c.csv",
        "--mag",
        "f_%",
        "--mag-err",
        "none",
        "--flux-zero-point",
        22.5,
    )
    assert (read_table("c.csv")["flags"].to_numpy() & Flag.MISSING_ERROR).all()


def test_extinction_is_never_silently_omitted(photoz, catalogue, galaxies):
    photometry = Photometry(extinction="ebv", extinction_coefficients="sfd98")
    model = NeighborsRegressor(photometry=photometry).fit(
        galaxies.train | {"ebv": np.zeros(1500)}, galaxies.z
    )
    save(model, "m.photoz")
    path = catalogue("in.csv", galaxies.test | {"E(B-V)": np.full(600, 0.1)})
    assert "corrects for extinction" in photoz.fails("predict", "m.photoz", path, "-o", "a.csv")
    for name, ebv in (("none", 0), ("E(B-V)", 0.1)):
        photoz("predict", "m.photoz", path, "-o", "a.csv", "--extinction", name, "--overwrite")
        assert_allclose(
            read_table("a.csv")["z_phot"],
            model.predict(galaxies.test | {"ebv": np.full(600, ebv)}),
            rtol=1e-6,
        )


def test_a_catalogue_unlike_the_training_set_is_called_out(photoz, model, catalogue, galaxies):
    path = catalogue("in.csv", galaxies.test | {band: galaxies.test[band] + 3 for band in "ugriz"})
    assert "lie outside the training set" in photoz("predict", model, path, "-o", "out.csv")


def test_inverse_variances_are_never_confused_with_errors(photoz, fitted, catalogue, galaxies):
    def as_fluxes(table):
        fluxes = {band: 10 ** (9 - 0.4 * table[band]) for band in "ugriz"}
        errors = {
            f"e_{band}": table[f"err_{band}"] * flux * np.log(10) / 2.5
            for band, flux in fluxes.items()
        }
        return fluxes | errors | {f"w{name[1:]}": error**-2 for name, error in errors.items()}

    photometry = Photometry(mag_err="w_%", flux_zero_point=22.5, flux_ivar=True)
    model = (
        clone(fitted["czr"])
        .set_params(photometry=photometry)
        .fit(as_fluxes(galaxies.train), galaxies.z)
    )
    save(model, "m.photoz")
    command = (
        "predict",
        "m.photoz",
        catalogue("in.csv", as_fluxes(galaxies.test)),
        "-o",
        "a.csv",
        "--overwrite",
    )
    assert "--no-flux-ivar" in photoz.fails(*command, "--mag-err", "e_%")
    for options in (["--flux-zero-point", 22.5], ["--mag-err", "e_%", "--no-flux-ivar"]):
        photoz(*command, *options)
        assert_allclose(
            read_table("a.csv")["z_err"],
            model.predict_columns(as_fluxes(galaxies.test))["z_err"],
            rtol=1e-5,
        )


def test_a_short_grid_says_what_it_cuts_off(photoz, model, fitted, catalogue, galaxies):
    path = catalogue("in.csv", galaxies.test)
    assert "cut off" in photoz(
        "predict", model, path, "-o", "a.csv", "--pdf", "p.hdf5", "--pdf-zmax", 0.1
    )
    expected = fitted["two_step"].predict_pdf(galaxies.test).cdf(0.1)
    assert_allclose(read_table("p.hdf5", ["grid_mass"])["grid_mass"], expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["knn", "mixture_ensemble"])
def test_threads_keep_the_order_and_the_answers(
    kind, fitted, catalogue, galaxies, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "PART_ROWS", 10**6)
    monkeypatch.setattr(job, "chunk_threads", lambda: nullcontext(4))
    job.predict_files(
        fitted[kind], catalogue("in.parquet", galaxies.train), tmp_path / "out.parquet"
    )
    assert_allclose(
        read_table(tmp_path / "out.parquet")["z_phot"],
        fitted[kind].predict(galaxies.train),
        rtol=1e-6,
    )


def test_two_jobs_cannot_share_an_output(fitted, catalogue, galaxies, tmp_path):
    arguments = fitted["mlp"], catalogue("in.csv", galaxies.test), tmp_path / "out.csv"

    def intrude(rows, total):
        with pytest.raises(PhotozError, match="another job"):
            job.predict_files(*arguments)

    assert job.predict_files(*arguments, progress=intrude).rows == 600


def test_by_stripe(photoz, model, catalogue, galaxies):
    path = catalogue(
        "in.parquet", galaxies.test | {"dec": np.append(np.nan, galaxies.test["dec"][1:])}
    )
    photoz("predict", model, path, "-o", "stripes", "--by-stripe", "--id", "id")
    stripes = np.r_[0, stripe(galaxies.test["ra"], galaxies.test["dec"])[1:]]
    assert len(list(Path("stripes").iterdir())) == len(set(stripes)) > 10
    for number in set(stripes):
        table = read_table(f"stripes/stripe_{f'{number:02d}' if number else 'none'}.fits")
        assert_array_equal(table["id"], galaxies.test["id"][stripes == number])
    assert "--overwrite" in photoz.fails("predict", model, path, "-o", "stripes", "--by-stripe")
    photoz("predict", model, path, "-o", "stripes", "--by-stripe", "--overwrite")
    assert "folder of its own" in photoz.fails(
        "predict", model, path, "-o", ".", "--by-stripe", "--overwrite"
    )


def test_the_pdf_file(photoz, model, fitted, catalogue, galaxies):
    photoz(
        "predict",
        model,
        catalogue("in.csv", galaxies.test),
        "-o",
        "out.fits",
        "--pdf",
        "p.hdf5",
        "--id",
        "id",
        "--pdf-zmax",
        1,
        "--pdf-points",
        1001,
    )
    with h5py.File("p.hdf5") as file:
        grid, density = file["meta/xvals"][0], file["data/yvals"][:]
        assert_array_equal(file["ancil/id"], galaxies.test["id"])
    assert_allclose(np.trapezoid(density, grid), 1, rtol=1e-5)
    assert_allclose(
        np.trapezoid(density * grid, grid),
        fitted["two_step"].predict_pdf(galaxies.test).mean(),
        atol=1e-4,
    )
    assert "yvals" not in read_table("out.fits").column_names


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("kind", ["mixture_ensemble", "mlp"])
def test_the_mixture_comes_back(suffix, kind, photoz, model_files, fitted, catalogue, galaxies):
    table = rows_of(galaxies.test, slice(None))
    for band in "ugriz":
        table[band][5] = np.nan
    path = catalogue("in.parquet", table)
    photoz("predict", model_files[kind], path, "-o", f"out.{suffix}", "--mixture")
    expected, grid = fitted[kind].predict_pdf(table), np.linspace(0, 0.3, 7)
    for stored in (f"out.{suffix}", read_table(f"out.{suffix}").to_pandas()):
        pdf = Mixture.read(stored)
        assert_allclose(pdf.on_grid(grid), expected.on_grid(grid), rtol=1e-4, atol=1e-9)
    with pytest.raises(PhotozError, match="--mixture"):
        Mixture.read(path)


def test_a_mixture_without_a_cut_comes_back():
    pdf = Mixture(np.ones((2, 1)), np.zeros((2, 1)), np.ones((2, 1)), -np.inf)
    assert_allclose(Mixture.read(pdf.to_columns()).cdf(0), 0.5)


def test_refusals(photoz, model, catalogue, galaxies):
    path = catalogue("in.hdf5", galaxies.test)
    Path("old.csv").write_text("mine")
    Path("link.hdf5").symlink_to(path)
    for options, message in [
        (["-o", "old.csv"], "--overwrite"),
        (["-o", "link.hdf5", "--overwrite"], "is an input"),
        (["-o", "a.csv", "--pdf", path, "--overwrite"], "is an input"),
        (["-o", "a.hdf5", "--pdf", "a.hdf5"], "apart"),
        (["-o", "a.txt"], "must end in"),
        (["-o", "a.csv", "--keep", "rra"], "nearest are ra"),
        (["-o", "a.csv", "--pdf", "p.hdf5", "--pdf-points", 10**6], "grid points"),
        (["-o", "a.csv", "--overwite"], "unrecognized"),
    ]:
        assert message in photoz.fails("predict", model, path, *options)
    assert "damaged" in photoz.fails("predict", "old.csv", path, "-o", "a.csv")
    assert sorted(file.name for file in Path().iterdir()) == ["in.hdf5", "link.hdf5", "old.csv"]
    assert Path("old.csv").read_text() == "mine"


def test_a_stopped_job_resumes_with_the_same_model_only(
    photoz, model, model_files, catalogue, galaxies, monkeypatch
):
    files = [
        catalogue(f"{index}.parquet", rows_of(galaxies.test, slice(200 * index, 200 * index + 200)))
        for index in range(3)
    ]
    photoz("predict", model, *files, "-o", "expected.csv")
    started = []

    def fill_the_disk_once(part, *arguments, write=parts.write_part):
        started.append(part.spans[0].source.path.stem)
        if len(started) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(part, *arguments)

    monkeypatch.setattr(parts, "write_part", fill_the_disk_once)
    assert "the disk is full" in photoz.fails("predict", model, *files, "-o", "out.csv")
    assert not Path("out.csv").exists()
    assert "different model" in photoz.fails("predict", model_files["mlp"], *files, "-o", "out.csv")
    files[1].write_bytes(files[1].read_bytes())  # a changed input is done again
    assert "resuming: 1 of 3" in photoz("predict", model, *files, "-o", "out.csv")
    assert started == ["0", "1", "2", "1", "2"]
    assert (
        Path("out.csv").read_text() == Path("expected.csv").read_text()
        and not Path("out.csv.partial").exists()
    )


@pytest.mark.parametrize(
    ("command", "absent"),
    [
        ("help", ["numpy", "torch", "hydra"]),
        ("predict", ["lightning", "hydra", "matplotlib", "faiss", "astropy", "h5py", "jinja2"]),
    ],
)
def test_commands_import_only_what_they_need(command, absent, model, catalogue, galaxies, tmp_path):
    words = (
        ["--help"]
        if command == "help"
        else ["predict", model, catalogue("in.csv", galaxies.test), "-o", tmp_path / "a.csv"]
    )
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "photoz_torch", *words],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "photoz_torch.cli.main" in imported and not imported & set(absent)
