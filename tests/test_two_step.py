from copy import copy
from itertools import pairwise

import numpy as np
import pytest
from conftest import small_models
from numpy.testing import assert_allclose

from photoz_torch import Flag, PhotozError, TwoStepRegressor
from photoz_torch.fitting.two_step import fit_trend


def test_the_classifier_routes_and_weighs(fitted, galaxies):
    model = fitted["two_step"]
    columns, pdf = model.predict_all(galaxies.test)
    p = model.classifier_.predict_proba(galaxies.test)[:, 1]
    near, far = (stage.predict_pdf(galaxies.test) for stage in (model.near_, model.far_))
    assert_allclose(columns["z_phot"], np.where(p > 0.5, far.means[:, 0], near.means[:, 0]))
    assert_allclose(pdf.weights, np.column_stack([1 - p, p]))
    assert_allclose(pdf.sigmas[p > 0.01, 1], far.sigmas[p > 0.01, 0], rtol=1e-5)


def test_each_network_sees_only_its_range(fitted):
    model = fitted["two_step"]
    for stage, (low, high) in ((model.near_, model.near_range), (model.far_, model.far_range)):
        assert (
            low <= stage.z_quantiles_[0] < low + 0.02
            and high - 0.01 < stage.z_quantiles_[-1] <= high
        )


def test_a_stage_says_what_it_is(fitted, galaxies):
    old = fitted["two_step"]
    model = TwoStepRegressor().fit(galaxies.test, galaxies.z_test, init_from=old)
    assert (model.near_.hidden, model.classifier_.hidden) == (
        old.near.hidden,
        old.classifier.hidden,
    )
    assert list(model.beyond_.z_range_) == [-np.inf, np.inf]


def test_a_fitted_model_follows_its_reliable_range(fitted, galaxies):
    columns = (
        copy(fitted["two_step"]).set_params(reliable_range=(0, 0.1)).predict_columns(galaxies.test)
    )
    assert np.array_equal(columns["flags"] & Flag.OUTSIDE_RANGE != 0, columns["z_phot"] > 0.1)


def test_distant_galaxies_are_recognised_and_flagged(fitted, galaxies):
    columns = fitted["two_step"].predict_columns(galaxies.test)
    flagged = columns["flags"] & Flag.BEYOND_RANGE != 0
    assert (
        flagged[galaxies.z_test > 0.23].mean() > 0.8
        and flagged[galaxies.z_test < 0.15].mean() < 0.02
    )


def test_without_distant_galaxies_there_is_no_third_network(galaxies):
    model = small_models()["two_step"].set_params(
        far_range=(0.08, 0.6), reliable_range=(0.05, 0.15)
    )
    columns = model.fit(galaxies.train, galaxies.z).predict_columns(galaxies.test)
    assert "p_beyond" not in columns
    assert np.array_equal(
        columns["flags"] & Flag.OUTSIDE_RANGE != 0, np.abs(columns["z_phot"] - 0.1) > 0.05
    )


def test_the_correction_is_equation_9_and_never_extrapolates(fitted, galaxies):
    z = np.linspace(0, 0.25, 5000)
    trend = fit_trend(z, z + 0.02 - 0.2 * z, np.ones(5000), 4)
    assert_allclose(
        np.polynomial.Polynomial(trend["coefficients"], trend["domain"])(z),
        0.02 - 0.2 * z,
        atol=1e-8,
    )
    model = fitted["two_step"]
    columns = model.predict_columns(galaxies.test)
    offset = model.predictor_.density.bias(columns["z_phot"], columns["p_far"] > 0.5)
    assert_allclose(columns["z_phot_corr"], np.maximum(columns["z_phot"] - offset, 0))
    z_phot, edges = (
        model.predict(galaxies.train),
        np.array([0.02, 0.05, 0.085, 0.1, 0.115, 0.16, 0.19]),
    )
    for low, high in pairwise(edges):  # each side's polynomial follows that side's residuals
        rows = (galaxies.z > low) & (galaxies.z <= high)
        z = galaxies.z[rows]
        assert model.predictor_.density.bias(z, z > 0.1).mean() == pytest.approx(
            (z_phot[rows] - z).mean(), abs=0.003
        )
    assert np.ptp(model.predictor_.density.bias(np.array([0.2, 1, 50]), np.ones(3, bool))) == 0


def test_an_empty_side_is_explained(galaxies):
    with pytest.raises(PhotozError, match=r"0\.25 <= z <= 0\.5, and has 0"):
        TwoStepRegressor().fit(galaxies.train, galaxies.z / 10)
