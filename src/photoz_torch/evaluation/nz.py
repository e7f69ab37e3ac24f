"""The redshift distribution of a sample, from its objects' p(z)."""

from typing import NotRequired, TypedDict

import numpy as np

from photoz_torch.pdf import Mixture

_RESAMPLES = 100
_CHUNK_ROWS = 10_000


class StackedNz(TypedDict):
    """Densities in bins of redshift."""

    edges: list[float]
    stacked: list[float]  # the mean p(z)
    error: list[float]  # from sampling the objects; it does not include a bias in their p(z)
    true: NotRequired[list[float]]


def stacked_nz(
    pdf: Mixture,
    edges: np.ndarray,
    z: np.ndarray | None = None,
    weight: np.ndarray | None = None,
    seed: int = 0,
) -> StackedNz:
    """The mean p(z), with bootstrap errors.

    Args:
        pdf: The objects' p(z). Rows of NaN are left out.
        edges: Of the bins.
        z: Their true redshifts, if the result is to have their density too.
        weight: Their weights.
        seed: Of the bootstrap.
    """
    rng = np.random.default_rng(seed)
    weight = np.ones(len(pdf)) if weight is None else np.asarray(weight, float)
    weight = weight * np.isfinite(pdf.weights[:, 0])
    # The first row is for the objects as they are, and each other one for a resample.
    sums, totals = np.zeros((1 + _RESAMPLES, len(edges) - 1)), np.zeros((1 + _RESAMPLES, 1))
    for start in range(0, len(pdf), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        # Poisson counts stand for resampling, so that chunks need not know of each other.
        resampled = rng.poisson(1, (_RESAMPLES, len(weight[rows]))) * weight[rows]
        counts = np.vstack([weight[rows], resampled])
        sums += counts @ np.nan_to_num(pdf[rows].in_bins(edges))
        totals += counts.sum(1, keepdims=True)
    density = sums / np.maximum(totals, 1e-300) / np.diff(edges)
    result = StackedNz(
        edges=np.asarray(edges).tolist(),
        stacked=density[0].tolist(),
        error=density[1:].std(0, ddof=1).tolist(),
    )
    if z is not None:
        true_counts = np.histogram(z, edges, weights=weight)[0]
        result["true"] = (true_counts / weight.sum() / np.diff(edges)).tolist()
    return result
