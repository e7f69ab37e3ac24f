"""The near/far model of D'Abrusco et al. (2007): a classifier routes each galaxy to one of two networks."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.polynomial import Polynomial
from sklearn.base import clone

from photoz_torch.errors import PhotozError, check_count, check_number, check_range
from photoz_torch.estimators.base import Columns, Regressor
from photoz_torch.estimators.bayesian_mlp import BayesianMLPClassifier, BayesianMLPRegressor
from photoz_torch.features import Features
from photoz_torch.flags import Flag, flag_where
from photoz_torch.mixture import Mixture
from photoz_torch.photometry import Photometry

log = logging.getLogger(__name__)

Stage = TypeVar("Stage", BayesianMLPClassifier, BayesianMLPRegressor)

MIN_STAGE_ROWS = 10
MIN_BEYOND_ROWS = 50
_CORRECTION_BINS = 15
_NEGLIGIBLE = 0.01  # below this probability, a network's uncertainty about its weights is not worth computing


class TwoStepRegressor(Regressor):
    """`classifier` splits at `boundary`; `near` and `far` train on their redshift ranges and give `z_phot`.

    Training rows above the far range teach a third network, `beyond`, to recognise such galaxies. The stages
    default to the paper's sizes, and take `device` and `random_state` from here. `z_phot_corr` is the paper's
    Equation 9, with polynomials of `correction_degrees`. After `fit`: `classifier_`, `near_`, `far_`, `beyond_`.
    """

    kind = "two_step"
    chunk_rows = 1 << 16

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
        self.device = device
        self.photometry = photometry
        self.outside_fraction = outside_fraction
        self.random_state = random_state

    def _in_range(self, z: np.ndarray) -> np.ndarray:
        return z <= self.far_range[1]

    def _check(self, z: np.ndarray) -> None:
        for name in ("near_range", "far_range", "reliable_range"):
            check_range(name, getattr(self, name))
        check_number("boundary", self.boundary, self.far_range[0], self.near_range[1])
        if np.shape(self.correction_degrees) != (2,):
            raise PhotozError(f"correction_degrees must be [near, far]; got {self.correction_degrees!r}")
        for degree in self.correction_degrees:
            check_count("a correction's degree", degree, 0, _CORRECTION_BINS - 1)
        for low, high in ((self.near_range[0], self.boundary), (self.boundary, self.far_range[1])):
            if (count := np.sum((z >= low) & (z <= high))) < MIN_STAGE_ROWS:
                raise PhotozError(
                    f"the two-step model needs {MIN_STAGE_ROWS} training rows with {low} <= z <= {high}, and has "
                    f"{count}; change its ranges, or use a single model"
                )

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        self._check(z)

        def stage(name: str, default: Stage, rows: np.ndarray, **settings: Any) -> Stage:
            given, kind = getattr(self, name), type(default)
            if given is not None and not isinstance(given, kind):
                raise PhotozError(f"the two-step model's {name} must be a {kind.__name__}; got {given!r}")
            log.info("%s network, on %s rows", name, f"{rows.sum():,}")
            model = clone(default if given is None else given)
            model.set_params(device=self.device, random_state=self.random_state, outside_fraction=0, **settings)
            return model.fit(features[rows], z[rows], weight[rows])

        regressor = BayesianMLPRegressor(tol=5e-4)  # a few more rounds still lower sigma_3 here
        inside = self._in_range(z)
        near, far = ((z >= low) & (z <= high) for low, high in (self.near_range, self.far_range))
        self.classifier_ = stage("classifier", BayesianMLPClassifier(), inside, threshold=self.boundary)
        self.near_ = stage("near", regressor, near)
        self.far_ = stage("far", regressor, far)
        self.beyond_ = None
        if (~inside).sum() >= MIN_BEYOND_ROWS:
            self.beyond_ = stage("beyond", BayesianMLPClassifier(), np.ones(len(z), bool), threshold=self.far_range[1])

        z_phot = self._point(features)
        sides = inside & (z <= self.boundary), inside & (z > self.boundary)
        self.trends_ = [
            _fit_trend(z[rows], z_phot[rows], weight[rows], degree)
            for rows, degree in zip(sides, self.correction_degrees, strict=True)
        ]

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
        for side, (network, (low, high)) in enumerate([(self.near_, self.near_range), (self.far_, self.far_range)]):
            # The network that was not chosen extrapolates, so its answer is held to the range that it knows.
            means[side] = np.where(far == side, means[side], np.clip(means[side], low, high))
            rows = weights[side] > _NEGLIGIBLE
            variances[side] = 1 / network.beta_
            variances[side, rows] = network._variance(features[rows])

        flags = flag_where((z_phot < self.reliable_range[0]) | (z_phot > self.reliable_range[1]), Flag.OUTSIDE_RANGE)
        columns = {"z_phot": z_phot, "p_far": p_far, "z_phot_corr": np.maximum(z_phot - self.offset(z_phot, far), 0)}
        if self.beyond_ is not None:
            columns["p_beyond"] = self.beyond_._probability(features)
            flags |= flag_where(columns["p_beyond"] > 0.5, Flag.BEYOND_RANGE)
        return Mixture(weights.T, means.T, np.sqrt(variances).T, self.lower_), columns | {"flags": flags}

    def offset(self, z: np.ndarray, far: np.ndarray) -> np.ndarray:
        """The mean of z_phot - z_spec at `z` on the near or far side, held constant outside the fitted range."""
        near_offset, far_offset = (
            Polynomial(trend["coefficients"], trend["domain"])(z.clip(min(trend["domain"]), max(trend["domain"])))
            for trend in self.trends_
        )
        return np.where(far, far_offset, near_offset)


def _fit_trend(z: np.ndarray, z_phot: np.ndarray, weight: np.ndarray, degree: int) -> dict[str, list[float]]:
    """A chi-squared fit to the mean residual in bins of true redshift."""
    edges = np.linspace(z.min(), z.max() + 1e-9, _CORRECTION_BINS + 1)
    total, centres, offsets = (np.histogram(z, edges, weights=weight * value)[0] for value in (1, z, z_phot - z))
    full = np.histogram(z, edges)[0] >= 5
    if full.sum() < 2:
        return {"coefficients": [float(offsets.sum() / total.sum())], "domain": [float(edges[0]), float(edges[-1])]}
    total = total[full]
    fit = Polynomial.fit(centres[full] / total, offsets[full] / total, min(degree, full.sum() - 1), w=np.sqrt(total))
    return {"coefficients": fit.coef.tolist(), "domain": fit.domain.tolist()}
