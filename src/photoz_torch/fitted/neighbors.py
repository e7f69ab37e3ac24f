"""The distance-weighted nearest neighbours of Ball et al. (2007), once they are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock

import numpy as np

from photoz_torch.fitted.parts import Density, Options
from photoz_torch.neighbors import NeighborSearch
from photoz_torch.outputs import Columns
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Features

_TAIL = 0.002  # the chance that no neighbour is near the truth
SURFACE_ROWS = 512  # few enough to stay in the cache
_BUILDING = Lock()  # so that prediction threads share one set of indexes


def closeness(distance: np.ndarray) -> np.ndarray:
    """x_1 / x_i for sorted distances, whose powers cannot overflow.

    Neighbours at x = 0 share all the weight.
    """
    return np.divide(distance[:, :1], distance, out=np.ones_like(distance), where=distance > 0)


@dataclass(frozen=True, kw_only=True)
class Neighbors(Density):
    """A Gaussian on the redshift of each of `k` neighbours, weighted by distance to the power -p.

    Attributes:
        centre, scale: Of the features.
        points, z, weight: The training rows, with their features scaled.
        bags: The row numbers of each part of them that is searched on its own, if any.
        bandwidth: Each Gaussian's width, over 1 + z.
    """

    k: int
    p: float
    centre: np.ndarray
    scale: np.ndarray
    points: np.ndarray
    z: np.ndarray
    weight: np.ndarray
    bags: list[np.ndarray]
    bandwidth: float

    @cached_property
    def _searches(self) -> dict[tuple[str, str], list[tuple[NeighborSearch, np.ndarray]]]:
        return {}

    def neighbors(self, features: Features, options: Options) -> list[tuple[np.ndarray, ...]]:
        """For each bag, the distances and training rows (N, k) of complete rows' neighbours."""
        how = options.search, options.device
        with _BUILDING:
            if how not in self._searches:
                bags = self.bags or [np.arange(len(self.z))]
                self._searches[how] = [(NeighborSearch(self.points[x], *how), x) for x in bags]
        points = (features.values - self.centre) / self.scale
        found = [(search.query(points, self.k), rows) for search, rows in self._searches[how]]
        return [(distance, rows[index]) for (distance, index), rows in found]

    def kernels(self, shares: np.ndarray, rows: np.ndarray) -> tuple[Mixture, Columns]:
        """p(z) and `z_phot`, if these training `rows` have these `shares`."""
        z = self.z[rows]
        z_phot = (shares * z).sum(1)
        broad = np.ptp(self.redshifts.quantiles) / 4 + 1e-4
        weights = np.column_stack([shares * (1 - _TAIL), np.full(len(z), _TAIL)])
        means = np.column_stack([z, z_phot])
        sigmas = np.column_stack([self.bandwidth * (1 + np.abs(z)), np.full(len(z), broad)])
        return Mixture(weights, means, sigmas, self.redshifts.lower), {"z_phot": z_phot}

    def estimate(self, features: Features, options: Options) -> tuple[Mixture, Columns]:
        bags, shares = self.neighbors(features, options), []
        for distance, rows in bags:
            weight = closeness(distance) ** self.p * self.weight[rows]
            shares.append(weight / weight.sum(1, keepdims=True))
        return self.kernels(np.hstack(shares) / len(bags), np.hstack([rows for _, rows in bags]))

    def residual_sums(
        self, features: Features, z: np.ndarray, powers: Sequence[float], options: Options
    ) -> np.ndarray:
        """(2, k, powers): the sums of dz and of its square, for every k up to its own."""
        bags, sums = self.neighbors(features, options), np.zeros((2, self.k, len(powers)))
        for first in range(0, len(z), SURFACE_ROWS):
            block = slice(first, first + SURFACE_ROWS)
            dz = np.zeros((len(powers), len(z[block]), self.k))
            for distance, rows in bags:
                near, weight = closeness(distance[block]), self.weight[rows[block]]
                miss = self.z[rows[block]] - z[block, None]
                for index, power in enumerate(powers):
                    share = near**power * weight
                    dz[index] += (share * miss).cumsum(1) / share.cumsum(1)
            dz /= len(bags)
            sums += [dz.sum(1).T, np.square(dz).sum(1).T]
        return sums
