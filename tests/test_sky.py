import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from numpy.testing import assert_allclose, assert_array_equal

from photoz_torch.catalog import crossmatch, read_table, stripe


@pytest.mark.parametrize("centre", [(0, 0), (123, 90), (0, -90), (200, 40)])
def test_crossmatch_agrees_with_astropy(centre):
    rng = np.random.default_rng(0)
    origin = SkyCoord(*centre, unit="deg")
    left, right = (
        origin.directional_offset_by(
            rng.uniform(0, 7, 400) * units.rad, rng.uniform(0, 150, 400) * units.arcsec
        )
        for _ in "lr"
    )
    separation = left[:, None].separation(right).arcsec
    candidates = (separation < 4).sum(1)
    positions = left.ra.deg, left.dec.deg, right.ra.wrap_at("180d").deg, right.dec.deg
    for several, rows in (("reject", candidates == 1), ("nearest", candidates >= 1)):
        matches = crossmatch(*positions, several=several)
        assert_array_equal(matches.left, np.flatnonzero(rows))
        assert_array_equal(matches.right, separation.argmin(1)[rows])
        assert_allclose(matches.separation_arcsec, separation.min(1)[rows], atol=1e-6)
        assert len(matches.several) == (candidates > 1).sum() > 0


def test_rows_without_a_position_match_nothing():
    assert crossmatch([np.nan, -9999, 5], [0, -9999, 5], [-9999, 5], [-9999, 5]).right.tolist() == [
        1
    ]
    assert len(crossmatch([1], [1], [], []).left) == len(crossmatch([], [], [1], [1]).left) == 0


def test_a_heap_of_equal_positions_is_still_several():
    ra = [5, 0, 0, 0, 0, 7]
    matches = crossmatch([0, 7], [0, 0], ra, np.zeros(6))
    assert (matches.several.tolist(), matches.right.tolist()) == ([0], [5])


def test_astropy_units_are_honoured():
    assert crossmatch([1, 2] * units.hourangle, [0.5, 0] * units.rad, [30], [0]).left.tolist() == [
        1
    ]


def test_stripes():
    ra = [185, 185, 180, 180, 180, 194.953, 0, 330, 2.023446, 10, 185, np.nan]
    dec = [32.5, 0, 1.2, 1.3, -2.5, 27.981, 0, -1.2, 14.839824, -10, -60, 0]
    assert stripe(ra, dec).tolist() == [23, 10, 10, 11, 9, 21, 82, 83, 76, 86, 0, 0]


def test_the_command(photoz, catalogue):
    left = catalogue("left.csv", {"id": [1, 2, 3], "RA": [10.0, 20, 30], "DEC": [0.0, 0, 0]})
    right = catalogue(
        "right.fits",
        {"id": [2**62 + 1, 8, 9], "RAJ2000": [10.0005, 20, 20.0001], "DEJ2000": [0.0, 0, 0]},
    )
    assert "1 had several candidates, and were rejected" in photoz(
        "crossmatch", left, right, "-o", "inner.parquet"
    )
    assert read_table("inner.parquet")["separation_arcsec"].to_pylist() == [pytest.approx(1.8)]
    photoz(
        "crossmatch",
        left,
        right,
        "-o",
        "all.fits",
        "--join",
        "left",
        "--several",
        "nearest",
        "--radius-arcsec",
        4,
    )
    assert read_table("all.fits")["id_right"].to_pylist() == [2**62 + 1, 8, None]
    assert "is an input" in photoz.fails("crossmatch", left, right, "-o", left, "--overwrite")
    assert "--right-radec" in photoz.fails(
        "crossmatch", left, catalogue("x.csv", {"a": [1], "b": [2]}), "-o", "x.fits"
    )
