"""An ensemble of mixture-density networks, all members in one batched product.

Members are the first axis and rows the last, so activations are (members, units, rows).
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import silu

LOG_SIGMA_RANGE = (-7.0, 2.0)  # in units of the standardised redshift


def initial_parameters(
    sizes: Sequence[int], members: int, means: Tensor, generator: torch.Generator
) -> list[Tensor]:
    """Each layer's weight and bias, in turn. The components start out spread over `means`."""
    parameters = []
    for fan_in, fan_out in pairwise([*sizes, 3 * len(means)]):
        for shape in ((members, fan_out, fan_in), (members, fan_out, 1)):
            parameters.append((2 * torch.rand(shape, generator=generator) - 1) / math.sqrt(fan_in))
    parameters[-2] *= 0.1
    parameters[-1][:] = torch.cat([torch.zeros_like(means), means, torch.full_like(means, -1)])[
        :, None
    ]
    return parameters


def forward(
    parameters: Sequence[Tensor], x: Tensor, positive: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The logits, means and log widths of the components, each (members, components, rows)."""
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    for depth, (weight, bias) in enumerate(layers[:-1]):
        step = silu(torch.baddbmm(bias, weight, x))
        x = x + step if depth else step
    logits, means, log_sigmas = torch.baddbmm(layers[-1][1], layers[-1][0], x).chunk(3, dim=1)
    return logits, means.abs() if positive else means, log_sigmas.clamp(*LOG_SIGMA_RANGE)


def _exp(x: Tensor) -> Tensor:
    return torch.exp2(x * math.log2(math.e))  # four times faster than exp on some CPUs


def truncated(
    logits: Tensor, means: Tensor, log_sigmas: Tensor, positive: bool
) -> tuple[Tensor, Tensor]:
    """Weights with which each member has a mass of 1 above z = 0 if `positive`; and 1 / sigma."""
    weights, rates = logits.softmax(1), _exp(-log_sigmas)
    if positive:
        weights = (
            2
            * weights
            / (weights * (1 + (means * rates * math.sqrt(0.5)).erf())).sum(1, keepdim=True)
        )
    return weights, rates


def log_likelihood(parameters: Sequence[Tensor], x: Tensor, z: Tensor, positive: bool) -> Tensor:
    """log p(z | x) of each member's own rows, (members, rows)."""
    logits, means, log_sigmas = forward(parameters, x, positive)
    weights, rates = truncated(logits, means, log_sigmas, positive)
    exponents = -0.5 * ((z[:, None] - means) * rates) ** 2
    top = exponents.detach().amax(1, keepdim=True)
    density = ((weights + 1e-12) * rates * _exp((exponents - top).clamp(min=-50))).sum(1)
    return density.log() + top[:, 0] - 0.5 * math.log(2 * math.pi)
