"""From a catalogue's spelling to flux, error and state."""

import numpy as np
import pyarrow as pa
import pytest
from astropy import units
from astropy.table import QTable, Table
from conftest import sdss_fluxes
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch import NeighborsRegressor, Photometry, PhotozError
from photoz_torch.photometry import State, read_features, read_measurements
from photoz_torch.photometry.augmentation import Augmenter
from photoz_torch.photometry.measurements import MeasurementTensors
from photoz_torch.tensors import Draws

DETECTED, UNDETECTED, UNOBSERVED = State
NAN = np.nan


def one(value, error, **options):
    found = read_measurements({"g": [value], "err_g": [error]}, Photometry(bands="g", **options))
    return State(found.state[0, 0]), found.flux[0, 0], found.error[0, 0]


def nanomaggies(mag):
    return (mag * units.ABmag).to_value(units.Jy) / (22.5 * units.ABmag).to_value(units.Jy)


@pytest.mark.parametrize(
    ("value", "error", "options", "expected"),
    [
        (20, 0.1, {}, (DETECTED, 10, 0.921034)),
        (20, 100, {"mag_ivar": True}, (DETECTED, 10, 0.921034)),
        (20, 0, {"mag_ivar": True}, (UNOBSERVED, NAN, NAN)),
        (20, 0, {}, (DETECTED, 10, NAN)),
        (20, -99, {}, (DETECTED, 10, NAN)),
        (20, 9.999, {}, (DETECTED, 10, NAN)),
        (30, 50, {}, (DETECTED, 0.001, 0.0460517)),
        (99, 25, {}, (UNDETECTED, 0, 0.1)),
        (99, 99, {}, (UNDETECTED, 0, NAN)),
        (99.99, 0, {}, (UNDETECTED, 0, NAN)),
        (98.87, 0.05, {}, (UNDETECTED, 0, NAN)),
        (20, -1, {}, (UNDETECTED, 0, 10)),
        (20, -1, {"limit_error": None}, (DETECTED, 10, NAN)),
        (20, 0, {"limit_error": 0}, (UNDETECTED, 0, 10)),
        (-99, -1, {}, (UNOBSERVED, NAN, NAN)),
        (-99.9, -99.9, {}, (UNOBSERVED, NAN, NAN)),
        (NAN, 25, {}, (UNOBSERVED, NAN, NAN)),
        (0, 0.1, {}, (UNOBSERVED, NAN, NAN)),
        (99, 25, {"unobserved": 99}, (UNOBSERVED, NAN, NAN)),
        (-99, 25, {"undetected": [-99]}, (UNDETECTED, 0, 0.1)),
        (NAN, NAN, {"undetected": NAN}, (UNDETECTED, 0, NAN)),
        (np.float32(24.63), 1, {"undetected": {"G": 24.63}}, (UNDETECTED, 0, NAN)),
        (19, 0.1, {"ab_offsets": {"g": 1}}, (DETECTED, 10, 0.921034)),
        (99, 24, {"ab_offsets": {"g": 1}}, (UNDETECTED, 0, 0.1)),
    ],
    ids=str,
)
def test_magnitudes(value, error, options, expected):
    assert one(value, error, **options) == pytest.approx(expected, rel=1e-5, nan_ok=True)


@pytest.mark.parametrize(
    ("value", "error", "options", "expected"),
    [
        (-3, 2, {}, (DETECTED, -3, 2)),
        (0, 2, {}, (DETECTED, 0, 2)),
        (99, 2, {}, (DETECTED, 99, 2)),
        (-3, 0.25, {"flux_ivar": True}, (DETECTED, -3, 2)),
        (5, 0, {"flux_ivar": True}, (UNOBSERVED, NAN, NAN)),
        (0, 0, {}, (UNOBSERVED, NAN, NAN)),
        (-99, -99, {}, (UNOBSERVED, NAN, NAN)),
        (-99, 2, {}, (UNOBSERVED, NAN, NAN)),
        (-9999, NAN, {}, (UNOBSERVED, NAN, NAN)),
        (99, 99, {}, (UNDETECTED, 0, NAN)),
        (5, -1, {}, (UNDETECTED, 0, 5)),
        (0, 2, {"undetected": 0}, (UNDETECTED, 0, 2)),
    ],
    ids=str,
)
def test_fluxes(value, error, options, expected):
    found = one(value, error, flux_zero_point=22.5, **options)
    assert found == pytest.approx(expected, nan_ok=True)


