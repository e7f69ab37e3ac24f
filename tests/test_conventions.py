"""Gaps, limits, units and constants by band, as other surveys and programs write them."""

from dataclasses import fields

import numpy as np
import pyarrow as pa
import pytest
import yaml
from conftest import rows_of, sdss_fluxes, small_models
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import Flag, MixtureEnsemble, Photometry, PhotozError
from photoz_torch.catalog import read_table
from photoz_torch.photometry import State, read_measurements
from photoz_torch.reading_options import ReadingOptions, flags

KNN = ("model=knn", "report=false")
DECAM = [f"decam_{band}" for band in "grizY"]


def with_band(table, band, value, error):
    rows = len(table[band])
    return table | {band: np.full(rows, value, float), f"err_{band}": np.full(rows, error, float)}


def predicted(model, table, **reading):
    return model.predict_columns(model.features(table, model.photometry_.respelled(**reading)))


@pytest.mark.parametrize("kind", ["mixture_ensemble", "knn"])
@pytest.mark.parametrize(
    ("value", "error"),
    [(0, 9.9e9), (0, 1e12), (-9.999e9, 9.999e9), (0, np.inf), (3, 1e38), (1e9, 1e9), (-1e8, 1)],
)
def test_a_flux_without_information_gives_what_a_gap_gives(kind, value, error, fitted, galaxies):
    fluxes = sdss_fluxes(galaxies.test)
    whole_row = ["ugriz"] if value <= 0 and error > 1 else []
    for bands in ("u", "gi", "uri", *whole_row):
        written, gaps = fluxes, fluxes
        for band in bands:
            written = with_band(written, band, value, error)
            gaps = with_band(gaps, band, np.nan, np.nan)
        found, expected = (
            predicted(fitted[kind], x, flux_zero_point=22.5) for x in (written, gaps)
        )
        for name, values in expected.items():
            assert_array_equal(found[name], values, name)
        assert (found["flags"] & Flag.MISSING_BAND).all()


def test_no_size_of_error_is_worse_than_a_gap(fitted, galaxies):
    """Between a useful measurement and a placeholder, nothing goes wrong."""
    model, fluxes = fitted["mixture_ensemble"], sdss_fluxes(galaxies.test)
    noise = np.random.default_rng(0).standard_normal(600)

    def miss(table):
        z_phot = predicted(model, table, flux_zero_point=22.5)["z_phot"]
        return np.median(np.abs(z_phot - galaxies.z_test))

    of_gap = miss(with_band(fluxes, "g", np.nan, np.nan))
    for share in np.geomspace(1, 1e4, 9):
        error = share * fluxes["g"]
        assert miss(fluxes | {"g": fluxes["g"] + error * noise, "err_g": error}) < 1.2 * of_gap


def test_an_error_of_99_is_missing_beside_a_bright_magnitude_and_meant_beside_a_faint_one():
    table = {"g": [25, 19], "err_g": [99, 99], "r": [17, 17], "err_r": [0.01, 0.01]}
    found = read_measurements(table, Photometry(bands="gr"))
    assert found.state[:, 0].tolist() == [State.UNOBSERVED, State.DETECTED]


def test_a_faint_band_beside_bright_ones_is_no_gap():
    table = {"g": [0.0], "err_g": [0.001], "r": [900.0], "err_r": [3.0], "i": [0], "err_i": [2e3]}
    found = read_measurements(table, Photometry(bands="gri", flux_zero_point=22.5))
    assert (found.state == State.DETECTED).all()


@pytest.mark.parametrize(("error", "stated"), [(-0.003, -1), (-25, -1), (np.nan, np.nan)])
def test_other_marks_of_a_limit(error, stated, fitted, galaxies):
    model, fluxes = fitted["mixture_ensemble"], sdss_fluxes(galaxies.test)
    expected = predicted(model, with_band(fluxes, "u", 40, -1), flux_zero_point=22.5)
    found = predicted(
        model, with_band(fluxes, "u", 40, error), flux_zero_point=22.5, limit_error=stated
    )
    assert_array_equal(found["z_phot"], expected["z_phot"])
    assert (found["flags"] & Flag.UNDETECTED_BAND).all()


@pytest.mark.parametrize("error", [-99, -999, -9999, -9.99, -99.9, -100, -32768, -1e10, np.nan])
def test_a_placeholder_for_an_error_marks_no_limit(error):
    found = read_measurements({"g": [20.0], "err_g": [error]}, Photometry(bands="g"))
    assert found.state[0, 0] == State.DETECTED and np.isnan(found.error[0, 0])


def test_the_commands_can_state_that_a_missing_error_marks_a_limit(
    train, photoz, catalogue, galaxies
):
    errors = np.where(np.arange(1500) < 40, np.nan, galaxies.train["err_u"])
    path = catalogue("a.csv", galaxies.train | {"err_u": errors})
    found = train("data=file", f"data.path={path}", "data.limit_error=nan", *KNN)
    assert found["data"]["measurements"]["u"]["with_limit"] == 40
    assert "40 (40 with a limit)" in photoz("predict", "run", path, "-o", "a.fits")
    train("data=file", f"data.path={path}", *KNN, folder="plain")
    command = "predict", "plain", path, "-o", "b.fits", "--overwrite"
    assert "with a limit" not in photoz(*command)
    assert "40 (40 with a limit)" in photoz(*command, "--limit-error", "nan")


