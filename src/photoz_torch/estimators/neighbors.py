"""The distance-weighted nearest neighbours of Ball et al. (2007)."""

from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from photoz_torch.errors import check_choice, check_count, check_number
from photoz_torch.estimators.base import Columns, Regressor
from photoz_torch.estimators.inputs import standard_scaling
from photoz_torch.features import Features
from photoz_torch.mixture import Mixture
from photoz_torch.nn.search import NeighborSearch
from photoz_torch.photometry import Photometry

MAX_COMPONENTS = 2000  # k times bags: each row's p(z) has that many
_BANDWIDTH_ROWS = 1000
_TAIL = 0.002
_BUILDING = Lock()  # so that prediction threads share one set of indexes


def closeness(distance: np.ndarray) -> np.ndarray:
    """x_1 / x_i for sorted distances, whose powers cannot overflow. Neighbours at x = 0 share all the weight."""
    return np.divide(distance[:, :1], distance, out=np.ones_like(distance), where=distance > 0)


class NeighborsRegressor(Regressor):
    """z = sum(z_i / x_i^p) / sum(1 / x_i^p) over the `k` nearest training objects, at distances x_i.

    Features are scaled to unit variance (`scaling="standard"`), to [0, 1] (`"minmax"`) or not at all (`"none"`).
    With `bags`, that many random `bag_fraction`s of the training set are averaged. `search` is `auto`, `tree`,
    `faiss` or `torch`; all are exact. p(z) puts a kernel on each neighbour's redshift, of width `bandwidth_` (1 + z).
    """

    kind = "knn"
    default_features = "colors"
    chunk_rows = 1 << 14

    def __init__(
        self,
        k: int = 22,
        p: float = 4,
        *,
        scaling: str = "standard",
        bags: int = 0,
        bag_fraction: float = 0.8,
        search: str = "auto",
        device: str = "cpu",
        photometry: Photometry | None = None,
        outside_fraction: float = 0.01,
        random_state: int = 0,
    ) -> None:
        self.k = k
        self.p = p
        self.scaling = scaling
        self.bags = bags
        self.bag_fraction = bag_fraction
        self.search = search
        self.device = device
        self.photometry = photometry
        self.outside_fraction = outside_fraction
        self.random_state = random_state

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        check_count("bags", self.bags, 0, 100)
        check_count("k", self.k, 1, MAX_COMPONENTS // max(self.bags, 1))
        check_number("p", self.p, 0, 100)
        check_number("bag_fraction", self.bag_fraction, 0.01, 1)
        check_choice("scaling", self.scaling, ("standard", "minmax", "none"))
        x = features.values
        self.centre_, self.scale_ = standard_scaling(x)
        if self.scaling == "minmax":
            self.centre_, self.scale_ = x.min(0), np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1.0)
        elif self.scaling == "none":
            self.scale_ = np.ones_like(self.scale_)
        self.points_, self.z_, self.weight_ = self._scaled(features), z, weight
        rng = np.random.default_rng(self.random_state)
        size = round(self.bag_fraction * len(z))
        self.bags_ = [np.sort(rng.permutation(len(z))[:size]).astype(np.int32) for _ in range(self.bags)]
        self.__dict__.pop("_searches", None)
        self.bandwidth_ = self._choose_bandwidth(rng)

    @cached_property
    def _searches(self) -> list[tuple[NeighborSearch, np.ndarray]]:
        subsets: list[np.ndarray] = self.bags_ or [np.arange(len(self.z_))]
        return [(NeighborSearch(self.points_[rows], self.search, self.device), rows) for rows in subsets]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_searches"}

    def _scaled(self, features: Features) -> np.ndarray:
        return (features.values - self.centre_) / self.scale_

    def neighbors(self, features: Features) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each bag, the distances and training rows (N, k) of the neighbours of complete rows."""
        with _BUILDING:
            searches = self._searches
        points = self._scaled(features)
        found = [(search.query(points, self.k), rows) for search, rows in searches]
        return [(distance, rows[index]) for (distance, index), rows in found]

    def _shares(self, distance: np.ndarray, rows: np.ndarray) -> np.ndarray:
        shares = closeness(distance) ** self.p * self.weight_[rows]
        return shares / shares.sum(1, keepdims=True)

    def _kernels(self, shares: np.ndarray, rows: np.ndarray, bandwidth: float) -> tuple[Mixture, Columns]:
        z = self.z_[rows]
        z_phot = (shares * z).sum(1)
        # One faint, broad component stands for the chance that no neighbour is near the truth.
        tail, broad = np.full(len(z), _TAIL), np.full(len(z), np.ptp(self.z_quantiles_) / 4 + 1e-4)
        parts = (shares * (1 - _TAIL), tail), (z, z_phot), (bandwidth * (1 + np.abs(z)), broad)
        weights, means, sigmas = map(np.column_stack, parts)
        return Mixture(weights, means, sigmas, self.lower_), {"z_phot": z_phot}

    def _choose_bandwidth(self, rng: np.random.Generator) -> float:
        """The width that best predicts some training objects from their neighbours, leaving each out of its own."""
        search, subset = self._searches[0]
        held = rng.permutation(subset)[:_BANDWIDTH_ROWS]
        distance, index = search.query(self.points_[held], max(self.k, min(self.k + 1, len(subset))))
        others = distance[:, -1] > 0
        widths = np.geomspace(0.01, 1, 12) * max(np.std(self.z_) / (1 + np.abs(self.z_).mean()), 1e-4)
        if not others.any():
            return float(widths[-1])
        # Not only the object itself: a repeat of it would also make the narrowest kernel look best.
        rows, distance = subset[index[others]], np.where(distance > 0, distance, np.inf)[others]
        shares = (distance.min(1, keepdims=True) / distance) ** self.p * np.isfinite(distance) * self.weight_[rows]
        shares /= shares.sum(1, keepdims=True)
        fits = [self._kernels(shares, rows, width)[0].log_pdf(self.z_[held[others]]).sum() for width in widths]
        return float(widths[np.argmax(fits)])

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        bags = self.neighbors(features)
        shares = np.hstack([self._shares(distance, rows) for distance, rows in bags]) / len(bags)
        return self._kernels(shares, np.hstack([rows for _, rows in bags]), self.bandwidth_)
