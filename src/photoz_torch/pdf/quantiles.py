"""The quantiles of a block of Gaussian mixtures."""

import math

import torch
from torch import Tensor

from photoz_torch.pdf.gaussians import Gaussians
from photoz_torch.tensors import ALIGNMENT, greater, less, padded

_REACH = 8  # standard deviations, within which all quantiles lie
# A step that is this short, in logits, is the last: it leaves an error of about its cube.
_LAST_STEP = {torch.float32: 0.025, torch.float64: 1e-4}
_FEW = 0.4  # the share of unsolved points that is worth setting apart


def find_quantiles(mixture: Gaussians, levels: Tensor) -> Tensor:
    """For probabilities of the shape (Q, 1) or (Q, n); the result is (Q, n)."""
    low = mixture.means.sub(mixture.sigmas, alpha=_REACH).amin(0).clamp(min=mixture.lower)
    high = mixture.means.add(mixture.sigmas, alpha=_REACH).amax(0)
    return _solve(mixture, _guess(mixture, levels).clamp_(low, high), levels, low, high)


def _guess(mixture: Gaussians, levels: Tensor) -> Tensor:
    """A skewed Gaussian about the tall components. Faint tails would mislead the moments."""
    weights, means = mixture.weights / (1 + mixture.cut_mass), mixture.means
    heights = weights * mixture.rates
    centre = (heights * means).sum(0) / heights.sum(0)
    offsets = weights * (means - centre)
    scatter = math.sqrt(math.pi / 2) * offsets.abs().sum(0)
    width = torch.hypot((weights * mixture.sigmas).sum(0), scatter)
    t = torch.special.ndtri(levels)
    # These numbers gave the fewest steps on photometric redshifts. Any others would do.
    return centre + offsets.sum(0) * (0.4 + 0.5 * t**2) + width * (t * (0.85 + 0.05 * t**2))


def _halley_step(mixture: Gaussians, x: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """By how much the logit of the cdf falls short at x, and the step that makes up for it."""
    eps = torch.finfo(x.dtype).eps
    mass, density, slope = mixture.cdf_pdf_and_slope(x)
    below = mass.clamp_(eps, 1 - eps)
    above = 1 - below
    miss = (above / below * (level / (1 - level))).log_()
    newton = miss * below * above / density
    curvature = newton * slope / density + miss * (below - above)
    return miss, newton / (1 + curvature / 2).nan_to_num_(1).clamp_(0.5, 4)


def _solve(mixture: Gaussians, x: Tensor, level: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Step from x to the quantiles, never across more than half of the bracket around them."""
    narrowest, resolution = mixture.sigmas.amin(0), 4 * torch.finfo(x.dtype).eps
    unsolved = torch.ones_like(x)
    while True:
        miss, step = _halley_step(mixture, x, level)
        too_high = less(miss, 0)
        low, high = x.lerp(low, too_high), high.lerp(x, too_high)
        # Nor may the last step be long enough to jump a narrow component.
        length = torch.maximum(miss.abs(), step.abs() / (4 * narrowest))
        goes_on = greater(length, _LAST_STEP[x.dtype])
        longest = (high - low) * (1 - goes_on / 2)
        step = step.clamp_(-longest, longest)
        x = x.addcmul(unsolved, step)
        unsolved *= goes_on * greater(step.abs(), resolution * (x.abs() + narrowest))

        left = int(unsolved.sum())
        if not left:
            return x
        if left + ALIGNMENT < _FEW * x.numel():  # they should not keep the others busy
            places = padded(unsolved.flatten().bool().nonzero()[:, 0])
            state = (part.expand_as(x).take(places)[None] for part in (x, level, low, high))
            solved = _solve(mixture.take(places % x.shape[1]), *state)
            return x.flatten().index_put_((places,), solved[0]).view(x.shape)
