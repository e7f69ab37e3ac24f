"""Everything that can be said of a fitted model, given objects with known redshifts."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator, TwoStepRegressor
from photoz_torch.evaluation import metrics
from photoz_torch.evaluation.nz import stacked_nz
from photoz_torch.features import Features
from photoz_torch.flags import count_flags
from photoz_torch.mixture import Mixture


@dataclass(frozen=True)
class Score:
    rows: dict[str, np.ndarray]  # the output columns, `z_spec`, and each row's density scores
    pdf: Mixture
    features: Features
    metrics: dict[str, Any]


def score_rows(model: Estimator, features: Features, z: np.ndarray) -> tuple[dict[str, np.ndarray], Mixture]:
    columns, pdf = model.predict_all(features)
    if not np.isfinite(columns["z_phot"]).any():
        raise PhotozError(f"none of the {len(z)} rows to score on is usable: they lack bands, or are not magnitudes")
    return columns | {"z_spec": z} | metrics.density_scores(pdf, z), pdf


def control(model: Estimator, z: np.ndarray) -> metrics.Metrics:
    """The score for ignoring the photometry: every object gets the training set's n(z), and its median."""
    edges = model.z_quantiles_
    narrowest = max((edges[-5] - edges[4]) / 100, 1e-4)
    parts = np.ones(len(edges) - 1), (edges[1:] + edges[:-1]) / 2, np.maximum(np.diff(edges) / 2, narrowest)
    weights, means, sigmas = (np.broadcast_to(part.astype(np.float32), (len(z), len(part))) for part in parts)
    pdf = Mixture(weights, means, sigmas, model.lower_)
    z_phot = np.full(len(z), edges[len(edges) // 2])
    return metrics.all_metrics({"z_phot": z_phot, "z_spec": z} | metrics.density_scores(pdf, z))


def near_far_limits(model: Estimator) -> tuple[float, float, float] | None:
    """Where near begins, where far begins and where it ends, for a model of nearby galaxies."""
    paper = model if isinstance(model, TwoStepRegressor) else TwoStepRegressor()
    if paper is not model and model.z_quantiles_[-3] > paper.far_range[1]:
        return None
    return paper.reliable_range[0], getattr(model, "boundary", paper.boundary), paper.reliable_range[1]


def _by_magnitude(rows: metrics.Rows, mag: np.ndarray) -> list[metrics.Metrics]:
    """In up to six bins of equal numbers."""
    known = np.isfinite(mag) & np.isfinite(rows["z_phot"])
    if not known.any():
        return []
    edges = np.unique(np.quantile(mag[known], np.linspace(0, 1, np.clip(known.sum() // 100, 1, 6) + 1)))
    bins = [(low, high, known & (mag >= low) & ((mag < high) | (high == edges[-1]))) for low, high in pairwise(edges)]
    return [
        {"low": low, "high": high, "mag": np.median(mag[inside])} | metrics.all_metrics(rows, inside)
        for low, high, inside in bins
        if inside.any()
    ]


def score(model: Estimator, features: Features, z: np.ndarray, weight: np.ndarray | None = None) -> Score:
    """`weight`, if given, makes these rows resemble a target catalogue, and adds the accuracy to expect there."""
    rows, pdf = score_rows(model, features, z)
    known = np.isfinite(rows["z_phot"])
    result: dict[str, Any] = {
        "all": metrics.all_metrics(rows),
        "errors": metrics.bootstrap(lambda which: metrics.all_metrics(rows, which), len(z)),
        "control": control(model, z[known]),
        "clean": metrics.all_metrics(rows, rows["flags"] == 0),
        "flags": count_flags(rows["flags"]),
        "pit_histogram": np.histogram(rows["pit"][known], 20, (0, 1))[0].tolist(),
        "nz": stacked_nz(pdf[known], np.linspace(0, max(1.1 * z.max(), 0.01), 41), z[known]),
    }
    if features.recipe.bands:
        result["by_magnitude"] = _by_magnitude(rows, features.reference_mag)
    if limits := near_far_limits(model):
        low, boundary, high = result["near_far_limits"] = limits
        for name, inside in (("near", (z > low) & (z <= boundary)), ("far", (z > boundary) & (z < high))):
            result[name] = metrics.all_metrics(rows, inside)
    if "p_far" in rows:
        result["classifier"] = {"boundary": model.boundary} | metrics.classification(rows["p_far"], z > model.boundary)
    result |= {
        name: metrics.point_metrics(rows[name], z) for name in ("z_phot_corr", "z_mean", "z_mode") if name in rows
    }
    if isinstance(model, TwoStepRegressor):
        leaky = rows["z_phot"] - model.offset(z, z > model.boundary)
        result["equation_8_uses_true_redshift"] = metrics.point_metrics(leaky, z)
    if weight is not None:
        # Systematic resampling: each row is drawn in proportion to its weight, with no added noise to speak of.
        drawn = np.searchsorted(np.cumsum(weight), (np.arange(10 * len(z)) + 0.5) / (10 * len(z)) * weight.sum())
        result["target"] = metrics.all_metrics(rows, drawn) | {"rows": round(weight.sum() ** 2 / (weight**2).sum())}
    return Score(rows, pdf, features, result)
