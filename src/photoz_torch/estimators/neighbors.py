"""The distance-weighted nearest neighbours of Ball et al. (2007)."""

from collections.abc import Sequence
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from photoz_torch.errors import check_choice, check_count, check_number
from photoz_torch.estimators.base import Columns, Regressor
from photoz_torch.estimators.declarations import Diagnostics
from photoz_torch.neighbors import METHODS, NeighborSearch
from photoz_torch.nn.device import pick_device
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.scaling import standard_scaling

MAX_COMPONENTS = 2000  # k times bags: each row's p(z) has that many
_BANDWIDTH_ROWS = 1000
_TAIL = 0.002  # the chance that no neighbour is near the truth
_SURFACE_ROWS = 512  # few enough to stay in the cache
_BUILDING = Lock()  # so that prediction threads share one set of indexes


def closeness(distance: np.ndarray) -> np.ndarray:
    """x_1 / x_i for sorted distances, whose powers cannot overflow.

    Neighbours at x = 0 share all the weight.
    """
    return np.divide(distance[:, :1], distance, out=np.ones_like(distance), where=distance > 0)


class NeighborsRegressor(Regressor):
    """The distance-weighted nearest neighbours of Ball et al. (2007).

    z_phot = sum(z_i / x_i^p) / sum(1 / x_i^p) over the nearest training objects, at distances x_i
    in colour. p(z) puts a Gaussian on each one's redshift. A row needs every band.

    Args:
        k: The number of neighbours.
        p: The power of the distance.
        scaling: Features are scaled to unit variance (`"standard"`), to the range from 0 to 1
            (`"minmax"`), or not at all (`"none"`).
        bags: If not 0, this many random parts of the training set are searched, and averaged.
        bag_fraction: The share of the training set in each bag.
        search: `"auto"`, `"tree"`, `"faiss"` or `"torch"`. All are exact.
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        photometry: How the training table is written. By default it has the magnitudes u, g, r, i
            and z, and perhaps err_u to err_z.
        outside_fraction: The share of objects like the training set that are flagged as outside
            it. With 0, only the range of each colour is checked.
        random_state: The seed of all randomness in `fit`.

    Attributes:
        bandwidth_: Each Gaussian's width, over 1 + z.

    Example:
        >>> from photoz_torch.datasets import load_dataset
        >>> table = load_dataset("sample").table[::10]
        >>> model = NeighborsRegressor(k=10).fit(table, table["redshift"])
        >>> model.predict(table[:3]).shape
        (3,)
    """

    kind = "knn"
    holds_training_rows = True
    headline = ("var_dz", "var_abs_dz", "within_0.1", "within_0.3", "outliers")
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

    def check_settings(self) -> None:
        super().check_settings()
        check_count("bags", self.bags, 0, 100)
        check_count("k", self.k, 1, MAX_COMPONENTS // max(self.bags, 1))
        check_number("p", self.p, 0, 100)
        check_number("bag_fraction", self.bag_fraction, 0.01, 1)
        check_choice("scaling", self.scaling, ("standard", "minmax", "none"))
        check_choice("search", self.search, METHODS)
        pick_device(self.device)

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(variance_surface=self.variance_surface)

    def _fit(self, features: Features, z: np.ndarray, weight: np.ndarray) -> None:
        x = features.values
        self.centre_, self.scale_ = standard_scaling(x)
        if self.scaling == "minmax":
            width = np.ptp(x, axis=0)
            self.centre_, self.scale_ = x.min(0), np.where(width > 0, width, 1.0)
        elif self.scaling == "none":
            self.scale_ = np.ones_like(self.scale_)
        self.points_, self.z_, self.weight_ = self._scaled(features), z, weight
        rng = np.random.default_rng(self.random_state)
        size = round(self.bag_fraction * len(z))
        self.bags_ = [
            np.sort(rng.permutation(len(z))[:size]).astype(np.int32) for _ in range(self.bags)
        ]
        self.__dict__.pop("_searches", None)
        self.bandwidth_ = self._choose_bandwidth(rng)

    @cached_property
    def _searches(self) -> list[tuple[NeighborSearch, np.ndarray]]:
        subsets: list[np.ndarray] = self.bags_ or [np.arange(len(self.z_))]
        return [
            (NeighborSearch(self.points_[rows], self.search, self.device), rows) for rows in subsets
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_searches"
        }

    def _scaled(self, features: Features) -> np.ndarray:
        return (features.values - self.centre_) / self.scale_

    def neighbors(self, features: Features) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each bag, the distances and training rows (N, k) of complete rows' neighbours."""
        with _BUILDING:
            searches = self._searches
        points = self._scaled(features)
        found = [(search.query(points, self.k), rows) for search, rows in searches]
        return [(distance, rows[index]) for (distance, index), rows in found]

    def _shares(self, distance: np.ndarray, rows: np.ndarray) -> np.ndarray:
        shares = closeness(distance) ** self.p * self.weight_[rows]
        return shares / shares.sum(1, keepdims=True)

    def _kernels(
        self, shares: np.ndarray, rows: np.ndarray, bandwidth: float
    ) -> tuple[Mixture, Columns]:
        z = self.z_[rows]
        z_phot = (shares * z).sum(1)
        broad = np.ptp(self.z_quantiles_) / 4 + 1e-4
        weights = np.column_stack([shares * (1 - _TAIL), np.full(len(z), _TAIL)])
        means = np.column_stack([z, z_phot])
        sigmas = np.column_stack([bandwidth * (1 + np.abs(z)), np.full(len(z), broad)])
        return Mixture(weights, means, sigmas, self.lower_), {"z_phot": z_phot}

    def _choose_bandwidth(self, rng: np.random.Generator) -> float:
        """The width that best predicts some training objects, each from the others."""
        search, subset = self._searches[0]
        held = rng.permutation(subset)[:_BANDWIDTH_ROWS]
        distance, index = search.query(
            self.points_[held], max(self.k, min(self.k + 1, len(subset)))
        )
        others = distance[:, -1] > 0
        widths = np.geomspace(0.01, 1, 12) * max(
            np.std(self.z_) / (1 + np.abs(self.z_).mean()), 1e-4
        )
        if not others.any():
            return float(widths[-1])
        # A repeat of the object is left out too: it would make the narrowest kernel look best.
        rows, distance = subset[index[others]], np.where(distance > 0, distance, np.inf)[others]
        shares = (
            (distance.min(1, keepdims=True) / distance) ** self.p
            * np.isfinite(distance)
            * self.weight_[rows]
        )
        shares /= shares.sum(1, keepdims=True)
        fits = [
            self._kernels(shares, rows, width)[0].log_pdf(self.z_[held[others]]).sum()
            for width in widths
        ]
        return float(widths[np.argmax(fits)])

    def _estimate(self, features: Features) -> tuple[Mixture, Columns]:
        bags = self.neighbors(features)
        shares = np.hstack([self._shares(distance, rows) for distance, rows in bags]) / len(bags)
        return self._kernels(shares, np.hstack([rows for _, rows in bags]), self.bandwidth_)

    def variance_surface(self, X: Any, z: np.ndarray, powers: Sequence[float]) -> np.ndarray:
        """var(dz) for every k up to the model's and each power, from one search.

        Args:
            X: Rows that have every band.
            z: Their true redshifts.
            powers: The values of p.

        Returns:
            An array of shape (k, powers).
        """
        features = self.features(X)
        sums, sums_of_squares = np.zeros((2, self.k, len(powers)))
        for start in range(0, len(z), self.chunk_rows):
            chunk = slice(start, start + self.chunk_rows)
            bags = self.neighbors(features[chunk])
            for first in range(0, len(z[chunk]), _SURFACE_ROWS):
                block = slice(first, first + _SURFACE_ROWS)
                dz = np.zeros((len(powers), len(z[chunk][block]), self.k))
                for distance, rows in bags:
                    near, weight = closeness(distance[block]), self.weight_[rows[block]]
                    miss = self.z_[rows[block]] - z[chunk][block, None]
                    for index, power in enumerate(powers):
                        share = near**power * weight
                        dz[index] += (share * miss).cumsum(1) / share.cumsum(1)
                dz /= len(bags)
                sums += dz.sum(1).T
                sums_of_squares += np.square(dz).sum(1).T
        return sums_of_squares / len(z) - (sums / len(z)) ** 2
