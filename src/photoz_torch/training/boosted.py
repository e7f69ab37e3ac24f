"""Learning from simulated rows among which distant objects are far too common.

A network meets too few of the first galaxies to learn their redshifts, unless they are drawn more
often. The loss allows for that, so that p(z) is still that of the true numbers.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoz_torch.nn.mixture_network import Components, MixtureNetwork
from photoz_torch.training.data import Batch, PhotometryData
from photoz_torch.training.ensemble import EnsembleModule


class Boosts(NamedTuple):
    """From each of the redshifts `floors` on, objects are so many times too common."""

    floors: np.ndarray
    factors: np.ndarray

    def at(self, z: np.ndarray) -> np.ndarray:
        return self.factors[np.searchsorted(self.floors[1:], z, side="right")]


class BoostedModule(EnsembleModule):
    """Maximises the likelihood of p(z) times the `boosts`, normalised."""

    def __init__(self, network: MixtureNetwork, boosts: Boosts, *arguments: Any) -> None:
        super().__init__(network, *arguments)
        self.boosts = boosts

    def log_likelihood(self, prediction: Components, z: Tensor) -> Tensor:
        floors, factors = self.boosts
        rises = np.diff(factors)
        above = 1 - prediction.cdf(z.new_tensor(floors[1:][rises != 0])[:, None, None])
        total = factors[0] + torch.einsum("f,fmr->mr", z.new_tensor(rises[rises != 0]), above)
        return prediction.log_prob(z) - total.log()


class BoostedData(PhotometryData):
    """Its held-out rows are weighted back to the true numbers."""

    def __init__(self, *arguments: Any, boosts: Boosts, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.boosts = boosts

    def held_out(self) -> list[Batch]:
        weight = self.z.new_tensor(1 / self.boosts.at(self.z[self.folds].numpy()))
        return [batch._replace(weight=weight) for batch in super().held_out()]
