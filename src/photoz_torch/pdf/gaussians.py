"""A block of truncated Gaussian mixtures, as tensors on any device.

Rows run along the last axis, so that sums over components vectorise. The parameters are (K, n), and
the points at which they are evaluated (P, n) or (P, 1).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from photoz_torch.blocks import greater, take

# Elements of a temporary: what stays in a CPU's cache, and what any GPU has room for.
_CACHED, _ON_GPU = 200_000, 1 << 25
_LOG2_E = math.log2(math.e)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_FAR = 30.0  # standard deviations, at which a Gaussian has long ended
_LARGEST = 1e15  # stands for an infinite redshift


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
