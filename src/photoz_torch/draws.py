"""Seeded random numbers that are made on the device that needs them."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class Draws:
    """A stream of random tensors.

    Args:
        seed: One number or several.
        device: Where they are made. A GPU gives another stream than a CPU.

    >>> Draws(0).choice([1.0, 2.0], 3, chances=[0, 1]).tolist()
    [2.0, 2.0, 2.0]
    """

    def __init__(self, seed: int | Sequence[int], device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        state = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self.generator = torch.Generator(self.device).manual_seed(state)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def integers(self, limit: int, count: int) -> Tensor:
        return torch.randint(limit, (count,), generator=self.generator, device=self.device)

    def shuffled(self, values: Tensor) -> Tensor:
        return values[torch.randperm(len(values), generator=self.generator, device=self.device)]

    def choice(self, values: ArrayLike, count: int, chances: ArrayLike | None = None) -> Tensor:
        options = torch.tensor(np.asarray(values), dtype=torch.float32, device=self.device)
        if chances is None:
            return options[self.integers(len(options), count)]
        limits = options.new_tensor(np.cumsum(chances)[:-1])
        return options[torch.bucketize(self.uniform(count), limits, right=True)]
