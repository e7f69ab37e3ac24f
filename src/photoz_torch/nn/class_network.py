"""An ensemble of classifiers, in the form of a `MixtureNetwork`."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photoz_torch.nn.mixture_network import Components, MixtureNetwork

CLASS_SPACING = 10.0  # between the classes' Gaussians, which must not overlap
_LEAST = 1e-30  # probability, so that its logarithm is finite
_LOG_SIGMA = -0.5 * math.log(2 * math.pi)  # such a Gaussian has a height of 1


class ClassNetwork(MixtureNetwork):
    """Each class is a Gaussian that is pinned at its number times `CLASS_SPACING`.

    Only the weights are learned, and the density at a class's place is its probability. So all that
    trains, validates and fine-tunes the ensemble serves a classifier too, and its loss is the log
    loss. The arguments are `MixtureNetwork`'s, with the number of classes as `components`.

    >>> network = ClassNetwork(5, np.empty(0), members=2, components=3)
    >>> tuple(network.log_probabilities(torch.zeros(7, 5), [2, 1]).shape)
    (2, 7)
    """

    def __init__(self, inputs: int, redshifts: np.ndarray, **shape: Any) -> None:
        super().__init__(inputs, np.array([-1.0, 1.0]), **shape)

    def uncalibrated(
        self, x: Tensor, noise: Tensor | None = None, trust: Tensor | None = None
    ) -> Components:
        logits = super().uncalibrated(x, noise, trust).logits
        places = CLASS_SPACING * torch.arange(self.components, device=x.device, dtype=logits.dtype)
        log_sigmas = torch.full_like(logits, _LOG_SIGMA)
        return Components(logits, places[:, None].expand_as(logits), log_sigmas, False)

    def calibrated(self, components: Components, calibration: Tensor) -> Components:
        """The first number is the log of a temperature. The others have no use here."""
        return components._replace(logits=components.logits * (-calibration[0]).exp())

    def log_probabilities(self, x: Tensor, sizes: list[int]) -> Tensor:
        """(groups, rows), of the members' mean, for groups of classes of these `sizes`."""
        shares = self(x).logits.softmax(1).mean(0)
        return torch.stack([group.sum(0) for group in shares.split(sizes)]).clamp(min=_LEAST).log()
