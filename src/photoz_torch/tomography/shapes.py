"""n(z) as the probability of each cell of a grid, and moving it about."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from photoz_torch.tomography.results import Distribution

_ADJUSTMENTS = 4  # what moves past an end of the grid stays there, so one step falls a little short


@dataclass(frozen=True)
class Grid:
    """Evenly spaced points `z`, each with the cell around it."""

    z: np.ndarray

    @cached_property
    def edges(self) -> np.ndarray:
        return np.concatenate([self.z[:1], (self.z[1:] + self.z[:-1]) / 2, self.z[-1:]])

    def density(self, mass: np.ndarray) -> np.ndarray:
        return mass / np.maximum(mass.sum(-1, keepdims=True), 1e-300) / np.diff(self.edges)

    def of_points(self, z: np.ndarray, weight: np.ndarray) -> Distribution:
        mean, width = moments(z, weight)
        return Distribution(
            mean, width, self.density(np.histogram(z, self.edges, weights=weight)[0])
        )

    def moved(self, mass: np.ndarray, shifts: np.ndarray, mean: float, width: float) -> np.ndarray:
        """With each cell moved by its shift; then all is slid and stretched to these moments."""
        below = np.append(0, np.cumsum(mass)) / max(mass.sum(), 1e-300)
        edges = np.sort(self.edges + np.interp(self.edges, self.z, shifts))
        for _ in range(_ADJUSTMENTS + 1):
            mass = np.diff([0, *np.interp(self.edges[1:-1], edges, below), 1]).clip(min=0)
            found, found_width = moments(self.z, mass)
            # The grid cannot show a width that is finer than its cells.
            stretch = np.hypot(width, self.z[1] / 10) / np.hypot(found_width, self.z[1] / 10)
            edges = mean + (edges - found) * np.clip(stretch, 0.5, 2)
        return mass


def moments(z: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation."""
    mean = np.average(z, weights=weight)
    return float(mean), float(np.sqrt(np.average((z - mean) ** 2, weights=weight)))
