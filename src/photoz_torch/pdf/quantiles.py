"""The quantiles of a block of Gaussian mixtures."""

import math

import torch
from torch import Tensor

from photoz_torch.blocks import ALIGNMENT, greater, less, padded
from photoz_torch.pdf.gaussians import Gaussians

_REACH = 8  # standard deviations, within which all quantiles lie
# A step that is this short, in logits, is the last: it leaves an error of about its cube.
_LAST_STEP = {torch.float32: 0.025, torch.float64: 1e-4}
_FEW = 0.4  # the share of unsolved points that is worth setting apart


def find_quantiles(mixture: Gaussians, levels: Tensor) -> Tensor:
    """For probabilities of the shape (Q, 1) or (Q, n); the result is (Q, n)."""
    reach = _REACH * mixture.sigmas
    low = (mixture.means - reach).amin(0).clamp(min=mixture.lower)
    high = (mixture.means + reach).amax(0)
    centre, width = _core(mixture)
    x = torch.addcmul(centre, width, torch.special.ndtri(levels)).clamp_(low, high)
    for _ in range(2):  # which is enough for most
        miss, step = _halley_step(mixture, x, levels)
        x = x.add_(step.clamp(-_REACH * width, _REACH * width)).clamp_(low, high)
    unsolved = 1 - _is_last(mixture, miss, step)
    return _solve_some(mixture, unsolved, x, levels, low, high, high - low)


def _core(mixture: Gaussians) -> tuple[Tensor, Tensor]:
    """The centre and the width of the tall components. Faint tails would mislead the moments."""
    shares = mixture.weights * mixture.rates
    total = shares.sum(0)
    centre = (shares * mixture.means).sum(0) / total
    scatter = math.sqrt(math.pi / 2) * (shares * (mixture.means - centre).abs()).sum(0)
    return centre, torch.hypot(mixture.weights.sum(0), scatter) / total


def _halley_step(mixture: Gaussians, x: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """By how much the logit of the cdf falls short at x, and the step that makes up for it."""
    eps = torch.finfo(x.dtype).eps
    mass, density, slope = mixture.cdf_pdf_and_slope(x)
    mass = mass.clamp_(eps, 1 - eps)
    spread = mass * (1 - mass)
    miss = (1 - mass).div_(mass).mul_(level / (1 - level)).log_()
    newton = spread.mul_(miss).div_(density)
    # Halley's correction, for the curvature of the logit.
    factor = slope.mul_(newton).div_(density).addcmul_(miss, mass - 0.5, value=2).div_(2).add_(1)
    return miss, newton.div_(factor.clamp_(0.5, 4)).nan_to_num_(1e30)


def _is_last(mixture: Gaussians, miss: Tensor, step: Tensor) -> Tensor:
    """1 for a step that is short, and cannot jump a narrow component. Also 1 for a row of NaN."""
    in_widths = step.abs().div_(4 * mixture.sigmas.amin(0))
    return 1 - greater(in_widths.clamp_(min=miss.abs()), _LAST_STEP[step.dtype])


def _solve_some(mixture: Gaussians, unsolved: Tensor, x: Tensor, *state: Tensor) -> Tensor:
    """`_solve` for the points where `unsolved` is 1, so that they do not keep the others busy."""
    places = unsolved.flatten().nonzero()[:, 0]
    if not len(places):
        return x
    places = padded(places)
    chosen = (part.expand_as(x).take(places)[None] for part in (x, *state))
    return x.put_(places, _solve(mixture.take(places % x.shape[1]), *chosen))


def _solve(
    mixture: Gaussians, x: Tensor, level: Tensor, low: Tensor, high: Tensor, stride: Tensor
) -> Tensor:
    """Step from x to the quantiles, which lie between `low` and `high`, come what may.

    A step is taken if it stays between those and is shorter than the last `stride`. Otherwise the
    bracket is halved.
    """
    resolution, narrowest = 4 * torch.finfo(x.dtype).eps, mixture.sigmas.amin(0)
    unsolved = torch.ones_like(x)
    while True:
        miss, step = _halley_step(mixture, x, level)
        too_high = less(miss, 0)
        low, high = x.lerp(low, too_high), high.lerp(x, too_high)
        is_sound = less(step.abs(), torch.minimum(high - low, 0.8 * stride))
        target = torch.lerp((low + high) / 2, (x + step).clamp(low, high), is_sound)
        stride = (target - x).abs()
        x = x.lerp(target, unsolved)
        unsolved *= 1 - is_sound * _is_last(mixture, miss, step)
        unsolved *= greater(stride, resolution * (x.abs() + narrowest))
        left = int(unsolved.sum())
        if not left or left + ALIGNMENT < _FEW * x.numel():
            return _solve_some(mixture, unsolved, x, level, low, high, stride)
