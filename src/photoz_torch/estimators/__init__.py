"""One file a method, all under the contract of `base.Estimator`."""

import inspect
from typing import Any

from photoz_torch.errors import check_choice, check_options
from photoz_torch.estimators.base import Estimator
from photoz_torch.estimators.bayesian_mlp import BayesianMLPClassifier, BayesianMLPRegressor
from photoz_torch.estimators.color_redshift import ColorRedshiftRelation
from photoz_torch.estimators.ensemble import MixtureEnsemble
from photoz_torch.estimators.neighbors import NeighborsRegressor
from photoz_torch.estimators.two_step import TwoStepRegressor

__all__ = [
    "KINDS",
    "BayesianMLPClassifier",
    "BayesianMLPRegressor",
    "ColorRedshiftRelation",
    "Estimator",
    "MixtureEnsemble",
    "NeighborsRegressor",
    "TwoStepRegressor",
    "build",
]

# The names that model files and configs use. Nothing else can be built from them.
KINDS: dict[str, type[Estimator]] = {
    cls.kind: cls
    for cls in (
        BayesianMLPRegressor,
        BayesianMLPClassifier,
        TwoStepRegressor,
        NeighborsRegressor,
        ColorRedshiftRelation,
        MixtureEnsemble,
    )
}


def build(kind: str, **settings: Any) -> Estimator:
    """An estimator from plain values. A setting that is a dict with a `kind` becomes an estimator too."""
    check_choice("a model's kind", kind, KINDS)
    check_options(f"the model {kind}", settings, inspect.signature(KINDS[kind]).parameters)
    inner = {name: build(**value) for name, value in settings.items() if isinstance(value, dict) and "kind" in value}
    return KINDS[kind](**settings | inner)