@pytest.mark.parametrize("unit", ["counts", "ADU/s", "1e-29 cgs units", "erg/(s cm2 Angstrom)"])
def test_a_unit_that_is_not_understood_needs_its_zero_point(
    unit, train, photoz, catalogue, galaxies
):
    def with_unit(name, columns):
        fields = [pa.field(column, pa.float64(), metadata={"unit": unit}) for column in columns]
        return catalogue(name, pa.table(columns, pa.schema(fields)))

    options = "data=file", "data.flux_zero_point=22.5", *KNN
    spectra = sdss_fluxes(galaxies.train) | {"redshift": galaxies.z}
    train(f"data.path={catalogue('a.csv', spectra)}", *options)
    fluxes = sdss_fluxes(galaxies.test)
    path = with_unit("b.parquet", {name: 10 * values for name, values in fluxes.items()})
    for command in ("predict", "nz"):
        assert "--flux-zero-point" in photoz.fails(command, "run", path, "-o", "out.csv")
    if "erg" in unit:
        return  # a flux per wavelength has no one zero point
    photoz("predict", "run", path, "-o", "stated.csv", "--flux-zero-point", 25)
    photoz("predict", "run", catalogue("c.csv", fluxes), "-o", "plain.csv")
    assert_allclose(read_table("stated.csv")["z_phot"], read_table("plain.csv")["z_phot"], 1e-5)

    train(f"data.path={with_unit('d.parquet', spectra)}", *options, folder="same")
    photoz("predict", "same", with_unit("e.parquet", fluxes), "-o", "same.csv")
    assert_allclose(read_table("same.csv")["z_phot"], read_table("plain.csv")["z_phot"], 1e-5)


@pytest.mark.parametrize(
    ("filters", "published"),
    [
        (DECAM, [3.214, 2.165, 1.592, 1.211, 1.063]),  # the Legacy Surveys' and DES's
        ([f"sdss2010-{band}" for band in "ugriz"], [4.239, 3.303, 2.285, 1.698, 1.263]),
    ],
)
def test_named_extinction_coefficients_follow_the_filters(filters, published):
    bands = [name[-1] for name in filters]
    stated = Photometry(bands=bands, mag_err=None, extinction="ebv", extinction_coefficients="sf11")
    photometry = MixtureEnsemble(filters=filters).training_photometry(stated, [[*bands, "ebv"]])
    table = dict.fromkeys(bands, np.array([20.0])) | {"ebv": np.array([1.0])}
    gained = 2.5 * np.log10(read_measurements(table, photometry).flux[0] / 10)
    assert_allclose(gained, published, rtol=0.025)


def test_without_filters_a_named_set_says_whose_it_is_and_refuses_other_bands():
    options = {"extinction": "ebv", "extinction_coefficients": "sf11"}
    assert "SDSS's filters" in Photometry(bands="griz", **options).describe()
    with pytest.raises(PhotozError, match="no extinction coefficient for the band Y"):
        read_measurements(
            dict.fromkeys([*"grizY", "ebv"], np.ones(1)),
            Photometry(bands="grizY", mag_err=None, **options),
        )


@pytest.mark.parametrize(
    "setting", [{"ab_offsets": {"Y": 0.6}}, {"unobserved": {"Y": 20}}, {"undetected": {"Y": 20}}]
)
def test_bands_that_differ_only_in_case_keep_their_own_settings(setting):
    table = dict.fromkeys("zyY", np.array([20.0]))
    flux = read_measurements(table, Photometry(bands="zyY", mag_err=None, **setting)).flux[0]
    assert_allclose(flux[:2], 10)
    assert not np.isclose(flux[2], 10)


def test_one_column_cannot_serve_two_bands(galaxies):
    table = rows_of(galaxies.train, slice(50)) | {"y": galaxies.train["z"][:50]}
    model = small_models()["knn"].set_params(photometry=Photometry(bands="rizyY", mag_err=None))
    with pytest.raises(PhotozError, match="two bands, but only one"):
        model.fit(table, table["redshift"])


def test_each_reading_option_reaches_python_the_config_and_the_flags(photoz):
    def words(text):
        return "".join(text.split())

    of_train, of_predict = (photoz(command, "--help") for command in ("train", "predict"))
    config = yaml.safe_load(photoz("train", "data=file", "--cfg", "job"))["data"]
    assert Photometry(**{x.name: config[x.name] for x in fields(ReadingOptions)}) == Photometry()
    for option in fields(ReadingOptions):
        assert words(option.doc) in words(of_train) and words(option.doc) in words(
            Photometry.__doc__
        )
    for option in flags():
        assert f"--{option.name.replace('_', '-')}" in of_predict
        assert words(option.doc) in words(of_predict)
