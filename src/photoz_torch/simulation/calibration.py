"""Fitting a population to a catalogue: to its colours alone, and to whatever spectra there are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from photoz_torch.simulation.population import Z_STEP, Z_STEPS, Colors, Population, dither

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


class _Batch(NamedTuple):
    """Some rows and their bins of magnitude; the population's tables; and any further scatter."""

    rows: Observed
    bins: Tensor
    colors: Colors
    log_prior: Tensor
    blur: float


@dataclass(frozen=True)
class Calibrator:
    """Maximises the likelihood of real rows, by stochastic gradients.

    A row's kind and redshift are drawn from their posterior, and the gradient is that of their
    likelihood (Fisher's identity).

    Attributes:
        population: It is changed in place.
        rows: All the real rows.
        share: Their chances of being drawn.
        generator: The source of all randomness.
    """

    population: Population
    rows: Observed
    share: Tensor
    generator: torch.Generator

    def _random_rows(self, count: int = _BATCH) -> Tensor:
        return self.share.multinomial(count, replacement=True, generator=self.generator)

    def _with_gradient(self, batch: _Batch, found: Candidates) -> Tensor:
        """For each row, a value whose gradient is that of the log of its candidates' sum."""
        chosen = resample(found.log_weight.softmax(1), _DIFFERENTIATED, self.generator)
        kind, step = found.kind.gather(1, chosen), found.step.gather(1, chosen)
        colors = self.population.colors(kind, step)
        log_p = log_likelihood(self.population, batch.rows, colors, batch.blur)
        return (log_p + batch.log_prior[batch.bins[:, None], kind, step // STRIDE]).mean(1)

    def _search(self, batch: _Batch) -> Candidates:
        tables = batch.colors, batch.log_prior.detach()[batch.bins]
        return search(self.population, batch.rows, *tables, _CANDIDATES, self.generator, batch.blur)

    def _batch(self, rows: Observed, blur: float = 0.0) -> _Batch:
        population = self.population
        with torch.no_grad():
            colors = population.all_colors()
        bins = population.magnitude_bins(rows.magnitude, self.generator)
        return _Batch(rows, bins, colors, population.log_prior(COARSE_STEPS), blur)

    def _spectra_term(self, spectra: Redshifts, tables: _Batch) -> Tensor:
        """The log likelihood of the redshifts, from one batch of them."""
        population, generator = self.population, self.generator
        chosen = resample(spectra.weight[None], min(len(spectra.z), _BATCH), generator)[0]
        rows = self.rows.take(spectra.rows[chosen])
        batch = tables._replace(
            rows=rows, bins=population.magnitude_bins(rows.magnitude, generator)
        )
        step = dither(spectra.z[chosen].log1p() / Z_STEP - 0.5, Z_STEPS, generator)
        known = at_redshift(
            population, rows, batch.colors, batch.log_prior.detach()[batch.bins], step
        )
        anywhere = self._search(batch)
        of_both, of_fluxes = self._with_gradient(batch, known), self._with_gradient(batch, anywhere)

        log_p = known.log_weight.logsumexp(1) - anywhere.log_weight.logsumexp(1)
        # The search can miss the true redshift. Counting it in keeps p(z | fluxes) under 1.
        conditional = torch.sigmoid(-log_p) * (of_both - of_fluxes)
        believed = torch.sigmoid(log_p - _WRONG_REDSHIFT)
        of_rows = believed * (_CONDITIONAL_WEIGHT * conditional + _JOINT_WEIGHT * of_both)
        return _worth(spectra.weight, _MOST_SPECTRA) * of_rows.mean()

    def _loss(self, spectra: Redshifts | None = None, blur: float = 0.0) -> Tensor:
        """-log of the posterior, from one batch."""
        batch = self._batch(self.rows.take(self._random_rows()), blur)
        of_colors = self._with_gradient(batch, self._search(batch)).mean()
        loss = self.population.penalty() - _worth(self.share, _MOST_COLORS) * of_colors
        return loss if spectra is None else loss - self._spectra_term(spectra, batch)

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
        return self._search(self._batch(rows, blur)).log_weight.logsumexp(1)

    def typical_log_evidence(self) -> float:
        return float(self.log_evidence(self.rows.take(self._random_rows(1000))).mean())

    def gain_of(self, other: Population) -> float:
        """How much likelier another population makes a typical row, in nats."""
        rows = self.rows.take(self._random_rows())
        of_other = replace(self, population=other).log_evidence(rows, _SWAP_BLUR)
        return float((of_other - self.log_evidence(rows, _SWAP_BLUR)).median())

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


def _worth(weight: Tensor, most: float) -> float:
    """The effective number of rows, levelling off at `most`."""
    rows = float(weight.sum() ** 2 / weight.square().sum())
    return rows / (1 + rows / most)