def test_pogson_and_asinh_magnitudes_against_astropy_and_luptons_formula():
    rng = np.random.default_rng(0)
    table = {band: rng.uniform(12, 28, 500) for band in "ugriz"}
    table |= {f"err_{band}": rng.uniform(0.01, 0.35, 500) for band in "ugriz"}
    mags = np.column_stack([table[band] for band in "ugriz"])
    assert_allclose(read_measurements(table, Photometry()).flux, nanomaggies(mags))
    features, expected = read_features(table, Photometry(mag_system="sdss")), sdss_fluxes(table)
    for slot, band in enumerate("ugriz"):
        assert_allclose(features.measurements.flux[:, slot], expected[band], rtol=1e-9)
        assert_allclose(features.measurements.error[:, slot], expected[f"err_{band}"], rtol=1e-9)
        assert_allclose(features.mag_errors[:, slot], table[f"err_{band}"])
    assert_allclose(features.mags, mags)


@pytest.mark.parametrize(
    "options",
    [
        {"extinction": "MW_TRANSMISSION_%"},
        {"extinction": "T_%", "extinction_kind": "transmission"},
        {"extinction": "A_%"},
        {"extinction": "ebv", "extinction_coefficients": {"g": 5.0}},
    ],
    ids=str,
)
def test_extinction_in_each_form_corrects_fluxes_errors_and_limits(options):
    table = {"g": [20, 99], "err_g": [0.1, 25], "A_g": [0.5] * 2, "ebv": [0.1] * 2}
    table |= dict.fromkeys(["MW_TRANSMISSION_G", "T_g"], [10**-0.2] * 2)
    found = read_measurements(table, Photometry(bands="g", **options))
    assert_allclose(found.flux[:, 0], [nanomaggies(19.5), 0])
    assert_allclose(
        found.error[:, 0], [0.0921034 * nanomaggies(19.5), nanomaggies(24.5)], rtol=1e-6
    )


def test_transmissions_under_another_name_are_refused(galaxies):
    table = galaxies.train | {f"T_{b}": np.full(1500, 0.7 + i / 20) for i, b in enumerate("ugriz")}
    with pytest.raises(PhotozError, match="extinction_kind=transmission"):
        NeighborsRegressor(photometry=Photometry(extinction="T_%")).fit(table, galaxies.z)


def with_units(value, error, unit, error_unit):
    fields = [
        pa.field(name, pa.float64(), metadata={"unit": text})
        for name, text in (("g", unit), ("err_g", error_unit))
    ]
    return pa.table([[value], [error]], schema=pa.schema(fields))


@pytest.mark.parametrize(
    ("value", "error", "unit", "error_unit"),
    [
        (36.3078, 3.63078, "uJy", "uJy"),
        (36.3078, 3.63078, "microJy", ""),
        (36.3078, 3630.78, "\N{MICRO SIGN}Jy", "nJy"),
        (0.0363078, 0.00363078, "mJy", "mJy"),
        (3.63078e-28, 3.63078e-29, "erg / (s cm2 Hz)", "erg / (s cm2 Hz)"),
        (10, 1, "nanomaggy", "nanomaggies"),
        (10, 1, "nMgy", "1/nanomaggy^2"),
        (1e-8, 1e18, "maggies", "maggies^{-2}"),
        (20, 0.1085736, "mag", "mag"),
        (20, 108.5736, "mag(AB)", "mmag"),
        (20, 84.8304, "AB mag", "mag-2"),
        (20, 0.1085736, "whatever", "-"),
    ],
    ids=str,
)
def test_a_tables_own_units_are_used(value, error, unit, error_unit):
    found = read_measurements(with_units(value, error, unit, error_unit), Photometry(bands="g"))
    assert_allclose([found.flux[0, 0], found.error[0, 0]], [10, 1], rtol=1e-5)


