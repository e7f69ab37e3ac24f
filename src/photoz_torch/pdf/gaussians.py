"""Arithmetic on a block of truncated Gaussian mixtures.

Rows run along the last axis, so that sums over components vectorise. Points are (P, n) or (P, 1).
"""

import math
from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from photoz_torch.blocks import ALIGNMENT

_CACHED = 100_000  # elements of a temporary that stays in the cache
_LOG2_E = math.log2(math.e)


def _bell(t: Tensor) -> Tensor:
    """exp(-t^2), through exp2, which is four times faster on some CPUs."""
    return (t * t).mul_(-_LOG2_E).exp2_()


def aligned(index: Tensor) -> Tensor:
    """Row numbers, with the last repeated up to a whole number of vector lanes."""
    return torch.cat([index, index[-1:].expand(-len(index) % ALIGNMENT)])


class Gaussians:
    def __init__(self, weights: Tensor, means: Tensor, sigmas: Tensor, lower: float) -> None:
        weights, self.means, self.sigmas = (
            part.T.contiguous() for part in (weights, means, sigmas)
        )
        self.lower = lower
        self.rate = math.sqrt(0.5) / self.sigmas
        self.edge = ((lower - self.means) * self.rate).clamp_(min=-30)
        self.edge_erf = self.edge.erf()
        self.half = weights / (weights * (1 - self.edge_erf)).sum(
            0
        )  # half of each normalised weight
        self.height = self.half * self.rate * (2 / math.sqrt(math.pi))
        with np.errstate(divide="ignore"):
            self.log2_height = torch.from_numpy(
                np.log2(self.height.numpy())
            )  # NumPy's is the faster
        self.shift = -self.means * self.rate
        self.below = (self.half * self.edge_erf).sum(0)
        self.narrowest = self.sigmas.amin(0)

    def take(self, rows: Tensor) -> Self:
        """Some rows, with just enough to evaluate the density and the cdf."""
        subset = copy(self)
        for name in ("shift", "rate", "half", "log2_height", "below", "narrowest"):
            setattr(
                subset,
                name,
                torch.from_numpy(getattr(self, name).numpy().take(rows.numpy(), axis=-1)),
            )
        return subset

    def _at(self, x: Tensor, terms: Callable[[Tensor], list[Tensor]]) -> list[Tensor]:
        """The `terms` of t = (x - mean) / (sigma sqrt 2), each summed over the components."""
        parts = x.split(max(1, _CACHED // self.rate.numel()))
        sums = [
            [term.sum(1) for term in terms(torch.addcmul(self.shift, part[:, None], self.rate))]
            for part in parts
        ]
        return [torch.cat(pieces) for pieces in zip(*sums, strict=True)]

    def _density(self, t: Tensor) -> Tensor:
        return torch.addcmul(self.log2_height, t, t, value=-_LOG2_E).exp2_()

    def _mass(self, t: Tensor) -> Tensor:
        """Overwrites t."""
        return t.erf_().mul_(self.half)

    def pdf(self, x: Tensor) -> Tensor:
        """For x >= lower."""
        return self._at(x, lambda t: [self._density(t)])[0]

    def log_pdf(self, x: Tensor) -> Tensor:
        exponents = self.log2_height / _LOG2_E - ((x[:, None] - self.means) * self.rate) ** 2
        return exponents.logsumexp(1).masked_fill_(x < self.lower, -math.inf)

    def cdf(self, x: Tensor) -> Tensor:
        return (self._at(x, lambda t: [self._mass(t)])[0] - self.below).masked_fill_(
            x <= self.lower, 0
        )

    def derivatives(self, x: Tensor) -> list[Tensor]:
        """The density's first and second derivatives, halved."""

        def terms(t: Tensor) -> list[Tensor]:
            scaled = self._density(t).mul_(self.rate)
            falling = scaled * t
            return [falling, scaled.addcmul_(falling, t, value=-2).mul_(self.rate)]

        return [-total for total in self._at(x, terms)]

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation."""
        mass = self.half * (1 - self.edge_erf)
        push = (
            self.height * self.sigmas**2 * _bell(self.edge)
        )  # what the truncation adds to the first moment
        mean = (mass * self.means + push).sum(0)
        offset = self.means - mean
        variance = mass * (self.sigmas**2 + offset**2) + push * (self.edge / self.rate + 2 * offset)
        return mean, variance.sum(0).sqrt()

    def squared_integral(self) -> Tensor:
        """The integral of p^2, in closed form: the product of two Gaussians is a Gaussian."""
        variances, total = self.sigmas**2, torch.zeros_like(self.below)
        for half, mean, variance in zip(self.half, self.means, variances, strict=True):
            rate = (2 * (variance + variances)).rsqrt()
            centre = (mean * variances + self.means * variance) / (variance + variances)
            above = (
                1
                + ((centre - self.lower) * self.rate / (rate * (2 * variance).sqrt()))
                .clamp(max=30)
                .erf()
            )
            total += half * (self.half * rate * _bell((mean - self.means) * rate) * above).sum(0)
        return total * (2 / math.sqrt(math.pi))

    def crps(self, x: Tensor) -> Tensor:
        """The integral of (cdf - step at x)^2, by the midpoint rule on points crowded near x."""
        low, high = self.quantile(x.new_tensor([[1e-3], [1 - 1e-3]]))
        inside = x.clamp(low, high)
        total = (x - inside).abs()
        for t in ((torch.arange(48, dtype=x.dtype)[:, None] + 0.5) / 48).split(8):
            left = self.cdf(inside - (inside - low) * t**2) ** 2 * (inside - low)
            right = (1 - self.cdf(inside + (high - inside) * t**2)) ** 2 * (high - inside)
            total += ((left + right) * (2 * t / 48)).sum(0)
        return total

    def quantile(self, q: Tensor, moments: tuple[Tensor, Tensor] | None = None) -> Tensor:
        mean, std = moments or self.moments()
        reach = 8 * self.sigmas.amax(0)
        low, high = (self.means.amin(0) - reach).clamp(min=self.lower), self.means.amax(0) + reach
        x = (mean + std * torch.special.ndtri(q)).clamp(low, high)
        return self._solve(*torch.broadcast_tensors(x, q, low, high, high - low))

    def _solve(self, x: Tensor, q: Tensor, low: Tensor, high: Tensor, stride: Tensor) -> Tensor:
        """Newton's method on the logit of the cdf. An unsound step halves the bracket instead."""
        eps = torch.finfo(x.dtype).eps
        close = 1e-2 if x.dtype == torch.float32 else 1e-5  # a last step then leaves its square
        unsolved = torch.ones_like(x, dtype=torch.bool)
        while True:
            density, mass = self._at(x, lambda t: [self._density(t), self._mass(t)])
            mass = (mass - self.below).clamp_(eps, 1 - eps)
            low, high = torch.where(mass < q, x, low), torch.where(mass < q, high, x)
            miss = (q * (1 - mass) / (mass * (1 - q))).log_()
            step = miss * mass * (1 - mass) / density
            sound = (x + step >= low) & (x + step <= high) & (step.abs() < 0.8 * stride)
            settled = (mass - q).abs() <= 2 * eps
            moved = torch.where(
                unsolved & ~settled, torch.where(sound, x + step, (low + high) / 2), x
            )
            x, stride = moved, (moved - x).abs()
            unsolved &= ~(sound & (stride < close * self.narrowest) & (miss.abs() < close)) & (
                stride > 2 * eps * (x.abs() + self.narrowest)
            )
            left = unsolved.flatten().nonzero()[:, 0]
            if not len(left):
                return x
            if (
                len(left) + ALIGNMENT < 0.3 * x.numel()
            ):  # a few hard points should not keep all the others busy
                left = aligned(left)
                state = (part.flatten()[left][None] for part in (x, q, low, high, stride))
                x.view(-1)[left] = self.take(left % x.shape[1])._solve(*state)[0]
                return x
