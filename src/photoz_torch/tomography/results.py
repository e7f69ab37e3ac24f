"""What `tomography` finds, and the grid on which it moves an n(z) about."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from photoz_torch.predict.chunk import cell_edges

_ADJUSTMENTS = 3  # what moves off the grid is lost, so one step falls a little short
_CORE = 1.5  # its half width, in units of the central 68% interval
_MOST_IN_TAILS = 0.3  # of a bin, that a realisation may add to them
_POINT_WIDTH = 0.03  # in ln(1 + z): an outlier stands for others near it


@dataclass(frozen=True)
class Distribution:
    """An n(z): its mean, its standard deviation, and its density at each point of the grid."""

    mean: float
    width: float
    nz: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Bin:
    """The objects with low <= z_phot < high. An empty bin has only its edges.

    Attributes:
        rows: Their number.
        weight: Their total weight.
        mean, width, nz: Their n(z), corrected by the spectra if there are any.
        mean_error, width_error, nz_error: Standard errors. None without spectra, or if too much of
            the bin is unlike them; n(z) is then the stack.
        realisations: (realisations, points). One row of every bin together is one draw.
        stack: The mean p(z), as it is.
        weighted_spectra: The spectra of this bin, weighted to resemble it (DIR), if it has any.
        effective_spectra: How many of equal weight those are worth.
        unlike_spectra: The share of the bin that no spectrum resembles.
        stars: The share that is expected to be stars, if the model knows any. n(z) is of the rest.
    """

    low: float
    high: float
    rows: int = 0
    weight: float = 0.0
    mean: float | None = None
    mean_error: float | None = None
    width: float | None = None
    width_error: float | None = None
    effective_spectra: float | None = None
    unlike_spectra: float | None = None
    stars: float | None = None
    nz: np.ndarray | None = None
    nz_error: np.ndarray | None = None
    stack: Distribution | None = None
    weighted_spectra: Distribution | None = None
    realisations: np.ndarray | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Tomography:
    """The n(z) of each bin of a catalogue.

    Attributes:
        bins: In order of redshift.
        z: The grid. Each value of an n(z) is the mean density around its point.
        covariance: Of the bins' means and then their widths, NaN for a bin without errors.
            None without spectra.
        spectra: The number of held-out spectra.
        folds: The number of copies of the model that held them out; 0 if they are new to it.
        left_out: The number of the catalogue's rows that are in no bin, by the reason.
        concerns: What to worry about, in words.
    """

    bins: list[Bin]
    z: np.ndarray
    covariance: np.ndarray | None
    spectra: int
    folds: int
    left_out: dict[str, int]
    concerns: list[str]

    def to_json(self) -> dict[str, Any]:
        """All but the realisations."""
        record = asdict(self)
        for part in record["bins"]:
            del part["realisations"]
        if self.covariance is not None:
            record["mean_covariance"] = self.covariance[: len(self.bins), : len(self.bins)]
        return record


@dataclass(frozen=True)
class Grid:
    """Evenly spaced points `z`, each with the cell around it."""

    z: np.ndarray

    @cached_property
    def edges(self) -> np.ndarray:
        return cell_edges(self.z)

    def density(self, mass: np.ndarray) -> np.ndarray:
        return mass / np.maximum(mass.sum(-1, keepdims=True), 1e-300) / np.diff(self.edges)

    def of_points(self, z: np.ndarray, weight: np.ndarray) -> Distribution:
        mean, width = moments(z, weight)
        return Distribution(
            mean, width, self.density(np.histogram(z, self.edges, weights=weight)[0])
        )

    def with_points(self, mass: np.ndarray, z: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """With these shares of the whole moved to about the redshifts `z`."""
        z, shares = z[shares > 0, None], shares[shares > 0]
        cells = np.diff(ndtr((self.edges - z) / (_POINT_WIDTH * (1 + z))))
        return (1 - shares.sum()) * mass / mass.sum() + shares @ cells

    def moved(self, mass: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """With each cell moved by its shift."""
        return self._rebinned(mass, np.sort(self.edges + np.interp(self.edges, self.z, shifts)))

    def with_moments(self, mass: np.ndarray, mean: float, width: float) -> np.ndarray:
        """Outliers make a width uncertain, so the tails change first. The rest is a stretch."""
        mass = self._with_other_tails(mass, width)
        finest = self.z[1] / 10  # the grid cannot show a width that is finer than its cells
        for _ in range(_ADJUSTMENTS):
            found, found_width = moments(self.z, mass)
            stretch = np.clip(np.hypot(width, finest) / np.hypot(found_width, finest), 0.5, 2)
            mass = self._rebinned(mass, mean + (self.edges - found) * stretch)
        return mass

    def _rebinned(self, mass: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """From cells with other `edges`. What leaves the grid is dropped, or it would pile up."""
        moved = np.diff(np.interp(self.edges, edges, np.append(0.0, np.cumsum(mass)))).clip(min=0)
        return moved / moved.sum() if moved.any() else mass

    def _with_other_tails(self, mass: np.ndarray, width: float) -> np.ndarray:
        low, median, high = np.interp([0.16, 0.5, 0.84], np.cumsum(mass), self.z)
        core = mass * np.exp(-(((self.z - median) / (_CORE * (high - low + self.z[1]))) ** 4))
        if width < moments(self.z, mass)[1]:
            other, most = core / core.sum(), 1.0
        else:
            tails = mass - core + np.mean(mass - core) + 1e-12  # half of them may lie anywhere
            other, most = tails / tails.sum(), _MOST_IN_TAILS
        shares = most * np.linspace(0, 1, 60) ** 3
        trials = mass + shares[:, None] * (other - mass)
        widths = np.sqrt((trials @ self.z**2 - (trials @ self.z) ** 2).clip(min=0))
        return trials[np.abs(widths - width).argmin()]


def moments(z: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation."""
    mean = np.average(z, weights=weight)
    return float(mean), float(np.sqrt(np.average((z - mean) ** 2, weights=weight)))