@pytest.mark.parametrize("kind", [Table, QTable, dict])
def test_astropy_quantities(kind):
    table = kind({"g": [36.3078] * units.uJy, "err_g": [3630.78] * units.nJy})
    found = read_measurements(table, Photometry(bands="g"))
    assert_allclose([found.flux[0, 0], found.error[0, 0]], [10, 1], rtol=1e-5)


def test_units_that_make_no_sense_are_refused_unless_ignored():
    for table, message in (
        (with_units(20, 0.1, "ct", "ct"), "give its zero point"),
        (with_units(20, 0.1, "uJy", "mag"), "does not go with the fluxes"),
    ):
        with pytest.raises(PhotozError, match=message):
            read_measurements(table, Photometry(bands="g"))
        assert read_features(table, Photometry(bands="g", use_units=False)).mags[
            0, 0
        ] == pytest.approx(20)


def test_placeholders_in_an_extra_column():
    table = {"g": [20.0] * 7, "size": [-999, -99, -9999, NAN, 7, -1, 0]}
    photometry = Photometry(bands="g", mag_err=None, extra=["size"], unobserved={"size": 7})
    assert_array_equal(read_measurements(table, photometry).extra[:, 0], [NAN] * 5 + [-1, 0])


@pytest.mark.parametrize("seed", range(3))
def test_augmented_rows_are_valid_measurements_with_honest_noise(seed, galaxies):
    features = read_features(galaxies.all, Photometry())
    clean, tensors = features.measurements, MeasurementTensors.of(features.measurements)
    augmenter = Augmenter.of(features, np.nanmin(clean.error, axis=0))
    flux, error, undetected, _ = (x.numpy().T for x in augmenter(tensors, 0.0, Draws(seed)))
    assert_allclose(tensors.flux.T, clean.flux, rtol=1e-6)
    assert set(undetected.ravel()) == {0, 1} and undetected.any(0).all()
    assert (flux[undetected == 1] == 0).all() and np.isnan(error[np.isnan(flux)]).all()
    assert 0.1 < np.isnan(flux).any(1).mean() < 0.2
    # Where noise was added and no threshold could have cut on it, it is as large as it is said to
    # be.
    noisier = (undetected == 0) & (error > 3 * clean.error) & (clean.flux > 8 * error)
    pulls = (flux - clean.flux)[noisier] / np.sqrt(error[noisier] ** 2 - clean.error[noisier] ** 2)
    assert len(pulls) > 30 and 0.7 < pulls.std() < 1.3
    assert (flux < 0).any(0).all()


def test_a_band_with_its_own_column_stays_a_magnitude_beside_fluxes():
    table, options = (
        {"N": [20.0], "g": [10.0]},
        {"bands": ["nuv", "g"], "band_mag": {"nuv": "N"}, "mag_err": None},
    )
    for zero_point, expected in ((22.5, 10), ({"g": 22.5}, 10), ({"nuv": 22.5, "g": 22.5}, 20)):
        found = read_measurements(table, Photometry(flux_zero_point=zero_point, **options))
        assert_allclose(found.flux[0], [expected, 10])
    with pytest.raises(PhotozError, match="flux_zero_point of r"):
        Photometry(bands="gr", flux_zero_point={"g": 22.5})


def test_respelling_changes_only_what_it_names():
    photometry = Photometry(
        extra=["size"], ab_offsets={"u": 1, "g": 2}, undetected=30, unobserved={"size": 0}
    )
    other = photometry.respelled(ab_offsets={"G": 3}, undetected={"z": 31}, extra=["R50"])
    assert (other.ab_offset("u"), other.ab_offset("g")) == (1, 3)
    assert (other.undetected_values("u"), other.undetected_values("z")) == ([30], [31])
    assert other.unobserved_values("R50") == [0]
    fluxes = photometry.respelled(flux_zero_point=22.5)
    assert (fluxes.ab_offsets, fluxes.undetected, fluxes.unobserved) == (None, None, {"size": [0]})
