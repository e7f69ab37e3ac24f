"""A block of truncated Gaussian mixtures, as tensors on any device.

Rows run along the last axis, so that sums over components vectorise. The parameters are (K, n), and
the points at which they are evaluated (P, n) or (P, 1).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.tensors import greater, take

# Elements of a temporary: what stays in a CPU's cache, and what any GPU has room for.
_CACHED, _ON_GPU = 200_000, 1 << 25
_LOG2_E = math.log2(math.e)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_FAR = 30.0  # standard deviations, at which a Gaussian has long ended
_LARGEST = 1e15  # stands for an infinite redshift
_NODES, _NODE_WEIGHTS = np.polynomial.laguerre.laggauss(4)


def _exp2_(x: Tensor) -> Tensor:
    """In place. It stops short of the denormal numbers, on which CPUs are slow."""
    return x.clamp_(min=0.85 * math.log2(torch.finfo(x.dtype).tiny)).exp2_()


def normal_pdf(t: Tensor) -> Tensor:
    return _exp2_((t * t).mul_(-_LOG2_E / 2)).div_(_ROOT_TWO_PI)


def gelu(t: Tensor) -> Tensor:
    """t times the normal cdf. Transposed, it bypasses oneDNN, which caches each shape."""
    return torch.nn.functional.gelu(t.mT).mT


def normal_cdf(t: Tensor) -> Tensor:
    """For finite t. On some CPUs this is twice as fast as erf."""
    return gelu(t).div_(t).nan_to_num_(0.5)


@dataclass(frozen=True)
class Gaussians:
    """Build it with `of`. At a point x, each component is taken at t = (x - mean) / sigma.

    Attributes:
        weights: Scaled so that the mass above `lower` is 1.
        means, sigmas: Before the cut.
        rates: 1 / sigma.
        cut_shares: The share of each component that lies below `lower`.
        cut_mass: (n,), the weight that lies there.
        lower: Where the mixtures are cut off.
    """

    weights: Tensor
    means: Tensor
    sigmas: Tensor
    rates: Tensor
    cut_shares: Tensor
    cut_mass: Tensor
    lower: float

    @classmethod
    def of(cls, weights: Tensor, means: Tensor, sigmas: Tensor, lower: float) -> Self:
        rates = sigmas.reciprocal()
        cut_shares = normal_cdf(((lower - means) * rates).clamp_(min=-_FAR))
        weights = weights / (weights * (1 - cut_shares)).sum(0)
        return cls(weights, means, sigmas, rates, cut_shares, (weights * cut_shares).sum(0), lower)

    def take(self, rows: Tensor) -> Self:
        """The mixtures with these row numbers."""
        names = "weights", "means", "sigmas", "rates", "cut_shares"
        parts: dict[str, Any] = {name: take(getattr(self, name), rows) for name in names}
        return replace(self, **parts, cut_mass=self.cut_mass[rows])

    @cached_property
    def shifts(self) -> Tensor:
        """Such that t = x * rate + shift."""
        return (self.means * self.rates).neg_()

    @cached_property
    def log2_heights(self) -> Tensor:
        """Of each weighted component, at its mean."""
        return (self.weights * self.rates).div_(_ROOT_TWO_PI).log2_()

    @property
    def edges(self) -> Tensor:
        """Each component's t at the cut."""
        return ((self.lower - self.means) * self.rates).clamp_(min=-_FAR)

    def _sums(self, x: Tensor, terms: Callable[[Tensor], list[Tensor]]) -> list[Tensor]:
        """The `terms` of t at the points x, each summed over the components."""
        points = max(1, (_CACHED if x.is_cpu else _ON_GPU) // self.rates.numel())
        sums = []
        for part in x.split(points):
            t = torch.addcmul(self.shifts, part[:, None], self.rates)
            sums.append([term.sum(1) for term in terms(t)])
        return [torch.cat(pieces) for pieces in zip(*sums, strict=True)]

    def _densities(self, t: Tensor, out: Tensor | None = None) -> Tensor:
        return _exp2_(torch.addcmul(self.log2_heights, t, t, value=-_LOG2_E / 2, out=out))

    def _masses(self, t: Tensor) -> Tensor:
        return normal_cdf(t).mul_(self.weights)

    def pdf(self, x: Tensor) -> Tensor:
        """For x >= lower."""
        return self._sums(x, lambda t: [self._densities(t, out=t)])[0]

    def log_pdf(self, x: Tensor) -> Tensor:
        exponents = self.log2_heights / _LOG2_E - ((x[:, None] - self.means) * self.rates) ** 2 / 2
        return exponents.logsumexp(1).masked_fill_(x < self.lower, -math.inf)

    def cdf(self, x: Tensor) -> Tensor:
        x = x.clamp(-_LARGEST, _LARGEST)
        (mass,) = self._sums(x, lambda t: [self._masses(t)])
        is_above = greater(x, self.lower) + 0 * x  # NaN at a NaN
        return mass.sub_(self.cut_mass).mul_(is_above)

    def cdf_pdf_and_slope(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The cdf and its first two derivatives, for finite x >= lower."""

        def terms(t: Tensor) -> list[Tensor]:
            densities = self._densities(t)
            return [self._masses(t), densities, t.mul_(self.rates).mul_(densities)]

        mass, density, fall = self._sums(x, terms)
        return mass - self.cut_mass, density, -fall

    def slope_and_curvature(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Of the density."""

        def terms(t: Tensor) -> list[Tensor]:
            scaled = self._densities(t).mul_(self.rates)
            falls = scaled * t
            return [falls, scaled.addcmul_(falls, t, value=-1).mul_(self.rates)]

        fall, bend = self._sums(x, terms)
        return -fall, -bend

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation."""
        edges = self.edges
        masses = self.weights * (1 - self.cut_shares)
        pushes = self.weights * self.sigmas * normal_pdf(edges)  # what the cut adds to the mean
        mean = (masses * self.means + pushes).sum(0)
        offsets = self.means - mean
        variances = masses * (self.sigmas**2 + offsets**2)
        variances += pushes * (edges * self.sigmas + 2 * offsets)
        return mean, variances.sum(0).sqrt()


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
