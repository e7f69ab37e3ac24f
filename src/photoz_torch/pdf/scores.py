"""The integrals by which a block of Gaussian mixtures is scored, in closed form."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from photoz_torch.pdf.gaussians import Gaussians, gelu, normal_cdf, normal_pdf

_NODES, _NODE_WEIGHTS = np.polynomial.laguerre.laggauss(4)


def _over_pairs(mixture: Gaussians, term: Callable[[Tensor, Tensor, int], Tensor]) -> Tensor:
    """The weighted sum of a symmetric `term` over all pairs of components.

    For component k and each from k on, `term` gets the difference of their means in units of its
    standard deviation, the reciprocal of that deviation, and k.
    """
    variances, total = mixture.sigmas**2, torch.zeros_like(mixture.cut_mass)
    for k, weight in enumerate(mixture.weights):
        rates = (variances[k] + variances[k:]).rsqrt_()
        terms = mixture.weights[k:] * term((mixture.means[k] - mixture.means[k:]) * rates, rates, k)
        total += weight * (2 * terms.sum(0) - terms[0])
    return total


def squared_integral(mixture: Gaussians) -> Tensor:
    """Of p^2. The product of two Gaussians is a Gaussian, of which the cut keeps a share."""
    sigmas, edges = mixture.sigmas, mixture.edges

    def overlap(t: Tensor, rates: Tensor, k: int) -> Tensor:
        edge = (edges[k] * sigmas[k:] + edges[k:] * sigmas[k]) * rates
        return normal_pdf(t) * rates * normal_cdf(-edge)

    return _over_pairs(mixture, overlap)


def _excess(t: Tensor) -> Tensor:
    """The mean of max(t + a unit Gaussian, 0)."""
    return gelu(t) + normal_pdf(t)


def crps(mixture: Gaussians, x: Tensor) -> Tensor:
    """The integral of (cdf - step at x)^2, for (1, n) points.

    That is the mean distance of a draw from x, less half of that between two draws.
    """
    inside = x.clamp(min=mixture.lower)
    above = mixture.weights * mixture.sigmas * _excess((mixture.means - inside) * mixture.rates)
    mean = mixture.moments()[0]
    from_x = (inside - x) + (inside - mean) + 2 * above.sum(0)
    between = _over_pairs(mixture, lambda t, rates, k: (_excess(t) - t / 2) / rates)
    if mixture.lower > -math.inf:
        between -= _lost_to_cut(mixture, mean)
    return from_x - between


def _lost_to_cut(mixture: Gaussians, mean: Tensor) -> Tensor:
    """What the cut takes from the integral of cdf (1 - cdf)."""
    cut_mass = mixture.cut_mass
    tail = (mixture.weights * mixture.sigmas * _excess(mixture.edges)).sum(0)  # the cdf's integral
    # That of its square is small and has no closed form. It falls off about exponentially.
    depth = (tail / cut_mass / 2).nan_to_num_(0, 0, 0).clamp_(0 * tail, mixture.sigmas.amax(0))
    squared_tail = torch.zeros_like(tail)
    for node, weight in zip(_NODES.tolist(), _NODE_WEIGHTS.tolist(), strict=True):
        masses = mixture.weights * normal_cdf(mixture.edges - node * depth * mixture.rates)
        squared_tail += weight * math.exp(node) * depth * masses.sum(0) ** 2
    return (1 + cut_mass) * tail - squared_tail + cut_mass * (mean - mixture.lower)
