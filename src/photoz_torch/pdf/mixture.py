"""N one-dimensional Gaussian mixtures: the one form that p(z) takes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from photoz_torch.blocks import map_blocks
from photoz_torch.errors import PhotozError
from photoz_torch.pdf.gaussians import Gaussians
from photoz_torch.pdf.peaks import find_peaks

SECOND_PEAK = 0.1  # the probability from which a second peak counts


class Peaks(NamedTuple):
    mode: np.ndarray  # (N,): where the density is highest
    z: np.ndarray  # (N, 3): most probable first, NaN where there are fewer
    probability: np.ndarray  # (N, 3): the mass between the neighbouring valleys


@dataclass  # not frozen: Lightning could not return that from `predict`
class Mixture:
    """The p(z) of N objects, each a mixture of K Gaussians. Index it to take some of the rows.

    p(z) is proportional to sum_k w_k N(z; mu_k, sigma_k) from `lower` on, and is 0 below. A row of
    NaN gives NaN throughout.

    Args:
        weights: (N, K). They need not add up to 1.
        means: (N, K). None lies below `lower`.
        sigmas: (N, K), the standard deviations.
        lower: Where p(z) is cut off.

    >>> p = Mixture(np.array([[0.75, 0.25]]), np.array([[1.0, 2.0]]), np.array([[0.1, 0.1]]))
    >>> p.mean().round(3), p.cdf(1.5).round(3), p.peaks().z.round(2)
    (array([1.25]), array([0.75]), array([[ 1.,  2., nan]]))
    """

    weights: np.ndarray
    means: np.ndarray
    sigmas: np.ndarray
    lower: float = 0.0

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: int | slice | np.ndarray) -> Self:
        return self._with(np.atleast_2d(array[rows]) for array in self._arrays)

    @property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.weights, self.means, self.sigmas

    def _with(self, arrays: Iterable[np.ndarray]) -> Self:
        weights, means, sigmas = arrays
        return type(self)(weights, means, sigmas, self.lower)

    def _map(
        self, function: Callable[..., Sequence[Tensor]], *more: np.ndarray
    ) -> list[np.ndarray]:
        dtype = np.result_type(*self._arrays, np.float32)

        def on_block(weights: Tensor, means: Tensor, sigmas: Tensor, *rest: Tensor) -> list[Tensor]:
            results = function(
                Gaussians(weights, means, sigmas, self.lower), *(values.T for values in rest)
            )
            return [
                torch.where(weights[:, 0].isnan(), torch.nan, result).movedim(-1, 0)
                for result in results
            ]

        arrays = [array.astype(dtype, copy=False) for array in (*self._arrays, *more)]
        size = min(16_384, 100_000 // self.weights.shape[1])
        return [result.astype(np.float64) for result in map_blocks(on_block, arrays, size)]

    def _per_row(self, method: Callable[[Gaussians, Tensor], Tensor], z: ArrayLike) -> np.ndarray:
        if np.shape(z) not in ((), (len(self),)):
            raise PhotozError(
                f"z must be one value or one a row, ({len(self)},); got {np.shape(z)}. See on_grid"
            )
        return self._map(lambda g, x: [method(g, x)[0]], np.broadcast_to(z, len(self))[:, None])[0]

    def pdf(self, z: ArrayLike) -> np.ndarray:
        """The density at one redshift, or at one a row."""
        return np.exp(self.log_pdf(z))

    def log_pdf(self, z: ArrayLike) -> np.ndarray:
        return self._per_row(Gaussians.log_pdf, z)

    def cdf(self, z: ArrayLike) -> np.ndarray:
        return self._per_row(Gaussians.cdf, z).clip(0, 1)

    def crps(self, z: ArrayLike) -> np.ndarray:
        """The continuous ranked probability score, given the true redshift."""
        return self._per_row(Gaussians.crps, z)

    def squared_integral(self) -> np.ndarray:
        return self._map(lambda g: [g.squared_integral()])[0]

    def _on_points(self, method: Callable[[Gaussians, Tensor], Tensor], z: ArrayLike) -> np.ndarray:
        points = torch.tensor(np.asarray(z, float)).reshape(-1, 1)
        return self._map(lambda g: [method(g, points.to(g.means))])[0]

    def on_grid(self, grid: ArrayLike) -> np.ndarray:
        """The density of every row at every redshift of `grid`, (N, G)."""
        return self._on_points(lambda g, x: g.pdf(x) * (x >= self.lower), grid)

    def in_bins(self, edges: ArrayLike) -> np.ndarray:
        """The probability of each bin, (N, len(edges) - 1).

        Unlike a grid, this cannot miss a narrow peak.
        """
        return np.diff(self._on_points(Gaussians.cdf, edges)).clip(0)

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """(N,) for one probability, (N, Q) for several."""
        levels = np.asarray(q, float)
        if not ((levels > 0) & (levels < 1)).all():
            raise PhotozError(f"a quantile's probability must lie between 0 and 1; got {levels}")
        result = self._on_points(Gaussians.quantile, levels)
        return result if levels.ndim else result[:, 0]

    def median(self) -> np.ndarray:
        return self.quantile(0.5)

    def moments(self) -> list[np.ndarray]:
        """The mean and the standard deviation."""
        return self._map(Gaussians.moments)

    def mean(self) -> np.ndarray:
        return self.moments()[0]

    def std(self) -> np.ndarray:
        return self.moments()[1]

    def mode(self) -> np.ndarray:
        return self.peaks().mode

    def peaks(self) -> Peaks:
        """Up to three peaks, each parted from higher ones by a valley under half its height."""
        return Peaks(*self._map(find_peaks))

    def summary(self, q: Sequence[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray, Peaks]:
        """The mean, standard deviation, quantiles and peaks, in one pass."""

        def everything(g: Gaussians) -> list[Tensor]:
            moments = g.moments()
            return [*moments, g.quantile(g.means.new_tensor(q)[:, None], moments), *find_peaks(g)]

        mean, std, quantiles, *peaks = self._map(everything)
        return mean, std, quantiles, Peaks(*peaks)

    def has_several_peaks(self) -> np.ndarray:
        # Most rows are ruled out cheaply: one component has nearly all the weight, or all lie close
        # together.
        weights, means, sigmas = (np.ascontiguousarray(array.T) for array in self._arrays)
        rows = (weights.max(0) < (1 - SECOND_PEAK / 2) * weights.sum(0)) & (
            np.ptp(means, axis=0) > sigmas.min(0)
        )
        rows[rows] = self[rows].peaks().probability[:, 1] >= SECOND_PEAK
        return rows

    def spread_over(self, rows: np.ndarray) -> Self:
        """These mixtures where the mask `rows` is set, and NaN elsewhere."""
        return self._with(spread(array, rows, math.nan) for array in self._arrays)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return parts[0]._with(
            np.concatenate(same) for same in zip(*(p._arrays for p in parts), strict=True)
        )


def spread(values: np.ndarray, rows: np.ndarray, fill: float) -> np.ndarray:
    """`values` where the mask `rows` is set, and `fill` elsewhere."""
    if rows.all():
        return values
    result = np.full((len(rows), *values.shape[1:]), fill, values.dtype)
    result[rows] = values
    return result
