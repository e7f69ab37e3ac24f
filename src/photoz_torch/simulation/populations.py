"""Galaxies, quasars and stars together, as one survey measures them."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from photoz_torch.simulation.likelihood import Bands
from photoz_torch.simulation.population import (
    STEPS,
    Colors,
    Corrected,
    Population,
    View,
    magnitude_bins,
)
from photoz_torch.simulation.redshifted import Galaxies, Quasars
from photoz_torch.simulation.stars import Stars

FAMILIES = ("passive", "star-forming", "quasar")
WITH_STARS = (*FAMILIES, "star")

_FLOOR = 0.015  # each band's own scatter, as a share of the flux
_LEAST_SHARE = 0.001  # of a population, at any magnitude
_TINY = 1e-30  # so that the logarithm of a share is finite
# On the scatter of a spectrum. Beyond it, dust and a burst would pass for a Lyman break.
_LONGEST_TAILS = 1.6


class Drawn(NamedTuple):
    """Some objects: their numbers of population, kind and slice; redshifts; and log fluxes."""

    member: Tensor
    kind: Tensor
    slices: Tensor
    z: Tensor
    log_flux: Tensor


class Populations(Corrected):
    """The populations, their shares, and the survey's zero points and noise. It stays on the CPU.

    Args:
        view: The survey.
        families: Of `WITH_STARS`, those that occur.

    Attributes:
        members: The populations that have any of those.
    """

    WIDTHS: ClassVar = {
        "zero_points": 0.03,
        "floor": 0.6,
        "error_scale": 0.4,
        "shares": 2.0,
        "by_mag": 1.0,
    }
    LONG_TAILED = ("zero_points", "shares")  # Vega magnitudes; a catalogue of one class

    def __init__(self, view: View, families: Sequence[str]) -> None:
        super().__init__()
        self.view, self.families = view, list(families)
        self.members: list[Population] = []
        for kind in (Galaxies, Quasars):
            if any(each.family in families for each in kind.KINDS):
                self.members.append(kind(view, families))
        if "star" in families:
            self.members.append(Stars(view))
        self.by_label = nn.ModuleDict({member.label: member for member in self.members})
        counts = [member.log_counts.logsumexp((1, 2)) for member in self.members]
        self._log_shares, self._mag_basis = torch.stack(counts, 1), view.magnitude_basis()
        bands, members = len(view.filters), len(self.members)
        self.add_corrections(
            zero_points=[bands],
            floor=[1 + bands],
            error_scale=[1 + bands],
            shares=[members],
            by_mag=[self._mag_basis.shape[1], members],
        )

    def copy(self) -> Populations:
        """With corrections of its own. The tables are shared."""
        values = (value for module in self.modules() for value in vars(module).values())
        return deepcopy(self, {id(x): x for x in values if isinstance(x, Tensor | View)})

    def penalty(self) -> Tensor:
        return sum((member.penalty() for member in self.members), super().penalty())

    @property
    def bands(self) -> Bands:
        floor, scale = self.correction("floor"), self.correction("error_scale")
        return Bands(
            log_zero_points=self.correction("zero_points"),
            floor=_FLOOR * (floor[0] + floor[1:]).exp(),
            error_scale=(scale[0] + 0.5 * scale[1:]).exp(),
        )

    def log_shares(self) -> Tensor:
        """(magnitudes, members), before the floors of rare objects are added."""
        change = self.correction("shares") + self._mag_basis @ self.correction("by_mag")
        shares = (self._log_shares + change).softmax(1) + _LEAST_SHARE
        return shares.log() - math.log1p(len(self.members) * _LEAST_SHARE)

    def priors(self, steps: slice = slice(None)) -> list[Tensor]:
        """For each member, (magnitudes, kinds, steps): the shares of all objects at a magnitude."""
        priors = []
        for share, member in zip(self.log_shares().exp().T, self.members, strict=True):
            floor = (steps.step or 1) * member.floor[..., steps] + _TINY
            priors.append(share[:, None, None] * member.shares(steps) + floor)
        total = sum(prior.sum((1, 2), keepdim=True) for prior in priors)
        return [prior / total for prior in priors]

    @torch.no_grad()
    def slice_shares(self) -> list[Tensor]:
        """Their sums, as (magnitudes, slices)."""
        shares = []
        for prior, member in zip(self.priors(), self.members, strict=True):
            shares.append(prior.flatten(1) @ nn.functional.one_hot(member.slices.flatten()).float())
        return shares

    @torch.no_grad()
    def draw(
        self, magnitude: Tensor, tails: Tensor, boosts: Sequence[Tensor], generator: torch.Generator
    ) -> Drawn:
        """Objects this bright. Their log fluxes lack a constant.

        Args:
            magnitude: (n,).
            tails: (n, 1), a factor on each object's scatter.
            boosts: For each member, a factor on the chance of each slice.
            generator: The source of all randomness.
        """
        bins = magnitude_bins(self.view.magnitudes, magnitude, generator)
        chances = []
        for prior, population, boost in zip(self.priors(), self.members, boosts, strict=True):
            chances.append((prior * boost[population.slices]).flatten(1))
        of_members = torch.stack([chance.sum(1) for chance in chances], 1)
        member = of_members[bins].multinomial(1, generator=generator)[:, 0]
        own = self.bands.floor * torch.randn(len(bins), len(self.view.filters), generator=generator)
        kind, slices, z = torch.empty_like(bins), torch.empty_like(bins), torch.empty(len(bins))
        log_flux = self.bands.log_zero_points + tails * own
        for number, population in enumerate(self.members):
            rows = member == number
            kind[rows], step = _draw_cells(chances[number], bins[rows], generator)
            within = torch.rand(len(step), generator=generator)
            mean, scatter = _colors_within(population, kind[rows], step, within)
            amounts = torch.randn(len(mean), 1, scatter.shape[-1], generator=generator)
            log_flux[rows] += mean + tails[rows].clamp(max=_LONGEST_TAILS) * (
                scatter * amounts
            ).sum(2)
            z[rows] = population.redshift(step + within)
            slices[rows] = population.slices[kind[rows], step]
        return Drawn(member, kind, slices, z, log_flux)


def _draw_cells(chance: Tensor, bins: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The kinds and the steps of objects in these bins of magnitude."""
    cell = torch.empty_like(bins)
    for index, count in zip(*bins.unique(return_counts=True), strict=True):
        cell[bins == index] = chance[index].multinomial(int(count), True, generator=generator)
    return cell // STEPS, cell % STEPS


def _colors_within(population: Population, kind: Tensor, step: Tensor, within: Tensor) -> Colors:
    """`within` runs from 0 to 1 across a step."""
    colors = population.all_colors()
    slope = torch.gradient(colors.mean, dim=1)[0][kind, step]
    mean, scatter = colors.at(kind, step)
    return Colors(mean + (within[:, None] - 0.5) * slope, scatter)
