"""The main peaks of a block of Gaussian mixtures."""

import math
from itertools import chain, pairwise

import torch
from torch import Tensor

from photoz_torch.pdf.gaussians import Gaussians
from photoz_torch.tensors import greater, highest, less, padded, take

_VALLEY = 0.5  # a bump is a peak of its own if the density first falls below this share of it
_FAINT = 1e-3  # of the highest peak
_DIP = 0.9  # a fall to this share, within a component's own width, may lead into a valley
_ABOVE_ALL = 1e30


def find_peaks(mixture: Gaussians) -> list[Tensor]:
    """The mode (n,), and the places and probabilities (3, n) of three peaks, likeliest first."""
    means, sigmas = mixture.means, mixture.sigmas
    density = mixture.pdf(means)
    best = highest(density)
    start, width = means.gather(0, best), sigmas.gather(0, best)
    mode = _climb(mixture, start, start - width, start + width, 1)[0]
    zero = 0 * mixture.cut_mass  # but NaN for a row of NaN
    mode += zero
    z = torch.stack([mode, zero + math.nan, zero + math.nan])
    probability = torch.stack([zero + 1, zero, zero])

    # Most rows have one peak: from each mean, the density only rises towards the mode.
    towards_mode = mixture.pdf(mode.clamp(means - sigmas, means + sigmas))
    dips = less(towards_mode, _DIP * density) * greater(density, _FAINT / 2 * density.amax(0))
    rows = _rows_with(dips)
    if not len(rows):
        return [mode, z, probability]

    # The others are traced closely, and most of their dips turn out to be shallow.
    knots = _knots(doubtful := mixture.take(rows))
    density = doubtful.pdf(knots)
    first = highest(density)
    apart = density * greater(density, _FAINT * density.amax(0)) * _cut_off(density, first)
    if len(kept := _rows_with(apart)):
        rows = rows[kept]
        knots, density, first, apart = (take(part, kept) for part in (knots, density, first, apart))
        found = _three_peaks(mixture.take(rows), knots, density, first, apart)
        mode[rows], z[:, rows], probability[:, rows] = found
    return [mode, z, probability]


def _rows_with(values: Tensor) -> Tensor:
    """The numbers of the rows in which any value is positive."""
    rows = (values.amax(0) > 0).nonzero()[:, 0]
    return padded(rows) if len(rows) else rows


def _climb(mixture: Gaussians, x: Tensor, low: Tensor, high: Tensor, sign: Tensor | int) -> Tensor:
    """Newton's steps from x to a maximum (sign 1) or a minimum (-1) between `low` and `high`."""
    for _ in range(4):
        slope, curvature = mixture.slope_and_curvature(x)
        rising = greater(sign * slope, 0)
        low, high = low.lerp(x, rising), x.lerp(high, rising)
        newton = (x - slope / curvature).nan_to_num_(_ABOVE_ALL)
        inside = newton.clamp(low, high)
        x = inside.lerp((low + high) / 2, greater((newton - inside).abs(), 0))
    return x.clamp(mixture.means.amin(0), mixture.means.amax(0))


def _knots(mixture: Gaussians) -> Tensor:
    """(G, n), ascending: the means, near which all peaks lie, and points between them."""
    means = mixture.means.sort(0).values
    pieces = 2 + 24 // len(means)  # few components leave time to look more closely
    shares = torch.arange(pieces, device=means.device)[:, None] / pieces
    between = means[:-1, None] + shares * means.diff(dim=0)[:, None]
    return torch.cat([between.flatten(0, 1), means[-1:]])


def _places(knots: Tensor) -> Tensor:
    return torch.arange(len(knots), device=knots.device).to(knots)[:, None].expand_as(knots)


def _cut_off(density: Tensor, top: Tensor) -> Tensor:
    """1 at the knots that a deep valley parts from the knot `top` of their row, and 0 elsewhere."""
    # The least density on the way from the top to each knot, upwards and downwards.
    places, top = _places(density), top.to(density)
    above = density.add(less(places, top), alpha=_ABOVE_ALL)
    below = density.add(greater(places, top), alpha=_ABOVE_ALL)
    for before, here in chain(pairwise(above), pairwise(reversed(below.unbind()))):
        here.clamp_(max=before)  # twenty times faster than cummin
    return less(above.clamp_(max=below), _VALLEY * density)


def _three_peaks(
    mixture: Gaussians, knots: Tensor, density: Tensor, first: Tensor, apart: Tensor
) -> list[Tensor]:
    """`first` is the highest knot, and `apart` the density at those that are cut off from it."""
    second = highest(apart)
    apart = apart * _cut_off(density, second)
    third = torch.where(
        apart.amax(0) > 0, highest(apart), second
    )  # a repeated peak will get no mass
    top = torch.cat([first, second, third]).sort(0).values
    valleys, places = [], _places(knots)
    for left, right in pairwise(top.to(knots)):
        outside = less(places, left).add_(greater(places, right))
        valleys.append(highest(outside.mul_(-_ABOVE_ALL).sub_(density)))

    index = torch.cat([top, *valleys])
    x, low, high = (knots.gather(0, (index + step).clamp(0, len(knots) - 1)) for step in (0, -1, 1))
    # Knots that all but coincide differ in density by rounding alone.
    least = mixture.sigmas.amin(0) / 2
    signs = x.new_tensor([1, 1, 1, -1, -1])[:, None]
    x = _climb(mixture, x, low.clamp(max=x - least), high.clamp(min=x + least), signs)

    z, splits, distinct = x[:3], mixture.cdf(x[3:]), top[1:] > top[:-1]
    upper = torch.where(distinct[1], splits[1], 1)
    lower = torch.where(distinct[0], splits[0], upper)
    masses = torch.stack([lower, upper - lower, 1 - upper]).clamp(0, 1)
    probability, order = masses.sort(dim=0, descending=True, stable=True)
    mode = z.gather(0, highest(mixture.pdf(z)))[0]
    return [mode, z.gather(0, order).masked_fill(probability == 0, math.nan), probability]
