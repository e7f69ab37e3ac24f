"""The one-hidden-layer tanh network y = v . tanh(W [x, 1]) + c, and its derivatives, by hand.

The weights are one vector: W as (D + 1, H) with the hidden biases last, then v, then c. Inputs are
(D + 1, n), with a last row of ones. tanh(a) is computed as 2 sigmoid(2a) - 1, which is nine times
faster on some CPUs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vjp, vmap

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


class AutogradLayers(NamedTuple):
    """Any module from (rows, inputs) to one output a row, at one vector of weights."""

    network: nn.Module
    weights: Tensor

    def _outputs(self, weights: Tensor, rows: Tensor) -> Tensor:
        shapes = {name: part.shape for name, part in self.network.named_parameters()}
        parts = weights.split([shape.numel() for shape in shapes.values()])
        named = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        return functional_call(self.network, named, (rows,)).reshape(len(rows))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = x[:-1].T
        return self._outputs(self.weights, rows), rows

    def jacobian(self, x: Tensor, rows: Tensor) -> Tensor:
        of_one_row = grad(lambda weights, row: self._outputs(weights, row[None])[0])
        return vmap(of_one_row, in_dims=(None, 0))(self.weights, rows).T

    def gradient(self, x: Tensor, rows: Tensor, residual: Tensor) -> Tensor:
        return vjp(lambda weights: self._outputs(weights, rows), self.weights)[1](residual)[0]


class _MovedLayers(NamedTuple):
    layers: Layers
    basis: Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.layers.forward(x)

    def jacobian(self, x: Tensor, s: Tensor) -> Tensor:
        return self.basis @ self.layers.jacobian(x, s)

    def gradient(self, x: Tensor, s: Tensor, residual: Tensor) -> Tensor:
        return self.basis @ self.layers.gradient(x, s, residual)


class MovedTanhNetwork(nn.Module):
    """A trained tanh network whose parameters are a step away from its old weights.

    The step is in coordinates in which the old posterior is a unit Gaussian, so a weight decay of 1
    makes that the prior.

    Args:
        origin: The old weights.
        basis: R, with R' R the old posterior's covariance.
    """

    origin: Tensor
    basis: Tensor

    def __init__(self, origin: Tensor, basis: Tensor) -> None:
        super().__init__()
        self.register_buffer("origin", origin)
        self.register_buffer("basis", basis)
        self.step = nn.Parameter(torch.zeros_like(origin))
        self.groups = torch.zeros(len(origin), dtype=torch.long)

    def weights_at(self, step: Tensor) -> Tensor:
        return self.origin + step.to(self.basis) @ self.basis

    def layers(self, step: Tensor, x: Tensor) -> _MovedLayers:
        return _MovedLayers(Layers.of(self.weights_at(step), x), self.basis.to(x))

    def forward(self, x: Tensor) -> Tensor:
        x = with_ones(x)
        return self.layers(self.step, x).forward(x)[0]
