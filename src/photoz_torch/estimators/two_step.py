"""The near/far model of D'Abrusco et al. (2007)."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.polynomial import Polynomial
from sklearn.base import clone

from photoz_torch.errors import PhotozError, check_count, check_number, check_range
from photoz_torch.estimators.base import Columns, Estimator, Regressor
from photoz_torch.estimators.bayesian_mlp import BayesianMLPClassifier, BayesianMLPRegressor
from photoz_torch.estimators.declarations import (
    Diagnostics,
    NearFarLimits,
    Stage,
    near_far_boundary,
)
from photoz_torch.estimators.networks import NetworkEstimator, TrainerArguments
from photoz_torch.outputs import P_FAR, Column, Flag, flag_where
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features, Photometry

log = logging.getLogger(__name__)

MIN_STAGE_ROWS = 10
_CORRECTION_BINS = 15
_NEGLIGIBLE = 0.01  # a network this improbable is not asked for the uncertainty of its weights
_REGRESSOR_TOL = 5e-4  # a few more rounds than a lone network's still lower sigma_3


class TwoStepRegressor(Regressor, NetworkEstimator):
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
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        photometry: How the training table is written. By default it has the magnitudes u, g, r, i
            and z, and perhaps err_u to err_z.
        outside_fraction: The share of objects like the training set that are flagged as outside
            it. With 0, only the range of each colour is checked.
        random_state: The seed of all randomness in `fit`.

    Attributes:
        classifier_, near_, far_: The fitted stages.
        beyond_: Likewise, or None if too few training rows lay above `far_range`.

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::4]
        >>> model = TwoStepRegressor().fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "two_step"
    columns = (
        P_FAR,
        Column("z_phot_corr", "z_phot with the polynomial correction", estimates_redshift=True),
    )
    objective = "sigma_3"
    headline = ("sigma_3", "accuracy", "bias", "nmad", "outliers", "coverage_68")
    inherited = ("boundary", "near_range", "far_range", "correction_degrees")
    trends_: list[dict[str, list[float]]]

    def __init__(
        self,
        classifier: BayesianMLPClassifier | None = None,
        near: BayesianMLPRegressor | None = None,
        far: BayesianMLPRegressor | None = None,
        beyond: BayesianMLPClassifier | None = None,
        *,
        boundary: float = 0.25,
        near_range: Sequence[float] = (0.0, 0.27),
        far_range: Sequence[float] = (0.23, 0.5),
        reliable_range: Sequence[float] = (0.01, 0.48),
        correction_degrees: Sequence[int] = (4, 5),
        trainer: TrainerArguments = None,
        checkpoint: str | PathLike | None = None,
        device: str = "cpu",
        photometry: Photometry | None = None,
        outside_fraction: float = 0.01,
        random_state: int = 0,
    ) -> None:
        self.classifier = classifier
        self.near = near
        self.far = far
        self.beyond = beyond
        self.boundary = boundary
        self.near_range = near_range
        self.far_range = far_range
        self.reliable_range = reliable_range
        self.correction_degrees = correction_degrees
        self.trainer = trainer
        self.checkpoint = checkpoint
        self.device = device
        self.photometry = photometry
        self.outside_fraction = outside_fraction
        self.random_state = random_state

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
            check_count("a correction's degree", degree, 0, _CORRECTION_BINS - 1)
        if not isinstance(self.trainer, Mapping | None):
            raise PhotozError("the two-step model has several networks: give `trainer` as a dict")
        if self.checkpoint is not None and not Path(self.checkpoint).is_dir():
            raise PhotozError("the two-step model has several networks: `checkpoint` is a folder")
        for name in ("classifier", "near", "far", "beyond"):
            self._unfitted(name).set_params(**self._inner_settings()).check_settings()

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(
            classifier=near_far_boundary(P_FAR.name, self.boundary),
            near_far=NearFarLimits(self.reliable_range[0], self.boundary, self.reliable_range[1]),
            bias_at=lambda z: self.offset(z, z > self.boundary),
            has_evidence=True,
        )

    def _own_stages(self) -> dict[str, Stage]:
        networks = {"classifier": self.classifier_, "near": self.near_, "far": self.far_}
        return {name: network.stages()["network"] for name, network in networks.items()}

    def _highest_redshift(self) -> float:
        return self.far_range[1]

    def _range_model(self, z: float) -> Estimator:
        return self._unfitted("beyond").set_params(threshold=z)

    def _unfitted(self, name: str) -> Any:
        """A fresh copy of the stage that was given, or else of the default one."""
        default: Estimator = BayesianMLPClassifier()
        if name in ("near", "far"):
            default = BayesianMLPRegressor(tol=_REGRESSOR_TOL)
        given = getattr(self, name)
        if given is None:
            return default
        if not isinstance(given, type(default)):
            raise PhotozError(
                f"the two-step model's {name} must be a {type(default).__name__}; got {given!r}"
            )
        return clone(given)

    def _fit_stage(
        self, name: str, old: Self | None, features: Features, z: np.ndarray, weight: np.ndarray
    ) -> Any:
        stage, earlier = self._unfitted(name), old._inner(name) if old else None
        if name == "classifier":
            rows = np.ones(len(z), bool)
            stage.set_params(threshold=self.boundary)
            count = min((z > self.boundary).sum(), (z <= self.boundary).sum())
        else:
            rows = _between(z, *getattr(self, f"{name}_range"))
            count = rows.sum()
        if earlier is not None and count < MIN_STAGE_ROWS:
            log.info("the %s network stays as it is, for want of new rows", name)
            return earlier
        log.info("%s network, on %s rows", name, f"{rows.sum():,}")
        return self._fit_inner(name, stage, earlier, features[rows], z[rows], weight[rows])

    def _fit_stages(
        self, old: Self | None, features: Features, z: np.ndarray, weight: np.ndarray
    ) -> None:
        self.classifier_ = self._fit_stage("classifier", old, features, z, weight)
        self.near_ = self._fit_stage("near", old, features, z, weight)
        self.far_ = self._fit_stage("far", old, features, z, weight)

    def _fine_tune(self, old: Self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        self._fit_stages(old, features, z, weight)
        self.trends_ = old.trends_

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        for low, high in ((self.near_range[0], self.boundary), (self.boundary, self.far_range[1])):
            if (count := _between(z, low, high).sum()) < MIN_STAGE_ROWS:
                raise PhotozError(
                    f"the two-step model needs {MIN_STAGE_ROWS} training rows with {low} <= z <= "
                    f"{high}, and has {count}; change its ranges, or use a single model"
                )
        self._fit_stages(None, features, z, weight)

        z_phot, far = self._point(features), z > self.boundary
        self.trends_ = []
        for rows, degree in zip((~far, far), self.correction_degrees, strict=True):
            self.trends_.append(_fit_trend(z[rows], z_phot[rows], weight[rows], degree))

    def _point(self, features: Features) -> np.ndarray:
        far = self.classifier_._probability(features) > 0.5
        return np.where(far, self.far_._point(features), self.near_._point(features))

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        p_far = self.classifier_._probability(features)
        far = p_far > 0.5
        weights = np.array([1 - p_far, p_far])
        means = np.array([self.near_._point(features), self.far_._point(features)])
        variances = np.empty_like(means)
        z_phot = np.where(far, means[1], means[0])
        sides = (self.near_, self.near_range), (self.far_, self.far_range)
        for side, (network, (low, high)) in enumerate(sides):
            # The network that was not chosen extrapolates, so its answer is held to its range.
            means[side] = np.where(far == side, means[side], np.clip(means[side], low, high))
            rows = weights[side] > _NEGLIGIBLE
            variances[side] = 1 / network.beta_
            variances[side, rows] = network._variance(features.values[rows])

        unreliable = (z_phot < self.reliable_range[0]) | (z_phot > self.reliable_range[1])
        columns = {
            "z_phot": z_phot,
            "p_far": p_far,
            "z_phot_corr": np.maximum(z_phot - self.offset(z_phot, far), 0),
            "flags": flag_where(unreliable, Flag.OUTSIDE_RANGE),
        }
        return Mixture(weights.T, means.T, np.sqrt(variances).T, self.lower_), columns

    def offset(self, z: np.ndarray, far: np.ndarray) -> np.ndarray:
        """The mean of z_phot - z_spec at `z`, on the far side where `far` is set.

        It is held constant outside the range that it was fitted in.
        """
        offsets = []
        for trend in self.trends_:
            polynomial = Polynomial(trend["coefficients"], trend["domain"])
            offsets.append(polynomial(z.clip(min(trend["domain"]), max(trend["domain"]))))
        return np.where(far, offsets[1], offsets[0])


def _between(z: np.ndarray, low: float, high: float) -> np.ndarray:
    return (z >= low) & (z <= high)


def _fit_trend(
    z: np.ndarray, z_phot: np.ndarray, weight: np.ndarray, degree: int
) -> dict[str, list[float]]:
    """A chi-squared fit to the mean residual in bins of true redshift."""
    edges = np.linspace(z.min(), z.max() + 1e-9, _CORRECTION_BINS + 1)
    total = np.histogram(z, edges, weights=weight)[0]
    z_sums = np.histogram(z, edges, weights=weight * z)[0]
    dz_sums = np.histogram(z, edges, weights=weight * (z_phot - z))[0]
    full = np.histogram(z, edges)[0] >= 5
    if full.sum() < 2:
        constant = float(dz_sums.sum() / total.sum())
        return {"coefficients": [constant], "domain": [float(edges[0]), float(edges[-1])]}
    total, degree = total[full], min(degree, int(full.sum()) - 1)
    fit = Polynomial.fit(z_sums[full] / total, dz_sums[full] / total, degree, w=np.sqrt(total))
    return {"coefficients": fit.coef.tolist(), "domain": fit.domain.tolist()}
