"""Fitting the colour-redshift relation: the median and the covariance of colours in each bin."""

import numpy as np

from photoz_torch.errors import PhotozError, check_number
from photoz_torch.fitted.color_redshift import ColorRelation
from photoz_torch.fitting.inputs import TrainingSet
from photoz_torch.photometry.scaling import standard_scaling

MAX_BINS = 2000


def fit_color_relation(rows: TrainingSet, bin_width: float | None, min_count: int) -> ColorRelation:
    rows = rows.inside()
    x, z, weight = rows.features.values, rows.z, rows.weight
    least = max(min_count, 2 * x.shape[1])  # fewer rows give a singular covariance
    edges = _edges(z, least, bin_width)
    numbers = np.digitize(z, edges[1:-1])
    bins = [numbers == number for number in range(len(edges) - 1)]
    if any(weight[own].max() > 0.999 * weight[own].sum() for own in bins):
        raise PhotozError(
            "one object has nearly all the weight of its redshift bin; use less extreme weights"
        )
    floor = np.diag(1e-6 * standard_scaling(x)[1] ** 2)
    return ColorRelation(
        redshifts=rows.redshifts(),
        edges=edges,
        z=np.array([_median(z[own], weight[own]) for own in bins]),
        colors=np.array([_median(x[own], weight[own]) for own in bins]),
        covariances=np.array([np.cov(x[own].T, aweights=weight[own]) + floor for own in bins]),
    )


def _edges(z: np.ndarray, least: int, width: float | None) -> np.ndarray:
    width = min(0.05, max(np.ptp(z), 0.01) / 50) if width is None else width
    check_number("bin_width", width, max(np.ptp(z) / MAX_BINS, 1e-6))
    steps = np.floor(z / width).astype(int)
    counts = np.bincount(steps - steps.min())
    cuts, held = [0], 0
    for step, count in enumerate(counts.tolist(), 1):
        held += count
        if held >= least:
            cuts, held = [*cuts, step], 0
    if len(cuts) < 2:
        raise PhotozError(
            f"the colour-redshift relation needs at least {least} training rows; got {len(z)}"
        )
    cuts[-1] = len(counts)
    return (np.array(cuts) + steps.min()) * width


def _median(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weighted; with equal weights, the usual median."""
    just_below_and_above = [0.5 - 1e-9, 0.5 + 1e-9]
    middle = np.quantile(values, just_below_and_above, 0, weights=weight, method="inverted_cdf")
    return middle.mean(0)
