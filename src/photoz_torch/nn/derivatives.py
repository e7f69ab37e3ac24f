"""Other networks under the interface of `tanh_mlp.Layers`, so that the evidence can train them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vjp, vmap

from photoz_torch.nn.tanh_mlp import Layers, with_ones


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
