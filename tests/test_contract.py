"""What every estimator promises."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from astropy.table import Table
from conftest import rows_of, sdss_fluxes, small_models
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from photoz_torch import Flag, Photometry, PhotozError, load
from photoz_torch.estimators import KINDS
from photoz_torch.evaluation.metrics import CLASS_METRICS
from photoz_torch.evaluation.score import score

pytestmark = pytest.mark.parametrize("kind", KINDS)


def assert_same(first, second):
    assert list(first) == list(second)
    for name in first:
        assert_allclose(first[name], second[name], rtol=1e-6, atol=1e-9, err_msg=name)


def colours(table):
    return -np.diff([table[band] for band in "ugriz"], axis=0).T


def test_it_learns_and_describes_its_columns(kind, fitted, galaxies):
    columns, pdf = fitted[kind].predict_all(galaxies.test)
    assert list(columns)[:3] == ["z_phot", "z_err", "flags"]
    assert list(columns) == [column.name for column in fitted[kind].predictor_.columns]
    assert np.std(columns["z_phot"] - galaxies.z_test) < 0.75 * np.std(galaxies.z_test)
    assert_allclose(columns["z_phot"], fitted[kind].predict_redshift(galaxies.test), atol=1e-6)
    assert_allclose(columns["z_err"], pdf.std(), rtol=1e-5)
    assert_allclose(pdf.in_bins([-5, 0, 50]), np.tile([0, 1], (len(pdf), 1)), atol=1e-5)
    assert np.mean(columns["flags"] & Flag.OUTSIDE_COVERAGE != 0) < 0.04


def test_any_table_in_any_order_and_case(kind, fitted, galaxies):
    model, expected = fitted[kind], fitted[kind].predict_columns(galaxies.test)
    shouting = {name.upper(): column for name, column in reversed(galaxies.test.items())}
    for make in (dict, pd.DataFrame, Table, pa.table, lambda columns: Table(columns).as_array()):
        assert_same(model.predict_columns(make(shouting)), expected)


def test_chunks_do_not_matter(kind, fitted, galaxies, monkeypatch):
    model, whole = fitted[kind], fitted[kind].predict_columns(galaxies.test)
    monkeypatch.setattr(type(model), "chunk_rows", 97)
    for rows in (slice(0), slice(5, 6), slice(37, 400)):
        assert_same(model.predict_columns(rows_of(galaxies.test, rows)), rows_of(whole, rows))
    nothing = rows_of(galaxies.test, slice(0))
    assert len(model.predict(nothing)) == len(model.predict_pdf(nothing)) == 0


def test_the_true_redshift_is_never_read(kind, fitted, galaxies):
    assert_array_equal(
        fitted[kind].predict(galaxies.test),
        fitted[kind].predict(galaxies.test | {"redshift": None}),
    )


def test_an_unusable_row_gives_nan_and_a_flag(kind, fitted, galaxies):
    table = rows_of(galaxies.test, slice(3))
    for band in "ugriz":
        table[band][1] = -9999
    columns, pdf = fitted[kind].predict_all(table)
    assert columns.pop("flags")[1] == Flag.UNUSABLE | Flag.MISSING_BAND
    assert all(np.isnan(values[1]) for values in columns.values())
    for values in (
        columns["z_phot"],
        fitted[kind].predict(table),
        pdf.median(),
        pdf.cdf(0.1),
        pdf.mode(),
    ):
        assert np.isnan(values).tolist() == [False, True, False]


def test_an_extreme_colour_gives_a_normalised_pdf_and_a_flag(kind, fitted, galaxies):
    table = rows_of(galaxies.test, slice(1)) | {f"err_{band}": [0.001] for band in "ugriz"}
    columns, pdf = fitted[kind].predict_all(table | {"u": table["g"] + 15})
    assert columns["flags"][0] & Flag.OUTSIDE_COVERAGE
    assert_allclose(pdf.in_bins([0, 1e4]), 1, atol=1e-5)


def test_fluxes_give_no_plausible_redshifts(kind, fitted, galaxies):
    columns = fitted[kind].predict_columns(
        galaxies.test | {b: 10 ** (9 - 0.4 * galaxies.test[b]) for b in "ugriz"}
    )
    assert (columns["flags"] != 0).all() and np.isnan(columns["z_phot"]).mean() > 0.99


def test_a_seed_fixes_a_fit_that_writes_nothing(kind, fitted, galaxies, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")  # Lightning must not take this for a distributed job
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    model = clone(fitted[kind])
    with pytest.raises(NotFittedError):
        model.predict(galaxies.test)
    before = repr(model.get_params())
    model.fit(dict(reversed(galaxies.train.items())), galaxies.z)
    assert_same(model.predict_columns(galaxies.test), fitted[kind].predict_columns(galaxies.test))
    assert repr(model.get_params()) == before and not list(tmp_path.iterdir())


def test_bad_rows_and_zero_weights_are_left_out(kind, fitted, galaxies):
    table = {name: np.append(column, column[:40]) for name, column in galaxies.train.items()}
    z = np.append(galaxies.z, [np.nan, -1, 99, 0, 0.0002, -0.0002] * 5 + [0.4] * 10)
    model = clone(fitted[kind]).fit(table, z, np.append(np.full(len(z) - 10, 7.0), np.zeros(10)))
    assert_same(model.predict_columns(galaxies.test), fitted[kind].predict_columns(galaxies.test))


def test_weights_pull_the_answer(kind, fitted, galaxies):
    weight = np.exp(20 * galaxies.z.clip(max=0.2))
    model = clone(fitted[kind]).fit(galaxies.train, galaxies.z, weight)
    pull = model.predict_redshift(galaxies.test) - fitted[kind].predict_redshift(galaxies.test)
    # The colour-redshift relation has a flat prior, so only each bin's own redshift can move.
    assert np.mean(pull) > (0 if kind == "czr" else 0.001)


def test_it_has_the_metrics_that_it_declares(kind, fitted, galaxies):
    model = fitted[kind]
    features = model.features(galaxies.test)
    of_classes = {metric.name for metric in CLASS_METRICS}  # only a model with classes has those
    assert {model.objective, *model.headline} - of_classes <= set(
        score(model, features, galaxies.z_test).overall
    )


def test_help_explains_every_argument(kind):
    for name in inspect.signature(KINDS[kind]).parameters:
        assert f" {name}: " in KINDS[kind].__doc__


def test_rows_outside_a_redshift_range_teach_it_to_flag_their_like(kind, galaxies):
    model = small_models()[kind].fit(galaxies.train, galaxies.z, z_range=(0.05, 0.17))
    flags, z = model.predict_columns(galaxies.test)["flags"], galaxies.z_test
    assert model.z_quantiles_[0] >= 0.05 and model.z_quantiles_[-1] < 0.17
    assert np.mean(flags[z > 0.21] & Flag.BEYOND_RANGE != 0) > 0.85
    assert np.mean(flags[z < 0.03] & Flag.BELOW_RANGE != 0) > 0.5
    assert (
        np.mean(flags[(z > 0.08) & (z < 0.13)] & (Flag.BEYOND_RANGE | Flag.BELOW_RANGE) != 0) < 0.05
    )


def test_a_limit_is_never_taken_for_a_detection(kind, fitted, galaxies):
    table = rows_of(galaxies.test, slice(50))
    marked = fitted[kind].predict_columns(table | {"g": table["g"] - 0.8, "err_g": np.full(50, -1)})
    stated = fitted[kind].predict_columns(table | {"g": np.full(50, 99), "err_g": table["g"] - 0.8})
    assert_same(marked, stated)
    assert (marked["flags"] & Flag.UNDETECTED_BAND).all()

    bare = {band: galaxies.train[band] for band in "ugriz"}
    without_errors = small_models()[kind].fit(bare, galaxies.z)
    only_g = rows_of(bare, slice(50)) | {"err_g": np.resize([-1, 0.3], 50)}
    columns = without_errors.predict_columns(only_g)
    assert (columns["flags"] & Flag.UNDETECTED_BAND != 0).tolist() == [True, False] * 25
    assert_allclose(columns["z_phot"][1::2], without_errors.predict_redshift(bare)[1:50:2])


def test_asinh_magnitudes_and_fluxes_give_the_same_redshifts(kind, galaxies):
    def near_the_noise(table):
        return table | {band: table[band] + 4.5 for band in "ugriz"}

    train, test = near_the_noise(galaxies.train), near_the_noise(galaxies.test)
    fluxes = sdss_fluxes(test)
    assert (fluxes["u"] < 0).mean() > 0.1
    for system in ("sdss", None):  # stated at training, or only for the catalogue of fluxes
        model = small_models()[kind].set_params(photometry=Photometry(mag_system=system))
        model.fit(train, galaxies.z)
        photometry = model.photometry_.respelled(flux_zero_point=22.5, mag_system="sdss")
        expected = model.predict_redshift(test)
        assert_allclose(
            model.predict_redshift(model.features(fluxes, photometry)), expected, atol=1e-5
        )
        assert np.isfinite(expected).all()


def test_it_survives_saving_and_pickling(kind, fitted, model_files, galaxies):
    for copy in (load(model_files[kind]), pickle.loads(pickle.dumps(fitted[kind]))):
        assert_same(
            copy.predict_columns(galaxies.test), fitted[kind].predict_columns(galaxies.test)
        )


def test_scikit_learn_drives_it_on_ready_features(kind, galaxies):
    model, x, y = (
        small_models()[kind],
        np.column_stack([colours(galaxies.train), np.ones(len(galaxies.z))]),
        galaxies.z,
    )
    if is_classifier(model):
        model, y = model.set_params(threshold=None), np.where(y > 0.12, "far", "near")
    assert (
        cross_val_score(
            make_pipeline(StandardScaler(), model), x, y, cv=2, error_score="raise"
        ).min()
        > 0.15
    )


def test_score_skips_what_cannot_be_scored(kind, fitted, galaxies):
    table, z = rows_of(galaxies.test, slice(None)), np.append(-9999, galaxies.z_test[1:])
    for band in "ugriz":
        table[band][1] = 99
    assert fitted[kind].score(table, z) == pytest.approx(
        fitted[kind].score(rows_of(table, slice(2, None)), z[2:])
    )


def test_bad_arguments_are_explained(kind, fitted, galaxies):
    model, table, z = small_models()[kind], galaxies.train, galaxies.z
    for arguments, message in [
        ((rows_of(table, slice(0)), z[:0]), "usable"),
        ((table, z[1:]), "one value for each"),
        ((table, z, -np.ones(len(z))), "not negative"),
        ((table | {"z": z + 0.1}, z), "the redshift itself"),
        (({"a": table["g"], "b": z.round(4)}, z), "the redshift itself"),
        (({f"dered_{name}": column for name, column in table.items()}, z), "Photometry"),
    ]:
        with pytest.raises(PhotozError, match=message):
            model.fit(*arguments)
    with pytest.raises(PhotozError, match="as input: the columns"):
        fitted[kind].predict(np.zeros((2, 5)))
