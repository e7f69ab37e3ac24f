"""The near/far model of D'Abrusco et al. (2007): a classifier, two networks, and their biases."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from photoz_torch.errors import PhotozError
from photoz_torch.fitted import Options, Predictor
from photoz_torch.fitted.bayesian import CORRECTION_BINS, TwoStep
from photoz_torch.fitting.bayesian import BayesianSettings, fit_near_or_far, fit_redshift
from photoz_torch.fitting.inputs import FitOptions, TrainingSet

log = logging.getLogger(__name__)

_LEAST_ROWS = 10  # of a network


@dataclass(frozen=True)
class TwoStepSettings:
    """The arguments of `TwoStepRegressor` of the same names."""

    classifier: BayesianSettings
    near: BayesianSettings
    far: BayesianSettings
    boundary: float
    near_range: Sequence[float]
    far_range: Sequence[float]
    reliable_range: Sequence[float]
    correction_degrees: Sequence[int]


def fit_two_step(
    rows: TrainingSet, settings: TwoStepSettings, options: FitOptions, old: Predictor | None
) -> TwoStep:
    rows, boundary = rows.inside(), settings.boundary
    for low, high in ((settings.near_range[0], boundary), (boundary, settings.far_range[1])):
        if old is None and (count := _between(rows.z, low, high).sum()) < _LEAST_ROWS:
            raise PhotozError(
                f"the two-step model needs {_LEAST_ROWS} training rows with {low} <= z <= "
                f"{high}, and has {count}; change its ranges, or use a single model"
            )
    density = TwoStep(
        redshifts=rows.redshifts(old.density if old else None),
        classifier=_fit_stage("classifier", rows, settings, options, old),
        near=_fit_stage("near", rows, settings, options, old),
        far=_fit_stage("far", rows, settings, options, old),
        near_range=settings.near_range,
        far_range=settings.far_range,
        reliable_range=settings.reliable_range,
        trends=[],
    )
    if old and isinstance(old.density, TwoStep):
        return replace(density, trends=old.density.trends)

    z_phot, far = density.z_phot(rows.features, Options(options.device)), rows.z > boundary
    sides = zip((~far, far), settings.correction_degrees, strict=True)
    trends = [fit_trend(rows.z[x], z_phot[x], rows.weight[x], degree) for x, degree in sides]
    return replace(density, trends=trends)


def _fit_stage(
    name: str,
    rows: TrainingSet,
    settings: TwoStepSettings,
    options: FitOptions,
    old: Predictor | None,
) -> Any:
    old = old and replace(old, density=getattr(old.density, name))
    if name == "classifier":
        count = int(np.bincount(rows.z > settings.boundary, minlength=2).min())
    else:
        rows = rows[_between(rows.z, *getattr(settings, f"{name}_range"))]
        count = len(rows)
    if old and count < _LEAST_ROWS:
        log.info("the %s network stays as it is, for want of new rows", name)
        return old.density
    log.info("%s network, on %s rows", name, f"{len(rows):,}")
    own, options = getattr(settings, name), options.for_part(name)
    if name == "classifier":
        return fit_near_or_far(rows, settings.boundary, own, options, old)
    return fit_redshift(rows, own, options, old)


def _between(z: np.ndarray, low: float, high: float) -> np.ndarray:
    return (z >= low) & (z <= high)


def fit_trend(
    z: np.ndarray, z_phot: np.ndarray, weight: np.ndarray, degree: int
) -> dict[str, list[float]]:
    """A chi-squared fit to the mean residual in bins of true redshift."""
    edges = np.linspace(z.min(), z.max() + 1e-9, CORRECTION_BINS + 1)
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
