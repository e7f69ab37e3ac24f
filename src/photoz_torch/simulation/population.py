"""What galaxies, quasars and stars have in common: tables of their colours and their numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from photoz_torch.photometry.filters import Filter

STEPS = 462  # of redshift, or of a star's temperature
STRIDE = 3  # objects are sought at every third step
COARSE_STEPS = slice(STRIDE // 2, None, STRIDE)
# Real scatter has long tails. One draw of Student's t scales all of an object's deviations.
DEGREES_OF_FREEDOM = 6

_MAG_STEP = 0.3


class Colors(NamedTuple):
    """The log fluxes of objects of some kind and step, but for their brightness.

    Attributes:
        mean: (..., bands).
        scatter: (..., bands, factors), the change for one standard deviation of each factor.
    """

    mean: Tensor
    scatter: Tensor

    def at(self, kind: Tensor, step: Tensor) -> Colors:
        return Colors(self.mean[kind, step], self.scatter[kind, step])


class View(NamedTuple):
    """How a survey sees any population.

    Attributes:
        filters: The bands.
        log_weights: The logarithms of the survey's `Noise.weights`.
        magnitudes: An even grid that spans the catalogue's.
    """

    filters: Sequence[Filter]
    log_weights: Tensor
    magnitudes: Tensor

    @classmethod
    def of(cls, filters: Sequence[Filter], weights: np.ndarray, ends: Sequence[float]) -> Self:
        """For objects from the brightest to the faintest of the magnitudes `ends`."""
        count = max(2, math.ceil((ends[1] - ends[0]) / _MAG_STEP))
        log_weights = torch.tensor(weights, dtype=torch.float32).log()
        return cls(filters, log_weights, torch.linspace(ends[0], ends[1], count))

    def log_brightness(self, log_flux: Tensor) -> Tensor:
        """The log of the flux that those magnitudes measure."""
        return (log_flux + self.log_weights).amax(-1)

    def magnitude_basis(self) -> Tensor:
        """(magnitudes, terms), for corrections that change slowly with magnitude."""
        constant = torch.ones(len(self.magnitudes), 1)
        return nn.Buffer(0.7 * torch.hstack([constant, smooth_basis(self.magnitudes, 1.5)]))


def smooth_basis(x: Tensor, length: float) -> Tensor:
    """(points, terms): with unit Gaussian weights, a Gaussian process of that length scale.

    Eigenvectors differ between machines, so a module keeps its bases as buffers, which are saved.
    """
    variances, vectors = torch.linalg.eigh((-0.5 * ((x[:, None] - x).double() / length) ** 2).exp())
    used = variances > 0.02 * variances[-1]
    return (vectors[:, used] * variances[used].sqrt()).float()


def dither(place: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Places on a grid of `count` points as indices, each rounded up with its fraction's chance."""
    return (place + torch.rand(place.shape, generator=generator)).long().clamp(0, count - 1)


def magnitude_bins(
    grid: Tensor, magnitude: Tensor, generator: torch.Generator | None = None
) -> Tensor:
    """Indices into an even grid. A `generator` rounds at random, so that a prior has no steps."""
    place = (magnitude - grid[0]) / (grid[1] - grid[0])
    if generator is None:
        return place.round().clamp(0, len(grid) - 1).long()
    return dither(place, len(grid), generator)


class Corrected(nn.Module):
    """Its parameters are corrections, in units of their expected sizes. All start at 0.

    Attributes:
        WIDTHS: Those sizes, in natural logarithms.
        LONG_TAILED: The corrections that may be many times larger.
    """

    WIDTHS: ClassVar[Mapping[str, float]]
    LONG_TAILED: ClassVar[tuple[str, ...]] = ()

    def add_corrections(self, **shapes: Sequence[int]) -> None:
        self.corrections = nn.ParameterDict({name: torch.zeros(x) for name, x in shapes.items()})

    def correction(self, name: str) -> Tensor:
        return self.WIDTHS[name] * self.corrections[name]

    def penalty(self) -> Tensor:
        """-log of the prior on the corrections."""
        terms = []
        for name, values in self.corrections.items():
            term = 2 * (values**2 / 3).log1p() if name in self.LONG_TAILED else values**2 / 2
            terms.append(term.sum())
        return torch.stack(terms).sum()


class Population(Corrected):
    """One class of objects. Its tables have some kinds, and for each of them `STEPS` steps.

    Attributes:
        label: The class, as in the column `p_star`.
        families: The family of each kind.
        log_counts: (magnitudes, kinds, steps), the number in a magnitude and a steradian, before
            any correction.
        floor: Likewise the least share of each among all objects, which keeps rare ones possible.
        slices: (kinds, steps), from 0: broad ranges of redshift or temperature, so that the rare
            ones can be drawn more often.
    """

    label: ClassVar[str]
    families: list[str]
    log_counts: Tensor
    floor: Tensor
    slices: Tensor

    def all_colors(self) -> Colors:
        """Of every kind at every step."""
        raise NotImplementedError

    def colors(self, kind: Tensor, step: Tensor) -> Colors:
        """Those of a few, which a subclass may make quicker to differentiate."""
        return self.all_colors().at(kind, step)

    def count_corrections(self, steps: slice) -> Tensor:
        """What is added to `log_counts` at these steps."""
        raise NotImplementedError

    def redshift(self, place: Tensor) -> Tensor:
        """At any place along the steps, of which the first runs from 0 to 1."""
        raise NotImplementedError

    def name(self, kind: int, step: int) -> str:
        """In words, for a figure."""
        raise NotImplementedError

    def spectrum(self, kind: int, step: int, factors: Tensor) -> tuple[Tensor, Tensor]:
        """The observed wavelengths, and the fluxes on the scale of `colors`, of one object."""
        raise NotImplementedError

    def shares(self, steps: slice) -> Tensor:
        """(magnitudes, kinds, steps): each cell's share of the population at a magnitude."""
        counts = self.log_counts[..., steps] + self.count_corrections(steps)
        return counts.flatten(1).softmax(1).view_as(counts)
