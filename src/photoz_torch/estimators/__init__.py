"""scikit-learn's face on each method, all under the contract of `base.Estimator`."""

import inspect
from collections.abc import Collection
from typing import Any

from photoz_torch.errors import check_choice, check_options
from photoz_torch.estimators.base import Estimator as Estimator
from photoz_torch.estimators.base import Regressor as Regressor
from photoz_torch.estimators.bayesian_mlp import BayesianMLPClassifier as BayesianMLPClassifier
from photoz_torch.estimators.bayesian_mlp import BayesianMLPRegressor as BayesianMLPRegressor
from photoz_torch.estimators.color_redshift import ColorRedshiftRelation as ColorRedshiftRelation
from photoz_torch.estimators.ensemble import MixtureEnsemble as MixtureEnsemble
from photoz_torch.estimators.neighbors import NeighborsRegressor as NeighborsRegressor
from photoz_torch.estimators.two_step import TwoStepRegressor as TwoStepRegressor
from photoz_torch.outputs import FLAGS, P_BELOW, P_BEYOND, Z_ERR, Z_PHOT

# The classes exported above, by the names that configs and model files use. Nothing else can be
# built from those.
KINDS: dict[str, type[Estimator]] = {
    exported.kind: exported for exported in list(globals().values()) if hasattr(exported, "kind")
}


def build(kind: str, **settings: Any) -> Estimator:
    """An estimator from plain values. A setting that is a dict with a `kind` becomes one too."""
    check_choice("a model's kind", kind, KINDS)
    check_options(f"the model {kind}", settings, inspect.signature(KINDS[kind]).parameters)
    for name, value in settings.items():
        if isinstance(value, dict) and "kind" in value:
            settings[name] = build(**value)
    return KINDS[kind](**settings)


def output_name(name: str, also_taken: Collection[str] = ()) -> str:
    """A copied column gives way if any model has one of its name, as SDSS's `flags` must."""
    columns = [Z_PHOT, Z_ERR, FLAGS, P_BEYOND, P_BELOW]
    for estimator in KINDS.values():
        columns += estimator.columns
    taken = {column.name for column in columns}.union(also_taken)
    return f"input_{name}" if name.lower() in taken else name
