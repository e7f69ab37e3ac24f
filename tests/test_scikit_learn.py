"""scikit-learn's own checks of an estimator."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from conftest import small_models
from sklearn.utils.estimator_checks import check_estimator

from photoz_torch import ColorRedshiftRelation, TwoStepRegressor
from photoz_torch.estimators import KINDS

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight says how much a row matters, not how often it was seen: copies would count as "
        "further evidence, and as further neighbours."
    ),
}


def with_enough_rows(fit):
    """The checks bring some twenty rows, with targets such as 1 and 2. These two methods rightly
    refuse that, so the rows are repeated and given redshifts, after all checks of the arguments.
    """

    def feed(model, rows, *more):
        order = np.tile(np.argsort(rows.z, kind="stable"), 20)
        redshifts = np.tile(np.linspace(0.02, 0.18, len(rows)), 20)
        return fit(model, replace(rows[order], z=redshifts), *more)

    return feed


@pytest.mark.parametrize("kind", KINDS)
def test_the_checks_pass(kind, monkeypatch):
    model = small_models()[kind].set_if_known(threshold=None)
    exceptions = dict(EXCEPTIONS)
    if isinstance(model, ColorRedshiftRelation | TwoStepRegressor):
        monkeypatch.setattr(type(model), "fit_parts", with_enough_rows(type(model).fit_parts))
        model.set_if_known(far_range=(0.08, 1e9))
        exceptions["check_regressors_train"] = "The targets were replaced, so R^2 says nothing."
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(model, expected_failed_checks=exceptions, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 45
