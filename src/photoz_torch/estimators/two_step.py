"""The near/far model of D'Abrusco et al. (2007)."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from photoz_torch.errors import PhotozError, check_count, check_number, check_range
from photoz_torch.estimators.base import Estimator, Regressor, explain_shared_arguments
from photoz_torch.estimators.bayesian_mlp import BayesianMLPClassifier, BayesianMLPRegressor
from photoz_torch.estimators.diagnostics import Diagnostics, NearFarLimits, near_far_boundary
from photoz_torch.fitted import Density, Predictor
from photoz_torch.fitted.bayesian import CORRECTION_BINS, TWO_STEP_COLUMNS
from photoz_torch.fitting.inputs import Fit, FitOptions, TrainerArguments, TrainingSet
from photoz_torch.photometry import Photometry

_REGRESSOR_TOL = 5e-4  # a few more rounds than a lone network's still lower sigma_3


@explain_shared_arguments
@dataclass(eq=False, repr=False)
class TwoStepRegressor(Regressor):
    """The model of D'Abrusco et al. (2007): a classifier sends each galaxy to one of two networks.

    p(z) is the two networks' Gaussians, weighted by the classifier. A row needs every band.
    The stages default to the paper's sizes, and take `device` and `random_state` from here.

    Args:
        classifier: Tells near galaxies from far ones.
        near: Gives the redshifts of near galaxies.
        far: Gives those of far ones.
        beyond: Learns from training rows above `far_range` to recognise their like.
        boundary: The redshift between near and far.
        near_range: The true redshifts, (low, high), that `near` is trained on.
        far_range: Those that `far` is trained on. The two overlap, to forgive the classifier.
        reliable_range: A `z_phot` outside it is flagged.
        correction_degrees: Of the near and far polynomials of the paper's Equation 9, which give
            the column `z_phot_corr`.
        trainer: Arguments of Lightning's `Trainer`, as a dict, for each network in turn.
        checkpoint: An existing folder to keep the training state in, so that a stopped fit resumes.

    Attributes:
        classifier_, near_, far_: The fitted stages. They share the whole model's coverage.
        beyond_: Likewise, or None if too few training rows lay above `far_range`.

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::4]
        >>> model = TwoStepRegressor().fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "two_step"
    columns = TWO_STEP_COLUMNS
    objective = "sigma_3"
    headline = ("sigma_3", "accuracy", "bias", "nmad", "outliers", "coverage_68")
    inherited = ("boundary", "near_range", "far_range", "correction_degrees")

    classifier: BayesianMLPClassifier | None = None
    near: BayesianMLPRegressor | None = None
    far: BayesianMLPRegressor | None = None
    beyond: BayesianMLPClassifier | None = None
    _: KW_ONLY
    boundary: float = 0.25
    near_range: Sequence[float] = (0.0, 0.27)
    far_range: Sequence[float] = (0.23, 0.5)
    reliable_range: Sequence[float] = (0.01, 0.48)
    correction_degrees: Sequence[int] = (4, 5)
    trainer: TrainerArguments = None
    checkpoint: str | PathLike | None = None
    device: str = "cpu"
    photometry: Photometry | None = None
    outside_fraction: float = 0.01
    random_state: int = 0

    def check_settings(self) -> None:
        super().check_settings()
        for name in ("near_range", "far_range", "reliable_range"):
            check_range(name, getattr(self, name))
        check_number("boundary", self.boundary, self.far_range[0], self.near_range[1])
        if np.shape(self.correction_degrees) != (2,):
            raise PhotozError(
                f"correction_degrees must be [near, far]; got {self.correction_degrees!r}"
            )
        for degree in self.correction_degrees:
            check_count("a correction's degree", degree, 0, CORRECTION_BINS - 1)
        if not isinstance(self.trainer, Mapping | None):
            raise PhotozError("the two-step model has several networks: give `trainer` as a dict")
        if self.checkpoint is not None and not Path(self.checkpoint).is_dir():
            raise PhotozError("the two-step model has several networks: `checkpoint` is a folder")
        for name in ("classifier", "near", "far", "beyond"):
            self._unfitted(name).set_params(trainer=self.trainer).check_settings()

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(
            classifier=near_far_boundary(self.boundary),
            near_far=NearFarLimits(self.reliable_range[0], self.boundary, self.reliable_range[1]),
            bias_at=lambda z: self._density.bias(z, z > self.boundary),
            has_evidence=True,
        )

    def _training_set(self, *arguments: Any) -> TrainingSet:
        rows = super()._training_set(*arguments)
        return replace(rows, z_range=(rows.z_range[0], min(rows.z_range[1], self.far_range[1])))

    # The recipes are imported late, since they load Lightning.

    def fit_parts(self, rows: TrainingSet, options: FitOptions, old: Predictor | None) -> Fit:
        from photoz_torch.fitting.bayesian import BayesianSettings
        from photoz_torch.fitting.two_step import TwoStepSettings, fit_two_step

        names = "classifier", "near", "far"
        stages = {name: self._unfitted(name).settings_as(BayesianSettings) for name in names}
        return Fit(fit_two_step(rows, self.settings_as(TwoStepSettings, **stages), options, old))

    def fit_range(
        self, rows: TrainingSet, z: float, options: FitOptions, old: Predictor | None, main: Density
    ) -> Density:
        from photoz_torch.fitting.bayesian import BayesianSettings, fit_near_or_far

        settings = self._unfitted("beyond").settings_as(BayesianSettings)
        return fit_near_or_far(rows, z, settings, options, old)

    def with_settings(self, density: Any) -> Density:
        return replace(density, reliable_range=self.reliable_range)

    def _unfitted(self, name: str) -> Any:
        """A fresh copy of the stage that was given, or else of the default one."""
        default: Estimator = BayesianMLPClassifier()
        if name in ("near", "far"):
            default = BayesianMLPRegressor(tol=_REGRESSOR_TOL)
        given = getattr(self, name)
        if not isinstance(given, type(default) | None):
            raise PhotozError(
                f"the two-step model's {name} must be a {type(default).__name__}; got {given!r}"
            )
        shared = {"device": self.device, "random_state": self.random_state}
        return clone(given or default).set_params(photometry=self.photometry, **shared)

    def _fitted(self, name: str, density: Any) -> Any:
        """A stage as an estimator of its own."""
        stage = self._unfitted(name).set_if_known(threshold=getattr(density, "boundary", None))
        stage.set_params(hidden=density.network.hidden, ard=len(density.network.alpha) > 1)
        predictor = replace(self.predictor_, density=density, heads=[], z_range=TrainingSet.z_range)
        return stage.adopt(replace(self.snapshot(), predictor=predictor))

    @property
    def classifier_(self) -> BayesianMLPClassifier:
        return self._fitted("classifier", self._density.classifier)

    @property
    def near_(self) -> BayesianMLPRegressor:
        return self._fitted("near", self._density.near)

    @property
    def far_(self) -> BayesianMLPRegressor:
        return self._fitted("far", self._density.far)

    @property
    def beyond_(self) -> BayesianMLPClassifier | None:
        heads = [head for head in self.predictor_.range_heads if head.side == "beyond"]
        return self._fitted("beyond", heads[0].density) if heads else None
