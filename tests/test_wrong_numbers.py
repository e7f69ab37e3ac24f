"""Inputs that could pass for good ones, and give wrong redshifts in silence."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import Table
from conftest import rows_of, small_models
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

from photoz_torch import (
    BayesianMLPClassifier,
    Flag,
    NeighborsRegressor,
    Photometry,
    PhotozError,
    load,
)
from photoz_torch.catalog import read_table
from photoz_torch.predict import parts, predict_files

KNN = ("model=knn", "report=false")
CZR = ("model=czr", "report=false")


def as_fluxes(table, zero_point=22.5):
    fluxes = {band: 10 ** (0.4 * (zero_point - table[band])) for band in "ugriz"}
    return fluxes | {
        f"err_{b}": table[f"err_{b}"] * f * np.log(10) / 2.5 for b, f in fluxes.items()
    }


def awkward_rows(table, rng):
    """Every kind of row, the hopeless ones together at the start."""
    table = rows_of(table, slice(None))
    rows = len(table["u"])
    for band in "ugriz":
        table[band][:30] += 9
        table[band][30:60] = 10 ** (9 - 0.4 * table[band][30:60])
        for value, error in ((99, 99), (99, 22), (-99, 0), (np.nan, np.nan), (18, -1), (55, 0.1)):
            chosen = rng.random(rows) < 0.01
            table[band][chosen], table[f"err_{band}"][chosen] = value, error
    return table


@pytest.mark.parametrize("kind", small_models())
@pytest.mark.parametrize("seed", range(2))
def test_no_order_chunking_or_division_into_files_changes_a_row(
    kind, seed, fitted, galaxies, catalogue, tmp_path, monkeypatch
):
    rng, model = np.random.default_rng(seed), fitted[kind]
    table = awkward_rows(galaxies.test, rng) | {"id": np.arange(600)}
    first = predict_files(model, catalogue("all.parquet", table), tmp_path / "expected.parquet")
    expected = read_table(tmp_path / "expected.parquet")
    assert (
        np.isnan(expected["z_phot"][:60]).mean() > 0.9
        and np.isfinite(expected["z_phot"][60:]).mean() > 0.6
    )

    monkeypatch.setattr(parts, "PART_ROWS", int(rng.integers(50, 300)))
    monkeypatch.setattr(parts, "CHUNK_ROWS", int(rng.integers(20, 100)))
    monkeypatch.setattr(type(model), "chunk_rows", int(rng.integers(7, 50)))
    order = rng.permutation(600) if seed else np.append(np.arange(30), rng.permutation(570) + 30)
    pieces = np.split(order, [30, 31, *np.sort(rng.integers(31, 600, 3))])
    suffixes = rng.choice(["csv", "fits", "parquet", "hdf5"], len(pieces))
    files = [
        catalogue(f"{i}.{suffixes[i]}", rows_of(table, piece)) for i, piece in enumerate(pieces)
    ]
    second = predict_files(model, files, tmp_path / "found.parquet")
    found = read_table(tmp_path / "found.parquet")
    for name in expected.column_names:
        assert_array_equal(found[name], expected[name].to_numpy()[order], name)
    assert (second.flags, second.measurements) == (first.flags, first.measurements)


def test_a_file_of_fluxes_is_refused_whole_even_among_good_ones(
    photoz, model_files, catalogue, galaxies
):
    lucky = np.arange(600) % 5 == 0  # these happen to look like magnitudes
    fluxes = as_fluxes(galaxies.test)
    bad = catalogue(
        "bad.fits", {name: np.where(lucky, galaxies.test[name], fluxes[name]) for name in fluxes}
    )
    good, model = catalogue("good.fits", galaxies.all), model_files["two_step"]
    assert "bad.fits: " in photoz.fails("predict", model, good, bad, "-o", "out.csv")
    assert "--flux-zero-point" in photoz.fails(
        "evaluate", model, bad, "-o", "out", "--redshift", "err_u", "--mag-err", "none"
    )
    faint = catalogue("faint.csv", as_fluxes(galaxies.test, 16))
    assert "--flux-zero-point" in photoz.fails("predict", model, faint, "-o", "out.csv")
    assert sorted(file.name for file in Path().iterdir()) == ["bad.fits", "faint.csv", "good.fits"]


@pytest.mark.parametrize("zero_point", [16, 22.5])
def test_training_on_unstated_fluxes_is_refused(zero_point, galaxies):
    with pytest.raises(PhotozError, match="give their zero point"):
        NeighborsRegressor().fit(as_fluxes(galaxies.train, zero_point), galaxies.z)


def test_a_run_counts_each_kind_of_value_in_each_band(photoz, train, catalogue, galaxies):
    table = rows_of(galaxies.train, slice(None))
    table["u"][:7], table["err_u"][:3], table["g"][:2], table["z"][10:14] = 99, 23, -99, 55
    path = catalogue("a.csv", table)
    counts = train("data=file", f"data.path={path}", *KNN)["data"]["measurements"]
    assert (counts["u"]["undetected"], counts["u"]["with_limit"], counts["u"]["detected"]) == (
        7,
        3,
        1493,
    )
    assert (counts["g"]["unobserved"], counts["z"]["unobserved"], counts["z"]["invalid"]) == (
        2,
        4,
        4,
    )
    assert "7 (3 with a limit)" in photoz("predict", "run", path, "-o", "a.parquet")
    assert "with a limit" not in photoz(
        "predict", "run", path, "-o", "b.parquet", "--unobserved", "u=99"
    )


@pytest.mark.parametrize(
    ("placeholder", "every"),
    [(0, 9), (-1, 9), (99, 50), (-99, 2), (9.99, 3), (99.9, 1.6), (-0.999, 9)],
)
def test_placeholder_redshifts_go_in_every_interface(
    placeholder, every, train, catalogue, galaxies
):
    bad = np.arange(1500) % every < 1
    z = np.where(bad, placeholder, galaxies.z)
    colors = -np.diff([galaxies.train[band] for band in "ugriz"], axis=0).T
    for X in (galaxies.train, colors):
        assert_array_equal(NeighborsRegressor().fit(X, z).predictor_.density.z, galaxies.z[~bad])
    path = catalogue("a.csv", galaxies.train | {"redshift": z})
    assert (
        train("data=file", f"data.path={path}", *KNN)["data"]["cuts"]["no valid redshift"]
        == bad.sum()
    )


def test_a_standardised_target_keeps_its_negative_half(galaxies):
    colors = -np.diff([galaxies.train[band] for band in "ugriz"], axis=0).T
    model = TransformedTargetRegressor(NeighborsRegressor(), transformer=StandardScaler()).fit(
        colors, galaxies.z
    )
    assert_allclose(
        model.predict(colors + 0.01),
        NeighborsRegressor().fit(colors, galaxies.z).predict(colors + 0.01),
    )
    scaled = np.where(np.arange(1500) < 100, -99, (galaxies.z - 0.1) / 0.05)
    assert len(NeighborsRegressor().fit(colors, scaled).predictor_.density.z) == 1400


def test_stars_are_counted_as_stars(train, catalogue, galaxies):
    z = np.where(np.arange(1500) < 200, np.resize([2e-4, -2e-4], 1500), galaxies.z)
    found = train(
        "data=file", f"data.path={catalogue('a.csv', galaxies.train | {'redshift': z})}", *KNN
    )
    assert (
        found["data"]["cuts"]["stars (|z| < 0.002)"] == 200
        and not found["data"]["cuts"]["no valid redshift"]
    )
    assert (
        len(NeighborsRegressor().fit(galaxies.train["u"][:, None], z).predictor_.density.z) == 1300
    )


def test_a_cut_on_redshift_teaches_the_model_to_flag(train):
    found = train(
        "+experiment=gg_near", "selection.z_min=0.05", "selection.z_max=0.15", "report=false"
    )
    assert (
        found["test"]["beyond"]["recall"][1] > 0.8 and found["test"]["beyond"]["recall"][0] > 0.95
    )
    assert found["test"]["below"]["recall"][1] > 0.5
    assert any(
        "z >= 0.15 were cut" in text and "The model flags" in text for text in found["concerns"]
    )
    assert 0.05 <= load("run").z_quantiles_[0] < load("run").z_quantiles_[-1] < 0.15


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "parquet", "hdf5", "vot"])
def test_a_files_units_are_used_and_a_contradiction_is_refused(
    suffix, photoz, model_files, fitted, galaxies
):
    table = Table({name: flux * units.uJy for name, flux in as_fluxes(galaxies.test, 23.9).items()})
    table["ra"] = np.radians(galaxies.test["ra"]) * units.rad
    options = {"hdf5": {"path": "t", "serialize_meta": True}, "vot": {"format": "votable"}}
    table.write(f"in.{suffix}", **options.get(suffix, {}))
    command = (
        "predict",
        model_files["mixture_ensemble"],
        f"in.{suffix}",
        "--keep",
        "ra",
        "--overwrite",
    )
    assert "zero point of 23.90" in photoz.fails(*command, "-o", "a.fits", "--flux-zero-point", 25)
    assert "belies flux_ivar" in photoz.fails(*command, "-o", "a.fits", "--flux-ivar")
    assert "fluxes with zero point 23.9" in photoz(*command, "-o", "a.fits")
    assert_allclose(
        read_table("a.fits")["z_phot"], fitted["mixture_ensemble"].predict(galaxies.test), atol=1e-5
    )
    assert fits.getdata("a.fits").columns["ra"].unit == "rad"
    for output in ("a.parquet", "a.hdf5"):
        photoz(*command, "-o", output, "--flux-zero-point", 23.9)
        assert read_table(output).schema.field("ra").metadata[b"unit"] == b"rad"


def test_a_model_remembers_the_units_that_it_was_trained_with(train, photoz, galaxies):
    fluxes = as_fluxes(galaxies.train, 31.4)
    Table(
        {name: flux * units.nJy for name, flux in fluxes.items()} | {"redshift": galaxies.z}
    ).write("a.fits")
    train("data=file", "data.path=a.fits", *KNN)
    model = load("run")
    in_magnitudes = model.features(galaxies.test, model.photometry_.respelled(flux_zero_point=None))
    assert_allclose(model.predict(as_fluxes(galaxies.test, 31.4)), model.predict(in_magnitudes))
    assert "zero point of 31.40" in photoz.fails(
        "train", "data=file", "data.path=a.fits", "data.flux_zero_point=22.5"
    )
    Table(
        {name: flux * units.uJy for name, flux in fluxes.items()} | {"redshift": galaxies.z}
    ).write("b.fits")
    assert "different units" in photoz.fails("train", "data=file", "data.path=[a.fits,b.fits]")


def test_positions_in_radians(photoz, model_files, galaxies):
    ra, dec = galaxies.test["ra"], galaxies.test["dec"]
    mags = {band: galaxies.test[band] for band in "ugriz"}
    Table({"ra": np.radians(ra) * units.rad, "dec": np.radians(dec) * units.rad} | mags).write(
        "left.fits"
    )
    Table({"ra": ra * units.deg, "dec": (dec + 1 / 3600) * units.deg}).write("right.fits")
    assert "600 of 600" in photoz("crossmatch", "left.fits", "right.fits", "-o", "both.fits")
    both = Table.read("both.fits")
    assert (both["ra"].unit, both["ra_right"].unit) == ("rad", "deg")
    assert_allclose(both["separation_arcsec"], 1, rtol=1e-5)
    photoz("predict", model_files["knn"], "left.fits", "-o", "stripes", "--by-stripe")
    assert len(list(Path("stripes").iterdir())) > 10


def test_an_extra_column_has_gaps_and_a_coverage(galaxies):
    size = np.random.default_rng(0).uniform(1, 2, 1500)
    model = small_models()["mixture_ensemble"].set_params(photometry=Photometry(extra=["size"]))
    model.fit(galaxies.train | {"size": np.where(size < 1.2, -999, size)}, galaxies.z)
    flags = model.predict_columns(
        rows_of(galaxies.test, np.zeros(3, int)) | {"size": [1.5, -999, 50]}
    )["flags"]
    assert (flags & ~Flag.SEVERAL_PEAKS).tolist() == [0, Flag.MISSING_BAND, Flag.OUTSIDE_COVERAGE]


def test_inverse_variances_of_magnitudes(train, photoz, catalogue, galaxies):
    def vector(name, power):
        return np.column_stack([galaxies.train[name.format(band)] ** power for band in "ugriz"])

    Table({"MAGS": vector("{}", 1), "MAGS_IVAR": vector("err_{}", -2), "Z": galaxies.z}).write(
        "a.fits"
    )
    options = (
        "data=file",
        "data.path=a.fits",
        "data.mag=MAGS",
        "data.mag_err=MAGS_IVAR",
        "data.redshift=Z",
        *CZR,
    )
    assert "data.mag_ivar=true" in photoz.fails("train", *options)
    stated = train(*options, "data.mag_ivar=true")
    unplaced = {name: column for name, column in galaxies.train.items() if name != "ra"}
    plain = train("data=file", f"data.path={catalogue('b.fits', unplaced)}", *CZR, folder="plain")
    assert stated["test"]["all"] == pytest.approx(plain["test"]["all"])
    command = (
        "predict",
        "plain",
        "a.fits",
        "-o",
        "out.csv",
        "--mag",
        "MAGS",
        "--mag-err",
        "MAGS_IVAR",
    )
    assert "--mag-ivar" in photoz.fails(*command)
    photoz(*command, "--mag-ivar")
    assert_allclose(
        read_table("out.csv")["z_phot"], load("plain").predict(galaxies.train), rtol=1e-6
    )


def test_errors_are_never_dropped_in_silence(train, photoz, catalogue, galaxies):
    bare = {name: column for name, column in galaxies.train.items() if not name.startswith("err")}
    errors = {f"{band}_err": galaxies.train[f"err_{band}"] for band in "ugriz"}
    found = train("data=file", f"data.path={catalogue('a.csv', bare | errors)}", *CZR)
    assert "errors from u_err, g_err" in found["data"]["columns"]
    both = catalogue("b.csv", bare | errors | {f"e_{band}": errors["u_err"] for band in "ugriz"})
    assert "could be %_err or e_%" in photoz.fails("train", "data=file", f"data.path={both}", *CZR)
    catalogue("first.csv", bare), catalogue("second.csv", galaxies.test)
    message = photoz.fails("train", "data=file", "data.path=[first.csv,second.csv]", *CZR)
    assert "first.csv: there is no column 'err_u'" in message


def test_two_files_that_both_count_from_one(train, catalogue, galaxies):
    def run(folder, test):
        files = (
            catalogue("a.csv", galaxies.train | {"id": np.arange(1500) + 1}),
            catalogue("b.csv", test),
        )
        options = (
            f"data.path={files[0]}",
            f"data.test_path={files[1]}",
            "data.id=id",
            "data.ra=null",
        )
        return train("data=file", *options, *KNN, folder=folder)["data"]["cuts"][
            "training rows that repeat a test object"
        ]

    assert run("other", galaxies.test | {"id": np.arange(600) + 1}) == 0
    noise = np.random.default_rng(0).normal(0, 0.03, (5, 300))
    remeasured = rows_of(galaxies.train, slice(300)) | {"id": np.arange(300) + 1}
    for band, scatter in zip("ugriz", noise, strict=True):
        remeasured[band] += scatter
    assert run("same", remeasured) == 300


@pytest.mark.parametrize("objective", ["accuracy", "log_evidence"])
def test_an_objective_that_the_model_lacks_is_refused_before_training(
    objective, photoz, monkeypatch
):
    monkeypatch.delattr(NeighborsRegressor, "fit_parts")
    message = photoz.fails(
        "train", "-m", "model=knn", "model.k=1,22", f"objective={objective}", "hydra.sweep.dir=s"
    )
    assert f"has no {objective}" in message and not list(Path().rglob("*.json"))


@pytest.mark.parametrize("gap", [np.nan, None])
def test_the_classifier_skips_rows_without_a_label(gap, galaxies):
    labels = (galaxies.z > 0.12).astype(float if gap else object)
    model = BayesianMLPClassifier(4, max_rounds=3).fit(galaxies.train, labels)
    labels[:700] = gap
    expected = np.mean(model.predict(galaxies.train)[700:] == labels[700:])
    assert model.score(galaxies.train, labels) == pytest.approx(expected)


def test_an_output_records_a_mismatch(photoz, model_files, catalogue, galaxies):
    path = catalogue("in.csv", galaxies.test | {"g": galaxies.test["g"] + 0.1})
    assert "Warning: The band g seems" in photoz(
        "predict", model_files["knn"], path, "-o", "a.parquet"
    )
    assert "band g" in json.loads(pq.read_schema("a.parquet").metadata[b"photoz"])["mismatches"][0]
    assert "Warning" not in photoz(
        "predict", model_files["knn"], path, "-o", "b.csv", "--ab-offsets", "g=-0.1"
    )
    photoz("evaluate", model_files["knn"], path, "-o", "check")
    assert "band g" in json.loads(Path("check/metrics.json").read_text())["concerns"][0]


def test_true_repeats_among_ids_that_only_collide(train, catalogue, galaxies):
    noise = np.random.default_rng(0).normal(0, 0.02, (5, 100))
    spectra = galaxies.train | {"redshift": galaxies.z + 1e-9 * np.arange(1500)}  # all distinct
    again = rows_of(spectra, slice(100))
    again |= {band: again[band] + 0.2 + n for band, n in zip("ugriz", noise, strict=True)}
    test = {name: np.append(again[name], galaxies.test[name][:300]) for name in again}
    first, second = (table | {"id": np.arange(len(table["u"])) + 1} for table in (spectra, test))
    options = (
        f"data.path={catalogue('a.csv', first)}",
        f"data.test_path={catalogue('b.csv', second)}",
    )
    found = train("data=file", *options, "data.id=id", "data.ra=null", *KNN)
    assert 100 <= found["data"]["cuts"]["training rows that repeat a test object"] < 370
    assert not np.isin(again["redshift"], load("run").predictor_.density.z).any()


def test_limits_count_in_training_though_another_file_has_no_errors(train, catalogue, galaxies):
    catalogue("bare.fits", {name: galaxies.test[name] for name in [*"ugriz", "redshift"]})
    catalogue("limits.csv", galaxies.train | {"err_u": np.resize([-1, 0.1, 0.1], 1500)})
    found = train("data=file", "data.path=[bare.fits,limits.csv]", *KNN)
    assert found["data"]["cuts"]["missing photometry"] == 500


def test_one_bad_file_among_good_ones(photoz, train, model_files, catalogue, galaxies):
    good = catalogue("good.csv", galaxies.train)
    offset = catalogue("offset.csv", galaxies.test | {"i": galaxies.test["i"] + 0.1})
    printed = photoz("predict", model_files["czr"], good, offset, "-o", "a.csv")
    assert "offset.csv: The band i seems" in printed and "good.csv: " not in printed
    found = train("data=file", f"data.path={good}", f"data.test_path={offset}", *KNN)
    assert found["concerns"][0].startswith("In the test file: The band i seems")
    variances = {f"err_{band}": galaxies.test[f"err_{band}"] ** -2 for band in "ugriz"}
    bad = catalogue("bad.csv", galaxies.test | variances)
    for command in ("predict", "evaluate"):
        assert "bad.csv: nearly all errors" in photoz.fails(
            command, model_files["czr"], good, bad, "-o", "b.csv"
        )


def test_following_the_advice_puts_it_right(photoz, train, catalogue, galaxies):
    def off(table, **offsets):
        return table | {band: table[band] + offset for band, offset in offsets.items()}

    path = catalogue("a.csv", off(galaxies.train, g=-0.2, z=-0.5))
    train("data=file", f"data.path={path}", "data.ab_offsets={g:0.2,z:0.5}", *KNN)
    command = (
        "predict",
        "run",
        catalogue("b.csv", off(galaxies.test, g=-0.05, z=-0.5)),
        "--overwrite",
    )
    advice = re.search(r"--ab-offsets (\S+)", photoz(*command, "-o", "a.fits"))[1]
    assert "Warning" not in photoz(*command, "-o", "a.fits", "--ab-offsets", advice)
    assert abs(np.median(read_table("a.fits")["z_phot"] - galaxies.z_test)) < 0.004

    # Those offsets belong to the magnitudes, not to physical fluxes.
    Table({name: flux * units.uJy for name, flux in as_fluxes(galaxies.test, 23.9).items()}).write(
        "c.fits"
    )
    command = "predict", "run", "c.fits", "-o", "c.csv"
    assert "--flux-zero-point" in photoz.fails(*command)
    assert "Warning" not in photoz(*command, "--flux-zero-point", 23.9)


def test_inverse_variances_are_known_by_name(photoz, catalogue, galaxies):
    fluxes = as_fluxes(galaxies.train)
    table = fluxes | {f"ivar_{band}": fluxes[f"err_{band}"] ** -2 for band in "ugriz"}
    path = catalogue("a.csv", table | {"redshift": galaxies.z})
    options = "data=file", f"data.path={path}", "data.flux_zero_point=22.5", "data.mag_err=ivar_%"
    assert "data.flux_ivar=true" in photoz.fails("train", *options)


def test_fluxes_around_zero_are_alike_and_outside_a_bright_training_set(fitted, galaxies):
    model = fitted["mixture_ensemble"]
    table = rows_of(as_fluxes(galaxies.test), np.zeros(3, int)) | {
        "r": [0.01, 0, -0.01],
        "err_r": [1] * 3,
    }
    columns = model.predict_columns(
        model.features(table, model.photometry_.respelled(flux_zero_point=22.5))
    )
    assert np.ptp(columns["z_phot"]) < 0.002 and (columns["flags"] & Flag.OUTSIDE_COVERAGE).all()


@pytest.mark.parametrize(
    "transform", [lambda z: (z - z.mean()) / 100, lambda z: np.log10(z).round(1), lambda z: 300 * z]
)
def test_a_transformed_target_of_ready_features_is_kept_whole(transform, galaxies):
    assert (
        len(
            NeighborsRegressor()
            .fit(galaxies.train["u"][:, None], transform(galaxies.z))
            .predictor_.density.z
        )
        == 1500
    )


def test_one_hopeless_row_alone_gets_a_flag(photoz, model_files, catalogue, galaxies):
    row = {band: galaxies.test[band][:1] + 12 for band in "ugriz"}
    photoz("predict", model_files["knn"], catalogue("a.csv", row), "-o", "b.csv")
    assert read_table("b.csv")["flags"][0].as_py() & Flag.NOT_MAGNITUDES
