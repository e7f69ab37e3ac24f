"""Finding the kinds and redshifts that might explain a row, without fitting every one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from photoz_torch.simulation.likelihood import Observed, log_likelihood, rough_log_likelihood
from photoz_torch.simulation.population import COARSE_STEPS, STRIDE, Colors, Population
from photoz_torch.simulation.populations import Populations

_TYPICAL_CELLS = 256


class Candidates(NamedTuple):
    """Objects that might explain each row. All are (rows, candidates).

    Attributes:
        member, kind, step: The number of a population, and indices into its tables.
        log_weight: Their sum estimates the row's likelihood, and their shares its posterior.
    """

    member: Tensor
    kind: Tensor
    step: Tensor
    log_weight: Tensor

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat(same, 1) for same in zip(*parts, strict=True)))

    def take(self, columns: Tensor) -> Self:
        return type(self)(*(part.gather(1, columns) for part in self))


def resample(weight: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
    """`count` columns of each row in proportion to their weights, evenly spaced for less noise."""
    start = 0.5 if generator is None else torch.rand(len(weight), 1, generator=generator)
    cumulative = weight.cumsum(1)
    places = (torch.arange(count) + start) / count * cumulative[:, -1:]
    return torch.searchsorted(cumulative, places).clamp(max=weight.shape[1] - 1)


@dataclass(frozen=True)
class Table:
    """One population as its corrections stand.

    Attributes:
        model: All the populations.
        member: This one's number.
        colors: Of every kind at every step.
        log_prior: (magnitudes, kinds, coarse steps), the population's own share included. It alone
            has a gradient.
        covariance: (bands, bands), of a typical object's scatter.
    """

    model: Populations
    member: int
    colors: Colors
    log_prior: Tensor
    covariance: Tensor

    @classmethod
    def all_of(cls, model: Populations, bins: Tensor) -> list[Self]:
        """For rows that are about as bright as those in these `bins` of magnitude."""
        tables = []
        for member, prior in enumerate(model.priors(COARSE_STEPS)):
            with torch.no_grad():
                colors = model.members[member].all_colors()
                covariance = _typical_covariance(colors, prior[bins[:16]].sum(0))
            tables.append(cls(model, member, colors, prior.log(), covariance))
        return tables

    @property
    def population(self) -> Population:
        return self.model.members[self.member]

    @property
    def log_share(self) -> Tensor:
        """(magnitudes,), of all objects."""
        return self.log_prior.logsumexp((1, 2))

    def _exact(
        self, rows: Observed, bins: Tensor, kind: Tensor, step: Tensor, blur: float = 0.0
    ) -> Candidates:
        log_weight = log_likelihood(self.model.bands, rows, self.colors.at(kind, step), blur)
        log_weight += self.log_prior[bins[:, None], kind, step // STRIDE]
        return Candidates(torch.full_like(kind, self.member), kind, step, log_weight)

    @torch.no_grad()
    def sample(
        self,
        rows: Observed,
        bins: Tensor,
        count: int,
        generator: torch.Generator,
        blur: float = 0.0,
    ) -> Candidates:
        """Importance sampling: a rough fit to every kind and step says where to fit exactly."""
        mean, steps = self.colors.mean[:, COARSE_STEPS].flatten(0, 1), self.log_prior.shape[2]
        rough = rough_log_likelihood(self.model.bands, rows, mean, self.covariance, blur)
        chance = rough.add_(self.log_prior.flatten(1)[bins]).softmax(1)
        cell = resample(chance, count, generator)
        step = STRIDE * (cell % steps) + torch.randint(STRIDE, cell.shape, generator=generator)
        found = self._exact(rows, bins, cell // steps, step, blur)
        found.log_weight.sub_((count * chance.gather(1, cell) + 1e-30).log())
        return found

    @torch.no_grad()
    def at_steps(self, rows: Observed, bins: Tensor, step: Tensor) -> Candidates:
        """Every kind, at one step for each row."""
        kinds = torch.arange(self.log_prior.shape[1])
        return self._exact(rows, bins, *torch.broadcast_tensors(kinds, step[:, None]))


def _typical_covariance(colors: Colors, prior: Tensor) -> Tensor:
    cells, steps = resample(prior.flatten()[None], _TYPICAL_CELLS)[0], prior.shape[1]
    scatter = colors.scatter[:, COARSE_STEPS][cells // steps, cells % steps].clamp(-0.3, 0.3)
    scatter = scatter - scatter.mean(1, keepdim=True)  # the brightness is fitted apart
    return (scatter @ scatter.mT).mean(0)
