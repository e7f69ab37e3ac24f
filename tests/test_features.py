import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from photoz_torch import Photometry, PhotozError
from photoz_torch.photometry import FeatureSet, read_features

GRI = {"bands": "gri", "mag_err": None}
TABLE = {"g": [20.0], "r": [19.0], "i": [18.5]}


@pytest.mark.parametrize(
    "gap", [99, -99, -9999, -9999.316, 0.0, np.nan, np.inf, "null", "", " ", None, 40.5]
)
def test_sentinels_are_missing_before_any_arithmetic(gap):
    values = read_features(
        TABLE | {"g": [gap], "r": [gap], "a": [[-0.5, -0.5, -0.5]]},
        Photometry(**GRI, extinction="a"),
    ).values
    assert np.isnan(values).all()


@pytest.mark.parametrize(
    "column",
    [
        np.ma.array([20], mask=True),
        pa.array([None], pa.float32()),
        pd.Series([None], dtype="Float64"),
    ],
)
def test_masked_values_are_missing(column):
    assert_allclose(
        read_features(TABLE | {"g": column}, Photometry(**GRI)).values, [[np.nan, 0.5, 19]]
    )


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("colors", [1, 0.5]), ("colors+mag", [1, 0.5, 19]), ("mags", [20, 19, 18.5])],
)
def test_kinds_of_feature(kind, expected):
    assert_allclose(read_features(TABLE, Photometry(**GRI, features=kind)).values, [expected])


def test_the_quasar_papers_16_and_21_colours():
    types = {
        "mag": ["psf_%", "fiber_%", "petro_%", "model_%"],
        "features": "colors",
        "mag_err": None,
    }
    assert len(FeatureSet(Photometry(**types)).names) == 16
    photometry = Photometry(
        bands=["fuv", "nuv", *"ugriz"], band_mag={"fuv": "F", "nuv": "N"}, **types
    )
    table = {name: [10 + place**2 / 20] for place, name in enumerate(photometry.columns)}
    values = dict(
        zip(FeatureSet(photometry).names, read_features(table, photometry).values[0], strict=True)
    )
    assert len(values) == 21
    assert values["nuv-u (petro)"] == pytest.approx(table["N"][0] - table["petro_u"][0])


def test_extinction_by_band_or_from_ebv():
    table = TABLE | {"A_g": [0.3793], "A_r": [0.2751], "A_i": [0.2086], "ebv": [0.1]}
    for options in (
        {"extinction": "A_%"},
        {"extinction": "ebv", "extinction_coefficients": "sfd98"},
    ):
        assert_allclose(
            read_features(table, Photometry(**GRI, **options)).mags, [[19.6207, 18.7249, 18.2914]]
        )
    assert np.isnan(
        read_features(table | {"A_g": [-9999]}, Photometry(**GRI, extinction="A_%")).mags[0, 0]
    )
    with pytest.raises(PhotozError, match="coefficient for the band y"):
        read_features(
            table | {"y": [1]},
            Photometry(bands="gy", mag_err=None, extinction="ebv", extinction_coefficients="sf11"),
        )
    with pytest.raises(PhotozError, match="already corrected"):
        Photometry(mag="dered_%", extinction="A_%")


@pytest.mark.parametrize(("error", "ivar"), [(2.0, False), (0.25, True)])
def test_fluxes_in_vector_columns(error, ivar):
    table = {"F": np.array([[100.0, 10, -3]]), "E": np.full((1, 3), error)}
    features = read_features(
        table, Photometry(bands="gri", mag="f", mag_err="e", flux_zero_point=22.5, flux_ivar=ivar)
    )
    assert_allclose(features.mags, [[17.5, 20, np.nan]])
    assert_allclose(features.mag_errors, [[0.021715, 0.21715, np.nan]], rtol=1e-4)


def test_a_vector_with_more_values_than_bands_is_ambiguous():
    with pytest.raises(PhotozError, match=r"5 values.*3 bands"):
        read_features({"m": np.full((1, 5), 20.0)}, Photometry(**GRI, mag="m"))
    assert_allclose(
        read_features({"m": np.arange(5.0)[None]}, Photometry(**GRI, mag="m[1],m[2],m[3]")).mags,
        [[1, 2, 3]],
    )


def test_a_missing_column_shows_the_nearest():
    with pytest.raises(PhotozError, match="no column 'mag_g'; the nearest are gmag"):
        read_features({"gmag": [1], "ra": [1]}, Photometry(**GRI, mag="mag_%"))


def test_case_decides_only_where_it_must():
    assert read_features(TABLE | {"G": [5.0]}, Photometry(**GRI)).mags[0, 0] == 20
    with pytest.raises(PhotozError, match="several columns"):
        read_features({"Mg": [1], "mG": [2], "mr": [1], "mi": [1]}, Photometry(**GRI, mag="m%"))


def test_another_catalogue_must_have_the_same_magnitude_types():
    photometry = Photometry(mag=["a_%", "b_%"], only=["g-r (b)"])
    assert photometry.respelled(mag=["x%", "y%"]).mag_columns[6] == "yg"
    with pytest.raises(PhotozError, match="2 magnitude type"):
        photometry.respelled(mag=["x%"])


@pytest.mark.parametrize(
    "bands", [np.array(["g", "r", "i"]), pd.Index(list("gri")), "g,r,i", "gri"], ids=repr
)
def test_bands_in_any_sequence(bands):
    assert Photometry(bands=bands).bands == ("g", "r", "i")
