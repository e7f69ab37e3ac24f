"""The one-hidden-layer tanh network y = v . tanh(W [x, 1]) + c, and its derivatives, by hand.

The weights are one vector: W as (D + 1, H) with the hidden biases last, then v, then c. Inputs are
(D + 1, n), with a last row of ones. tanh(a) is computed as 2 sigmoid(2a) - 1, which is nine times
faster on some CPUs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

OTHER_GROUPS = ("hidden biases", "output weights", "output bias")


class Layers(NamedTuple):
    """The network at one vector of weights."""

    first: Tensor  # (H, D + 1), doubled for the sigmoid
    second: Tensor  # (H,), doubled
    bias: Tensor

    @classmethod
    def of(cls, weights: Tensor, x: Tensor) -> Layers:
        """Unpack `weights` for inputs like `x`."""
        hidden = (len(weights) - 1) // (len(x) + 1)
        first, second = weights[: -hidden - 1].reshape(-1, hidden).T, weights[-hidden - 1 : -1]
        return cls((2 * first).to(x), (2 * second).to(x), (weights[-1] - second.sum()).to(x))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs (n,), and the sigmoids (H, n) that the derivatives reuse."""
        s = (self.first @ x).sigmoid_()
        return (self.second[:, None] * s).sum(0).add_(self.bias), s

    def jacobian(self, x: Tensor, s: Tensor) -> Tensor:
        """dy/dw, (weights, n)."""
        hidden, n = s.shape
        jacobian = x.new_empty(hidden * (len(x) + 1) + 1, n)
        slope = torch.addcmul(s, s, s, value=-1).mul_(2 * self.second[:, None])
        torch.mul(x[:, None], slope, out=jacobian[: -hidden - 1].view(-1, hidden, n))
        torch.mul(s, 2, out=jacobian[-hidden - 1 : -1]).sub_(1)
        jacobian[-1] = 1
        return jacobian

    def gradient(self, x: Tensor, s: Tensor, residual: Tensor) -> Tensor:
        """jacobian @ residual, without forming the Jacobian. Overwrites `s`."""
        total = residual.sum(0, keepdim=True)
        second = 2 * (s @ residual) - total
        first = (x * residual) @ s.addcmul_(s, s, value=-1).T
        return torch.cat([(first * (2 * self.second)).flatten(), second, total])


def with_ones(x: Tensor) -> Tensor:
    """(n, D) rows as the (D + 1, n) that the network takes."""
    return torch.cat([x.T, x.new_ones(1, len(x))])


def relevance_groups(inputs: int, hidden: int) -> Tensor:
    """Each weight's group: its input's, or one of `OTHER_GROUPS`."""
    return torch.arange(hidden * (inputs + 2) + 1) // hidden


class TanhNetwork(nn.Module):
    """The network as a module, from (rows, inputs) to (rows,).

    Args:
        inputs: Their names, or their number.
        hidden: The number of tanh units.
        generator: For the initial weights, which are Gaussian with variance 1 / (fan-in + 1).

    Attributes:
        groups: From `relevance_groups`.
        group_names: The name of each group.

    >>> tuple(TanhNetwork(5, 8)(torch.zeros(3, 5)).shape)
    (3,)
    """

    def __init__(
        self,
        inputs: int | Sequence[str],
        hidden: int = 24,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        names = [f"x{index}" for index in range(inputs)] if isinstance(inputs, int) else inputs
        count = hidden * (len(names) + 2) + 1
        weights = torch.randn(count, generator=generator, dtype=torch.float64)
        weights[: -hidden - 1] /= (len(names) + 1) ** 0.5
        weights[-hidden - 1 :] /= (hidden + 1) ** 0.5
        self.weights = nn.Parameter(weights)
        self.groups = relevance_groups(len(names), hidden)
        self.group_names = [*names, *OTHER_GROUPS]

    def layers(self, weights: Tensor, x: Tensor) -> Layers:
        return Layers.of(weights, x)

    def forward(self, x: Tensor) -> Tensor:
        x = with_ones(x)
        return self.layers(self.weights, x).forward(x)[0]
