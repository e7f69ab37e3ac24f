"""Fitting a population to a catalogue: to its colours alone, and to whatever spectra there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from photoz_torch.errors import PhotozError
from photoz_torch.simulation.likelihood import (
    COARSE_STEPS,
    STRIDE,
    Candidates,
    Observed,
    at_redshift,
    log_likelihood,
    resample,
    search,
)
from photoz_torch.simulation.population import Z_STEP, Z_STEPS, Population, dither

_BATCH = 160  # rows without redshifts, and as many with
_CANDIDATES, _DIFFERENTIATED = 24, 4  # for each row
_LEARNING_RATE = 0.08

# The population is only a model, so no number of rows may count for more than this many.
_MOST_COLORS, _MOST_SPECTRA = 2000, 1000
# Spectra are mostly chosen by colour. p(z | fluxes) holds however they were chosen, so it weighs
# most; a little of p(z, fluxes) steadies the fit.
_CONDITIONAL_WEIGHT, _JOINT_WEIGHT = 2.5, 0.5
_WRONG_REDSHIFT = -8.0  # log p below which a spectrum is taken to be wrong

_GROSS_STEPS, _GROSS_LEARNING_RATE, _GROSS_BLUR = 30, 5.0, 0.3
_GROSS_OFFSET = 0.25  # in ln(flux); the fit itself finds smaller ones
_SWAP_BLUR, _SWAP_GAIN = 0.06, 1.0  # nats a row


class Redshifts(NamedTuple):
    """The numbers of some real rows, their redshifts, and their weights."""

    rows: Tensor
    z: Tensor
    weight: Tensor


@dataclass(frozen=True)
class Calibrator:
    """Maximises the likelihood of real rows, by stochastic gradients.

    A row's kind and redshift are drawn from their posterior, and the gradient is that of their
    likelihood (Fisher's identity).

    Attributes:
        population: It is changed in place.
        rows: All the real rows.
        cumulative_share: Of their chances of being drawn.
        generator: The source of all randomness.
    """

    population: Population
    rows: Observed
    cumulative_share: Tensor
    generator: torch.Generator

    def _random_rows(self, count: int = _BATCH) -> Tensor:
        places = torch.rand(count, generator=self.generator, dtype=torch.float64)
        return torch.searchsorted(self.cumulative_share[:-1], places)

    def _log_likelihood(
        self, numbers: Tensor, log_prior: Tensor, bins: Tensor, found: Candidates, blur: float
    ) -> Tensor:
        """For each row, a value whose gradient is that of the log of its candidates' sum."""
        chosen = resample(found.log_weight.softmax(1), _DIFFERENTIATED, self.generator)
        kind, step = found.kind.gather(1, chosen), found.step.gather(1, chosen)
        colors = self.population.colors(kind, step)
        log_p = log_likelihood(self.population, self.rows.take(numbers), colors, blur)
        return (log_p + log_prior[bins[:, None], kind, step // STRIDE]).mean(1)

    def _loss(self, spectra: Redshifts | None = None, blur: float = 0.0) -> Tensor:
        """-log of the posterior, from one batch."""
        population, generator = self.population, self.generator
        numbers = self._random_rows()
        if spectra:
            batch = resample(spectra.weight[None], min(len(spectra.z), _BATCH), generator)[0]
            numbers = torch.cat([numbers, spectra.rows[batch]])
        rows, log_prior = self.rows.take(numbers), population.log_prior(COARSE_STEPS)
        bins = population.magnitude_bins(rows.magnitude, generator)
        with torch.no_grad():
            colors, own_prior = population.all_colors(), log_prior[bins]
        found = search(population, rows, colors, own_prior, _CANDIDATES, generator, blur)
        of_fluxes = self._log_likelihood(numbers, log_prior, bins, found, blur)
        worth = _capped(len(self.rows.flux), _MOST_COLORS)
        loss = population.penalty() - worth * of_fluxes[:_BATCH].mean()
        if spectra is None:
            return loss

        numbers, bins, own_prior = numbers[_BATCH:], bins[_BATCH:], own_prior[_BATCH:]
        step = dither(spectra.z[batch].log1p() / Z_STEP - 0.5, Z_STEPS, generator)
        known = at_redshift(population, self.rows.take(numbers), colors, own_prior, step)
        of_both = self._log_likelihood(numbers, log_prior, bins, known, blur)
        log_p = known.log_weight.logsumexp(1) - found.log_weight[_BATCH:].logsumexp(1)
        # The search can miss the true redshift. Counting it in keeps p(z | fluxes) under 1.
        conditional = _CONDITIONAL_WEIGHT * torch.sigmoid(-log_p) * (of_both - of_fluxes[_BATCH:])
        believed = torch.sigmoid(log_p - _WRONG_REDSHIFT)
        worth = _capped(
            float(spectra.weight.sum() ** 2 / spectra.weight.square().sum()), _MOST_SPECTRA
        )
        return loss - worth * (believed * (conditional + _JOINT_WEIGHT * of_both)).mean()

    def fit(self, steps: int, spectra: Redshifts | None = None) -> None:
        """Fit every correction."""
        others = dict(self.population.corrections)
        groups = [{"params": [others.pop("zero_points")]}, {"params": [*others.values()]}]
        optimizer = torch.optim.Adam(groups, betas=(0.8, 0.98), fused=True)
        of_zero_points, of_others = optimizer.param_groups
        for step in range(steps):
            of_others["lr"] = _LEARNING_RATE * min(1, (step + 1) / 5, 2 * (1 - step / steps))
            # Redshifts pin zero points down, however far off they are.
            of_zero_points["lr"] = of_others["lr"] * (4 if spectra else 1)
            optimizer.zero_grad()
            self._loss(spectra).backward()
            optimizer.step()

    def find_gross_offsets(self) -> None:
        """Zero points as far off as Vega's, from which `fit` would never find its way."""
        zero_points = self.population.corrections["zero_points"]
        optimizer = torch.optim.Adam([zero_points], betas=(0.5, 0.9))
        for step in range(_GROSS_STEPS):
            left = 1 - step / _GROSS_STEPS
            optimizer.param_groups[0]["lr"] = _GROSS_LEARNING_RATE * left
            optimizer.zero_grad()
            self._loss(blur=_GROSS_BLUR * left).backward(inputs=[zero_points])
            optimizer.step()
        with torch.no_grad():
            zero_points -= zero_points.median()
            zero_points *= self.population.log_zero_points.abs() > _GROSS_OFFSET

    @torch.no_grad()
    def log_evidence(self, rows: Observed, blur: float = 0.0) -> Tensor:
        """Each row's log likelihood, but for a constant."""
        population = self.population
        bins = population.magnitude_bins(rows.magnitude, self.generator)
        tables = population.all_colors(), population.log_prior(COARSE_STEPS)[bins]
        found = search(population, rows, *tables, _CANDIDATES, self.generator, blur)
        return found.log_weight.logsumexp(1)

    def typical_log_evidence(self) -> float:
        return float(self.log_evidence(self.rows.take(self._random_rows(1000))).mean())

    def check_order(self, bands: Sequence[str]) -> None:
        """Refuse columns that are far more like galaxies if two change places, or all do."""
        rows, order = self.rows.take(self._random_rows()), list(range(len(bands)))
        others = {"in reverse order": order[::-1]}
        for blue, red in pairwise(order):
            words = f"with {bands[blue]} and {bands[red]} exchanged"
            others[words] = [*order[:blue], red, blue, *order[red + 1 :]]
        as_given, gains = self.log_evidence(rows, _SWAP_BLUR), {}
        for words, columns in others.items():
            flux, variance, seen = (part[:, columns] for part in rows[:3])
            exchanged = Observed(flux, variance, seen, rows.magnitude)
            gains[words] = float((self.log_evidence(exchanged, _SWAP_BLUR) - as_given).median())
        words = max(gains, key=gains.__getitem__)
        if gains[words] > _SWAP_GAIN:
            raise PhotozError(
                f"the colours are far more like those of galaxies or quasars {words}. List the "
                "bands from blue to red, as the filters are; if the order is right, a zero point "
                "is far from AB, and needs ab_offsets"
            )


def _capped(rows: float, most: float) -> float:
    return rows / (1 + rows / most)
