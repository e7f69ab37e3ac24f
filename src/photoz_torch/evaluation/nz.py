"""The redshift distribution of a sample, from its objects' p(z)."""

import numpy as np

from photoz_torch.mixture import Mixture

_RESAMPLES = 100
_CHUNK_ROWS = 10_000


def stacked_nz(
    pdf: Mixture, edges: np.ndarray, z: np.ndarray | None = None, weight: np.ndarray | None = None, seed: int = 0
) -> dict[str, list[float]]:
    """The mean p(z) in bins (`stacked`), its bootstrap `error`, and the `true` density if `z` is given.

    The error is that of sampling the objects. It does not include a bias in their p(z). Rows of NaN are left out.
    """
    rng = np.random.default_rng(seed)
    weight = (np.ones(len(pdf)) if weight is None else np.asarray(weight, float)) * np.isfinite(pdf.weights[:, 0])
    sums, totals = np.zeros((1 + _RESAMPLES, len(edges) - 1)), np.zeros((1 + _RESAMPLES, 1))
    for start in range(0, len(pdf), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        # Poisson counts stand for resampling, so that chunks need not know of each other. The first row is the sample.
        counts = np.vstack([weight[rows], rng.poisson(1, (_RESAMPLES, len(weight[rows]))) * weight[rows]])
        sums += counts @ np.nan_to_num(pdf[rows].in_bins(edges))
        totals += counts.sum(1, keepdims=True)
    density = sums / np.maximum(totals, 1e-300) / np.diff(edges)
    result = {"edges": np.asarray(edges), "stacked": density[0], "error": density[1:].std(0, ddof=1)}
    if z is not None:
        result["true"] = np.histogram(z, edges, weights=weight)[0] / weight.sum() / np.diff(edges)
    return {name: values.tolist() for name, values in result.items()}
