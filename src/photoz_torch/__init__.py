"""Photometric redshifts for galaxies and quasars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from photoz_torch.errors import PhotozError as PhotozError
    from photoz_torch.estimators import BayesianMLPClassifier as BayesianMLPClassifier
    from photoz_torch.estimators import BayesianMLPRegressor as BayesianMLPRegressor
    from photoz_torch.estimators import ColorRedshiftRelation as ColorRedshiftRelation
    from photoz_torch.estimators import MixtureEnsemble as MixtureEnsemble
    from photoz_torch.estimators import NeighborsRegressor as NeighborsRegressor
    from photoz_torch.estimators import TwoStepRegressor as TwoStepRegressor
    from photoz_torch.estimators.saving import load as load
    from photoz_torch.estimators.saving import save as save
    from photoz_torch.outputs import Flag as Flag
    from photoz_torch.pdf import Mixture as Mixture
    from photoz_torch.photometry import Photometry as Photometry
    from photoz_torch.report.explanation import explain as explain

__version__ = "0.3.0"

# Names load on first use, so that `photoz --help` does not wait for torch.
_HOMES = {
    "BayesianMLPClassifier": "estimators",
    "BayesianMLPRegressor": "estimators",
    "ColorRedshiftRelation": "estimators",
    "Flag": "outputs",
    "Mixture": "pdf",
    "MixtureEnsemble": "estimators",
    "NeighborsRegressor": "estimators",
    "Photometry": "photometry",
    "PhotozError": "errors",
    "TwoStepRegressor": "estimators",
    "explain": "report.explanation",
    "load": "estimators.saving",
    "save": "estimators.saving",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
