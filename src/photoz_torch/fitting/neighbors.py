"""Fitting the nearest neighbours: scaling, bags, and the width of p(z)."""

from dataclasses import dataclass, replace

import numpy as np

from photoz_torch.fitted.neighbors import Neighbors
from photoz_torch.fitting.inputs import FitOptions, TrainingSet
from photoz_torch.neighbors import NeighborSearch
from photoz_torch.photometry.scaling import standard_scaling

_BANDWIDTH_ROWS = 1000


@dataclass(frozen=True)
class NeighborsSettings:
    """The arguments of `NeighborsRegressor` of the same names."""

    k: int
    p: float
    scaling: str
    bags: int
    bag_fraction: float
    search: str


def fit_neighbors(rows: TrainingSet, settings: NeighborsSettings, options: FitOptions) -> Neighbors:
    rows = rows.inside()
    x = rows.features.values
    centre, scale = standard_scaling(x)
    if settings.scaling == "minmax":
        width = np.ptp(x, axis=0)
        centre, scale = x.min(0), np.where(width > 0, width, 1.0)
    elif settings.scaling == "none":
        scale = np.ones_like(scale)
    rng, size = np.random.default_rng(options.seed), round(settings.bag_fraction * len(rows))
    bags = [np.sort(rng.permutation(len(x))[:size]).astype(np.int32) for _ in range(settings.bags)]
    density = Neighbors(
        redshifts=rows.redshifts(),
        k=settings.k,
        p=settings.p,
        centre=centre,
        scale=scale,
        points=(x - centre) / scale,
        z=rows.z,
        weight=rows.weight,
        bags=bags,
        bandwidth=0.0,
    )
    subset = bags[0] if bags else np.arange(len(x))
    search = NeighborSearch(density.points[subset], settings.search, options.device)
    return _with_best_bandwidth(density, search, subset, rng.permutation(subset)[:_BANDWIDTH_ROWS])


def _with_best_bandwidth(
    density: Neighbors, search: NeighborSearch, subset: np.ndarray, held: np.ndarray
) -> Neighbors:
    """The width that best predicts the `held` training objects, each from the others."""
    k, z = density.k, density.z
    distance, index = search.query(density.points[held], max(k, min(k + 1, len(subset))))
    widths = np.geomspace(0.01, 1, 12) * max(np.std(z) / (1 + np.abs(z).mean()), 1e-4)
    trials = [replace(density, bandwidth=float(width)) for width in widths]
    others = distance[:, -1] > 0
    if not others.any():
        return trials[-1]
    # A repeat of the object is left out too: it would make the narrowest kernel look best.
    rows, distance = subset[index[others]], np.where(distance > 0, distance, np.inf)[others]
    shares = (distance.min(1, keepdims=True) / distance) ** density.p * np.isfinite(distance)
    shares *= density.weight[rows]
    shares /= shares.sum(1, keepdims=True)
    return max(trials, key=lambda x: x.kernels(shares, rows)[0].log_pdf(z[held[others]]).sum())
