"""A catalogue that is miscalibrated is named so, and one that is only different is not."""

import re

import numpy as np
import pyarrow as pa
import pytest
from conftest import rows_of

from photoz_torch import NeighborsRegressor, Photometry
from photoz_torch.photometry.inspection import Inspector

VEGA = {"u": 0.93, "g": -0.10, "r": 0.15, "i": 0.39, "z": 0.53}  # not quite those of the table


@pytest.fixture(scope="module")
def rows(galaxies):
    return rows_of(galaxies.all, slice(6000, None))


@pytest.fixture(scope="module")
def found_in(galaxies):
    train = rows_of(galaxies.all, slice(6000))
    model = NeighborsRegressor().fit(train, train["redshift"])

    def mismatches(columns):
        table = pa.table(columns)
        inspector = Inspector(model.reader())
        return inspector.mismatches(inspector.inspect(model.features(table), table).subsample)

    return mismatches


def shifted(table, offsets):
    return table | {band: table[band] + offset for band, offset in offsets.items()}


@pytest.mark.parametrize("band", "ugriz")
@pytest.mark.parametrize("offset", [-0.1, 0.1, 1.0])
def test_an_offset_is_named_with_its_size(band, offset, rows, found_in):
    (text,) = found_in(shifted(rows, {band: offset}))
    assert float(re.search(f"--ab-offsets {band}=(\\S+)", text)[1]) == pytest.approx(
        -offset, abs=0.021
    )


@pytest.mark.parametrize("pair", ["ug", "gr", "ri", "iz", "gz"])
def test_swapped_bands(pair, rows, found_in):
    first, second = pair
    (text,) = found_in(rows | {first: rows[second], second: rows[first]})
    assert f"{first} and {second} seem to be swapped" in text


def test_faults_in_several_bands(rows, found_in):
    assert "seem to be Vega" in found_in(shifted(rows, {band: -ab for band, ab in VEGA.items()}))[0]
    assert "seem to be AB" in found_in(shifted(rows, VEGA))[0]
    assert (
        "reverse order"
        in found_in(rows | dict(zip("ugriz", map(rows.get, "zirgu"), strict=True)))[0]
    )
    assert re.search(
        r"g=-0\.[12]\d,.*i=0\.[23]\d", found_in(shifted(rows, {"g": 0.2, "i": -0.3}))[0]
    )


def test_an_offset_shows_without_one_of_the_bands(rows, found_in):
    (text,) = found_in(shifted(rows, {"i": 0.1}) | {"u": np.full(len(rows["u"]), -99.0)})
    assert "band i" in text


@pytest.mark.parametrize("decimals", [2, 5])
def test_a_repeated_value_but_not_rounding(decimals, rows, found_in):
    rounded = rows | {band: rows[band].round(decimals) for band in "ugriz"}
    assert found_in(rounded) == []
    (text,) = found_in(rounded | {"u": np.where(rows["id"] % 50, rounded["u"], 24.63)})
    assert "--undetected u=24.63" in text


def test_sound_catalogues_are_not_accused(rows, found_in):
    color, z = rows["g"] - rows["i"], rows["redshift"]
    selections = [
        z > 0,
        rows["r"] > 17.2,
        rows["r"] < 16,
        color < 1,
        color > 1.4,
        z > 0.15,
        z < 0.06,
    ]
    for chosen in [
        *selections,
        *(slice(start, start + 40) for start in range(0, 800, 40)),
        slice(3),
    ]:
        assert found_in(rows_of(rows, chosen)) == []
    for fainter in (0.5, 2):
        assert found_in(shifted(rows, dict.fromkeys("ugriz", fainter))) == []
    assert found_in(rows_of(rows, np.arange(4000) % 100)) == []  # repeated objects


def test_a_repeated_flux_of_zero(galaxies):
    fluxes = {band: 10 ** (9 - 0.4 * galaxies.train[band]) for band in "ugriz"}
    model = NeighborsRegressor(photometry=Photometry(flux_zero_point=22.5)).fit(fluxes, galaxies.z)
    table = pa.table(
        fluxes | {"u": np.where(np.arange(1500) % 20, fluxes["u"], 0), "err_u": np.ones(1500)}
    )
    subsample = Inspector(model.reader()).inspect(model.features(table), table).subsample
    assert "--undetected u=0" in Inspector(model.reader()).mismatches(subsample)[0]
