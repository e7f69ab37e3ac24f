"""The main peaks of a block of Gaussian mixtures."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from photoz_torch.pdf.gaussians import Gaussians, aligned

_VALLEY = (
    0.5  # a bump is a peak of its own if the density first falls below this share of its height
)
_GAPS = 8
_FAINT = 1e-3  # of the highest peak


def _knots(mixture: Gaussians) -> Tensor:
    """Every peak lies near a mean, and every deep valley in one of the widest gaps between means.

    (G, n), ascending.
    """
    means = np.sort(np.ascontiguousarray(mixture.means.numpy().T))
    gaps = np.diff(means)
    starts = means[:, :-1]
    if gaps.shape[1] > _GAPS:
        widest = gaps.argpartition(-_GAPS)[:, -_GAPS:]
        starts, gaps = (np.take_along_axis(part, widest, 1) for part in (starts, gaps))
    pieces = 2 + 24 // means.shape[1]  # few components leave time to look more closely
    between = [starts + gaps * (piece / pieces) for piece in range(1, pieces)]
    return torch.from_numpy(np.sort(np.hstack([means, *between]))).T.contiguous()


def _separate(density: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Which knots a deep valley cuts off from the knot `top` of their row."""
    place = np.arange(len(density), dtype=np.int16)[:, None]
    cut_off = np.zeros(density.shape, bool)
    for side, order in ((place < top, slice(None)), (place > top, slice(None, None, -1))):
        lowest = (density + side * density.dtype.type(1e30))[order]
        for before, here in pairwise(lowest):  # far faster than an accumulating ufunc
            np.minimum(before, here, out=here)
        cut_off |= lowest[order] < _VALLEY * density
    return cut_off


def _highest(density: np.ndarray) -> np.ndarray:
    """argmax down the columns, which NumPy does slowly."""
    return ((density == density.max(0)) * np.arange(len(density), dtype=np.int16)[:, None]).max(0)


def _climb(
    mixture: Gaussians, knots: Tensor, places: np.ndarray, direction: Tensor | int
) -> Tensor:
    """Newton steps from the knots at `places` to a maximum (direction 1) or minimum (-1)."""
    index = torch.from_numpy(places).long()
    x, low, high = (knots.gather(0, (index + step).clamp(0, len(knots) - 1)) for step in (0, -1, 1))
    # Knots that all but coincide differ in density by rounding alone, so the bracket has a least
    # width.
    low, high = (
        torch.minimum(low, x - mixture.narrowest / 2),
        torch.maximum(high, x + mixture.narrowest / 2),
    )
    for _ in range(4):
        slope, curvature = mixture.derivatives(x)
        rising = slope * direction > 0
        low, high = torch.where(rising, x, low), torch.where(rising, high, x)
        newton = x - slope / curvature
        x = torch.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
    return x.clamp(knots[0], knots[-1])


def _three_peaks(
    mixture: Gaussians, knots: Tensor, density: np.ndarray, first: np.ndarray, rest: np.ndarray
) -> list[Tensor]:
    second = _highest(rest)
    rest = rest * _separate(density, second)
    third = np.where(
        rest.any(0), _highest(rest), second
    )  # a peak that is not there repeats another, and gets no mass
    top = np.sort([first, second, third], axis=0)
    place = np.arange(len(density), dtype=np.int16)[:, None]
    valleys = [
        _highest(-density - ((place < a) | (place > b)) * density.dtype.type(1e30))
        for a, b in (top[:2], top[1:])
    ]
    turning = _climb(
        mixture, knots, np.vstack([top, *valleys]), torch.tensor([[1], [1], [1], [-1], [-1]])
    )
    z, split, distinct = turning[:3], mixture.cdf(turning[3:]), torch.from_numpy(top[1:] > top[:-1])
    upper = torch.where(distinct[1], split[1], 1)
    lower = torch.where(distinct[0], split[0], upper)
    probability, order = (
        torch.stack([lower, upper - lower, 1 - upper])
        .clamp(0, 1)
        .sort(dim=0, descending=True, stable=True)
    )
    mode = z.gather(0, mixture.pdf(z).max(0, keepdim=True).indices)[0]
    return [mode, z.gather(0, order).masked_fill(probability == 0, math.nan), probability]


def find_peaks(mixture: Gaussians) -> list[Tensor]:
    """The mode (n,), and the places and probabilities (3, n) of three peaks, likeliest first."""
    knots = _knots(mixture)
    density = mixture.pdf(knots).numpy()
    first = _highest(density)
    mode = _climb(mixture, knots, first[None], 1)[0]
    z, probability = mode.new_full((3, len(mode)), math.nan), mode.new_zeros(3, len(mode))
    z[0], probability[0] = mode, 1
    rest = density * (_separate(density, first) & (density > _FAINT * density.max(0)))
    if len(rows := np.flatnonzero(rest.max(0) > 0)):
        index = aligned(torch.from_numpy(rows))
        knots_, density, first, rest = (
            part.take(index.numpy(), axis=-1) for part in (knots.numpy(), density, first, rest)
        )
        found = _three_peaks(mixture.take(index), torch.from_numpy(knots_), density, first, rest)
        mode[index], z[:, index], probability[:, index] = found
    return [mode, z, probability]
