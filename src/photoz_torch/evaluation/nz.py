"""Redshift distributions beside the true ones. `tomography` makes them where no truth is known."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from numbers import Integral
from typing import NotRequired, TypedDict

import numpy as np

from photoz_torch.errors import PhotozError, check_count
from photoz_torch.evaluation.metrics import Rows
from photoz_torch.outputs import Flag
from photoz_torch.pdf import Mixture

type Bins = int | Sequence[float] | np.ndarray  # how many of equal numbers, or their edges

MOST_BINS = 50
_CHUNK_ROWS = 4000
_USUAL_BINS, _ROWS_A_BIN = 4, 50


class StackedNz(TypedDict):
    """Densities in bins of redshift."""

    edges: list[float]
    stacked: list[float]  # the mean p(z)
    true: NotRequired[list[float]]


def summed_pdf(pdf: Mixture, factors: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each cell's probability, summed over the rows with (rows,) or (rows, sums) `factors`."""
    sums = np.zeros((*factors.shape[1:], len(edges) - 1))
    for start in range(0, len(pdf), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        sums += factors[rows].T @ np.nan_to_num(pdf[rows].in_bins(edges), copy=False)
    return sums


def stacked_nz(
    pdf: Mixture, edges: np.ndarray, z: np.ndarray | None = None, weight: np.ndarray | None = None
) -> StackedNz:
    """The mean p(z). It has no errors: they would be mostly the model's, which `tomography` finds.

    Args:
        pdf: The objects' p(z). Rows of NaN are left out.
        edges: Of the bins.
        z: Their true redshifts, if the result is to have their density too.
        weight: Their weights.
    """
    weight = np.ones(len(pdf)) if weight is None else np.asarray(weight, float)
    weight = weight * np.isfinite(pdf.weights[:, 0])
    sums = summed_pdf(pdf, weight, edges)
    scale = max(weight.sum(), 1e-300) * np.diff(edges)
    result = StackedNz(edges=np.asarray(edges).tolist(), stacked=(sums / scale).tolist())
    if z is not None:
        result["true"] = (np.histogram(z, edges, weights=weight)[0] / scale).tolist()
    return result


def checked_bins(bins: Bins) -> int | np.ndarray:
    """The number of bins, or their edges."""
    if isinstance(bins, Integral):
        check_count("the number of bins", bins, 1, MOST_BINS)
        return int(bins)
    try:
        edges = np.array(bins, float)
    except TypeError, ValueError:
        edges = np.empty(0)
    is_list = edges.ndim == 1 and 2 <= len(edges) <= MOST_BINS + 1
    if not (is_list and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
        raise PhotozError(
            f"bins must be a number of bins, or 2 to {MOST_BINS + 1} rising edges such as "
            f"0,0.3,0.6,3; got {bins!r}"
        )
    return edges


@dataclass(frozen=True)
class TrueBin:
    """Objects with low <= z_phot < high and known redshifts, less those flagged as stars.

    Attributes:
        true_mean, true_width: The mean and the standard deviation of their true redshifts.
        stack_mean, stack_width: Those of their mean p(z).
        noise: How well so many rows measure the bias.
        mean, mean_error: What `photoz nz` gives for them, if that was asked.
    """

    low: float
    high: float
    rows: int
    true_mean: float
    true_width: float
    stack_mean: float
    stack_width: float
    noise: float
    mean: float | None = None
    mean_error: float | None = None

    @property
    def stack_bias(self) -> float:
        return self.stack_mean - self.true_mean

    @property
    def bias(self) -> float | None:
        return None if self.mean is None else self.mean - self.true_mean

    def to_json(self) -> dict[str, float | None]:
        return asdict(self) | {"stack_bias": self.stack_bias, "bias": self.bias}


def can_be_binned(rows: Rows) -> np.ndarray:
    is_star = rows["flags"] & Flag.LIKELY_STAR > 0
    return np.isfinite(rows["z_phot"]) & np.isfinite(rows["z_spec"]) & ~is_star


def true_bins(rows: Rows, pdf: Mixture, bins: Bins | None) -> list[TrueBin]:
    """Those that hold any of the scored `rows`."""
    known = can_be_binned(rows)
    if not known.any():
        return []
    z_phot, z = rows["z_phot"][known], rows["z_spec"][known]
    mean, std = (values[known] for values in pdf.moments())
    usual = int(np.clip(len(z) // _ROWS_A_BIN, 1, _USUAL_BINS))
    edges = checked_bins(usual if bins is None else bins)
    if isinstance(edges, int):
        edges = np.quantile(z_phot, np.linspace(0, 1, edges + 1))
        edges = np.unique([*edges[:-1].round(4), edges[-1].round(4) + 1e-4])
        edges[0] -= 1e-4
    found = []
    for low, high in pairwise(edges):
        inside = (z_phot >= low) & (z_phot < high)
        if count := int(inside.sum()):
            width = np.sqrt(mean[inside].var() + np.mean(std[inside] ** 2))
            noise = np.sqrt(np.mean((z - mean)[inside] ** 2) / count)
            figures = z[inside].mean(), z[inside].std(), mean[inside].mean(), width, noise
            found.append(TrueBin(float(low), float(high), count, *map(float, figures)))
    return found
