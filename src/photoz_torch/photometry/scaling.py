"""The centre and the scale of each column of a matrix."""

import numpy as np

_IQR_PER_SIGMA = 1.349


def _never_zero(scale: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.where(scale > 1e-12 * np.abs(centre), scale, 1.0)


def standard_scaling(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation, the latter 1 for a constant."""
    centre = x.mean(0)
    return centre, _never_zero(x.std(0), centre)


def column_quantiles(x: np.ndarray, levels: list[float]) -> np.ndarray:
    """(levels, columns), ignoring NaN. A column of NaN gives 0."""
    if not x.size:
        return np.zeros((len(levels), x.shape[1]))
    return np.nanquantile(np.where(np.isnan(x).all(0), 0, x), levels, axis=0)


def robust_scaling(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median and a scale from the quartiles, ignoring NaN. A column of NaN gets 0 and 1."""
    low, centre, high = column_quantiles(x, [0.25, 0.5, 0.75])
    spread = np.nanstd(np.where(np.isnan(x).all(0), 0, x), axis=0)
    return centre, _never_zero(np.where(high > low, (high - low) / _IQR_PER_SIGMA, spread), centre)
